//! From a new connection to a session: encryption and the protocol version are agreed, the
//! user's password is proved, and the client's settings applied.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use frazil_types::{Error, Result, SqlState, check_text};
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    Authentication, BackendKeyData, GssEncRequest, NegotiateProtocolVersion, SecretKey, SslRequest,
};
use rustls::ServerConfig;

use super::Failure;
use super::cancel::{CancelKey, CancelKeys, Registration};
use super::request::MAX_SMALL_BYTES;
use super::socket::Socket;
use crate::access::{Exchange, Gate, MECHANISM, Secret, refuse_password};
use crate::session::Session;

const MAJOR_VERSION: i32 = 3;
/// Version 3.2 differs from 3.0 only in its longer cancel keys.
const NEWEST_MINOR_VERSION: i32 = 2;
/// Stands in a packet where the version would.
const CANCEL_REQUEST: i32 = 80_877_102;
/// Marks a parameter as an extension of the protocol, of which Frazil knows none.
const EXTENSION_PREFIX: &str = "_pq_.";
const STARTUP_LIMIT: Duration = Duration::from_secs(60);

struct Startup {
    minor_version: i32,
    parameters: Vec<(String, String)>,
}

pub async fn admit(
    socket: &mut Socket,
    gate: &Gate,
    keys: &CancelKeys,
) -> Result<(Session, Registration), Failure> {
    let admission = tokio::time::timeout(STARTUP_LIMIT, start_session(socket, gate, keys));
    admission.await.map_err(|_| Failure::Closed)?
}

/// A client shows an error only once it has sent its startup message.
pub async fn hear_out(socket: &mut Socket, tls: Option<&Arc<ServerConfig>>) -> bool {
    let heard = async { read_startup(socket, tls, &CancelKeys::default()).await.is_ok() };
    tokio::time::timeout(STARTUP_LIMIT, heard).await.unwrap_or(false)
}

async fn start_session(
    socket: &mut Socket,
    gate: &Gate,
    keys: &CancelKeys,
) -> Result<(Session, Registration), Failure> {
    let startup = read_startup(socket, gate.tls.as_ref(), keys).await?;
    if gate.tls.is_some() && !socket.is_encrypted && !socket.peer.to_canonical().is_loopback() {
        let error = Error::new(SqlState::InvalidAuthorization, "this server requires TLS");
        return Err(error.with_hint("Connect with sslmode=verify-full.").into());
    }

    let minor_version = startup.minor_version.min(NEWEST_MINOR_VERSION);
    let names = startup.parameters.iter().map(|(name, _)| name);
    let extensions: Vec<_> =
        names.filter(|name| name.starts_with(EXTENSION_PREFIX)).cloned().collect();
    if minor_version != startup.minor_version || !extensions.is_empty() {
        socket
            .send(NegotiateProtocolVersion::new(MAJOR_VERSION << 16 | minor_version, extensions))?;
    }

    let user = startup.get("user").ok_or_else(|| {
        let message = "no PostgreSQL user name specified in startup packet";
        Error::new(SqlState::InvalidAuthorization, message)
    })?;
    if let Some(secret) = gate.challenge(user, socket.peer)
        && !prove(socket, secret).await?
    {
        return Err(refuse_password(user, socket.peer).into());
    }
    socket.send(Authentication::Ok)?;
    let mut session =
        gate.open_session(gate.admit(user)?, startup.get("database").unwrap_or(user))?;
    if socket.is_encrypted {
        session.note_encrypted();
    }
    startup.configure(&mut session)?;

    let secret_bytes = if minor_version == NEWEST_MINOR_VERSION { 32 } else { 4 };
    let registration = keys.register(session.backend_id(), session.canceller(), secret_bytes);
    socket.send_changed_settings(&mut session)?;
    let CancelKey { id, secret } = registration.key.clone();
    socket.send(BackendKeyData::new(id, SecretKey::Bytes(secret)))?;
    Ok((session, registration))
}

/// Reads packets until the startup message. A cancel request is served, and ends the connection.
async fn read_startup(
    socket: &mut Socket,
    tls: Option<&Arc<ServerConfig>>,
    keys: &CancelKeys,
) -> Result<Startup, Failure> {
    loop {
        let mut body = socket.read_body(0, MAX_SMALL_BYTES).await?;
        match read_i32(&mut body)? {
            SslRequest::BODY_MAGIC_NUMBER => match tls {
                Some(config) => socket.encrypt(config.clone()).await?,
                None => socket.send(SslResponse::Refuse)?,
            },
            GssEncRequest::BODY_MAGIC_NUMBER => socket.send(GssEncResponse::Refuse)?,
            CANCEL_REQUEST => {
                keys.cancel(&CancelKey { id: read_i32(&mut body)?, secret: body.freeze() });
                return Err(Failure::Closed);
            }
            version => return Startup::decode(version, &body),
        }
    }
}

fn read_i32(body: &mut BytesMut) -> Result<i32, Failure> {
    body.try_get_i32().map_err(|_| Failure::malformed("invalid length of startup packet"))
}

/// Tells whether the client knows the password.
async fn prove(socket: &mut Socket, secret: Secret) -> Result<bool, Failure> {
    socket.send(Authentication::SASL(vec![MECHANISM.to_owned()]))?;
    let message = read_response(socket).await?;
    // The mechanism's name ends with a zero byte, and a length follows.
    let first = message
        .strip_prefix(MECHANISM.as_bytes())
        .and_then(|rest| rest.strip_prefix(&[0])?.get(4..));
    let first =
        first.ok_or_else(|| Failure::malformed("client selected an invalid SASL mechanism"))?;
    let (exchange, reply) = Exchange::begin(secret, check_text(first)?)?;
    socket.send(Authentication::SASLContinue(reply.into()))?;
    let Some(reply) = exchange.finish(check_text(&read_response(socket).await?)?)? else {
        return Ok(false);
    };
    socket.send(Authentication::SASLFinal(reply.into())).map(|()| true)
}

async fn read_response(socket: &mut Socket) -> Result<BytesMut, Failure> {
    match socket.peek_tag().await? {
        b'p' => socket.read_body(1, MAX_SMALL_BYTES).await,
        // libpq goes away to ask its user for the password.
        b'X' => Err(Failure::Closed),
        other => {
            Err(Failure::malformed(format!("expected SASL response, got message type {other}")))
        }
    }
}

impl Startup {
    /// The body is names and values in turn, each zero-terminated, and then one more zero.
    fn decode(version: i32, body: &[u8]) -> Result<Self, Failure> {
        let (major, minor_version) = (version >> 16 & 0xffff, version & 0xffff);
        if major != MAJOR_VERSION {
            let message = format!(
                "unsupported frontend protocol {major}.{minor_version}: server supports 3.0 to 3.2"
            );
            return Err(Error::new(SqlState::FeatureNotSupported, message).into());
        }
        let strings = body.split(|&byte| byte == 0).map(check_text).collect::<Result<Vec<_>>>()?;
        match strings.as_chunks() {
            ([pairs @ .., ["", ""]], []) => {
                let pairs = pairs.iter().map(|&[name, value]| (name.to_owned(), value.to_owned()));
                Ok(Self { minor_version, parameters: pairs.collect() })
            }
            _ => Err(Failure::malformed(
                "invalid startup packet layout: expected terminator as last byte",
            )),
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.parameters.iter().rfind(|(given, _)| given == name)?;
        (!value.is_empty()).then_some(value)
    }

    /// Applies `options` first, so that a parameter of its own wins.
    fn configure(&self, session: &mut Session) -> Result<()> {
        for (name, value) in parse_options(self.get("options").unwrap_or_default())? {
            session.configure(&name, &value)?;
        }
        for (name, value) in &self.parameters {
            match name.as_str() {
                "user" | "database" | "options" => {}
                "replication" if matches!(value.as_str(), "false" | "off" | "no" | "0") => {}
                "replication" => return Err(Error::unsupported("a replication connection")),
                _ if name.starts_with(EXTENSION_PREFIX) => {}
                _ => session.configure(name, value)?,
            }
        }
        Ok(())
    }
}

/// The settings in `-c name=value`, `-cname=value` and `--name=value`.
fn parse_options(options: &str) -> Result<Vec<(String, String)>> {
    let mut settings = Vec::new();
    let mut words = split_words(options).into_iter();
    while let Some(word) = words.next() {
        let setting = match word.strip_prefix("-c").or_else(|| word.strip_prefix("--")) {
            Some("") => words.next(),
            attached => attached.map(str::to_owned),
        };
        let setting = setting.ok_or_else(|| {
            let message = format!("invalid command-line argument for server process: {word}");
            Error::new(SqlState::SyntaxError, message)
        })?;
        let (name, value) = setting.split_once('=').ok_or_else(|| {
            Error::new(SqlState::SyntaxError, format!("-c {setting} requires a value"))
        })?;
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

/// Splits at white space. A backslash makes the next character an ordinary one.
fn split_words(text: &str) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}
