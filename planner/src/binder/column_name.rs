//! The name of an output that has no alias: that of the column or function that it shows, or
//! failing that, of its type or construct.

use sqlparser::ast::{DataType, Expr, Ident, TypedString};

use super::expr::{trim_function, unnested};
use super::type_name::sql_type;

/// `subquery` is the name of the last scalar subquery in the expression.
pub(super) fn column_name(expr: &Expr, subquery: &str) -> String {
    let type_name = |ty: &DataType| sql_type(ty).map(|ty| ty.internal_name().to_owned()).ok();
    let name = own_name(expr, subquery).map(str::to_owned).or_else(|| match unnested(expr) {
        Expr::Cast { data_type, .. } | Expr::TypedString(TypedString { data_type, .. }) => {
            type_name(data_type)
        }
        Expr::Interval(_) => Some("interval".to_owned()),
        Expr::Case { .. } => Some("case".to_owned()),
        _ => None,
    });
    name.unwrap_or_else(|| "?column?".to_owned())
}

/// A name that shows through casts and `ELSE`.
fn own_name<'e>(expr: &'e Expr, subquery: &'e str) -> Option<&'e str> {
    let text = |name: &'e Ident| name.value.as_str();
    match expr {
        Expr::Identifier(name) => Some(text(name)),
        Expr::CompoundIdentifier(parts) => parts.last().map(text),
        Expr::Function(function) => function.name.0.last()?.as_ident().map(text),
        Expr::Nested(inner)
        | Expr::Cast { expr: inner, .. }
        | Expr::Case { else_result: Some(inner), .. } => own_name(inner, subquery),
        Expr::Subquery(_) => Some(subquery),
        Expr::Exists { .. } => Some("exists"),
        Expr::AtTimeZone { .. } => Some("timezone"),
        Expr::Extract { .. } => Some("extract"),
        Expr::Position { .. } => Some("position"),
        Expr::Substring { .. } => Some("substring"),
        Expr::Overlay { .. } => Some("overlay"),
        Expr::Trim { trim_where, .. } => Some(trim_function(*trim_where)),
        _ => None,
    }
}
