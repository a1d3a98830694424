//! Any value as bytes that need no type to be read: the cell of an array, struct, map, `jsonb` or
//! `reg*` column. Cells are in data directories, so the layout may not change. Each representation
//! has one encoding.
//!
//! A value is a tag and a payload. `n` is an unsigned LEB128 number, `z` a signed one in zigzag
//! form, and `bytes` a length (`n`) and then that many.
//!
//! ```text
//!  0 NULL           5 int8 z           10 bytea bytes      15 time z
//!  1 false          6 float4, 4 LE     11 date z           16 uuid, 16 bytes
//!  2 true           7 float8, 8 LE     12 timestamp z      17 oid n
//!  3 int2 z         8 numeric bytes    13 timestamptz z    18 reg*: oid n, name bytes
//!  4 int4 z         9 text bytes       14 interval: months z, days z, microseconds z
//!
//! 19 jsonb    a JSON value: 0, 1, 2, 8 or 9 as above, or
//!               20, count n, JSON values | 22, count n, (key bytes, JSON value)...
//! 20 array    dimensions n, (lower bound z, length n)..., values
//! 21 struct   count n, values
//! 22 map      count n, (key, value)...
//! ```

use crate::json::too_deep;
use crate::{ArrayValue, Datum, Dimension, Error, Interval, Json, Numeric, Result};

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT2: u8 = 3;
const INT4: u8 = 4;
const INT8: u8 = 5;
const FLOAT4: u8 = 6;
const FLOAT8: u8 = 7;
const NUMERIC: u8 = 8;
const TEXT: u8 = 9;
const BYTEA: u8 = 10;
const DATE: u8 = 11;
const TIMESTAMP: u8 = 12;
const TIMESTAMPTZ: u8 = 13;
const INTERVAL: u8 = 14;
const TIME: u8 = 15;
const UUID: u8 = 16;
const OID: u8 = 17;
const REG: u8 = 18;
const JSONB: u8 = 19;
const ARRAY: u8 = 20;
const STRUCT: u8 = 21;
const MAP: u8 = 22;

/// Room for the deepest JSON within the deepest type.
const MAX_DEPTH: usize = 2 * Json::MAX_DEPTH;

impl Datum {
    /// Appends the value's cell.
    pub fn encode_cell(&self, out: &mut Vec<u8>) {
        Writer(out).value(self);
    }

    /// Reads one whole cell.
    pub fn decode_cell(cell: &[u8]) -> Result<Self> {
        let mut reader = Reader(cell);
        let value = reader.value(0)?;
        if reader.0.is_empty() { Ok(value) } else { Err(damaged()) }
    }
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn value(&mut self, value: &Datum) -> &mut Self {
        match value {
            Datum::Null => self.tag(NULL),
            Datum::Bool(value) => self.tag(if *value { TRUE } else { FALSE }),
            Datum::Int2(value) => self.tag(INT2).signed(*value),
            Datum::Int4(value) => self.tag(INT4).signed(*value),
            Datum::Int8(value) => self.tag(INT8).signed(*value),
            Datum::Float4(value) => self.tag(FLOAT4).raw(&value.to_le_bytes()),
            Datum::Float8(value) => self.tag(FLOAT8).raw(&value.to_le_bytes()),
            Datum::Numeric(value) => self.tag(NUMERIC).numeric(value),
            Datum::Text(value) => self.tag(TEXT).bytes(value.as_bytes()),
            Datum::Bytea(value) => self.tag(BYTEA).bytes(value),
            Datum::Date(days) => self.tag(DATE).signed(*days),
            Datum::Timestamp(micros) => self.tag(TIMESTAMP).signed(*micros),
            Datum::TimestampTz(micros) => self.tag(TIMESTAMPTZ).signed(*micros),
            Datum::Interval(Interval { months, days, micros }) => {
                self.tag(INTERVAL).signed(*months).signed(*days).signed(*micros)
            }
            Datum::Time(micros) => self.tag(TIME).signed(*micros),
            Datum::Uuid(bytes) => self.tag(UUID).raw(bytes),
            Datum::Oid(oid) => self.tag(OID).unsigned((*oid).into()),
            Datum::Reg(oid, name) => self.tag(REG).unsigned((*oid).into()).bytes(name.as_bytes()),
            Datum::Jsonb(value) => self.tag(JSONB).json(value),
            Datum::Array(array) => {
                self.tag(ARRAY).count(array.dimensions.len());
                for dimension in &array.dimensions {
                    self.signed(dimension.lower).count(dimension.len);
                }
                array.elements.iter().fold(self, Self::value)
            }
            Datum::Struct(fields) => {
                fields.iter().fold(self.tag(STRUCT).count(fields.len()), Self::value)
            }
            Datum::Map(entries) => {
                self.tag(MAP).count(entries.len());
                entries.iter().fold(self, |out, (key, value)| out.value(key).value(value))
            }
        }
    }

    fn json(&mut self, value: &Json) -> &mut Self {
        match value {
            Json::Null => self.tag(NULL),
            Json::Bool(value) => self.tag(if *value { TRUE } else { FALSE }),
            Json::Number(value) => self.tag(NUMERIC).numeric(value),
            Json::String(value) => self.tag(TEXT).bytes(value.as_bytes()),
            Json::Array(items) => items.iter().fold(self.tag(ARRAY).count(items.len()), Self::json),
            Json::Object(members) => {
                self.tag(MAP).count(members.len());
                members.iter().fold(self, |out, (key, value)| out.bytes(key.as_bytes()).json(value))
            }
        }
    }

    /// The length is known only afterwards, so it is written last and then moved to the front.
    fn numeric(&mut self, value: &Numeric) -> &mut Self {
        let start = self.0.len();
        value.encode(self.0);
        let length = self.0.len() - start;
        self.count(length).0[start..].rotate_left(length);
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).raw(bytes)
    }

    fn count(&mut self, count: usize) -> &mut Self {
        self.unsigned(count as u64)
    }

    fn signed(&mut self, value: impl Into<i64>) -> &mut Self {
        let value = value.into();
        self.unsigned(((value << 1) ^ (value >> 63)).cast_unsigned())
    }

    fn unsigned(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn tag(&mut self, tag: u8) -> &mut Self {
        self.0.push(tag);
        self
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> Result<Datum> {
        let inner = |reader: &mut Self| reader.value(depth + 1);
        match self.tag(depth)? {
            JSONB => self.json(depth).map(Datum::Jsonb),
            ARRAY => {
                let dimensions =
                    self.list(|r| Ok(Dimension { lower: r.signed()?, len: r.unsigned()? }))?;
                let elements = self.repeat(ArrayValue::size_of(&dimensions)?, inner)?;
                Ok(ArrayValue { dimensions, elements }.into())
            }
            STRUCT => self.list(inner).map(Datum::Struct),
            MAP => self.list(|r| Ok((inner(r)?, inner(r)?))).map(Datum::Map),
            tag => self.scalar(tag),
        }
    }

    fn scalar(&mut self, tag: u8) -> Result<Datum> {
        Ok(match tag {
            NULL => Datum::Null,
            FALSE | TRUE => Datum::Bool(tag == TRUE),
            INT2 => Datum::Int2(self.signed()?),
            INT4 => Datum::Int4(self.signed()?),
            INT8 => Datum::Int8(self.signed()?),
            FLOAT4 => Datum::Float4(f32::from_le_bytes(self.raw()?)),
            FLOAT8 => Datum::Float8(f64::from_le_bytes(self.raw()?)),
            NUMERIC => Datum::Numeric(Numeric::decode(self.bytes()?)?),
            TEXT => Datum::Text(self.text()?),
            BYTEA => Datum::Bytea(self.bytes()?.to_vec()),
            DATE => Datum::Date(self.signed()?),
            TIMESTAMP => Datum::Timestamp(self.signed()?),
            TIMESTAMPTZ => Datum::TimestampTz(self.signed()?),
            INTERVAL => Datum::Interval(Interval {
                months: self.signed()?,
                days: self.signed()?,
                micros: self.signed()?,
            }),
            TIME => Datum::Time(self.signed()?),
            UUID => Datum::Uuid(self.raw()?),
            OID => Datum::Oid(self.unsigned()?),
            REG => Datum::Reg(self.unsigned()?, self.text()?),
            _ => return Err(damaged()),
        })
    }

    fn json(&mut self, depth: usize) -> Result<Json> {
        match self.tag(depth)? {
            NULL => Ok(Json::Null),
            tag @ (FALSE | TRUE) => Ok(Json::Bool(tag == TRUE)),
            NUMERIC => self.bytes().and_then(Numeric::decode).map(Json::Number),
            TEXT => self.text().map(Json::String),
            ARRAY => self.list(|r| r.json(depth + 1)).map(Json::Array),
            MAP => self.list(|r| Ok((r.text()?, r.json(depth + 1)?))).map(Json::Object),
            _ => Err(damaged()),
        }
    }

    fn tag(&mut self, depth: usize) -> Result<u8> {
        if depth > MAX_DEPTH { Err(too_deep()) } else { self.raw().map(|[tag]| tag) }
    }

    fn list<T>(&mut self, read: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.unsigned()?;
        self.repeat(count, read)
    }

    fn repeat<T>(&mut self, count: usize, read: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            items.push(read(self)?);
        }
        Ok(items)
    }

    fn text(&mut self) -> Result<String> {
        str::from_utf8(self.bytes()?).map(str::to_owned).map_err(|_| damaged())
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length: usize = self.unsigned()?;
        self.0.split_off(..length).ok_or_else(damaged)
    }

    fn signed<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let zigzag: u64 = self.unsigned()?;
        T::try_from((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
            .map_err(|_| damaged())
    }

    fn unsigned<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.raw()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return T::try_from(value).map_err(|_| damaged());
            }
        }
        Err(damaged())
    }

    fn raw<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(damaged)?;
        self.0 = rest;
        Ok(*bytes)
    }
}

#[cold]
fn damaged() -> Error {
    Error::corrupt("a cell does not hold one whole value")
}
