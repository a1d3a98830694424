//! Privileges and owners: what a new object starts with, and the statements that change those.

use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};
use sqlparser::ast::ObjectName;

use super::changeable;
use crate::binder::Binder;
use crate::binder::names::Name;
use crate::catalog::{
    Access, DefaultGrant, Grant, Object, ObjectId, ObjectKind, PUBLIC, Privilege, ROOT, denied,
};
use crate::definition::Edit;
use crate::parser::ddl::syntax::{Guarded, Kind, Privileges, Role, Verb};

impl<'a> Binder<'a> {
    /// What a new object of this kind has, by custom and by `ALTER DEFAULT PRIVILEGES`.
    pub(super) fn first_access(&self, object: &Object, kind: Kind, owner: ObjectId) -> Access {
        let (catalog, mut access) = (self.context.catalog, Access::owned_by(owner));
        if kind == Kind::Function {
            access.grant(Grant::by_owner(PUBLIC, Privilege::Execute));
        }
        let places = [object.parent, self.context.namespace.database].map(|id| catalog.get(id));
        for default in places.into_iter().flatten().flat_map(|place| &place.access.defaults) {
            if default.creator == owner && covers(&default.noun, kind.noun()) {
                access.grant(default.grant);
            }
        }
        access
    }

    pub(super) fn change_privileges(
        &mut self,
        change: &Privileges,
    ) -> Result<(&'static str, Vec<Edit>)> {
        let grantees = change.grantees.iter().map(|grantee| match grantee {
            None if change.verb.is_grant && change.verb.concerns_option => {
                Err(invalid_grant("grant options can only be granted to roles".into()))
            }
            None => Ok(PUBLIC),
            Some(role) => Ok(self.role(role)?.0.id),
        });
        let grantees = grantees.collect::<Result<Vec<_>>>()?;
        let objects: Vec<_> = match &change.on {
            Guarded::Future { kind, creators, schemas } => {
                let edits = self.change_defaults(change, &grantees, *kind, creators, schemas)?;
                return Ok(("ALTER DEFAULT PRIVILEGES", edits));
            }
            Guarded::Objects(targets) => {
                targets.iter().map(|target| self.any_object(target, true)).collect::<Result<_>>()?
            }
            Guarded::InSchemas(kind, schemas) => {
                let schemas = self.schemas(schemas)?;
                let is_named = |object: &&Arc<Object>| {
                    schemas.iter().any(|schema| schema.id == object.parent)
                        && covers(kind.noun(), object.kind.noun())
                };
                self.context
                    .catalog
                    .objects_of(self.context.namespace.database)
                    .filter(is_named)
                    .collect()
            }
        };
        let mut edits = Vec::new();
        for object in objects {
            let access = self.changed_access(change, &grantees, object)?;
            // Everyone may read what is built in, and no grant changes that.
            if access != object.access && changeable(object).is_ok() {
                edits.extend(self.with_access(object, &access));
            }
        }
        Ok((change.verb.tag(), edits))
    }

    fn changed_access(
        &mut self,
        change: &Privileges,
        grantees: &[ObjectId],
        object: &Object,
    ) -> Result<Access> {
        let (rights, mut access, verb) = (self.rights(), object.access.clone(), change.verb);
        let privileges = named_privileges(change, object.kind.noun())?;
        let passed: Vec<_> =
            privileges.iter().filter_map(|&it| Some((it, rights.grantor(it, object)?))).collect();
        if passed.is_empty() && !rights.owns(object) {
            return Err(denied(format!(
                "permission denied for {} {}",
                object.kind.noun(),
                object.name
            ))
            .with_detail("It takes the privilege WITH GRANT OPTION."));
        } else if passed.len() < privileges.len() && change.privileges.is_some() {
            self.note_unchanged(verb, object);
        }
        for (privilege, grantor) in passed {
            for &grantee in grantees.iter().filter(|it| **it != object.access.owner) {
                apply(verb, Grant { grantor, ..Grant::by_owner(grantee, privilege) }, &mut access);
            }
        }
        if access.drop_orphans() && !verb.cascade {
            return Err(Error::new(
                SqlState::DependentObjectsStillExist,
                "dependent privileges exist",
            )
            .with_hint("Use CASCADE to revoke them too."));
        }
        Ok(access)
    }

    fn change_defaults(
        &self,
        change: &Privileges,
        grantees: &[ObjectId],
        kind: Kind,
        creators: &[Role],
        schemas: &[ObjectName],
    ) -> Result<Vec<Edit>> {
        if kind == Kind::Function && !change.verb.is_grant && grantees.contains(&PUBLIC) {
            return Err(Error::unsupported("revoking EXECUTE on future functions from PUBLIC"));
        }
        let creators = if creators.is_empty() { &[None] } else { creators };
        let creators =
            creators.iter().map(|role| self.new_owner(role)).collect::<Result<Vec<_>>>()?;
        let places =
            if schemas.is_empty() { vec![self.database()?] } else { self.schemas(schemas)? };
        let (noun, privileges) = (kind.noun(), named_privileges(change, kind.noun())?);
        let edits = places.into_iter().map(|place| {
            let mut place = Object::clone(changeable(place)?);
            for &creator in &creators {
                let defaults = &mut place.access.defaults;
                let own = defaults.extract_if(.., |it| it.creator == creator && it.noun == noun);
                let mut own =
                    Access { grants: own.map(|it| it.grant).collect(), ..Access::default() };
                for (&privilege, &grantee) in
                    privileges.iter().flat_map(|it| grantees.iter().map(move |to| (it, to)))
                {
                    apply(change.verb, Grant::by_owner(grantee, privilege), &mut own);
                }
                defaults.extend(own.grants.into_iter().map(|grant| DefaultGrant {
                    creator,
                    noun: noun.into(),
                    grant,
                }));
            }
            Ok(Edit::Replace(Arc::new(place)))
        });
        edits.collect()
    }

    fn schemas(&self, names: &[ObjectName]) -> Result<Vec<&'a Arc<Object>>> {
        names.iter().map(|name| self.schema(Name::new(name)?.unqualified()?)).collect()
    }

    /// A view's replacement, while one loads, must come in with the same.
    fn with_access(&self, object: &Object, access: &Access) -> Vec<Edit> {
        let replacement = self.context.catalog.replacement_of(object.id).map(|it| &**it);
        let changed =
            |it: &Object| Edit::Replace(Arc::new(Object { access: access.clone(), ..it.clone() }));
        [object].into_iter().chain(replacement).map(changed).collect()
    }

    pub(super) fn give(&self, object: &Object, owner: ObjectId) -> Vec<Edit> {
        let mut access = Access { owner, ..object.access.clone() };
        access.grants.retain(|grant| grant.grantee != owner);
        access.grants.iter_mut().for_each(|grant| _ = grant.grantor.take_if(|by| *by == owner));
        if access == object.access { Vec::new() } else { self.with_access(object, &access) }
    }

    /// The roles, and every object of this database that is no part of another, and every database.
    fn belongings(&self, roles: &[Role]) -> Result<(Vec<ObjectId>, Vec<&'a Object>)> {
        let catalog = self.context.catalog;
        let roles = roles.iter().map(|role| self.new_owner(role)).collect::<Result<Vec<_>>>()?;
        if roles.contains(&ROOT) {
            let message = "cannot take away all that root owns, since the server needs it";
            return Err(Error::new(SqlState::DependentObjectsStillExist, message));
        }
        let databases = catalog.objects().filter(|object| object.kind == ObjectKind::Database);
        let objects = catalog.objects_of(self.context.namespace.database).chain(databases);
        Ok((roles, objects.map(|object| &**object).collect()))
    }

    pub(super) fn reassign(&self, roles: &[Role], heir: &Role) -> Result<Vec<Edit>> {
        let ((roles, objects), heir) = (self.belongings(roles)?, self.new_owner(heir)?);
        let owned = objects.into_iter().filter(|object| roles.contains(&object.access.owner));
        Ok(owned.flat_map(|object| self.give(object, heir)).collect())
    }

    /// Revokes what the roles were granted, and drops what they own, except for databases.
    pub(super) fn drop_owned(&mut self, roles: &[Role], cascade: bool) -> Result<Vec<Edit>> {
        let ((roles, objects), mut edits) = (self.belongings(roles)?, Vec::new());
        for object in objects.iter().filter(|it| roles.iter().any(|&role| it.access.mentions(role)))
        {
            let mut access = object.access.clone();
            access.grants.retain(|grant| !roles.contains(&grant.grantee));
            access
                .defaults
                .retain(|it| !roles.contains(&it.creator) && !roles.contains(&it.grant.grantee));
            access.drop_orphans();
            edits.extend(self.with_access(object, &access));
        }
        let catalog = self.context.catalog;
        let is_doomed =
            |it: &&Object| it.kind != ObjectKind::Database && roles.contains(&catalog.owner_of(it));
        let owned: Vec<_> = objects.into_iter().filter(is_doomed).collect();
        edits.extend(self.drop_all(&owned, cascade)?);
        Ok(edits)
    }
}

/// As in Postgres, `TABLES` stands for every kind of relation that a query can read.
fn covers(plural: &str, noun: &str) -> bool {
    plural == noun || plural == "table" && matches!(noun, "view" | "materialized view" | "source")
}

fn named_privileges<'p>(change: &'p Privileges, noun: &str) -> Result<&'p [Privilege]> {
    let all = Privilege::all_on(noun);
    let named = change.privileges.as_deref().unwrap_or(all);
    match named.iter().find(|privilege| !all.contains(privilege)) {
        Some(other) => {
            Err(invalid_grant(format!("invalid privilege type {} for {noun}", other.name())))
        }
        None => Ok(named),
    }
}

fn apply(verb: Verb, grant: Grant, access: &mut Access) {
    if verb.is_grant {
        return access.grant(Grant { is_grantable: verb.concerns_option, ..grant });
    }
    access.grants.retain(|own| verb.concerns_option || !own.is_like(&grant));
    access
        .grants
        .iter_mut()
        .filter(|own| own.is_like(&grant))
        .for_each(|own| own.is_grantable = false);
}

fn invalid_grant(message: String) -> Error {
    Error::new(SqlState::InvalidGrantOperation, message)
}
