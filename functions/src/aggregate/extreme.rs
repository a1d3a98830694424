//! `min` and `max` of values that are never taken back: only the best so far is kept. Of equal
//! values, such as 1.0 and 1.00, the later one wins, as in Postgres.
//!
//! Saved: 0 if there is no value. Otherwise 1, then the value as bytes: little-endian for a number,
//! date or time, and for any other type its cell in Arrow.

use std::borrow::Borrow;
use std::cmp::Ordering;

use frazil_types::{Interval, Numeric, Result};

use super::Tables;
use super::groups::{Accumulate, State, aggregates};
use super::saved::{damaged, read_bytes, read_integer, write_bytes, write_integer};
use crate::value::{Bytea, Date, Oid, SqlOrd, Text, Time, Timestamp, TimestampTz};

macro_rules! extremes {
    ($($input:ty: $kept:ty, $get:ident;)*) => {
        aggregates! {$(
            "min"($input => best: Best<$kept, false>) -> Option<$input> = best.0.$get();
            "max"($input => best: Best<$kept, true>) -> Option<$input> = best.0.$get();
        )*}
    };
}

pub(super) static TABLES: Tables = &[extremes! {
    i16: i16, to_owned;
    i32: i32, to_owned;
    i64: i64, to_owned;
    f32: f32, to_owned;
    f64: f64, to_owned;
    Numeric: Numeric, to_owned;
    Text: str, as_deref;
    Bytea: [u8], as_deref;
    Oid: u32, to_owned;
    Date: i32, to_owned;
    Time: i64, to_owned;
    Timestamp: i64, to_owned;
    TimestampTz: i64, to_owned;
    Interval: Interval, to_owned;
}];

/// A value that a group can keep.
trait Kept: SqlOrd + ToOwned<Owned: Send> + 'static {
    fn write(&self, out: &mut Vec<u8>);

    fn read(bytes: &[u8]) -> Option<Self::Owned>;

    fn heap_size(&self) -> usize {
        0
    }
}

macro_rules! kept_numbers {
    ($($number:ty),*) => {$(
        impl Kept for $number {
            fn write(&self, out: &mut Vec<u8>) {
                write_bytes(&self.to_le_bytes(), out);
            }

            fn read(bytes: &[u8]) -> Option<Self> {
                bytes.try_into().ok().map(Self::from_le_bytes)
            }
        }
    )*};
}

kept_numbers!(i16, i32, i64, u32, f32, f64);

impl SqlOrd for u32 {
    fn sql_cmp(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }
}

impl Kept for Numeric {
    fn write(&self, out: &mut Vec<u8>) {
        let mut cell = Vec::new();
        self.encode(&mut cell);
        write_bytes(&cell, out);
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).ok()
    }
}

impl Kept for Interval {
    fn write(&self, out: &mut Vec<u8>) {
        write_bytes(&self.to_bytes(), out);
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        Self::from_bytes(bytes).ok()
    }
}

impl Kept for str {
    fn write(&self, out: &mut Vec<u8>) {
        write_bytes(self.as_bytes(), out);
    }

    fn read(bytes: &[u8]) -> Option<String> {
        String::from_utf8(bytes.to_vec()).ok()
    }

    fn heap_size(&self) -> usize {
        self.len()
    }
}

impl Kept for [u8] {
    fn write(&self, out: &mut Vec<u8>) {
        write_bytes(self, out);
    }

    fn read(bytes: &[u8]) -> Option<Vec<u8>> {
        Some(bytes.to_vec())
    }

    fn heap_size(&self) -> usize {
        self.len()
    }
}

struct Best<T: Kept + ?Sized, const GREATEST: bool>(Option<T::Owned>);

impl<T: Kept + ?Sized, const GREATEST: bool> Default for Best<T, GREATEST> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Kept + ?Sized, const GREATEST: bool> Best<T, GREATEST> {
    fn get(&self) -> Option<&T> {
        self.0.as_ref().map(Borrow::borrow)
    }

    #[inline]
    fn offer(&mut self, value: &T) {
        let order = self.get().map(|best| value.sql_cmp(best));
        if order.is_none_or(|order| if GREATEST { order.is_ge() } else { order.is_le() }) {
            match &mut self.0 {
                Some(best) => value.clone_into(best),
                None => self.0 = Some(value.to_owned()),
            }
        }
    }
}

impl<V: Borrow<T>, T: Kept + ?Sized, const GREATEST: bool> Accumulate<V> for Best<T, GREATEST> {
    #[inline]
    fn add(&mut self, value: V, _weight: i64) {
        self.offer(value.borrow());
    }
}

impl<T: Kept + ?Sized, const GREATEST: bool> State for Best<T, GREATEST> {
    const EXTREME: Option<bool> = Some(GREATEST);

    fn save(&self, out: &mut Vec<u8>) {
        write_integer(self.0.is_some(), out);
        if let Some(best) = self.get() {
            best.write(out);
        }
    }

    fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        if read_integer::<u8>(saved)? != 0 {
            self.offer(T::read(read_bytes(saved)?).ok_or_else(damaged)?.borrow());
        }
        Ok(())
    }

    fn heap_size(&self) -> usize {
        self.get().map_or(0, T::heap_size)
    }
}
