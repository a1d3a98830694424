//! One connection, on the simple protocol, so that values are compared as the server's own text.
//!
//! Spaces count. NULL is written `NULL`, the empty string `(empty)`, and a line break `\n` or
//! `\r`. An error is written `SQLSTATE: message`. Of several statements, the last one answers.

use std::time::Duration;
use std::{fmt, mem};

use async_trait::async_trait;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType};
use tokio_postgres::{Config, NoTls, SimpleQueryMessage};

/// A statement that takes longer has hung.
const STATEMENT_LIMIT: Duration = Duration::from_secs(120);

pub struct Client(tokio_postgres::Client);

#[derive(Debug)]
pub enum ClientError {
    Postgres(tokio_postgres::Error),
    Hung,
}

impl Client {
    pub async fn connect(config: &Config) -> Result<Self, ClientError> {
        let mut config = config.clone();
        let options = format!("{} -c TimeZone=UTC", config.get_options().unwrap_or_default());
        let connected = config.options(options).connect(NoTls).await;
        let (client, connection) = connected.map_err(ClientError::Postgres)?;
        tokio::spawn(connection);
        Ok(Self(client))
    }
}

#[async_trait]
impl AsyncDB for Client {
    type Error = ClientError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, ClientError> {
        let answer = tokio::time::timeout(STATEMENT_LIMIT, self.0.simple_query(sql)).await;
        let messages = answer.map_err(|_| ClientError::Hung)?.map_err(ClientError::Postgres)?;

        let mut output = DBOutput::StatementComplete(0);
        let (mut types, mut rows) = (None, Vec::new());
        for message in messages {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    types = Some(vec![DefaultColumnType::Text; columns.len()]);
                }
                SimpleQueryMessage::Row(row) => {
                    rows.push((0..row.len()).map(|column| show(row.get(column))).collect());
                }
                SimpleQueryMessage::CommandComplete(count) => {
                    output = match types.take() {
                        Some(types) => DBOutput::Rows { types, rows: mem::take(&mut rows) },
                        None => DBOutput::StatementComplete(count),
                    };
                }
                _ => {}
            }
        }
        Ok(output)
    }

    async fn shutdown(&mut self) {}

    async fn sleep(duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

fn show(value: Option<&str>) -> String {
    match value {
        None => "NULL".to_owned(),
        Some("") => "(empty)".to_owned(),
        Some(text) => text.replace('\n', "\\n").replace('\r', "\\r"),
    }
}

impl fmt::Display for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(error) => match error.as_db_error() {
                Some(error) => write!(f, "{}: {}", error.code().code(), error.message()),
                None => error.fmt(f),
            },
            Self::Hung => write!(f, "no answer in {STATEMENT_LIMIT:?}"),
        }
    }
}

impl std::error::Error for ClientError {}
