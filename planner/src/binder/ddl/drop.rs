//! `DROP`, and what `CASCADE` takes with it.

use std::collections::HashSet;

use frazil_types::{Error, Notice, Result, SqlState};

use super::sequence::owned_by;
use crate::binder::Binder;
use crate::catalog::{Catalog, Object, ObjectId, ObjectKind, still_needed};
use crate::definition::Edit;
use crate::parser::ddl::syntax::{DropObjects, Kind};

impl Binder<'_> {
    pub(super) fn drop_objects(&mut self, drop: &DropObjects) -> Result<Vec<Edit>> {
        let mut targets: Vec<&Object> = Vec::new();
        for target in &drop.targets {
            targets.extend(
                self.target_if_exists(target, false, drop.if_exists)?.map(|object| &**object),
            );
        }
        if targets.iter().any(|target| target.id == self.context.namespace.database) {
            return Err(Error::new(
                SqlState::ObjectInUse,
                "cannot drop the currently open database",
            ));
        }

        let catalog = self.context.catalog;
        let (doomed, edges) = closure(catalog, &targets);
        if drop.kind != Kind::Database {
            if !edges.is_empty() && !drop.cascade {
                return Err(still_needed(Some(targets[0]).filter(|_| targets.len() == 1), &edges));
            }
            // Postgres would drop the column's default, and keep the table.
            if let Some((table, used)) = edges
                .iter()
                .find(|(user, used)| user.as_table().is_some() && user.parent != used.id)
            {
                return Err(Error::unsupported(format_args!("dropping {used} from under {table}")));
            }
            self.notices.extend(
                edges.iter().map(|(object, _)| Notice(format!("drop cascades to {object}"))),
            );
        }
        Ok(in_drop_order(catalog, doomed).into_iter().map(Edit::Drop).collect())
    }
}

/// All that must go with `targets`, and for each that was not asked for, what it depends on.
fn closure<'c>(
    catalog: &'c Catalog,
    targets: &[&'c Object],
) -> (Vec<ObjectId>, Vec<(&'c Object, &'c Object)>) {
    let mut seen = HashSet::new();
    let mut doomed: Vec<_> =
        targets.iter().copied().filter(|target| seen.insert(target.id)).collect();
    let (mut edges, mut next) = (Vec::new(), 0);
    while let Some(&object) = doomed.get(next) {
        next += 1;
        doomed.extend(
            owned_by(catalog, object.id)
                .filter(|owned| seen.insert(owned.id))
                .map(|owned| &**owned),
        );
        for dependant in catalog.dependants(object.id) {
            // A sequence goes silently, with the table that owns it.
            let is_owned = matches!(&dependant.kind, ObjectKind::Sequence(sequence) if sequence.owner.is_some());
            if !is_owned && seen.insert(dependant.id) {
                edges.push((&**dependant, object));
                doomed.push(dependant);
            }
        }
    }
    (doomed.into_iter().map(|object| object.id).collect(), edges)
}

/// Each object before all that it needs.
fn in_drop_order(catalog: &Catalog, doomed: Vec<ObjectId>) -> Vec<ObjectId> {
    let (mut order, mut entered) = (Vec::new(), HashSet::new());
    let mut pending: Vec<_> = doomed.into_iter().map(|id| (id, false)).collect();
    while let Some((id, dependants_are_gone)) = pending.pop() {
        if dependants_are_gone {
            order.push(id);
        } else if entered.insert(id) {
            pending.push((id, true));
            pending.extend(catalog.dependants(id).map(|dependant| (dependant.id, false)));
        }
    }
    order
}
