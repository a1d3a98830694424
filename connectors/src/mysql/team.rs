//! Spreads a load over the nodes of a cluster, with a reader on each.
//!
//! All take their snapshots on one server while the table is locked, so all see the same rows of it.
//! A node that cannot do so takes no part.

use std::collections::VecDeque;
use std::time::Duration;

use frazil_types::{Error, Result, SqlState};
use futures::future::join_all;
use mysql_async::Conn;
use tokio::sync::mpsc;

use super::load::Progress;
use super::ranges::KeyRange;
use super::reader::{Part, Reader};
use super::shape::Description;
use super::{Mysql, server};
use crate::capture::{Load, Turns, warn_of_idle_node};

/// Upstream's writers wait for as long as the slowest reader takes to begin.
const BEGIN_PATIENCE: Duration = Duration::from_secs(2);
/// For each reader.
const RANGES_AHEAD: usize = 4;

/// Each reader, with its node.
#[derive(Default)]
pub struct Team(Vec<(usize, Reader)>);

impl Team {
    /// It is empty unless there are other nodes, and several ranges to read.
    pub async fn hire(conn: &mut Conn, mysql: &Mysql, load: &Load) -> Result<Self> {
        let (nodes, table) =
            (mysql.crew.as_ref().map_or(1, |it| it.nodes()), &load.mirror.upstream);
        if nodes == 1 || load.skips_existing_rows() {
            return Ok(Self::default());
        }
        let column = Description::read(conn, table).await?.leading_integer();
        let whole = KeyRange { table, column: column.as_deref(), start: None, end: None };
        if whole.split(conn).await?.1.is_none() {
            return Ok(Self::default());
        }
        let own = &server::uuid(conn).await?;
        let hired = (0..nodes).map(|node| async move {
            let reader = Reader::connect(mysql, node).await.and_then(|(reader, uuid)| {
                (uuid == *own).then_some(reader).ok_or_else(|| unfit("it reached another server"))
            });
            (node, reader)
        });
        Ok(Self::of_the_fit(join_all(hired).await))
    }

    /// `statements` take a snapshot.
    pub async fn begin(&mut self, statements: &str) {
        let begun = std::mem::take(&mut self.0).into_iter().map(|(node, mut reader)| async move {
            let begun = tokio::time::timeout(BEGIN_PATIENCE, reader.begin(statements)).await;
            let begun = begun.map_err(|_| unfit("it took no snapshot in time")).flatten();
            (node, begun.map(|()| reader))
        });
        *self = Self::of_the_fit(join_all(begun).await);
    }

    fn of_the_fit(readers: Vec<(usize, Result<Reader>)>) -> Self {
        let fit = readers.into_iter().filter_map(|(node, reader)| {
            Some((node, reader.inspect_err(|error| warn_of_idle_node(node, error)).ok()?))
        });
        let fit = Vec::from_iter(fit);
        Self(if fit.iter().any(|(node, _)| *node > 0) { fit } else { Vec::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `conn` finds the ranges. It has the table open, so it never waits behind an `ALTER TABLE`
    /// that waits for the readers.
    pub async fn copy(
        self,
        conn: &mut Conn,
        all: KeyRange<'_>,
        progress: &mut Progress<'_>,
    ) -> Result<()> {
        let (mut turns, mut inboxes) = (Turns::default(), Vec::new());
        for (_, reader) in self.0 {
            let (inbox, parts) = mpsc::unbounded_channel();
            turns.add(|out| reader.run(parts, out));
            inboxes.push(inbox);
        }
        let (mut rest, mut dealt, mut next) = (Some(all), VecDeque::new(), 0);
        loop {
            while let Some(left) = rest.filter(|_| dealt.len() < RANGES_AHEAD * inboxes.len()) {
                let (range, after) = left.split(conn).await?;
                let (mirror, shape) = (progress.load.mirror.clone(), progress.place.shape.clone());
                // A reader that has ended gives its reason in its turn.
                drop(inboxes[next].send(Part { select: range.select(&shape), mirror, shape }));
                dealt.push_back(range);
                (rest, next) = (after, (next + 1) % inboxes.len());
            }
            let Some(range) = dealt.pop_front() else { return Ok(()) };
            commit(range, &mut turns, progress).await?;
        }
    }
}

/// A batch at a time, since any number of rows may begin with one integer.
async fn commit(range: KeyRange<'_>, turns: &mut Turns, progress: &mut Progress<'_>) -> Result<()> {
    let mut next = turns.next().await?;
    while let Some(change) = next {
        progress.change(change).await?;
        next = turns.next().await?;
        let reached = range.end.filter(|_| next.is_none()).or(range.start);
        progress.reach(reached.map(|key| key.to_string())).await?;
    }
    Ok(())
}

fn unfit(reason: &str) -> Error {
    Error::new(SqlState::ConnectionFailure, reason)
}
