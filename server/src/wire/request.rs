//! The messages that a client sends after startup.
//!
//! pgwire's decoders refuse a short body, but replace invalid UTF-8 and overlook a missing
//! terminator or extra bytes. Those are checked here, so a statement never runs as other text
//! than was sent.

use bytes::BytesMut;
use frazil_types::{Error, check_text};
use pgwire::messages::extendedquery::{
    Bind, Close, Describe, Execute, Flush, MESSAGE_TYPE_BYTE_SYNC, Parse, Sync,
};
use pgwire::messages::simplequery::Query;
use pgwire::messages::{DecodeContext, Message};

use super::Failure;
use super::socket::Socket;

/// SQL text takes many times its size to parse.
const MAX_SQL_BYTES: usize = 16 << 20;
const MAX_DATA_BYTES: usize = 64 << 20;
/// For messages that hold only names.
pub const MAX_SMALL_BYTES: usize = 10_000;

pub enum Request {
    Query(Query),
    Parse(Parse),
    Bind(Bind),
    Describe(Describe),
    Execute(Execute),
    Close(Close),
    Flush,
    Sync,
    /// What a client may still send after its `COPY` has failed.
    Ignored,
}

/// A message during `COPY FROM`.
pub enum CopyMessage {
    Data(BytesMut),
    Done,
    Fail(String),
    /// A Flush or a Sync, which a client sends before it knows that its statement is a `COPY`.
    Ignored,
}

/// A message that is cut from the stream but not decoded.
pub struct Frame {
    tag: u8,
    body: BytesMut,
}

impl Frame {
    pub async fn read(socket: &mut Socket) -> Result<Self, Failure> {
        let tag = socket.peek_tag().await?;
        let limit = match tag {
            b'X' => return Err(Failure::Closed),
            b'Q' | b'P' => MAX_SQL_BYTES,
            b'B' | b'F' | b'd' => MAX_DATA_BYTES,
            b'D' | b'E' | b'C' | b'H' | b'S' | b'c' | b'f' => MAX_SMALL_BYTES,
            _ => return Err(Failure::malformed(format!("invalid frontend message type {tag}"))),
        };
        Ok(Self { tag, body: socket.read_body(1, limit).await? })
    }

    pub fn is_sync(&self) -> bool {
        self.tag == MESSAGE_TYPE_BYTE_SYNC
    }

    /// Whether its answer ends with ReadyForQuery.
    pub fn ends_exchange(&self) -> bool {
        matches!(self.tag, b'Q' | b'S' | b'F')
    }

    pub fn decode_in_copy(self) -> Result<CopyMessage, Failure> {
        match self.tag {
            b'd' => Ok(CopyMessage::Data(self.body)),
            b'c' => Ok(CopyMessage::Done),
            b'f' => {
                let reason = self.body.strip_suffix(&[0]).unwrap_or(&self.body);
                Ok(CopyMessage::Fail(check_text(reason)?.to_owned()))
            }
            b'H' | b'S' => Ok(CopyMessage::Ignored),
            other => Err(Failure::malformed(format!(
                "unexpected message type 0x{other:02X} during COPY from stdin"
            ))),
        }
    }

    pub fn decode(self) -> Result<Request, Failure> {
        let Self { tag, body } = self;
        Ok(match tag {
            b'Q' => Request::Query(decode(body, 0, 1)?),
            b'P' => Request::Parse(decode(body, 0, 2)?),
            b'B' => Request::Bind(decode(body, 0, 2)?),
            b'D' => Request::Describe(decode(body, 1, 1)?),
            b'E' => Request::Execute(decode(body, 0, 1)?),
            b'C' => Request::Close(decode(body, 1, 1)?),
            b'H' => decode(body, 0, 0).map(|_: Flush| Request::Flush)?,
            b'S' => decode(body, 0, 0).map(|_: Sync| Request::Sync)?,
            b'F' => return Err(Error::unsupported("the function call protocol").into()),
            _ => Request::Ignored,
        })
    }
}

/// Decodes a body that has `strings` zero-terminated strings from byte `offset` on.
fn decode<M: Message>(mut body: BytesMut, offset: usize, strings: usize) -> Result<M, Failure> {
    for string in body.get(offset..).unwrap_or_default().split(|&byte| byte == 0).take(strings) {
        check_text(string)?;
    }
    let length = body.len() + 4;
    let message = M::decode_body(&mut body, length, &DecodeContext::default())?;
    if message.message_length() != length {
        return Err(Failure::malformed("invalid message format"));
    }
    Ok(message)
}
