//! Spells Protobuf messages as JSON, and their types as columns.
//!
//! A field that is not set is NULL if it can tell, and has its type's default if it cannot.

use frazil_types::{Column, Datum, Interval, Json, SqlType, check_timestamp};
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value,
};

use crate::format::Fault;
use crate::format::json_writer::{separate, write_key, write_value};

pub const TIMESTAMP: &str = "google.protobuf.Timestamp";

const DURATION: &str = "google.protobuf.Duration";

/// The one field of a message such as `google.protobuf.Int32Value`, which only makes it optional.
pub fn wrapped(ty: &MessageDescriptor) -> Option<FieldDescriptor> {
    ty.get_field(1).filter(|_| ty.parent_file().name() == "google/protobuf/wrappers.proto")
}

/// `within` are the types around this one. A type that holds itself is `jsonb` from there on.
pub fn columns(ty: &MessageDescriptor, within: &[MessageDescriptor]) -> Vec<Column> {
    let within = [within, std::slice::from_ref(ty)].concat();
    let column = |field: FieldDescriptor| {
        let ty = match (field.kind(), sql_type(&field.kind(), &within)) {
            (Kind::Message(entry), _) if field.is_map() => SqlType::map_of(
                sql_type(&entry.map_entry_key_field().kind(), &within),
                sql_type(&entry.map_entry_value_field().kind(), &within),
            ),
            (_, element) if field.is_list() => SqlType::array_of(element),
            (_, ty) => ty,
        };
        Column::new(field.name(), ty)
    };
    ty.fields().map(column).collect()
}

fn sql_type(kind: &Kind, within: &[MessageDescriptor]) -> SqlType {
    match kind {
        Kind::Bool => SqlType::Bool,
        Kind::Float => SqlType::Float4,
        Kind::Double => SqlType::Float8,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => SqlType::Int4,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => SqlType::Int8,
        Kind::Uint64 | Kind::Fixed64 => SqlType::NUMERIC,
        Kind::String | Kind::Enum(_) => SqlType::Varchar(None),
        Kind::Bytes => SqlType::Bytea,
        Kind::Message(ty) if ty.full_name() == TIMESTAMP => SqlType::TimestampTz,
        Kind::Message(ty) if ty.full_name() == DURATION => SqlType::Interval,
        Kind::Message(ty) if within.contains(ty) || ty.fields().len() == 0 => SqlType::Jsonb,
        Kind::Message(ty) => match wrapped(ty) {
            Some(field) => sql_type(&field.kind(), within),
            None => SqlType::Struct(columns(ty, within).into()),
        },
    }
}

/// The decoder has bounded its depth.
pub fn as_json(message: &DynamicMessage, out: &mut Vec<u8>) -> Result<(), Fault> {
    out.push(b'{');
    for field in message.descriptor().fields() {
        if message.has_field(&field) || !field.supports_presence() {
            separate(out);
            write_key(field.name(), out);
            write(&message.get_field(&field), &field.kind(), out)?;
        }
    }
    out.push(b'}');
    Ok(())
}

fn write(value: &Value, kind: &Kind, out: &mut Vec<u8>) -> Result<(), Fault> {
    let mut bare = |number: &dyn ToString| out.extend(number.to_string().bytes());
    match value {
        Value::Bool(value) => bare(value),
        Value::I32(value) => bare(value),
        Value::I64(value) => bare(value),
        Value::U32(value) => bare(value),
        Value::U64(value) => bare(value),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(known) => Json::write_string(known.name(), out),
            None => bare(number),
        },
        Value::F32(value) => write_value(&Datum::Float4(*value), &SqlType::Float4, out),
        Value::F64(value) => write_value(&Datum::Float8(*value), &SqlType::Float8, out),
        Value::String(text) => Json::write_string(text, out),
        Value::Bytes(bytes) => write_value(&Datum::Bytea(bytes.to_vec()), &SqlType::Bytea, out),
        Value::Message(message) => write_message(message, out)?,
        Value::List(values) => {
            out.push(b'[');
            for value in values {
                separate(out);
                write(value, kind, out)?;
            }
            out.push(b']');
        }
        Value::Map(entries) => {
            let of_values = kind.as_message().map(|entry| entry.map_entry_value_field().kind());
            // They come in an order of chance, which a replay would not repeat.
            let mut entries = Vec::from_iter(entries);
            entries.sort_by_key(|(key, _)| *key);
            out.push(b'{');
            for (key, value) in entries {
                separate(out);
                let mut text = Vec::new();
                write(&key.clone().into(), kind, &mut text)?;
                write_key(key.as_str().unwrap_or(&String::from_utf8_lossy(&text)), out);
                write(value, of_values.as_ref().unwrap_or(kind), out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

fn write_message(message: &DynamicMessage, out: &mut Vec<u8>) -> Result<(), Fault> {
    let ty = message.descriptor();
    let micros = || {
        let seconds = message.get_field_by_number(1)?.as_i64()?.checked_mul(1_000_000)?;
        seconds.checked_add(i64::from(message.get_field_by_number(2)?.as_i32()?) / 1_000)
    };
    match (ty.full_name(), wrapped(&ty)) {
        (TIMESTAMP, _) => {
            let micros = micros().and_then(|micros| check_timestamp(micros).ok());
            let value = Datum::TimestampTz(micros.ok_or("a timestamp is out of range")?);
            write_value(&value, &SqlType::TimestampTz, out);
        }
        (DURATION, _) => {
            let micros = micros().ok_or("a duration is out of range")?;
            let value = Datum::Interval(Interval { months: 0, days: 0, micros });
            write_value(&value, &SqlType::Interval, out);
        }
        (_, Some(field)) => write(&message.get_field(&field), &field.kind(), out)?,
        (_, None) => as_json(message, out)?,
    }
    Ok(())
}
