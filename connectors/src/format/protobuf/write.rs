//! Rows as Protobuf messages. Columns go to the fields with their names, and NULL sets none.

use frazil_types::{Column, Datum, Error, Result, SqlState, SqlType};
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};

use super::Declaration;
use super::read::TIMESTAMP;
use super::read::wrapped;
use crate::format::encoder::{integer, misfit};
use crate::format::schema_registry::frame;
use crate::format::text;
use crate::format::zigzag::write_zigzag;

pub struct ProtobufWriter {
    ty: MessageDescriptor,
    frame: Vec<u8>,
}

impl ProtobufWriter {
    /// Checks that the message can hold these columns.
    pub async fn new(declaration: Declaration, columns: &[Column]) -> Result<Self> {
        let (ty, id) = declaration.newest().await?;
        check(&ty, columns)?;
        let mut frame = id.map(frame).unwrap_or_default();
        if id.is_some() {
            // A path in the file alternates the numbers of descriptor fields with indexes.
            let path = Vec::from_iter(ty.path().iter().skip(1).step_by(2).map(|&at| i64::from(at)));
            let path = if path == [0] { &[][..] } else { &path };
            write_zigzag(path.len() as i64, &mut frame);
            path.iter().for_each(|&at| write_zigzag(at, &mut frame));
        }
        Ok(Self { ty, frame })
    }

    pub fn write(&self, columns: &[Column], row: &[Datum], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self.frame);
        message(&self.ty, columns, row)?.encode(out).map_err(Error::internal)
    }
}

fn field_named(ty: &MessageDescriptor, name: &str) -> Result<FieldDescriptor> {
    let alike = || ty.fields().find(|field| field.name().eq_ignore_ascii_case(name));
    ty.get_field_by_name(name).or_else(alike).ok_or_else(|| {
        let message = format!("Protobuf message {} has no field \"{name}\"", ty.full_name());
        Error::new(SqlState::DatatypeMismatch, message)
    })
}

fn check(message: &MessageDescriptor, columns: &[Column]) -> Result<()> {
    for Column { name, ty } in columns {
        let field = field_named(message, name)?;
        let fits = match (field.kind(), ty) {
            (Kind::Message(entry), SqlType::Map(types)) if field.is_map() => {
                holds(&entry.map_entry_key_field().kind(), &types[0])
                    && holds(&entry.map_entry_value_field().kind(), &types[1])
            }
            (kind, SqlType::Array(element)) if field.is_list() => holds(&kind, element),
            (kind, _) => !field.is_list() && !field.is_map() && holds(&kind, ty),
        };
        if !fits {
            let message = format!("Protobuf field \"{name}\" cannot hold type {ty}");
            return Err(Error::new(SqlState::DatatypeMismatch, message));
        }
    }
    Ok(())
}

fn holds(kind: &Kind, ty: &SqlType) -> bool {
    use SqlType::*;
    match (kind, ty.unrounded()) {
        (Kind::Message(of), Timestamp | TimestampTz) if of.full_name() == TIMESTAMP => true,
        (Kind::Message(of), Struct(fields)) => check(of, fields).is_ok(),
        (Kind::Message(of), _) => wrapped(of).is_some_and(|field| holds(&field.kind(), ty)),
        (Kind::String, _)
        | (Kind::Bool, Bool)
        | (Kind::Bytes, Bytea)
        | (Kind::Enum(_), Text | Varchar(_))
        | (Kind::Float | Kind::Double, Float4)
        | (Kind::Double, Float8) => true,
        (Kind::Bool | Kind::Bytes | Kind::Enum(_) | Kind::Float | Kind::Double, _) => false,
        (_, ty) => matches!(ty, Int2 | Int4 | Int8),
    }
}

fn message(ty: &MessageDescriptor, columns: &[Column], row: &[Datum]) -> Result<DynamicMessage> {
    let mut message = DynamicMessage::new(ty.clone());
    for (column, value) in columns.iter().zip(row).filter(|(_, value)| !value.is_null()) {
        let field = field_named(ty, &column.name)?;
        let converted = match (field.kind(), value, &column.ty) {
            (Kind::Message(entry), Datum::Map(entries), SqlType::Map(types)) if field.is_map() => {
                let (of_key, of_value) =
                    (entry.map_entry_key_field(), entry.map_entry_value_field());
                let entries = entries.iter().map(|(key, value)| {
                    let converted = single(&of_key.kind(), key, &types[0])?.into_map_key();
                    let key = converted.ok_or_else(|| misfit(key, "Protobuf"))?;
                    Ok((key, single(&of_value.kind(), value, &types[1])?))
                });
                Value::Map(entries.collect::<Result<_>>()?)
            }
            (kind, Datum::Array(array), SqlType::Array(element))
                if field.is_list() && array.dimensions.len() < 2 =>
            {
                let values = array.elements.iter().map(|value| single(&kind, value, element));
                Value::List(values.collect::<Result<_>>()?)
            }
            (kind, _, ty) => single(&kind, value, ty)?,
        };
        message.try_set_field(&field, converted).map_err(|_| misfit(value, "Protobuf"))?;
    }
    Ok(message)
}

fn single(kind: &Kind, value: &Datum, ty: &SqlType) -> Result<Value> {
    let converted = match (kind, value, ty) {
        (_, Datum::Null, _) => None,
        (Kind::Message(of), Datum::Struct(values), SqlType::Struct(fields)) => {
            Some(Value::Message(message(of, fields, values)?))
        }
        (Kind::Message(of), ..) => match (wrapped(of), value) {
            (Some(field), _) => with_fields(of, [single(&field.kind(), value, ty)?]),
            (None, Datum::Timestamp(at) | Datum::TimestampTz(at))
                if ![i64::MIN, i64::MAX].contains(at) =>
            {
                let nanos = at.rem_euclid(1_000_000) as i32 * 1_000;
                with_fields(of, [Value::I64(at.div_euclid(1_000_000)), Value::I32(nanos)])
            }
            (None, _) => None,
        },
        (Kind::String, ..) => Some(Value::String(text(value, ty))),
        (Kind::Enum(of), Datum::Text(label), _) => {
            of.get_value_by_name(label).map(|known| Value::EnumNumber(known.number()))
        }
        (Kind::Bool, Datum::Bool(value), _) => Some(Value::Bool(*value)),
        (Kind::Bytes, Datum::Bytea(bytes), _) => Some(Value::Bytes(bytes.clone().into())),
        (Kind::Float, Datum::Float4(value), _) => Some(Value::F32(*value)),
        (Kind::Double, Datum::Float4(value), _) => Some(Value::F64((*value).into())),
        (Kind::Double, Datum::Float8(value), _) => Some(Value::F64(*value)),
        (Kind::Int32 | Kind::Sint32 | Kind::Sfixed32, ..) => integer(value).map(Value::I32),
        (Kind::Int64 | Kind::Sint64 | Kind::Sfixed64, ..) => integer(value).map(Value::I64),
        (Kind::Uint32 | Kind::Fixed32, ..) => integer(value).map(Value::U32),
        (Kind::Uint64 | Kind::Fixed64, ..) => integer(value).map(Value::U64),
        _ => None,
    };
    converted.ok_or_else(|| misfit(value, "Protobuf"))
}

/// Its fields are numbered from 1.
fn with_fields(ty: &MessageDescriptor, values: impl IntoIterator<Item = Value>) -> Option<Value> {
    let mut message = DynamicMessage::new(ty.clone());
    for (number, value) in (1..).zip(values) {
        message.try_set_field_by_number(number, value).ok()?;
    }
    Some(Value::Message(message))
}
