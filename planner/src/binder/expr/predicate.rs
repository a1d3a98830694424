//! The tests that have syntax of their own: `IS`, `BETWEEN`, `IN`, `LIKE`, `ANY` and their kin.

use frazil_functions::Comparison;
use frazil_types::{Error, Result, SqlState, SqlType};
use sqlparser::ast::{Expr, ValueWithSpan};

use super::{comparison, operator_before, unnested};
use crate::binder::names::Name;
use crate::binder::operand::text;
use crate::binder::{Binder, foreign_syntax};
use crate::parser::keywords::marks;
use crate::parser::{Locate, unexpected};
use crate::relation::Scalar;

impl<'a> Binder<'a> {
    pub(super) fn predicate(&mut self, expr: &'a Expr) -> Result<Scalar> {
        let (test, negated) = match expr {
            Expr::IsNull(arg) | Expr::IsNotNull(arg) => {
                let operand = self.expr(arg)?;
                (self.null_test(operand, matches!(expr, Expr::IsNotNull(_)))?, false)
            }
            Expr::IsTrue(arg) => (self.truth_test("IS TRUE", arg, true)?, false),
            Expr::IsNotTrue(arg) => (self.truth_test("IS NOT TRUE", arg, true)?, true),
            Expr::IsFalse(arg) => (self.truth_test("IS FALSE", arg, false)?, false),
            Expr::IsNotFalse(arg) => (self.truth_test("IS NOT FALSE", arg, false)?, true),
            Expr::IsUnknown(arg) => (self.condition("IS UNKNOWN", arg)?.is_null(), false),
            Expr::IsNotUnknown(arg) => (self.condition("IS NOT UNKNOWN", arg)?.is_null(), true),
            Expr::Between { expr, negated, low, high }
                if [expr, low, high].iter().all(|row| matches!(unnested(row), Expr::Tuple(_))) =>
            {
                (
                    Scalar::and(vec![self.infix(expr, ">=", low)?, self.infix(expr, "<=", high)?]),
                    *negated,
                )
            }
            Expr::Between { expr, negated, low, high } => {
                let symmetric = marks::prefixed(low, marks::SYMMETRIC);
                let (value, low, high) =
                    (self.expr(expr)?, self.expr(symmetric.unwrap_or(low))?, self.expr(high)?);
                match symmetric {
                    Some(_) => (self.between_symmetric(value, low, high)?, *negated),
                    None => (self.between(value, low, high)?, *negated),
                }
            }
            Expr::InList { expr, list, negated } => match unnested(expr) {
                Expr::Tuple(row) => (self.row_in_list(row, list)?, *negated),
                _ => {
                    let (value, items) = (self.expr(expr)?, self.exprs(list)?);
                    (self.in_list(value, items)?, *negated)
                }
            },
            Expr::Like { negated, any: false, expr: string, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: string, pattern, escape_char } => {
                let (not, fold) = (
                    if *negated { "!" } else { "" },
                    if matches!(expr, Expr::Like { .. }) { "" } else { "*" },
                );
                let test =
                    self.like(&format!("{not}~~{fold}"), string, pattern, escape_char.as_ref());
                (test.near(operator_before(pattern))?, false)
            }
            Expr::SimilarTo { negated, expr, pattern, escape_char } => {
                let (string, mut args) = (self.expr(expr)?, vec![self.expr(pattern)?]);
                args.extend(escape_char.as_ref().map(|escape| self.literal(escape)).transpose()?);
                let regex = self.call("similar_to_escape", args)?;
                (
                    self.operator("~", vec![string, regex.into()])
                        .near(operator_before(pattern))?,
                    *negated,
                )
            }
            Expr::Exists { subquery, negated } => (self.exists(subquery)?, *negated),
            Expr::InSubquery { expr, subquery, negated } => {
                (self.quantified(expr, "=", subquery, false)?, *negated)
            }
            Expr::Cube(_) | Expr::Rollup(_) | Expr::GroupingSets(_) => {
                let message =
                    "CUBE, ROLLUP and GROUPING SETS are allowed only as items of GROUP BY";
                return Err(Error::new(SqlState::UndefinedFunction, message));
            }
            Expr::QualifiedWildcard(name, _) => {
                return self.whole_row(self.range(&Name::new(name)?)?);
            }
            _ => return Err(foreign_syntax()),
        };
        Ok(if negated { test.negated() } else { test })
    }

    /// Binds `left symbol right` if its sides are not simply two values.
    pub(super) fn special_infix(
        &mut self,
        left: &'a Expr,
        symbol: &str,
        right: &'a Expr,
    ) -> Result<Option<Scalar>> {
        if let Some((all, values)) = marks::quantifier(right) {
            return Ok(Some(match unnested(values) {
                Expr::Subquery(query) => self.quantified(left, symbol, query, all)?,
                _ => {
                    let (left, array) = (self.expr(left)?, self.expr(values)?);
                    self.quantified_array(symbol, all, left, array)?
                }
            }));
        }
        match (symbol, unnested(left)) {
            ("OVERLAPS", _) => self.overlaps(left, right).map(Some),
            (marks::IS_JSON, _) => self.json_test(left, right).map(Some),
            (marks::IS_NOT_JSON, _) => Ok(Some(self.json_test(left, right)?.negated())),
            (_, Expr::Tuple(fields)) if let Some(op) = comparison(symbol) => {
                self.compare_constructor(op, fields, right)
            }
            _ => Ok(None),
        }
    }

    fn truth_test(&mut self, construct: &str, arg: &'a Expr, value: bool) -> Result<Scalar> {
        let tested = self.condition(construct, arg)?;
        Ok(Scalar::compare(Comparison::NotDistinct, tested, Scalar::boolean(value)))
    }

    fn json_test(&mut self, value: &'a Expr, words: &Expr) -> Result<Scalar> {
        let words = marks::placeholder(words).and_then(|words| words.split_once(' '));
        let (kind, keys) =
            words.ok_or_else(|| Error::unsupported("an operator directly after IS JSON"))?;
        let value = self.expr(value)?;
        let value = match value.ty() {
            Some(SqlType::Json | SqlType::Jsonb) => value,
            Some(SqlType::Bytea) => {
                self.call("convert_from", vec![value, text("UTF8").into()])?.into()
            }
            Some(ty) if ty.category() != 'S' => {
                let message = format!("cannot use type {} in IS JSON predicate", ty.base());
                return Err(Error::new(SqlState::DatatypeMismatch, message));
            }
            _ => self.coerce(value, &SqlType::Text)?.into(),
        };
        self.call(
            "is_json",
            vec![value, text(kind).into(), Scalar::boolean(keys == "with unique").into()],
        )
    }

    fn like(
        &mut self,
        symbol: &str,
        string: &'a Expr,
        pattern: &'a Expr,
        escape: Option<&ValueWithSpan>,
    ) -> Result<Scalar> {
        let Some(escape) = escape else { return self.infix(string, symbol, pattern) };
        if marks::quantifier(pattern).is_some() {
            return Err(unexpected("ESCAPE"));
        }
        let (string, pattern, escape) =
            (self.expr(string)?, self.expr(pattern)?, self.literal(escape)?);
        let pattern = self.call("like_escape", vec![pattern, escape])?;
        self.operator(symbol, vec![string, pattern.into()])
    }
}
