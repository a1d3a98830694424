//! Statements that name objects, and change none.

mod listing;
mod ties;
mod verify;

use std::sync::Arc;

use frazil_types::{Column, Datum, Error, Result, SqlType};
use sqlparser::ast::ObjectName;

use super::Binder;
use super::rows::{Output, Rows};
use super::scope::Named;
use crate::catalog::{Object, Privilege};
use crate::definition::{Definition, Edit};
use crate::parser::ddl::syntax::{Kind, Target};
use crate::parser::syntax::Inspection;
use crate::relation::{Relation, Scalar};
use crate::statement::{Action, Since, Subscribe};

impl Binder<'_> {
    pub(super) fn inspect(&mut self, inspection: &Inspection) -> Result<Action> {
        Ok(match inspection {
            Inspection::Objects { kind, within, pattern } => {
                self.show_objects(*kind, within.as_ref(), pattern.as_deref())?
            }
            Inspection::Columns { relation, pattern } => {
                self.show_columns(relation, pattern.as_deref())?
            }
            Inspection::Describe(relation) => self.describe(relation)?,
            Inspection::Definition(target) => self.show_create(target)?,
            Inspection::Plan(target) => {
                Action::Plan(self.readable(target)?.explain(self.context.catalog, &[]))
            }
            Inspection::Profile(target) => Action::Profile(self.readable(target)?.clone()),
            Inspection::Verify(target) => Action::Verify(self.verify(target.as_ref())?),
            Inspection::Wait(None) => Action::Wait(None),
            Inspection::Wait(Some(target)) => Action::Wait(Some(self.readable(target)?.clone())),
            Inspection::Subscribe { cursor, subscription, since, is_full } => {
                Action::Subscribe(self.subscribe(cursor, subscription, *since, *is_full)?)
            }
        })
    }

    fn readable(&self, target: &Target) -> Result<&Arc<Object>> {
        let object = self.any_object(target, false)?;
        self.rights().require(Privilege::Select, self.context.catalog.whole_of(object))?;
        Ok(object)
    }

    /// `EXPLAIN CREATE`.
    pub(super) fn explain_definition(&self, definition: &Definition) -> Action {
        let lines = definition.edits.iter().flat_map(|edit| match edit {
            Edit::Create(object) => object.explain(self.context.catalog, &[]),
            _ => Vec::new(),
        });
        Action::Plan(lines.collect())
    }

    fn subscribe(
        &mut self,
        cursor: &str,
        name: &ObjectName,
        since: Since,
        is_full: bool,
    ) -> Result<Subscribe> {
        let target = Target { kind: Kind::Subscription, name: name.clone(), parameters: None };
        let subscription = self.readable(&target)?.clone();
        let added = [
            (Column::new("op", SqlType::Text), Datum::Text("Insert".into())),
            (Column::new("rw_timestamp", SqlType::Int8), Datum::Null),
        ];
        let columns = subscription
            .columns
            .iter()
            .chain(added.iter().map(|(column, _)| column))
            .cloned()
            .collect();
        let existing = is_full.then(|| {
            let mut rows = self.scanned_by(&subscription)?;
            rows.outputs.extend(added.map(|(Column { name, ty }, value)| Output {
                name,
                value: Scalar::literal(value, ty).into(),
            }));
            self.finish(rows)
        });
        Ok(Subscribe {
            cursor: cursor.to_owned(),
            columns,
            since,
            existing: existing.transpose()?,
            subscription,
        })
    }

    /// The rows of an object whose plan only picks columns of one relation.
    fn scanned_by(&mut self, object: &Object) -> Result<Rows> {
        let scan = object.stream_plan().and_then(|plan| plan.scan_nodes().pop());
        let input = scan.and_then(|(scan, _)| Some((self.context.catalog.get(scan.object)?, scan)));
        let (input, scan) =
            input.ok_or_else(|| Error::corrupt(format_args!("{object} has outlived its input")))?;
        Ok(self.stored_columns(input, scan.columns.iter().copied()))
    }

    fn stored_columns(
        &mut self,
        object: &Arc<Object>,
        positions: impl Iterator<Item = usize>,
    ) -> Rows {
        let columns: Vec<_> =
            positions.map(|at| (self.ids.fresh(object.columns[at].ty.clone()), at)).collect();
        let named = |(field, at): &(_, usize)| Named {
            name: object.columns[*at].name.clone(),
            field: Clone::clone(field),
        };
        let named: Vec<_> = columns.iter().map(named).collect();
        Rows::new(Relation::Scan { object: object.clone(), columns }, &named)
    }
}
