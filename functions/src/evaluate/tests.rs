//! What a query cannot show: failures that are collected rather than raised.

use frazil_types::{Batch, Datum, Failures, SqlState, SqlType, TimeZone};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{Comparison, Environment, Expr, ExprKind, Function};

type Outcome = Result<Datum, SqlState>;

fn int(value: i32) -> Expr {
    Expr::literal(Datum::Int4(value), SqlType::Int4)
}

fn operator(name: &str, left: Expr, right: Expr) -> Expr {
    Expr::call(Function::find(name, &[SqlType::Int4, SqlType::Int4]).unwrap(), vec![left, right])
}

fn collect(expr: &Expr, batch: &Batch) -> Vec<Outcome> {
    let mut failures = Failures::collecting();
    let column = expr.evaluate(batch, &Environment::new(TimeZone::utc()), &mut failures).unwrap();
    let values = (0..batch.len()).map(|row| Datum::from_array(&column, row, &expr.ty).unwrap());
    let mut outcomes: Vec<Outcome> = values.map(Ok).collect();
    for (row, error) in failures.take() {
        assert_eq!(outcomes[row], Ok(Datum::Null), "a failed row is NULL, and is reported once");
        outcomes[row] = Err(error.state);
    }
    outcomes
}

fn raise(expr: &Expr, row: &Batch) -> Outcome {
    let column = expr.evaluate(row, &Environment::new(TimeZone::utc()), &mut Failures::raising());
    Ok(Datum::from_array(&column.map_err(|error| error.state)?, 0, &expr.ty).unwrap())
}

#[test]
fn a_failed_row_is_null_even_under_coalesce() {
    let rows = [Datum::Null, Datum::Int4(5), Datum::Int4(0)].map(|value| vec![value]);
    let batch = Batch::from_rows(&[SqlType::Int4], rows).unwrap();
    let quotient = operator("/", int(10), Expr::column(0, SqlType::Int4));
    let expr = Expr { kind: ExprKind::Coalesce(vec![quotient, int(-1)]), ty: SqlType::Int4 };
    let expected = [Ok(Datum::Int4(-1)), Ok(Datum::Int4(2)), Err(SqlState::DivisionByZero)];
    assert_eq!(collect(&expr, &batch), expected);
}

fn random_value(rng: &mut StdRng) -> Datum {
    match rng.random_range(0..8) {
        0 => Datum::Null,
        1 => Datum::Int4(i32::MAX),
        _ => Datum::Int4(rng.random_range(-1..3)),
    }
}

fn random_integer(rng: &mut StdRng, depth: u32) -> Expr {
    let choice = rng.random_range(0..if depth == 0 { 3 } else { 8 });
    let next = |rng: &mut StdRng| random_integer(rng, depth - 1);
    let kind = match choice {
        0 => ExprKind::Literal(random_value(rng)),
        1 | 2 => ExprKind::Column(choice - 1),
        3 => return operator("/", next(rng), next(rng)),
        4 => return operator("+", next(rng), next(rng)),
        5 => ExprKind::Coalesce(vec![next(rng), next(rng), next(rng)]),
        6 => ExprKind::Extreme { greatest: rng.random(), args: vec![next(rng), next(rng)] },
        _ => ExprKind::Case {
            branches: (0..2).map(|_| (random_predicate(rng, depth - 1), next(rng))).collect(),
            otherwise: Box::new(next(rng)),
        },
    };
    Expr { kind, ty: SqlType::Int4 }
}

fn random_predicate(rng: &mut StdRng, depth: u32) -> Expr {
    let next = |rng: &mut StdRng| random_predicate(rng, depth - 1);
    match rng.random_range(0..if depth == 0 { 2 } else { 5 }) {
        0 => Expr::compare(Comparison::Lt, random_integer(rng, depth), random_integer(rng, depth)),
        1 => random_integer(rng, depth).is_null(),
        2 => Expr::and(vec![next(rng), next(rng), next(rng)]),
        3 => Expr::or(vec![next(rng), next(rng)]),
        _ => next(rng).negated(),
    }
}

#[test]
fn a_row_has_the_same_outcome_in_a_batch_as_alone() {
    for seed in 0..400 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let expr = if seed % 2 == 0 { random_integer(rng, 3) } else { random_predicate(rng, 3) };
        let rows: Vec<_> = (0..24).map(|_| vec![random_value(rng), random_value(rng)]).collect();
        let batch = Batch::from_rows(&[SqlType::Int4, SqlType::Int4], rows).unwrap().slice(3, 20);
        let alone: Vec<_> =
            (0..batch.len()).map(|row| raise(&expr, &batch.slice(row, 1))).collect();
        assert_eq!(collect(&expr, &batch), alone, "seed {seed}");
    }
}
