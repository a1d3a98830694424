//! Laws that hold for every value, tried on seeded random ones.

use num_bigint::BigInt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{bytes, numeric};
use crate::{
    Datum, Interval, MICROS_PER_DAY, Numeric, Precision, SqlState, SqlType, TimeZone,
    civil_from_days, days_from_civil, days_in_month, parse_timestamptz, write_binary,
};

fn for_many(count: usize, mut check: impl FnMut(&mut StdRng)) {
    let mut rng = StdRng::seed_from_u64(1);
    (0..count).for_each(|_| check(&mut rng));
}

/// Near a power of two or of ten, so often at the edge of a fast path.
fn finite_numeric(rng: &mut StdRng) -> Numeric {
    let magnitude = match rng.random_range(0..4) {
        0 => BigInt::from(1) << *[0u8, 7, 63, 64, 126, 127, 128].choose(rng).unwrap(),
        1 => BigInt::from(10).pow(rng.random_range(0..45)),
        _ => BigInt::from(rng.random::<u128>() >> rng.random_range(0..128)),
    };
    let unscaled = (magnitude + rng.random_range(-1..=1)) * *[-1, 1].choose(rng).unwrap();
    Numeric::from_big(unscaled, *[0, 0, 1, 2, 5, 19, 38, 300].choose(rng).unwrap()).unwrap()
}

fn any_numeric(rng: &mut StdRng) -> Numeric {
    match rng.random_range(0..30) {
        0 => Numeric::NAN,
        1 => Numeric::INFINITY,
        2 => Numeric::NEG_INFINITY,
        _ => finite_numeric(rng),
    }
}

fn any_datum(rng: &mut StdRng) -> (SqlType, Datum) {
    let micros = rng.random_range(-2_000_000 * MICROS_PER_DAY..100_000_000 * MICROS_PER_DAY);
    let micros = micros >> rng.random_range(0..20);
    // Clearing one bit of the exponent keeps out NaNs, whose payloads do not survive text.
    match rng.random_range(0..8) {
        0 => (SqlType::Int8, Datum::Int8(rng.random())),
        1 => (SqlType::Float4, Datum::Float4(f32::from_bits(rng.random::<u32>() & !(1 << 23)))),
        2 => (SqlType::Float8, Datum::Float8(f64::from_bits(rng.random::<u64>() & !(1 << 52)))),
        3 => (SqlType::NUMERIC, Datum::Numeric(any_numeric(rng))),
        4 => (SqlType::Date, Datum::Date(rng.random_range(-2_440_588..2_145_042_906))),
        5 => (SqlType::Timestamp, Datum::Timestamp(micros)),
        6 => (SqlType::TimestampTz, Datum::TimestampTz(micros)),
        _ => {
            let interval = Interval { months: rng.random(), days: rng.random(), micros };
            (SqlType::Interval, Datum::Interval(interval))
        }
    }
}

#[test]
fn values_survive_text_binary_and_arrow() {
    let zone = TimeZone::parse("America/St_Johns").unwrap();
    for_many(20_000, |rng| {
        let (ty, datum) = any_datum(rng);
        let array = datum.to_array(&ty, 2).unwrap().slice(1, 1);
        assert_eq!(Datum::from_array(&array, 0, &ty).unwrap(), datum);
        assert_eq!(Datum::parse(&datum.to_text(&zone).unwrap(), &ty, &zone).unwrap(), datum);
        let sent = bytes(|out| write_binary(&array, 0, &ty, out).unwrap());
        assert_eq!(Datum::from_binary(&sent, &ty).unwrap(), datum);
    });
}

#[test]
fn numeric_sort_keys_order_as_values_do() {
    for_many(10_000, |rng| {
        let left = any_numeric(rng);
        let right = match rng.random() {
            true => any_numeric(rng),
            false => left.round(i32::from(left.scale()) + rng.random_range(-3..4)).unwrap(),
        };
        let [left_key, right_key] = [&left, &right].map(|n| bytes(|out| n.write_sort_key(out)));
        assert_eq!(left_key.cmp(&right_key), left.compare(&right), "{left} and {right}");
        assert!(left_key == right_key || !left_key.starts_with(&right_key));
    });
}

#[test]
fn numeric_arithmetic_equals_that_of_big_integers() {
    for_many(5_000, |rng| {
        let (left, right) = (finite_numeric(rng), finite_numeric(rng));
        let ((a, a_scale), (b, b_scale)) = (left.to_big().unwrap(), right.to_big().unwrap());
        assert_eq!(left.mul(&right), Numeric::from_big(&a * &b, a_scale + b_scale));
        let scale = a_scale.max(b_scale);
        let a = a * BigInt::from(10).pow((scale - a_scale).into());
        let b = b * BigInt::from(10).pow((scale - b_scale).into());
        assert_eq!(left.add(&right), Numeric::from_big(&a + &b, scale));
        assert_eq!(left.sub(&right), Numeric::from_big(&a - &b, scale));
        if !right.is_zero() {
            assert_eq!(left.div_trunc(&right), Numeric::from_big(&a / &b, 0));
            assert_eq!(left.rem(&right), Numeric::from_big(&a % &b, scale));
        }
    });
}

#[test]
fn a_decimal_column_holds_what_its_precision_does() {
    for_many(10_000, |rng| {
        let (value, digits) = (finite_numeric(rng), rng.random_range(1..=38u8));
        let scale = rng.random_range(0..=digits);
        let cell = value.to_decimal128(digits, scale as i8);
        assert_eq!(
            cell.map(|unscaled| Numeric::from_decimal(unscaled, scale.into())),
            value.fit(Precision { digits: digits.into(), scale: scale.into() }),
        );
    });
    let refused = numeric("NaN").to_decimal128(10, 2).unwrap_err();
    assert_eq!(refused.state, SqlState::FeatureNotSupported);
}

#[test]
fn each_day_follows_the_one_before() {
    let (mut year, mut month, mut day) = (-401, 1, 1);
    for days in days_from_civil(year, month, day)..days_from_civil(2401, 1, 1) {
        assert_eq!(civil_from_days(days), (year, month, day));
        assert_eq!(days_from_civil(year, month, day), days);
        (year, month, day) = match month {
            _ if day < days_in_month(year, month) => (year, month, day + 1),
            12 => (year + 1, 1, 1),
            _ => (year, month + 1, 1),
        };
    }
    assert_eq!(civil_from_days(0), (1970, 1, 1));
}

/// A leading space keeps a text off the fast path.
#[test]
fn the_iso_fast_path_agrees_with_the_full_decoder() {
    let zone = TimeZone::parse("Europe/Oslo").unwrap();
    for_many(20_000, |rng| {
        let year = rng.random_range(0..2500);
        let [month, day, hour, minute, second] =
            [14, 33, 26, 62, 62].map(|n| rng.random_range(0..n));
        let digits = format!(".{:06}{}00", rng.random_range(0..1_000_000), rng.random_range(4..7));
        let fraction = &digits[..rng.random_range(0..=digits.len())];
        let offset = ["", "Z", "+02", "-0330", "+05:45", "+16", "-01:60"].choose(rng).unwrap();
        let text = format!(
            "{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}{offset}"
        );
        let read = |text: &str| parse_timestamptz(text, &zone).map_err(|error| error.state);
        assert_eq!(read(&text), read(&format!(" {text}")), "{text}");
    });
}

#[test]
fn any_text_gives_a_value_or_a_user_error() {
    let pieces: Vec<_> =
        "0,1,12,2024,99999999999999999999,2147483648,.,-,+,:,/,_, , ,e,0x,T,P,Y,M,\
        J,jan,bc,pm,days,hours,ago,infinity,utc,<,>,é,\\,\0"
            .split(',')
            .collect();
    for_many(10_000, |rng| {
        let text: String =
            (0..rng.random_range(0..10)).map(|_| *pieces.choose(rng).unwrap()).collect();
        let zone = TimeZone::parse(&text).unwrap_or_else(|_| TimeZone::utc());
        assert_eq!(TimeZone::parse(zone.name()).unwrap(), zone);
        for ty in SqlType::BASE_TYPES.iter().filter(|ty| !matches!(ty, SqlType::Reg(_))) {
            match Datum::parse(&text, ty, &zone) {
                Ok(datum) => assert!(datum.to_text(&zone).is_some()),
                Err(error) => assert!(error.state.code().starts_with("22"), "{text}: {error}"),
            }
        }
    });
}
