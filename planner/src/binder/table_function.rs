//! Functions in `FROM`: `generate_series` and `TUMBLE`.

use frazil_functions::{AggregateFunction, Environment, Function, Volatility};
use frazil_types::SqlType::{Date, Int4, Int8, Timestamp, TimestampTz};
use frazil_types::{Datum, Error, Interval, Result, SqlState, SqlType};
use sqlparser::ast::{Expr, FunctionArg, TableAlias};

use super::call::positional;
use super::names::Name;
use super::operand::convert;
use super::overloads::Callee;
use super::scope::{Named, Range};
use super::subquery::apply_steps;
use super::{Binder, literal, missing, refuse};
use crate::relation::{JoinKind, Relation, Scalar};

const CLAUSE: &str = "functions in FROM";

static SERIES: &[&[SqlType]] = &[
    &[Int4, Int4],
    &[Int4, Int4, Int4],
    &[Int8, Int8],
    &[Int8, Int8, Int8],
    &[SqlType::NUMERIC, SqlType::NUMERIC],
    &[SqlType::NUMERIC, SqlType::NUMERIC, SqlType::NUMERIC],
    &[Timestamp, Timestamp, SqlType::Interval],
    &[TimestampTz, TimestampTz, SqlType::Interval],
];

impl<'a> Binder<'a> {
    pub(super) fn table_function(
        &mut self,
        name: &Name,
        args: &'a [FunctionArg],
        alias: Option<&TableAlias>,
    ) -> Result<(Relation, Range)> {
        self.check_schema(name)?;
        let args = positional(args)?;
        match name.name {
            "tumble" if name.schema.is_none() => self.tumble(&args),
            "hop" => Err(Error::unsupported("HOP")),
            "generate_series" if name.may_be_builtin() => {
                self.series(args, alias.map_or(name.name, |alias| &alias.name.value))
            }
            _ if self.is_sql_function(name) => {
                let (args, steps) = self.in_level(Default::default(), |this| {
                    this.clause(CLAUSE, |this| this.exprs(args))
                })?;
                super::refuse(&[(
                    !steps.is_empty(),
                    "a subquery as the argument of a SQL function in FROM",
                )])?;
                self.sql_table_function(name, args)
            }
            other
                if missing::is_function(other)
                    || !Function::named(other).is_empty()
                    || !AggregateFunction::named(other).is_empty() =>
            {
                Err(Error::unsupported(format_args!("function {other} in FROM")))
            }
            _ => {
                let (args, _) = self.clause(CLAUSE, |this| this.exprs(args))?;
                Err(Callee::Function(&name.to_string()).undefined(&args))
            }
        }
    }

    fn series(&mut self, args: Vec<&'a Expr>, name: &str) -> Result<(Relation, Range)> {
        // A level of its own, since the items to its left are outside the relation that it makes.
        let (args, steps) =
            self.in_level(Default::default(), |this| this.clause(CLAUSE, |this| this.exprs(args)))?;
        let signatures = SERIES.iter().map(|params| (*params, false));
        let (chosen, mut args) =
            self.choose_overload(Callee::Function("generate_series"), signatures, args)?;
        let ty = &SERIES[chosen][0];
        if args.len() == 2 {
            args.push(convert(literal::number("1")?, ty, false));
        }
        let [start, stop, step] =
            args.try_into().map_err(|_| Error::internal("a series needs three arguments"))?;
        let field = self.ids.fresh(ty.clone());
        let mut relation = Relation::Series { field: field.clone(), start, stop, step };
        if !steps.is_empty() {
            let subqueries = apply_steps(Relation::unit(), steps);
            relation = subqueries
                .join(JoinKind::Inner, relation, Scalar::boolean(true))
                .project(vec![field.id]);
        }
        Ok((relation, Range::new(name, vec![Named { name: name.to_owned(), field }])))
    }

    /// `TUMBLE(relation, time, size [, offset])`: the relation's rows, each with its window.
    fn tumble(&mut self, args: &[&'a Expr]) -> Result<(Relation, Range)> {
        let usage = || {
            let message = "TUMBLE takes a relation, a time column, a size and an optional offset";
            Error::new(SqlState::UndefinedFunction, message)
                .with_hint("For example: TUMBLE(orders, created_at, INTERVAL '1 hour').")
        };
        let (table, time, size, offset) = match *args {
            [table, time, size] => (table, time, size, None),
            [table, time, size, offset] => (table, time, size, Some(offset)),
            _ => return Err(usage()),
        };
        let parts = match table {
            Expr::Identifier(name) => vec![name],
            Expr::CompoundIdentifier(parts) => parts.iter().collect(),
            Expr::Subquery(_) => {
                return Err(
                    Error::unsupported("TUMBLE over a subquery").with_hint("Name it in WITH.")
                );
            }
            _ => return Err(usage()),
        };
        let (relation, mut range) = self.named_relation(&Name::from_parts(&parts)?)?;

        let (time, steps) = self
            .in_scope(range.clone().into(), |this| this.clause(CLAUSE, |this| this.expr(time)))?;
        let ty = match time.ty() {
            Some(TimestampTz) => TimestampTz,
            Some(Timestamp | Date) => Timestamp,
            _ => {
                let given = time.type_name();
                let message =
                    format!("the time column of TUMBLE must be a timestamp, not type {given}");
                return Err(Error::new(SqlState::DatatypeMismatch, message));
            }
        };
        let time = self.coerce(time, &ty)?;
        let size = self.window_length("size", size)?;
        if size <= 0 {
            return Err(invalid("the size of a TUMBLE window must be greater than zero".into()));
        }
        let offset = offset.map_or(Ok(0), |offset| self.window_length("offset", offset))?;
        let [size, offset] = [size, offset].map(|micros| {
            let interval = Interval { months: 0, days: 0, micros };
            Scalar::literal(Datum::Interval(interval), SqlType::Interval)
        });

        let (start, end) = (self.ids.fresh(ty.clone()), self.ids.fresh(ty));
        let start_value =
            self.call("window_start", vec![time.into(), size.clone().into(), offset.into()])?;
        let end_value = self.operator("+", vec![start.scalar().into(), size.into()])?;
        let relation = apply_steps(relation, steps).map(vec![(start.id, start_value)]);
        let relation = relation.map(vec![(end.id, end_value)]);
        for (name, field) in [("window_start", start), ("window_end", end)] {
            range.columns.push(Named { name: name.to_owned(), field });
        }
        Ok((relation, range))
    }

    /// A constant interval, in microseconds. A day is 24 hours, so that windows abut in any zone.
    fn window_length(&mut self, what: &str, expr: &'a Expr) -> Result<i64> {
        let (operand, _) = self.clause(CLAUSE, |this| this.expr(expr))?;
        let scalar = self.argument_of("TUMBLE", operand, &SqlType::Interval)?;
        let not_constant = || invalid(format!("the {what} of a TUMBLE window must be a constant"));
        if scalar.volatility() > Volatility::Zoned {
            return Err(not_constant());
        }
        let constant = scalar.map_columns(&mut |_, _| Err(not_constant()))?;
        let interval =
            match constant.evaluate_constant(&Environment::new(self.context.time_zone.clone()))? {
                Datum::Interval(interval) if interval.is_finite() => interval,
                _ => return Err(invalid(format!("the {what} of a TUMBLE window must be finite"))),
            };
        refuse(&[(interval.months != 0, "a TUMBLE window in months or years")])?;
        let too_long = |_| invalid(format!("the {what} of a TUMBLE window is out of range"));
        interval.span().try_into().map_err(too_long)
    }
}

fn invalid(message: String) -> Error {
    Error::new(SqlState::InvalidParameterValue, message)
}
