//! Checks of privileges. They are made as names are bound, and a plan is bound again whenever the
//! catalog or the role changes, so a prepared statement keeps no right that has been revoked.

use std::collections::BTreeSet;

use frazil_functions::Comparison;
use frazil_types::{Datum, Result, SqlType};
use sqlparser::ast::Expr;

use super::Binder;
use crate::catalog::{Object, ObjectKind, Power, Privilege, Rights, SystemTable};
use crate::definition::Edit;
use crate::parser::syntax::{Assignment, Change, Dml, Matching, MergeAction};
use crate::relation::{Field, Relation, Scalar};

impl<'a> Binder<'a> {
    pub(super) fn rights(&self) -> Rights<'a> {
        self.context.catalog.rights(self.context.role)
    }

    /// To name an object takes `USAGE` on its schema.
    pub(super) fn require_visible(&self, object: &Object) -> Result<()> {
        let (catalog, namespace) = (self.context.catalog, self.context.namespace);
        let schema = catalog.get(object.parent).filter(|parent| parent.kind == ObjectKind::Schema);
        let others = schema.filter(|schema| namespace.temporary_schema() != Some(&schema.name));
        others.map_or(Ok(()), |schema| self.rights().require(Privilege::Usage, schema))
    }

    /// For a statement that shows an object's shape, and none of its rows.
    pub(super) fn require_some_privilege(&self, object: &Object) -> Result<()> {
        let (rights, object) = (self.rights(), self.context.catalog.whole_of(object));
        let privileges = Privilege::all_on(object.kind.noun());
        let held = privileges.iter().find(|&&privilege| rights.may(privilege, object));
        let usual = privileges.iter().find(|it| **it == Privilege::Select).or(privileges.first());
        held.or(usual).map_or(Ok(()), |&privilege| rights.require(privilege, object))
    }

    /// The rows of a system table that are about what the role may read. `name` is its first column.
    pub(super) fn permitted_rows(
        &self,
        table: SystemTable,
        rows: Relation,
        name: &Field,
    ) -> Relation {
        let (catalog, rights) = (self.context.catalog, self.rights());
        if rights.has(Power::ReadAllData) || !table.holds_rows() && rights.has(Power::Monitor) {
            return rows;
        }
        let (mut shown, mut hidden) = (BTreeSet::new(), BTreeSet::new());
        for object in
            catalog.objects().filter(|object| !object.columns.is_empty() || object.is_capture())
        {
            let is_shown = rights.may(Privilege::Select, catalog.whole_of(object));
            if is_shown { &mut shown } else { &mut hidden }.insert(catalog.unique_name(object));
        }
        // A name with a dot in it could pass for one in another schema.
        let tests = shown.difference(&hidden).map(|text| {
            let text = Scalar::literal(Datum::Text(text.clone()), SqlType::Text);
            Scalar::compare(Comparison::Eq, name.scalar(), text)
        });
        rows.filter(Scalar::or(tests.collect()))
    }

    /// Checks each table of the built-in Iceberg catalog that a statement makes an object point to.
    pub(super) fn require_lake_tables(&self, edits: &[Edit]) -> Result<()> {
        let (catalog, rights) = (self.context.catalog, self.rights());
        for edit in edits.iter().filter(|_| !rights.is_superuser()) {
            if let Edit::Create(object) | Edit::Replace(object) = edit
                && let Some(table) = object.builtin_table()
                && catalog.get(object.id).and_then(|old| old.builtin_table()).as_ref()
                    != Some(&table)
            {
                rights.require_lake_table(&table.0, &table.1, object.connector().is_none())?;
            }
        }
        Ok(())
    }
}

/// What a write needs on its table. One that could tell anything of the rows there needs `SELECT`.
pub(super) fn privileges_of(dml: &Dml) -> Vec<Privilege> {
    use Privilege::{Delete, Insert, Select, Update};
    let is_constant = |assignment: &Assignment| matches!(assignment, Assignment::Value(_, value) if matches!(**value, Expr::Value(_)));
    let is_choosy = |it: &Matching| it.predicate.is_some() || !it.joined.is_empty();
    let (mut needed, reads) = match &dml.change {
        Change::Insert(insert) => match &insert.on_conflict {
            Some(conflict) if !conflict.assignments.is_empty() => (vec![Insert, Update], true),
            conflict => (vec![Insert], conflict.as_ref().is_some_and(|it| it.target.is_some())),
        },
        Change::Update(assignments, matching) => {
            (vec![Update], is_choosy(matching) || !assignments.iter().all(is_constant))
        }
        Change::Delete(matching) => (vec![Delete], is_choosy(matching)),
        Change::Merge(merge) => {
            let actions = merge.arms.iter().filter_map(|arm| arm.action.as_ref());
            let needed = actions.map(|action| match action {
                MergeAction::Insert(..) => Insert,
                MergeAction::Update(_) => Update,
                MergeAction::Delete => Delete,
            });
            (needed.collect(), true)
        }
    };
    needed.extend((reads || dml.returning.is_some()).then_some(Select));
    needed
}
