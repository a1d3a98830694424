//! Chooses how to read stored rows: one by its whole key, or some through an index, by equalities
//! on its first columns, a range on the next, and the order that the query wants.
//!
//! The filter stays above the read, and checks every row. So a read may give too many, and may
//! fall back on a scan when the index turns out not to be usable. Only a key whose constants need no
//! cast makes it needless.

use std::ops::Bound;
use std::sync::Arc;

use frazil_functions::{Comparison, Expr, ExprKind};

use super::IndexRead;
use crate::catalog::{Catalog, Index, Object, ObjectKind};
use crate::optimizer::scalars::{by_position, is_volatile, underlying_column};
use crate::relation::{ColumnId, Field, Scalar, SortKey, columns_of};

/// What a query asks of one scan.
pub(super) struct Wanted<'a> {
    pub scanned: &'a [(Field, usize)],
    pub conjuncts: &'a [Scalar],
    /// Empty if any order will do.
    pub order: &'a [SortKey],
}

impl Wanted<'_> {
    /// The constant that the filter equates with each key column, if there is one for all.
    pub fn whole_key(&self, object: &Object) -> Option<Vec<Expr>> {
        let key = object.key().filter(|key| !key.is_empty())?;
        key.into_iter().map(|column| self.constant(column, Comparison::Eq)).collect()
    }

    /// Whether the row that has the whole key is sure to pass the filter.
    pub fn is_only_key(&self, object: &Object) -> bool {
        let Some((columns, key)) = object.key().zip(self.whole_key(object)) else { return false };
        let has_own_type = |(&column, constant): (&usize, &Expr)| {
            self.scanned.iter().any(|(field, at)| *at == column && field.ty == constant.ty)
        };
        matches!(object.kind, ObjectKind::Table(_) | ObjectKind::MaterializedView(_))
            && self.conjuncts.len() == key.len()
            && columns.iter().zip(&key).all(has_own_type)
    }

    /// The index that narrows the read most, if any narrows it or gives the order.
    pub fn best_index(&self, object: &Object, catalog: &Catalog) -> Option<IndexRead> {
        if self.conjuncts.is_empty() && self.order.is_empty() {
            return None;
        }
        let reads =
            catalog.indexes_of(object.id).filter_map(|(id, index)| self.through(object, id, index));
        let bounds = |read: &IndexRead| {
            [&read.low, &read.high].into_iter().filter(|end| **end != Bound::Unbounded).count()
        };
        let useful = reads.filter(|read| read.prefix.len() + bounds(read) > 0 || read.is_in_order);
        useful.max_by_key(|read| {
            (read.prefix.len(), bounds(read), read.is_in_order, read.is_covering)
        })
    }

    fn through(&self, relation: &Object, object: &Arc<Object>, index: &Index) -> Option<IndexRead> {
        let has = |column: &usize| index.columns().contains(column);
        let is_covering = self.scanned.iter().all(|(_, column)| has(column));
        if !is_covering && !relation.key()?.iter().all(has) {
            return None;
        }
        let keys = &index.columns()[..index.order.len()];
        let prefix: Vec<_> =
            keys.iter().map_while(|&column| self.constant(column, Comparison::Eq)).collect();
        let bound = |inclusive, exclusive| {
            let Some(&column) = keys.get(prefix.len()) else { return Bound::Unbounded };
            let included = self.constant(column, inclusive).map(Bound::Included);
            self.constant(column, exclusive)
                .map(Bound::Excluded)
                .or(included)
                .unwrap_or(Bound::Unbounded)
        };
        let (low, high) =
            (bound(Comparison::GtEq, Comparison::Gt), bound(Comparison::LtEq, Comparison::Lt));
        let is_backward = self.direction(index, prefix.len());
        Some(IndexRead {
            index: object.clone(),
            prefix,
            low,
            high,
            is_in_order: is_backward.is_some(),
            is_backward: is_backward == Some(true),
            is_covering,
        })
    }

    /// Whether the wanted order is the reverse of the index's, if it is either. The first `fixed`
    /// columns have one value.
    fn direction(&self, index: &Index, fixed: usize) -> Option<bool> {
        let ids: Vec<_> = index.columns().iter().map(|&column| self.id_of(column)).collect();
        let wanted = || self.order.iter().filter(|key| !ids[..fixed].contains(&Some(key.column)));
        let gives = |backward: &bool| {
            let mut given = ids.iter().zip(&index.order).skip(fixed);
            wanted().all(|key| {
                given.next().is_some_and(|(id, order)| {
                    *id == Some(key.column)
                        && (order.descending != *backward) == key.descending
                        && (order.nulls_first != *backward) == key.nulls_first
                })
            })
        };
        [false, true].into_iter().filter(|_| !self.order.is_empty()).find(gives)
    }

    fn id_of(&self, column: usize) -> Option<ColumnId> {
        self.scanned.iter().find(|(_, position)| *position == column).map(|(field, _)| field.id)
    }

    /// A constant such that `column op constant` is one of the conjuncts.
    fn constant(&self, column: usize, op: Comparison) -> Option<Expr> {
        let id = self.id_of(column)?;
        let sides = self.conjuncts.iter().filter_map(|conjunct| match &conjunct.kind {
            ExprKind::Compare { op, left, right } => {
                Some([(left, *op, right), (right, mirrored(*op), left)])
            }
            _ => None,
        });
        let (.., constant) = sides.flatten().find(|(own, found, other)| {
            *found == op
                && underlying_column(own) == Some(id)
                && columns_of(other).is_empty()
                && !is_volatile(other)
        })?;
        by_position(constant, &[]).ok()
    }
}

/// The same comparison, with its sides exchanged.
pub fn mirrored(op: Comparison) -> Comparison {
    match op {
        Comparison::Lt => Comparison::Gt,
        Comparison::LtEq => Comparison::GtEq,
        Comparison::Gt => Comparison::Lt,
        Comparison::GtEq => Comparison::LtEq,
        symmetric => symmetric,
    }
}
