//! How two nodes come to trust a connection.
//!
//! Each sends the magic, whether it has TLS, and a nonce. The dialler says [`Hello`], and the other
//! accepts or says why not, each under an HMAC of the shared key over both nonces. With TLS the HMAC also
//! covers the session's exported secret. So the key vouches for the channel, and certificates need no
//! authority in common.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use aws_lc_rs::hmac;
use frazil_connectors::Trade;
use rustls::ServerConfig;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use uuid::Uuid;

use super::channel::{Channel, Tls};

const MAGIC: &[u8; 7] = b"FRAZIL\0";
/// Counts changes to what nodes say to each other, between releases too.
const PROTOCOL: u32 = 2;
const NONCE_BYTES: usize = 32;
const PROOF_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// A member's first connection, which goes on to carry the leader's orders.
    Join,
    Watch,
    Handover,
    Timely,
    Commits,
    Requests,
    Fragments,
    Source,
    Hire(Trade),
    SqlClient(SocketAddr),
    HttpClient(SocketAddr),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub node: usize,
    pub to: usize,
    pub size: usize,
    /// `None` until the node has been in one.
    pub cluster: Option<Uuid>,
    pub attempt: Option<Uuid>,
    pub purpose: Purpose,
}

/// What every version's hello has.
#[derive(Deserialize)]
struct Versioned {
    version: String,
}

pub enum Failure {
    Unreachable(io::Error),
    /// To try again would not help.
    Refused(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unreachable(error) => error.fmt(f),
            Self::Refused(why) => why.fmt(f),
        }
    }
}

pub fn version() -> String {
    fail::fail_point!("other-version", |_| "0.0.0".into());
    format!("{} (protocol {PROTOCOL})", env!("CARGO_PKG_VERSION"))
}

pub struct Credentials {
    key: hmac::Key,
    tls: Option<Tls>,
}

impl Credentials {
    pub fn new(key: &str, tls: Option<Arc<ServerConfig>>) -> anyhow::Result<Self> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        Ok(Self { key, tls: tls.map(Tls::new).transpose()? })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub async fn dial(&self, tcp: TcpStream, hello: &Hello) -> Result<Channel, Failure> {
        let mut talk = self.begin(tcp, true).await?;
        talk.say("hello", &serde_json::to_vec(hello).map_err(io::Error::from)?).await?;
        match talk.hear("answer").await? {
            refusal if refusal.is_empty() => Ok(talk.channel),
            refusal => Err(Failure::Refused(String::from_utf8_lossy(&refusal).into_owned())),
        }
    }

    /// `judge` may give a reason to refuse.
    pub async fn answer(
        &self,
        tcp: TcpStream,
        judge: impl FnOnce(&Hello) -> Option<String>,
    ) -> Result<(Channel, Hello), Failure> {
        let mut talk = self.begin(tcp, false).await?;
        let said = match talk.hear("hello").await {
            Ok(said) => said,
            Err(failure) => {
                // A real proof would let a stranger try keys at leisure.
                talk.channel.stream().write_all(&[0; size_of::<u16>() + PROOF_BYTES]).await?;
                return talk
                    .channel
                    .stream()
                    .flush()
                    .await
                    .map_err(Failure::from)
                    .and(Err(failure));
            }
        };
        let Versioned { version: theirs } =
            serde_json::from_slice(&said).map_err(io::Error::from)?;
        let refusal = if theirs == version() {
            let hello = serde_json::from_slice(&said).map_err(io::Error::from)?;
            let Some(refusal) = judge(&hello) else {
                return talk.say("answer", &[]).await.map(|()| (talk.channel, hello));
            };
            refusal
        } else {
            format!("the nodes run different versions of Frazil: {theirs} and {}", version())
        };
        talk.say("answer", refusal.as_bytes()).await.and(Err(Failure::Refused(refusal)))
    }

    async fn begin(&self, mut tcp: TcpStream, dials: bool) -> Result<Talk<'_>, Failure> {
        tcp.set_nodelay(true)?;
        let has_tls = u8::from(self.has_tls());
        let own = [&MAGIC[..], &[has_tls], &rand::random::<[u8; NONCE_BYTES]>()].concat();
        let mut theirs = vec![0; own.len()];
        tcp.write_all(&own).await?;
        tcp.read_exact(&mut theirs).await?;
        if !theirs.starts_with(MAGIC) {
            return Err(io::Error::other("what answers there is no node of Frazil's").into());
        } else if theirs[MAGIC.len()] != has_tls {
            let why = "one node has TLS and the other has not: give --tls-cert to all, or to none";
            return Err(Failure::Refused(why.into()));
        }
        let mut context = if dials { [own, theirs] } else { [theirs, own] }.concat();
        let channel = match &self.tls {
            Some(tls) => tls.encrypt(tcp, dials, &mut context).await?,
            None => Channel::Plain(tcp),
        };
        Ok(Talk { channel, key: &self.key, context })
    }
}

struct Talk<'a> {
    channel: Channel,
    key: &'a hmac::Key,
    /// What no other connection has.
    context: Vec<u8>,
}

impl Talk<'_> {
    fn proved(&self, part: &str, message: &[u8]) -> Vec<u8> {
        [part.as_bytes(), &self.context, message].concat()
    }

    async fn say(&mut self, part: &str, message: &[u8]) -> Result<(), Failure> {
        let length = u16::try_from(message.len()).map_err(io::Error::other)?;
        let proof = hmac::sign(self.key, &self.proved(part, message));
        let frame = [&length.to_be_bytes(), message, proof.as_ref()].concat();
        self.channel.stream().write_all(&frame).await?;
        Ok(self.channel.stream().flush().await?)
    }

    async fn hear(&mut self, part: &str) -> Result<Vec<u8>, Failure> {
        let length = usize::from(self.channel.stream().read_u16().await?);
        let mut message = vec![0; length + PROOF_BYTES];
        self.channel.stream().read_exact(&mut message).await?;
        let proof = message.split_off(length);
        match hmac::verify(self.key, &self.proved(part, &message), &proof) {
            Ok(()) => Ok(message),
            Err(_) => Err(Failure::Refused("the nodes have different cluster keys".into())),
        }
    }
}
