//! The state that other nodes keep. A [`StateView`] that is spread over them reads it as its own, so
//! whatever runs anywhere is right, and what runs where its keys are is also fast.

use frazil_types::Result;

use crate::{ByteRows, KeyRange, Placement, Run, RunBuilder, StateView, Visit};

/// Some keys of a range with their values, and what is left of it.
pub type KeyPage = (Run, Option<KeyRange>);

/// The other nodes, as of one epoch. Each call is a round trip, which the node answers with the
/// method of [`StateView`] that has the same name.
pub trait Elsewhere: Send + Sync {
    fn placement(&self) -> Placement;

    fn look_up(&self, node: usize, keys: ByteRows) -> Result<Run>;

    fn page(&self, node: usize, range: KeyRange, backward: bool, bytes: usize) -> Result<KeyPage>;
}

impl StateView {
    /// A write for each of the keys: of its value, or a delete if it has none.
    pub fn look_up(&self, keys: &ByteRows) -> Result<Run> {
        let mut found = RunBuilder::default();
        keys.iter().for_each(|key| found.delete(&[key]));
        self.get_many(keys, |place, value| {
            found.put(&[keys.get(place)], value);
            Ok(())
        })?;
        Ok(found.finish())
    }

    /// About so many `bytes` from the start of a range, or from its end.
    pub fn page(&self, range: &KeyRange, backward: bool, bytes: usize) -> Result<KeyPage> {
        let (mut page, mut rest) = (RunBuilder::default(), None);
        let visit = |key: &[u8], value: &[u8]| {
            if page.bytes() >= bytes {
                rest = Some(range.resuming_at(key, backward));
                return Ok(Visit::Stop);
            }
            page.put(&[key], value);
            Ok(Visit::Next)
        };
        if backward { self.scan_back(range, visit) } else { self.scan(range, visit) }?;
        Ok((page.finish(), rest))
    }
}

/// One node's keys of a range. Most scans stop early, so pages start small.
pub(crate) struct Pages<'a> {
    elsewhere: &'a dyn Elsewhere,
    node: usize,
    unread: Option<KeyRange>,
    bytes: usize,
}

impl<'a> Pages<'a> {
    const FIRST_BYTES: usize = 16 << 10;
    const MOST_BYTES: usize = 1 << 20;

    pub fn new(elsewhere: &'a dyn Elsewhere, node: usize, range: &KeyRange) -> Self {
        Self { elsewhere, node, unread: Some(range.clone()), bytes: Self::FIRST_BYTES }
    }

    pub fn next(&mut self, backward: bool) -> Result<Option<Run>> {
        let Some(range) = self.unread.take() else { return Ok(None) };
        let (page, rest) = self.elsewhere.page(self.node, range, backward, self.bytes)?;
        (self.unread, self.bytes) = (rest, Self::MOST_BYTES.min(2 * self.bytes));
        Ok(Some(page))
    }
}
