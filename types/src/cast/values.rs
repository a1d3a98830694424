//! Casts that go a value at a time: those of arrays, structs, maps, JSON, oids and times of day.

use arrow::array::{Array, ArrayRef};

use crate::string::{internal_char, internal_char_byte};
use crate::{
    ArrayValue, ColumnBuilder, Datum, Error, Failures, Interval, Json, MICROS_PER_DAY, Result,
    SqlState, SqlType, TimeZone,
};

/// A column of type `to`, from what `convert` gives for each row of `source` that is not NULL.
pub(super) fn to_values(
    source: &dyn Array,
    to: &SqlType,
    failures: &mut Failures,
    mut convert: impl FnMut(usize) -> Result<Datum>,
) -> Result<ArrayRef> {
    let mut column = ColumnBuilder::new(to, source.len());
    for row in 0..source.len() {
        let value = if source.is_null(row) { Ok(Datum::Null) } else { convert(row) };
        if let Err(error) = value.and_then(|value| column.push(&value)) {
            failures.fail(row, error)?;
            column.push(&Datum::Null)?;
        }
    }
    Ok(column.finish())
}

pub(super) struct Caster<'a> {
    pub explicit: bool,
    pub zone: &'a TimeZone,
}

impl Caster<'_> {
    /// Casts a value that is not NULL.
    pub fn convert(&self, value: Datum, from: &SqlType, to: &SqlType) -> Result<Datum> {
        Ok(match (value, to) {
            (Datum::Array(array), _) => {
                let elements = self.all(array.elements, from.part(0), to.part(0))?;
                ArrayValue { dimensions: array.dimensions, elements }.into()
            }
            (Datum::Struct(fields), _) => {
                let cast = |(i, field)| self.one(field, from.part(i), to.part(i));
                Datum::Struct(fields.into_iter().enumerate().map(cast).collect::<Result<_>>()?)
            }
            (Datum::Map(entries), _) => {
                let (keys, values) = entries.into_iter().unzip();
                let keys = self.all(keys, from.part(0), to.part(0))?;
                let values = self.all(values, from.part(1), to.part(1))?;
                Datum::map(keys.into_iter().zip(values).collect(), to.part(0))?
            }
            (Datum::Text(json), SqlType::Jsonb) => Datum::Jsonb(Json::parse(&json)?),
            (Datum::Jsonb(json), _) => self.read_jsonb(json, to)?,
            (Datum::Text(text), SqlType::Int4) => {
                Datum::Int4(internal_char_byte(&text).cast_signed().into())
            }
            (Datum::Int4(code), SqlType::InternalChar) => {
                let code = i8::try_from(code).map_err(|_| Error::out_of_range(to))?;
                Datum::Text(internal_char(code.cast_unsigned()))
            }
            (Datum::Int2(oid), _) => from_oid(i32::from(oid).cast_unsigned(), to),
            (Datum::Int4(oid), _) => from_oid(oid.cast_unsigned(), to),
            (Datum::Int8(oid), _) => {
                let error = |_| Error::new(SqlState::NumericValueOutOfRange, "OID out of range");
                from_oid(oid.try_into().map_err(error)?, to)
            }
            (Datum::Oid(oid) | Datum::Reg(oid, _), _) => from_oid(oid, to),
            (Datum::Time(micros), _) => Datum::Interval(Interval { months: 0, days: 0, micros }),
            (Datum::Interval(interval), _) if !interval.is_finite() => {
                let message = "cannot convert infinite interval to time";
                return Err(Error::new(SqlState::DatetimeFieldOverflow, message));
            }
            (
                Datum::Timestamp(i64::MIN | i64::MAX) | Datum::TimestampTz(i64::MIN | i64::MAX),
                _,
            ) => Datum::Null,
            (Datum::Timestamp(micros) | Datum::Interval(Interval { micros, .. }), _) => {
                Datum::Time(micros.rem_euclid(MICROS_PER_DAY))
            }
            (Datum::TimestampTz(micros), _) => {
                Datum::Time(self.zone.to_local(micros)?.rem_euclid(MICROS_PER_DAY))
            }
            _ => return Err(Error::internal(format_args!("no cast from {from} to {to}"))),
        })
    }

    fn read_jsonb(&self, json: Json, to: &SqlType) -> Result<Datum> {
        let kind = match json {
            _ if *to == SqlType::Json => return Ok(Datum::Text(json.to_string())),
            Json::Null => return Ok(Datum::Null),
            Json::Bool(value) if *to == SqlType::Bool => return Ok(Datum::Bool(value)),
            Json::Number(value) if *to != SqlType::Bool => {
                return self.one(Datum::Numeric(value), &SqlType::NUMERIC, to);
            }
            Json::Bool(_) => "boolean",
            Json::Number(_) => "numeric",
            Json::String(_) => "string",
            Json::Array(_) => "array",
            Json::Object(_) => "object",
        };
        let message = format!("cannot cast jsonb {kind} to type {}", to.base());
        Err(Error::new(SqlState::InvalidParameterValue, message))
    }

    pub fn one(&self, value: Datum, from: &SqlType, to: &SqlType) -> Result<Datum> {
        Ok(self.all(vec![value], from, to)?.pop().unwrap_or(Datum::Null))
    }

    /// Casts the parts of one value, as a column.
    fn all(&self, values: Vec<Datum>, from: &SqlType, to: &SqlType) -> Result<Vec<Datum>> {
        if from == to {
            return Ok(values);
        }
        let mut column = ColumnBuilder::new(from, values.len());
        values.iter().try_for_each(|value| column.push(value))?;
        let failures = &mut Failures::raising();
        let column = super::cast(&column.finish(), from, to, self.explicit, self.zone, failures)?;
        (0..values.len()).map(|row| Datum::from_array(&column, row, to)).collect()
    }
}

fn from_oid(oid: u32, to: &SqlType) -> Datum {
    match to {
        SqlType::Int4 => Datum::Int4(oid.cast_signed()),
        SqlType::Int8 => Datum::Int8(oid.into()),
        SqlType::Oid => Datum::Oid(oid),
        _ => Datum::unnamed(oid),
    }
}
