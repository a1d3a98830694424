//! Takes the keys of an epoch in turn: retracts what old left rows found, and looks up the new ones.
//!
//! The condition is evaluated on a batch of pairs from many keys. So a row that may need padding
//! waits until the batch that holds the last of its pairs is tested.

use std::rc::Rc;

use arrow::array::{Array, AsArray};
use frazil_functions::Expr;
use frazil_planner::relation::MatchKind;
use frazil_planner::stream::Edge;
use frazil_storage::ByteRows;
use frazil_types::{ChangeBatch, Result, SqlType};

use super::ByPlace;
use super::dimension::{Dimension, Overlay};
use super::findings::{Findings, Retraction};
use crate::context::Context;
use crate::operators::Finish;
use crate::operators::join::bucket::Bucket;
use crate::operators::join::output::{BATCH_BYTES, Output, Pairs};
use crate::operators::join::product::{Probes, Product};

/// What lasts from one epoch to the next.
pub struct Lookups {
    pub kind: MatchKind,
    pub edge: Option<Edge>,
    pub condition: Option<Expr>,
    pub dimension: Dimension,
    /// Unless the left side is append-only.
    pub findings: Option<Findings>,
}

/// How far the end of an epoch has come.
pub struct Finishing {
    places: <ByPlace as IntoIterator>::IntoIter,
    lookup: Option<Lookup>,
    /// The left rows that have passed the condition, until they are known to need no padding.
    matched: hashbrown::HashSet<Vec<u8>>,
}

/// What is left to do for one key.
struct Lookup {
    place: Vec<u8>,
    vnode: u8,
    retractions: Vec<Retraction>,
    inserts: Rc<Bucket>,
    overlay: Option<Overlay>,
    is_changed: bool,
    product: Option<Product>,
    /// The stored key at which the next page starts.
    unread: Option<Vec<u8>>,
    has_found: bool,
}

/// The pairs of one call, before the condition is tested.
struct Candidates {
    pairs: Pairs,
    /// If they are needed afterwards: the two rows of each pair, their copies and their vnode.
    rows: [ByteRows; 2],
    copies: Vec<([i64; 2], u8)>,
    /// Left rows that have all their pairs here, and may have no match.
    doubtful: Vec<(u8, Rc<Bucket>)>,
    doubtful_bytes: usize,
}

impl Finishing {
    pub fn new(changes: ByPlace) -> Self {
        Self { places: changes.into_iter(), lookup: None, matched: Default::default() }
    }

    pub fn is_done(&self) -> bool {
        self.lookup.is_none() && self.places.len() == 0
    }
}

impl Lookups {
    /// Works until a batch is full, or until every key has had its turn.
    pub fn run(
        &mut self,
        work: &mut Finishing,
        types: &[Vec<SqlType>; 2],
        context: &mut Context,
    ) -> Result<Vec<ChangeBatch>> {
        let mut output = Output::new(self.kind, types)?;
        let (rows, copies, doubtful, doubtful_bytes) = Default::default();
        let pairs = Pairs::new(&types[0], &types[1])?;
        let mut candidates = Candidates { pairs, rows, copies, doubtful, doubtful_bytes };
        while output.batches.is_empty()
            && !candidates.pairs.is_full()
            && candidates.doubtful_bytes < BATCH_BYTES
        {
            if let Some(lookup) = &mut work.lookup {
                if self.advance(lookup, &mut candidates, &mut output, context)? == Finish::Done {
                    work.lookup = None;
                }
            } else if let Some((place, (vnode, changes))) = work.places.next() {
                work.lookup = Some(self.begin(place, vnode, changes)?);
            } else {
                break;
            }
        }
        self.test(candidates, work, &mut output, context)?;
        output.finish()
    }

    /// Whether it takes the condition to tell which rows to pad.
    fn pads_by_condition(&self) -> bool {
        self.kind == MatchKind::Left && self.condition.is_some()
    }

    fn begin(&self, place: Vec<u8>, vnode: u8, [mut left, right]: [Bucket; 2]) -> Result<Lookup> {
        let mut retractions = Vec::new();
        if self.findings.is_some() || self.edge.is_some() {
            left.sum()?;
        }
        let is_changed = !right.is_empty();
        let is_overlaid = is_changed && self.edge != Some(Edge::Start);
        if let Some(findings) = &self.findings {
            let gone = left.entries().filter(|entry| entry.weight < 0);
            retractions.extend(gone.map(|row| findings.retraction(vnode, row.bytes, -row.weight)));
            left = left.filter(|entry| entry.weight > 0);
        }
        Ok(Lookup {
            unread: (!left.is_empty()).then(|| place.clone()),
            place,
            vnode,
            retractions,
            inserts: Rc::new(left),
            overlay: is_overlaid.then(|| Overlay::new(right)).transpose()?,
            is_changed,
            product: None,
            has_found: false,
        })
    }

    fn advance(
        &mut self,
        lookup: &mut Lookup,
        candidates: &mut Candidates,
        output: &mut Output,
        context: &mut Context,
    ) -> Result<Finish> {
        let keeps_rows = self.findings.is_some() || self.pads_by_condition();
        if let Some((findings, row)) = self.findings.as_mut().zip(lookup.retractions.last_mut()) {
            if findings.retract(row, output, context)? {
                lookup.retractions.pop();
            }
        } else if let Some(mut product) = lookup.product.take() {
            let is_done = product.give(|pair| {
                if keeps_rows {
                    (0..2).for_each(|side| candidates.rows[side].push(&[pair.rows[side]]));
                    candidates.copies.push((pair.weights, lookup.vnode));
                }
                candidates.pairs.push(pair.rows, pair.weight()?)?;
                Ok(!candidates.pairs.is_full())
            })?;
            lookup.product = (!is_done).then_some(product);
        } else if let Some(from) = lookup.unread.take() {
            let (mut page, next) = self.dimension.read(&lookup.place, &from, context)?;
            if let Some(overlay) = &mut lookup.overlay {
                page = Rc::new(overlay.cover(&page, next.is_none()));
            }
            lookup.has_found |= !page.is_empty();
            let probes = Probes::meeting_all(0, lookup.inserts.clone());
            (lookup.product, lookup.unread) = (Some(Product::new(probes, page, true)), next);
        } else {
            if self.pads_by_condition() || self.kind == MatchKind::Left && !lookup.has_found {
                candidates.doubtful_bytes += lookup.inserts.memory_size();
                candidates.doubtful.push((lookup.vnode, lookup.inserts.clone()));
            }
            if lookup.is_changed {
                self.dimension.forget(&lookup.place);
            }
            return Ok(Finish::Done);
        }
        Ok(Finish::MoreToCome)
    }

    fn test(
        &mut self,
        candidates: Candidates,
        work: &mut Finishing,
        output: &mut Output,
        context: &mut Context,
    ) -> Result<()> {
        let Candidates { pairs, rows: [lefts, rights], copies, doubtful, .. } = candidates;
        let pairs = pairs.finish()?;
        let holds = self.condition.as_ref().map(|condition| context.evaluate(condition, &pairs));
        let holds = holds.transpose()?;
        let holds = holds.as_ref().map(|holds| holds.as_boolean());
        for (at, (copies, vnode)) in copies.into_iter().enumerate() {
            if holds.is_some_and(|holds| holds.is_null(at) || !holds.value(at)) {
                continue;
            }
            if self.pads_by_condition() {
                work.matched.get_or_insert_with(lefts.get(at), <[u8]>::to_vec);
            }
            if let Some(findings) = &mut self.findings {
                findings.record(vnode, [lefts.get(at), rights.get(at)], copies, context.epoch);
            }
        }
        output.batches.push(match holds {
            Some(holds) => pairs.filter(holds)?,
            None => pairs,
        });

        for (vnode, rows) in doubtful {
            for row in rows.entries().filter(|row| !work.matched.contains(row.bytes)) {
                output.alone(0, row.bytes, false, row.weight)?;
                if let Some(findings) = &mut self.findings {
                    let padded = [row.bytes, output.padding()];
                    findings.record(vnode, padded, [row.weight, 1], context.epoch);
                }
            }
            rows.entries().for_each(|row| _ = work.matched.remove(row.bytes));
        }
        Ok(())
    }
}
