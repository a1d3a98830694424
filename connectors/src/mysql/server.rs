//! What is asked of the server as a whole: its settings, and its binary log.

use frazil_types::{Error, Result, SqlState};
use futures::StreamExt;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Row};

use super::gtid::GtidSet;
use super::{Mysql, upstream_error};
use crate::SlotHealth;
use crate::capture::not_ready;
use crate::options::invalid;

/// Each setting, the value that it needs, and how it gets that.
const NEEDS: [(&str, &str, &str); 5] = [
    ("log_bin", "ON", "Start it with --log-bin."),
    ("binlog_format", "ROW", "Run upstream: SET PERSIST binlog_format = ROW."),
    ("binlog_row_image", "FULL", "Run upstream: SET PERSIST binlog_row_image = FULL."),
    ("binlog_row_value_options", "", "Run upstream: SET PERSIST binlog_row_value_options = ''."),
    ("gtid_mode", "ON", "Start it with --gtid-mode=ON --enforce-gtid-consistency=ON."),
];

pub async fn check(mut conn: Conn, mysql: &Mysql) -> Result<()> {
    if conn.server_version().0 < 8 || setting(&mut conn, "version").await?.contains("MariaDB") {
        return Err(Error::unsupported("capturing from MariaDB, or from a MySQL before 8.0,"));
    }
    for (name, needed, fix) in NEEDS {
        let value = setting(&mut conn, name).await?;
        if value != needed {
            return Err(not_ready(format!("upstream has {name} = {value}"), fix));
        }
    }
    if setting(&mut conn, "server_id").await? == mysql.server_id.to_string() {
        return Err(invalid("option \"server.id\" is the id of the upstream server itself"));
    }
    let executed = transactions(&mut conn, "gtid_executed").await?;
    let tried = async {
        health(&mut conn, None).await?;
        // A reader with the id 0 displaces no other.
        let mut stream = stream(conn, 0, &executed).await?;
        stream.next().await.transpose().map_err(upstream_error)
    };
    tried.await.map(drop).map_err(|error| {
        let grant = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}", mysql.user);
        Error::new(SqlState::InsufficientPrivilege, &error.message)
            .with_hint(format!("Run upstream: {grant}."))
    })
}

async fn setting(conn: &mut Conn, name: &str) -> Result<String> {
    let found = conn.query_first(format!("SHOW GLOBAL VARIABLES LIKE '{name}'")).await;
    Ok(found.map_err(upstream_error)?.map(|(_, value): (String, String)| value).unwrap_or_default())
}

pub async fn uuid(conn: &mut Conn) -> Result<String> {
    setting(conn, "server_uuid").await
}

/// `variable` is `gtid_executed` or `gtid_purged`.
pub async fn transactions(conn: &mut Conn, variable: &str) -> Result<GtidSet> {
    let text: Option<String> =
        conn.query_first(format!("SELECT @@GLOBAL.{variable}")).await.map_err(upstream_error)?;
    GtidSet::parse(&text.unwrap_or_default())
}

/// Reads the transactions other than these. A quiet server sends a heartbeat each second.
pub async fn stream(mut conn: Conn, server_id: u32, executed: &GtidSet) -> Result<BinlogStream> {
    let heartbeat =
        "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000";
    conn.query_drop(heartbeat).await.map_err(upstream_error)?;
    let request = BinlogStreamRequest::new(server_id).with_gtid().with_gtid_set(executed.sids()?);
    conn.get_binlog_stream(request).await.map_err(upstream_error)
}

/// `reached` is the stream's file, and its position in that.
pub async fn health(conn: &mut Conn, reached: Option<(&str, u32)>) -> Result<SlotHealth> {
    let files: Vec<Row> = conn.query("SHOW BINARY LOGS").await.map_err(upstream_error)?;
    let size = |file: &Row| file.get_opt::<u64, _>(1).and_then(Result::ok).unwrap_or(0);
    let lag = reached.map_or(0, |(name, position)| {
        let is_earlier = |file: &&Row| file.get_opt(0) != Some(Ok(name.to_owned()));
        files.iter().skip_while(is_earlier).map(size).sum::<u64>().saturating_sub(position.into())
    });
    Ok(SlotHealth { lag, retained: files.iter().map(size).sum() })
}
