//! Protobuf messages, by a schema in a registry or by a compiled descriptor set.

mod read;
mod write;

use std::collections::HashMap;

use frazil_types::{Column, Error, Result, SqlState, nearest_name};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use tokio::runtime::Handle;

pub use self::write::ProtobufWriter;
use super::Fault;
use super::schema_registry::{Registered, SchemaRegistry, unframe, unknown_id};
use super::zigzag::read_zigzag;
use crate::options::{invalid, invalid_value};
use crate::{OptionReader, wait_for};

const LOCATION: &str = "schema.location";

/// Where the type of a topic's messages is declared.
#[derive(Clone)]
pub struct Declaration {
    /// In full.
    message: String,
    place: Place,
}

#[derive(Clone)]
enum Place {
    /// With the subject.
    Registry(SchemaRegistry, String),
    File(String),
}

impl Declaration {
    /// `part` is "key" or "value".
    pub fn new(topic: &str, part: &str, message: String, place: &Places) -> Result<Self> {
        let place = match place {
            Places::File(path) => Place::File(path.clone()),
            Places::Registry(it) => {
                Place::Registry(it.clone(), it.subject(topic, part, Some(&message))?)
            }
        };
        Ok(Self { message, place })
    }

    /// With the id of its schema, if it is from a registry.
    async fn newest(self) -> Result<(MessageDescriptor, Option<u32>)> {
        let (pool, id) = match self.place {
            Place::Registry(registry, subject) => {
                let registered = registry.latest(subject).await?;
                (compile(&registered)?, Some(registered.id))
            }
            Place::File(path) => {
                let unread = |cause: String| invalid(format!("could not read \"{path}\": {cause}"));
                let bytes = tokio::fs::read(&path).await.map_err(|it| unread(it.to_string()))?;
                let mut pool = DescriptorPool::global();
                pool.decode_file_descriptor_set(bytes.as_slice()).map_err(|error| {
                    unread(error.to_string())
                        .with_hint("Make it with protoc --include_imports --descriptor_set_out.")
                })?;
                (pool, None)
            }
        };
        let found = pool.get_message_by_name(&self.message).ok_or_else(|| {
            let names = Vec::from_iter(pool.all_messages().map(|it| it.full_name().to_owned()));
            let nearest = nearest_name(&self.message, names.iter().map(String::as_str));
            let message = format!("the Protobuf schema has no message \"{}\"", self.message);
            Error::new(SqlState::UndefinedObject, message).with_hint(match nearest {
                Some(nearest) => format!("Did you mean \"{nearest}\"?"),
                None => "Give its full name, with its package.".into(),
            })
        })?;
        Ok((found, id))
    }
}

/// Where the options say that schemas are.
pub enum Places {
    Registry(SchemaRegistry),
    File(String),
}

impl Places {
    pub fn new(options: &mut OptionReader) -> Result<Self> {
        match (SchemaRegistry::new(options)?, options.take(LOCATION)) {
            (Some(registry), None) => Ok(Self::Registry(registry)),
            (None, Some(location)) => match location.strip_prefix("file://") {
                Some(path) => Ok(Self::File(path.into())),
                None => Err(invalid_value(LOCATION, &location)
                    .with_hint("Give file:// and the absolute path of a file on the server.")),
            },
            _ => Err(invalid(format!("give one of \"schema.registry\" and \"{LOCATION}\""))),
        }
    }
}

/// The name of the registered file itself, among those that it imports.
const MAIN: &str = "registered.proto";

fn compile(Registered { id, text, references }: &Registered) -> Result<DescriptorPool> {
    let unusable = |cause: String| invalid(format!("schema {id} is not valid Protobuf: {cause}"));
    let mut pool = DescriptorPool::global();
    let imports = references.iter().filter(|(name, _)| pool.get_file_by_name(name).is_none());
    let files = imports.map(|(name, text)| (name.as_str(), text)).chain([(MAIN, text)]);
    let files = files.map(|(name, text)| protox_parse::parse(name, text));
    let files: Vec<_> = files.collect::<Result<_, _>>().map_err(|it| unusable(it.to_string()))?;
    pool.add_file_descriptor_protos(files).map_err(|error| unusable(error.to_string()))?;
    Ok(pool)
}

#[derive(Clone)]
pub(crate) struct ProtobufReader {
    declaration: Declaration,
    runtime: Handle,
    /// By the id of a schema. `None` is that of the descriptor set.
    writers: HashMap<Option<u32>, DescriptorPool>,
}

impl ProtobufReader {
    pub fn new(topic: &str, options: &mut OptionReader, runtime: &Handle) -> Result<Self> {
        let (message, places) = (options.require("message")?, Places::new(options)?);
        options.take("key.message");
        let declaration = Declaration::new(topic, "value", message, &places)?;
        Ok(Self { declaration, runtime: runtime.clone(), writers: HashMap::new() })
    }

    pub fn check(&self) -> Result<()> {
        self.newest().map(drop)
    }

    pub fn columns(&self) -> Result<Vec<Column>> {
        Ok(read::columns(&self.newest()?, &[]))
    }

    fn newest(&self) -> Result<MessageDescriptor> {
        Ok(wait_for(&self.runtime, self.declaration.clone().newest())?.0)
    }

    pub fn write_json(&mut self, message: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let (id, mut body) = match self.declaration.place {
            Place::Registry(..) => unframe(message).map(|(id, body)| (Some(id), body))?,
            Place::File(_) => (None, message),
        };
        if !self.writers.contains_key(&id) {
            self.writers.insert(id, self.fetch(id)?);
        }
        let (pool, wanted) = (&self.writers[&id], &self.declaration.message);
        let ty = match id {
            Some(_) => indexed_type(pool, &mut body)?,
            None => pool.get_message_by_name(wanted),
        };
        let ty = ty.filter(|ty| ty.full_name() == wanted);
        let ty = ty.ok_or_else(|| format!("message is not a {wanted}"))?;
        let decoded = DynamicMessage::decode(ty, body);
        read::as_json(&decoded.map_err(|error| format!("invalid Protobuf: {error}"))?, out)
    }

    fn fetch(&self, id: Option<u32>) -> Result<DescriptorPool, Fault> {
        let (Place::Registry(registry, _), Some(id)) = (&self.declaration.place, id) else {
            return Ok(self.newest().map_err(Fault::Outage)?.parent_pool().clone());
        };
        let found = wait_for(&self.runtime, registry.clone().by_id(id)).map_err(Fault::Outage)?;
        Ok(compile(&found.ok_or_else(|| unknown_id(id))?).map_err(|error| error.to_string())?)
    }
}

/// After its schema's id, a message has the path to its type. An empty one means the first.
fn indexed_type(
    pool: &DescriptorPool,
    body: &mut &[u8],
) -> Result<Option<MessageDescriptor>, Fault> {
    let path = (0..read_zigzag(body)?).map(|_| read_zigzag(body).map(|at| at as usize));
    let path = path.collect::<Result<Vec<_>, _>>()?;
    let (first, rest) = path.split_first().unwrap_or((&0, &[]));
    let outermost = pool.get_file_by_name(MAIN).and_then(|file| file.messages().nth(*first));
    Ok(rest.iter().fold(outermost, |outer, at| outer?.child_messages().nth(*at)))
}
