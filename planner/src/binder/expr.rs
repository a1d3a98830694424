//! Scalar expressions: from each form of syntax to the operators and functions that it stands for.

use frazil_functions::{Comparison, ExprKind};
use frazil_types::{Error, Result, SqlType};
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CaseWhen, CastKind, DateTimeField, Expr, TrimWhereField,
    TypedString, UnaryOperator, Value, ValueWithSpan,
};
use sqlparser::tokenizer::Span;

use super::names::{BUILTIN_SCHEMA, is_word};
use super::operand::{Operand, text};
use super::type_name::sql_type;
use super::{Binder, foreign_syntax, literal, refuse};
use crate::parser::{IS_DISTINCT_FROM, IS_NOT_DISTINCT_FROM, Locate, syntax_error};
use crate::relation::Scalar;

impl<'a> Binder<'a> {
    pub(super) fn expr(&mut self, expr: &'a Expr) -> Result<Operand> {
        self.budget.enter_expression()?;
        let operand = self.operand(expr).map_err(|error| error.near(start(expr)))?;
        self.budget.leave_expression();
        Ok(operand)
    }

    pub(super) fn exprs(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<Operand>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// Binds the boolean argument of `construct`.
    pub(super) fn condition(&mut self, construct: &str, expr: &'a Expr) -> Result<Scalar> {
        let operand = self.expr(expr)?;
        self.argument_of(construct, operand, &SqlType::Bool)
            .map_err(|error| error.near(start(expr)))
    }

    /// The forms that may be unknown, or that chain. The others have a large stack frame of their own.
    fn operand(&mut self, expr: &'a Expr) -> Result<Operand> {
        let scalar = match expr {
            Expr::Value(value) => return self.literal(value),
            Expr::Nested(inner) => return self.expr(inner),
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.connective(expr, op)
            }
            Expr::BinaryOp { left, op, right } => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.binary(op, left, right)
            }
            _ => self.scalar(expr),
        };
        scalar.map(Operand::from)
    }

    fn scalar(&mut self, expr: &'a Expr) -> Result<Scalar> {
        match expr {
            Expr::Identifier(name) if is_word(name, "default") => {
                Err(syntax_error("DEFAULT is not allowed in this context"))
            }
            Expr::Identifier(name)
                if ["current_role", "current_schema", "system_user"]
                    .iter()
                    .any(|w| is_word(name, w)) =>
            {
                self.call(&name.value, Vec::new())
            }
            Expr::Identifier(name) => Ok(self.column(std::slice::from_ref(name))?.scalar()),
            Expr::CompoundIdentifier(parts) => Ok(self.column(parts)?.scalar()),
            Expr::TypedString(TypedString { data_type, value, uses_odbc_syntax: false }) => {
                let string = Operand::String(literal::string(value)?.to_owned(), value.span);
                self.cast(string, &sql_type(data_type)?)
            }
            Expr::Interval(interval) => literal::interval(interval),
            Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                array: false,
                format: None,
            } => {
                let (ty, operand) = (sql_type(data_type)?, self.expr(expr)?);
                self.cast(operand, &ty)
            }
            Expr::UnaryOp { op, expr } => self.unary(*op, expr),
            Expr::Prefixed { prefix, value } => {
                let operand = self.expr(value)?;
                self.operator(&prefix.value, vec![operand])
            }
            Expr::Function(function) => self.function(function),
            Expr::Case { case_token: _, end_token: _, operand, conditions, else_result } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Subquery(query) => self.scalar_subquery(query),
            Expr::AtTimeZone { timestamp, time_zone } => {
                self.special_form("timezone", [&**time_zone, timestamp])
            }
            Expr::Extract { field, syntax: _, expr } => {
                let field = match field {
                    DateTimeField::Custom(name) => name.value.clone(),
                    keyword => keyword.to_string().to_lowercase(),
                };
                let source = self.expr(expr)?;
                self.call("extract", vec![text(&field).into(), source])
            }
            Expr::Position { expr, r#in } => self.special_form("position", [&**r#in, expr]),
            Expr::Substring { expr, substring_from: None, substring_for: Some(count), .. } => {
                let (string, count) = (self.expr(expr)?, self.expr(count)?);
                let count = self.cast(count, &SqlType::Int4)?;
                self.call("substring", vec![string, literal::number("1")?.into(), count.into()])
            }
            Expr::Substring { expr, substring_from, substring_for, special: _, shorthand: _ } => {
                let bounds = substring_from.as_deref().into_iter().chain(substring_for.as_deref());
                self.special_form("substring", [&**expr].into_iter().chain(bounds))
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters: None } => {
                let args = [&**expr].into_iter().chain(trim_what.as_deref());
                self.special_form(trim_function(*trim_where), args)
            }
            Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let args = [&**expr, overlay_what, overlay_from];
                self.special_form("overlay", args.into_iter().chain(overlay_for.as_deref()))
            }
            _ => self.predicate(expr),
        }
    }

    fn predicate(&mut self, expr: &'a Expr) -> Result<Scalar> {
        let (test, negated) = match expr {
            Expr::IsNull(arg) | Expr::IsNotNull(arg) => {
                let operand = self.expr(arg)?;
                (self.settle(operand)?.is_null(), matches!(expr, Expr::IsNotNull(_)))
            }
            Expr::IsTrue(arg) => (self.truth_test("IS TRUE", arg, true)?, false),
            Expr::IsNotTrue(arg) => (self.truth_test("IS NOT TRUE", arg, true)?, true),
            Expr::IsFalse(arg) => (self.truth_test("IS FALSE", arg, false)?, false),
            Expr::IsNotFalse(arg) => (self.truth_test("IS NOT FALSE", arg, false)?, true),
            Expr::IsUnknown(arg) => (self.condition("IS UNKNOWN", arg)?.is_null(), false),
            Expr::IsNotUnknown(arg) => (self.condition("IS NOT UNKNOWN", arg)?.is_null(), true),
            Expr::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.expr(expr)?, self.expr(low)?, self.expr(high)?);
                (self.between(value, low, high)?, *negated)
            }
            Expr::InList { expr, list, negated } => {
                let (value, items) = (self.expr(expr)?, self.exprs(list)?);
                (self.in_list(value, items)?, *negated)
            }
            Expr::Like { negated, any, expr: string, pattern, escape_char }
            | Expr::ILike { negated, any, expr: string, pattern, escape_char } => {
                refuse(&[(*any, "LIKE ANY")])?;
                let symbol = if matches!(expr, Expr::Like { .. }) { "~~" } else { "~~*" };
                (self.like(symbol, string, pattern, escape_char.as_ref())?, *negated)
            }
            Expr::Exists { subquery, negated } => (self.exists(subquery)?, *negated),
            Expr::InSubquery { expr, subquery, negated } => {
                (self.quantified(expr, &BinaryOperator::Eq, subquery, false)?, *negated)
            }
            Expr::AnyOp { left, compare_op, right, is_some: _ }
            | Expr::AllOp { left, compare_op, right } => {
                let Expr::Subquery(query) = unnested(right) else {
                    return Err(Error::unsupported("ANY or ALL over an array"));
                };
                let all = matches!(expr, Expr::AllOp { .. });
                (self.quantified(left, compare_op, query, all)?, false)
            }
            other => return Err(unsupported_form(other)),
        };
        Ok(if negated { test.negated() } else { test })
    }

    /// A chain of one of `AND` and `OR`, walked in a loop because it may be long.
    fn connective(&mut self, chain: &'a Expr, connective: &BinaryOperator) -> Result<Scalar> {
        let is_and = *connective == BinaryOperator::And;
        let (mut pending, mut operands) = (vec![chain], Vec::new());
        while let Some(expr) = pending.pop() {
            match unnested(expr) {
                Expr::BinaryOp { left, op, right } if op == connective => {
                    pending.extend([&**right, left]);
                }
                operand => {
                    operands.push(self.condition(if is_and { "AND" } else { "OR" }, operand)?)
                }
            }
        }
        Ok(if is_and { Scalar::and(operands) } else { Scalar::or(operands) })
    }

    pub(super) fn binary(
        &mut self,
        op: &BinaryOperator,
        left: Operand,
        right: Operand,
    ) -> Result<Scalar> {
        let symbol = match op {
            BinaryOperator::PGCustomBinaryOperator(path) => match path.as_slice() {
                [symbol] => symbol.clone(),
                [schema, symbol] if schema == BUILTIN_SCHEMA => symbol.clone(),
                _ => path.join("."),
            },
            BinaryOperator::Overlaps => return Err(Error::unsupported("OVERLAPS")),
            other => other.to_string(),
        };
        let comparison = match symbol.as_str() {
            "=" => Comparison::Eq,
            "<>" => Comparison::NotEq,
            "<" => Comparison::Lt,
            "<=" => Comparison::LtEq,
            ">" => Comparison::Gt,
            ">=" => Comparison::GtEq,
            IS_DISTINCT_FROM => Comparison::Distinct,
            IS_NOT_DISTINCT_FROM => Comparison::NotDistinct,
            other => return self.operator(other, vec![left, right]),
        };
        self.compare(comparison, left, right)
    }

    fn unary(&mut self, op: UnaryOperator, arg: &'a Expr) -> Result<Scalar> {
        match (op, unnested(arg)) {
            (UnaryOperator::Not, _) => Ok(self.condition("NOT", arg)?.negated()),
            // The sign is part of the literal, so that -2147483648 is an integer.
            (
                UnaryOperator::Minus,
                Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }),
            ) => literal::number(&format!("-{digits}")),
            _ => {
                let operand = self.expr(arg)?;
                self.operator(&op.to_string(), vec![operand])
            }
        }
    }

    fn truth_test(&mut self, construct: &str, arg: &'a Expr, value: bool) -> Result<Scalar> {
        let tested = self.condition(construct, arg)?;
        Ok(Scalar::compare(Comparison::NotDistinct, tested, Scalar::boolean(value)))
    }

    fn like(
        &mut self,
        symbol: &str,
        string: &'a Expr,
        pattern: &'a Expr,
        escape: Option<&ValueWithSpan>,
    ) -> Result<Scalar> {
        let (string, mut pattern) = (self.expr(string)?, self.expr(pattern)?);
        if let Some(escape) = escape {
            let escape = self.literal(escape)?;
            pattern = self.call("like_escape", vec![pattern, escape])?.into();
        }
        self.operator(symbol, vec![string, pattern])
    }

    fn case(
        &mut self,
        subject: Option<&'a Expr>,
        branches: &'a [CaseWhen],
        otherwise: Option<&'a Expr>,
    ) -> Result<Scalar> {
        let subject = match subject {
            Some(subject) => {
                let operand = self.expr(subject)?;
                let scalar = self.settle(operand)?;
                Some(self.share(scalar.into())?)
            }
            None => None,
        };
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for CaseWhen { condition, result } in branches {
            conditions.push(match &subject {
                Some(subject) => {
                    let (subject, value) = (self.reuse(subject)?, self.expr(condition)?);
                    self.compare(Comparison::Eq, subject, value)?
                }
                None => self.condition("CASE/WHEN", condition)?,
            });
            results.push(self.expr(result)?);
        }
        // `ELSE` has the first say in the type.
        results.insert(0, otherwise.map_or(Ok(Operand::Null), |expr| self.expr(expr))?);
        let (mut results, ty) = self.unify("CASE", results)?;
        let otherwise = Box::new(results.remove(0));
        let branches = conditions.into_iter().zip(results).collect();
        Ok(Scalar { kind: ExprKind::Case { branches, otherwise }, ty })
    }

    /// A function that the standard writes with keywords between its arguments.
    fn special_form(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Scalar> {
        let args = self.exprs(args)?;
        self.call(name, args)
    }
}

pub(super) fn trim_function(side: Option<TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}

/// Without the parentheses around it.
pub(super) fn unnested(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

fn unsupported_form(expr: &Expr) -> Error {
    Error::unsupported(match expr {
        Expr::Tuple(_) => "a row constructor",
        Expr::Cube(_) => "CUBE",
        Expr::Rollup(_) => "ROLLUP",
        Expr::QualifiedWildcard(..) => "a whole-row reference",
        Expr::CompoundFieldAccess { access_chain, .. }
            if access_chain
                .iter()
                .all(|access| matches!(access, AccessExpr::Dot(Expr::Identifier(_)))) =>
        {
            "selecting a field of a composite value"
        }
        _ => return foreign_syntax(),
    })
}

/// Where an expression begins, as near as its tree tells. `Spanned` would recurse over all of it.
pub(super) fn start(mut expr: &Expr) -> Span {
    loop {
        expr = match expr {
            Expr::Identifier(name) | Expr::Prefixed { prefix: name, .. } => return name.span,
            Expr::CompoundIdentifier(parts) => {
                return parts.first().map_or(Span::empty(), |p| p.span);
            }
            Expr::Value(value) | Expr::TypedString(TypedString { value, .. }) => return value.span,
            Expr::Function(ast::Function { name, .. }) => return ast::Spanned::span(name),
            Expr::Case { case_token, .. } => return case_token.0.span,
            Expr::Nested(first)
            | Expr::BinaryOp { left: first, .. }
            | Expr::UnaryOp { expr: first, .. }
            | Expr::Cast { expr: first, .. }
            | Expr::Between { expr: first, .. }
            | Expr::InList { expr: first, .. }
            | Expr::InSubquery { expr: first, .. }
            | Expr::Like { expr: first, .. }
            | Expr::ILike { expr: first, .. }
            | Expr::AtTimeZone { timestamp: first, .. } => first,
            _ => return Span::empty(),
        }
    }
}
