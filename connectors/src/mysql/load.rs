//! Reads the rows that a table has.
//!
//! MySQL does not say which transactions a snapshot sees. So one is taken while the table is locked
//! against writers, for as long as three statements take: of this table's, it then sees just those
//! that the server has executed. In a cluster, other nodes take theirs under the same lock (`team`).
//!
//! A first load commits as it goes. If its key begins with an integer it resumes there, from a later
//! snapshot. Some changes then come twice, which does no harm, since each carries its whole row.

use std::borrow::Cow;

use frazil_types::{Error, Result, SqlState};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::gtid::GtidSet;
use super::ranges::KeyRange;
use super::shape::Description;
use super::team::Team;
use super::value::Batches;
use super::{Copying, Mysql, Place, qualified, quoted, server, upstream_error};
use crate::capture::{Load, Stage};
use crate::{Change, Cursor, Mirror};

/// Writers queue behind the wait for the lock, so that is short, and tried again.
const LOCK_PATIENCE: &str = "SET lock_wait_timeout = 1";
const LOCK_WAIT_TIMEOUT: u16 = 1205;

pub async fn run(mut load: Load, mysql: Mysql) -> Result<Cursor> {
    let copied = copy(&mut load, &mysql).await;
    load.finish(copied.map(Stage::Mysql)).await
}

/// How far a load has come.
pub struct Progress<'a> {
    pub load: &'a mut Load,
    pub place: Place,
    fraction: f64,
    estimated_rows: u64,
}

impl Progress<'_> {
    pub async fn change(&mut self, change: Change) -> Result<()> {
        if let Change::Rows { changes, .. } = &change {
            self.fraction += changes.len() as f64 / self.estimated_rows.max(1) as f64;
        }
        self.load.change(change).await
    }

    /// The table has the rows whose key begins with less than `reached`.
    pub async fn reach(&mut self, reached: Option<String>) -> Result<()> {
        // Without a key, a row that came twice would stay twice.
        let reached = reached.filter(|_| self.load.mirror.key.is_some());
        let copying = Some(Copying { reached, fraction: self.fraction.min(0.99) });
        self.load.reach(Stage::Mysql(Place { copying, ..self.place.clone() })).await
    }
}

async fn copy(load: &mut Load, mysql: &Mysql) -> Result<Place> {
    let (mut reader, mirror) = (mysql.connect().await?, load.mirror.clone());
    // Before the team, which may take the last connections that upstream allows.
    let locker = mysql.connect().await?;
    let mut team = Team::hire(&mut reader, mysql, load).await?;
    let (description, seen) = take_snapshot(locker, &mut reader, &mut team, mysql, &mirror).await?;
    let (estimated_rows, column) = (description.rows, description.leading_integer());
    let shape = description.fit(&mirror, mysql)?;
    let leader = shape.fields.iter().position(|field| Some(&field.name) == column.as_ref());
    let leader = leader.filter(|_| mirror.key.is_some());

    let (place, Copying { reached, fraction }) = match &load.cursor.stage {
        Stage::Mysql(
            earlier @ Place { copying: Some(copying @ Copying { reached: Some(_), .. }), .. },
        ) if earlier.shape == shape && leader.is_some() => {
            (Place { copying: None, catch_up: Some(seen), ..earlier.clone() }, copying.clone())
        }
        _ => {
            load.change(Change::Truncate).await?;
            let place =
                Place { executed: seen.clone(), shape, copying: None, catch_up: Some(seen) };
            (place, Copying { reached: None, fraction: 0.0 })
        }
    };
    if load.skips_existing_rows() {
        return Ok(place);
    }

    let start = reached.map(|key| key.parse()).transpose().map_err(Error::corrupt)?;
    let left = KeyRange { table: &mirror.upstream, column: column.as_deref(), start, end: None };
    let mut progress = Progress { load, place, fraction, estimated_rows };
    if team.is_empty() {
        let left = KeyRange { column: leader.and(left.column), ..left };
        copy_alone(&mut reader, left.select(&progress.place.shape), leader, &mut progress).await?;
    } else {
        team.copy(&mut reader, left, &mut progress).await?;
    }
    Ok(progress.place)
}

/// `leader` is the place of the column that `select` is in the order of.
async fn copy_alone(
    reader: &mut Conn,
    select: String,
    leader: Option<usize>,
    progress: &mut Progress<'_>,
) -> Result<()> {
    let mut result = reader.exec_iter(select, ()).await.map_err(upstream_error)?;
    let mut batches = Batches::new(&progress.load.mirror, &progress.place.shape);
    while let Some(row) = result.next().await.map_err(upstream_error)? {
        let value = |at: usize| row.as_ref(at).unwrap_or(&Value::NULL);
        batches.push(1, |at, _| Ok(Cow::Borrowed(value(at))))?;
        let Some(change) = batches.take(true) else { continue };
        progress.change(change).await?;
        progress.reach(leader.map(|at| value(at).as_sql(true))).await?;
    }
    let Some(change) = batches.take(false) else { return Ok(()) };
    progress.change(change).await
}

/// Begins the transactions of the reader and the team, and gives the table and the transactions as
/// they see them.
async fn take_snapshot(
    mut locker: Conn,
    reader: &mut Conn,
    team: &mut Team,
    mysql: &Mysql,
    mirror: &Mirror,
) -> Result<(Description, GtidSet)> {
    let table = qualified(&mirror.upstream);
    let mut lock = format!("LOCK TABLES {table} READ");
    locker.query_drop(LOCK_PATIENCE).await.map_err(upstream_error)?;
    while let Err(error) = locker.query_drop(&lock).await {
        let is_busy =
            matches!(&error, mysql_async::Error::Server(it) if it.code == LOCK_WAIT_TIMEOUT);
        match upstream_error(error) {
            _ if is_busy => tokio::time::sleep(std::time::Duration::from_secs(2)).await,
            error if error.state != SqlState::InsufficientPrivilege => return Err(error),
            // Debezium's users have RELOAD, which allows only a lock on the whole server.
            _ if lock.starts_with("LOCK") => lock = "FLUSH TABLES WITH READ LOCK".into(),
            error => {
                let (database, user) = (quoted(&mirror.upstream.schema), &mysql.user);
                return Err(error.with_hint(format!(
                    "Run upstream: GRANT LOCK TABLES ON {database}.* TO {user}."
                )));
            }
        }
    }
    // Its first read keeps any ALTER TABLE waiting. One that waits already would wait for ever.
    let begin = format!(
        "SET lock_wait_timeout = 2; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; \
             START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; SELECT 1 FROM {table} LIMIT 0"
    );
    let (begun, ()) = tokio::join!(reader.query_drop(begin.as_str()), team.begin(&begin));
    begun.map_err(upstream_error)?;
    // That the locker answers also proves that it has held the lock throughout.
    let seen = server::transactions(&mut locker, "gtid_executed").await?;
    locker.disconnect().await.map_err(upstream_error)?;
    Ok((Description::read(reader, &mirror.upstream).await?, seen))
}
