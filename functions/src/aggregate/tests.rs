//! Retractions, merges and the stored format.

use frazil_types::{Batch, Datum, Failures, Pseudo, SqlState, SqlType, TimeZone};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::{Accumulators, AggregateFunction};

/// One aggregate of one group, fed with rows written as text, with `|` between their values.
struct Group {
    function: AggregateFunction,
    accumulators: Box<dyn Accumulators>,
}

impl Group {
    fn new(function: AggregateFunction) -> Self {
        let mut accumulators = function.accumulators();
        accumulators.resize(2);
        Self { function, accumulators }
    }

    fn of(name: &str, types: &[SqlType], changes: &[(&str, i64)]) -> Self {
        let mut group = Self::new(AggregateFunction::find(name, types).unwrap());
        group.update(changes);
        group
    }

    fn update(&mut self, changes: &[(&str, i64)]) {
        let real = |ty: &SqlType| match ty {
            SqlType::Pseudo(Pseudo::Any) => SqlType::Text,
            ty => ty.clone(),
        };
        let types: &Vec<_> = &self.function.params().iter().map(real).collect();
        let parse = |text, ty| match text {
            "NULL" => Datum::Null,
            text => Datum::parse(text, ty, &TimeZone::utc()).unwrap(),
        };
        let rows = changes.iter().map(|(text, _)| {
            text.split('|').zip(types).map(|(text, ty)| parse(text, ty)).collect()
        });
        let batch = Batch::from_rows(types, rows).unwrap();
        let weights: Vec<_> = changes.iter().map(|(_, weight)| *weight).collect();
        self.accumulators.update(batch.columns(), &vec![1; changes.len()], &weights).unwrap();
    }

    fn saved(&self) -> Vec<u8> {
        let mut saved = Vec::new();
        self.accumulators.save(1, &mut saved);
        saved
    }

    fn merge(&mut self, saved: &[u8]) {
        let followed = [saved, b"next"].concat();
        let mut rest = followed.as_slice();
        self.accumulators.merge(1, &mut rest).unwrap();
        assert_eq!(rest, b"next");
    }

    /// The result as text, or the SQLSTATE of its failure.
    fn result(&self) -> String {
        let mut failures = Failures::collecting();
        let column = self.accumulators.finish(&[0, 1], &mut failures).unwrap();
        if let [(row, error)] = failures.take().as_slice() {
            assert!(*row == 1 && column.is_null(1));
            return error.state.code().into();
        }
        let value = Datum::from_array(&column, 1, &self.function.returns()).unwrap();
        value.to_text(&TimeZone::utc()).unwrap_or("NULL".into())
    }
}

fn samples(ty: Option<&SqlType>) -> Vec<&'static str> {
    let samples = match ty {
        None | Some(SqlType::Bool) => "t;f",
        Some(SqlType::Int2) => "0;1;-7;32767;-32768",
        Some(SqlType::Int4) => "0;1;-7;2147483647;-2147483648",
        Some(SqlType::Int8) => "0;1;-7;9223372036854775807;-9223372036854775808",
        Some(SqlType::Float4) => "0.1;1;-2.5;1e20;-1e20;3e38;1e-45;-0;NaN;Infinity;-Infinity",
        Some(SqlType::Float8) => {
            "0.1;0.2;1;-2.5;19.99;1e20;-1e20;1e-30;1.7e308;5e-324;-0;NaN;Infinity;-Infinity"
        }
        Some(SqlType::Numeric(_)) => {
            "1;2.5;-3.25;0.000;7.1234;1e-45;-1e60;99999999999999999999999999999999999999;NaN;\
             Infinity;-Infinity"
        }
        Some(SqlType::Interval) => {
            "1 day;-3 mons 2 days;01:02:03.5;178000000 years;infinity;-infinity"
        }
        Some(SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz) => {
            "2024-02-29;1969-12-31;infinity;-infinity"
        }
        Some(SqlType::Time) => "00:00;12:30:01.5;24:00",
        Some(SqlType::Oid) => "0;1;4294967295",
        Some(_) => "a;;ab;B;é",
    };
    samples.split(';').chain(["NULL"]).collect()
}

#[test]
fn any_order_of_changes_and_merges_equals_recomputation() {
    for function in AggregateFunction::all().filter(|function| !function.is_holistic()) {
        let values = samples(function.params().first());
        let pairs: Vec<_> =
            values.iter().flat_map(|y| values.iter().map(move |x| format!("{y}|{x}"))).collect();
        let samples: Vec<_> = pairs.iter().map(String::as_str).collect();
        for seed in 0..60 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let mut draw = |most| -> Vec<(&str, i64)> {
                let count = rng.random_range(0..=most);
                (0..count)
                    .map(|_| (*samples.choose(rng).unwrap(), rng.random_range(0..4)))
                    .collect()
            };
            let kept = draw(5);
            let passing = draw(if function.extreme().is_some() { 0 } else { 12 });
            let retractions = passing.iter().map(|&(value, weight)| (value, -weight));
            let mut changes = [kept.clone(), passing.clone(), retractions.collect()].concat();
            changes.shuffle(rng);

            let mut streamed = Group::new(function);
            for chunk in changes.chunks(rng.random_range(1..6)) {
                let mut next = Group::new(function);
                next.update(chunk);
                if rng.random() {
                    next.merge(&streamed.saved());
                    streamed = next;
                } else {
                    streamed.update(chunk);
                }
            }

            let mut recomputed = Group::new(function);
            for (value, weight) in kept {
                recomputed.update(&vec![(value, 1); weight as usize]);
            }
            assert_eq!(streamed.result(), recomputed.result(), "{function}, seed {seed}");
            streamed.accumulators.resize(0);
            assert!(streamed.accumulators.memory_size() <= 3 * size_of::<i64>(), "{function}");
        }
    }
}

#[test]
fn a_sum_of_two_floats_is_their_ieee_sum() {
    let rng = &mut StdRng::seed_from_u64(1);
    for _ in 0..3000 {
        let bits = rng.random::<u64>();
        let a = f64::from_bits(bits);
        let b = f64::from_bits(bits ^ (rng.random::<u64>() >> rng.random_range(0..12)));
        if (a + b).is_finite() {
            let (a_text, b_text) = (format!("{a:e}"), format!("{b:e}"));
            let sum = Group::of("sum", &[SqlType::Float8], &[(&a_text, 1), (&b_text, 1)]).result();
            assert_eq!(sum.parse::<f64>().unwrap(), a + b, "{a:e} + {b:e}");
        }
    }
}

#[test]
fn a_retraction_leaves_no_trace() {
    let after = |ty, kept, passing| {
        Group::of("sum", &[ty], &[(passing, 1), (kept, 1), (passing, -1)]).result()
    };
    assert_eq!(after(SqlType::Float8, "1", "1e20"), "1");
    assert_eq!(after(SqlType::Float8, "5e-324", "1e308"), "5e-324");
    assert_eq!(after(SqlType::Float8, "0.1", "NaN"), "0.1");
    assert_eq!(after(SqlType::Float4, "0.1", "-Infinity"), "0.1");
    assert_eq!(after(SqlType::NUMERIC, "1.5", "0.125"), "1.5");
    assert_eq!(after(SqlType::NUMERIC, "NULL", "2"), "NULL");
    assert_eq!(after(SqlType::Interval, "1 day", "infinity"), "1 day");
}

#[test]
fn overflow_is_reported_by_finish_and_can_be_undone() {
    let mut group = Group::of("sum", &[SqlType::Int4], &[("2147483647", 1 << 40), ("5", 1)]);
    assert_eq!(group.result(), "22003");
    group.update(&[("2147483647", -(1 << 40))]);
    assert_eq!(group.result(), "5");
}

#[test]
fn saved_states_keep_their_bytes() {
    let check = |name, types: &[SqlType], changes: &[(&str, i64)], golden: &str| {
        let group = Group::of(name, types, changes);
        let golden = hex::decode(golden.replace(' ', "")).unwrap();
        assert_eq!(hex::encode(group.saved()), hex::encode(&golden), "{}", group.function);

        for end in 0..golden.len() {
            let cut_short = Group::new(group.function).accumulators.merge(0, &mut &golden[..end]);
            assert_eq!(cut_short.unwrap_err().state, SqlState::DataCorrupted);
        }
        let mut loaded = Group::new(group.function);
        loaded.merge(&golden);
        assert_eq!(loaded.result(), group.result());
    };
    check("count", &[SqlType::Pseudo(Pseudo::Any)], &[("a", 64), ("NULL", 1)], "8001");
    check("bool_or", &[SqlType::Bool], &[("f", 1), ("t", 3)], "02 06");
    check("sum", &[SqlType::Int4], &[("-5", 3)], "06 1d");
    check("sum", &[SqlType::NUMERIC], &[("1.5", 1), ("0.25", 2)], "04 0202 0404 04 00 9003");
    check("sum", &[SqlType::NUMERIC], &[("NaN", 1)], "02 c0b802 02 00 00 00");
    check("sum", &[SqlType::Float8], &[("0.75", 1)], "02 0002 04 00 06");
    let two_to_128 = format!("02 0002 00 02 22 {} 01", "00".repeat(16));
    check("sum", &[SqlType::Float8], &[("3.402823669209385e38", 1)], &two_to_128);
    check("avg", &[SqlType::Interval], &[("1 mon 2 days 3 us", 1)], "02 0002 02 04 06");
    check("var_pop", &[SqlType::Int4], &[("3", 2)], "02 0004 00 00 0c 00 00 24");
    check("max", &[SqlType::Int4], &[("258", 1)], "02 08 02010000");
    check("min", &[SqlType::Text], &[("ab", 1)], "02 04 6162");
    check("min", &[SqlType::Text], &[], "00");
    check("bit_or", &[SqlType::Int2], &[("5", 2)], &format!("04 04 00 04 {}", "00".repeat(13)));
    let pair = "02 0002 00 00 06 00 00 12  02 0002 00 00 02 00 00 02  00 00 06";
    check("corr", &[SqlType::Float8, SqlType::Float8], &[("1|3", 1)], pair);
}
