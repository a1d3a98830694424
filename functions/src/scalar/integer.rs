//! `smallint`, `integer` and `bigint`. A result has the wider operand's type, and never wraps.

use frazil_types::{Error, Result};
use num_integer::{gcd, lcm};
use num_traits::{PrimInt, Signed};

use super::Tables;
use super::kernel::functions;
use crate::value::{Input, Text};

macro_rules! arithmetic {
    ($left:ty, $right:ty => $wider:ty) => {
        functions! {
            "+"(a: $left, b: $right) -> Result<$wider> = checked(<$wider>::checked_add, a, b);
            "-"(a: $left, b: $right) -> Result<$wider> = checked(<$wider>::checked_sub, a, b);
            "*"(a: $left, b: $right) -> Result<$wider> = checked(<$wider>::checked_mul, a, b);
            "/"(a: $left, b: $right) -> Result<$wider> =
                checked(<$wider>::checked_div, a, divisor(b)?);
        }
    };
}

macro_rules! of_one_width {
    ($int:ty, shifted_as $shifted:ty) => {
        functions! {
            "%" | "mod"(a: $int, b: $int) -> Result<$int> = divisor(b).map(|b| a.wrapping_rem(b));
            "+"(a: $int) -> $int = a;
            "-"(a: $int) -> Result<$int> = a.checked_neg().ok_or_else(<$int>::out_of_range);
            "@" | "abs"(a: $int) -> Result<$int> = a.checked_abs().ok_or_else(<$int>::out_of_range);
            "&"(a: $int, b: $int) -> $int = a & b;
            "|"(a: $int, b: $int) -> $int = a | b;
            "#"(a: $int, b: $int) -> $int = a ^ b;
            "~"(a: $int) -> $int = !a;
            // As in C, a shift counts modulo the width, and a smallint is widened first.
            "<<"(a: $int, by: i32) -> $int = (a as $shifted).wrapping_shl(by as u32) as $int;
            ">>"(a: $int, by: i32) -> $int = (a as $shifted).wrapping_shr(by as u32) as $int;
        }
    };
}

macro_rules! of_wide_types {
    ($int:ty) => {
        functions! {
            "gcd"(a: $int, b: $int) -> Result<$int> = <$int>::narrow(gcd(a.into(), b.into()));
            "lcm"(a: $int, b: $int) -> Result<$int> = <$int>::narrow(lcm(a.into(), b.into()));
            "to_hex"(a: $int) -> Text = &format!("{a:x}");
            "to_oct"(a: $int) -> Text = &format!("{a:o}");
            "to_bin"(a: $int) -> Text = &format!("{a:b}");
        }
    };
}

pub(super) static TABLES: Tables = &[
    arithmetic!(i16, i16 => i16),
    arithmetic!(i16, i32 => i32),
    arithmetic!(i16, i64 => i64),
    arithmetic!(i32, i16 => i32),
    arithmetic!(i32, i32 => i32),
    arithmetic!(i32, i64 => i64),
    arithmetic!(i64, i16 => i64),
    arithmetic!(i64, i32 => i64),
    arithmetic!(i64, i64 => i64),
    of_one_width!(i16, shifted_as i32),
    of_one_width!(i32, shifted_as i32),
    of_one_width!(i64, shifted_as i64),
    of_wide_types!(i32),
    of_wide_types!(i64),
];

pub(crate) trait Integer: PrimInt + Signed + Input {
    #[cold]
    fn out_of_range() -> Error {
        Error::out_of_range(&Self::TYPE)
    }

    fn narrow(value: i128) -> Result<Self> {
        num_traits::cast(value).ok_or_else(Self::out_of_range)
    }
}

impl<T: PrimInt + Signed + Input> Integer for T {}

#[inline]
fn checked<T: Integer>(
    operator: impl Fn(T, T) -> Option<T>,
    a: impl Into<T>,
    b: impl Into<T>,
) -> Result<T> {
    operator(a.into(), b.into()).ok_or_else(T::out_of_range)
}

#[inline]
fn divisor<T: Integer>(value: T) -> Result<T> {
    if value.is_zero() { Err(Error::division_by_zero()) } else { Ok(value) }
}
