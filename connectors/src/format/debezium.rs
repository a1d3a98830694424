//! Debezium's change events, with or without the schema that Kafka Connect can put around them.
//!
//! Debezium sends a change of key as a delete and a create, so an update is an upsert of its new
//! row, and needs no old one.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use frazil_types::{Column, Datum, Error, Json, Numeric, Result, SqlState, SqlType};
use num_bigint::BigInt;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Fault;
use super::json_writer::{separate, write_key, write_value};

/// What stands for a large value that an update did not touch.
const PLACEHOLDER: &str = "\"__debezium_unavailable_value\"";

pub struct Debezium {
    /// The columns whose values Debezium spells in a way of its own, by their names in lower case.
    special: BTreeMap<String, SqlType>,
    /// Avro has bytes and decimals, and JSON has base 64 for both.
    has_base64: bool,
}

pub enum Event<'a> {
    Upsert(Cow<'a, str>),
    /// With the old row, if upstream logs that.
    Delete(Option<Cow<'a, str>>),
    Nothing,
}

#[derive(Deserialize)]
struct Wrapper<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Change<'a> {
    op: Option<String>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
}

/// Kafka Connect's, for a struct or one of its fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    field: String,
    name: String,
    parameters: BTreeMap<String, String>,
    fields: Vec<Schema>,
}

/// A number whose column upstream has no fixed scale.
#[derive(Deserialize)]
struct VariableScale {
    scale: u16,
    value: String,
}

impl Debezium {
    pub fn new(columns: &[Column], has_base64: bool) -> Self {
        use SqlType::{Bytea, Interval, Jsonb, Numeric, Time};
        let all = columns.iter().map(|it| (it.name.to_lowercase(), it.ty.unrounded().clone()));
        let is_special = |ty: &SqlType| {
            matches!(ty, Bytea | Interval | SqlType::Json | Jsonb | Numeric(_) | Time)
        };
        Self { special: all.filter(|(_, ty)| is_special(ty)).collect(), has_base64 }
    }

    pub fn open<'a>(&self, message: &'a [u8]) -> Result<Event<'a>, Fault> {
        let (schema, event) = self.unwrapped(message)?;
        let Some(Change { op, before, after }) = parse(event)? else { return Ok(Event::Nothing) };
        let schema = schema.fields.iter().find(|it| it.field == "after").unwrap_or(&schema);
        match (op.as_deref(), after) {
            (Some("c" | "r" | "u"), Some(row)) if row.get().contains(PLACEHOLDER) => {
                Err("an update left out a large value: set REPLICA IDENTITY FULL upstream".into())
            }
            (Some("c" | "r" | "u"), Some(row)) => {
                self.respell(row.get(), schema).map(Event::Upsert)
            }
            (Some("c" | "r" | "u"), None) => Err("a change has no new row in \"after\"".into()),
            (Some("d"), _) => {
                Ok(Event::Delete(before.and_then(|old| self.respell(old.get(), schema).ok())))
            }
            (Some("t"), _) => Err("upstream was truncated, which is not followed".into()),
            (Some(other), _) => Err(format!("unknown Debezium operation {other:?}").into()),
            (None, _) => Err("message is no Debezium change: it has no \"op\"".into()),
        }
    }

    pub fn key(&self, key: &[u8]) -> Result<String, Fault> {
        let (schema, key) = self.unwrapped(key)?;
        self.respell(key, &schema).map(Cow::into_owned)
    }

    fn unwrapped<'a>(&self, message: &'a [u8]) -> Result<(Schema, &'a str), Fault> {
        let text = str::from_utf8(message).map_err(|_| "message is not UTF-8")?;
        let Some(Wrapper { schema, payload: Some(payload) }) = parse(text)? else {
            return Ok((Schema::default(), text));
        };
        let schema = schema.filter(|_| !self.special.is_empty()).map(|it| parse(it.get()));
        Ok((schema.transpose()?.unwrap_or_default(), payload.get()))
    }

    fn respell<'a>(&self, row: &'a str, schema: &Schema) -> Result<Cow<'a, str>, Fault> {
        if self.special.is_empty() {
            return Ok(row.into());
        }
        let mut out = vec![b'{'];
        for (name, value) in parse::<BTreeMap<String, &RawValue>>(row)? {
            separate(&mut out);
            write_key(&name, &mut out);
            let field = schema.fields.iter().find(|field| field.field == name);
            let ty = self.special.get(&name.to_lowercase());
            match ty.and_then(|ty| Some((self.value(value.get(), ty, field)?, ty))) {
                Some((value, ty)) => write_value(&value, ty, &mut out),
                None => out.extend(value.get().bytes()),
            }
        }
        out.push(b'}');
        Ok(String::from_utf8_lossy(&out).into_owned().into())
    }

    /// `None` leaves the value to the usual rules.
    fn value(&self, json: &str, ty: &SqlType, field: Option<&Schema>) -> Option<Datum> {
        let string = || serde_json::from_str::<String>(json).ok();
        let bytes = |text: String| match self.has_base64 {
            true => BASE64_STANDARD.decode(text).ok(),
            false => hex::decode(text.strip_prefix("\\x")?).ok(),
        };
        let decimal = |text, scale| {
            let unscaled = BigInt::from_signed_bytes_be(&bytes(text)?);
            Numeric::from_big(unscaled, scale).ok().map(Datum::Numeric)
        };
        let kind = field.and_then(|field| field.name.rsplit('.').next()).unwrap_or_default();
        match ty {
            SqlType::Bytea => bytes(string()?).map(Datum::Bytea),
            SqlType::Json => string().filter(|text| Json::validate(text).is_ok()).map(Datum::Text),
            SqlType::Jsonb => Json::parse(&string()?).ok().map(Datum::Jsonb),
            SqlType::Numeric(_) if kind == "Decimal" => {
                decimal(string()?, field?.parameters.get("scale")?.parse().ok()?)
            }
            SqlType::Numeric(_) => {
                let VariableScale { scale, value } = serde_json::from_str(json).ok()?;
                decimal(value, scale)
            }
            SqlType::Time => {
                let count: i64 = json.parse().ok()?;
                let micros = match kind {
                    "Time" => count.checked_mul(1_000)?,
                    "NanoTime" => count / 1_000,
                    _ => count,
                };
                (0..=frazil_types::MICROS_PER_DAY).contains(&micros).then_some(Datum::Time(micros))
            }
            _ => {
                let micros = json.parse().ok()?;
                Some(Datum::Interval(frazil_types::Interval { months: 0, days: 0, micros }))
            }
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Fault> {
    serde_json::from_str(json).map_err(|error| format!("invalid Debezium message: {error}").into())
}

/// Those of a row, from those of the envelope.
pub fn row_columns(envelope: Vec<Column>) -> Result<Vec<Column>> {
    match envelope.into_iter().find(|column| column.name == "after").map(|column| column.ty) {
        Some(SqlType::Struct(columns)) => Ok(columns.to_vec()),
        _ => {
            let message = "the schema is not Debezium's: it has no record \"after\"";
            Err(Error::new(SqlState::InvalidTableDefinition, message))
        }
    }
}
