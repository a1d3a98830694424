//! The rows of the `frazil` schema's tables.
//!
//! `rejected_rows` and `view_errors` are the error logs of all objects, each row under the name of
//! its own. So dropping an object drops its errors.

use std::sync::Arc;

use frazil_dataflow::layout;
use frazil_planner::catalog::{ObjectKind, SystemTable};
use frazil_storage::{Layout, StoredRelation};
use frazil_types::{ArrayValue, Batch, Datum, Error, Result, SqlType};

use super::pipeline::{Stage, StageKind, stages};
use super::snapshot::Snapshot;
use super::status::{Health, Status};
use super::{Engine, Job, RowSource, Shared, blocking};
use crate::cluster::NodeFigures;

/// The types in an object's error log: those of the table, less the object's name.
pub fn logged_types(table: SystemTable) -> Vec<SqlType> {
    table.columns().into_iter().skip(1).map(|column| column.ty).collect()
}

pub fn rows(table: SystemTable, snapshot: &Snapshot, shared: &Arc<Shared>) -> Result<RowSource> {
    let text = |text: &str| Datum::Text(text.into());
    let error = |health: &Health| health.error.as_deref().map_or(Datum::Null, text);
    let head = |health: &Health| {
        let connector = health.connector(&snapshot.catalog).map(Datum::Text);
        [text(&health.name)].into_iter().chain(connector).chain([text(health.state)])
    };

    let status = || Status::at(snapshot, shared);
    let mut rows: Vec<Vec<Datum>> = Vec::new();
    match table {
        SystemTable::RejectedRows | SystemTable::ViewErrors => {
            return Ok(error_logs(table, snapshot));
        }
        SystemTable::Sources => {
            for source in status()?.sources {
                let offsets = serde_json::to_string(&source.offsets).map_err(Error::internal)?;
                let slot = shared.slot_of(&source.health.object);
                let rest = [
                    Datum::Int8(source.rows_read),
                    Datum::Int8(source.rows_rejected),
                    text(&offsets),
                    error(&source.health),
                    count(slot.map(|slot| slot.lag)),
                    count(slot.map(|slot| slot.retained)),
                ];
                rows.push(head(&source.health).chain(rest).collect());
            }
        }
        SystemTable::Views => {
            for view in status()?.views {
                let (object, id) = (&view.object, view.object.id);
                let job = Job::of(snapshot.catalog.replacement_of(id).unwrap_or(object), snapshot)?;
                let failed_rebuild = shared.failed_rebuilds.get(id);
                let rebuild_error = failed_rebuild.map(|error| format!("not rebuilt: {error}"));
                let rest = [
                    view.error.clone().or(rebuild_error).map_or(Datum::Null, Datum::Text),
                    text(&object.definition),
                    Datum::Int8(shared.tallies.get(id).touched as i64),
                    job.map_or(Datum::Null, |job| Datum::Float8(job.fraction)),
                ];
                rows.push(head(&view).chain(rest).collect());
            }
        }
        SystemTable::Pipeline => {
            let stages = stages(snapshot, shared)?.into_iter();
            rows.extend(stages.map(|stage| pipeline_row(stage, snapshot, shared)));
        }
        SystemTable::ViewState => return Ok(view_state(snapshot)),
        SystemTable::Nodes => rows = node_rows(shared)?,
        SystemTable::Watermarks => rows = super::time::watermark_rows(snapshot, shared)?,
        SystemTable::Sinks => {
            for sink in status()?.sinks {
                let (epoch, at) = match sink.delivered {
                    Some((epoch, at)) => (Datum::Int8(epoch as i64), Datum::TimestampTz(at)),
                    None => (Datum::Null, Datum::Null),
                };
                let rest = [Datum::Int8(sink.pending_bytes as i64), epoch, at, error(&sink.health)];
                let figures = figure_columns(shared.sinks.figures(sink.health.object.id));
                rows.push(head(&sink.health).chain(rest).chain(figures).collect());
            }
        }
    }
    let types: Vec<_> = table.columns().into_iter().map(|column| column.ty).collect();
    let rows = Batch::from_rows(&types, rows)?;
    Ok(RowSource::new(move || std::iter::once(Ok(rows.clone()))))
}

fn count(count: Option<u64>) -> Datum {
    count.map_or(Datum::Null, |count| Datum::Int8(count as i64))
}

impl Engine {
    /// Those of `frazil.nodes`.
    pub async fn node_rows(&self) -> Result<Vec<Vec<Datum>>> {
        let shared = self.shared.clone();
        blocking(move || node_rows(&shared)).await
    }
}

fn node_rows(shared: &Shared) -> Result<Vec<Vec<Datum>>> {
    let row = |it: NodeFigures| {
        vec![
            Datum::Int8(it.node as i64),
            it.address.map_or(Datum::Null, Datum::Text),
            Datum::Text(if it.node == 0 { "leader" } else { "member" }.into()),
            Datum::Text(format!("{}-{}", it.vnodes.start, it.vnodes.end - 1)),
            Datum::Int8(it.workers as i64),
            count(Some(it.stored_bytes)),
            count(Some(it.disk_free_bytes)),
            count(it.memory_bytes),
            it.cpu_seconds.map_or(Datum::Null, Datum::Float8),
            count(Some(it.sent_bytes)),
            count(Some(it.received_bytes)),
            shared.last_checkpoint_at().map_or(Datum::Null, Datum::TimestampTz),
        ]
    };
    Ok(shared.nodes()?.into_iter().map(row).collect())
}

fn pipeline_row(stage: Stage, snapshot: &Snapshot, shared: &Shared) -> Vec<Datum> {
    let Stage { health: Health { object, name, state, error }, kind, .. } = stage;
    let (lag, messages, cached, progress) = match kind {
        StageKind::Table => (None, None, None, None),
        StageKind::Source { lag_messages, .. } => (None, lag_messages, None, None),
        StageKind::View { cached_bytes, progress, .. } => {
            let lag = (state == "running").then(|| shared.meters.staleness());
            (lag, None, Some(cached_bytes), progress)
        }
        StageKind::Sink { cached_bytes, progress, figures, .. } => {
            (Some(figures.lag()), None, Some(cached_bytes), progress)
        }
    };
    let schema = snapshot.catalog.get(object.parent);
    let database = schema.and_then(|schema| snapshot.catalog.get(schema.parent));
    let inputs = stage.inputs.iter().map(|input| Datum::Int8(input.0.into()));
    let text = |text: Option<String>| text.map_or(Datum::Null, Datum::Text);
    vec![
        Datum::Text(name),
        Datum::Int8(object.id.0.into()),
        Datum::Text(object.kind.noun().into()),
        text(stage.connector),
        Datum::Text(state.into()),
        Datum::Array(Box::new(ArrayValue::list(inputs.collect()))),
        count(stage.changes),
        lag.map_or(Datum::Null, |lag| Datum::Float8(lag.as_secs_f64())),
        count(messages),
        count(Some(stage.stored_bytes)),
        count(cached),
        progress.map_or(Datum::Null, Datum::Float8),
        text(error),
        text(database.map(|database| database.name.clone())),
        Datum::Text(object.schema.clone()),
        Datum::Text(object.name.clone()),
    ]
}

fn figure_columns(figures: super::sink_task::SinkFigures) -> impl Iterator<Item = Datum> {
    let lag = figures.lag().as_secs_f64();
    let files = figures.files.map(|files| [files.data_files, files.delete_files, files.snapshots]);
    let files = files.map(|counts| counts.map(|count| Datum::Int8(count as i64)));
    let error = figures.last_error.map(|(text, at)| [Datum::Text(text), Datum::TimestampTz(at)]);
    std::iter::once(Datum::Float8(lag))
        .chain(files.unwrap_or([const { Datum::Null }; 3]))
        .chain(error.unwrap_or([const { Datum::Null }; 2]))
        .chain([count(figures.changes)])
}

/// Counts what the operators of each view and sink have stored, by reading it all.
fn view_state(snapshot: &Snapshot) -> RowSource {
    let (catalog, state) = (&snapshot.catalog, snapshot.state.clone());
    let views = catalog.objects().filter(|view| {
        matches!(view.kind, ObjectKind::MaterializedView(_) | ObjectKind::Sink(_))
            && view.replaces().is_none()
    });
    let views: Vec<_> = views.map(|view| (catalog.unique_name(view), view.id)).collect();
    RowSource::new(move || {
        let state = state.clone();
        views.clone().into_iter().map(move |(name, view)| {
            let (entries, bytes) =
                super::profile::measure(&[layout::operator_states(view)], &state)?;
            let row =
                vec![Datum::Text(name), Datum::Int8(entries as i64), Datum::Int8(bytes as i64)];
            Batch::from_rows(&[SqlType::Text, SqlType::Int8, SqlType::Int8], [row])
        })
    })
}

fn error_logs(table: SystemTable, snapshot: &Snapshot) -> RowSource {
    let owners = snapshot.catalog.objects().filter(|object| match table {
        SystemTable::RejectedRows => {
            matches!(object.kind, ObjectKind::Source(_) | ObjectKind::Table(_))
        }
        _ => object.stream_plan().is_some(),
    });
    let timed = snapshot.catalog.objects().filter(|object| {
        table == SystemTable::RejectedRows
            && (object.watermark_rule().is_some() || object.row_retention().is_some())
    });
    let logs: Vec<_> = owners
        .map(|owner| (owner, layout::errors(owner.id)))
        .chain(timed.map(|owner| (owner, layout::late_rows(owner.id))))
        .map(|(owner, log)| {
            let log = StoredRelation::new(log.0, logged_types(table), Layout::Log);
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
