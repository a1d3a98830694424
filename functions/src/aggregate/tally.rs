//! How many of a group's values are of each class, where a class is what a sum alone would forget:
//! the scale of a numeric, or being NaN or infinite.
//!
//! Saved: the number of classes with a count other than zero, then each class and its count.

use frazil_types::Result;

use super::saved::{read_integer, write_integer};

pub(super) type Class = u16;

// Above any scale.
pub(super) const NAN: Class = 20_000;
pub(super) const INFINITY: Class = 20_001;
pub(super) const NEG_INFINITY: Class = 20_002;
pub(super) const NEG_ZERO: Class = 20_003;

/// Enough for prices written as 7, 7.5 and 7.25.
const INLINE: usize = 3;

/// A class appears at most once, inline or spilled.
pub(super) struct Tally {
    classes: [Class; INLINE],
    counts: [i64; INLINE],
    spilled: Box<[(Class, i64)]>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { classes: [0, 1, 2], counts: [0; INLINE], spilled: Box::default() }
    }
}

impl Tally {
    #[inline]
    pub fn add(&mut self, class: Class, weight: i64) {
        let count = match self.classes.iter().position(|&inline| inline == class) {
            Some(slot) => &mut self.counts[slot],
            None => self.place(class),
        };
        *count = count.wrapping_add(weight);
    }

    /// The count of a class that is not inline.
    fn place(&mut self, class: Class) -> &mut i64 {
        if let Some(index) = self.spilled.iter().position(|&(spilled, _)| spilled == class) {
            return &mut self.spilled[index].1;
        }
        if let Some(slot) = self.counts.iter().position(|&count| count == 0) {
            self.classes[slot] = class;
            return &mut self.counts[slot];
        }
        let live = self.spilled.iter().copied().filter(|&(_, count)| count != 0);
        self.spilled = [(class, 0)].into_iter().chain(live).collect();
        &mut self.spilled[0].1
    }

    fn live(&self) -> impl Iterator<Item = (Class, i64)> {
        let inline = self.classes.into_iter().zip(self.counts);
        inline.chain(self.spilled.iter().copied()).filter(|&(_, count)| count != 0)
    }

    pub fn classes(&self) -> impl Iterator<Item = Class> {
        self.live().map(|(class, _)| class)
    }

    pub fn total(&self) -> i64 {
        self.live().fold(0, |total, (_, count)| total.wrapping_add(count))
    }

    /// The class of a sum of these values, if that is not finite.
    pub fn non_finite_sum(&self) -> Option<Class> {
        let non_finite = self.classes().filter(|class| (NAN..=NEG_INFINITY).contains(class));
        non_finite.reduce(|_, _| NAN)
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        write_integer(self.live().count() as u64, out);
        for (class, count) in self.live() {
            write_integer(class, out);
            write_integer(count, out);
        }
    }

    pub fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        for _ in 0..read_integer::<Class>(saved)? {
            self.add(read_integer(saved)?, read_integer(saved)?);
        }
        Ok(())
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        size_of_val::<[_]>(&self.spilled)
    }
}
