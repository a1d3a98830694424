//! Functions in `FROM`: set functions, scalar ones as one row, `ROWS FROM` and `TUMBLE`.

use frazil_functions::{AggregateFunction, Environment, Function, SetFunction, Volatility};
use frazil_types::SqlType::{Date, Int8, Timestamp, TimestampTz};
use frazil_types::{Column, Datum, Error, Interval, Result, SqlState, SqlType};
use sqlparser::ast::{Expr, FunctionArg, TableAlias};

use super::call::{Arguments, positional};
use super::names::Name;
use super::operand::Operand;
use super::overloads::Callee;
use super::scope::{Named, Range, Scope};
use super::subquery::apply_steps;
use super::{Binder, foreign_syntax, refuse};
use crate::parser::keywords::marks;
use crate::relation::{Field, JoinKind, Relation, Scalar, SetCall};

const CLAUSE: &str = "functions in FROM";

/// The calls of one item, which advance together, and their columns.
#[derive(Default)]
struct Lockstep {
    calls: Vec<SetCall>,
    columns: Vec<Named>,
    /// Whether the last column has no name but that of its function.
    is_unnamed: bool,
}

impl<'a> Binder<'a> {
    pub(super) fn table_function(
        &mut self,
        name: &Name,
        args: &'a [FunctionArg],
        alias: Option<&TableAlias>,
        with_ordinality: bool,
    ) -> Result<(Relation, Range)> {
        self.check_schema(name)?;
        let args = positional(args)?;
        let is_typed =
            alias.is_some_and(|alias| alias.columns.iter().any(|c| c.data_type.is_some()));
        refuse(&[(is_typed, "a column definition list"), (name.name == "hop", "HOP")])?;
        if name.name == "tumble" && name.schema.is_none() {
            refuse(&[(with_ordinality, "TUMBLE WITH ORDINALITY")])?;
            return self.tumble(&args);
        }
        // A level of its own, since the items to its left are outside the relation that it makes.
        let (relation, mut range, is_unnamed) = self.in_level(Scope::default(), |this| {
            match this.is_sql_function(name) && !is_built_in(name) {
                true => this.sql_function_rows(name, args, with_ordinality),
                false => this.lockstep_rows(name, args, with_ordinality),
            }
        })?;
        if let Some(alias) = alias.filter(|_| is_unnamed) {
            range.columns[0].name.clone_from(&alias.name.value);
        }
        range.is_scalar = range.columns.len() == 1;
        Ok((relation, range))
    }

    /// The rows, and whether they have one value, which an alias for the item names too.
    fn sql_function_rows(
        &mut self,
        name: &Name,
        args: Vec<&'a Expr>,
        with_ordinality: bool,
    ) -> Result<(Relation, Range, bool)> {
        let (args, steps) = self.clause(CLAUSE, |this| this.exprs(args))?;
        let (rows, mut range) = self.sql_table_function(name, args)?;
        let mut relation = match steps.is_empty() {
            true => rows,
            false => apply_steps(Relation::unit(), steps).join(
                JoinKind::Inner,
                rows,
                Scalar::boolean(true),
            ),
        };
        let is_unnamed = matches!(&range.columns[..], [only] if only.name == name.name);
        if with_ordinality {
            let number = self.ordinality(&mut range);
            relation = relation.numbered(Vec::new(), Vec::new(), number, "WITH ORDINALITY");
        }
        Ok((relation, range, is_unnamed))
    }

    fn lockstep_rows(
        &mut self,
        name: &Name,
        args: Vec<&'a Expr>,
        with_ordinality: bool,
    ) -> Result<(Relation, Range, bool)> {
        let (mut all, mut range_name) = (Lockstep::default(), None);
        let ((), steps) = self.clause(CLAUSE, |this| {
            if name.name != marks::ROWS_FROM {
                return this.add_calls(name, args, &mut all);
            }
            args.into_iter().try_for_each(|call| {
                let Expr::Function(call) = call else { return Err(foreign_syntax()) };
                let name = Name::new(&call.name)?;
                range_name.get_or_insert(name.name);
                this.add_calls(&name, Arguments::of(call)?.values, &mut all)
            })
        })?;
        let is_unnamed = all.is_unnamed && all.columns.len() == 1;
        let mut range = Range::new(range_name.unwrap_or(name.name), all.columns);
        let ordinality = with_ordinality.then(|| self.ordinality(&mut range).id);
        let input = apply_steps(Relation::unit(), steps);
        let relation = match &all.calls[..] {
            [SetCall { function: None, args, outputs }] if !with_ordinality => {
                input.map(outputs.iter().map(|output| output.id).zip(args.clone()).collect())
            }
            _ => Relation::Expand { input: Box::new(input), calls: all.calls, ordinality },
        };
        Ok((relation, range, is_unnamed))
    }

    fn ordinality(&mut self, range: &mut Range) -> Field {
        let field = self.ids.fresh(Int8);
        range.columns.push(Named { name: "ordinality".to_owned(), field: field.clone() });
        field
    }

    fn add_calls(&mut self, name: &Name, args: Vec<&'a Expr>, all: &mut Lockstep) -> Result<()> {
        let args = self.exprs(args)?;
        if name.schema.is_none() && name.name == "unnest" && args.len() > 1 {
            return args.into_iter().try_for_each(|array| self.add_call(name, vec![array], all));
        }
        self.add_call(name, args, all)
    }

    fn add_call(&mut self, name: &Name, args: Vec<Operand>, all: &mut Lockstep) -> Result<()> {
        let (call, columns) = if is_built_in(name) && !SetFunction::named(name.name).is_empty() {
            let (function, args) = self.set_call(name.name, args)?;
            self.new_set_call(function, args)
        } else {
            let value = if self.is_sql_function(name) && !is_built_in(name) {
                self.sql_function(name, args)?
            } else if !name.may_be_builtin() {
                return Err(Callee::Function(&name.to_string()).undefined(&args));
            } else if !AggregateFunction::named(name.name).is_empty() {
                return Err(Error::new(
                    SqlState::GroupingError,
                    format!("aggregate functions are not allowed in {CLAUSE}"),
                ));
            } else {
                self.call(name.name, args)?
            };
            let (outputs, column) =
                (vec![self.ids.fresh(value.ty.clone())], Column::new(name.name, value.ty.clone()));
            (SetCall { function: None, args: vec![value], outputs }, vec![column])
        };
        all.is_unnamed = matches!(&columns[..], [only] if only.name == name.name);
        let named = columns.into_iter().zip(call.outputs.clone());
        all.columns.extend(named.map(|(column, field)| Named { name: column.name, field }));
        all.calls.push(call);
        Ok(())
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
        let ty = match time.ty().map(SqlType::unrounded) {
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

fn is_built_in(name: &Name) -> bool {
    let exists =
        !(Function::named(name.name).is_empty() && SetFunction::named(name.name).is_empty());
    exists && name.may_be_builtin()
}

fn invalid(message: String) -> Error {
    Error::new(SqlState::InvalidParameterValue, message)
}
