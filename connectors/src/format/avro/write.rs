//! Rows in Avro's binary form. Columns go to the fields with their names.

use apache_avro::Schema;
use apache_avro::schema::RecordSchema;
use frazil_types::{Column, Datum, Error, Result, SqlState, SqlType, TimeZone};

use super::parse;
use super::schema::Parsed;
use crate::format::encoder::{integer, member, misfit};
use crate::format::schema_registry::{Registered, frame};
use crate::format::text;
use crate::format::zigzag::write_zigzag;

pub struct AvroWriter {
    schema: Parsed,
    frame: Vec<u8>,
}

impl AvroWriter {
    /// Checks that the schema can hold these columns.
    pub fn new(registered: &Registered, columns: &[Column]) -> Result<Self> {
        let schema = parse(registered)?;
        schema.check_record(schema.record()?, columns)?;
        Ok(Self { schema, frame: frame(registered.id) })
    }

    pub fn write(&self, columns: &[Column], row: &[Datum], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self.frame);
        let ty = SqlType::Struct(columns.into());
        self.schema.write(&self.schema.root, &Datum::Struct(row.into()), &ty, out)
    }
}

impl Parsed {
    fn check_record(&self, record: &RecordSchema, columns: &[Column]) -> Result<()> {
        let refusal = |message| Err(Error::new(SqlState::DatatypeMismatch, message));
        for Column { name, ty } in columns {
            match record.fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)) {
                None => {
                    return refusal(format!("Avro record {} has no field \"{name}\"", record.name));
                }
                Some(field) if !self.holds(&field.schema, ty) => {
                    return refusal(format!("Avro field \"{name}\" cannot hold type {ty}"));
                }
                Some(_) => {}
            }
        }
        let is_unmet = |it: &&apache_avro::schema::RecordField| {
            !it.is_nullable() && member(columns, &it.name).is_none()
        };
        match record.fields.iter().find(is_unmet) {
            Some(field) => refusal(format!("Avro field \"{}\" needs a column", field.name)),
            None => Ok(()),
        }
    }

    fn holds(&self, schema: &Schema, ty: &SqlType) -> bool {
        use SqlType::*;
        match (self.resolve(schema), ty.unrounded()) {
            (Schema::Union(union), _) => union.variants().iter().any(|it| self.holds(it, ty)),
            (Schema::Record(record), Struct(fields)) => self.check_record(record, fields).is_ok(),
            (Schema::Array(array), Array(element)) => self.holds(&array.items, element),
            (Schema::Map(map), Map(types)) => self.holds(&map.types, &types[1]),
            (Schema::String, _)
            | (Schema::Boolean, Bool)
            | (Schema::Int | Schema::Long, Int2 | Int4 | Int8)
            | (Schema::Float | Schema::Double, Float4)
            | (Schema::Double, Float8)
            | (Schema::Bytes | Schema::Fixed(_), Bytea)
            | (Schema::Enum(_), Text | Varchar(_))
            | (Schema::Uuid, Uuid)
            | (Schema::Decimal(_), Numeric(_))
            | (Schema::Date, Date)
            | (Schema::TimeMillis | Schema::TimeMicros, Time) => true,
            (schema, Timestamp | TimestampTz) => per_second(schema).is_some(),
            _ => false,
        }
    }

    fn write(&self, schema: &Schema, value: &Datum, ty: &SqlType, out: &mut Vec<u8>) -> Result<()> {
        let unfit = || misfit(value, "Avro");
        let sized = |bytes: &[u8], out: &mut Vec<u8>| {
            write_zigzag(bytes.len() as i64, out);
            out.extend_from_slice(bytes);
        };
        match (self.resolve(schema), value, ty) {
            (Schema::Union(union), ..) => {
                // A string holds anything, so it comes last.
                let branches = union.variants().iter().enumerate().filter(|(_, it)| match value {
                    Datum::Null => **it == Schema::Null,
                    _ => self.holds(it, ty),
                });
                let branch = branches.min_by_key(|(_, it)| **it == Schema::String);
                let (at, branch) = branch.ok_or_else(unfit)?;
                write_zigzag(at as i64, out);
                self.write(branch, value, ty, out)?;
            }
            (Schema::Null, Datum::Null, _) => {}
            (_, Datum::Null, _) => return Err(unfit()),
            (Schema::String | Schema::Uuid, ..) => sized(text(value, ty).as_bytes(), out),
            (Schema::Record(record), Datum::Struct(values), SqlType::Struct(columns)) => {
                for field in &record.fields {
                    let found =
                        member(columns, &field.name).map(|at| (&values[at], &columns[at].ty));
                    let (value, ty) = found.unwrap_or((&Datum::Null, ty));
                    self.write(&field.schema, value, ty, out)?;
                }
            }
            (Schema::Array(of), Datum::Array(array), SqlType::Array(element))
                if array.dimensions.len() < 2 =>
            {
                block(&array.elements, out, |it, out| self.write(&of.items, it, element, out))?
            }
            (Schema::Map(of), Datum::Map(entries), SqlType::Map(types)) => {
                block(entries, out, |(key, value), out| {
                    sized(key.to_text(&TimeZone::utc()).unwrap_or_default().as_bytes(), out);
                    self.write(&of.types, value, &types[1], out)
                })?
            }
            (Schema::Enum(of), Datum::Text(label), _) => {
                let at = of.symbols.iter().position(|symbol| symbol == label).ok_or_else(unfit)?;
                write_zigzag(at as i64, out);
            }
            (Schema::Boolean, Datum::Bool(value), _) => out.push((*value).into()),
            (Schema::Float, Datum::Float4(value), _) => out.extend(value.to_le_bytes()),
            (Schema::Double, Datum::Float4(value), _) => {
                out.extend(f64::from(*value).to_le_bytes())
            }
            (Schema::Double, Datum::Float8(value), _) => out.extend(value.to_le_bytes()),
            (Schema::Bytes, Datum::Bytea(bytes), _) => sized(bytes, out),
            (Schema::Fixed(of), Datum::Bytea(bytes), _) if bytes.len() == of.size => {
                out.extend(bytes)
            }
            (Schema::Decimal(of), Datum::Numeric(number), _) => {
                let (unscaled, _) = number.round(of.scale as i32)?.to_big().ok_or_else(unfit)?;
                if unscaled.magnitude().to_string().len() > of.precision {
                    return Err(unfit());
                }
                let bytes = unscaled.to_signed_bytes_be();
                let Schema::Fixed(fixed) = &*of.inner else {
                    sized(&bytes, out);
                    return Ok(());
                };
                let padding = fixed.size.checked_sub(bytes.len()).ok_or_else(unfit)?;
                let sign = if unscaled < 0.into() { 0xff } else { 0 };
                out.extend(std::iter::repeat_n(sign, padding).chain(bytes));
            }
            (schema, ..) => write_zigzag(count(schema, value).ok_or_else(unfit)?, out),
        }
        Ok(())
    }
}

fn block<T>(
    items: &[T],
    out: &mut Vec<u8>,
    write: impl Fn(&T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    if !items.is_empty() {
        write_zigzag(items.len() as i64, out);
        items.iter().try_for_each(|item| write(item, out))?;
    }
    out.push(0);
    Ok(())
}

fn per_second(timestamp: &Schema) -> Option<i128> {
    match timestamp {
        Schema::TimestampMillis | Schema::LocalTimestampMillis => Some(1_000),
        Schema::TimestampMicros | Schema::LocalTimestampMicros => Some(1_000_000),
        Schema::TimestampNanos | Schema::LocalTimestampNanos => Some(1_000_000_000),
        _ => None,
    }
}

/// The infinities have none.
fn count(schema: &Schema, value: &Datum) -> Option<i64> {
    match (schema, value) {
        (_, Datum::Date(i32::MIN | i32::MAX))
        | (_, Datum::Timestamp(i64::MIN | i64::MAX) | Datum::TimestampTz(i64::MIN | i64::MAX)) => {
            None
        }
        (Schema::Int, _) => integer::<i32>(value).map(i64::from),
        (Schema::Long, _) => integer(value),
        (Schema::Date, Datum::Date(days)) => Some((*days).into()),
        (Schema::TimeMillis, Datum::Time(micros)) => Some(micros / 1_000),
        (Schema::TimeMicros, Datum::Time(micros)) => Some(*micros),
        (_, Datum::Timestamp(micros) | Datum::TimestampTz(micros)) => {
            (i128::from(*micros) * per_second(schema)?).div_euclid(1_000_000).try_into().ok()
        }
        _ => None,
    }
}
