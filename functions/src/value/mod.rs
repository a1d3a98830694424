//! The Rust values that stand for SQL values, and how each is read from and written to Arrow.
//!
//! Tables of functions name their parameters and results by the types here. Where one Rust type
//! serves several SQL types, a marker such as [`Timestamp`] tells them apart.

macro_rules! markers {
    ($($name:ident),*) => { $(pub(crate) struct $name;)* };
}

mod generic;

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, BooleanBuilder, Decimal128Array,
    FixedSizeBinaryArray, FixedSizeBinaryBuilder, GenericByteBuilder, NullBufferBuilder,
    PrimitiveArray, StringArray,
};
use arrow::datatypes::{
    ArrowPrimitiveType, BinaryType, ByteArrayType, DataType, Date32Type, Float32Type, Float64Type,
    Int16Type, Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType, UInt32Type,
    Utf8Type,
};
use arrow::error::ArrowError;
use frazil_types::{Error, Failures, Interval, Numeric, Result, SqlType};

pub(crate) use self::generic::*;
pub(crate) use crate::parameter::{Printed, Typed, Variadic};

markers!(Bytea, Date, Time, Timestamp, TimestampTz, Oid);
markers!(Text, Char, Name, InternalChar, JsonText, Void);

/// A type of parameter.
pub(crate) trait Input: 'static {
    const TYPE: SqlType;
    /// Whether `read` can refuse a value, as it does the name of an unknown time zone.
    const FALLIBLE: bool = false;
    type Column<'a>: Copy;
    type Value<'a>: Clone;

    fn column(array: &dyn Array) -> Result<Self::Column<'_>>;

    /// The value of a row that is not NULL.
    fn read<'a>(column: Self::Column<'a>, row: usize) -> Result<Self::Value<'a>>;
}

/// A type of result. `Option<T>` is a `T` that may be NULL, and `Result<T>` one that may fail.
pub(crate) trait Output {
    const TYPE: SqlType;
    const FALLIBLE: bool = false;
    type Builder: Builder;
    type Value<'a>;

    fn builder(rows: usize) -> Self::Builder;

    /// For a pseudo-type, which cannot be built until a call says what it stands for.
    fn typed_builder(_ty: &SqlType, rows: usize) -> Self::Builder {
        Self::builder(rows)
    }

    /// Appends one row, or nothing if it gives an error.
    fn push(builder: &mut Self::Builder, value: Self::Value<'_>) -> Result<()>;
}

pub(crate) trait Builder {
    fn push_null(&mut self);
    fn into_array(self) -> Result<ArrayRef>;
}

/// Postgres's order of values, in which different representations may be equal.
pub(crate) trait SqlOrd {
    fn sql_cmp(&self, other: &Self) -> Ordering;
}

macro_rules! sql_ord {
    ($($($ty:ty),+: |$a:ident, $b:ident| $order:expr;)*) => {$($(
        impl SqlOrd for $ty {
            fn sql_cmp(&self, $b: &Self) -> Ordering {
                let $a = self;
                $order
            }
        }
    )+)*};
}

sql_ord! {
    i16, i32, i64, str, [u8]: |a, b| a.cmp(b);
    f32, f64: |a, b| a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
    Numeric: |a, b| a.compare(b);
    Interval: |a, b| a.span().cmp(&b.span());
}

fn downcast<A: 'static>(array: &dyn Array) -> Result<&A> {
    let unexpected = || Error::internal(format!("an argument of type {}", array.data_type()));
    array.as_any().downcast_ref().ok_or_else(unexpected)
}

macro_rules! primitives {
    ($($name:ty: $sql:ident, $arrow:ty, $native:ty;)*) => {$(
        impl Input for $name {
            const TYPE: SqlType = SqlType::$sql;
            type Column<'a> = &'a [$native];
            type Value<'a> = $native;

            fn column(array: &dyn Array) -> Result<&[$native]> {
                Ok(downcast::<PrimitiveArray<$arrow>>(array)?.values())
            }

            #[inline]
            fn read<'a>(column: Self::Column<'a>, row: usize) -> Result<Self::Value<'a>> {
                Ok(column[row])
            }
        }

        impl Output for $name {
            const TYPE: SqlType = SqlType::$sql;
            type Builder = NumberBuilder<$arrow>;
            type Value<'a> = $native;

            fn builder(rows: usize) -> Self::Builder {
                NumberBuilder::new(SqlType::$sql.arrow_type(), rows)
            }

            #[inline]
            fn push(builder: &mut Self::Builder, value: $native) -> Result<()> {
                builder.push(value);
                Ok(())
            }
        }
    )*};
}

primitives! {
    i16: Int2, Int16Type, i16;
    i32: Int4, Int32Type, i32;
    i64: Int8, Int64Type, i64;
    f32: Float4, Float32Type, f32;
    f64: Float8, Float64Type, f64;
    Oid: Oid, UInt32Type, u32;
    Date: Date, Date32Type, i32;
    Time: Time, Time64MicrosecondType, i64;
    Timestamp: Timestamp, TimestampMicrosecondType, i64;
    TimestampTz: TimestampTz, TimestampMicrosecondType, i64;
}

macro_rules! fixed_width_builders {
    ($($builder:ty),*) => {$(
        impl Builder for $builder {
            fn push_null(&mut self) {
                self.append_null();
            }

            fn into_array(mut self) -> Result<ArrayRef> {
                Ok(Arc::new(self.finish()))
            }
        }
    )*};
}

fixed_width_builders!(BooleanBuilder, FixedSizeBinaryBuilder);

/// As Arrow's `PrimitiveBuilder`, whose calls are not inlined into a kernel's loop.
pub(crate) struct NumberBuilder<T: ArrowPrimitiveType> {
    ty: DataType,
    values: Vec<T::Native>,
    /// Up to the last NULL.
    nulls: NullBufferBuilder,
}

impl<T: ArrowPrimitiveType> NumberBuilder<T> {
    fn new(ty: DataType, rows: usize) -> Self {
        Self { ty, values: Vec::with_capacity(rows), nulls: NullBufferBuilder::new(rows) }
    }

    #[inline(always)]
    fn push(&mut self, value: T::Native) {
        self.values.push(value);
    }

    fn catch_up_nulls(&mut self) {
        self.nulls.append_n_non_nulls(self.values.len() - self.nulls.len());
    }
}

impl<T: ArrowPrimitiveType> Builder for NumberBuilder<T> {
    fn push_null(&mut self) {
        self.catch_up_nulls();
        self.nulls.append_null();
        self.push(T::Native::default());
    }

    fn into_array(mut self) -> Result<ArrayRef> {
        self.catch_up_nulls();
        let column = PrimitiveArray::<T>::new(self.values.into(), self.nulls.finish());
        Ok(Arc::new(column.with_data_type(self.ty)))
    }
}

macro_rules! inputs {
    ($($name:ty: $sql:expr, |$cell:ident: $array:ty| -> $value:ty $read:block)*) => {$(
        impl Input for $name {
            const TYPE: SqlType = $sql;
            type Column<'a> = &'a $array;
            type Value<'a> = $value;

            fn column(array: &dyn Array) -> Result<&$array> {
                downcast(array)
            }

            #[inline]
            fn read<'a>(column: Self::Column<'a>, row: usize) -> Result<Self::Value<'a>> {
                let $cell = column.value(row);
                $read
            }
        }
    )*};
}

inputs! {
    bool: SqlType::Bool, |cell: BooleanArray| -> bool { Ok(cell) }
    Bytea: SqlType::Bytea, |cell: BinaryArray| -> &'a [u8] { Ok(cell) }
    Interval: SqlType::Interval, |cell: FixedSizeBinaryArray| -> Interval {
        Interval::from_bytes(cell)
    }
}

/// A `text` argument that is parsed before use, and so only once if it is constant.
pub(crate) trait FromText: Clone + 'static {
    fn from_text(text: &str) -> Result<Self>;
}

impl<T: FromText> Input for T {
    const TYPE: SqlType = SqlType::Text;
    const FALLIBLE: bool = true;
    type Column<'a> = &'a StringArray;
    type Value<'a> = T;

    fn column(array: &dyn Array) -> Result<&StringArray> {
        downcast(array)
    }

    fn read<'a>(column: Self::Column<'a>, row: usize) -> Result<Self::Value<'a>> {
        T::from_text(column.value(row))
    }
}

/// Any column that can be a numeric argument with no cast.
#[derive(Clone, Copy)]
pub(crate) enum NumericColumn<'a> {
    Decimal { units: &'a [i128], scale: u16 },
    Plain(&'a BinaryArray),
    Int4(&'a [i32]),
    Int8(&'a [i64]),
}

impl Input for Numeric {
    const TYPE: SqlType = SqlType::NUMERIC;
    type Column<'a> = NumericColumn<'a>;
    type Value<'a> = Numeric;

    fn column(array: &dyn Array) -> Result<NumericColumn<'_>> {
        Ok(match *array.data_type() {
            DataType::Decimal128(_, scale) => NumericColumn::Decimal {
                units: downcast::<Decimal128Array>(array)?.values(),
                scale: u16::try_from(scale).map_err(Error::internal)?,
            },
            DataType::Int32 => NumericColumn::Int4(i32::column(array)?),
            DataType::Int64 => NumericColumn::Int8(i64::column(array)?),
            _ => NumericColumn::Plain(downcast(array)?),
        })
    }

    #[inline(always)]
    fn read<'a>(column: Self::Column<'a>, row: usize) -> Result<Self::Value<'a>> {
        match column {
            NumericColumn::Decimal { units, scale } => Ok(Numeric::from_decimal(units[row], scale)),
            NumericColumn::Plain(array) => Numeric::decode_in(array, row),
            NumericColumn::Int4(values) => Ok(i64::from(values[row]).into()),
            NumericColumn::Int8(values) => Ok(values[row].into()),
        }
    }
}

/// A column of strings. One that outgrows Arrow's offsets fails as a whole, since the failure of a
/// row must not depend on which others share its batch.
pub(crate) struct BytesBuilder<T: ByteArrayType> {
    column: GenericByteBuilder<T>,
    bytes: usize,
}

impl<T: ByteArrayType> BytesBuilder<T> {
    const MAX_BYTES: usize = i32::MAX as usize;

    fn new(rows: usize) -> Self {
        Self { column: GenericByteBuilder::with_capacity(rows, rows * 8), bytes: 0 }
    }

    #[inline]
    fn push(&mut self, value: &T::Native) {
        self.bytes = self.bytes.saturating_add(size_of_val(value));
        if self.bytes <= Self::MAX_BYTES {
            self.column.append_value(value);
        }
    }
}

impl<T: ByteArrayType> Builder for BytesBuilder<T> {
    fn push_null(&mut self) {
        self.column.append_null();
    }

    fn into_array(mut self) -> Result<ArrayRef> {
        if self.bytes > Self::MAX_BYTES {
            return Err(ArrowError::OffsetOverflowError(self.bytes).into());
        }
        Ok(Arc::new(self.column.finish()))
    }
}

pub(crate) struct NumericBuilder {
    column: BytesBuilder<BinaryType>,
    cell: Vec<u8>,
}

impl NumericBuilder {
    fn new(rows: usize) -> Self {
        Self { column: BytesBuilder::new(rows), cell: Vec::new() }
    }

    #[inline]
    fn push(&mut self, value: &Numeric) {
        self.cell.clear();
        value.encode(&mut self.cell);
        self.column.push(&self.cell);
    }
}

impl Builder for NumericBuilder {
    fn push_null(&mut self) {
        self.column.push_null();
    }

    fn into_array(self) -> Result<ArrayRef> {
        self.column.into_array()
    }
}

macro_rules! outputs {
    ($($name:ty: $sql:expr, $builder:ty = $new:expr,
        |$column:ident, $cell:ident: $value:ty| $push:expr;)*) => {$(
        impl Output for $name {
            const TYPE: SqlType = $sql;
            type Builder = $builder;
            type Value<'a> = $value;

            fn builder(rows: usize) -> Self::Builder {
                $new(rows)
            }

            #[inline]
            fn push($column: &mut Self::Builder, $cell: Self::Value<'_>) -> Result<()> {
                $push;
                Ok(())
            }
        }
    )*};
}

outputs! {
    bool: SqlType::Bool, BooleanBuilder = BooleanBuilder::with_capacity,
        |column, value: bool| column.append_value(value);
    Bytea: SqlType::Bytea, BytesBuilder<BinaryType> = BytesBuilder::new,
        |column, value: &'a [u8]| column.push(value);
    Numeric: SqlType::NUMERIC, NumericBuilder = NumericBuilder::new,
        |column, value: Numeric| column.push(&value);
    Interval: SqlType::Interval, FixedSizeBinaryBuilder = interval_builder,
        |column, value: Interval| column.append_value(value.to_bytes())?;
}

macro_rules! strings {
    ($($name:ty: $sql:expr),*) => {
        inputs! { $($name: $sql, |cell: StringArray| -> &'a str { Ok(cell) })* }
        outputs! {$(
            $name: $sql, BytesBuilder<Utf8Type> = BytesBuilder::new,
                |column, value: &'a str| column.push(value);
        )*}
    };
}

strings! {
    Text: SqlType::Text,
    Char: SqlType::Char(None),
    Name: SqlType::Name,
    InternalChar: SqlType::InternalChar,
    JsonText: SqlType::Json,
    Void: SqlType::Void
}

fn interval_builder(rows: usize) -> FixedSizeBinaryBuilder {
    FixedSizeBinaryBuilder::with_capacity(rows, 16)
}

impl<T: Output> Output for Option<T> {
    const TYPE: SqlType = T::TYPE;
    const FALLIBLE: bool = T::FALLIBLE;
    type Builder = T::Builder;
    type Value<'a> = Option<T::Value<'a>>;

    fn builder(rows: usize) -> Self::Builder {
        T::builder(rows)
    }

    fn typed_builder(ty: &SqlType, rows: usize) -> Self::Builder {
        T::typed_builder(ty, rows)
    }

    #[inline]
    fn push(builder: &mut Self::Builder, value: Self::Value<'_>) -> Result<()> {
        match value {
            Some(value) => T::push(builder, value)?,
            None => builder.push_null(),
        }
        Ok(())
    }
}

impl<T: Output> Output for Result<T> {
    const TYPE: SqlType = T::TYPE;
    const FALLIBLE: bool = true;
    type Builder = T::Builder;
    type Value<'a> = Result<T::Value<'a>>;

    fn builder(rows: usize) -> Self::Builder {
        T::builder(rows)
    }

    fn typed_builder(ty: &SqlType, rows: usize) -> Self::Builder {
        T::typed_builder(ty, rows)
    }

    #[inline]
    fn push(builder: &mut Self::Builder, value: Self::Value<'_>) -> Result<()> {
        T::push(builder, value?)
    }
}

/// A column of `rows` rows, each appended by `push`. A row that fails is reported, and is NULL.
#[inline]
pub(crate) fn build_column<T: Output>(
    rows: usize,
    failures: &mut Failures,
    push: impl FnMut(usize, &mut T::Builder) -> Result<()>,
) -> Result<ArrayRef> {
    fill_column(T::builder(rows), rows, failures, push)
}

#[inline]
pub(crate) fn fill_column<B: Builder>(
    mut builder: B,
    rows: usize,
    failures: &mut Failures,
    mut push: impl FnMut(usize, &mut B) -> Result<()>,
) -> Result<ArrayRef> {
    for row in 0..rows {
        if let Err(error) = push(row, &mut builder) {
            failures.fail(row, error)?;
            builder.push_null();
        }
    }
    builder.into_array()
}
