//! A session that reads ranges of a table for a load, on this node or on another.

use std::borrow::Cow;

use frazil_types::{Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::shape::Shape;
use super::value::Batches;
use super::{Mysql, server, upstream_error};
use crate::capture::{Copied, send_copied};
use crate::{Change, Line, Mirror, OptionReader, Options, Trade};

/// One range to read.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub mirror: Mirror,
    pub shape: Shape,
    pub select: String,
}

pub enum Reader {
    Here(Conn),
    There(Line),
}

impl Reader {
    /// Also gives the UUID of the server that the node has reached.
    pub async fn connect(mysql: &Mysql, node: usize) -> Result<(Self, String)> {
        let Some(crew) = mysql.crew.as_ref().filter(|_| node > 0) else {
            return connect(mysql).await.map(|(conn, uuid)| (Self::Here(conn), uuid));
        };
        let mut line = crew.hire(node, Trade::MysqlCopy).await?;
        line.send(&mysql.options).await?;
        let uuid = line.receive::<Result<String>>().await??;
        Ok((Self::There(line), uuid))
    }

    /// Returns once the statements have run.
    pub async fn begin(&mut self, statements: &str) -> Result<()> {
        match self {
            Self::Here(conn) => conn.query_drop(statements).await.map_err(upstream_error),
            Self::There(line) => {
                line.send(&statements).await?;
                line.receive().await?
            }
        }
    }

    pub async fn run(
        mut self,
        mut parts: mpsc::UnboundedReceiver<Part>,
        out: mpsc::Sender<Copied>,
    ) {
        while let Some(part) = parts.recv().await {
            let read = match &mut self {
                Self::Here(conn) => read(conn, &part, &out).await,
                Self::There(line) => fetch(line, &part, &out).await,
            };
            let has_failed = read.is_err();
            if out.send(read.map(|()| None)).await.is_err() || has_failed {
                return;
            }
        }
    }
}

/// The other end of [`Trade::MysqlCopy`]. It ends when the first node hangs up.
pub async fn copy_for_first_node(mut line: Line) -> Result<()> {
    let options: Options = line.receive().await?;
    let mysql = Mysql::new(&mut OptionReader::new(&options), &options, "");
    let connected = async { connect(&mysql?).await }.await;
    line.send(&connected.as_ref().map(|(_, uuid)| uuid)).await?;
    let ((mut conn, _), begin): (_, String) = (connected?, line.receive().await?);
    let begun = conn.query_drop(begin).await.map_err(upstream_error);
    line.send(&begun).await?;
    begun?;
    loop {
        let (conn, part): (_, Part) = (&mut conn, line.receive().await?);
        let reading = |out| async move {
            let end = read(conn, &part, &out).await.map(|()| None);
            drop(out.send(end).await);
        };
        send_copied(&mut line, reading).await?;
    }
}

async fn connect(mysql: &Mysql) -> Result<(Conn, String)> {
    let mut conn = mysql.connect().await?;
    server::uuid(&mut conn).await.map(|uuid| (conn, uuid))
}

async fn read(conn: &mut Conn, part: &Part, out: &mpsc::Sender<Copied>) -> Result<()> {
    let mut result = conn.exec_iter(part.select.as_str(), ()).await.map_err(upstream_error)?;
    let mut batches = Batches::new(&part.mirror, &part.shape);
    while let Some(row) = result.next().await.map_err(upstream_error)? {
        batches.push(1, |at, _| Ok(Cow::Borrowed(row.as_ref(at).unwrap_or(&Value::NULL))))?;
        if let Some(change) = batches.take(true) {
            pass_on(change, out).await?;
        }
    }
    let Some(change) = batches.take(false) else { return Ok(()) };
    pass_on(change, out).await
}

async fn fetch(line: &mut Line, part: &Part, out: &mpsc::Sender<Copied>) -> Result<()> {
    line.send(part).await?;
    while let Some(change) = line.receive::<Copied>().await?? {
        pass_on(change, out).await?;
    }
    Ok(())
}

async fn pass_on(change: Change, out: &mpsc::Sender<Copied>) -> Result<()> {
    out.send(Ok(Some(change))).await.map_err(Error::internal)
}
