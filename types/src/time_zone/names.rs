//! The ways to name a time zone: an IANA name, a POSIX rule, an abbreviation, or hours from UTC.

use std::sync::LazyLock;

use jiff::tz::TimeZoneDatabase;

use super::{Rules, TimeZone};
use crate::datetime::tokens::leading_number;
use crate::datetime::write_offset;
use crate::text::written;

/// POSIX lets an offset be anything short of a week.
const MAX_OFFSET_HOURS: u8 = 167;

/// When a POSIX zone names a summer time and no dates for it, it gets those of the United States.
const DEFAULT_SUMMER_TIME: &str = ",M3.2.0,M11.1.0";

/// The common abbreviations among Postgres's default ones, by their minutes east of UTC.
const ABBREVIATIONS: &[(i32, &[&str])] = &[
    (-600, &["hst"]),
    (-540, &["akst"]),
    (-480, &["pst", "akdt"]),
    (-420, &["mst", "pdt"]),
    (-360, &["cst", "mdt"]),
    (-300, &["est", "cdt", "cot", "pet"]),
    (-240, &["ast", "edt", "bot"]),
    (-210, &["nst"]),
    (-180, &["adt", "brt", "uyt"]),
    (-150, &["ndt"]),
    (-120, &["brst"]),
    (0, &["z", "zulu", "ut", "utc", "uct", "gmt", "wet"]),
    (60, &["cet", "met", "mez", "bst", "wat", "wetdst"]),
    (120, &["cest", "mest", "mesz", "cetdst", "eet", "ist", "sast"]),
    (180, &["eest", "eetdst", "eat", "idt"]),
    (210, &["irt"]),
    (270, &["aft"]),
    (300, &["pkt", "uzt"]),
    (345, &["npt"]),
    (360, &["bdt"]),
    (390, &["mmt"]),
    (420, &["ict"]),
    (480, &["awst", "hkt", "myt", "pht", "cct"]),
    (540, &["jst", "kst"]),
    (570, &["acst"]),
    (600, &["aest"]),
    (630, &["acdt"]),
    (660, &["aedt"]),
    (720, &["nzst", "nzt", "fjt"]),
    (780, &["nzdt"]),
];

/// Abbreviations whose offset has changed over the years, and the zones that they follow.
const FOLLOWING: &[(&str, &str)] = &[
    ("art", "America/Argentina/Buenos_Aires"),
    ("clt", "America/Santiago"),
    ("msk", "Europe/Moscow"),
    ("sgt", "Asia/Singapore"),
    ("vet", "America/Caracas"),
];

pub(super) static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

pub(super) fn from_database(name: &str) -> Option<TimeZone> {
    if name.eq_ignore_ascii_case("utc") {
        return Some(TimeZone::utc());
    }
    let rules = DATABASE.get(name).ok()?;
    let name = rules.iana_name()?.to_owned();
    Some(TimeZone::new(name, Rules::Changing(rules)))
}

pub(super) fn from_abbreviation(text: &str) -> Option<TimeZone> {
    let matches = |name: &&str| name.eq_ignore_ascii_case(text);
    match ABBREVIATIONS.iter().find(|(_, names)| names.iter().any(matches)) {
        Some((minutes, _)) => Some(fixed(minutes * 60)),
        None => from_database(FOLLOWING.iter().find(|(name, _)| matches(name))?.1),
    }
}

pub(super) fn from_hours(hours: f64) -> Option<TimeZone> {
    (hours.abs() < f64::from(MAX_OFFSET_HOURS + 1)).then(|| fixed((hours * 3600.0) as i32))
}

/// Named as a POSIX zone: `<+05:30>-05:30`.
fn fixed(seconds_east: i32) -> TimeZone {
    let east = written(|out| write_offset(seconds_east, out));
    let west_sign = if seconds_east < 0 { '+' } else { '-' };
    TimeZone::new(format!("<{east}>{west_sign}{}", &east[1..]), Rules::Fixed(seconds_east))
}

/// `[name]offset[summer name[offset][,rule,rule]]`, with offsets west of UTC.
pub(super) fn from_posix(text: &str) -> Option<TimeZone> {
    let name = text.to_ascii_uppercase();
    let offset = match name.strip_prefix('<') {
        Some(quoted) => quoted.split_once('>')?.1,
        None => name.trim_start_matches(|letter| !matches!(letter, '0'..='9' | ',' | '+' | '-')),
    };
    let (seconds_west, summer) = read_posix_offset(offset)?;
    let rules = match summer {
        "" => Rules::Fixed(-seconds_west),
        _ => {
            let dates = if summer.contains(',') { "" } else { DEFAULT_SUMMER_TIME };
            Rules::Changing(jiff::tz::TimeZone::posix(&format!("{name}{dates}")).ok()?)
        }
    };
    Some(TimeZone::new(name, rules))
}

/// `[+|-]H[:M[:S]]` in seconds, and the rest.
fn read_posix_offset(text: &str) -> Option<(i32, &str)> {
    let part = |text, most: u8| {
        let (value, rest) = leading_number::<u8>(text).ok()?;
        (rest.len() < str::len(text) && value <= most).then_some((i32::from(value), rest))
    };
    let (hours, mut rest) = part(text.strip_prefix(['+', '-']).unwrap_or(text), MAX_OFFSET_HOURS)?;
    let mut seconds = hours * 3600;
    for size in [60, 1] {
        if let Some(text) = rest.strip_prefix(':') {
            let (value, after) = part(text, 59)?;
            (seconds, rest) = (seconds + value * size, after);
        }
    }
    Some((if text.starts_with('-') { -seconds } else { seconds }, rest))
}
