//! `ENGINE = iceberg`: makes a table's own sink, and keeps it in step with the table.
//!
//! A column that is added or renamed changes the sink in place. After any other change to the stored
//! rows a new sink takes over, whose first commit replaces all that the Iceberg table holds.

mod limits;

use std::sync::Arc;

use frazil_types::{Error, Notice, Result, SqlState};

use self::limits::{check_change, check_name};
pub(super) use self::limits::{check_only_copy, storage_of};
use super::text;
use crate::binder::Binder;
use crate::catalog::credentials::CONNECTION_OPTION;
use crate::catalog::{Object, ObjectKind, Options, Owner, Sink, Storage};
use crate::definition::{Edit, Errand};
use crate::parser::ddl::syntax::{Alter, Change};
use crate::relation::Relation;
use crate::statement::Query;

/// The options that a table hands to its sink.
pub(super) const SINK_OPTIONS: [&str; 13] = [
    "commit_checkpoint_interval",
    "commit_checkpoint_size_threshold_mb",
    "commit_retry_num",
    "compaction_interval_sec",
    "enable_compaction",
    "enable_manifest_rewrite",
    "enable_snapshot_expiration",
    "format_version",
    "is_exactly_once",
    "order_key",
    "outbox_limit_mb",
    "partition_by",
    "write_mode",
];
const SINK_OPTION_STARTS: [&str; 3] = ["compaction.", "keep_daily", "snapshot_expiration_"];

pub(super) fn is_sink_option(name: &str) -> bool {
    SINK_OPTIONS.contains(&name) || SINK_OPTION_STARTS.iter().any(|start| name.starts_with(start))
}

/// Takes those for the sink out of a table's options. A connection is its connector's, if it has one.
pub(super) fn take_sink_options(options: &mut Options) -> Options {
    let is_fed = options.contains_key("connector");
    let is_taken = |name: &str| is_sink_option(name) || (name == CONNECTION_OPTION && !is_fed);
    options.extract_if(.., |name, _| is_taken(name)).collect()
}

impl<'a> Binder<'a> {
    /// The sink of a new table.
    pub(super) fn create_sink_of(&mut self, table: &Object, mut options: Options) -> Result<Edit> {
        check_name(table)?;
        if table.is_append_only() && table.as_table().is_some_and(|it| it.primary_key.is_some()) {
            let notice = format!("{table} has a key, so its rows are kept on the local disk too");
            self.notices.push(Notice(notice));
        }
        if let Some(connection) = &self.context.settings.iceberg_engine_connection {
            options.entry(CONNECTION_OPTION.into()).or_insert_with(|| connection.clone());
        }
        let place = [
            ("connector", "iceberg"),
            ("database.name", &table.schema),
            ("table.name", &table.name),
        ];
        options.extend(place.map(|(name, value)| (name.to_owned(), value.to_owned())));

        let id = self.context.catalog.fresh_id();
        let owner = Owner {
            table: table.id,
            token: format!("{}-{}", table.id.0, self.context.now),
            positions: Vec::new(),
            storage: table.as_table().map(|table| table.storage).unwrap_or_default(),
            resyncs: 0,
        };
        let sink = Object {
            schema: table.schema.clone(),
            definition: table.definition.clone(),
            uses: vec![table.id],
            owner: Some(owner),
            ..Object::outermost(id, table.parent, &table.name, ObjectKind::Catalog)
        };
        let mut sink = self.fitted(&sink, table, options)?;
        self.settle_options(&mut sink)?;
        let sink = Arc::new(sink);
        self.errands.extend([Errand::TryOut(sink.clone()), Errand::Deliver(sink.clone())]);
        Ok(Edit::Create(sink))
    }

    /// `sink`, with these options, reading every column that `table` has.
    fn fitted(&mut self, sink: &Object, table: &Object, options: Options) -> Result<Object> {
        let (positions, columns): (Vec<_>, Vec<_>) =
            table.live_columns().map(|(at, column)| (at, column.clone())).unzip();
        let fields = columns.iter().map(|column| self.ids.fresh(column.ty.clone()));
        let scanned = fields.zip(positions.iter().copied()).collect();
        let relation = Relation::Scan { object: Arc::new(table.clone()), columns: scanned };
        let (query, mut new) = (Query { relation, columns, ids: self.ids.clone() }, sink.clone());
        let plan = self.stream(&mut new, query, &table.time_zone()?, false, None)?;
        new.uses.clone_from(&sink.uses);
        new.owner = sink.owner.clone().map(|owner| Owner { positions, ..owner });
        new.kind = ObjectKind::Sink(Sink {
            plan,
            options,
            format: None,
            into: None,
            query: None,
            emits_on_window_close: false,
            takes_every_column: false,
        });
        Ok(new)
    }

    /// Any `ALTER`, with what it means for the sinks of engine tables.
    pub(super) fn alter_with_sinks(&mut self, alter: &'a Alter) -> Result<Vec<Edit>> {
        let catalog = self.context.catalog;
        let table = self.named_object(&alter.target, false).ok();
        let table = table.filter(|table| table.connector().is_some() || table.as_table().is_some());
        match (&alter.change, table, table.and_then(|table| catalog.engine_sink(table.id))) {
            (Change::Resync, Some(table), sink) if table.mirror().is_some() => {
                let mut edits = vec![self.resync_mirror(table)];
                if let Some(sink) = sink {
                    edits.extend(self.resync_table(table, sink)?);
                }
                return Ok(edits);
            }
            (Change::Resync, Some(table), Some(sink)) => return self.resync_table(table, sink),
            (Change::Resync, Some(table), None) => {
                let message =
                    format!("{table} does not have ENGINE = iceberg, and is no CDC table");
                return Err(Error::new(SqlState::WrongObjectType, message));
            }
            (Change::Options(options), Some(table), Some(sink))
                if options.keys().all(|name| is_sink_option(name)) =>
            {
                let (mut table, mut sink) = (Object::clone(table), Object::clone(sink));
                self.change_options(&mut sink, options)?;
                text::set_options(&mut table, options)?;
                return Ok([vec![Edit::Replace(Arc::new(table))], self.with_copies(sink)?].concat());
            }
            _ => {}
        }

        let mut edits = Vec::new();
        for edit in self.alter(alter)? {
            let (new, is_rewritten) = match &edit {
                Edit::Replace(object) => (Some(object.clone()), false),
                Edit::Rewrite { table, .. } => (Some(table.clone()), true),
                _ => (None, false),
            };
            let old =
                new.as_ref().and_then(|new| catalog.get(new.id).zip(catalog.engine_sink(new.id)));
            match new.zip(old) {
                Some((new, (old, sink))) => {
                    check_change(old, &new, sink, is_rewritten)?;
                    edits.extend(self.followed(edit, (old, &new), sink, is_rewritten)?);
                }
                None => edits.push(edit),
            }
        }
        Ok(edits)
    }

    /// An edit of a table, among those that make its sink follow.
    fn followed(
        &mut self,
        edit: Edit,
        (old, new): (&Object, &Object),
        sink: &Object,
        is_rewritten: bool,
    ) -> Result<Vec<Edit>> {
        if old.columns == new.columns && !is_rewritten {
            return Ok(vec![edit]);
        }
        let has_lost_column = old.live_columns().any(|(at, _)| new.columns[at].name.is_empty());
        let keeps_values = !is_rewritten
            && !has_lost_column
            && old.as_table().map(|old| &old.backfills) == new.as_table().map(|new| &new.backfills);
        if keeps_values || new.lives_in_iceberg() {
            let sink = Arc::new(self.fitted(sink, new, options_of(sink))?);
            self.errands.push(Errand::CheckOptions(sink.clone()));
            return Ok(vec![edit, Edit::Replace(sink)]);
        }
        Ok(vec![Edit::Drop(sink.id), edit, Edit::Create(self.rewriting_sink(sink, new)?)])
    }

    fn rewriting_sink(&mut self, old: &Object, table: &Object) -> Result<Arc<Object>> {
        let mut options = options_of(old);
        options.insert("resync".into(), "true".into());
        let id = self.context.catalog.fresh_id();
        let sink = Arc::new(Object { id, ..self.fitted(old, table, options)? });
        if !self.context.settings.allows_history_loss {
            self.errands.push(Errand::CheckHistory(sink.clone()));
        }
        Ok(sink)
    }

    /// Makes the Iceberg table equal to the table, or if that lives there, the other way round.
    fn resync_table(&mut self, table: &Object, old: &Object) -> Result<Vec<Edit>> {
        let mut sink = old.clone();
        let Some(owner) = sink.owner.as_mut().filter(|owner| owner.storage == Storage::Iceberg)
        else {
            let sink = self.rewriting_sink(old, table)?;
            self.errands.push(Errand::Deliver(sink.clone()));
            return Ok(vec![Edit::Drop(old.id), Edit::Create(sink)]);
        };
        owner.resyncs += 1;
        self.notices.extend(self.context.catalog.followers(table.id).map(|follower| {
            Notice(format!(
                "{follower} sees what other engines have changed only once it is rebuilt"
            ))
        }));
        let sink = Arc::new(sink);
        self.errands.push(Errand::Deliver(sink.clone()));
        Ok(vec![Edit::Replace(sink)])
    }
}

fn options_of(sink: &Object) -> Options {
    match &sink.kind {
        ObjectKind::Sink(sink) => sink.options.clone(),
        _ => Options::new(),
    }
}
