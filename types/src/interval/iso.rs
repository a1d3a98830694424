//! Reads ISO 8601 durations: with designators (`P1Y2M3DT4H5M6S`), or laid out like a timestamp
//! (`P0001-02-03T04:05:06`, `P00010203T040506`). Any number may have a sign and a fraction.

use super::sum::{Sum, Unit};
use crate::datetime::tokens::Fault;

/// How the part before the `T`, or the one after it, is written.
struct Part {
    designators: &'static [(char, Unit)],
    /// The fields of the layout like a timestamp, what stands between them, and their digits
    /// when nothing does.
    fields: [Unit; 3],
    separator: char,
    packed_length: usize,
}

const DATE: Part = Part {
    designators: &[('Y', Unit::Year), ('M', Unit::Month), ('W', Unit::Week), ('D', Unit::Day)],
    fields: [Unit::Year, Unit::Month, Unit::Day],
    separator: '-',
    packed_length: 8,
};

const TIME: Part = Part {
    designators: &[('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)],
    fields: [Unit::Hour, Unit::Minute, Unit::Second],
    separator: ':',
    packed_length: 6,
};

/// `text` is what follows the `P`.
pub(super) fn read(text: &str) -> Result<Sum, Fault> {
    if text.is_empty() {
        return Err(Fault::Syntax);
    }
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let mut sum = Sum::default();
    DATE.read(date, &mut sum)?;
    TIME.read(time, &mut sum)?;
    Ok(sum)
}

impl Part {
    fn read(&self, mut text: &str, sum: &mut Sum) -> Result<(), Fault> {
        if text.ends_with(|last: char| !last.is_ascii_alphabetic()) {
            return self.read_fields(text, sum);
        }
        while !text.is_empty() {
            let (value, rest) = leading_value(text)?;
            let designator = self.designators.iter().find(|(letter, _)| rest.starts_with(*letter));
            sum.add(value as i128, value.fract(), designator.ok_or(Fault::Syntax)?.1)?;
            text = &rest[1..];
        }
        Ok(())
    }

    fn read_fields(&self, mut text: &str, sum: &mut Sum) -> Result<(), Fault> {
        let digits = text.trim_start_matches('-').bytes().take_while(u8::is_ascii_digit).count();
        if let (value, "") = leading_value(text)?
            && digits == self.packed_length
        {
            let ([high, middle, low], whole) = (self.fields, value as i128);
            sum.add(whole / 10_000, 0.0, high)?;
            sum.add(whole / 100 % 100, 0.0, middle)?;
            return sum.add(whole % 100, value.fract(), low);
        }
        for unit in self.fields {
            let (value, rest) = leading_value(text)?;
            sum.add(value as i128, value.fract(), unit)?;
            if rest.is_empty() {
                return Ok(());
            }
            text = rest.strip_prefix(self.separator).ok_or(Fault::Syntax)?;
        }
        Err(Fault::Syntax)
    }
}

/// A decimal number, small enough for a float to hold its whole part exactly, and the rest.
fn leading_value(text: &str) -> Result<(f64, &str), Fault> {
    let mut previous = b'e';
    let length = text.bytes().take_while(|&byte| {
        let may_have_sign = std::mem::replace(&mut previous, byte).eq_ignore_ascii_case(&b'e');
        matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E') || (byte == b'-' && may_have_sign)
    });
    let (number, rest) = text.split_at(length.count());
    let value: f64 = number.parse().map_err(|_| Fault::Syntax)?;
    if value.abs() > 1e15 { Err(Fault::FieldOverflow) } else { Ok((value, rest)) }
}
