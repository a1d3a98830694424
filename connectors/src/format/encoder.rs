//! `ENCODE`, as a sink has it: turns a row, or its key, into bytes.

use frazil_types::{Column, Datum, Error, Result, SqlState, SqlType, TimeZone};

use super::Envelope;
use super::avro::AvroWriter;
use super::json::excerpt;
use super::json_writer::JsonStyle;
use super::protobuf::{Declaration, Places, ProtobufWriter};
use super::schema_registry::SchemaRegistry;
use crate::options::{invalid, unknown};
use crate::{Format, OptionReader};

pub(crate) struct Encoder {
    columns: Vec<Column>,
    form: Form,
}

enum Form {
    Json(JsonStyle),
    /// The one column, as it is or as text.
    Bare,
    /// With the subject. These two become the next two once the schema is fetched.
    AvroIn(SchemaRegistry, String),
    ProtobufIn(Declaration),
    Avro(AvroWriter),
    Protobuf(ProtobufWriter),
}

impl Encoder {
    /// One for values, and one for keys if there are any. It does no I/O.
    pub fn pair(
        format: &Format,
        topic: &str,
        columns: &[Column],
        key: Option<Vec<Column>>,
    ) -> Result<(Self, Option<Self>)> {
        let (envelope, name) = (Envelope::named(&format.format)?, format.encode.to_uppercase());
        let mut options = OptionReader::new(&format.options);
        let bare_key = options.take_choice("key.encode", &[("text", false), ("bytes", true)])?;
        let needs_key = key.is_some() && bare_key.is_none();
        let (of_value, of_key) = match (name.as_str(), envelope) {
            ("JSON", _) => {
                if options.take_bool("schemas.enable")? == Some(true) {
                    return Err(Error::unsupported("schemas.enable"));
                }
                let mut style = JsonStyle::new(&mut options)?;
                style.has_base64 = envelope == Envelope::Debezium;
                (Form::Json(style), Form::Json(style))
            }
            ("BYTES", Envelope::Plain) => (bare(columns, true, "ENCODE BYTES")?, Form::json()),
            ("AVRO", Envelope::Plain | Envelope::Upsert) => {
                let registry = SchemaRegistry::require(&mut options)?;
                let form = |part, record: Option<String>| -> Result<_> {
                    let subject = registry.subject(topic, part, record.as_deref())?;
                    Ok(Form::AvroIn(registry.clone(), subject))
                };
                let (value, key) = (options.take("message"), options.take("key.message"));
                (form("value", value)?, if needs_key { form("key", key)? } else { Form::Bare })
            }
            ("PROTOBUF", Envelope::Plain | Envelope::Upsert) => {
                let places = Places::new(&mut options)?;
                let form =
                    |part, name| Declaration::new(topic, part, name, &places).map(Form::ProtobufIn);
                let key = options.take("key.message").map(|name| form("key", name));
                (form("value", options.require("message")?)?, key.unwrap_or(Ok(Form::json()))?)
            }
            ("BYTES" | "AVRO" | "PROTOBUF" | "CSV" | "PARQUET", _) => {
                let format = format.format.to_uppercase();
                return Err(Error::unsupported(format_args!(
                    "a sink of FORMAT {format} ENCODE {name}"
                )));
            }
            _ => return Err(unknown("ENCODE", &name, ["JSON", "AVRO", "PROTOBUF", "BYTES"])),
        };
        options.finish()?;
        let key = match (key, bare_key) {
            (None, None) => None,
            (None, Some(_)) => return Err(invalid("KEY ENCODE needs option \"primary_key\"")),
            (Some(columns), None) => Some(Self { columns, form: of_key }),
            (Some(columns), Some(is_bytes)) => {
                Some(Self { form: bare(&columns, is_bytes, "KEY ENCODE")?, columns })
            }
        };
        Ok((Self { columns: columns.to_vec(), form: of_value }, key))
    }

    /// Fetches the newest schema, unless it has one, and checks the columns against that.
    pub async fn open(&mut self) -> Result<()> {
        self.form = match &self.form {
            Form::AvroIn(registry, subject) => {
                let registered = registry.clone().latest(subject.clone()).await?;
                Form::Avro(AvroWriter::new(&registered, &self.columns)?)
            }
            Form::ProtobufIn(declaration) => {
                Form::Protobuf(ProtobufWriter::new(declaration.clone(), &self.columns).await?)
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    pub fn encode(&self, row: &[Datum]) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        match (&self.form, row) {
            (Form::Json(style), _) => style.write_object(self.columns.iter().zip(row), &mut out),
            (Form::Avro(writer), _) => writer.write(&self.columns, row, &mut out)?,
            (Form::Protobuf(writer), _) => writer.write(&self.columns, row, &mut out)?,
            (Form::Bare, [Datum::Null]) => return Err(misfit(&Datum::Null, "bare")),
            (Form::Bare, [Datum::Bytea(bytes)]) => out.clone_from(bytes),
            (Form::Bare, [value]) => {
                value.write_text(&self.columns[0].ty, &TimeZone::utc(), &mut out)
            }
            _ => return Err(Error::internal("an encoder is not open")),
        }
        Ok(out)
    }
}

impl Form {
    fn json() -> Self {
        Self::Json(JsonStyle::default())
    }
}

fn bare(columns: &[Column], is_bytes: bool, clause: &str) -> Result<Form> {
    match columns {
        [only] if (only.ty == SqlType::Bytea) == is_bytes => Ok(Form::Bare),
        _ if is_bytes => Err(invalid(format!("{clause} needs exactly one column, of type bytea"))),
        _ => Err(invalid(format!("{clause} needs exactly one column, of a type other than bytea"))),
    }
}

/// The column that goes to a field of this name.
pub(super) fn member(columns: &[Column], name: &str) -> Option<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
}

pub(super) fn integer<T: TryFrom<i64>>(value: &Datum) -> Option<T> {
    match *value {
        Datum::Int2(value) => i64::from(value).try_into().ok(),
        Datum::Int4(value) => i64::from(value).try_into().ok(),
        Datum::Int8(value) => value.try_into().ok(),
        _ => None,
    }
}

pub(super) fn misfit(value: &Datum, encoding: &str) -> Error {
    let shown = value.to_text(&TimeZone::utc()).map_or("NULL".into(), |text| excerpt(&text, 80));
    Error::new(
        SqlState::DataException,
        format!("its {encoding} field cannot hold the value {shown}"),
    )
}
