//! `DROP`, and what `CASCADE` takes with it.

use std::collections::HashSet;

use frazil_types::{Error, Notice, Result, SqlState};

use crate::binder::Binder;
use crate::catalog::{Catalog, Object, ObjectId, ObjectKind, still_needed};
use crate::definition::Edit;
use crate::parser::ddl::syntax::{DropObjects, Kind};

impl Binder<'_> {
    pub(super) fn drop_objects(&mut self, drop: &DropObjects) -> Result<Vec<Edit>> {
        let mut targets: Vec<&Object> = Vec::new();
        let mut keys = Vec::new();
        for target in &drop.targets {
            if let Some(key) = self.named_key(target)?.filter(|(_, key)| !key.is_constraint()) {
                keys.push(key);
                continue;
            }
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

        let is_quiet = drop.kind == Kind::Database;
        let mut edits = match is_quiet {
            true => self.in_drop_order(closure(self.context.catalog, &targets).0),
            false => self.drop_all(&targets, drop.cascade)?,
        };
        edits.extend(self.drop_keys(keys)?);
        Ok(edits)
    }

    pub(super) fn drop_all(&mut self, targets: &[&Object], cascade: bool) -> Result<Vec<Edit>> {
        let (doomed, edges) = closure(self.context.catalog, targets);
        if !edges.is_empty() && !cascade {
            let error = still_needed(Some(targets[0]).filter(|_| targets.len() == 1), &edges);
            let readers = edges.iter().filter(|(_, used)| used.as_index().is_some());
            let readers = readers.filter(|_| targets.iter().all(|it| it.as_index().is_some()));
            return Err(readers.fold(error, |error, (user, _)| user.with_delta_join_hint(error)));
        }
        // Postgres would drop the column's default, and keep the table.
        let is_in_default =
            |used: &Object| matches!(used.kind, ObjectKind::Sequence(_) | ObjectKind::Function(_));
        if let Some((table, used)) =
            edges.iter().find(|(user, used)| user.as_table().is_some() && is_in_default(used))
        {
            return Err(Error::unsupported(format_args!("dropping {used} from under {table}")));
        }
        self.notices
            .extend(edges.iter().map(|(object, _)| Notice(format!("drop cascades to {object}"))));
        Ok(self.in_drop_order(doomed))
    }

    fn in_drop_order(&self, doomed: Vec<ObjectId>) -> Vec<Edit> {
        self.context.catalog.in_drop_order(doomed).into_iter().map(Edit::Drop).collect()
    }
}

/// All that must go with `targets`, and for each that was not asked for, what it depends on.
pub(super) fn closure<'c>(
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
            catalog.parts_of(object.id).filter(|owned| seen.insert(owned.id)).map(|owned| &**owned),
        );
        for dependant in catalog.dependants(object.id) {
            // What a table's own sink needs, the table does.
            let owner = dependant.owner.as_ref().and_then(|owner| catalog.get(owner.table));
            let dependant = owner.unwrap_or(dependant);
            // These go silently, with what they are part of.
            let is_part = match &dependant.kind {
                ObjectKind::Sequence(sequence) => sequence.owner.is_some(),
                kind => {
                    dependant.parent == object.id
                        && (matches!(kind, ObjectKind::Index(_)) || dependant.replaces().is_some())
                }
            };
            if !is_part && seen.insert(dependant.id) {
                edges.push((&**dependant, object));
                doomed.push(dependant);
            }
        }
    }
    (doomed.into_iter().map(|object| object.id).collect(), edges)
}
