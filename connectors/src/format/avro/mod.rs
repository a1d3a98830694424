//! Avro messages that name their schema in a registry.
//!
//! `apache-avro` parses schemas. Its reader builds a tree for each message, and recurses as deep as
//! a message tells it to, so `read` and `write` walk the binary form themselves.

mod read;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::schema::{DecimalSchema, Name, RecordSchema};
use frazil_types::{Column, Error, Precision, Result, SqlState, SqlType};
use tokio::runtime::Handle;

pub use self::write::AvroWriter;
use super::Fault;
use super::json_writer::{separate, write_key};
use super::schema_registry::{Registered, SchemaRegistry, unframe, unknown_id};
use crate::{OptionReader, wait_for};

/// How deep a value, or a type that is turned into columns, may nest.
const MAX_DEPTH: usize = 64;

/// A schema, with every named type that it may refer to.
struct Parsed {
    root: Schema,
    names: HashMap<Name, Schema>,
}

impl Parsed {
    fn new(Registered { id, text, references }: &Registered) -> Result<Self> {
        let others = references.iter().map(|(_, text)| text);
        let (root, others) = Schema::parse_str_with_list(text, others).map_err(|error| {
            let message = format!("schema {id} is not valid Avro: {error}");
            Error::new(SqlState::InvalidParameterValue, message)
        })?;
        let (mut names, mut pending) =
            (HashMap::new(), Vec::from_iter(others.iter().chain([&root])));
        while let Some(schema) = pending.pop() {
            let name = match schema {
                Schema::Ref { .. } => None,
                Schema::Decimal(decimal) => decimal.inner.name(),
                _ => schema.name(),
            };
            names.extend(name.map(|name| (name.clone(), schema.clone())));
            match schema {
                Schema::Array(array) => pending.push(&array.items),
                Schema::Map(map) => pending.push(&map.types),
                Schema::Union(union) => pending.extend(union.variants()),
                Schema::Record(record) => pending.extend(record.fields.iter().map(|it| &it.schema)),
                _ => {}
            }
        }
        Ok(Self { root, names })
    }

    fn resolve<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Ref { name } => self.names.get(name).unwrap_or(schema),
            _ => schema,
        }
    }

    /// What a union with null holds otherwise, or else the schema itself.
    fn non_null<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        let Schema::Union(union) = schema else { return self.resolve(schema) };
        match union.variants() {
            [Schema::Null, other] | [other, Schema::Null] | [other] => self.resolve(other),
            _ => schema,
        }
    }

    fn record(&self) -> Result<&RecordSchema> {
        match self.non_null(&self.root) {
            Schema::Record(record) => Ok(record),
            _ => Err(Error::unsupported("an Avro schema that is not a record")),
        }
    }

    /// `jsonb` stands for what SQL has no type for. `within` are the records around this one.
    fn sql_type<'a>(&'a self, schema: &'a Schema, maps: Maps, within: &[&'a Name]) -> SqlType {
        use SqlType::*;
        match self.non_null(schema) {
            Schema::Boolean => Bool,
            Schema::Int => Int4,
            Schema::Long => Int8,
            Schema::Float => Float4,
            Schema::Double => Float8,
            Schema::Bytes | Schema::Fixed(_) => Bytea,
            Schema::String | Schema::Enum(_) | Schema::Null => Varchar(None),
            Schema::Decimal(DecimalSchema { precision: digits @ ..=38, scale, .. }) => {
                Numeric(Some(Precision { digits: *digits as u16, scale: *scale as i16 }))
            }
            Schema::Decimal(_) | Schema::BigDecimal => SqlType::NUMERIC,
            Schema::Uuid => Uuid,
            Schema::Date => Date,
            Schema::TimeMillis | Schema::TimeMicros => Time,
            Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos => {
                TimestampTz
            }
            Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => Timestamp,
            Schema::Duration => Interval,
            Schema::Array(array) => match self.sql_type(&array.items, maps, within) {
                Array(_) => Jsonb,
                element => SqlType::array_of(element),
            },
            Schema::Map(map) if maps == Maps::Map => {
                SqlType::map_of(Varchar(None), self.sql_type(&map.types, maps, within))
            }
            Schema::Record(record)
                if !within.contains(&&record.name) && !record.fields.is_empty() =>
            {
                Struct(self.columns(record, maps, within).into())
            }
            Schema::Map(_) | Schema::Record(_) | Schema::Union(_) | Schema::Ref { .. } => Jsonb,
        }
    }

    fn columns<'a>(
        &'a self,
        record: &'a RecordSchema,
        maps: Maps,
        within: &[&'a Name],
    ) -> Vec<Column> {
        let within = [within, &[&record.name]].concat();
        let ty = |schema| self.sql_type(schema, maps, &within);
        record.fields.iter().map(|field| Column::new(&field.name, ty(&field.schema))).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Maps {
    Map,
    Jsonb,
}

#[derive(Clone)]
pub(crate) struct AvroReader {
    registry: SchemaRegistry,
    subject: String,
    maps: Maps,
    runtime: Handle,
    /// By id, each with the members that the subject's newest version adds to its messages.
    writers: HashMap<u32, Arc<(Parsed, Vec<u8>)>>,
}

impl AvroReader {
    pub fn new(topic: &str, options: &mut OptionReader, runtime: &Handle) -> Result<Self> {
        let registry = SchemaRegistry::require(options)?;
        let subject = registry.subject(topic, "value", options.take("message").as_deref())?;
        // A key names its own schema.
        options.take("key.message");
        let maps = [("map", Maps::Map), ("jsonb", Maps::Jsonb)];
        let maps = options.take_choice("map.handling.mode", &maps)?.unwrap_or(Maps::Map);
        Ok(Self { registry, subject, maps, runtime: runtime.clone(), writers: HashMap::new() })
    }

    /// The subject need not exist yet, since its first producer makes it.
    pub fn check(&self) -> Result<()> {
        self.newest_if_any().map(drop)
    }

    pub fn columns(&self) -> Result<Vec<Column>> {
        let newest = self.newest()?;
        Ok(newest.columns(newest.record()?, self.maps, &[]))
    }

    fn newest(&self) -> Result<Parsed> {
        Parsed::new(&wait_for(&self.runtime, self.registry.clone().latest(self.subject.clone()))?)
    }

    fn newest_if_any(&self) -> Result<Option<Parsed>> {
        match self.newest() {
            Err(error) if error.state == SqlState::UndefinedObject => Ok(None),
            newest => newest.map(Some),
        }
    }

    pub fn write_json(
        &mut self,
        message: &[u8],
        adds_defaults: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let (id, body) = unframe(message)?;
        if !self.writers.contains_key(&id) {
            let found = wait_for(&self.runtime, self.registry.clone().by_id(id));
            let found = found.map_err(Fault::Outage)?.ok_or_else(|| unknown_id(id))?;
            let writer = Parsed::new(&found).map_err(|error| error.to_string())?;
            let newest = self.newest_if_any().map_err(Fault::Outage)?;
            let defaults = newest.map(|newest| defaults(&newest, &writer)).unwrap_or_default();
            self.writers.insert(id, Arc::new((writer, defaults)));
        }
        let (writer, defaults) = &*self.writers[&id];
        read::as_json(writer, body, out)?;
        if adds_defaults && !defaults.is_empty() && out.pop_if(|last| *last == b'}').is_some() {
            separate(out);
            out.extend_from_slice(defaults);
        }
        Ok(())
    }
}

/// The members that end an object of `writer`'s, for the fields that `newest` has added.
fn defaults(newest: &Parsed, writer: &Parsed) -> Vec<u8> {
    let (Ok(record), Ok(written)) = (newest.record(), writer.record()) else { return Vec::new() };
    let mut out = vec![b'{'];
    for field in record.fields.iter().filter(|field| !written.lookup.contains_key(&field.name)) {
        if let Some(default) = &field.default {
            separate(&mut out);
            write_key(&field.name, &mut out);
            read::default_as_json(newest.non_null(&field.schema), default, &mut out);
        }
    }
    if out.len() > 1 { [&out[1..], b"}"].concat() } else { Vec::new() }
}
