//! The fields of each event, as functions of its number.
//!
//! The shares, sizes and skews are those of Nexmark's generator for Flink. The draws are our own, so
//! that any event can be made alone. `bench/flink/Events.java` makes the same ones.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Int64Array, StringBuilder, TimestampMicrosecondArray};
use frazil_types::SqlType;

use crate::generator::mix;

/// Each run of this many events has one person, then three auctions, then bids.
pub const ROUND: i64 = 50;
/// 2015-07-15, in milliseconds.
const FIRST_MOMENT: i64 = 1_436_918_400_000;
const FIRST_ID: i64 = 1000;
/// The newest person and auction whose ids are a multiple of this are hot.
const HOT_SPACING: i64 = 100;
const ACTIVE_PEOPLE: i64 = 1000;
const OPEN_AUCTIONS: i64 = 100;
/// How far an event may refer to people and auctions that are yet to come.
const LEAD: i64 = 10;
/// Twice the events in which `OPEN_AUCTIONS` begin.
const LONGEST_AUCTION: i64 = 3332;

const GIVEN_NAMES: [&str; 8] = ["Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Goran", "Hana"];
const SURNAMES: [&str; 8] = ["Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan"];
const CITIES: [&str; 6] = ["Tucson", "Fresno", "Nampa", "Salem", "Tacoma", "Casper"];
const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const HOT_CHANNELS: [&str; 4] = ["Google", "Facebook", "Baidu", "Apple"];
const OTHER_CHANNELS: i64 = 10_000;

/// Random text is cut from here, at one of this many places.
const STARTS: i64 = 1 << 16;
static LETTERS: LazyLock<String> = LazyLock::new(|| {
    (0..STARTS + 512).map(|at| char::from(b'a' + draw(at, Draw::Letter, 26) as u8)).collect()
});

/// Each with its URL.
static CHANNELS: LazyLock<Vec<[String; 2]>> = LazyLock::new(|| {
    let others = (0..OTHER_CHANNELS).map(|number| format!("channel-{number}"));
    let channel = |(at, name): (i64, String)| {
        let path = text(at, Draw::Path, 15, 1);
        let (first, second, third) = (&path[..5], &path[5..10], &path[10..]);
        let mut url = format!("https://www.example.com/{first}/{second}/{third}/item.htm?query=1");
        if at >= HOT_CHANNELS.len() as i64 && at % 10 != 0 {
            url += &format!("&channel_id={at}");
        }
        [name, url]
    };
    (0..).zip(HOT_CHANNELS.map(String::from).into_iter().chain(others)).map(channel).collect()
});

/// In the order of `event_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Person,
    Auction,
    Bid,
}

#[derive(Clone, Copy)]
pub enum Field {
    Number(fn(&[i64]) -> Vec<i64>),
    /// With how many of the gaps between events it lies after its own, at most.
    Time(i64),
    Text(fn(&[i64]) -> Vec<&'static str>),
    Composed(fn(i64) -> String),
}

/// These give each function of an event a loop of its own, into which it is inlined.
macro_rules! number {
    ($of:expr) => {
        Field::Number(|events| events.iter().copied().map($of).collect())
    };
}

macro_rules! text {
    ($of:expr) => {
        Field::Text(|events| events.iter().copied().map($of).collect())
    };
}

/// What a random number is for. These are seeds, so their order is fixed.
#[derive(Clone, Copy)]
enum Draw {
    Letter,
    Path,
    Length,
    IsHotPerson,
    Person,
    IsHotAuction,
    Auction,
    Decade,
    Price,
    Reserve,
    Channel,
    Category,
    Duration,
    Name,
    Description,
    Extra,
    Home,
    Card,
}

const PERSON: &[(&str, Field)] = &[
    ("id", number!(|event| FIRST_ID + event / ROUND)),
    ("name", Field::Composed(name)),
    ("email_address", Field::Composed(|event| format!("{}@example.com", user(event)))),
    ("credit_card", Field::Composed(card)),
    ("city", text!(|event| CITIES[draw(event, Draw::Home, 6) as usize])),
    ("state", text!(|event| STATES[draw(event, Draw::Home, 6) as usize])),
    ("date_time", Field::Time(0)),
    ("extra", text!(|event| text(event, Draw::Extra, 108, 54))),
];

const AUCTION: &[(&str, Field)] = &[
    ("id", number!(|event| FIRST_ID + newest_auction(event))),
    ("item_name", text!(|event| text(event, Draw::Name, 3, 17))),
    ("description", text!(|event| text(event, Draw::Description, 3, 97))),
    ("initial_bid", number!(|event| price(event, Draw::Price))),
    ("reserve", number!(|event| price(event, Draw::Price) + price(event, Draw::Reserve))),
    ("date_time", Field::Time(0)),
    ("expires", Field::Time(LONGEST_AUCTION)),
    ("seller", number!(|event| person(event, 0))),
    ("category", number!(|event| 10 + draw(event, Draw::Category, 5))),
    ("extra", text!(|event| text(event, Draw::Extra, 312, 156))),
];

const BID: &[(&str, Field)] = &[
    ("auction", number!(auction)),
    ("bidder", number!(|event| person(event, 1))),
    ("price", number!(|event| price(event, Draw::Price))),
    ("channel", text!(|event| channel(event)[0].as_str())),
    ("url", text!(|event| channel(event)[1].as_str())),
    ("date_time", Field::Time(0)),
    ("extra", text!(|event| text(event, Draw::Extra, 54, 28))),
];

impl Kind {
    pub fn of(event: i64) -> Self {
        match event % ROUND {
            0 => Self::Person,
            1..4 => Self::Auction,
            _ => Self::Bid,
        }
    }

    pub fn fields(self) -> &'static [(&'static str, Field)] {
        [PERSON, AUCTION, BID][self as usize]
    }

    /// Its events in each round.
    pub fn share(self) -> i64 {
        [1, 3, 46][self as usize]
    }

    fn first(self) -> i64 {
        [0, 1, 4][self as usize]
    }

    /// The number among all events of each of these of its own. Rows mostly follow each other.
    pub fn events(self, rows: &[i64]) -> Vec<i64> {
        let (first, share) = (self.first(), self.share());
        let (mut round, mut others_before) = (0..0, 0);
        let event = |&row: &i64| {
            if !round.contains(&row) {
                let rounds = row / share;
                round = rounds * share..(rounds * share).saturating_add(share);
                others_before = rounds.saturating_mul(ROUND - share).saturating_add(first);
            }
            row.saturating_add(others_before)
        };
        rows.iter().map(event).collect()
    }

    pub fn count_among(self, events: i64) -> i64 {
        events / ROUND * self.share() + (events % ROUND - self.first()).clamp(0, self.share())
    }
}

impl Field {
    pub fn ty(self) -> SqlType {
        match self {
            Self::Number(_) => SqlType::Int8,
            Self::Time(_) => SqlType::Timestamp,
            Self::Text(_) | Self::Composed(_) => SqlType::Text,
        }
    }
}

pub struct Events<'a> {
    pub numbers: &'a [i64],
    pub gap_nanos: u32,
}

impl Events<'_> {
    pub fn values(&self, field: Field) -> ArrayRef {
        let events = self.numbers.iter().copied();
        match field {
            Field::Number(of) => Arc::new(Int64Array::from(of(self.numbers))),
            Field::Time(gaps) => {
                let longest = self.millis(gaps);
                let time = |event| match gaps {
                    0 => self.millis(event),
                    _ => self.millis(event) + 1 + draw(event, Draw::Duration, longest),
                };
                let times = events.map(|event| (FIRST_MOMENT + time(event)) * 1000);
                Arc::new(TimestampMicrosecondArray::from_iter_values(times))
            }
            Field::Text(of) => strings(&of(self.numbers)),
            Field::Composed(of) => strings(&Vec::from_iter(events.map(of))),
        }
    }

    fn millis(&self, gaps: i64) -> i64 {
        gaps.saturating_mul(self.gap_nanos.into()) / 1_000_000
    }
}

fn strings(values: &[impl AsRef<str>]) -> ArrayRef {
    let bytes = values.iter().map(|value| value.as_ref().len()).sum();
    let mut strings = StringBuilder::with_capacity(values.len(), bytes);
    values.iter().for_each(|value| strings.append_value(value));
    Arc::new(strings.finish())
}

/// A number from 0 up to, and not including, `bound`, which fits in 32 bits.
#[inline]
fn draw(event: i64, purpose: Draw, bound: i64) -> i64 {
    (((mix(purpose as u64, event as u64) >> 32) * bound as u64) >> 32) as i64
}

/// Of one of `lengths` lengths, from `shortest` on.
#[inline]
fn text(event: i64, purpose: Draw, shortest: i64, lengths: i64) -> &'static str {
    let start = draw(event, purpose, STARTS) as usize;
    &LETTERS[start..][..(shortest + draw(event, Draw::Length, lengths)) as usize]
}

/// From 100 to 100 million, about evenly on a logarithmic scale.
#[inline]
fn price(event: i64, purpose: Draw) -> i64 {
    const DECADES: [i64; 6] = [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000];
    let (least, share) =
        (DECADES[draw(event, Draw::Decade, 6) as usize], draw(event, purpose, 1 << 20));
    least + ((((9 * least * share) >> 20) * share) >> 20)
}

/// Three times in four the hot one, who is the `hot`th of a spacing.
#[inline]
fn person(event: i64, hot: i64) -> i64 {
    let people = event / ROUND + 1;
    let active = people.min(ACTIVE_PEOPLE);
    let any = people - active + draw(event, Draw::Person, active + LEAD);
    let hot = (people - 1) / HOT_SPACING * HOT_SPACING + hot;
    FIRST_ID + if draw(event, Draw::IsHotPerson, 4) > 0 { hot } else { any }
}

fn newest_auction(event: i64) -> i64 {
    event / ROUND * 3 + (event % ROUND).min(3) - 1
}

/// Every other time the hot one.
#[inline]
fn auction(event: i64) -> i64 {
    let newest = newest_auction(event);
    let oldest = (newest - OPEN_AUCTIONS).max(0);
    let any = oldest + draw(event, Draw::Auction, newest - oldest + 1 + LEAD);
    let hot = newest / HOT_SPACING * HOT_SPACING;
    FIRST_ID + if draw(event, Draw::IsHotAuction, 2) > 0 { hot } else { any }
}

/// Every other time one of the hot ones.
fn channel(event: i64) -> &'static [String; 2] {
    let (drawn, hot) = (draw(event, Draw::Channel, 2 * OTHER_CHANNELS), HOT_CHANNELS.len() as i64);
    &CHANNELS[if drawn < OTHER_CHANNELS { hot + drawn } else { drawn % hot } as usize]
}

fn name(event: i64) -> String {
    let drawn = draw(event, Draw::Name, 64) as usize;
    format!("{} {}", GIVEN_NAMES[drawn / 8], SURNAMES[drawn % 8])
}

fn user(event: i64) -> &'static str {
    text(event, Draw::Description, 3, 5)
}

fn card(event: i64) -> String {
    let digits = draw(event, Draw::Card, 100_000_000);
    format!("0000 0000 {:04} {:04}", digits / 10_000, digits % 10_000)
}
