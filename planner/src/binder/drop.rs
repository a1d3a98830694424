//! `DROP`, and what `CASCADE` takes with it.

use std::collections::BTreeMap;

use frazil_types::{Error, Notice, Result, SqlState};

use super::Binder;
use super::names::Name;
use super::write::system_table_is_fixed;
use crate::catalog::{Object, ObjectKind, still_needed};
use crate::parser::syntax::DropObjects;
use crate::statement::Action;

impl<'a> Binder<'a> {
    pub(super) fn drop_objects(&mut self, drop: &DropObjects) -> Result<Action> {
        let mut doomed = BTreeMap::new();
        for name in &drop.names {
            match self.object_to_drop(&Name::new(name)?, drop.kind.noun()) {
                Ok(object) => {
                    doomed.insert(object.id, object);
                }
                Err(error) if drop.if_exists && is_absence(&error) => {
                    self.notices.push(Notice(format!("{error}, skipping")));
                }
                Err(error) => return Err(error),
            }
        }
        let only_target = doomed.values().next().copied().filter(|_| doomed.len() == 1);

        // One pass finds them all, because an object comes after everything that it reads.
        let mut edges = Vec::new();
        for object in self.context.catalog.objects() {
            if !doomed.contains_key(&object.id)
                && let Some(&read) = object.dependencies().iter().find_map(|id| doomed.get(id))
            {
                edges.push((&**object, read));
                doomed.insert(object.id, object);
            }
        }
        if !edges.is_empty() && !drop.cascade {
            return Err(still_needed(only_target, edges.into_iter()));
        }
        let cascades = edges.iter().map(|(object, _)| Notice(format!("drop cascades to {object}")));
        self.notices.extend(cascades);
        Ok(Action::Drop { tag: drop.kind.tags().1, objects: doomed.into_keys().rev().collect() })
    }

    fn object_to_drop(&self, name: &Name, noun: &str) -> Result<&'a Object> {
        name.check_schema()?;
        let Some(object) = self.find_object(name) else {
            let message = format!("{noun} \"{}\" does not exist", name.name);
            return Err(Error::new(SqlState::UndefinedTable, message));
        };
        match (&object.kind, object.kind.noun()) {
            (ObjectKind::System(_), _) => Err(system_table_is_fixed(object)),
            (_, actual) if actual == noun => Ok(object),
            (_, actual) => {
                let message = format!("\"{}\" is not a {noun}", name.name);
                Err(Error::new(SqlState::WrongObjectType, message)
                    .with_hint(format!("Use DROP {} to remove a {actual}.", actual.to_uppercase())))
            }
        }
    }
}

fn is_absence(error: &Error) -> bool {
    matches!(error.state, SqlState::UndefinedTable | SqlState::InvalidSchemaName)
}
