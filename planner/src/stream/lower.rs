//! From an optimised relation to stream operators.

use frazil_functions::Expr;
use frazil_types::{Error, Result, SqlState};

use super::keys::Dependencies;
use super::{AggregateMethod, JoinInput, StateSlot, StreamAggregate, StreamNode, StreamOperator};
use crate::catalog::Object;
use crate::optimizer::join_keys::Sides;
use crate::optimizer::scalars::{
    all_true, by_position, constant_rows, has_one_form, into_columns, is_trivial, position_of,
    positions_of,
};
use crate::relation::{AggregateCall, ColumnId, ColumnIds, Field, JoinKind, Relation, Scalar};

pub(super) fn lower(relation: Relation, ids: ColumnIds) -> Result<StreamNode> {
    Ok(Lowering { ids, next_slot: 0 }.lower(relation)?.node)
}

struct Lowering {
    ids: ColumnIds,
    next_slot: StateSlot,
}

/// An operator, the column that it gives at each position, and what is known of those.
struct Lowered {
    node: StreamNode,
    columns: Vec<ColumnId>,
    dependencies: Dependencies,
}

impl Lowering {
    fn lower(&mut self, relation: Relation) -> Result<Lowered> {
        match relation {
            Relation::Scan { object, columns } => Ok(scan(&object, columns)),
            Relation::Values { fields, rows } => {
                let mut dependencies = Dependencies::default();
                if rows.len() <= 1 {
                    dependencies.identify(&[], &ids_of(&fields));
                }
                let operator = StreamOperator::Values { rows: constant_rows(&rows)? };
                Ok(Lowered::new(operator, fields, dependencies, true))
            }
            Relation::Map { input, columns } => self.lower(*input)?.map(columns),
            Relation::Project { input, columns } => self.lower(*input)?.project(&columns),
            Relation::Filter { input, predicate } => {
                self.lower(*input)?.filter(predicate.into_conjuncts())
            }
            Relation::Aggregate { input, group, calls } => {
                let input = self.lower(*input)?;
                self.aggregate(input, &group, calls)
            }
            Relation::Join { kind: JoinKind::Inner, left, right, on } => {
                self.join(*left, *right, on)
            }
            Relation::Union { fields, inputs } => {
                let inputs = inputs.into_iter().map(|input| Ok(self.lower(input)?.node));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let append_only = inputs.iter().all(|input| input.append_only);
                let operator = StreamOperator::Union { inputs };
                Ok(Lowered::new(operator, fields, Dependencies::default(), append_only))
            }
            Relation::Expand { .. }
            | Relation::Recursive { .. }
            | Relation::WorkingTable { .. }
            | Relation::Join { .. }
            | Relation::Order { .. }
            | Relation::Window { .. } => Err(Error::internal("a node has no stream operator")),
        }
    }

    fn state_slot(&mut self) -> Result<StateSlot> {
        let slot = self.next_slot;
        self.next_slot = slot.checked_add(1).ok_or_else(|| {
            Error::new(SqlState::StatementTooComplex, "too many joins and aggregates in one query")
        })?;
        Ok(slot)
    }

    fn aggregate(
        &mut self,
        input: Lowered,
        group: &[ColumnId],
        calls: Vec<AggregateCall>,
    ) -> Result<Lowered> {
        let mut fields = input.fields_named(group)?;
        // Only a `DISTINCT` can be, and only if a group never has to show another form of its key.
        let append_only = input.node.append_only
            && calls.is_empty()
            && fields.iter().all(|field| has_one_form(&field.ty));
        let state = self.state_slot()?;
        let mut lowered = Vec::new();
        for call in calls {
            let method = match call.function.extreme() {
                Some(_) if input.node.append_only => AggregateMethod::Accumulate,
                Some(greatest) => AggregateMethod::Extreme { greatest, state: self.state_slot()? },
                None if call.distinct => AggregateMethod::Distinct { state: self.state_slot()? },
                None => AggregateMethod::Accumulate,
            };
            let args = positions_of(&call.args, &input.columns)?;
            let filter = call.filter.map(|id| position_of(id, &input.columns)).transpose()?;
            lowered.push(StreamAggregate { function: call.function, args, filter, method });
            fields.push(call.output);
        }
        let Lowered { node, columns, mut dependencies } = input;
        dependencies.identify(group, &ids_of(&fields));
        let (input, group) = (Box::new(node), positions_of(group, &columns)?);
        let operator = StreamOperator::Aggregate { input, group, calls: lowered, state };
        Ok(Lowered::new(operator, fields, dependencies, append_only))
    }

    fn join(&mut self, left: Relation, right: Relation, on: Scalar) -> Result<Lowered> {
        let output = [left.column_ids(), right.column_ids()].concat();
        let sides = Sides { left: &left.column_set(), right: &right.column_set() };
        let (keys, rest) = sides.split(on, |key| !key.nulls_match);
        let (left_keys, right_keys) = keys.into_iter().map(|key| (key.left, key.right)).unzip();
        let (left, left_keys) = self.lower_with_keys(left, left_keys)?;
        let (right, right_keys) = self.lower_with_keys(right, right_keys)?;

        let fields = [left.fields(), right.fields()].concat();
        let append_only = left.node.append_only && right.node.append_only;
        let mut side = |node, columns: &[ColumnId], keys: &[ColumnId]| -> Result<_> {
            let key = positions_of(keys, columns)?;
            Ok(JoinInput { input: Box::new(node), key, state: self.state_slot()? })
        };
        let operator = StreamOperator::Join {
            left: side(left.node, &left.columns, &left_keys)?,
            right: side(right.node, &right.columns, &right_keys)?,
        };
        let equal = left_keys.into_iter().zip(right_keys);
        let dependencies = left.dependencies.join(right.dependencies, equal);
        Lowered::new(operator, fields, dependencies, append_only).filter(rest)?.project(&output)
    }

    /// One side of a join, with a column for each of its keys.
    fn lower_with_keys(
        &mut self,
        side: Relation,
        keys: Vec<Scalar>,
    ) -> Result<(Lowered, Vec<ColumnId>)> {
        let (added, columns) = into_columns(keys, &mut self.ids);
        Ok((self.lower(side)?.map(added)?, columns))
    }
}

fn scan(object: &Object, columns: Vec<(Field, usize)>) -> Lowered {
    let (fields, columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let id_of = |stored: usize| Some(fields[columns.iter().position(|&c| c == stored)?].id);
    let key = object.key().and_then(|key| key.into_iter().map(id_of).collect::<Option<Vec<_>>>());
    let mut dependencies = Dependencies::default();
    if let Some(key) = key {
        dependencies.identify(&key, &ids_of(&fields));
    }
    let operator = StreamOperator::Scan { object: object.id, columns };
    Lowered::new(operator, fields, dependencies, object.is_append_only())
}

fn ids_of(fields: &[Field]) -> Vec<ColumnId> {
    fields.iter().map(|field| field.id).collect()
}

impl Lowered {
    fn new(
        operator: StreamOperator,
        fields: Vec<Field>,
        dependencies: Dependencies,
        append_only: bool,
    ) -> Self {
        let (columns, types): (Vec<_>, _) = fields.into_iter().map(|f| (f.id, f.ty)).unzip();
        let node = StreamNode { operator, types, key: dependencies.key(&columns), append_only };
        Self { node, columns, dependencies }
    }

    fn fields(&self) -> Vec<Field> {
        let columns = self.columns.iter().zip(&self.node.types);
        columns.map(|(&id, ty)| Field { id, ty: ty.clone() }).collect()
    }

    fn fields_named(&self, ids: &[ColumnId]) -> Result<Vec<Field>> {
        let fields = self.fields();
        Ok(positions_of(ids, &self.columns)?.into_iter().map(|i| fields[i].clone()).collect())
    }

    fn filter(mut self, conjuncts: Vec<Scalar>) -> Result<Self> {
        if conjuncts.is_empty() {
            return Ok(self);
        }
        conjuncts.iter().for_each(|conjunct| self.dependencies.require(conjunct));
        let predicate = by_position(&all_true(conjuncts), &self.columns)?;
        let (fields, append_only) = (self.fields(), self.node.append_only);
        let operator = StreamOperator::Filter { input: Box::new(self.node), predicate };
        Ok(Self::new(operator, fields, self.dependencies, append_only))
    }

    fn map(mut self, added: Vec<(ColumnId, Scalar)>) -> Result<Self> {
        added.iter().for_each(|(id, scalar)| self.dependencies.define(*id, scalar));
        let kept = self.fields().into_iter().map(|field| (field.id, field.scalar()));
        self.compute(kept.chain(added).collect())
    }

    fn project(self, ids: &[ColumnId]) -> Result<Self> {
        let kept = self.fields_named(ids)?;
        self.compute(kept.iter().map(|field| (field.id, field.scalar())).collect())
    }

    fn compute(self, scalars: Vec<(ColumnId, Scalar)>) -> Result<Self> {
        let columns = scalars.iter().map(|(_, scalar)| by_position(scalar, &self.columns));
        let (input, columns) = fuse(self.node, columns.collect::<Result<_>>()?)?;
        let append_only = input.append_only;
        let is_identity = columns.len() == input.types.len()
            && columns.iter().enumerate().all(|(i, column)| column.as_column() == Some(&i));
        let operator = if is_identity {
            input.operator
        } else {
            StreamOperator::Project { input: Box::new(input), columns }
        };
        let fields = scalars.into_iter().map(|(id, scalar)| Field { id, ty: scalar.ty }).collect();
        Ok(Self::new(operator, fields, self.dependencies, append_only))
    }
}

/// The projection `columns` of `node`, merged into those below for as long as that repeats no work.
/// Each computed column below may be passed on once, and not used otherwise.
fn fuse(node: StreamNode, columns: Vec<Expr>) -> Result<(StreamNode, Vec<Expr>)> {
    let can_merge = |below: &[Expr]| {
        let mut available = vec![true; below.len()];
        let mut fits = true;
        for column in &columns {
            column.visit_columns(&mut |&i| {
                let passed_on = column.as_column().is_some() && std::mem::take(&mut available[i]);
                fits &= passed_on || is_trivial(&below[i]);
            });
        }
        fits
    };
    match node.operator {
        StreamOperator::Project { input, columns: below } if can_merge(&below) => {
            let merged = columns.iter().map(|c| c.map_columns(&mut |&i, _| Ok(below[i].clone())));
            fuse(*input, merged.collect::<Result<_>>()?)
        }
        _ => Ok((node, columns)),
    }
}
