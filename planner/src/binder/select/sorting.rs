//! Sort keys that are still expressions, and the types that can be sorted or grouped.

use frazil_types::{Error, Result, SqlState, SqlType};
use sqlparser::ast::{OrderByExpr, OrderByOptions};

use crate::binder::{Binder, foreign_syntax};
use crate::relation::{ColumnId, Scalar, SortKey};

#[derive(Clone, PartialEq)]
pub(in crate::binder) struct Sorted {
    pub value: Scalar,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Sorted {
    pub fn new(value: Scalar, item: &OrderByExpr) -> Result<Self> {
        check_order(&value.ty)?;
        let (descending, nulls_first) = direction(item)?;
        Ok(Self { value, descending, nulls_first })
    }
}

/// Whether the item is descending, and whether its NULLs come first.
pub(super) fn direction(item: &OrderByExpr) -> Result<(bool, bool)> {
    let OrderByExpr { options: OrderByOptions { asc, nulls_first }, with_fill: None, .. } = item
    else {
        return Err(foreign_syntax());
    };
    let descending = *asc == Some(false);
    Ok((descending, nulls_first.unwrap_or(descending)))
}

pub(in crate::binder) fn sort_columns(
    order: Vec<Sorted>,
    mut column: impl FnMut(Scalar) -> ColumnId,
) -> Vec<SortKey> {
    let key = |Sorted { value, descending, nulls_first }| SortKey {
        column: column(value),
        descending,
        nulls_first,
    };
    order.into_iter().map(key).collect()
}

pub(in crate::binder) fn check_equality(ty: &SqlType) -> Result<()> {
    check_operator(ty.has_equality(), "equality", ty)
}

pub(super) fn check_order(ty: &SqlType) -> Result<()> {
    check_operator(ty.has_order(), "ordering", ty)
}

fn check_operator(exists: bool, kind: &str, ty: &SqlType) -> Result<()> {
    if exists {
        return Ok(());
    }
    let message = format!("could not identify an {kind} operator for type {}", ty.base());
    Err(Error::new(SqlState::UndefinedFunction, message))
}

impl<'a> Binder<'a> {
    /// The `ORDER BY` of a window or an aggregate, in which a number is only a number.
    pub(in crate::binder) fn sorted_values(
        &mut self,
        items: &'a [OrderByExpr],
    ) -> Result<Vec<Sorted>> {
        let key = |item: &'a OrderByExpr| {
            let value = self.expr(&item.expr)?;
            Sorted::new(self.settle(value)?, item)
        };
        items.iter().map(key).collect()
    }
}
