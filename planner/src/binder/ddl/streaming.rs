//! The objects that a stream plan keeps current: materialized views, sinks and subscriptions.

use std::sync::Arc;

use frazil_types::{Error, Notice, Result, SqlState, TimeZone};
use sqlparser::ast::{GroupByExpr, ObjectName, SelectItem, SetExpr, TableFactor, TableWithJoins};

use super::options::{invalid, retention_period, set_rate_limit, take_retention};
use crate::binder::Binder;
use crate::binder::names::Name;
use crate::binder::rows::Rows;
use crate::catalog::{
    MaterializedView, Object, ObjectKind, Options, Retention, Sink, Subscription,
};
use crate::definition::{Edit, Errand};
use crate::parser::ddl::syntax::{SinkDefinition, SinkInput, ViewDefinition, Written};
use crate::statement::Query;
use crate::stream::{StreamOperator, StreamPlan, StreamRequest};

impl<'a> Binder<'a> {
    pub(super) fn define_materialized_view(
        &mut self,
        object: &mut Object,
        view: &'a ViewDefinition,
        mut options: Options,
    ) -> Result<()> {
        let rows = self.query(&view.query.tree)?;
        let query = self.named_query(rows, &view.columns)?;

        let retention = take_retention(&mut options, &query.columns)?;
        if let Some(limit) = options.remove("backfill_rate_limit") {
            set_rate_limit(&mut object.controls, "backfill_rate_limit", Some(&limit))?;
        }
        if options.remove("source_rate_limit").is_some() {
            let notice =
                "option \"source_rate_limit\" has no effect on a view: set it on the source";
            self.notices.push(Notice(notice.into()));
        }
        self.refuse_other_options(
            &options,
            &["retention", "retention_column", "backfill_rate_limit"],
        )?;
        let (time_zone, emits_on_window_close) =
            (self.context.time_zone, view.emits_on_window_close);
        object.kind = ObjectKind::MaterializedView(MaterializedView {
            plan: self.stream(object, query, time_zone, emits_on_window_close, retention)?,
            query: view.query.text.clone(),
            pins: Some(self.pins()),
            emits_on_window_close,
            retention,
            replaces: None,
        });
        Ok(())
    }

    pub(super) fn define_sink(
        &mut self,
        object: &mut Object,
        sink: &'a SinkDefinition,
    ) -> Result<()> {
        let mut rows = match &sink.input {
            SinkInput::Query(query) => self.query(&query.tree)?,
            SinkInput::Relation(name) => self.whole_relation(name)?,
        };
        let takes_every_column = sink.into.is_none() && is_whole_relation(&sink.input);
        let mut into = None;
        if let Some((table, columns)) = &sink.into {
            let (fitted, target) = self.sink_into(table, columns, rows)?;
            self.uses.objects.insert(target.table);
            (rows, into) = (fitted, Some(target));
        }
        let query = self.named_query(rows, &[])?;
        let plan =
            self.stream(object, query, self.context.time_zone, sink.emits_on_window_close, None)?;
        let (options, format) = (sink.options.clone(), sink.format.clone());
        let query = match &sink.input {
            SinkInput::Query(query) => query.text.clone(),
            SinkInput::Relation(name) => format!("SELECT * FROM {name}"),
        };
        let query = Some((query, self.pins()));
        object.kind = ObjectKind::Sink(Sink {
            plan,
            options,
            format,
            into,
            takes_every_column,
            query,
            emits_on_window_close: sink.emits_on_window_close,
        });
        Ok(())
    }

    pub(super) fn define_subscription(
        &mut self,
        object: &mut Object,
        relation: &ObjectName,
        options: &Options,
    ) -> Result<()> {
        let name = Name::new(relation)?;
        let input = self.object(&name)?;
        if !matches!(input.kind, ObjectKind::Table(_) | ObjectKind::MaterializedView(_)) {
            let message = format!("\"{}\" is not a table or materialized view", input.name);
            return Err(Error::new(SqlState::WrongObjectType, message));
        }
        let mut options = options.clone();
        let retention = options.remove("retention");
        self.refuse_other_options(&options, &["retention"])?;
        let retention = retention.ok_or_else(|| invalid("option \"retention\" is required"))?;
        let retention = retention_period(&retention)?;
        let rows = self.whole_relation(relation)?;
        let query = self.named_query(rows, &[])?;
        let mut plan = self.stream(object, query, self.context.time_zone, false, None)?;
        plan.visit_mut(|node| {
            if let StreamOperator::Scan(scan) = &mut node.operator {
                scan.changes_only = true;
            }
        });
        object.kind = ObjectKind::Subscription(Subscription { plan, retention });
        Ok(())
    }

    fn whole_relation(&mut self, name: &ObjectName) -> Result<Rows> {
        let (relation, range) = self.catalog_relation(&Name::new(name)?)?;
        Ok(Rows::new(relation, &range.columns))
    }

    /// The plan that keeps the query's rows current, as those of `object`.
    pub(super) fn stream(
        &mut self,
        object: &mut Object,
        query: Query,
        time_zone: &TimeZone,
        emits_on_window_close: bool,
        retention: Option<Retention>,
    ) -> Result<StreamPlan> {
        object.columns.clone_from(&query.columns);
        let request = StreamRequest {
            catalog: self.context.catalog,
            time_zone,
            emits_on_window_close,
            allows_delta_joins: !self.context.settings.avoids_delta_joins,
            retention,
        };
        let plan = request.plan(query)?;
        // Through a plain view or a function, the plan may read objects that the query does not name.
        self.uses.objects.extend(plan.scans());
        object.uses = self.uses.objects.iter().copied().collect();
        Ok(plan)
    }

    /// `ALTER SINK ... RESYNC`: a new sink, whose first delivery replaces all that the table holds.
    pub(super) fn resync(&mut self, old: &Object) -> Result<Vec<Edit>> {
        let mut new = self.successor(old);
        match &mut new.kind {
            ObjectKind::Sink(Sink { options, .. }) if writes_to_iceberg(options) => {
                options.insert("resync".into(), "true".into())
            }
            _ => return Err(Error::unsupported("RESYNC of a sink that does not write to Iceberg")),
        };
        self.errands.push(Errand::Deliver(Arc::new(new.clone())));
        Ok(vec![Edit::Drop(old.id), self.built_anew(Arc::new(new))])
    }
}

fn is_whole_relation(input: &SinkInput) -> bool {
    let SinkInput::Query(Written { tree: query, .. }) = input else { return true };
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_plain = |from: &TableWithJoins| {
        from.joins.is_empty() && matches!(from.relation, TableFactor::Table { args: None, .. })
    };
    matches!(select.projection.as_slice(), [SelectItem::Wildcard(_)])
        && matches!(select.from.as_slice(), [from] if is_plain(from))
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
        && select.selection.is_none()
        && select.distinct.is_none()
        && query.with.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
}

pub(in crate::binder) fn writes_to_iceberg(options: &Options) -> bool {
    options.get("connector").is_some_and(|name| name.eq_ignore_ascii_case("iceberg"))
}
