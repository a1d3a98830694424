//! SQL values as Iceberg holds them.
//!
//! | SQL | Iceberg | What does not fit |
//! |---|---|---|
//! | `smallint` | `int` | |
//! | `oid` | `long` | |
//! | `numeric(p,s)` up to 38 digits | `decimal(p,s)` | |
//! | other `numeric` | `decimal(38,10)` | rounded; NULL if too large or not finite |
//! | `date`, `timestamp`, `timestamptz` | the same | the infinities are NULL |
//! | `time` | the same | 24:00 is NULL |
//! | array | `list`, without its bounds | NULL if it has several dimensions |
//! | struct, map | the same | |
//! | `interval`, `json`, `jsonb`, `char(n)`, and others that Iceberg lacks | `string`, as a cast to `text` gives | |
//!
//! An array, struct or map is NULL as a whole if a part of it does not fit. Conversion depends on
//! the value alone, so a retraction meets the same fate as its insert.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Builder};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Time64MicrosecondType, TimestampMicrosecondType as MicrosType,
};
use frazil_types::{
    ArrayValue, Column, ColumnBuilder, Datum, Failures, MICROS_PER_DAY, Numeric, Precision, Result,
    SqlState, SqlType, TimeZone, cast,
};
use iceberg::spec::{ListType, MapType, NestedField, PrimitiveType, StructType, Type};

const WIDE_DIGITS: u8 = 38;
const WIDE_SCALE: i8 = 10;

/// Told of each row that becomes NULL, and why.
pub type Misfit<'a> = &'a mut dyn FnMut(usize, SqlState, &str);

pub fn is_unbounded_numeric(ty: &SqlType) -> bool {
    matches!(ty, SqlType::Numeric(precision) if precision.and_then(Precision::decimal128).is_none())
}

/// The types of an array's elements, a struct's fields, or a map's keys and values.
pub fn part_types(ty: &SqlType) -> Vec<&SqlType> {
    match ty {
        SqlType::Struct(fields) => fields.iter().map(|field| &field.ty).collect(),
        SqlType::Map(types) => types.iter().collect(),
        _ => ty.element().into_iter().collect(),
    }
}

/// The type that [`convert`] gives.
pub fn converted_type(ty: &SqlType) -> SqlType {
    use SqlType::*;
    match ty {
        Int2 => Int4,
        Oid => Int8,
        Rounded(ty, _) => converted_type(ty),
        ty if is_unbounded_numeric(ty) => {
            Numeric(Some(Precision { digits: WIDE_DIGITS.into(), scale: WIDE_SCALE.into() }))
        }
        Bool | Int4 | Int8 | Float4 | Float8 | Numeric(_) | Bytea | Date | Time | Timestamp
        | TimestampTz | Uuid => ty.clone(),
        Array(element) => SqlType::array_of(converted_type(element)),
        Struct(fields) => {
            Struct(fields.iter().map(|f| Column::new(&f.name, converted_type(&f.ty))).collect())
        }
        Map(types) => SqlType::map_of(converted_type(&types[0]), converted_type(&types[1])),
        _ => Text,
    }
}

/// The Iceberg type of a converted one. The fields within it take the ids after `last_id`.
pub fn iceberg_type(ty: &SqlType, last_id: &mut i32) -> Type {
    let mut part = |ty| {
        *last_id += 1;
        (*last_id, iceberg_type(ty, last_id))
    };
    Type::Primitive(match ty {
        SqlType::Array(element) => {
            let (id, element) = part(element);
            return Type::List(ListType::new(NestedField::list_element(id, element, false).into()));
        }
        SqlType::Struct(fields) => {
            let fields = fields.iter().map(|field| {
                let (id, ty) = part(&field.ty);
                NestedField::optional(id, &field.name, ty).into()
            });
            return Type::Struct(StructType::new(fields.collect()));
        }
        SqlType::Map(types) => {
            let ((key_id, key), (value_id, value)) = (part(&types[0]), part(&types[1]));
            let key = NestedField::map_key_element(key_id, key);
            let value = NestedField::map_value_element(value_id, value, false);
            return Type::Map(MapType::new(key.into(), value.into()));
        }
        SqlType::Bool => PrimitiveType::Boolean,
        SqlType::Int4 => PrimitiveType::Int,
        SqlType::Int8 => PrimitiveType::Long,
        SqlType::Float4 => PrimitiveType::Float,
        SqlType::Float8 => PrimitiveType::Double,
        SqlType::Numeric(Some(Precision { digits, scale })) => PrimitiveType::Decimal {
            precision: (*digits).into(),
            scale: scale.unsigned_abs().into(),
        },
        SqlType::Bytea => PrimitiveType::Binary,
        SqlType::Date => PrimitiveType::Date,
        SqlType::Time => PrimitiveType::Time,
        SqlType::Timestamp => PrimitiveType::Timestamp,
        SqlType::TimestampTz => PrimitiveType::Timestamptz,
        SqlType::Uuid => PrimitiveType::Uuid,
        _ => PrimitiveType::String,
    })
}

pub fn convert(array: &ArrayRef, ty: &SqlType, misfit: Misfit<'_>) -> Result<ArrayRef> {
    let infinite = "its dates and times cannot be infinite";
    match ty.unrounded() {
        SqlType::Date => Ok(without::<Date32Type>(array, &[i32::MIN, i32::MAX], infinite, misfit)),
        SqlType::Timestamp | SqlType::TimestampTz => {
            Ok(without::<MicrosType>(array, &[i64::MIN, i64::MAX], infinite, misfit))
        }
        SqlType::Time => {
            let reason = "its times of day end before 24:00";
            Ok(without::<Time64MicrosecondType>(array, &[MICROS_PER_DAY], reason, misfit))
        }
        ty if is_unbounded_numeric(ty) => numerics_to_decimal(array, misfit),
        SqlType::Array(_) | SqlType::Struct(_) | SqlType::Map(_) => {
            convert_nested(array, ty, misfit)
        }
        _ => cast(array, ty, &converted_type(ty), true, &TimeZone::utc(), &mut Failures::raising()),
    }
}

fn without<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    excluded: &[T::Native],
    reason: &str,
    misfit: Misfit<'_>,
) -> ArrayRef {
    let values = array.as_primitive::<T>();
    let is_excluded = |value: &T::Native| excluded.contains(value);
    if !values.values().iter().any(is_excluded) {
        return array.clone();
    }
    for (row, value) in values.iter().enumerate() {
        if value.as_ref().is_some_and(is_excluded) {
            misfit(row, SqlState::DatetimeFieldOverflow, reason);
        }
    }
    let kept = values.unary_opt::<_, T>(|value| Some(value).filter(|value| !is_excluded(value)));
    Arc::new(kept.with_data_type(array.data_type().clone()))
}

fn numerics_to_decimal(array: &ArrayRef, misfit: Misfit<'_>) -> Result<ArrayRef> {
    let mut decimals = Decimal128Builder::with_capacity(array.len())
        .with_precision_and_scale(WIDE_DIGITS, WIDE_SCALE)?;
    for (row, cell) in array.as_binary::<i32>().iter().enumerate() {
        let value = cell.map(Numeric::decode).transpose()?;
        let finite = value.as_ref().filter(|value| value.is_finite());
        let decimal = finite.and_then(|value| value.to_decimal128(WIDE_DIGITS, WIDE_SCALE).ok());
        if let (Some(value), None) = (value, decimal) {
            let reason = format!("{:.64} does not fit in decimal(38,10)", value.to_string());
            misfit(row, SqlState::NumericValueOutOfRange, &reason);
        }
        decimals.append_option(decimal);
    }
    Ok(Arc::new(decimals.finish()))
}

/// Gathers each kind of part from all the rows into a column, converts that, and puts them back.
fn convert_nested(array: &ArrayRef, ty: &SqlType, misfit: Misfit<'_>) -> Result<ArrayRef> {
    let values = (0..array.len()).map(|row| Datum::from_array(array, row, ty));
    let mut values: Vec<_> = values.collect::<Result<_>>()?;
    let mut fits = vec![true; values.len()];
    for (index, part_type) in part_types(ty).into_iter().enumerate() {
        let (mut parts, mut column) = (Vec::new(), ColumnBuilder::new(part_type, values.len()));
        for (row, value) in values.iter_mut().enumerate() {
            parts.extend(parts_of(value, index).into_iter().map(|part| (row, part)));
        }
        parts.iter().try_for_each(|(_, part)| column.push(part))?;
        let column = convert(&column.finish(), part_type, &mut |part, state, reason| {
            let row = parts[part].0;
            if std::mem::take(&mut fits[row]) {
                misfit(row, state, reason);
            }
        })?;
        let converted = converted_type(part_type);
        for (at, (_, part)) in parts.into_iter().enumerate() {
            *part = Datum::from_array(&column, at, &converted)?;
        }
    }

    let converted = converted_type(ty);
    let mut column = ColumnBuilder::new(&converted, values.len());
    for (row, value) in values.into_iter().enumerate() {
        let mut refuse = |reason| {
            misfit(row, SqlState::DataException, reason);
            Datum::Null
        };
        column.push(&match (value, &converted) {
            _ if !fits[row] => Datum::Null,
            (Datum::Array(array), _) if array.dimensions.len() > 1 => {
                refuse("its lists have one dimension")
            }
            (Datum::Array(array), _) => ArrayValue::list(array.elements).into(),
            (Datum::Map(entries), SqlType::Map(types)) => Datum::map(entries, &types[0])
                .unwrap_or_else(|_| refuse("two keys of the map are the same there")),
            (value, _) => value,
        })?;
    }
    Ok(column.finish())
}

/// The parts of a value whose type is at `index` of [`part_types`].
fn parts_of(value: &mut Datum, index: usize) -> Vec<&mut Datum> {
    match value {
        Datum::Array(array) => array.elements.iter_mut().collect(),
        Datum::Struct(fields) => fields.get_mut(index).into_iter().collect(),
        Datum::Map(entries) => {
            entries.iter_mut().map(|(key, value)| if index == 0 { key } else { value }).collect()
        }
        _ => Vec::new(),
    }
}
