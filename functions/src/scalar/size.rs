//! Sizes in bytes, as people write them: `10 kB` is 10,240.

use frazil_types::{Numeric, Result};

use super::kernel::functions;
use super::{Tables, invalid_parameter};
use crate::value::Text;

pub(super) static TABLES: Tables = &[functions! {
    "pg_size_pretty"(bytes: i64) -> Result<Text> = Ok(&pretty(bytes.into())?);
    "pg_size_pretty"(bytes: Numeric) -> Result<Text> = Ok(&pretty(bytes)?);
    "pg_size_bytes"(size: Text) -> Result<i64> = parse(size);
}];

const UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];

/// In the first unit that needs fewer than 10,240 of itself.
fn pretty(bytes: Numeric) -> Result<String> {
    let (mut size, mut unit) = (bytes.clone(), 0);
    while unit + 1 < UNITS.len() && size.abs().compare(&10_240_i64.into()).is_ge() {
        unit += 1;
        let halves = bytes.div_trunc(&(1_i64 << (10 * unit - 1)).into())?;
        size = halves.mul(&Numeric::from_decimal(5, 1))?.round(0)?;
    }
    Ok(format!("{size} {}", UNITS[unit]))
}

fn parse(size: &str) -> Result<i64> {
    let invalid = || invalid_parameter(format!("invalid size: \"{size}\""));
    let number = size.trim_end().trim_end_matches(char::is_alphabetic);
    let unit = match size[number.len()..].trim_end() {
        "" | "b" | "B" => 0,
        name => UNITS
            .iter()
            .position(|unit| unit.eq_ignore_ascii_case(name))
            .ok_or_else(|| invalid().with_detail(format!("Invalid size unit: \"{name}\".")))?,
    };
    let number = Numeric::parse(number).map_err(|_| invalid())?;
    number.mul(&(1_i64 << (10 * unit)).into())?.to_i64()
}
