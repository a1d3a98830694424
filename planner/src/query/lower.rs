//! From an optimised relation to query operators.

use std::sync::Arc;

use frazil_functions::Expr;
use frazil_types::{Result, SqlType};

use super::lookup::Wanted;
use super::{QueryNode, QueryOperator, QuerySetCall, QuerySortKey, StoredRows};
use crate::catalog::{Catalog, Object};
use crate::optimizer::scalars::{
    all_true, by_position, constant_rows, into_columns, position_of, positions_of,
};
use crate::relation::{ColumnId, ColumnIds, ColumnSet, Field, Relation, Scalar, SetCall, SortKey};

pub(super) struct Lowering {
    pub ids: ColumnIds,
    /// `None` if no index is to be used.
    pub catalog: Option<Arc<Catalog>>,
    pub reads: Vec<StoredRows>,
}

/// An operator, and the column that it gives at each position.
#[derive(Clone)]
pub(super) struct Lowered {
    pub node: Arc<QueryNode>,
    pub columns: Vec<ColumnId>,
}

impl Lowering {
    pub fn lower(&mut self, relation: Relation) -> Result<Lowered> {
        self.lower_in_order(relation, &[])
    }

    /// Passes `wanted` down to a scan, through the operators that keep the order of their rows.
    fn lower_in_order(&mut self, relation: Relation, wanted: &[SortKey]) -> Result<Lowered> {
        match relation {
            Relation::Scan { object, columns } => Ok(self.read(object, columns, &[], wanted)),
            Relation::Values { fields, rows } => {
                Ok(Lowered::new(QueryOperator::Values { rows: constant_rows(&rows)? }, fields))
            }
            Relation::Expand { input, calls, ordinality } => {
                self.lower(*input)?.expand(calls, ordinality)
            }
            Relation::Recursive { id, fields, base, step, distinct } => {
                let (base, step) = (self.lower(*base)?.node, self.lower(*step)?.node);
                Ok(Lowered::new(QueryOperator::Recursive { id, base, step, distinct }, fields))
            }
            Relation::WorkingTable { id, fields } => {
                Ok(Lowered::new(QueryOperator::WorkingTable(id), fields))
            }
            Relation::Map { input, columns } => self.lower_in_order(*input, wanted)?.map(columns),
            Relation::Project { input, columns } => {
                self.lower_in_order(*input, wanted)?.project(&columns)
            }
            Relation::Filter { input, predicate } => {
                let conjuncts = predicate.into_conjuncts();
                let input = match *input {
                    Relation::Scan { object, columns } => {
                        let asked = Wanted { scanned: &columns, conjuncts: &conjuncts, order: &[] };
                        let is_exact =
                            asked.is_only_key(&object) && asked.of_lake(&object).is_none();
                        let read = self.read(object, columns, &conjuncts, wanted);
                        if is_exact {
                            return Ok(read);
                        }
                        read
                    }
                    other => self.lower_in_order(other, wanted)?,
                };
                let (predicate, fields) = (input.bind(&all_true(conjuncts))?, input.fields());
                Ok(Lowered::new(QueryOperator::Filter { input: input.node, predicate }, fields))
            }
            Relation::Join { kind, left, right, on } => {
                let (left, right) = (self.lower(*left)?, self.lower(*right)?);
                self.join(kind, left, right, on)
            }
            Relation::Aggregate { input, group, calls } => {
                let input = self.lower(*input)?;
                self.aggregate(input, &group, calls)
            }
            Relation::Union { fields, inputs } => {
                let inputs = inputs.into_iter().map(|input| Ok(self.lower(input)?.node));
                let inputs = inputs.collect::<Result<_>>()?;
                Ok(Lowered::new(QueryOperator::Union { inputs }, fields))
            }
            Relation::Order { input, order, offset, limit } => {
                let mut input = self.lower_in_order(*input, &order)?;
                let (output, sorted_by) = (input.columns.clone(), self.read_in_order(&input.node));
                let order = self.sort_keys(&mut input, &order)?;
                input.order_unless(sorted_by, order, offset, limit)?.project(&output)
            }
            Relation::Window { input, partition, order, calls, .. } => {
                let input = self.lower(*input)?;
                self.window(input, &partition, &order, calls)
            }
        }
    }

    fn read(
        &mut self,
        object: Arc<Object>,
        columns: Vec<(Field, usize)>,
        conjuncts: &[Scalar],
        order: &[SortKey],
    ) -> Lowered {
        let wanted = Wanted { scanned: &columns, conjuncts, order };
        let key = wanted.whole_key(&object);
        let catalog = self.catalog.as_ref().filter(|_| key.is_none());
        let index = catalog.and_then(|catalog| wanted.best_index(&object, catalog));
        let lake = wanted.of_lake(&object);
        let (fields, columns) = columns.into_iter().unzip();
        let read = self.reads.len();
        self.reads.push(StoredRows { object, key, index, lake });
        Lowered::new(QueryOperator::Read { read, columns }, fields)
    }

    /// The read from which `node` has its rows, if that gives them in the order that was wanted.
    fn read_in_order(&self, node: &QueryNode) -> Option<usize> {
        match &node.operator {
            QueryOperator::Filter { input, .. } | QueryOperator::Project { input, .. } => {
                self.read_in_order(input)
            }
            QueryOperator::Read { read, .. } => {
                self.reads[*read].index.as_ref().filter(|index| index.is_in_order).map(|_| *read)
            }
            _ => None,
        }
    }

    pub fn sort_keys(
        &mut self,
        input: &mut Lowered,
        order: &[SortKey],
    ) -> Result<Vec<QuerySortKey>> {
        let columns = input.scalars(&order.iter().map(|key| key.column).collect::<Vec<_>>())?;
        let columns = self.canonical_columns(input, columns)?;
        let keys = order.iter().zip(input.positions(&columns)?).map(|(key, column)| QuerySortKey {
            column,
            descending: key.descending,
            nulls_first: key.nulls_first,
        });
        Ok(keys.collect())
    }

    /// The columns of `input` that hold the canonical forms of `scalars`, added where necessary.
    pub fn canonical_columns(
        &mut self,
        input: &mut Lowered,
        scalars: Vec<Scalar>,
    ) -> Result<Vec<ColumnId>> {
        let scalars = scalars.into_iter().map(Scalar::canonical);
        let (added, columns) = into_columns(scalars, &mut self.ids);
        *input = input.clone().map(added)?;
        Ok(columns)
    }
}

impl Lowered {
    pub fn new(operator: QueryOperator, fields: Vec<Field>) -> Self {
        let (columns, types) = fields.into_iter().map(|field| (field.id, field.ty)).unzip();
        Self { node: Arc::new(QueryNode { operator, types }), columns }
    }

    pub fn fields(&self) -> Vec<Field> {
        let columns = self.columns.iter().zip(&self.node.types);
        columns.map(|(&id, ty)| Field { id, ty: ty.clone() }).collect()
    }

    pub fn column_set(&self) -> ColumnSet {
        self.columns.iter().copied().collect()
    }

    pub fn field(&self, id: ColumnId) -> Result<Field> {
        Ok(Field { id, ty: self.node.types[position_of(id, &self.columns)?].clone() })
    }

    pub fn scalars(&self, ids: &[ColumnId]) -> Result<Vec<Scalar>> {
        ids.iter().map(|&id| Ok(self.field(id)?.scalar())).collect()
    }

    pub fn positions(&self, ids: &[ColumnId]) -> Result<Vec<usize>> {
        positions_of(ids, &self.columns)
    }

    fn bind(&self, scalar: &Scalar) -> Result<Expr> {
        by_position(scalar, &self.columns)
    }

    /// These columns, then `added`.
    pub fn map(self, added: Vec<(ColumnId, Scalar)>) -> Result<Self> {
        if added.is_empty() {
            return Ok(self);
        }
        let kept = self.fields().into_iter().map(|field| (field.id, field.scalar()));
        self.compute(kept.chain(added))
    }

    pub fn project(self, ids: &[ColumnId]) -> Result<Self> {
        if self.columns == ids {
            return Ok(self);
        }
        let scalars = self.scalars(ids)?;
        self.compute(ids.iter().copied().zip(scalars))
    }

    fn compute(self, scalars: impl Iterator<Item = (ColumnId, Scalar)>) -> Result<Self> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (id, scalar) in scalars {
            columns.push(self.bind(&scalar)?);
            fields.push(Field { id, ty: scalar.ty });
        }
        Ok(Self::new(QueryOperator::Project { input: self.node, columns }, fields))
    }

    pub fn order(
        self,
        order: Vec<QuerySortKey>,
        offset: Option<Scalar>,
        limit: Option<Scalar>,
    ) -> Result<Self> {
        self.order_unless(None, order, offset, limit)
    }

    fn order_unless(
        self,
        sorted_by: Option<usize>,
        order: Vec<QuerySortKey>,
        offset: Option<Scalar>,
        limit: Option<Scalar>,
    ) -> Result<Self> {
        let constant = |bound: Option<Scalar>| bound.map(|b| by_position(&b, &[])).transpose();
        let (offset, limit, fields) = (constant(offset)?, constant(limit)?, self.fields());
        Ok(Self::new(
            QueryOperator::Order { input: self.node, order, offset, limit, sorted_by },
            fields,
        ))
    }

    fn expand(self, calls: Vec<SetCall>, ordinality: Option<ColumnId>) -> Result<Self> {
        let (mut fields, mut lowered) = (self.fields(), Vec::new());
        for SetCall { function, args, outputs } in calls {
            let args = args.iter().map(|arg| self.bind(arg)).collect::<Result<_>>()?;
            let types = outputs.iter().map(|output| output.ty.clone()).collect();
            lowered.push(QuerySetCall { function, args, types });
            fields.extend(outputs);
        }
        fields.extend(ordinality.map(|id| Field { id, ty: SqlType::Int8 }));
        let (input, ordinality) = (self.node, ordinality.is_some());
        Ok(Self::new(QueryOperator::Expand { input, calls: lowered, ordinality }, fields))
    }
}
