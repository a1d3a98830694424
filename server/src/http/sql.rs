//! `POST /sql`, by which the console does all that it does. Each request is a session of its own.

use axum::extract::State;
use axum::{Extension, Json};
use frazil_planner::catalog::DEFAULT_DATABASE;
use frazil_types::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Refusal;
use super::login::User;
use crate::access::Gate;
use crate::session::{Answer, Canceller, Remark, Session};

/// Of each statement, and of all together.
const MOST_ROWS: usize = 10_000;
const MOST_BYTES: usize = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    sql: String,
    database: Option<String>,
}

/// A request is dropped when its client goes.
struct CancelOnDrop(Canceller);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub async fn run(
    State(gate): State<Gate>,
    Extension(User(user)): Extension<User>,
    Json(script): Json<Script>,
) -> Result<Json<Value>, Refusal> {
    let mut session =
        gate.open_session(user, script.database.as_deref().unwrap_or(DEFAULT_DATABASE))?;
    let _cancel = CancelOnDrop(session.canceller());
    // A task of its own, so that a commit is never cut short.
    let task = tokio::spawn(async move {
        let reply = answer(&mut session, &script.sql).await;
        session.close().await.and(reply)
    });
    Ok(Json(task.await.map_err(Error::internal)??))
}

async fn answer(session: &mut Session, sql: &str) -> Result<Value> {
    let answers = session.answer_script(sql, MOST_ROWS, MOST_BYTES).await?;
    let zone = session.time_zone();
    let results = answers.into_iter().map(|Answer { tag, columns, rows }| {
        let columns =
            columns.iter().map(|it| json!({ "name": it.name, "type": it.ty.to_string() }));
        let rows =
            rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| cell.to_text(&zone))));
        json!({ "tag": tag, "columns": Vec::from_iter(columns), "rows": Vec::from_iter(rows) })
    });
    let remarks = session.take_remarks().into_iter();
    let mut notices = Vec::from_iter(
        remarks.map(|(Remark::Notice(it) | Remark::Warning(it))| it.message.clone()),
    );
    if session.status() != crate::session::Status::Implicit {
        notices.push("the transaction was not committed, and has been rolled back".into());
    }
    Ok(json!({ "results": Vec::from_iter(results), "notices": notices }))
}
