//! `ALTER`, as far as it leaves an object's stored rows as they are.

use std::sync::Arc;

use frazil_types::{Error, Notice, Result, SqlState};

use super::options::{invalid, retention_period, set_rate_limit};
use super::{sequence, text};
use crate::binder::Binder;
use crate::catalog::{Object, ObjectId, ObjectKind, Privilege, denied, name_taken};
use crate::definition::Edit;
use crate::parser::ddl::syntax::{Alter, Change, Target};

impl<'a> Binder<'a> {
    pub(super) fn alter(&mut self, alter: &'a Alter) -> Result<Vec<Edit>> {
        if let Change::Rename(name) = &alter.change
            && let Some((table, key)) = self.named_key(&alter.target)?
        {
            return self.rename_key(table, key.id, &name.value).map(|edit| vec![edit]);
        }
        let any_relation =
            matches!(alter.change, Change::Rename(_) | Change::SetSchema(_) | Change::Owner(_));
        let Some(object) = self.target_if_exists(&alter.target, any_relation, alter.if_exists)?
        else {
            return Ok(Vec::new());
        };
        let mut changed = Object::clone(object);
        match &alter.change {
            Change::Rename(_) if object.id == self.context.namespace.database => {
                let message = "current database cannot be renamed";
                return Err(Error::new(SqlState::FeatureNotSupported, message));
            }
            Change::Rename(name)
                if object.kind == ObjectKind::Schema
                    && (object.is_temporary() || name.value.starts_with("pg_")) =>
            {
                let message = format!("unacceptable schema name \"{}\"", name.value);
                return Err(Error::new(SqlState::ReservedName, message)
                    .with_detail("The prefix \"pg_\" is reserved for system schemas."));
            }
            Change::Rename(name) => {
                self.require_right_to_name(object, self.context.role)?;
                return self.renamed(object, &name.value);
            }
            Change::SetSchema(_) if matches!(object.kind, ObjectKind::Index(_)) => {
                let message = format!("cannot change schema of index \"{}\"", object.name);
                return Err(Error::new(SqlState::WrongObjectType, message)
                    .with_hint("Change the schema of the table instead."));
            }
            Change::SetSchema(name) => {
                let schema = super::changeable(self.schema(&name.value)?)?;
                self.rights().require(Privilege::Create, schema)?;
                if schema.is_temporary() || object.is_temporary() {
                    let message = "cannot move objects into or out of temporary schemas";
                    return Err(Error::new(SqlState::FeatureNotSupported, message));
                }
                let moved = std::iter::once(object).chain(self.context.catalog.parts_of(object.id));
                return moved.map(|object| in_schema(object, schema.id, &schema.name)).collect();
            }
            Change::Swap(name) => {
                let other =
                    Target { kind: alter.target.kind, name: name.clone(), parameters: None };
                return self.swap(object, self.named_object(&other, false)?);
            }
            Change::Owner(role) => {
                let whole = self.context.catalog.whole_of(object);
                let owner = self.new_owner(role)?;
                if whole.id != object.id && owner != whole.access.owner {
                    let message = format!("cannot change the owner of {object}, a part of {whole}");
                    return Err(Error::new(SqlState::FeatureNotSupported, message));
                }
                if owner != whole.access.owner {
                    self.require_right_to_name(whole, owner)?;
                }
                return Ok(self.give(whole, owner));
            }
            Change::Restart(first) => return Ok(vec![sequence::restart(object, *first)?]),
            Change::Table(changes) => {
                return reshaped(object.id, self.alter_table(object, changes)?);
            }
            Change::Query(view) => return self.redefine(object, view),
            Change::Set(name, value) => {
                self.set(&mut changed, name, value.as_deref())?;
                // While a view is rebuilt, it is the hidden one that loads.
                let hidden = self.context.catalog.replacement_of(object.id);
                let hidden = hidden
                    .filter(|_| name == "backfill_rate_limit")
                    .map(|hidden| Object { controls: changed.controls, ..Object::clone(hidden) });
                return Ok(hidden.into_iter().chain([changed]).map(replace).collect());
            }
            Change::Pause(_) if object.as_table().is_some() && object.connector().is_none() => {
                return Err(Error::new(
                    SqlState::WrongObjectType,
                    format!("{object} has no connector"),
                ));
            }
            Change::Pause(is_paused) => changed.controls.is_paused = *is_paused,
            Change::ResetOffsets(to) => return Ok(vec![self.reset_offsets(changed, to)?]),
            Change::Resync => return self.resync(object),
            Change::Options(options) => {
                self.change_options(&mut changed, options)?;
                return self.with_copies(changed);
            }
            Change::Secret { options, value } => {
                self.define_secret(&mut changed, options, value)?;
                return self.with_copies(changed);
            }
        }
        Ok(vec![replace(changed)])
    }

    /// To rename an object, or to be given it, takes the right to create one in its place.
    fn require_right_to_name(&self, object: &Object, role: ObjectId) -> Result<()> {
        let (catalog, rights) = (self.context.catalog, self.rights());
        match (&object.kind, catalog.get(object.parent)) {
            _ if rights.is_superuser() || object.is_temporary() => Ok(()),
            (ObjectKind::Schema, Some(database)) => rights.require(Privilege::Create, database),
            (ObjectKind::Database, _) if !rights.has_attribute(|role| role.creates_databases) => {
                Err(denied(format!("permission denied to change {object}")))
            }
            (ObjectKind::Database, _) | (_, None) => Ok(()),
            (_, Some(schema)) => catalog.rights(role).require(Privilege::Create, schema),
        }
    }

    /// A schema's objects carry its name, and so does a view's replacement.
    fn renamed(&self, object: &Object, name: &str) -> Result<Vec<Edit>> {
        let catalog = self.context.catalog;
        let is_schema = object.kind == ObjectKind::Schema;
        let inside = catalog.objects().filter(|inner| is_schema && inner.parent == object.id);
        let inside = inside.map(|inner| in_schema(inner, object.id, name));
        let named =
            std::iter::once(object).chain(catalog.replacement_of(object.id).map(|new| &**new));
        let named = named.map(|object| Object { name: name.to_owned(), ..object.clone() });
        named.map(under_new_name).chain(inside).collect()
    }

    fn rename_key(&self, table: &Object, id: ObjectId, name: &str) -> Result<Edit> {
        if let Some(other) = self.context.catalog.relation_in(table.parent, name) {
            return Err(name_taken(other));
        }
        let mut table = table.clone();
        if let ObjectKind::Table(table) = &mut table.kind
            && let Some(key) = table.keys_mut().find(|key| key.id == id)
        {
            name.clone_into(&mut key.name);
        }
        Ok(replace(table))
    }

    /// Exchanges two names. What reads either object goes on reading the same one.
    fn swap(&self, left: &Object, right: &Object) -> Result<Vec<Edit>> {
        if left.id == right.id {
            return Err(invalid(format!("cannot swap {left} with itself")));
        }
        if left.parent != right.parent {
            return Err(invalid(format!(
                "cannot swap {left} with {right}, which is in another schema"
            )));
        }
        // No other object has an empty name.
        let mut edits = vec![replace(Object { name: String::new(), ..left.clone() })];
        edits.extend(self.renamed(right, &left.name)?);
        edits.extend(self.renamed(left, &right.name)?);
        Ok(edits)
    }

    fn set(&mut self, object: &mut Object, name: &str, value: Option<&str>) -> Result<()> {
        use ObjectKind::{MaterializedView, Sink, Source, Subscription, Table};
        let runs = object.stream_plan().is_some() || matches!(object.kind, Table(_) | Source(_));
        match (name, &mut object.kind, value) {
            ("retention", Subscription(subscription), Some(value)) => {
                subscription.retention = retention_period(value)?;
                text::set_options(object, &[(name.to_owned(), value.to_owned())].into())?;
            }
            ("source_rate_limit", Source(_) | Table(_), _)
            | ("sink_rate_limit", Sink(_), _)
            | (
                "backfill_rate_limit",
                MaterializedView(_) | ObjectKind::Index(_) | Sink(_) | Table(_),
                _,
            ) => {
                set_rate_limit(&mut object.controls, name, value)?;
            }
            ("parallelism" | "backfill_parallelism", ..) if runs => {
                let is_valid = |value: &str| {
                    value.parse::<u16>().is_ok()
                        || ["adaptive", "auto"].contains(&value.to_lowercase().as_str())
                };
                if !value.is_none_or(is_valid) {
                    return Err(invalid(format!("{name} must be a number or ADAPTIVE")));
                }
                self.notices
                    .push(Notice(format!("{name} has no effect: all the workers run every view")));
            }
            _ => {
                let message = format!("cannot set {name} on {object}");
                return Err(Error::new(SqlState::WrongObjectType, message));
            }
        }
        Ok(())
    }
}

/// An Iceberg table whose namespace was the old schema by default stays where it is.
fn in_schema(object: &Object, parent: ObjectId, schema: &str) -> Result<Edit> {
    let mut moved = Object { parent, schema: schema.to_owned(), ..object.clone() };
    if moved.builtin_table() != object.builtin_table()
        && let Some((options, _)) = moved.options_mut()
    {
        let pinned = [("database.name".to_owned(), object.schema.clone())];
        options.extend(pinned.clone());
        text::set_options(&mut moved, &pinned.into())?;
    }
    under_new_name(moved)
}

fn under_new_name(object: Object) -> Result<Edit> {
    text::renamed(object).map(replace)
}

/// Brings the definition up to date in the edits that give `id` other columns.
fn reshaped(id: ObjectId, mut edits: Vec<Edit>) -> Result<Vec<Edit>> {
    for edit in &mut edits {
        if let Edit::Replace(object) | Edit::Rewrite { table: object, .. } = edit
            && object.id == id
        {
            *object = Arc::new(text::reshaped(Object::clone(object))?);
        }
    }
    Ok(edits)
}

fn replace(object: Object) -> Edit {
    Edit::Replace(Arc::new(object))
}
