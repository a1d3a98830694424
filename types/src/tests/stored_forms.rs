//! These bytes are in data directories and on the wire. A change to any breaks existing ones.

use super::{bytes, hex, numeric};
use crate::{Datum, Interval, Precision, SqlType, TimeZone, write_binary};

#[test]
fn numeric_cells() {
    for (text, cell) in [
        ("0", "00"),
        ("0.00", "02"),
        ("1.50", "029600"),
        ("127", "007f"),
        ("-1", "00ff"),
        ("-128", "0080"),
        ("-129", "007fff"),
        ("1e-251", "fb01"),
        ("1e-252", "fcfc0001"),
        ("9223372036854775808", "00000000000000008000"),
        ("-170141183460469231731687303715884105728", "0000000000000000000000000000000080"),
        ("170141183460469231731687303715884105728", "000000000000000000000000000000008000"),
        ("-Infinity", "fd"),
        ("Infinity", "fe"),
        ("NaN", "ff"),
    ] {
        assert_eq!(hex(&bytes(|out| numeric(text).encode(out))), cell, "{text}");
    }
}

#[test]
fn numeric_sort_keys() {
    for (text, key) in [
        ("-Infinity", "01"),
        ("-123.4", "027ffffcf2dcff"),
        ("0.000", "03"),
        ("0.001", "047ffffe0b00"),
        ("1.50", "048000011000"),
        ("123.4", "048000030d2300"),
        ("1e100", "048000650b00"),
        ("Infinity", "05"),
        ("NaN", "06"),
    ] {
        assert_eq!(hex(&bytes(|out| numeric(text).write_sort_key(out))), key, "{text}");
    }
}

#[test]
fn interval_cells_and_sort_keys() {
    let interval = Interval { months: 1, days: -30, micros: 258 };
    assert_eq!(hex(&interval.to_bytes()), "0000000000000102ffffffe200000001");
    assert_eq!(hex(&bytes(|out| interval.write_sort_key(out))), "80000000000000000000000000000102");
}

#[test]
fn datums_in_json() {
    for (datum, json) in [
        (Datum::Null, r#""null""#),
        (Datum::Bool(true), r#"{"bool":true}"#),
        (Datum::Int2(-2), r#"{"int2":-2}"#),
        (Datum::Int4(4), r#"{"int4":4}"#),
        (Datum::Int8(i64::MIN), r#"{"int8":-9223372036854775808}"#),
        (Datum::Float4(-0.0), r#"{"float4":2147483648}"#),
        (Datum::Float8(f64::INFINITY), r#"{"float8":9218868437227405312}"#),
        (Datum::Numeric(numeric("1.50")), r#"{"numeric":"1.50"}"#),
        (Datum::Text("é".into()), r#"{"text":"é"}"#),
        (Datum::Bytea(vec![0, 255]), r#"{"bytea":[0,255]}"#),
        (Datum::Date(-1), r#"{"date":-1}"#),
        (Datum::Timestamp(1), r#"{"timestamp":1}"#),
        (Datum::TimestampTz(1), r#"{"timestamptz":1}"#),
        (
            Datum::Interval(Interval { months: 1, days: 2, micros: 3 }),
            r#"{"interval":{"months":1,"days":2,"micros":3}}"#,
        ),
    ] {
        assert_eq!(serde_json::to_string(&datum).unwrap(), json);
        assert_eq!(serde_json::from_str::<Datum>(json).unwrap(), datum);
    }
}

/// The expected bytes are those of Postgres's send functions.
#[test]
fn binary_forms_on_the_wire() {
    let money = SqlType::Numeric(Some(Precision { digits: 10, scale: 2 }));
    for (ty, text, expected) in [
        (SqlType::Bool, "t", "01"),
        (SqlType::Int2, "-2", "fffe"),
        (SqlType::Float4, "1.5", "3fc00000"),
        (SqlType::NUMERIC, "0.00", "0000000000000002"),
        (SqlType::NUMERIC, "-12345.678", "0003000140000003000109291a7c"),
        (SqlType::NUMERIC, "0.00001", "0001fffe0000000503e8"),
        (SqlType::NUMERIC, "1e8", "00010002000000000001"),
        (SqlType::NUMERIC, "NaN", "00000000c0000000"),
        (SqlType::NUMERIC, "-Infinity", "00000000f0000020"),
        (money, "1.5", "000200000000000200011388"),
        (SqlType::Date, "1999-12-31", "ffffffff"),
        (SqlType::Date, "infinity", "7fffffff"),
        (SqlType::Timestamp, "2000-01-01 00:00:01", "00000000000f4240"),
        (SqlType::TimestampTz, "-infinity", "8000000000000000"),
        (SqlType::Interval, "1 mon 2 days 3 us", "00000000000000030000000200000001"),
    ] {
        let datum = Datum::parse(text, &ty, &TimeZone::utc()).unwrap();
        let array = datum.to_array(&ty, 1).unwrap();
        let sent = bytes(|out| write_binary(&array, 0, &ty, out).unwrap());
        assert_eq!(hex(&sent), expected, "{text}");
        assert_eq!(Datum::from_binary(&sent, &ty).unwrap(), datum);
    }
}

#[test]
fn bad_binary_forms_are_refused() {
    let cases: [(SqlType, &[u8], &str); 15] = [
        (SqlType::Time, &[0xff; 8], "22008"),
        (SqlType::Jsonb, b"\x02{}", "22P03"),
        (SqlType::Name, &[b'a'; 64], "42622"),
        (SqlType::INT4_ARRAY, &[0, 0, 0, 7], "54000"),
        (SqlType::INT4_ARRAY, &[0, 0, 0, 0, 0, 0, 0, 2], "22P03"),
        (SqlType::INT4_ARRAY, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 20], "42804"),
        (SqlType::Int4, &[0; 3], "08P01"),
        (SqlType::Int4, &[0; 5], "22P03"),
        (SqlType::Text, b"a\0b", "22021"),
        (SqlType::Text, b"a\xc3(", "22021"),
        (SqlType::Varchar(Some(1)), b"ab", "22001"),
        (SqlType::Date, &[0x7f, 0xff, 0xff, 0xfe], "22008"),
        (SqlType::NUMERIC, &[0, 1, 0, 0, 0, 0, 0, 0], "08P01"),
        (SqlType::NUMERIC, &[0, 1, 0, 0, 0, 0, 0, 0, 0x27, 0x10], "22P03"),
        (SqlType::NUMERIC, &[0, 0, 0, 0, 0x12, 0x34, 0, 0], "22P03"),
    ];
    for (ty, bytes, code) in cases {
        assert_eq!(Datum::from_binary(bytes, &ty).unwrap_err().state.code(), code, "{bytes:?}");
    }
}
