//! Defaults and checks as Postgres prints them, which schema tools compare with their own.
//!
//! `CHECK (price>0)` comes out as `(price > (0)::numeric)`. An expression with any part beyond
//! columns, literals, casts, operators and plain calls comes out as it was typed.

use frazil_functions::quote_identifier;
use frazil_functions::{Expr, ExprKind};
use frazil_planner::catalog::{Check, Formula, Object};
use frazil_types::{Column, Datum, SqlType, TimeZone};

use super::types::format_type;

pub(super) fn default(default: &Formula) -> String {
    let sql = &default.sql;
    if ["current_timestamp", "current_date", "localtimestamp"]
        .contains(&sql.to_lowercase().as_str())
    {
        return sql.to_uppercase();
    }
    let value = match &default.expr.kind {
        ExprKind::Cast { arg, explicit: false } => arg,
        _ => &default.expr,
    };
    let is_number = sql.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let printer = Printer { columns: &[], typed: sql.to_lowercase(), is_pretty: false };
    printer.expr(value, true).filter(|_| !is_number).unwrap_or_else(|| sql.clone())
}

pub(super) fn check(check: &Check, table: &Object, is_pretty: bool) -> String {
    let Formula { expr, sql } = &check.condition;
    let printer = Printer { columns: &table.columns, typed: sql.to_lowercase(), is_pretty };
    printer.expr(expr, true).unwrap_or_else(|| printer.group(sql.clone(), true))
}

struct Printer<'a> {
    columns: &'a [Column],
    /// The text that the expression came from, in lower case.
    typed: String,
    /// Whether to leave out parentheses that change nothing.
    is_pretty: bool,
}

impl Printer<'_> {
    /// `is_safe` if its place keeps it together without parentheses.
    fn expr(&self, expr: &Expr, is_safe: bool) -> Option<String> {
        let text = match &expr.kind {
            ExprKind::Column(at) => return Some(quote_identifier(&self.columns.get(*at)?.name)),
            ExprKind::Literal(value) => return self.literal(value, &expr.ty),
            ExprKind::Cast { arg, .. } => return Some(self.cast(self.expr(arg, false)?, &expr.ty)),
            ExprKind::Call { function, args } if function.name().contains(char::is_alphabetic) => {
                return self.call(function.name(), args);
            }
            ExprKind::Call { function, args } => match args.as_slice() {
                [left, right] => self.infix(left, function.name(), right)?,
                _ => return None,
            },
            ExprKind::Compare { op, left, right } => self.infix(left, op.symbol(), right)?,
            ExprKind::IsNull(arg) => format!("{} IS NULL", self.expr(arg, false)?),
            ExprKind::Not(arg) if let ExprKind::IsNull(arg) = &arg.kind => {
                format!("{} IS NOT NULL", self.expr(arg, false)?)
            }
            ExprKind::Not(arg) => format!("NOT {}", self.condition(arg)?),
            ExprKind::And(args) => self.conditions(args, " AND ")?,
            ExprKind::Or(args) => self.conditions(args, " OR ")?,
            _ => return None,
        };
        Some(self.group(text, is_safe))
    }

    fn group(&self, text: String, is_safe: bool) -> String {
        if self.is_pretty && is_safe { text } else { format!("({text})") }
    }

    fn cast(&self, text: String, ty: &SqlType) -> String {
        format!("{}::{}", self.group(text, true), format_type(ty, Some(ty.modifier())))
    }

    fn infix(&self, left: &Expr, symbol: &str, right: &Expr) -> Option<String> {
        Some(format!("{} {symbol} {}", self.expr(left, false)?, self.expr(right, false)?))
    }

    fn condition(&self, expr: &Expr) -> Option<String> {
        self.expr(expr, !matches!(expr.kind, ExprKind::And(_) | ExprKind::Or(_)))
    }

    fn conditions(&self, args: &[Expr], separator: &str) -> Option<String> {
        Some(
            args.iter().map(|arg| self.condition(arg)).collect::<Option<Vec<_>>>()?.join(separator),
        )
    }

    /// Only one that was typed as `name(a, b)`: special syntax becomes calls that SQL cannot write.
    fn call(&self, name: &str, args: &[Expr]) -> Option<String> {
        if !self.typed.contains(&format!("{name}(")) || quote_identifier(name) != name {
            return None;
        }
        let args = args.iter().map(|arg| self.expr(arg, true)).collect::<Option<Vec<_>>>()?;
        Some(format!("{name}({})", args.join(", ")))
    }

    fn literal(&self, value: &Datum, ty: &SqlType) -> Option<String> {
        let mut text = value.to_text(&TimeZone::utc())?;
        // The binder may have padded a number to the scale of the column beside it.
        if matches!(value, Datum::Numeric(_)) && text.contains('.') && !self.typed.contains(&text) {
            text = text.trim_end_matches('0').trim_end_matches('.').to_owned();
        }
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        Some(match value {
            Datum::Bool(value) => value.to_string(),
            Datum::Int2(0..) | Datum::Int4(0..) | Datum::Int8(0..=0x7fff_ffff) => text,
            Datum::Numeric(_) if text.contains('.') && !text.starts_with('-') => text,
            Datum::Numeric(_) | Datum::Float4(_) | Datum::Float8(_)
                if is_digits(&text.replace('.', "")) =>
            {
                self.cast(text, &ty.base())
            }
            _ => format!("'{}'::{}", text.replace('\'', "''"), format_type(&ty.base(), Some(-1))),
        })
    }
}
