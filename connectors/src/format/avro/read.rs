//! Spells Avro's binary form as JSON.

use apache_avro::Schema;
use frazil_types::{
    Datum, Interval, Json, MICROS_PER_DAY, Numeric, SqlType, check_date, check_timestamp,
};
use num_bigint::BigInt;
use serde_json::Value;

use super::schema::{MAX_DEPTH, Parsed};
use crate::format::Fault;
use crate::format::json_writer::{separate, write_key, write_value};
use crate::format::zigzag::read_zigzag;

/// Items such as null take no bytes, so a short message could stand for any number of them.
const MAX_JSON_BYTES: usize = 64 << 20;

pub fn as_json(schema: &Parsed, input: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let mut reader = Reader { schema, input, out };
    let read = reader.value(&schema.root, 0).and_then(|()| match reader.input.len() {
        0 => Ok(()),
        left => Err(format!("{left} bytes are left over").into()),
    });
    read.map_err(|fault| match fault {
        Fault::Bad(reason) => format!("invalid Avro: {reason}").into(),
        outage => outage,
    })
}

/// A default is given as its underlying type is, and bytes as the characters with their codes.
pub fn default_as_json(schema: &Schema, default: &Value, out: &mut Vec<u8>) {
    let value = match default {
        Value::Number(number) => number.as_i64().and_then(|count| of_count(schema, count)),
        Value::String(text) => of_bytes(schema, &Vec::from_iter(text.chars().map(|c| c as u8))),
        _ => None,
    };
    match value {
        Some((value, ty)) => write_value(&value, &ty, out),
        None => out.extend(default.to_string().bytes()),
    }
}

struct Reader<'a> {
    schema: &'a Parsed,
    input: &'a [u8],
    out: &'a mut Vec<u8>,
}

impl<'a> Reader<'a> {
    fn value(&mut self, schema: &'a Schema, depth: usize) -> Result<(), Fault> {
        if depth > MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} deep").into());
        } else if self.out.len() > MAX_JSON_BYTES {
            return Err(format!("it stands for more than {} MiB", MAX_JSON_BYTES >> 20).into());
        }
        match self.schema.resolve(schema) {
            Schema::String | Schema::Uuid => Json::write_string(self.string()?, self.out),
            Schema::Enum(symbols) => Json::write_string(self.choice(&symbols.symbols)?, self.out),
            Schema::Union(union) => {
                let chosen = self.choice(union.variants())?;
                self.value(chosen, depth + 1)?;
            }
            Schema::Array(array) => {
                self.blocks(*b"[]", |this| this.value(&array.items, depth + 1))?
            }
            Schema::Map(map) => self.blocks(*b"{}", |this| {
                write_key(this.string()?, this.out);
                this.value(&map.types, depth + 1)
            })?,
            Schema::Record(record) => {
                self.out.push(b'{');
                for field in &record.fields {
                    separate(self.out);
                    write_key(&field.name, self.out);
                    self.value(&field.schema, depth + 1)?;
                }
                self.out.push(b'}');
            }
            scalar => {
                let (value, ty) = self.scalar(scalar)?.ok_or("a value is out of range")?;
                write_value(&value, &ty, self.out);
            }
        }
        Ok(())
    }

    fn scalar(&mut self, schema: &Schema) -> Result<Option<(Datum, SqlType)>, Fault> {
        Ok(match schema {
            Schema::Null => Some((Datum::Null, SqlType::Text)),
            Schema::Boolean => Some((Datum::Bool(self.array()? != [0]), SqlType::Bool)),
            Schema::Float => {
                Some((Datum::Float4(f32::from_le_bytes(self.array()?)), SqlType::Float4))
            }
            Schema::Double => {
                Some((Datum::Float8(f64::from_le_bytes(self.array()?)), SqlType::Float8))
            }
            Schema::Bytes => of_bytes(schema, self.bytes()?),
            Schema::Fixed(fixed) => of_bytes(schema, self.take(fixed.size)?),
            Schema::Duration => of_bytes(schema, self.take(12)?),
            Schema::Decimal(decimal) => match &*decimal.inner {
                Schema::Fixed(fixed) => of_bytes(schema, self.take(fixed.size)?),
                _ => of_bytes(schema, self.bytes()?),
            },
            Schema::BigDecimal => {
                let mut inner = Reader { schema: self.schema, input: self.bytes()?, out: self.out };
                decimal(inner.bytes()?, read_zigzag(&mut inner.input)?)
            }
            Schema::Ref { name } => return Err(format!("its schema lacks type {name}").into()),
            _ => of_count(schema, read_zigzag(&mut self.input)?),
        })
    }

    /// A block with a negative count gives its size too.
    fn blocks(
        &mut self,
        [open, close]: [u8; 2],
        item: impl Fn(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.out.push(open);
        while let count @ (..=-1 | 1..) = read_zigzag(&mut self.input)? {
            if count < 0 {
                read_zigzag(&mut self.input)?;
            }
            for _ in 0..count.unsigned_abs() {
                separate(self.out);
                item(self)?;
            }
        }
        self.out.push(close);
        Ok(())
    }

    fn choice<'t, T>(&mut self, among: &'t [T]) -> Result<&'t T, Fault> {
        let at = usize::try_from(read_zigzag(&mut self.input)?).ok();
        Ok(at.and_then(|at| among.get(at)).ok_or("a union or an enum has no such choice")?)
    }

    fn string(&mut self) -> Result<&'a str, Fault> {
        Ok(str::from_utf8(self.bytes()?).map_err(|_| "a string is not UTF-8")?)
    }

    fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let len = read_zigzag(&mut self.input)?;
        self.take(usize::try_from(len).map_err(|_| "a length is negative")?)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.take(N)?.try_into().unwrap_or([0; N]))
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        Ok(self.input.split_off(..len).ok_or("message ends too soon")?)
    }
}

fn of_count(schema: &Schema, count: i64) -> Option<(Datum, SqlType)> {
    use Schema::*;
    let micros = match schema {
        TimeMillis | TimestampMillis | LocalTimestampMillis => count.checked_mul(1_000)?,
        TimestampNanos | LocalTimestampNanos => count.div_euclid(1_000),
        _ => count,
    };
    Some(match schema {
        Date => (Datum::Date(check_date(count).ok()?), SqlType::Date),
        TimeMillis | TimeMicros if (0..=MICROS_PER_DAY).contains(&micros) => {
            (Datum::Time(micros), SqlType::Time)
        }
        TimestampMillis | TimestampMicros | TimestampNanos => {
            (Datum::TimestampTz(check_timestamp(micros).ok()?), SqlType::TimestampTz)
        }
        LocalTimestampMillis | LocalTimestampMicros | LocalTimestampNanos => {
            (Datum::Timestamp(check_timestamp(micros).ok()?), SqlType::Timestamp)
        }
        Int | Long => (Datum::Int8(count), SqlType::Int8),
        _ => return None,
    })
}

fn of_bytes(schema: &Schema, bytes: &[u8]) -> Option<(Datum, SqlType)> {
    match (schema, bytes.as_chunks().0) {
        (Schema::Bytes | Schema::Fixed(_), _) => Some((Datum::Bytea(bytes.into()), SqlType::Bytea)),
        (Schema::Decimal(of), _) => decimal(bytes, of.scale.try_into().ok()?),
        (Schema::Duration, &[months, days, millis]) => {
            let [months, days, millis] = [months, days, millis].map(u32::from_le_bytes);
            let (months, days) = (months.try_into().ok()?, days.try_into().ok()?);
            let interval = Interval { months, days, micros: i64::from(millis) * 1_000 };
            Some((Datum::Interval(interval), SqlType::Interval))
        }
        _ => None,
    }
}

fn decimal(unscaled: &[u8], scale: i64) -> Option<(Datum, SqlType)> {
    let value = Numeric::from_big(BigInt::from_signed_bytes_be(unscaled), scale.try_into().ok()?);
    Some((Datum::Numeric(value.ok()?), SqlType::NUMERIC))
}
