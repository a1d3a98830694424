//! From an optimised relation to stream operators. Each operator's file says how it is made.

use frazil_types::{Error, Result, SqlState};

use super::keys::Dependencies;
use super::{StateSlot, StreamNode, StreamOperator, StreamRequest};
use crate::optimizer::scalars::positions_of;
use crate::relation::{ColumnId, ColumnIds, Field, Relation};

/// Leaves room for the slots that every object has.
const MOST_SLOTS: StateSlot = 60_000;

pub(super) struct Lowering<'a> {
    pub request: &'a StreamRequest<'a>,
    pub ids: ColumnIds,
    next_slot: StateSlot,
}

/// An operator, the column that it gives at each position, and what is known of those.
pub(super) struct Lowered {
    pub node: StreamNode,
    pub columns: Vec<ColumnId>,
    pub dependencies: Dependencies,
}

impl<'a> Lowering<'a> {
    pub fn new(request: &'a StreamRequest<'a>, ids: ColumnIds) -> Self {
        Self { request, ids, next_slot: 0 }
    }

    pub fn lower(&mut self, mut relation: Relation) -> Result<Lowered> {
        if let Some(lowered) = self.filtered_rank(&mut relation)? {
            return Ok(lowered);
        } else if let Some(lowered) = self.repetition(&mut relation)? {
            return Ok(lowered);
        } else if let Some(lowered) = self.counting_join(&mut relation)? {
            return Ok(lowered);
        } else if let Some(lowered) = self.delta_join(&relation)? {
            return Ok(lowered);
        }
        match relation {
            Relation::Scan { object, columns } => Ok(Lowered::scan(&object, columns)),
            Relation::Values { fields, rows } => Lowered::values(fields, &rows),
            Relation::Map { input, columns } => self.lower(*input)?.map(columns),
            Relation::Project { input, columns } => self.lower(*input)?.project(&columns),
            Relation::Filter { input, predicate } => {
                let input = self.lower(*input)?;
                self.filter_in_time(input, predicate)
            }
            Relation::Aggregate { input, group, calls } => {
                let input = self.lower(*input)?;
                self.aggregate(input, &group, calls)
            }
            Relation::Join { kind, left, right, on } => self.lower_join(kind, *left, *right, on),
            Relation::Expand { input, calls, ordinality } => {
                self.lower(*input)?.expand(calls, ordinality)
            }
            Relation::Recursive { id, fields, base, step, distinct } => {
                self.recursive(id, fields, [*base, *step], distinct)
            }
            Relation::WorkingTable { id, fields } => Ok(Lowered::working_table(id, fields)),
            Relation::Order { input, order, offset, limit } => {
                self.limit(*input, &order, offset, limit)
            }
            Relation::Window { input, partition, order, calls, .. } => {
                self.window(*input, &partition, &order, calls)
            }
            Relation::Union { fields, inputs } => {
                let inputs = inputs.into_iter().map(|input| Ok(self.lower(input)?.node));
                Ok(Lowered::union(fields, inputs.collect::<Result<_>>()?))
            }
        }
    }

    pub fn state_slot(&mut self) -> Result<StateSlot> {
        let slot = self.next_slot;
        self.next_slot =
            slot.checked_add(1).filter(|next| *next < MOST_SLOTS).ok_or_else(|| {
                Error::new(
                    SqlState::StatementTooComplex,
                    "too many joins and aggregates in one query",
                )
            })?;
        Ok(slot)
    }
}

pub(super) fn ids_of(fields: &[Field]) -> Vec<ColumnId> {
    fields.iter().map(|field| field.id).collect()
}

impl Lowered {
    pub fn new(
        operator: StreamOperator,
        fields: Vec<Field>,
        dependencies: Dependencies,
        append_only: bool,
    ) -> Self {
        let (columns, types): (Vec<_>, _) = fields.into_iter().map(|f| (f.id, f.ty)).unzip();
        let watermarks = super::time::derive_watermarks(&operator);
        let node = StreamNode {
            operator,
            types,
            watermarks,
            key: dependencies.key(&columns),
            append_only,
        };
        Self { node, columns, dependencies }
    }

    pub fn fields(&self) -> Vec<Field> {
        let columns = self.columns.iter().zip(&self.node.types);
        columns.map(|(&id, ty)| Field { id, ty: ty.clone() }).collect()
    }

    pub fn fields_named(&self, ids: &[ColumnId]) -> Result<Vec<Field>> {
        let fields = self.fields();
        Ok(positions_of(ids, &self.columns)?.into_iter().map(|i| fields[i].clone()).collect())
    }
}
