//! The extended query protocol: Parse makes a statement, Bind gives it parameters and so makes a
//! portal, and Execute runs the portal, to its end or for some rows at a time.

use frazil_types::{Datum, Error, Result, SqlState, SqlType};
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, MESSAGE_TYPE_BYTE_SYNC, Parse,
    ParseComplete, PortalSuspended, TARGET_TYPE_BYTE_PORTAL, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::Failure;
use super::connection::Connection;
use super::format::{Formats, read_parameters};
use crate::session::{Cursor, Outcome, Prepared, Status};

/// The two ways to leave a parameter's type to the server: no OID, and that of `unknown`.
const UNDECLARED_OIDS: [u32; 2] = [0, 705];

pub struct Portal {
    prepared: Prepared,
    formats: Formats,
    progress: Progress,
}

enum Progress {
    Bound(Vec<Datum>),
    Open(Cursor),
    Finished,
}

impl Connection<'_> {
    pub fn parse(&mut self, message: Parse) -> Result<(), Failure> {
        let declared = message.type_oids.iter().map(|&oid| declared_type(oid));
        let declared = declared.collect::<Result<Vec<_>>>()?;
        self.session.prepare(message.name.unwrap_or_default(), &message.query, &declared)?;
        self.socket.send(ParseComplete::new())
    }

    pub fn bind(&mut self, message: Bind) -> Result<(), Failure> {
        let prepared = self.session.statement(message.statement_name.as_deref().unwrap_or(""))?;
        check_counts(&message, &prepared)?;
        let name = message.portal_name.unwrap_or_default();
        if !name.is_empty() && self.portals.contains_key(&name) {
            let message = format!("cursor \"{name}\" already exists");
            return Err(Error::new(SqlState::DuplicateCursor, message).into());
        }
        let parameters = read_parameters(
            &message.parameters,
            prepared.parameters(),
            &Formats::new(&message.parameter_format_codes)?,
            self.session.time_zone(),
        )?;
        let formats = Formats::new(&message.result_column_format_codes)?;
        self.portals
            .insert(name, Portal { prepared, formats, progress: Progress::Bound(parameters) });
        self.socket.send(BindComplete::new())
    }

    pub fn describe(&mut self, message: Describe) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            TARGET_TYPE_BYTE_STATEMENT => {
                let prepared = self.session.statement(&name)?;
                let oids = prepared.parameters().iter().map(SqlType::oid);
                self.socket.send(ParameterDescription::new(oids.collect()))?;
                self.socket.send_columns(prepared.columns(), &Formats::default())
            }
            TARGET_TYPE_BYTE_PORTAL => {
                let portal = self.portals.get(&name).ok_or_else(|| no_portal(&name))?;
                if portal.prepared.columns().is_some() {
                    self.session.refuse_if_failed()?;
                }
                self.socket.send_columns(portal.prepared.columns(), &portal.formats)
            }
            other => Err(violation(format!("invalid DESCRIBE message subtype {other}")).into()),
        }
    }

    pub async fn execute(&mut self, message: Execute) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        let limit = usize::try_from(message.max_rows).ok().filter(|&rows| rows > 0);
        let mut portal = self.portals.remove(&name).ok_or_else(|| no_portal(&name))?;
        let answer = self.advance(&name, &mut portal, limit.unwrap_or(usize::MAX)).await;
        self.portals.insert(name, portal);
        answer
    }

    pub fn close(&mut self, message: Close) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            TARGET_TYPE_BYTE_STATEMENT => _ = self.session.close_statement(&name),
            TARGET_TYPE_BYTE_PORTAL => _ = self.portals.remove(&name),
            other => return Err(violation(format!("invalid CLOSE message subtype {other}")).into()),
        }
        self.socket.send(CloseComplete::new())
    }

    async fn advance(
        &mut self,
        name: &str,
        portal: &mut Portal,
        limit: usize,
    ) -> Result<(), Failure> {
        let outcome = match std::mem::replace(&mut portal.progress, Progress::Finished) {
            Progress::Bound(parameters) => {
                // Waiting for the next message holds up no client, since none may expect an
                // answer before it has sent a Sync or a Flush.
                let is_last = self.session.status() == Status::Implicit
                    && portal.prepared.columns().is_none()
                    && self.socket.peek_tag().await? == MESSAGE_TYPE_BYTE_SYNC;
                self.session.execute(portal.prepared.clone(), parameters, is_last).await?
            }
            Progress::Open(cursor) => {
                self.session.resume()?;
                Outcome::Rows(cursor)
            }
            Progress::Finished => {
                self.session.refuse_if_failed()?;
                let message = format!("portal \"{name}\" cannot be run");
                return Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message).into());
            }
        };
        self.send_remarks()?;
        match outcome {
            Outcome::Empty => {
                portal.progress = Progress::Bound(Vec::new());
                self.socket.send(EmptyQueryResponse::new())
            }
            Outcome::Done(tag) => self.socket.send(CommandComplete::new(tag)),
            Outcome::Rows(mut cursor) => {
                let count = self.send_rows(&mut cursor, &portal.formats, limit).await?;
                let tag = cursor.tag(count);
                portal.progress = Progress::Open(cursor);
                match count == limit {
                    true => self.socket.send(PortalSuspended::new()),
                    false => self.socket.send(CommandComplete::new(tag)),
                }
            }
        }
    }
}

fn declared_type(oid: u32) -> Result<Option<SqlType>> {
    match SqlType::from_oid(oid) {
        None if !UNDECLARED_OIDS.contains(&oid) => {
            Err(Error::unsupported(format_args!("a parameter of the type with OID {oid}")))
        }
        known => Ok(known),
    }
}

fn check_counts(message: &Bind, prepared: &Prepared) -> Result<()> {
    let (given, needed) = (message.parameters.len(), prepared.parameters().len());
    let formats = message.parameter_format_codes.len();
    if formats > 1 && formats != given {
        return Err(violation(format!(
            "bind message has {formats} parameter formats but {given} parameters"
        )));
    }
    if given != needed {
        let name = message.statement_name.as_deref().unwrap_or("");
        return Err(violation(format!(
            "bind message supplies {given} parameters, but prepared statement \"{name}\" \
             requires {needed}"
        )));
    }
    let formats = message.result_column_format_codes.len();
    match prepared.columns().map(<[_]>::len) {
        Some(columns) if formats > 1 && formats != columns => Err(violation(format!(
            "bind message has {formats} result formats but query has {columns} columns"
        ))),
        _ => Ok(()),
    }
}

fn no_portal(name: &str) -> Error {
    Error::new(SqlState::InvalidCursorName, format!("portal \"{name}\" does not exist"))
}

fn violation(message: String) -> Error {
    Error::new(SqlState::ProtocolViolation, message)
}
