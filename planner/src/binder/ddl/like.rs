//! `CREATE TABLE (LIKE relation)`: a copy of its columns, and of as much else as is asked for.

use frazil_functions::Expr;
use frazil_types::{Error, Result, SqlState};
use sqlparser::ast::Ident;

use super::sequence;
use super::table::TableDraft;
use crate::binder::Binder;
use crate::binder::names::Name;
use crate::catalog::{Check, Formula, KeyKind, Object, ObjectKind, Privilege, Table, UniqueKey};
use crate::parser::ddl::syntax::{Like, Uniqueness};

impl Binder<'_> {
    /// `draft` has no columns yet.
    pub(super) fn copy_columns(&mut self, draft: &mut TableDraft, like: &Like) -> Result<()> {
        let model = self.object(&Name::new(&like.relation)?)?;
        self.rights().require(Privilege::Select, model)?;
        if model.columns.is_empty() || model.as_index().is_some() {
            let message = format!("relation \"{}\" is invalid in LIKE clause", model.name);
            return Err(Error::new(SqlState::WrongObjectType, message));
        }
        draft.object.columns.extend(model.live_columns().map(|(_, column)| column.clone()));
        if like.includes("comments") {
            draft.object.column_comments.clone_from(&model.column_comments);
        }
        let Some(table) = model.as_table() else { return Ok(()) };
        table.not_null.iter().for_each(|&at| draft.set_not_null(place(model, at)));
        self.copy_defaults(draft, like, model, table)?;
        for (&at, value) in table.generated.iter().filter(|_| like.includes("generated")) {
            draft.table.generated.insert(place(model, at), moved(model, value)?);
        }
        for check in table.checks.iter().filter(|_| like.includes("constraints")) {
            let (id, name) = (self.context.catalog.fresh_id(), check.name.clone());
            draft.table.checks.push(Check { id, name, condition: moved(model, &check.condition)? });
        }
        let mut keys = table.keys().filter(|_| like.includes("indexes"));
        keys.try_for_each(|key| self.copy_key(draft, model, key))
    }

    /// An identity column gets a sequence of its own. A serial one shares the model's.
    fn copy_defaults(
        &mut self,
        draft: &mut TableDraft,
        like: &Like,
        model: &Object,
        table: &Table,
    ) -> Result<()> {
        for (&at, default) in &table.defaults {
            let owned = sequence::of_column(self.context.catalog, model.id, at);
            let identity = owned.and_then(|object| match &object.kind {
                ObjectKind::Sequence(sequence) => sequence::identity_options(sequence),
                _ => None,
            });
            let default = match identity {
                Some(options) if like.includes("identity") => {
                    self.own_sequence(draft, place(model, at), Some(&options))?
                }
                None if like.includes("defaults") => {
                    draft.object.uses.extend(owned.map(|sequence| sequence.id));
                    default.clone()
                }
                _ => continue,
            };
            draft.table.defaults.insert(place(model, at), default);
        }
        Ok(())
    }

    fn copy_key(&self, draft: &mut TableDraft, model: &Object, key: &UniqueKey) -> Result<()> {
        if key.kind == KeyKind::Primary {
            draft.table.primary_key = Some(UniqueKey {
                id: self.context.catalog.fresh_id(),
                name: format!("{}_pkey", draft.object.name),
                columns: key.columns.iter().map(|&at| place(model, at)).collect(),
                ..key.clone()
            });
            return Ok(());
        }
        let columns = key.columns.iter().map(|&at| Ident::new(&model.columns[at].name)).collect();
        let rule = Uniqueness { columns, nulls_are_equal: key.nulls_are_equal };
        self.add_unique_key(draft, None, &rule, key.kind)
    }
}

/// Where a column of the model is in the copy, which lacks the dropped ones.
fn place(model: &Object, column: usize) -> usize {
    model.live_columns().take_while(|(at, _)| *at < column).count()
}

fn moved(model: &Object, formula: &Formula) -> Result<Formula> {
    let column = &mut |at: &usize, ty: &_| Ok(Expr::column(place(model, *at), Clone::clone(ty)));
    Ok(Formula { expr: formula.expr.map_columns(column)?, sql: formula.sql.clone() })
}
