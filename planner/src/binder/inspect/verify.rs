//! `VERIFY`: the query that finds where a view's stored rows differ from its own query's.
//!
//! The two sets of rows are weighted 1 and -1, put together, and summed for each distinct row.

use std::sync::Arc;

use frazil_functions::{AggregateFunction, Comparison};
use frazil_types::{Datum, Error, Result, SqlState, SqlType};

use crate::binder::Binder;
use crate::binder::ddl::writes_to_iceberg;
use crate::binder::rows::{Output, Rows, count_is};
use crate::binder::scope::Named;
use crate::binder::select::check_equality;
use crate::catalog::{MaterializedView, Object, ObjectKind, Sink};
use crate::parser::ddl::syntax::{Kind, Target};
use crate::relation::{AggregateCall, Relation, Scalar};
use crate::statement::{Query, Verification};

impl Binder<'_> {
    /// With no target, every materialized view of the database that the role owns.
    pub(super) fn verify(&mut self, target: Option<&Target>) -> Result<Vec<Verification>> {
        let objects = self.context.catalog.objects_of(self.context.namespace.database);
        let objects = match target {
            Some(target) => vec![self.verified(target)?],
            None => objects
                .filter(|object| matches!(object.kind, ObjectKind::MaterializedView(_)))
                .filter(|object| self.rights().owns(object))
                .cloned()
                .collect(),
        };
        let verifications = objects.into_iter().map(|object| {
            self.rights().require_owner(&object)?;
            if matches!(&object.kind, ObjectKind::Sink(sink) if !writes_to_iceberg(&sink.options)) {
                return Err(Error::unsupported("VERIFY of a sink that does not write to Iceberg"));
            }
            // Each query has a budget of its own, as it had when it was created.
            let budget = crate::binder::Budget::new(object.definition.len());
            let rows = Binder::new(self.context, Default::default(), budget).differences(&object);
            Ok(Verification { object, rows })
        });
        verifications.collect()
    }

    /// A table with `ENGINE = iceberg` stands for its sink, under either noun.
    fn verified(&self, target: &Target) -> Result<Arc<Object>> {
        let table = Target { kind: Kind::Table, name: target.name.clone(), parameters: None };
        let table = self.any_object(&table, false).ok();
        let sink = table.and_then(|table| self.context.catalog.engine_sink(table.id));
        match (target.kind, sink) {
            (Kind::Table | Kind::Sink, Some(sink)) => Ok(sink.clone()),
            (Kind::Table, None) => {
                let table = self.any_object(target, false)?;
                let message = format!("{table} does not have ENGINE = iceberg");
                Err(Error::new(SqlState::WrongObjectType, message))
            }
            _ => self.any_object(target, false).cloned(),
        }
    }

    fn differences(&mut self, object: &Arc<Object>) -> Result<Query> {
        check_repeatable(object)?;
        // A sink of a whole view gains columns with it.
        let is_copy = object.stream_plan().is_some_and(|plan| plan.root.scan().is_some());
        let fresh = match object.kind {
            ObjectKind::Sink(_) if is_copy => self.scanned_by(object)?,
            _ => self.pinned_rows(object)?,
        };
        if matches!(object.kind, ObjectKind::Sink(_)) {
            return self.finish(fresh);
        }
        let stored = self.stored_columns(object, 0..object.columns.len());
        let (fresh, mut columns) = self.weighted(fresh, 1)?;
        let inputs = vec![fresh, self.weighted(stored, -1)?.0];
        let union = Relation::Union { fields: self.renew(&mut columns), inputs };

        let weight = columns.pop().ok_or_else(|| Error::internal("rows have no weight"))?.field;
        let sum = AggregateFunction::find("sum", &[SqlType::Int4])
            .ok_or_else(|| Error::internal("sum is not defined"))?;
        let excess = self.ids.fresh(SqlType::Int8);
        let call = AggregateCall {
            output: excess.clone(),
            function: sum,
            args: vec![weight.id],
            distinct: false,
            filter: None,
            order: Vec::new(),
        };
        let group = columns.iter().map(|column| column.field.id).collect();
        let summed = Relation::Aggregate { input: Box::new(union), group, calls: vec![call] };
        let differing = summed.filter(count_is(Comparison::NotEq, &excess, 0));
        columns.push(Named { name: String::new(), field: excess });
        self.finish(Rows::new(differing, &columns))
    }

    /// The rows with a weight after them. A value of a type that has no equality is compared as text.
    fn weighted(&mut self, mut rows: Rows, weight: i32) -> Result<(Relation, Vec<Named>)> {
        for output in &mut rows.outputs {
            if output.value.ty().is_some_and(|ty| check_equality(ty).is_err()) {
                output.value = self.cast(output.value.clone(), &SqlType::Text)?.into();
            }
        }
        let value = Scalar::literal(Datum::Int4(weight), SqlType::Int4).into();
        rows.outputs.push(Output { name: String::new(), value });
        self.materialize(rows)
    }
}

/// Fails if an object's rows depend on when its input came, and not only on what that was.
fn check_repeatable(object: &Object) -> Result<()> {
    let scans = object.stream_plan().map(|plan| plan.scan_nodes()).unwrap_or_default();
    let reason = match &object.kind {
        _ if scans.iter().any(|(scan, _)| scan.is_temporal()) => {
            "a temporal join matched each row when it came"
        }
        ObjectKind::MaterializedView(view) if view.retention.is_some() => {
            "its retention drops rows that the query gives"
        }
        ObjectKind::MaterializedView(MaterializedView { emits_on_window_close: true, .. })
        | ObjectKind::Sink(Sink { emits_on_window_close: true, .. }) => {
            "it holds only the windows that have closed"
        }
        _ => return Ok(()),
    };
    Err(Error::new(SqlState::ObjectNotInPrerequisiteState, reason))
}
