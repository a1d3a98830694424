import java.io.Serializable;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.ProviderContext;
import org.apache.flink.table.connector.source.DataStreamScanProvider;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.LookupTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.connector.source.abilities.SupportsProjectionPushDown;
import org.apache.flink.table.connector.source.lookup.LookupFunctionProvider;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.functions.LookupFunction;
import org.apache.flink.table.types.DataType;

/** The connector 'nexmark': a stream of one kind of event, or the side input of query 13. */
public final class NexmarkFactory implements DynamicTableSourceFactory {
  private static final ConfigOption<String> KIND =
      ConfigOptions.key("kind").stringType().noDefaultValue();
  private static final ConfigOption<Long> EVENTS =
      ConfigOptions.key("events").longType().noDefaultValue();

  @Override
  public String factoryIdentifier() {
    return "nexmark";
  }

  @Override
  public Set<ConfigOption<?>> requiredOptions() {
    return Set.of(KIND);
  }

  @Override
  public Set<ConfigOption<?>> optionalOptions() {
    return Set.of(EVENTS);
  }

  @Override
  public DynamicTableSource createDynamicTableSource(Context context) {
    var options = context.getCatalogTable().getOptions();
    String kind = options.get(KIND.key());
    if (kind.equals("side_input")) {
      return new SideInput();
    }
    long rounds = Long.parseLong(options.get(EVENTS.key())) / Events.ROUND;
    DataType row = context.getPhysicalRowDataType();
    return switch (kind) {
      case "person" -> new Stream(kind, Events::person, rounds, row);
      case "auction" -> new Stream(kind, Events::auction, rounds * 3, row);
      case "bid" -> new Stream(kind, Events::bid, rounds * 46, row);
      default -> throw new IllegalArgumentException("no such kind: " + kind);
    };
  }

  private interface Fields extends Serializable {
    Object of(long row, int field);
  }

  private record Maker(Fields fields, int[] wanted) implements MapFunction<Long, RowData> {
    @Override
    public RowData map(Long number) {
      var row = new GenericRowData(wanted.length);
      for (int at = 0; at < wanted.length; at++) {
        row.setField(at, fields.of(number, wanted[at]));
      }
      return row;
    }
  }

  /** Like Frazil's, it makes only the columns that a query reads. */
  private static final class Stream implements ScanTableSource, SupportsProjectionPushDown {
    private final String kind;
    private final Fields fields;
    private final long rows;
    private DataType row;
    private int[] wanted;

    Stream(String kind, Fields fields, long rows, DataType row) {
      this.kind = kind;
      this.fields = fields;
      this.rows = rows;
      this.row = row;
      this.wanted = IntStream.range(0, row.getChildren().size()).toArray();
    }

    @Override
    public boolean supportsNestedProjection() {
      return false;
    }

    @Override
    public void applyProjection(int[][] paths, DataType produced) {
      wanted = Arrays.stream(paths).mapToInt(path -> path[0]).toArray();
      row = produced;
    }

    @Override
    public ChangelogMode getChangelogMode() {
      return ChangelogMode.insertOnly();
    }

    @Override
    public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
      return new DataStreamScanProvider() {
        @Override
        public DataStream<RowData> produceDataStream(
            ProviderContext unused, StreamExecutionEnvironment environment) {
          var make = new Maker(fields, wanted);
          return environment.fromSequence(0, rows - 1).map(make, context.createTypeInformation(row));
        }

        @Override
        public boolean isBounded() {
          return false;
        }
      };
    }

    @Override
    public DynamicTableSource copy() {
      var copy = new Stream(kind, fields, rows, row);
      copy.wanted = wanted;
      return copy;
    }

    @Override
    public String asSummaryString() {
      return kind;
    }
  }

  private record SideInput() implements LookupTableSource {
    @Override
    public LookupRuntimeProvider getLookupRuntimeProvider(LookupContext context) {
      return LookupFunctionProvider.of(new SideLookup());
    }

    @Override
    public DynamicTableSource copy() {
      return this;
    }

    @Override
    public String asSummaryString() {
      return "side_input";
    }
  }

  public static final class SideLookup extends LookupFunction {
    private static final List<List<RowData>> ROWS = java.util.stream.LongStream.range(0, 10_000)
        .mapToObj(key -> List.<RowData>of(GenericRowData.of(key, StringData.fromString("side " + key))))
        .toList();

    @Override
    public Collection<RowData> lookup(RowData key) {
      return ROWS.get((int) key.getLong(0));
    }
  }
}
