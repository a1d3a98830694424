//! Evaluates an expression over a batch, a whole column at a time.
//!
//! Invariant: a row's result, or its error, is what it would be if the row were evaluated alone.
//! Views depend on this, since a retraction arrives in another batch than its insert.

mod compare;
mod conditional;
mod decimal;
mod quantified;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array, new_empty_array};
use arrow::compute::{is_null, not, nullif, take};
use arrow::datatypes::DataType;
use frazil_types::cast::cast;
use frazil_types::{
    Batch, Datum, Error, Failures, Precision, Result, SqlType, TimeZone, canonical, now_micros,
};

use self::decimal::Units;
use self::quantified::Quantifier;
use crate::operand::Operand;
use crate::parameter::Arguments;
use crate::scalar::Call;
use crate::value::Input;
use crate::{Expr, ExprKind, Function, Introspection, Volatility};

/// What an expression may depend on, besides its row.
#[derive(Clone, Debug)]
pub struct Environment {
    pub time_zone: TimeZone,
    /// The value of `now()`.
    pub now: i64,
    pub statement_start: i64,
    pub parameters: Vec<Datum>,
    /// A view has no session.
    pub session: Option<Arc<dyn Introspection>>,
}

impl Environment {
    pub fn new(time_zone: TimeZone) -> Self {
        let now = now_micros();
        Self { time_zone, now, statement_start: now, parameters: Vec::new(), session: None }
    }
}

impl Expr {
    /// One value for each row of the batch. If `failures` collects, a row in which any part fails
    /// is NULL, and is reported once, with its first error.
    pub fn evaluate(
        &self,
        batch: &Batch,
        environment: &Environment,
        failures: &mut Failures,
    ) -> Result<ArrayRef> {
        if batch.is_empty() {
            return Ok(new_empty_array(&self.ty.arrow_type()));
        }
        let collecting = failures.is_collecting();
        let mut evaluator = Evaluator { batch, environment, collecting, failed: Vec::new() };
        let column = evaluator.evaluate(self, &Rows::All(batch.len()))?.into_column(batch.len())?;
        if evaluator.failed.is_empty() {
            return Ok(column);
        }

        let mut is_failed = vec![false; batch.len()];
        evaluator.failed.sort_by_key(|(row, _)| *row);
        for (row, error) in evaluator.failed {
            if !std::mem::replace(&mut is_failed[row], true) {
                failures.fail(row, error)?;
            }
        }
        Ok(nullif(&column, &BooleanArray::from(is_failed))?)
    }

    /// The value of an expression that names no column.
    pub fn evaluate_constant(&self, environment: &Environment) -> Result<Datum> {
        let one_row = Batch::new(Vec::new(), 1);
        let column = self.evaluate(&one_row, environment, &mut Failures::raising())?;
        Datum::from_array(column.as_ref(), 0, &self.ty)
    }
}

/// The rows of the batch for which a part of the expression is wanted: at least one.
enum Rows {
    All(usize),
    Only(UInt32Array),
}

impl Rows {
    fn len(&self) -> usize {
        match self {
            Self::All(len) => *len,
            Self::Only(rows) => rows.len(),
        }
    }

    fn in_batch(&self, index: usize) -> usize {
        match self {
            Self::All(_) => index,
            Self::Only(rows) => rows.value(index) as usize,
        }
    }
}

struct Evaluator<'a> {
    batch: &'a Batch,
    environment: &'a Environment,
    collecting: bool,
    /// By row of the batch, in the order met.
    failed: Vec<(usize, Error)>,
}

impl Evaluator<'_> {
    fn evaluate(&mut self, expr: &Expr, rows: &Rows) -> Result<Operand> {
        match &expr.kind {
            ExprKind::Column(index) => self.column(*index, rows),
            ExprKind::Literal(value) => Ok(Operand::constant(value.to_array(&expr.ty, 1)?)),
            ExprKind::Parameter(index) => {
                let value = self.environment.parameters.get(*index);
                let value = value.ok_or_else(|| Error::internal("a parameter has no value"))?;
                Ok(Operand::constant(value.to_array(&expr.ty, 1)?))
            }
            ExprKind::Call { function, args } => {
                let value = self.call(*function, args, &expr.ty, rows)?;
                let (&DataType::Decimal128(digits, scale), SqlType::Numeric(None)) =
                    (value.array.data_type(), &expr.ty)
                else {
                    return Ok(value);
                };
                let precision = Precision { digits: digits.into(), scale: scale.into() };
                let (from, zone) = (SqlType::Numeric(Some(precision)), &self.environment.time_zone);
                self.run(rows, value.constant, |_, failures| {
                    cast(&value.array, &from, &expr.ty, false, zone, failures)
                })
            }
            ExprKind::Cast { arg, explicit } => {
                let (value, zone) = (self.evaluate(arg, rows)?, &self.environment.time_zone);
                self.run(rows, value.constant, |_, failures| {
                    cast(&value.array, &arg.ty, &expr.ty, *explicit, zone, failures)
                })
            }
            ExprKind::Compare { op, left, right } => {
                let (a, b) = (self.argument(left, rows)?, self.argument(right, rows)?);
                let array = Arc::new(compare::compare(*op, &left.ty, &a, &b)?);
                Ok(Operand { array, constant: a.constant && b.constant })
            }
            ExprKind::Quantified { all, array, left, test } => {
                let (value, arrays) = (self.argument(left, rows)?, self.evaluate(array, rows)?);
                let quantifier = Quantifier {
                    all: *all,
                    test: *test,
                    left_type: &left.ty,
                    array_type: &array.ty,
                    environment: self.environment,
                };
                self.run(rows, value.constant && arrays.constant, |rows, failures| {
                    match arrays.constant {
                        true => quantifier.over_constant(&value, &arrays, rows, failures),
                        false => quantifier.over_column(&value, &arrays, rows, failures),
                    }
                })
            }
            ExprKind::IsNull(arg) => self.map(arg, rows, |array| Ok(Arc::new(is_null(array)?))),
            ExprKind::Not(arg) => {
                self.map(arg, rows, |array| Ok(Arc::new(not(bool::column(array)?)?)))
            }
            ExprKind::Canonical(arg) => self.map(arg, rows, |array| canonical(array, &arg.ty)),
            ExprKind::And(args) => self.connective(false, args, rows),
            ExprKind::Or(args) => self.connective(true, args, rows),
            ExprKind::Coalesce(args) => self.coalesce(args, &expr.ty, rows),
            ExprKind::Case { branches, otherwise } => self.case(branches, otherwise, rows),
            ExprKind::Extreme { greatest, args } => self.extreme(*greatest, args, &expr.ty, rows),
        }
    }

    fn column(&self, index: usize, rows: &Rows) -> Result<Operand> {
        let column = self.batch.columns().get(index);
        let column = column.ok_or_else(|| Error::internal("a column is not in the batch"))?;
        Ok(Operand::column(match rows {
            Rows::All(_) => column.clone(),
            Rows::Only(rows) => take(column, rows, None)?,
        }))
    }

    /// Evaluates for a kernel. Kernels read `NUMERIC(p,s)` as it is, which saves a cast.
    fn argument(&mut self, expr: &Expr, rows: &Rows) -> Result<Operand> {
        match (&expr.kind, &expr.ty) {
            (ExprKind::Cast { arg, .. }, SqlType::Numeric(None)) if arg.ty.base() == expr.ty => {
                self.evaluate(arg, rows)
            }
            (ExprKind::Call { function, args }, ty) => self.call(*function, args, ty, rows),
            _ => self.evaluate(expr, rows),
        }
    }

    /// A numeric may come as a `Decimal128`.
    fn call(
        &mut self,
        function: Function,
        args: &[Expr],
        returns: &SqlType,
        rows: &Rows,
    ) -> Result<Operand> {
        let types: Vec<_> = args.iter().map(|arg| arg.ty.clone()).collect();
        let args = args.iter().enumerate().map(|(at, given)| match &given.kind {
            // A parameter that is declared numeric reads integers as they are, too.
            ExprKind::Cast { arg, .. }
                if matches!(arg.ty, SqlType::Int4 | SqlType::Int8)
                    && given.ty == SqlType::NUMERIC
                    && function.params().get(at) == Some(&given.ty) =>
            {
                self.evaluate(arg, rows)
            }
            _ => self.argument(given, rows),
        });
        let args = args.collect::<Result<Vec<_>>>()?;
        if let ([a, b], [SqlType::Numeric(None), SqlType::Numeric(None)]) =
            (&args[..], function.params())
            && Units::OPERATORS.contains(&function.name())
            && let Some(value) = Units::of(a).and_then(|a| a.apply(function.name(), &Units::of(b)?))
        {
            return Ok(value);
        }
        let constant =
            function.volatility() < Volatility::Volatile && args.iter().all(|arg| arg.constant);
        let args = Arguments { operands: &args, types: &types, environment: self.environment };
        self.run(rows, constant, |rows, failures| {
            function.apply(&Call { args, returns, rows }, failures)
        })
    }

    fn map(
        &mut self,
        arg: &Expr,
        rows: &Rows,
        map: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
    ) -> Result<Operand> {
        let Operand { array, constant } = self.evaluate(arg, rows)?;
        Ok(Operand { array: map(&array)?, constant })
    }

    /// Runs a kernel on the rows, or on just one if it is `constant`, and notes which failed.
    fn run(
        &mut self,
        rows: &Rows,
        constant: bool,
        kernel: impl FnOnce(usize, &mut Failures) -> Result<ArrayRef>,
    ) -> Result<Operand> {
        let mut failures =
            if self.collecting { Failures::collecting() } else { Failures::raising() };
        let array = kernel(if constant { 1 } else { rows.len() }, &mut failures)?;
        for (index, error) in failures.take() {
            let indices = if constant { 0..rows.len() } else { index..index + 1 };
            self.failed.extend(indices.map(|index| (rows.in_batch(index), error.clone())));
        }
        Ok(Operand { array, constant })
    }
}
