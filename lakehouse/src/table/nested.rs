//! Between Frazil's arrays, structs and maps, which are one encoded value a cell, and Arrow's nested
//! arrays, which Parquet takes. The cells hold only types that Iceberg has, so the Arrow type of a
//! part tells its SQL type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use frazil_types::{ArrayValue, ColumnBuilder, Datum, Error, Precision, Result, SqlType};

/// A column of cells as a nested array of type `ty`.
pub fn from_cells(cells: &ArrayRef, ty: &DataType) -> Result<ArrayRef> {
    let values = cells.as_binary::<i32>().iter();
    let values = values.map(|cell| cell.map_or(Ok(Datum::Null), Datum::decode_cell));
    build(values.collect::<Result<_>>()?, ty)
}

fn build(values: Vec<Datum>, ty: &DataType) -> Result<ArrayRef> {
    let nulls = Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
    Ok(match ty {
        DataType::List(element) => {
            let (offsets, elements) = flatten(values, |value| match value {
                Datum::Array(array) => array.elements,
                _ => Vec::new(),
            });
            let elements = build(elements, element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), offsets, elements, nulls)?)
        }
        DataType::Map(entry, sorted) => {
            let pair = |(key, value)| Datum::Struct(vec![key, value]);
            let (offsets, entries) = flatten(values, |value| match value {
                Datum::Map(entries) => entries.into_iter().map(pair).collect(),
                _ => Vec::new(),
            });
            let entries = build(entries, entry.data_type())?.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?)
        }
        DataType::Struct(fields) => {
            let rows = values.into_iter().map(|value| match value {
                Datum::Struct(fields) => fields.into_iter(),
                _ => Vec::new().into_iter(),
            });
            let mut rows: Vec<_> = rows.collect();
            let column = |field: &Arc<Field>| {
                let values = rows.iter_mut().map(|row| row.next().unwrap_or(Datum::Null));
                build(values.collect(), field.data_type())
            };
            let columns = fields.iter().map(column).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?)
        }
        _ => {
            let mut column = ColumnBuilder::new(&sql_type(ty)?, values.len());
            values.iter().try_for_each(|value| column.push(value))?;
            cast(&column.finish(), ty)?
        }
    })
}

/// Every part takes a byte of its cell, so their number fits the offsets as the cells' size does.
fn flatten(
    values: Vec<Datum>,
    parts: impl Fn(Datum) -> Vec<Datum>,
) -> (OffsetBuffer<i32>, Vec<Datum>) {
    let parts: Vec<_> = values.into_iter().map(parts).collect();
    (OffsetBuffer::from_lengths(parts.iter().map(Vec::len)), parts.into_iter().flatten().collect())
}

/// A nested array as a column of cells.
pub fn to_cells(array: &dyn Array) -> Result<ArrayRef> {
    let (mut cells, mut cell) = (BinaryBuilder::new(), Vec::new());
    for value in read(array)? {
        cell.clear();
        value.encode_cell(&mut cell);
        cells.append_option((!value.is_null()).then_some(&cell));
    }
    Ok(Arc::new(cells.finish()))
}

fn read(array: &dyn Array) -> Result<Vec<Datum>> {
    let rows = 0..array.len();
    let values: Vec<Datum> = match array.data_type() {
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let lists = split(read(list.values())?, list.offsets());
            lists.map(|elements| ArrayValue::list(elements).into()).collect()
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let entries = read(map.keys())?.into_iter().zip(read(map.values())?);
            split(entries, map.offsets()).map(Datum::Map).collect()
        }
        DataType::Struct(_) => {
            let columns = array.as_struct().columns().iter();
            let columns = columns.map(|column| read(column).map(Vec::into_iter));
            let mut columns: Vec<_> = columns.collect::<Result<_>>()?;
            rows.map(|_| Datum::Struct(columns.iter_mut().flat_map(|c| c.next()).collect()))
                .collect()
        }
        other => {
            let ty = sql_type(other)?;
            let column = cast(array, &ty.arrow_type())?;
            return rows.map(|row| Datum::from_array(&column, row, &ty)).collect();
        }
    };
    let masked = |(row, value)| if array.is_null(row) { Datum::Null } else { value };
    Ok(values.into_iter().enumerate().map(masked).collect())
}

fn split<T>(
    parts: impl IntoIterator<Item = T>,
    offsets: &OffsetBuffer<i32>,
) -> impl Iterator<Item = Vec<T>> {
    let mut parts = parts.into_iter().skip(offsets[0] as usize);
    offsets.lengths().map(move |len| parts.by_ref().take(len).collect())
}

fn sql_type(ty: &DataType) -> Result<SqlType> {
    Ok(match *ty {
        DataType::Boolean => SqlType::Bool,
        DataType::Int8 | DataType::Int16 | DataType::Int32 => SqlType::Int4,
        DataType::Int64 => SqlType::Int8,
        DataType::Float32 => SqlType::Float4,
        DataType::Float64 => SqlType::Float8,
        DataType::Decimal128(digits, scale) => {
            SqlType::Numeric(Some(Precision { digits: digits.into(), scale: scale.into() }))
        }
        DataType::Utf8 => SqlType::Text,
        DataType::Binary | DataType::LargeBinary => SqlType::Bytea,
        DataType::Date32 => SqlType::Date,
        DataType::Time64(_) => SqlType::Time,
        DataType::Timestamp(_, None) => SqlType::Timestamp,
        DataType::Timestamp(_, Some(_)) => SqlType::TimestampTz,
        DataType::FixedSizeBinary(16) => SqlType::Uuid,
        _ => return Err(Error::unsupported(format_args!("{ty} within an Iceberg column"))),
    })
}
