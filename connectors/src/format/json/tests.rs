use std::collections::BTreeMap;

use frazil_types::{Batch, Column, Datum, Precision, SqlType, TimeZone};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use serde_json::value::RawValue;

use super::{EpochUnit, JsonDecoder};

const MONEY: SqlType = SqlType::Numeric(Some(Precision { digits: 10, scale: 2 }));

type Row = Vec<Option<String>>;

fn rows(batch: &Batch, columns: &[Column]) -> Vec<Row> {
    let cell = |row, index: usize| {
        let ty = &columns[index].ty;
        assert_eq!(batch.column(index).data_type(), &ty.arrow_type());
        Datum::from_array(batch.column(index), row, ty).unwrap().to_text(&TimeZone::utc())
    };
    (0..batch.len()).map(|row| (0..columns.len()).map(|index| cell(row, index)).collect()).collect()
}

/// The cells of the message's row joined by `|`, or the reason for which it is refused.
fn decode(columns: &[Column], unit: EpochUnit, message: &[u8]) -> Result<String, String> {
    let mut decoder = JsonDecoder::new(columns, unit, false);
    decoder.push(message)?;
    let row = rows(&decoder.finish().unwrap(), columns).remove(0);
    Ok(row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
}

fn value(ty: &SqlType, json: &str) -> Result<String, String> {
    let message = format!(r#"{{"v": {json}}}"#);
    decode(&[Column::new("v", ty.clone())], EpochUnit::BySize, message.as_bytes())
}

#[track_caller]
fn accepts(ty: SqlType, cases: &[(&str, &str)]) {
    for (json, expected) in cases {
        assert_eq!(value(&ty, json).as_deref(), Ok(*expected), "{json} as {ty}");
    }
}

#[track_caller]
fn refuses(ty: SqlType, cause: &str, cases: &[&str]) {
    for json in cases {
        let reason = value(&ty, json).expect_err(json);
        let opening = format!("column \"v\" cannot take the value {json}: ");
        assert!(reason.starts_with(&opening) && reason.contains(cause), "{reason}");
    }
}

#[test]
fn integers() {
    let threes = ["3", "3.0", "0.3e1", "300E-2", r#""3""#, r#"" +3 ""#, r#""3.00""#];
    accepts(SqlType::Int4, &threes.map(|json| (json, "3")));
    accepts(SqlType::Int2, &[("-32768", "-32768"), ("-0", "0"), ("null", "NULL")]);
    accepts(SqlType::Int8, &[("-9223372036854775808", "-9223372036854775808")]);
    refuses(SqlType::Int4, "not a whole number", &["3.5", "1e-1", "3.00000000000000000000001"]);
    refuses(SqlType::Int4, "not a number", &[r#""""#, r#""three""#, r#""1,000""#]);
    refuses(SqlType::Int4, "not of type integer", &["true", "[3]", "{}"]);
    refuses(SqlType::Int2, "out of range", &["32768"]);
    refuses(SqlType::Int8, "out of range", &["9223372036854775808", "18446744073709551617"]);
    refuses(SqlType::Int8, "out of range", &["1e40", "1e999999999999"]);
}

#[test]
fn decimals_are_exact() {
    accepts(MONEY, &[("19.9", "19.90"), ("1.005", "1.01"), ("-1.005", "-1.01"), ("7", "7.00")]);
    accepts(MONEY, &[("1.00499999999999999999999", "1.00"), ("1.5e3", "1500.00")]);
    accepts(MONEY, &[(r#""0.125""#, "0.13"), ("1e-400", "0.00"), ("99999999.99", "99999999.99")]);
    refuses(MONEY, "overflow", &["100000000", "99999999.995", "-1e8"]);
    let long = "123456789012345678901234567890123456789012345.678";
    accepts(SqlType::NUMERIC, &[("1.50", "1.50"), (long, long), (r#""NaN""#, "NaN")]);
    accepts(SqlType::Numeric(Some(Precision { digits: 3, scale: -1 })), &[("125", "130")]);
}

#[test]
fn floats_and_booleans() {
    accepts(SqlType::Float8, &[("0.1", "0.1"), ("0", "0"), (r#""-Infinity""#, "-Infinity")]);
    accepts(SqlType::Float4, &[("16777217", "1.6777216e+07"), (r#"" 2.5 ""#, "2.5")]);
    refuses(SqlType::Float8, "out of range", &["1e400", "1e-400"]);
    accepts(SqlType::Bool, &[("true", "t"), ("0", "f"), (r#""FALSE""#, "f"), (r#""yes""#, "t")]);
    refuses(SqlType::Bool, "boolean", &["2", r#""maybe""#, "[]"]);
}

#[test]
fn text_and_bytes() {
    accepts(SqlType::Text, &[(r#""a\"\\\/\n\u00e9\ud83d\ude00""#, "a\"\\/\né😀"), (r#""""#, "")]);
    accepts(SqlType::Text, &["1.50e1", "false", r#"{"a": [1, null]}"#].map(|json| (json, json)));
    refuses(SqlType::Text, "\\u0000", &[r#""a\u0000""#]);
    accepts(SqlType::Varchar(Some(2)), &[(r#""éé""#, "éé"), (r#""ab  ""#, "ab")]);
    refuses(SqlType::Varchar(Some(2)), "too long", &[r#""abc""#]);
    accepts(SqlType::Bytea, &[(r#""\\x00ff""#, "\\x00ff"), (r#""hi""#, "\\x6869")]);
    accepts(SqlType::Interval, &[(r#""1 day 2 hours""#, "1 day 02:00:00")]);
}

#[test]
fn json_is_taken_whole() {
    accepts(SqlType::Json, &[r#"{"b":1, "a":2}"#, r#""a\n""#, "1e2"].map(|json| (json, json)));
    accepts(SqlType::Jsonb, &[(r#"{"b":1,"a":1e2}"#, r#"{"a": 100, "b": 1}"#), ("null", "NULL")]);
    refuses(SqlType::Jsonb, "\\u0000", &[r#"["\u0000"]"#]);
}

#[test]
fn times_of_day_and_padded_text() {
    accepts(SqlType::Time, &[(r#""1:02 pm""#, "13:02:00"), ("1500.5", "00:00:01.5005")]);
    accepts(SqlType::Time.rounded(1), &[("1550", "00:00:01.6")]);
    refuses(SqlType::Time, "out of range", &["-1", "86400001", r#""25:00""#]);
    accepts(SqlType::Char(Some(3)), &[(r#""é""#, "é  "), ("12", "12 ")]);
    refuses(SqlType::Char(Some(3)), "too long", &[r#""abcd""#]);
    refuses(SqlType::Uuid, "uuid", &[r#""abcd""#, "1", "[]"]);
}

#[test]
fn parts_follow_the_rules_of_their_types() {
    accepts(SqlType::INT4_ARRAY, &[(r#"[ 1, "2", 3.0 , null ]"#, "{1,2,3,NULL}"), ("[]", "{}")]);
    accepts(SqlType::INT4_ARRAY, &[("[[1, 2], [3, 4]]", "{{1,2},{3,4}}"), ("[[], []]", "{}")]);
    refuses(SqlType::INT4_ARRAY, "differ in size", &["[[1], [2, 3]]", "[1, [2]]", "[[1], null]"]);
    refuses(SqlType::INT4_ARRAY, "too many dimensions", &["[[[[[[[1]]]]]]]"]);
    refuses(SqlType::INT4_ARRAY, "not of type integer", &["1", "{}", r#""[1]""#, "[true]"]);
    accepts(SqlType::JSONB_ARRAY, &[("[[1], 2, null]", "{[1],2,NULL}")]);

    let fields = [Column::new("id", SqlType::Int4), Column::new("tags", SqlType::TEXT_ARRAY)];
    let item = SqlType::Struct(fields.into());
    accepts(item.clone(), &[(r#"{"tags": ["a"], "x": 0, "ID": 1}"#, "(1,{a})"), ("{}", "(,)")]);
    refuses(item.clone(), "\"id\" cannot take the value 1.5", &[r#"{"id": 1.5}"#]);
    refuses(item, "not of type struct", &["[1]", r#""{}""#]);

    let map = SqlType::map_of(SqlType::Int4, MONEY);
    accepts(map.clone(), &[(r#"{"1": 1, "2": null, "01": 3}"#, "{2:NULL,1:3.00}"), ("{ }", "{}")]);
    refuses(map, "not a number", &[r#"{"a": 1}"#]);
}

#[test]
fn a_refused_message_leaves_no_parts_behind() {
    let maps = SqlType::array_of(SqlType::map_of(SqlType::Text, SqlType::Int4));
    let columns = [Column::new("v", maps), Column::new("n", SqlType::Int4)];
    let mut decoder = JsonDecoder::new(&columns, EpochUnit::BySize, false);
    decoder.push(br#"{"v": [{"a": 1}]}"#).unwrap();
    decoder.push(br#"{"v": [{"b": 2}, {"c": 3, "d": "x"}]}"#).unwrap_err();
    decoder.push(br#"{"v": [{"e": 4}, null], "n": "x"}"#).unwrap_err();
    decoder.push(b"{}").unwrap();
    decoder.push(br#"{"v": [null, {"f": 5}]}"#).unwrap();
    let values =
        rows(&decoder.finish().unwrap(), &columns).into_iter().map(|mut row| row.remove(0));
    let expected = [Some(r#"{"{a:1}"}"#), None, Some(r#"{NULL,"{f:5}"}"#)];
    assert_eq!(values.collect::<Vec<_>>(), expected.map(|text| text.map(String::from)));
}

#[test]
fn moments() {
    let spellings = [
        r#""2023-11-14T22:13:20.5Z""#,
        r#""2023-11-14 22:13:20.500""#,
        r#""2023-11-15T00:13:20.5+02:00""#,
        r#""11/14/2023 22:13:20.5""#,
        r#""1700000000500""#,
        r#""1700000000.5""#,
        "1700000000.5",
        "1700000000500",
        "1700000000500000",
        "1700000000500000000",
        "1.7000000005e12",
    ];
    accepts(SqlType::TimestampTz, &spellings.map(|json| (json, "2023-11-14 22:13:20.5+00")));
    accepts(SqlType::Timestamp, &[("-1", "1969-12-31 23:59:59")]);
    accepts(SqlType::Timestamp, &[(r#""20231114""#, "2023-11-14 00:00:00")]);
    let days = [r#""2023-11-14""#, r#""Nov 14, 2023""#, "19675", "20231114", "1700000000500"];
    accepts(SqlType::Date, &days.map(|json| (json, "2023-11-14")));
    accepts(SqlType::Date, &[(r#""01/01/2024""#, "2024-01-01"), (r#""2024/01/02""#, "2024-01-02")]);
    let unclear = [r#""01/02/2024""#, r#""1.2.2024 10:00""#, r#""12-01-13""#, r#""Today""#];
    refuses(SqlType::Date, "ambiguous", &unclear);
    refuses(SqlType::TimestampTz, "ambiguous", &unclear);
    refuses(SqlType::TimestampTz, "out of range", &["1e30", r#""2023-02-30""#]);

    let columns = [Column::new("v", SqlType::TimestampTz)];
    let with_unit = |unit| decode(&columns, unit, br#"{"v":1500}"#).unwrap();
    assert_eq!(with_unit(EpochUnit::Milliseconds), "1970-01-01 00:00:01.5+00");
    assert_eq!(with_unit(EpochUnit::Microseconds), "1970-01-01 00:00:00.0015+00");
}

#[test]
fn keys() {
    let columns = ["id", "Name", "name", "été"].map(|name| Column::new(name, SqlType::Int4));
    for (message, expected) in [
        (r#"{}"#, "NULL|NULL|NULL|NULL"),
        (r#"{"ID":1,"other":{"id":9},"ÉTÉ":4}"#, "1|NULL|NULL|4"),
        (r#"{"name":3,"Name":2,"\u0069d":1}"#, "1|2|3|NULL"),
        (r#"{"id":1,"ID":"bad"}"#, "1|NULL|NULL|NULL"),
        (r#"{"ID":9,"id":8,"id":1}"#, "1|NULL|NULL|NULL"),
        ("\u{feff} {\r\n\t\"id\" : 1 }\n", "1|NULL|NULL|NULL"),
    ] {
        let row = decode(&columns, EpochUnit::BySize, message.as_bytes());
        assert_eq!(row.as_deref(), Ok(expected), "{message}");
    }
}

#[test]
fn malformed_messages_say_where() {
    let cases: [(&[u8], &str); 7] = [
        (b" ", "message is empty"),
        (b"[1]", "invalid JSON at byte 0: expected an object, found [1]"),
        (b"{}\0", "invalid JSON at byte 2: expected the end of the message, found \\u{0}"),
        (br#"{"a":01}"#, "invalid JSON at byte 6: expected ',' or '}', found 1}"),
        (br#"{"a":"b"#, "invalid JSON: expected a closing quote, but the message ends"),
        (b"{\"a\":\"\xff\"}", "invalid UTF-8 at byte 6"),
        (
            br#"{"a":"\ud83d"}"#,
            r#"invalid JSON at byte 6: expected a valid escape or surrogate pair, found \ud83d"}"#,
        ),
    ];
    for (message, reason) in cases {
        assert_eq!(decode(&[], EpochUnit::BySize, message), Err(reason.to_owned()));
    }
}

#[test]
fn any_depth_is_safe() {
    let (open, close) = (r#"[{"a":"#.repeat(200_000), "}]".repeat(200_000));
    assert!(value(&SqlType::Text, &format!("{open}1{close}")).is_ok());
    assert!(value(&SqlType::Text, &open).is_err());
}

#[test]
fn leniency_covers_values_only() {
    let columns = [Column::new("a", SqlType::Int4), Column::new("b", SqlType::Text)];
    let mut decoder = JsonDecoder::new(&columns, EpochUnit::BySize, true);
    decoder.push(br#"{"a":"x","b":"y"}"#).unwrap();
    decoder.push(br#"{"a":1,"#).unwrap_err();
    assert_eq!(rows(&decoder.finish().unwrap(), &columns), [[None, Some("y".to_owned())]]);
}

/// An object of mostly the same keys in the same order, so that remembered keys are exercised.
fn random_message(rng: &mut StdRng) -> Vec<u8> {
    const VALUES: &[&str] = &[
        "null",
        "true",
        "-12.50e+3",
        "0",
        "12345678901234567890123",
        r#""""#,
        r#""plain text, longer than one word""#,
        r#""é\t\"\u20ac\ud83d\ude00\\""#,
        "[]",
        r#"[1, {"a": [false, {}], "b": "]"}, "x"]"#,
    ];
    let mut members: Vec<_> = ["a", "extra", "b"]
        .iter()
        .map(|key| format!(r#""{key}": {}"#, VALUES.choose(rng).unwrap()))
        .collect();
    members.push(format!(r#""flag":{}"#, ["true", "false", "null", "[]"].choose(rng).unwrap()));
    if rng.random_ratio(1, 8) {
        members.shuffle(rng);
        members.truncate(rng.random_range(0..=4));
    }
    let mut message = format!("{{{}}}", members.join(",")).into_bytes();
    for _ in 0..rng.random_range(0..3) {
        let byte = *b"{}[]\":,\\ \n-+.0159eudc\0\x1f\x80\xc3".choose(rng).unwrap();
        let at = rng.random_range(0..=message.len());
        let end = (at + rng.random_range(0..3)).min(message.len());
        message.splice(at..end, rng.random_bool(0.7).then_some(byte));
    }
    message
}

/// The row of two text columns and a boolean one, as serde_json sees the message.
fn expected_row(message: &[u8]) -> Option<Row> {
    // A raw value is not checked for lone surrogates, and a tree does not keep a value's spelling.
    let is_valid = |text: &str| {
        let strings = text.split_inclusive('"').scan(String::new(), |open, part| {
            let opens = open.is_empty();
            open.push_str(if opens { "\"" } else { part });
            let escaped =
                part.bytes().rev().skip(1).take_while(|byte| *byte == b'\\').count() % 2 == 1;
            Some((!opens && !escaped).then(|| std::mem::take(open)))
        });
        strings.flatten().all(|string| serde_json::from_str::<String>(&string).is_ok())
    };
    let text = std::str::from_utf8(message).ok()?;
    let object: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let cell = |key| {
        let json = object.get(key).map(|raw| raw.get()).filter(|json| *json != "null")?;
        Some(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()))
    };
    let flag = match cell("flag").as_deref() {
        None => None,
        Some("true" | "1") => Some("t".to_owned()),
        Some("false" | "0") => Some("f".to_owned()),
        Some(_) => return None,
    };
    let row = vec![cell("a"), cell("b"), flag];
    (is_valid(text) && !row.iter().flatten().any(|cell| cell.contains('\0'))).then_some(row)
}

#[test]
fn agrees_with_serde_json_on_mutated_messages() {
    let columns = [("a", SqlType::Text), ("b", SqlType::Text), ("flag", SqlType::Bool)]
        .map(|(name, ty)| Column::new(name, ty));
    let mut decoder = JsonDecoder::new(&columns, EpochUnit::BySize, false);
    for seed in 0..200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut expected = Vec::new();
        for _ in 0..500 {
            let message = random_message(&mut rng);
            let (row, outcome) = (expected_row(&message), decoder.push(&message));
            let shown = message.escape_ascii();
            assert_eq!(outcome.is_ok(), row.is_some(), "seed {seed}: {shown}: {outcome:?}");
            expected.extend(row);
        }
        assert!((100..400).contains(&expected.len()), "seed {seed} is lopsided");
        assert_eq!(rows(&decoder.finish().unwrap(), &columns), expected, "seed {seed}");
    }
}
