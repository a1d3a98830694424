//! The sink's columns as Iceberg holds them.
//!
//! | SQL | Iceberg | What does not fit |
//! |---|---|---|
//! | `smallint` | `int` | |
//! | `numeric(p,s)` up to 38 digits | `decimal(p,s)` | |
//! | other `numeric` | `decimal(38,10)` | rounded; NULL if too large or not finite |
//! | `date`, `timestamp`, `timestamptz` | the same | the infinities are NULL |
//! | `interval` | `string` | |
//!
//! Conversion depends on the value alone, so a retraction meets the same fate as its insert.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Builder, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, TimestampMicrosecondType as MicrosType,
};
use frazil_types::{
    Batch, ChangeBatch, Column, Error, Interval, Notice, Numeric, Precision, Result, SqlState,
    SqlType,
};
use iceberg::TableIdent;
use iceberg::spec::{FormatVersion, NestedField, NestedFieldRef, PrimitiveType, Schema, Type};

use crate::table::{Table, misuse};

const WIDE_DIGITS: u8 = 38;
const WIDE_SCALE: i8 = 10;
/// How many values that do not fit are reported by one delivery.
const MAX_MISFITS: usize = 1000;

pub struct Columns {
    input: Vec<Column>,
    /// The SQL type of each column after conversion.
    pub types: Vec<SqlType>,
}

impl Columns {
    pub fn new(input: Vec<Column>, notices: &mut Vec<Notice>) -> Result<Self> {
        if input.is_empty() {
            return Err(Error::unsupported("an Iceberg sink with no columns"));
        }
        let mut names = HashSet::new();
        for Column { name, ty } in &input {
            if !names.insert(name) {
                let message = format!("column \"{name}\" specified more than once");
                return Err(Error::new(SqlState::DuplicateColumn, message));
            }
            if *ty == SqlType::Interval {
                notices.push(Notice(format!(
                    "column \"{name}\" is written as text, since Iceberg has no interval type"
                )));
            } else if is_unbounded_numeric(ty) {
                notices.push(Notice(format!(
                    "column \"{name}\" of type {ty} is written as decimal(38,10), and a value that \
                     does not fit as NULL; cast it to numeric(p,s) to choose otherwise"
                )));
            }
        }
        let types = input.iter().map(|column| converted_type(&column.ty)).collect();
        Ok(Self { input, types })
    }

    pub fn input_types(&self, columns: &[usize]) -> Vec<SqlType> {
        columns.iter().map(|&column| self.input[column].ty.clone()).collect()
    }

    /// The schema of a new table. No field is required, or an identifier: NULL may be in a key.
    pub fn schema(&self) -> Result<Schema> {
        let fields = (1..).zip(self.input.iter().zip(&self.types)).map(|(id, (column, ty))| {
            Arc::new(NestedField::optional(id, &column.name, iceberg_type(ty)))
        });
        Schema::builder().with_fields(fields).build().map_err(misuse)
    }

    /// The table's field for each column, if the sink can write to this table.
    pub fn match_fields(&self, name: &TableIdent, table: &Table) -> Result<Vec<NestedFieldRef>> {
        let metadata = &table.metadata;
        let unsupported = |kind: &str| {
            Error::unsupported(format_args!("writing to Iceberg table \"{name}\", which {kind},"))
        };
        if metadata.format_version() != FormatVersion::V2 {
            let version = metadata.format_version() as u8;
            return Err(unsupported(&format!("has format version {version}")));
        }
        // An older spec counts too: position deletes apply only within their own partition.
        if metadata.partition_specs_iter().any(|spec| !spec.fields().is_empty()) {
            return Err(unsupported("is or was partitioned"));
        }

        let fields = metadata.current_schema().as_struct().fields();
        if let Some(field) = fields.iter().find(|field| field.required) {
            let message =
                format!("column \"{}\" of Iceberg table \"{name}\" is required", field.name);
            return Err(Error::new(SqlState::NotNullViolation, message)
                .with_hint("A sink may write NULL to any column, so make it optional."));
        }
        let match_field = |(column, ty): (&Column, &SqlType)| {
            let subject = format!("column \"{}\" of Iceberg table \"{name}\"", column.name);
            let Some(field) = fields.iter().find(|field| field.name == column.name) else {
                let message = format!("{subject} does not exist");
                return Err(Error::new(SqlState::UndefinedColumn, message));
            };
            let (found, written) = (&field.field_type, iceberg_type(ty));
            if **found != written {
                let message =
                    format!("{subject} is of type {found}, but the sink writes {written}");
                return Err(Error::new(SqlState::DatatypeMismatch, message)
                    .with_hint("Cast the column in the sink's query."));
            }
            Ok(field.clone())
        };
        self.input.iter().zip(&self.types).map(match_field).collect()
    }

    /// The rows as Iceberg holds them. Inserted values that do not fit are added to `misfits`.
    pub fn convert(&self, changes: &ChangeBatch, misfits: &mut Vec<Error>) -> Result<Batch> {
        let convert = |(column, array): (&Column, &ArrayRef)| {
            let mut report = |row: usize, state: SqlState, reason: &str| {
                if changes.weights()[row] > 0 && misfits.len() < MAX_MISFITS {
                    let message =
                        format!("column \"{}\" is NULL in Iceberg: {reason}", column.name);
                    misfits.push(Error::new(state, message));
                }
            };
            match &column.ty {
                SqlType::Int2 => Ok(cast(array, &DataType::Int32)?),
                SqlType::Interval => intervals_to_text(array),
                SqlType::Date => {
                    without_infinities::<Date32Type>(array, [i32::MIN, i32::MAX], report)
                }
                SqlType::Timestamp | SqlType::TimestampTz => {
                    without_infinities::<MicrosType>(array, [i64::MIN, i64::MAX], report)
                }
                ty if is_unbounded_numeric(ty) => numerics_to_decimal(array, &mut report),
                _ => Ok(array.clone()),
            }
        };
        let columns = self.input.iter().zip(changes.rows().columns()).map(convert);
        Ok(Batch::new(columns.collect::<Result<_>>()?, changes.len()))
    }
}

fn is_unbounded_numeric(ty: &SqlType) -> bool {
    matches!(ty, SqlType::Numeric(precision) if precision.and_then(Precision::decimal128).is_none())
}

fn converted_type(ty: &SqlType) -> SqlType {
    match ty {
        SqlType::Int2 => SqlType::Int4,
        SqlType::Interval => SqlType::Text,
        ty if is_unbounded_numeric(ty) => SqlType::Numeric(Some(Precision {
            digits: WIDE_DIGITS.into(),
            scale: WIDE_SCALE.into(),
        })),
        ty => ty.clone(),
    }
}

fn iceberg_type(ty: &SqlType) -> Type {
    Type::Primitive(match ty {
        SqlType::Bool => PrimitiveType::Boolean,
        SqlType::Int2 | SqlType::Int4 => PrimitiveType::Int,
        SqlType::Int8 => PrimitiveType::Long,
        SqlType::Float4 => PrimitiveType::Float,
        SqlType::Float8 => PrimitiveType::Double,
        SqlType::Numeric(precision) => {
            let exact = precision.and_then(Precision::decimal128);
            let (digits, scale) = exact.unwrap_or((WIDE_DIGITS, WIDE_SCALE));
            PrimitiveType::Decimal { precision: digits.into(), scale: scale.unsigned_abs().into() }
        }
        SqlType::Bytea => PrimitiveType::Binary,
        SqlType::Date => PrimitiveType::Date,
        SqlType::Timestamp => PrimitiveType::Timestamp,
        SqlType::TimestampTz => PrimitiveType::Timestamptz,
        _ => PrimitiveType::String,
    })
}

fn without_infinities<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    infinities: [T::Native; 2],
    mut report: impl FnMut(usize, SqlState, &str),
) -> Result<ArrayRef> {
    let values = array.as_primitive::<T>();
    let is_infinite = |value: &T::Native| infinities.contains(value);
    if !values.values().iter().any(is_infinite) {
        return Ok(array.clone());
    }
    for (row, value) in values.iter().enumerate() {
        if value.as_ref().is_some_and(is_infinite) {
            report(row, SqlState::DatetimeFieldOverflow, "its dates and times cannot be infinite");
        }
    }
    let finite = values.unary_opt::<_, T>(|value| Some(value).filter(|value| !is_infinite(value)));
    Ok(Arc::new(finite.with_data_type(array.data_type().clone())))
}

fn numerics_to_decimal(
    array: &ArrayRef,
    report: &mut impl FnMut(usize, SqlState, &str),
) -> Result<ArrayRef> {
    let mut decimals = Decimal128Builder::with_capacity(array.len())
        .with_precision_and_scale(WIDE_DIGITS, WIDE_SCALE)?;
    for (row, cell) in array.as_binary::<i32>().iter().enumerate() {
        let value = cell.map(Numeric::decode).transpose()?;
        let finite = value.as_ref().filter(|value| value.is_finite());
        let decimal = finite.and_then(|value| value.to_decimal128(WIDE_DIGITS, WIDE_SCALE).ok());
        if let (Some(value), None) = (value, decimal) {
            let reason = format!("{:.64} does not fit in decimal(38,10)", value.to_string());
            report(row, SqlState::NumericValueOutOfRange, &reason);
        }
        decimals.append_option(decimal);
    }
    Ok(Arc::new(decimals.finish()))
}

fn intervals_to_text(array: &ArrayRef) -> Result<ArrayRef> {
    let mut texts = StringBuilder::new();
    for cell in array.as_fixed_size_binary() {
        match cell {
            Some(bytes) => {
                write!(texts, "{}", Interval::from_bytes(bytes)?).map_err(Error::internal)?;
                texts.append_value("");
            }
            None => texts.append_null(),
        }
    }
    Ok(Arc::new(texts.finish()))
}
