//! Finds the filters that name one stored row by its whole key.

use frazil_functions::Expr;

use crate::catalog::Object;
use crate::optimizer::scalars::{by_position, equated, is_volatile, underlying_column};
use crate::relation::{Field, Scalar, columns_of};

/// The constant that `conjuncts` equate with each key column of a scan, if there is one for all.
pub(super) fn lookup_key(
    object: &Object,
    scanned: &[(Field, usize)],
    conjuncts: &[Scalar],
) -> Option<Vec<Expr>> {
    let constant_for = |key_column: usize| {
        let (field, _) = scanned.iter().find(|(_, position)| *position == key_column)?;
        let (_, constant) = conjuncts.iter().flat_map(equated).find(|(column, other)| {
            underlying_column(column) == Some(field.id)
                && columns_of(other).is_empty()
                && !is_volatile(other)
        })?;
        by_position(constant, &[]).ok()
    };
    object.key().filter(|key| !key.is_empty())?.into_iter().map(constant_for).collect()
}
