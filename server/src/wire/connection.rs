//! The loop that answers a client's messages, and the simple query protocol.
//!
//! An exchange ends with ReadyForQuery: after a Query, or after the Sync that closes a run of
//! extended-protocol messages. An error in such a run skips the rest of it.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;

use frazil_dataflow::panic_error;
use frazil_types::Error;
use futures::FutureExt;
use pgwire::messages::data::MESSAGE_TYPE_BYTE_DATA_ROW;
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus,
};

use super::Failure;
use super::format::RowEncoder;
use super::reply::Severity;
use super::request::{Frame, Request};
use super::socket::Socket;
use crate::session::{Cursor, Formats, Outcome, Remark, Session, Status};

pub struct Connection<'a> {
    pub socket: &'a mut Socket,
    pub session: Session,
}

impl Connection<'_> {
    /// Serves the client until the connection ends, and says why it did.
    pub async fn run(&mut self) -> Failure {
        // A statement that no one waits for could otherwise hold up every writer for ever.
        let canceller = self.session.canceller();
        let hang_up = self.socket.on_hang_up(|| canceller.cancel());
        tokio::select! {
            biased;
            Err(end) = self.serve() => end,
            () = canceller.terminated() => Failure::Fatal(super::terminated()),
            never = hang_up => match never {},
        }
    }

    async fn serve(&mut self) -> Result<Infallible, Failure> {
        self.send_ready().await?;
        let mut is_skipping = false;
        loop {
            let was_idle = !self.socket.has_input();
            let frame = self.next_frame().await?;
            if was_idle {
                self.session.forget_cancel();
            }
            if is_skipping && !frame.is_sync() {
                continue;
            }
            let ends_exchange = frame.ends_exchange();
            let succeeded = self.answer_or_report(frame).await?;
            is_skipping = !succeeded && !ends_exchange;
            if ends_exchange {
                self.send_ready().await?;
            } else if self.socket.is_full() {
                self.socket.flush().await?;
            }
        }
    }

    async fn next_frame(&mut self) -> Result<Frame, Failure> {
        if !self.socket.has_input()
            && let Some((limit, state, name)) = self.session.idle_limit()
            && tokio::time::timeout(limit, self.socket.peek_tag()).await.is_err()
        {
            let message = format!("terminating connection due to {name} timeout");
            return Err(Failure::Fatal(Error::new(state, message)));
        }
        Frame::read(self.socket).await
    }

    /// Tells whether the message was answered with no error.
    async fn answer_or_report(&mut self, frame: Frame) -> Result<bool, Failure> {
        let answer = AssertUnwindSafe(self.answer(frame)).catch_unwind().await;
        match answer.unwrap_or_else(|panic| Err(panic_error(&*panic).into())) {
            Ok(()) => Ok(true),
            Err(Failure::Error(error)) => {
                self.session.fail();
                self.send_remarks()?;
                self.socket.send_report(Severity::Error, &error)?;
                Ok(false)
            }
            Err(end) => Err(end),
        }
    }

    async fn answer(&mut self, frame: Frame) -> Result<(), Failure> {
        // Long paths are boxed here and in sessions, so that each message moves a small future.
        match frame.decode()? {
            Request::Query(message) => Box::pin(self.query(&message.query)).await,
            Request::Parse(message) => self.parse(message),
            Request::Bind(message) => self.bind(message),
            Request::Describe(message) => self.describe(message),
            Request::Execute(message) => self.execute(message).await,
            Request::Close(message) => self.close(message),
            Request::Flush => Ok(self.socket.flush().await?),
            Request::Sync => Ok(self.session.sync().await?),
            Request::Ignored => Ok(()),
        }
    }

    async fn query(&mut self, sql: &str) -> Result<(), Failure> {
        self.session.close_statement("");
        self.session.close_portal("");
        let mut statements = frazil_planner::parse(sql)?.into_iter().peekable();
        if statements.peek().is_none() {
            self.session.sync().await?;
            return self.socket.send(EmptyQueryResponse::new());
        }
        while let Some(statement) = statements.next() {
            let is_last = statements.peek().is_none();
            let prepared = self.session.prepare_once(statement)?;
            let origins = prepared.origins().to_vec();
            let outcome = self.session.execute(prepared, Vec::new(), is_last).await?;
            self.send_remarks()?;
            let tag = match outcome {
                Outcome::Empty => continue,
                Outcome::Done(tag) => tag,
                Outcome::Rows(mut cursor) => {
                    let formats = Formats(vec![cursor.format]);
                    self.socket.send_columns(Some(cursor.columns()), &origins, &formats)?;
                    let count = self.send_rows(&mut cursor, &formats, usize::MAX).await?;
                    cursor.tag(count)
                }
                Outcome::CopyOut(cursor, format) => self.send_copy(cursor, &format).await?,
                Outcome::CopyIn(mut copy) => {
                    self.receive_copy(&mut copy).await?;
                    let tag = self.session.finish_copy(*copy, is_last).await?;
                    self.send_remarks()?;
                    tag
                }
            };
            // The last tag tells the client that all went well, so the commit comes first.
            if is_last {
                self.session.sync().await?;
            }
            self.socket.send(CommandComplete::new(tag))?;
        }
        Ok(())
    }

    /// Sends rows as they come, up to `limit`, and gives their number.
    pub async fn send_rows(
        &mut self,
        cursor: &mut Cursor,
        formats: &Formats,
        limit: usize,
    ) -> Result<usize, Failure> {
        let mut encoder = RowEncoder::new(formats, self.session.time_zone());
        let mut count = 0;
        while count < limit
            && let Some(batch) = self.session.fetch(cursor, limit - count).await?
        {
            for row in 0..batch.len() {
                let body = encoder.encode(cursor.columns(), &batch, row)?;
                self.socket.send_body(MESSAGE_TYPE_BYTE_DATA_ROW, body)?;
                if self.socket.is_full() {
                    self.socket.flush().await?;
                }
            }
            count += batch.len();
        }
        Ok(count)
    }

    pub fn send_remarks(&mut self) -> Result<(), Failure> {
        self.session.take_remarks().iter().try_for_each(|remark| match remark {
            Remark::Notice(notice) => self.socket.send_report(Severity::Notice, notice),
            Remark::Warning(warning) => self.socket.send_report(Severity::Warning, warning),
        })
    }

    async fn send_ready(&mut self) -> Result<(), Failure> {
        self.socket.send_changed_settings(&mut self.session)?;
        self.socket.send(ReadyForQuery::new(match self.session.status() {
            Status::Implicit => TransactionStatus::Idle,
            Status::Explicit => TransactionStatus::Transaction,
            Status::Failed => TransactionStatus::Error,
        }))?;
        Ok(self.socket.flush().await?)
    }
}
