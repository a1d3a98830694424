//! How a temporal or a delta join finds the rows of its dimension: by the key, or through an index.

use frazil_functions::{Comparison, ExprKind};
use frazil_types::{Datum, Error, Result, SqlType};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, IndexOrder, Object, ObjectId};
use crate::optimizer::scalars::{bigint, case, underlying_column};
use crate::relation::{ColumnSet, Field, Scalar, columns_of};

/// What it takes to read a dimension's rows where they are stored. A table's columns keep their
/// types and places for as long as a view reads it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredRows {
    pub object: ObjectId,
    /// Those that the join reads.
    pub columns: Vec<usize>,
    pub types: Vec<SqlType>,
    pub key: Option<Vec<usize>>,
    /// If they are those of an index.
    pub order: Option<Vec<IndexOrder>>,
    /// The value of a column in the rows that were stored before it was added.
    pub backfills: Vec<(usize, Datum)>,
}

impl StoredRows {
    pub fn of(object: &Object, columns: Vec<usize>) -> Self {
        let backfills = object.as_table().into_iter().flat_map(|table| table.backfills.clone());
        Self {
            object: object.id,
            columns,
            types: object.stored_types(),
            key: object.key(),
            order: object.as_index().map(|index| index.order.clone()),
            backfills: backfills.collect(),
        }
    }
}

/// A conjunct that equates a column of the dimension with a value of the left side.
#[derive(Clone)]
pub(super) struct Equality {
    pub conjunct: usize,
    pub column: Field,
    pub value: Scalar,
    pub nulls_match: bool,
}

/// A way to look rows up.
pub(super) struct Access<'a> {
    /// The dimension, or an index of it.
    pub object: &'a Object,
    /// The dimension's columns, each with its position in `object`.
    pub columns: Vec<(Field, usize)>,
    /// One for each column to look up by.
    pub key: Vec<Equality>,
}

impl<'a> Access<'a> {
    /// The relation's key if the conjuncts give all of it, or else the index that uses most of them.
    pub fn choose(
        catalog: &'a Catalog,
        object: &'a Object,
        columns: &[(Field, usize)],
        conjuncts: &[Scalar],
        left: &ColumnSet,
    ) -> Result<Self> {
        let equality = |stored: &usize| {
            let (column, _) = columns.iter().find(|(_, read)| read == stored)?;
            Equality::find(column, conjuncts, left)
        };
        if let Some(key) = object.key().and_then(|key| key.iter().map(equality).collect()) {
            return Ok(Self { object, columns: columns.to_vec(), key });
        }
        let indexes = catalog.indexes_of(object.id).filter_map(|(object, index)| {
            let place = |(field, stored): &(Field, usize)| {
                Some((field.clone(), index.columns().iter().position(|column| column == stored)?))
            };
            let columns = columns.iter().map(place).collect::<Option<_>>()?;
            let sorted = index.columns().iter().take(index.order.len());
            let key: Vec<_> = sorted.map_while(equality).collect();
            (!key.is_empty()).then_some(Self { object, columns, key })
        });
        indexes.min_by_key(|access| std::cmp::Reverse(access.key.len())).ok_or_else(|| {
            let construct = format!("a temporal join on neither the key nor an index of {object}");
            Error::unsupported(construct).with_hint(
                "Equate its whole primary key in ON, or create an index that starts with the \
                 joined columns and has those that the query reads.",
            )
        })
    }
}

impl Equality {
    fn find(column: &Field, conjuncts: &[Scalar], left: &ColumnSet) -> Option<Self> {
        conjuncts.iter().enumerate().find_map(|(conjunct, test)| {
            let ExprKind::Compare { op, left: a, right: b } = &test.kind else { return None };
            let nulls_match = *op == Comparison::NotDistinct;
            let (_, value) = [(a, b), (b, a)].into_iter().find(|(own, value)| {
                (nulls_match || *op == Comparison::Eq)
                    && is_column(own, column)
                    && columns_of(value).is_subset(left)
            })?;
            Some(Self { conjunct, column: column.clone(), value: (**value).clone(), nulls_match })
        })
    }

    /// Whether every row that is found passes the conjunct.
    pub fn is_exact(&self) -> bool {
        self.value.ty == self.column.ty
    }

    /// The value as the type of the column. The conjunct is still tested, so it may be rounded; and
    /// it is NULL if it is too large for that integer type.
    pub fn sought(&self) -> Scalar {
        let (value, ty) = (&self.value, &self.column.ty);
        let converted = value.clone().cast(ty.clone(), true);
        let (least, most) = match ty {
            _ if self.is_exact() => return value.clone(),
            SqlType::Int2 => (i16::MIN.into(), i16::MAX.into()),
            SqlType::Int4 => (i32::MIN.into(), i32::MAX.into()),
            SqlType::Int8 => (i64::MIN, i64::MAX),
            _ => return converted,
        };
        let within = [(Comparison::GtEq, least), (Comparison::LtEq, most)].map(|(op, bound)| {
            Scalar::compare(op, value.clone(), bigint(bound).cast(value.ty.clone(), true))
        });
        case(vec![(Scalar::and(within.into()), converted)], ty.clone())
    }
}

/// Whether it is the column, under casts that keep distinct values distinct.
fn is_column(scalar: &Scalar, column: &Field) -> bool {
    match &scalar.kind {
        ExprKind::Cast { arg, .. }
            if matches!(
                (&arg.ty, &scalar.ty),
                (SqlType::Char(_), SqlType::Char(None) | SqlType::Text)
            ) =>
        {
            is_column(arg, column)
        }
        _ => underlying_column(scalar) == Some(column.id),
    }
}
