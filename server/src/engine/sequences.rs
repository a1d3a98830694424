//! The positions of sequences.
//!
//! They move in memory, outside any transaction, and each epoch saves those that have moved. A row
//! is never committed before the position that numbered it, so no number is used twice.

use std::collections::HashMap;

use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind, Sequence};
use frazil_storage::{RunBuilder, StateView};
use frazil_types::{Error, Result, SqlState};
use parking_lot::Mutex;

use super::records::{self, SequenceProgress};

/// By sequence and generation.
#[derive(Default)]
pub struct Sequences(Mutex<HashMap<(ObjectId, u32), Position>>);

struct Position {
    progress: SequenceProgress,
    is_unsaved: bool,
}

impl Sequences {
    pub(super) fn recover(catalog: &Catalog, state: &StateView) -> Result<Self> {
        let mut positions = HashMap::new();
        for object in
            catalog.objects().filter(|object| matches!(object.kind, ObjectKind::Sequence(_)))
        {
            if let Some(progress) = records::read_progress::<SequenceProgress>(state, object.id)? {
                positions.insert(
                    (object.id, progress.generation),
                    Position { progress, is_unsaved: false },
                );
            }
        }
        Ok(Self(positions.into()))
    }

    /// `nextval`.
    pub fn next(&self, object: &Object) -> Result<i64> {
        self.change(object, |sequence, progress| {
            if progress.is_used {
                let next = progress.value.checked_add(sequence.increment);
                progress.value =
                    match next.filter(|next| (sequence.min..=sequence.max).contains(next)) {
                        Some(next) => next,
                        None if sequence.cycles && sequence.increment > 0 => sequence.min,
                        None if sequence.cycles => sequence.max,
                        None => return Err(exhausted(object, sequence)),
                    };
            }
            progress.is_used = true;
            Ok(progress.value)
        })
    }

    /// `setval`. Unless `is_used`, the next value is `value` itself.
    pub fn set(&self, object: &Object, value: i64, is_used: bool) -> Result<i64> {
        self.change(object, |&Sequence { min, max, .. }, progress| {
            if !(min..=max).contains(&value) {
                let message = format!(
                    "setval: value {value} is out of bounds for sequence \"{}\" ({min}..{max})",
                    object.name
                );
                return Err(Error::new(SqlState::NumericValueOutOfRange, message));
            }
            (progress.value, progress.is_used) = (value, is_used);
            Ok(value)
        })
    }

    /// The last value given out, if there has been one.
    pub fn last_value(&self, object: &Object) -> Option<i64> {
        let ObjectKind::Sequence(sequence) = &object.kind else { return None };
        let positions = self.0.lock();
        let progress = &positions.get(&(object.id, sequence.generation))?.progress;
        progress.is_used.then_some(progress.value)
    }

    fn change(
        &self,
        object: &Object,
        change: impl FnOnce(&Sequence, &mut SequenceProgress) -> Result<i64>,
    ) -> Result<i64> {
        let ObjectKind::Sequence(sequence) = &object.kind else {
            return Err(Error::new(
                SqlState::WrongObjectType,
                format!("\"{}\" is not a sequence", object.name),
            ));
        };
        let progress = SequenceProgress {
            generation: sequence.generation,
            value: sequence.first,
            is_used: false,
        };
        let mut positions = self.0.lock();
        let position = positions
            .entry((object.id, sequence.generation))
            .or_insert(Position { progress, is_unsaved: true });
        position.is_unsaved = true;
        change(sequence, &mut position.progress)
    }

    /// Saves those that have moved, but not yet those of a transaction that is still open.
    pub(super) fn save(&self, catalog: &Catalog, run: &mut RunBuilder) -> Result<()> {
        for (&(id, generation), position) in
            self.0.lock().iter_mut().filter(|(_, position)| position.is_unsaved)
        {
            if let Some(ObjectKind::Sequence(sequence)) = catalog.get(id).map(|object| &object.kind)
                && sequence.generation == generation
            {
                records::write_progress(run, id, &position.progress)?;
                position.is_unsaved = false;
            }
        }
        Ok(())
    }

    pub(super) fn remove(&self, id: ObjectId) {
        self.0.lock().retain(|(sequence, _), _| *sequence != id);
    }
}

fn exhausted(object: &Object, sequence: &Sequence) -> Error {
    let (end, bound) =
        if sequence.increment > 0 { ("maximum", sequence.max) } else { ("minimum", sequence.min) };
    let message = format!("nextval: reached {end} value of sequence \"{}\" ({bound})", object.name);
    Error::new(SqlState::SequenceGeneratorLimitExceeded, message)
}
