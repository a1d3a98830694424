//! Time zones: the offset from UTC at an instant, and at a time on the local clock.
//!
//! Rules come from the IANA database inside the binary, so that a view's results do not depend on
//! the machine. Offsets are in seconds east of UTC.

mod names;

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset};

use crate::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND, check_timestamp, days_from_civil};
use crate::{Error, Result, SqlState};

#[derive(Clone, Debug)]
pub struct TimeZone {
    name: Arc<str>,
    rules: Rules,
}

#[derive(Clone, Debug)]
enum Rules {
    Fixed(i32),
    Changing(jiff::tz::TimeZone),
}

impl TimeZone {
    pub fn utc() -> Self {
        static UTC: LazyLock<TimeZone> = LazyLock::new(|| TimeZone::new("UTC", Rules::Fixed(0)));
        UTC.clone()
    }

    fn new(name: impl Into<Arc<str>>, rules: Rules) -> Self {
        Self { name: name.into(), rules }
    }

    /// Reads a zone as `SET TIME ZONE` does: hours east of UTC (`-8`, `5.5`), an IANA name in any
    /// letter case, or a POSIX zone, whose offset is west of UTC (`UTC+8`, `+05:30`).
    pub fn parse(text: &str) -> Result<Self> {
        let zone = match text.trim_start().parse() {
            Ok(hours) => names::from_hours(hours),
            Err(_) => Self::named(text),
        };
        zone.ok_or_else(|| Self::unrecognized(text))
    }

    /// Reads a zone as `AT TIME ZONE` does: an abbreviation such as `PST`, an IANA name, or a POSIX
    /// zone. A bare number is the last of these, so it is west of UTC.
    pub fn lookup(text: &str) -> Result<Self> {
        names::from_abbreviation(text)
            .or_else(|| Self::named(text))
            .ok_or_else(|| Self::unrecognized(text))
    }

    /// Every zone of the IANA database.
    pub fn all() -> impl Iterator<Item = Self> {
        names::DATABASE.available().filter_map(|name| names::from_database(name.as_str()))
    }

    pub fn is_daylight_saving(&self, utc_micros: i64) -> bool {
        matches!(&self.rules, Rules::Changing(rules)
            if rules.to_offset_info(stand_in(utc_micros)).dst().is_dst())
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        names::from_database(name).or_else(|| names::from_posix(name))
    }

    pub(crate) fn unrecognized(name: &str) -> Error {
        Error::new(SqlState::InvalidParameterValue, format!("time zone \"{name}\" not recognized"))
    }

    /// What `SHOW TimeZone` says. For a zone from [`Self::parse`], it parses to the same zone.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The local time at an instant. Infinities stay as they are.
    #[inline]
    pub fn to_local(&self, utc_micros: i64) -> Result<i64> {
        shift(utc_micros, self.offset_at(utc_micros))
    }

    /// The instant at a local time. Infinities stay as they are.
    #[inline]
    pub fn to_utc(&self, local_micros: i64) -> Result<i64> {
        shift(local_micros, -self.offset_of_local(local_micros))
    }

    /// The offset in force at an instant.
    #[inline]
    pub fn offset_at(&self, utc_micros: i64) -> i32 {
        match &self.rules {
            Rules::Fixed(offset) => *offset,
            Rules::Changing(rules) => rules.to_offset(stand_in(utc_micros)).seconds(),
        }
    }

    /// The offset of a local time. As in Postgres, one that the clock skips has the offset from
    /// before the change, and one that it repeats has the offset from after.
    #[inline]
    pub fn offset_of_local(&self, local_micros: i64) -> i32 {
        let rules = match &self.rules {
            Rules::Fixed(offset) => return *offset,
            Rules::Changing(rules) => rules,
        };
        let local = Offset::UTC.to_datetime(stand_in(local_micros));
        match rules.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. }
            | AmbiguousOffset::Fold { after: offset, .. } => offset.seconds(),
        }
    }

    /// The zone's short name at an instant, such as `CEST`. A bare offset has none.
    pub fn abbreviation(&self, utc_micros: i64) -> String {
        match &self.rules {
            Rules::Changing(rules) => {
                rules.to_offset_info(stand_in(utc_micros)).abbreviation().into()
            }
            Rules::Fixed(_) => {
                let name = self.name.trim_start_matches('<');
                match name.split_once('>') {
                    Some((quoted, _)) => quoted.into(),
                    None => name.chars().take_while(char::is_ascii_alphabetic).collect(),
                }
            }
        }
    }

    /// What an abbreviation means in this zone, if the zone uses it within half a year of
    /// `micros`, under its last rule, or before its first.
    pub(crate) fn offset_of_abbreviation(&self, abbreviation: &str, micros: i64) -> Option<i32> {
        let Rules::Changing(rules) = &self.rules else { return None };
        let near = [0, -91, 91, -182, 182].map(|days| micros.saturating_add(days * MICROS_PER_DAY));
        near.into_iter().chain([i64::MAX, i64::MIN]).find_map(|instant| {
            let info = rules.to_offset_info(stand_in(instant));
            info.abbreviation().eq_ignore_ascii_case(abbreviation).then(|| info.offset().seconds())
        })
    }
}

impl PartialEq for TimeZone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for TimeZone {}

#[inline]
fn shift(micros: i64, seconds: i32) -> Result<i64> {
    match micros {
        i64::MIN | i64::MAX => Ok(micros),
        _ => check_timestamp(micros.saturating_add(i64::from(seconds) * MICROS_PER_SECOND)),
    }
}

/// An instant with the same offset as `micros` and within Jiff's years, which end at 9999. Far in
/// the future a zone follows one yearly rule, and the calendar repeats every 400 years.
fn stand_in(micros: i64) -> Timestamp {
    const FIRST: i64 = days_from_civil(-9000, 1, 1) * MICROS_PER_DAY;
    const LAST: i64 = days_from_civil(9000, 1, 1) * MICROS_PER_DAY;
    const CYCLE: i64 = days_from_civil(9400, 1, 1) * MICROS_PER_DAY - LAST;
    let micros = if micros > LAST { LAST + (micros - LAST) % CYCLE } else { micros.max(FIRST) };
    Timestamp::from_second(micros.div_euclid(MICROS_PER_SECOND)).unwrap_or_default()
}
