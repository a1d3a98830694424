//! A client of Confluent's Schema Registry, and the framing of messages that refer to it.

use std::time::Duration;

use frazil_types::{Error, Result, SqlState};
use reqwest::{Certificate, Client, StatusCode, Url};
use serde::Deserialize;

use super::Fault;
use crate::OptionReader;
use crate::options::{invalid, invalid_value};

const URLS: &str = "schema.registry";
const CA: &str = "schema.registry.ca_pem_path";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REFERENCES: usize = 1_000;
const MAGIC: u8 = 0;

#[derive(Clone)]
pub struct SchemaRegistry {
    client: Client,
    /// Each is tried in turn.
    urls: Vec<Url>,
    user: Option<String>,
    password: Option<String>,
    naming: Naming,
}

#[derive(Clone, Copy)]
enum Naming {
    Topic,
    Record,
    TopicAndRecord,
}

pub struct Registered {
    pub id: u32,
    pub text: String,
    /// The name and text of every schema that it needs, directly or not.
    pub references: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    id: u32,
    schema: String,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

impl SchemaRegistry {
    /// `None` if the options name none.
    pub fn new(options: &mut OptionReader) -> Result<Option<Self>> {
        let Some(urls) = options.take(URLS) else { return Ok(None) };
        let parse = |url: &str| {
            let parsed = Url::parse(url.trim()).ok().filter(|url| url.scheme().starts_with("http"));
            parsed.ok_or_else(|| invalid(format!("option \"{URLS}\" must list http or https URLs")))
        };
        let mut client = Client::builder().timeout(TIMEOUT);
        if let Some(path) = options.take(CA) {
            let pem = std::fs::read(&path).ok();
            let roots = pem.and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
            client = client.tls_certs_merge(roots.ok_or_else(|| invalid_value(CA, &path))?);
        }
        let namings = [
            ("topic_name_strategy", Naming::Topic),
            ("record_name_strategy", Naming::Record),
            ("topic_record_name_strategy", Naming::TopicAndRecord),
        ];
        let naming = options.take_choice("schema.registry.name.strategy", &namings)?;
        Ok(Some(Self {
            client: client.build().map_err(Error::internal)?,
            urls: urls.split(',').map(parse).collect::<Result<_>>()?,
            user: options.take("schema.registry.username"),
            password: options.take("schema.registry.password"),
            naming: naming.unwrap_or(Naming::Topic),
        }))
    }

    pub fn require(options: &mut OptionReader) -> Result<Self> {
        options.refuse(&["aws.glue.schema_arn"])?;
        Self::new(options)?.ok_or_else(|| invalid(format!("option \"{URLS}\" is required")))
    }

    /// `part` is "key" or "value", and `record` the full name of its type, if that was given.
    pub fn subject(&self, topic: &str, part: &str, record: Option<&str>) -> Result<String> {
        match (self.naming, record) {
            (Naming::Topic, _) => Ok(format!("{topic}-{part}")),
            (Naming::Record, Some(record)) => Ok(record.into()),
            (Naming::TopicAndRecord, Some(record)) => Ok(format!("{topic}-{record}")),
            (_, None) => {
                let option = if part == "key" { "key.message" } else { "message" };
                Err(invalid(format!("this name strategy needs option \"{option}\"")))
            }
        }
    }

    pub async fn latest(self, subject: String) -> Result<Registered> {
        let reply = self.get(&["subjects", &subject, "versions", "latest"]).await?;
        self.with_references(reply.ok_or_else(|| no_subject(&subject))?).await
    }

    pub async fn by_id(self, id: u32) -> Result<Option<Registered>> {
        match self.get(&["schemas", "ids", &id.to_string()]).await? {
            Some(reply) => self.with_references(Reply { id, ..reply }).await.map(Some),
            None => Ok(None),
        }
    }

    async fn with_references(&self, reply: Reply) -> Result<Registered> {
        let Reply { id, schema: text, references: mut pending } = reply;
        let mut references: Vec<(String, String)> = Vec::new();
        while let Some(Reference { name, subject, version }) = pending.pop() {
            if references.len() > MAX_REFERENCES {
                return Err(invalid(format!("schema {id} refers to over {MAX_REFERENCES} others")));
            } else if references.iter().all(|(known, _)| *known != name) {
                let reply =
                    self.get(&["subjects", &subject, "versions", &version.to_string()]).await?;
                let reply = reply.ok_or_else(|| no_subject(&subject))?;
                pending.extend(reply.references);
                references.push((name, reply.schema));
            }
        }
        Ok(Registered { id, text, references })
    }

    async fn get(&self, path: &[&str]) -> Result<Option<Reply>> {
        let mut outcome = Ok(None);
        for mut url in self.urls.iter().cloned() {
            url.path_segments_mut().iter_mut().for_each(|it| _ = it.pop_if_empty().extend(path));
            let host = url.origin().ascii_serialization();
            outcome = self.ask(url).await.map_err(|error| {
                let cause = crate::root_cause(&error.without_url());
                let message = format!("could not use the schema registry at {host}: {cause}");
                Error::new(SqlState::UnableToConnect, message)
            });
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn ask(&self, url: Url) -> reqwest::Result<Option<Reply>> {
        let mut request = self.client.get(url);
        if let Some(user) = &self.user {
            request = request.basic_auth(user, self.password.as_ref());
        }
        let response = request.send().await?;
        if response.status() != StatusCode::NOT_FOUND {
            return response.error_for_status()?.json().await.map(Some);
        }
        // A proxy that has lost its route says 404 too, but not in the registry's words.
        #[derive(Deserialize)]
        struct Absent {
            #[serde(rename = "error_code")]
            _code: u32,
        }
        let status = response.error_for_status_ref().map(drop);
        response.json::<Absent>().await.map(drop).or(status).map(|()| None)
    }
}

fn no_subject(subject: &str) -> Error {
    let message = format!("the schema registry has no subject \"{subject}\"");
    Error::new(SqlState::UndefinedObject, message)
}

/// The id of a message's schema, and what follows that.
pub fn unframe(message: &[u8]) -> Result<(u32, &[u8]), Fault> {
    match message {
        [MAGIC, a, b, c, d, rest @ ..] => Ok((u32::from_be_bytes([*a, *b, *c, *d]), rest)),
        _ => Err("message does not begin with a zero byte and the id of a schema".into()),
    }
}

pub fn frame(id: u32) -> Vec<u8> {
    [&[MAGIC][..], &id.to_be_bytes()].concat()
}

pub fn unknown_id(id: u32) -> Fault {
    format!("the schema registry has no schema with id {id}").into()
}
