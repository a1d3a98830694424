//! Avro messages that name their schema in a registry.
//!
//! `apache-avro` parses schemas. Its reader builds a tree for each message, and recurses as deep as
//! a message tells it to, so `read` and `write` walk the binary form themselves.

mod read;
mod schema;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use frazil_types::{Column, Error, Result, SqlState};
use tokio::runtime::Handle;

use self::schema::{Maps, Parsed};
pub use self::write::AvroWriter;
use super::Fault;
use super::json_writer::{separate, write_key};
use super::schema_registry::{Registered, SchemaRegistry, unframe, unknown_id};
use crate::{OptionReader, wait_for};

fn parse(Registered { id, text, references }: &Registered) -> Result<Parsed> {
    let others = Vec::from_iter(references.iter().map(|(_, text)| text.as_str()));
    Parsed::new(text, &others).map_err(|error| {
        let message = format!("schema {id} is not valid Avro: {error}");
        Error::new(SqlState::InvalidParameterValue, message)
    })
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
        parse(&wait_for(&self.runtime, self.registry.clone().latest(self.subject.clone()))?)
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
            let writer = parse(&found).map_err(|error| error.to_string())?;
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
