//! `CREATE TEMPORARY`, which the parser gives as a name in the schema `pg_temp`.

use std::sync::Arc;

use frazil_types::{Error, Notice, Result, SqlState};

use crate::binder::Binder;
use crate::binder::names::Name;
use crate::catalog::{Object, ObjectKind, Privilege, TEMPORARY_SCHEMA, is_temporary_schema};
use crate::definition::Edit;

impl Binder<'_> {
    /// The schema for a new object. If that has to be created first, `edits` gets its edit.
    pub(super) fn schema_for(&self, name: &Name, edits: &mut Vec<Edit>) -> Result<Arc<Object>> {
        match name.schema {
            Some(schema) if is_temporary_schema(schema) => self.temporary_schema(schema, edits),
            _ => self.creation_schema(name).cloned(),
        }
    }

    fn temporary_schema(&self, written: &str, edits: &mut Vec<Edit>) -> Result<Arc<Object>> {
        let (catalog, namespace) = (self.context.catalog, self.context.namespace);
        self.rights().require(Privilege::Temporary, self.database()?)?;
        let name = namespace.schema_name(written);
        if namespace.temporary_schema() != Some(name) {
            return Err(invalid("cannot create relations in temporary schemas of other sessions"));
        } else if let Some(schema) = catalog.temporary_schema(namespace) {
            return Ok(schema.clone());
        }
        let schema = Object::new(catalog.fresh_id(), self.database()?, name, ObjectKind::Schema);
        let schema = Arc::new(schema);
        edits.push(Edit::Create(schema.clone()));
        Ok(schema)
    }

    /// Nothing may outlast what it uses, so a view of a temporary relation becomes one itself.
    pub(super) fn settle_lifetime(&mut self, object: &mut Object) -> Result<()> {
        let catalog = self.context.catalog;
        let mut used = object.uses.iter().filter_map(|id| catalog.get(*id));
        let used = used.find(|used| used.is_temporary());
        let noun = object.kind.noun();
        match (&object.kind, object.is_temporary(), used) {
            (ObjectKind::Table(table), false, _) if table.drops_at_commit => {
                Err(invalid("ON COMMIT can only be used on temporary tables"))
            }
            (ObjectKind::Table(_) | ObjectKind::View(_) | ObjectKind::Sequence(_), true, _)
            | (_, false, None) => Ok(()),
            (_, true, _) => Err(Error::unsupported(format_args!("a {noun} in {TEMPORARY_SCHEMA}"))),
            (ObjectKind::View(_), false, Some(used)) => {
                let message = format!("view \"{}\" will be a temporary view", object.name);
                self.notices.push(Notice(message));
                (object.parent, object.schema) = (used.parent, used.schema.clone());
                Ok(())
            }
            (_, false, Some(used)) => Err(Error::new(
                SqlState::FeatureNotSupported,
                format!("a {noun} must not use the temporary relation \"{}\"", used.name),
            )),
        }
    }
}

fn invalid(message: &str) -> Error {
    Error::new(SqlState::InvalidTableDefinition, message)
}
