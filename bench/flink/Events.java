import java.nio.charset.StandardCharsets;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;

/**
 * The events of Frazil's nexmark source, as in connectors/src/nexmark/events.rs. Rows are made in
 * Flink's internal form, and random text is not even copied.
 */
final class Events {
  static final long ROUND = 50;
  private static final long FIRST_MOMENT = 1_436_918_400_000L;
  private static final long GAP_NANOS = 100_000;
  private static final long FIRST_ID = 1000;
  private static final int STARTS = 1 << 16;
  private static final int OTHER_CHANNELS = 10_000;

  private enum Draw {
    LETTER, PATH, LENGTH, IS_HOT_PERSON, PERSON, IS_HOT_AUCTION, AUCTION, DECADE, PRICE, RESERVE,
    CHANNEL, CATEGORY, DURATION, NAME, DESCRIPTION, EXTRA, HOME, CARD
  }

  private static final String[] GIVEN_NAMES =
      {"Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Goran", "Hana"};
  private static final String[] SURNAMES =
      {"Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan"};
  private static final String[] CITIES = {"Tucson", "Fresno", "Nampa", "Salem", "Tacoma", "Casper"};
  private static final String[] STATES = {"AZ", "CA", "ID", "OR", "WA", "WY"};
  private static final String[] HOT_CHANNELS = {"Google", "Facebook", "Baidu", "Apple"};
  private static final long[] DECADES = {100, 1000, 10_000, 100_000, 1_000_000, 10_000_000};

  private static final byte[] LETTERS = new byte[STARTS + 512];
  private static final StringData[] CHANNELS = new StringData[4 + OTHER_CHANNELS];
  private static final StringData[] URLS = new StringData[CHANNELS.length];

  static {
    for (int at = 0; at < LETTERS.length; at++) {
      LETTERS[at] = (byte) ('a' + draw(at, Draw.LETTER, 26));
    }
    for (int at = 0; at < CHANNELS.length; at++) {
      String path = text(at, Draw.PATH, 15, 1).toString();
      String url = "https://www.example.com/" + path.substring(0, 5) + "/" + path.substring(5, 10)
          + "/" + path.substring(10) + "/item.htm?query=1";
      CHANNELS[at] = string(at < 4 ? HOT_CHANNELS[at] : "channel-" + (at - 4));
      URLS[at] = string(at >= 4 && at % 10 != 0 ? url + "&channel_id=" + at : url);
    }
  }

  private Events() {}

  /** One field of a kind's `row`th event. */
  static Object person(long row, int field) {
    long event = row * ROUND;
    return switch (field) {
      case 0 -> FIRST_ID + row;
      case 1 -> {
        int name = (int) draw(event, Draw.NAME, 64);
        yield string(GIVEN_NAMES[name / 8] + " " + SURNAMES[name % 8]);
      }
      case 2 -> string(text(event, Draw.DESCRIPTION, 3, 5) + "@example.com");
      case 3 -> {
        String card = Long.toString(100_000_000 + draw(event, Draw.CARD, 100_000_000));
        yield string("0000 0000 " + card.substring(1, 5) + " " + card.substring(5));
      }
      case 4 -> string(CITIES[(int) draw(event, Draw.HOME, 6)]);
      case 5 -> string(STATES[(int) draw(event, Draw.HOME, 6)]);
      case 6 -> time(millis(event));
      default -> text(event, Draw.EXTRA, 108, 54);
    };
  }

  static Object auction(long row, int field) {
    long event = row / 3 * ROUND + 1 + row % 3;
    return switch (field) {
      case 0 -> FIRST_ID + row;
      case 1 -> text(event, Draw.NAME, 3, 17);
      case 2 -> text(event, Draw.DESCRIPTION, 3, 97);
      case 3 -> price(event, Draw.PRICE);
      case 4 -> price(event, Draw.PRICE) + price(event, Draw.RESERVE);
      case 5 -> time(millis(event));
      case 6 -> time(millis(event) + 1 + draw(event, Draw.DURATION, millis(3332)));
      case 7 -> somebody(event, 0);
      case 8 -> 10 + draw(event, Draw.CATEGORY, 5);
      default -> text(event, Draw.EXTRA, 312, 156);
    };
  }

  static Object bid(long row, int field) {
    long event = row / 46 * ROUND + 4 + row % 46;
    return switch (field) {
      case 0 -> FIRST_ID + auctionOf(event);
      case 1 -> somebody(event, 1);
      case 2 -> price(event, Draw.PRICE);
      case 3 -> CHANNELS[channelOf(event)];
      case 4 -> URLS[channelOf(event)];
      case 5 -> time(millis(event));
      default -> text(event, Draw.EXTRA, 54, 28);
    };
  }

  private static long auctionOf(long event) {
    long newest = event / ROUND * 3 + 2;
    long oldest = Math.max(newest - 100, 0);
    return draw(event, Draw.IS_HOT_AUCTION, 2) > 0
        ? newest / 100 * 100
        : oldest + draw(event, Draw.AUCTION, newest - oldest + 11);
  }

  private static int channelOf(long event) {
    int drawn = (int) draw(event, Draw.CHANNEL, 2 * OTHER_CHANNELS);
    return drawn < OTHER_CHANNELS ? 4 + drawn : drawn % 4;
  }

  private static long draw(long event, Draw purpose, long bound) {
    long bits = purpose.ordinal() + (event + 1) * 0x9e3779b97f4a7c15L;
    bits = (bits ^ (bits >>> 30)) * 0xbf58476d1ce4e5b9L;
    bits = (bits ^ (bits >>> 27)) * 0x94d049bb133111ebL;
    return (((bits ^ (bits >>> 31)) >>> 32) * bound) >>> 32;
  }

  private static StringData text(long event, Draw purpose, long shortest, long lengths) {
    int length = (int) (shortest + draw(event, Draw.LENGTH, lengths));
    return StringData.fromBytes(LETTERS, (int) draw(event, purpose, STARTS), length);
  }

  private static long price(long event, Draw purpose) {
    long least = DECADES[(int) draw(event, Draw.DECADE, 6)];
    long share = draw(event, purpose, 1 << 20);
    return least + ((((9 * least * share) >> 20) * share) >> 20);
  }

  private static long somebody(long event, long hot) {
    long people = event / ROUND + 1;
    long active = Math.min(people, 1000);
    return FIRST_ID + (draw(event, Draw.IS_HOT_PERSON, 4) > 0
        ? (people - 1) / 100 * 100 + hot
        : people - active + draw(event, Draw.PERSON, active + 10));
  }

  private static long millis(long gaps) {
    return gaps * GAP_NANOS / 1_000_000;
  }

  private static TimestampData time(long millis) {
    return TimestampData.fromEpochMillis(FIRST_MOMENT + millis);
  }

  private static StringData string(String text) {
    return StringData.fromBytes(text.getBytes(StandardCharsets.UTF_8));
  }
}
