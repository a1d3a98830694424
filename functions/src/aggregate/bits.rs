//! `bit_and`, `bit_or` and `bit_xor`, from a count of the values that have each bit set.
//!
//! Saved: the number of values, then the count of each bit, lowest first.

use frazil_types::Result;

use super::Tables;
use super::groups::{Accumulate, State, aggregates};
use super::saved::{merge_count, write_integer};

macro_rules! bitwise {
    ($($int:ty: $width:literal),*) => {
        aggregates! {$(
            "bit_and"($int => bits: Bits<$width>) -> Option<$int> =
                bits.those(|set| set == bits.values).map(|result| result as $int);
            "bit_or"($int => bits: Bits<$width>) -> Option<$int> =
                bits.those(|set| set != 0).map(|result| result as $int);
            "bit_xor"($int => bits: Bits<$width>) -> Option<$int> =
                bits.those(|set| set % 2 != 0).map(|result| result as $int);
        )*}
    };
}

pub(super) static TABLES: Tables = &[bitwise!(i16: 16, i32: 32, i64: 64)];

struct Bits<const WIDTH: usize> {
    values: i64,
    set: [i64; WIDTH],
}

impl<const WIDTH: usize> Default for Bits<WIDTH> {
    fn default() -> Self {
        Self { values: 0, set: [0; WIDTH] }
    }
}

impl<const WIDTH: usize> Bits<WIDTH> {
    /// The bits whose counts pass a test.
    fn those(&self, test: impl Fn(i64) -> bool) -> Option<u64> {
        let bits = self.set.iter().rev().fold(0, |bits, &set| bits << 1 | u64::from(test(set)));
        (self.values != 0).then_some(bits)
    }
}

impl<V: Into<i64>, const WIDTH: usize> Accumulate<V> for Bits<WIDTH> {
    fn add(&mut self, value: V, weight: i64) {
        let value = value.into();
        self.values = self.values.wrapping_add(weight);
        for (bit, set) in self.set.iter_mut().enumerate() {
            *set = set.wrapping_add((value >> bit & 1) * weight);
        }
    }
}

impl<const WIDTH: usize> State for Bits<WIDTH> {
    fn save(&self, out: &mut Vec<u8>) {
        write_integer(self.values, out);
        self.set.iter().for_each(|&set| write_integer(set, out));
    }

    fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        merge_count(&mut self.values, saved)?;
        self.set.iter_mut().try_for_each(|set| merge_count(set, saved))
    }
}
