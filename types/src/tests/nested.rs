//! The stored forms of values held as cells, which may not change, and laws for random ones.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{bytes, hex};
use crate::{ArrayValue, Column, Datum, Dimension, Json, RegKind, SqlType, TimeZone, write_binary};

fn parse(ty: &SqlType, text: &str) -> Datum {
    Datum::parse(text, ty, &TimeZone::utc()).unwrap()
}

fn text_to_int() -> SqlType {
    SqlType::map_of(SqlType::Text, SqlType::Int4)
}

#[test]
fn cells_and_sort_keys() {
    use SqlType::*;
    let row = |types: &[SqlType]| SqlType::row_of(types.iter().cloned());
    let uuid = "000102030405060708090a0b0c0d0e0f";
    for (ty, text, cell, key) in [
        (SqlType::INT4_ARRAY, "{}", "1400", "00 00"),
        (
            SqlType::INT4_ARRAY,
            "[0:1]={-1,NULL}",
            "14 01 0002 0401 00",
            "017fffffff 02 00 01 00000002 80000000",
        ),
        (
            text_to_int(),
            "{b:64,a:NULL}",
            "1602 090162 048001 090161 00",
            "01610000 0200 01620000 018000004000 00",
        ),
        (Reg(RegKind::Class), "300", "12 ac02 03333030", "0000012c"),
        (Jsonb, "[]", "13 1400", "00"),
        (
            Jsonb,
            r#"{"a":[null,true,1.50,"x"]}"#,
            "13 1601 0161 1404 00 02 0803029600 090178",
            "0600000001 610000 0500000004 01 0401 03048000011000 02780000",
        ),
        (
            row(&[Bool, Int2, Int8, Float4, Float8]),
            "(f,1,-2,-0,-1)",
            "1505 01 0302 0503 0600000080 07000000000000f0bf",
            "0100 018001 017ffffffffffffffe 0180000000 01400fffffffffffff 00",
        ),
        (
            row(&[Char(None), Bytea, Oid, Uuid]),
            &format!(r"(a ,\\x00,1,{uuid})"),
            &format!("1504 09026120 0a0100 1101 10{uuid}"),
            &format!("01610000 0100ff0000 0100000001 01{uuid} 00"),
        ),
        (
            row(&[Date, Time, Timestamp, TimestampTz, Interval]),
            "(1970-01-02,00:00,epoch,epoch,1 mon -30 days 2 us)",
            "1505 0b02 0f00 0c00 0d00 0e023b04",
            "0180000001 018000000000000000 018000000000000000 018000000000000000 \
             0180000000000000000000000000000002 00",
        ),
    ] {
        let value = parse(&ty, text);
        let encoded = bytes(|out| value.encode_cell(out));
        assert_eq!(hex(&encoded), cell.replace(' ', ""), "{text}");
        assert_eq!(
            hex(&bytes(|out| value.write_sort_key(&ty, out))),
            key.replace(' ', ""),
            "{text}"
        );
        assert_eq!(Datum::decode_cell(&encoded).unwrap(), value);
    }
}

#[test]
fn types_and_datums_in_json() {
    let point = SqlType::Struct([Column::new("x", SqlType::Char(Some(1)))].into());
    for (ty, text, json) in [
        (SqlType::Time, "00:00:01", r#"["time",{"time":1000000}]"#),
        (SqlType::Time.rounded(0), "00:00:00.4", r#"[{"rounded":["time",0]},{"time":0}]"#),
        (SqlType::Jsonb, "[1.0]", r#"["jsonb",{"jsonb":"[1.0]"}]"#),
        (SqlType::Reg(RegKind::Type), "-", r#"[{"reg":"type"},{"reg":[0,"-"]}]"#),
        (
            point,
            "(a)",
            r#"[{"struct":[{"name":"x","type":{"char":1}}]},{"struct":[{"text":"a"}]}]"#,
        ),
        (
            text_to_int(),
            "{a:1}",
            r#"[{"map":["text","int4"]},{"map":[[{"text":"a"},{"int4":1}]]}]"#,
        ),
        (
            SqlType::OID_ARRAY,
            "{1}",
            r#"[{"array":"oid"},{"array":{"dimensions":[{"lower":1,"len":1}],"elements":[{"oid":1}]}}]"#,
        ),
    ] {
        let typed = (ty.clone(), parse(&ty, text));
        assert_eq!(serde_json::to_string(&typed).unwrap(), json);
        assert_eq!(serde_json::from_str::<(SqlType, Datum)>(json).unwrap(), typed);
    }
}

fn any_type(rng: &mut StdRng, depth: usize) -> SqlType {
    match rng.random_range(0..if depth == 0 { 3 } else { 6 }) {
        0 => SqlType::Int4,
        1 => SqlType::Text,
        2 => SqlType::Jsonb,
        3 => SqlType::array_of(any_type(rng, depth - 1)),
        4 => SqlType::map_of(SqlType::Text, any_type(rng, depth - 1)),
        _ => SqlType::row_of((0..rng.random_range(1..4)).map(|_| any_type(rng, depth - 1))),
    }
}

/// Made of what the text forms treat specially.
fn any_text(rng: &mut StdRng) -> String {
    let pieces = ["a", "é", " ", "\n", "NULL", "\"", "\\", ",", ":", "{", "}", "(", ")", "\u{1}"];
    (0..rng.random_range(0..3)).map(|_| *pieces.choose(rng).unwrap()).collect()
}

fn any_json(rng: &mut StdRng) -> Json {
    let len = rng.random_range(0..3);
    match rng.random_range(0..6) {
        0 => Json::Null,
        1 => Json::Bool(rng.random()),
        2 => Json::Number(rng.random_range(-2..300i64).into()),
        3 => Json::String(any_text(rng)),
        4 => Json::Array((0..len).map(|_| any_json(rng)).collect()),
        _ => Json::object((0..len).map(|_| (any_text(rng), any_json(rng)))),
    }
}

fn any_value(rng: &mut StdRng, ty: &SqlType) -> Datum {
    let part = |rng: &mut StdRng, index| match rng.random_range(0..5) {
        0 => Datum::Null,
        _ => any_value(rng, ty.part(index)),
    };
    match ty {
        SqlType::Int4 => Datum::Int4(rng.random::<i32>() >> rng.random_range(0..32)),
        SqlType::Text => Datum::Text(any_text(rng)),
        SqlType::Jsonb => Datum::Jsonb(any_json(rng)),
        SqlType::Struct(fields) => Datum::Struct((0..fields.len()).map(|i| part(rng, i)).collect()),
        SqlType::Map(_) => {
            let keys = 0..rng.random_range(0..3);
            Datum::Map(
                keys.map(|n| (Datum::Text(any_text(rng) + &"k".repeat(n)), part(rng, 1))).collect(),
            )
        }
        _ => {
            let dimensions: Vec<_> = (0..rng.random_range(0..3))
                .map(|_| Dimension { lower: rng.random_range(0..2), len: rng.random_range(1..3) })
                .collect();
            let size = ArrayValue::size_of(&dimensions).unwrap();
            ArrayValue { dimensions, elements: (0..size).map(|_| part(rng, 0)).collect() }.into()
        }
    }
}

#[test]
fn nested_values_survive_every_form() {
    let rng = &mut StdRng::seed_from_u64(1);
    for _ in 0..5_000 {
        let ty = any_type(rng, 3);
        let (value, other) = (any_value(rng, &ty), any_value(rng, &ty));
        let array = value.to_array(&ty, 1).unwrap();
        assert_eq!(Datum::from_array(&array, 0, &ty).unwrap(), value);
        assert_eq!(parse(&ty, &value.to_text(&TimeZone::utc()).unwrap()), value);
        let sent = bytes(|out| write_binary(&array, 0, &ty, out).unwrap());
        assert_eq!(Datum::from_binary(&sent, &ty).unwrap(), value);

        let [key, other_key] = [&value, &other].map(|v| bytes(|out| v.write_sort_key(&ty, out)));
        assert_eq!(key == other_key, value == other);
        assert!(key == other_key || !key.starts_with(&other_key));
    }
}

/// Whatever is read from damaged bytes must be a value that can be stored again.
#[test]
fn damaged_forms_never_panic() {
    let (rng, zone) = (&mut StdRng::seed_from_u64(1), &TimeZone::utc());
    for _ in 0..20_000 {
        let ty = any_type(rng, 2);
        let value = any_value(rng, &ty);
        let mut damage = |write: &dyn Fn(&mut Vec<u8>)| {
            let mut form = bytes(write);
            let at = rng.random_range(0..=form.len());
            let end = form.len().min(at + rng.random_range(0..3));
            form.splice(at..end, b"\x00\x01\x7f\xff\"\\{}[,u".choose(rng).copied());
            form
        };
        let text = damage(&|out| value.write_text(&ty, zone, out));
        let read = [
            Datum::parse(&String::from_utf8_lossy(&text), &ty, zone),
            Datum::from_binary(&damage(&|out| value.write_binary(&ty, out)), &ty),
            Datum::decode_cell(&damage(&|out| value.encode_cell(out))),
        ];
        for value in read.into_iter().flatten() {
            assert_eq!(Datum::decode_cell(&bytes(|out| value.encode_cell(out))).unwrap(), value);
        }
    }
}
