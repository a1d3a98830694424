//! Casts in a view, where a row that fails becomes NULL and the others go on.

use crate::{Batch, Datum, Failures, Precision, SqlType, TimeZone, cast};

/// Casts a slice of a column, and checks each row's text or SQLSTATE.
fn check(from: SqlType, to: SqlType, cases: &[(&str, &str)]) {
    let zone = TimeZone::utc();
    let values = cases.iter().map(|(text, _)| Datum::parse(text, &from, &zone).unwrap());
    let rows = [Datum::Null, Datum::Null].into_iter().chain(values).map(|value| vec![value]);
    let batch = Batch::from_rows(std::slice::from_ref(&from), rows).unwrap();
    let source = batch.column(0).slice(1, cases.len() + 1);

    let mut failures = Failures::collecting();
    let column = cast(&source, &from, &to, false, &zone, &mut failures).unwrap();
    assert_eq!(*column.data_type(), to.arrow_type());
    let cell = |row| Datum::from_array(&column, row, &to).unwrap().to_text(&zone);
    let mut outcomes: Vec<_> = (0..column.len()).map(cell).collect();
    for (row, error) in failures.take() {
        assert_eq!(outcomes[row].replace(error.state.code().into()), None);
    }
    let expected = cases.iter().map(|(_, outcome)| Some(outcome.to_string()));
    assert_eq!(outcomes, [None].into_iter().chain(expected).collect::<Vec<_>>());
    assert!(cast(&source, &from, &to, false, &zone, &mut Failures::raising()).is_err());
}

#[test]
fn a_failed_row_is_null_and_recorded() {
    let decimal = |digits| SqlType::Numeric(Some(Precision { digits, scale: 1 }));
    check(SqlType::Int8, SqlType::Int2, &[("1", "1"), ("32768", "22003"), ("-2", "-2")]);
    check(SqlType::NUMERIC, decimal(3), &[("99.95", "22003"), ("0.25", "0.3"), ("NaN", "0A000")]);
    check(SqlType::Float8, decimal(40), &[("1e39", "22003"), ("NaN", "NaN"), ("2", "2.0")]);
    check(SqlType::Text, SqlType::Int4, &[("x", "22P02"), ("7", "7")]);
    check(SqlType::Text, SqlType::Bytea, &[("\\x01z", "22023"), ("a", "\\x61")]);
    check(SqlType::Text, SqlType::Varchar(Some(2)), &[("abc", "22001"), ("éé ", "éé")]);
    check(
        SqlType::Date,
        SqlType::Timestamp,
        &[("300000-01-01", "22008"), ("infinity", "infinity")],
    );
}
