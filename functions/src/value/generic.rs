//! Markers whose values are read and written as a [`Datum`]: those of pseudo-types, which stand for
//! whatever type a call gives them, and those of values that have parts.

use std::marker::PhantomData;

use arrow::array::ArrayRef;
use frazil_types::{
    ArrayValue, ColumnBuilder, Datum, Error, Json, Pseudo, RegKind, Result, SqlType,
};

use super::{Builder, Name, Oid, Output, Text};
use crate::parameter::{Arguments, Parameter};

/// An array whose elements have the type of the marker `T`.
pub(crate) struct ArrayOf<T>(PhantomData<T>);

/// Reads an argument's rows. A constant is decoded only once.
pub(crate) struct DatumReader<'a> {
    array: &'a ArrayRef,
    ty: &'a SqlType,
    constant: Option<Datum>,
}

impl<'a> DatumReader<'a> {
    fn new(args: Arguments<'a>) -> Result<Self> {
        let (operand, ty) = args.first()?;
        let constant = operand.constant.then(|| Datum::from_array(&operand.array, 0, ty));
        Ok(Self { array: &operand.array, ty, constant: constant.transpose()? })
    }

    fn get(&self, row: usize) -> Result<Datum> {
        match &self.constant {
            Some(value) => Ok(value.clone()),
            None => Datum::from_array(self.array, row, self.ty),
        }
    }
}

/// A column that cannot be built fails as a whole, so that no row's fate depends on the others.
pub(crate) struct DatumBuilder {
    column: ColumnBuilder,
    outcome: Result<()>,
}

impl DatumBuilder {
    fn push(&mut self, value: &Datum) {
        if self.outcome.is_ok() {
            self.outcome = self.column.push(value);
        }
    }
}

impl Builder for DatumBuilder {
    fn push_null(&mut self) {
        self.push(&Datum::Null);
    }

    fn into_array(mut self) -> Result<ArrayRef> {
        self.outcome.map(|()| self.column.finish())
    }
}

macro_rules! datums {
    ($($value:ty { $pattern:pat => $read:expr, $from:pat => $write:expr } for
        $($marker:ty: $sql:expr),+;)*) => {$($(
        impl Parameter for $marker {
            const TYPE: SqlType = $sql;
            type Reader<'a> = DatumReader<'a>;
            type Value<'a> = $value;

            fn reader(args: Arguments<'_>) -> Result<DatumReader<'_>> {
                DatumReader::new(args)
            }

            fn get<'a>(reader: &Self::Reader<'a>, row: usize) -> Result<Self::Value<'a>> {
                match Some(reader.get(row)?) {
                    Some($pattern) => Ok($read),
                    _ => Err(Error::internal(format!("an argument of type {}", reader.ty))),
                }
            }
        }

        impl Output for $marker {
            const TYPE: SqlType = $sql;
            type Builder = DatumBuilder;
            type Value<'a> = $value;

            fn builder(rows: usize) -> DatumBuilder {
                Self::typed_builder(&$sql, rows)
            }

            fn typed_builder(ty: &SqlType, rows: usize) -> DatumBuilder {
                DatumBuilder { column: ColumnBuilder::new(ty, rows), outcome: Ok(()) }
            }

            fn push(builder: &mut DatumBuilder, $from: $value) -> Result<()> {
                builder.push(&$write);
                Ok(())
            }
        }
    )+)*};
}

markers!(Any, AnyElement, AnyCompatible, AnyArray, AnyCompatibleArray);
markers!(AnyMap, MapKey, MapValue, Record, Jsonb, Uuid, RegClass);

datums! {
    Datum { value => value, value => value } for
        Any: SqlType::Pseudo(Pseudo::Any),
        AnyElement: SqlType::Pseudo(Pseudo::AnyElement),
        AnyCompatible: SqlType::Pseudo(Pseudo::AnyCompatible),
        MapKey: SqlType::Pseudo(Pseudo::MapKey),
        MapValue: SqlType::Pseudo(Pseudo::MapValue);
    ArrayValue { Datum::Array(array) => *array, array => Datum::Array(Box::new(array)) } for
        AnyArray: SqlType::Pseudo(Pseudo::AnyArray),
        AnyCompatibleArray: SqlType::Pseudo(Pseudo::AnyCompatibleArray),
        ArrayOf<i16>: SqlType::INT2_ARRAY,
        ArrayOf<i32>: SqlType::INT4_ARRAY,
        ArrayOf<f64>: SqlType::FLOAT8_ARRAY,
        ArrayOf<Oid>: SqlType::OID_ARRAY,
        ArrayOf<Name>: SqlType::NAME_ARRAY,
        ArrayOf<Text>: SqlType::TEXT_ARRAY;
    Vec<(Datum, Datum)> { Datum::Map(entries) => entries, entries => Datum::Map(entries) } for
        AnyMap: SqlType::Pseudo(Pseudo::AnyMap);
    Vec<Datum> { Datum::Struct(fields) => fields, fields => Datum::Struct(fields) } for
        Record: SqlType::Pseudo(Pseudo::Record);
    Json { Datum::Jsonb(json) => json, json => Datum::Jsonb(json) } for Jsonb: SqlType::Jsonb;
    [u8; 16] { Datum::Uuid(bytes) => bytes, bytes => Datum::Uuid(bytes) } for Uuid: SqlType::Uuid;
    (u32, String) { Datum::Reg(oid, name) => (oid, name), (oid, name) => Datum::Reg(oid, name) } for
        RegClass: SqlType::Reg(RegKind::Class);
}
