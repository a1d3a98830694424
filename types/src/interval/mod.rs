//! `INTERVAL`: months, days and microseconds, kept apart because their lengths vary.
//!
//! Both stored forms are in data directories, so neither may change:
//!
//! ```text
//! cell       micros (i64 BE), days (i32 BE), months (i32 BE): also the binary form on the wire
//! sort key   the span (i128 BE), with its sign bit flipped
//! ```

mod iso;
mod parse;
mod sum;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::datetime::{MICROS_PER_DAY, write_time};
use crate::text::written;
use crate::{Error, Result, integer};

const DAYS_PER_MONTH: i64 = 30;

/// Equality is by representation; compare [`Interval::span`]s for that of SQL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub const INFINITY: Self = Self { months: i32::MAX, days: i32::MAX, micros: i64::MAX };
    pub const NEG_INFINITY: Self = Self { months: i32::MIN, days: i32::MIN, micros: i64::MIN };

    pub fn is_finite(&self) -> bool {
        *self != Self::INFINITY && *self != Self::NEG_INFINITY
    }

    /// Microseconds, at 30 days a month and 24 hours a day. Intervals compare by this.
    #[inline]
    pub fn span(&self) -> i128 {
        let days = i64::from(self.months) * DAYS_PER_MONTH + i64::from(self.days);
        i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(self.micros)
    }

    #[inline]
    pub fn from_bytes(cell: &[u8]) -> Result<Self> {
        let cell = cell.try_into().map_err(|_| Error::corrupt("an interval is not 16 bytes"))?;
        let bits = i128::from_be_bytes(cell);
        Ok(Self { micros: (bits >> 64) as i64, days: (bits >> 32) as i32, months: bits as i32 })
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; 16] {
        let mut cell = [0; 16];
        cell[..8].copy_from_slice(&self.micros.to_be_bytes());
        cell[8..12].copy_from_slice(&self.days.to_be_bytes());
        cell[12..].copy_from_slice(&self.months.to_be_bytes());
        cell
    }

    pub fn write_sort_key(&self, out: &mut Vec<u8>) {
        out.extend((self.span() ^ i128::MIN).to_be_bytes());
    }

    /// `-1 years -2 mons +3 days 04:05:06`: a plus is written only after a negative part.
    pub(crate) fn write_text(&self, out: &mut Vec<u8>) {
        match *self {
            Self::INFINITY => return out.extend_from_slice(b"infinity"),
            Self::NEG_INFINITY => return out.extend_from_slice(b"-infinity"),
            _ => {}
        }
        let mut previous_negative = None;
        let mut begin_part = |negative: bool, out: &mut Vec<u8>| {
            let previous = previous_negative.replace(negative);
            out.extend(previous.map(|_| b' '));
            out.extend(if negative {
                Some(b'-')
            } else {
                (previous == Some(true)).then_some(b'+')
            });
        };
        let parts = [(self.months / 12, " year"), (self.months % 12, " mon"), (self.days, " day")];
        for (count, unit) in parts.into_iter().filter(|(count, _)| *count != 0) {
            begin_part(count < 0, out);
            integer::write(count.unsigned_abs(), out);
            out.extend_from_slice(unit.as_bytes());
            out.extend((count != 1).then_some(b's'));
        }
        if self.micros != 0 || *self == Self::default() {
            begin_part(self.micros < 0, out);
            write_time(self.micros.unsigned_abs(), out);
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&written(|out| self.write_text(out)))
    }
}
