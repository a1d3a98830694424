//! `ALTER MATERIALIZED VIEW ... AS` and `REFRESH`.
//!
//! Each creates a hidden view, which the engine swaps in once it has loaded. A view that reads the
//! old one keeps its state if it can. If that rests on something the swap would break, such as the
//! old view's key, it gets a hidden successor too, and all are swapped in together.

use std::sync::Arc;

use frazil_types::{Datum, Error, Notice, Result, SqlState, TimeZone};
use sqlparser::ast::ObjectName;

use crate::binder::{BindContext, Binder, Budget};
use crate::catalog::{Catalog, MaterializedView, Object, ObjectId, ObjectKind};
use crate::definition::{Edit, Errand};
use crate::parser::ddl::syntax::{Kind, Target, ViewDefinition};
use crate::stream::{must_be_rebuilt_with, successions};

impl<'a> Binder<'a> {
    /// Unless it gives options, the view keeps its retention.
    pub(super) fn redefine(&mut self, old: &Object, view: &'a ViewDefinition) -> Result<Vec<Edit>> {
        let mut options = view.options.clone();
        if let Some(kept) = old.row_retention().filter(|_| options.is_empty()) {
            let period = Datum::Interval(kept.period).to_text(self.context.time_zone);
            options.extend(period.map(|period| ("retention".into(), period)));
            options.insert("retention_column".into(), old.columns[kept.column].name.clone());
        }
        self.defining = Some(old.kind.noun());
        let mut new = self.successor(old);
        new.definition = super::text::of_view(old, view, &options);
        self.define_materialized_view(&mut new, view, options)?;
        if let ObjectKind::MaterializedView(view) = &mut new.kind {
            view.replaces = Some(old.id);
        }
        let columns = &new.columns;
        new.column_comments.retain(|name, _| columns.iter().any(|column| column.name == *name));
        self.rebuild(old, new)
    }

    pub(super) fn refresh(&mut self, name: &ObjectName) -> Result<Vec<Edit>> {
        let target = Target { kind: Kind::MaterializedView, name: name.clone(), parameters: None };
        let old = self.named_object(&target, false)?;
        let new = self.planned_again(old, self.context.catalog)?;
        self.rebuild(old, new)
    }

    /// The successor of a view, whose query means what it always did.
    fn planned_again(&self, old: &Object, catalog: &Catalog) -> Result<Object> {
        let ObjectKind::MaterializedView(view) = &old.kind else {
            return Err(Error::internal("not a materialized view"));
        };
        let context = BindContext { catalog, ..self.context };
        let mut binder = Binder::new(context, Default::default(), Budget::new(view.query.len()));
        binder.defining = Some(old.kind.noun());
        let (mut new, rows) = (binder.successor(old), binder.pinned_rows(old)?);
        let query = binder.finish(rows)?;
        // The new plan may do without an index that the old one read.
        let is_index = |id: ObjectId| catalog.get(id).is_some_and(|it| it.as_index().is_some());
        binder.uses.objects.extend(old.uses.iter().filter(|&&id| !is_index(id)));
        let zone = TimeZone::parse(&view.plan.time_zone)?;
        let plan =
            binder.stream(&mut new, query, &zone, view.emits_on_window_close, view.retention)?;
        let view = MaterializedView { plan, replaces: Some(old.id), ..view.clone() };
        Ok(Object { kind: ObjectKind::MaterializedView(view), ..new })
    }

    fn rebuild(&mut self, old: &Object, new: Object) -> Result<Vec<Edit>> {
        let mut catalog = self.context.catalog.clone();
        if catalog.needed_by(&new).contains(&old.id) {
            let message = format!("the new query of {old} cannot read the view itself");
            return Err(Error::new(SqlState::InvalidObjectDefinition, message));
        }
        let first = new.id;
        let hidden = self.with_readers(old, new)?;
        hidden.iter().try_for_each(|view| catalog.insert(view.clone()))?;
        successions(&catalog, first)?;
        Ok(hidden.into_iter().map(|view| self.built_anew(view)).collect())
    }

    /// `new`, and then the successors of the views that must be rebuilt with it.
    fn with_readers(&mut self, old: &Object, new: Object) -> Result<Vec<Arc<Object>>> {
        let catalog = self.context.catalog;
        // In this one, plain views read the successors already.
        let mut ahead = catalog.clone();
        let new = Arc::new(new);
        ahead.insert(new.clone())?;
        let mut rebuilt = vec![(old, new)];
        let downstream = catalog.in_drop_order([old.id]).into_iter().rev();
        for reader in downstream.filter_map(|id| catalog.get(id)) {
            let mut pointed = Object::clone(reader);
            rebuilt.iter().for_each(|(old, new)| pointed.repoint(old.id, new.id));
            if matches!(reader.kind, ObjectKind::View(_)) {
                ahead.replace(Arc::new(pointed))?;
            } else if rebuilt.iter().any(|(old, new)| must_be_rebuilt_with(reader, old, new)) {
                let new = Arc::new(self.planned_again(&pointed, &ahead).map_err(|error| {
                    error.with_detail(format!("It is in {reader}, which must be rebuilt too."))
                })?);
                ahead.insert(new.clone())?;
                self.notices.push(Notice(format!("rebuild cascades to {reader}")));
                rebuilt.push((reader, new));
            }
        }
        Ok(rebuilt.into_iter().map(|(_, new)| new).collect())
    }

    /// A copy with an id of its own, which loads at the session's rate.
    pub(super) fn successor(&self, old: &Object) -> Object {
        let mut new = Object { id: self.context.catalog.fresh_id(), ..old.clone() };
        new.controls.backfill_rate_limit = self.context.settings.controls.backfill_rate_limit;
        new
    }

    /// Creates a successor, if its inputs still hold all that they had or the user does not mind.
    pub(super) fn built_anew(&mut self, object: Arc<Object>) -> Edit {
        if !self.context.settings.allows_history_loss {
            self.errands.push(Errand::CheckHistory(object.clone()));
        }
        Edit::Create(object)
    }
}
