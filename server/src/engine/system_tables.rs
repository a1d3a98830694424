//! The rows of the `frazil` schema's tables.
//!
//! `rejected_rows` and `view_errors` are the error logs of all objects, each row under the name of
//! its own. So dropping an object drops its errors.

use frazil_dataflow::layout;
use frazil_planner::catalog::{ObjectKind, SystemTable};
use frazil_storage::{Layout, StoredRelation};
use frazil_types::{Batch, Datum, Error, Result, SqlType};

use super::RowSource;
use super::snapshot::Snapshot;
use super::status::{Health, Status, Troubles};

/// The types in an object's error log: those of the table, less the object's name.
pub fn logged_types(table: SystemTable) -> Vec<SqlType> {
    table.columns().into_iter().skip(1).map(|column| column.ty).collect()
}

pub fn rows(table: SystemTable, snapshot: &Snapshot, troubles: &Troubles) -> Result<RowSource> {
    let text = |text: &str| Datum::Text(text.into());
    let error = |health: &Health| health.error.as_deref().map_or(Datum::Null, text);
    let head = |health: &Health| {
        let options = match &health.object.kind {
            ObjectKind::Source(source) => Some(&source.options),
            ObjectKind::Sink(sink) => Some(&sink.options),
            _ => None,
        };
        let connector = options
            .and_then(|options| options.get("connector"))
            .map(|name| text(&name.to_lowercase()));
        [text(&health.name)].into_iter().chain(connector).chain([text(health.state)])
    };

    let status = || Status::at(snapshot, troubles);
    let mut rows: Vec<Vec<Datum>> = Vec::new();
    match table {
        SystemTable::RejectedRows | SystemTable::ViewErrors => {
            return Ok(error_logs(table, snapshot));
        }
        SystemTable::Sources => {
            for source in status()?.sources {
                let offsets = serde_json::to_string(&source.offsets).map_err(Error::internal)?;
                let rest = [
                    Datum::Int8(source.rows_read),
                    Datum::Int8(source.rows_rejected),
                    text(&offsets),
                    error(&source.health),
                ];
                rows.push(head(&source.health).chain(rest).collect());
            }
        }
        SystemTable::Views => {
            for view in status()?.views {
                rows.push(
                    head(&view).chain([error(&view), text(&view.object.definition)]).collect(),
                );
            }
        }
        SystemTable::Sinks => {
            for sink in status()?.sinks {
                let (epoch, at) = match sink.delivered {
                    Some((epoch, at)) => (Datum::Int8(epoch as i64), Datum::TimestampTz(at)),
                    None => (Datum::Null, Datum::Null),
                };
                let rest = [Datum::Int8(sink.pending_bytes as i64), epoch, at, error(&sink.health)];
                rows.push(head(&sink.health).chain(rest).collect());
            }
        }
    }
    let types: Vec<_> = table.columns().into_iter().map(|column| column.ty).collect();
    let rows = Batch::from_rows(&types, rows)?;
    Ok(RowSource::new(move || std::iter::once(Ok(rows.clone()))))
}

fn error_logs(table: SystemTable, snapshot: &Snapshot) -> RowSource {
    let owners = snapshot.catalog.objects().filter(|object| match table {
        SystemTable::RejectedRows => matches!(object.kind, ObjectKind::Source(_)),
        _ => object.stream_plan().is_some(),
    });
    let logs: Vec<_> = owners
        .map(|owner| {
            let log = StoredRelation {
                state: layout::errors(owner.id).0,
                types: logged_types(table).into(),
                layout: Layout::Log,
            };
            (
                Datum::Text(snapshot.catalog.unique_name(owner)),
                RowSource::stored(log, snapshot.state.clone()),
            )
        })
        .collect();
    RowSource::new(move || {
        logs.clone().into_iter().flat_map(|(name, log)| {
            log.read().map(move |rows| {
                let rows = rows?;
                let name = name.to_array(&SqlType::Text, rows.len())?;
                Ok(Batch::new([&[name], rows.columns()].concat(), rows.len()))
            })
        })
    })
}
