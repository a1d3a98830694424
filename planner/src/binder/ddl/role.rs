//! Roles and their members.
//!
//! As in Postgres, `CREATEROLE` reaches only the roles that one has created or administers, and gives
//! out no attribute that one lacks.

use std::sync::Arc;

use frazil_types::{Datum, Error, Notice, Result, SqlState, SqlType};
use sqlparser::ast::Ident;

use super::options::invalid;
use crate::binder::Binder;
use crate::catalog::{Access, Catalog, Object, ObjectId, ROOT, Role, Verifier, denied, name_taken};
use crate::definition::Edit;
use crate::parser::ddl::syntax::{self, AccessChange, RoleOption, Verb};

impl<'a> Binder<'a> {
    /// The statement's tag and edits.
    pub(super) fn change_access(&mut self, change: &AccessChange) -> Result<(String, Vec<Edit>)> {
        let (tag, edits) = match change {
            AccessChange::CreateRole { name, if_not_exists, options } => {
                ("CREATE ROLE", self.create_role(name, *if_not_exists, options)?)
            }
            AccessChange::AlterRole(role, options) => {
                ("ALTER ROLE", vec![self.alter_role(role, options)?])
            }
            AccessChange::DropRoles { names, if_exists } => {
                ("DROP ROLE", self.drop_roles(names, *if_exists)?)
            }
            AccessChange::Membership { verb, groups, members } => {
                let tag = if verb.is_grant { "GRANT ROLE" } else { "REVOKE ROLE" };
                (tag, self.change_members(*verb, groups, members)?)
            }
            AccessChange::Privileges(privileges) => self.change_privileges(privileges)?,
            AccessChange::Reassign(roles, heir) => ("REASSIGN OWNED", self.reassign(roles, heir)?),
            AccessChange::DropOwned { roles, cascade } => {
                ("DROP OWNED", self.drop_owned(roles, *cascade)?)
            }
        };
        Ok((tag.to_owned(), edits))
    }

    pub(super) fn role(&self, role: &syntax::Role) -> Result<(&'a Arc<Object>, &'a Role)> {
        let catalog = self.context.catalog;
        match role {
            Some(name) => catalog.role_named(&name.value),
            None => catalog.role_named(&catalog.role_name(self.context.role)),
        }
    }

    /// One that objects may be given to.
    pub(super) fn new_owner(&self, role: &syntax::Role) -> Result<ObjectId> {
        let (role, _) = self.role(role)?;
        let is_allowed = self.context.catalog.may_become(self.context.role, role.id);
        is_allowed
            .then_some(role.id)
            .ok_or_else(|| denied(format!("must be able to SET ROLE \"{}\"", role.name)))
    }

    fn create_role(
        &mut self,
        name: &Ident,
        if_not_exists: bool,
        options: &[RoleOption],
    ) -> Result<Vec<Edit>> {
        let catalog = self.context.catalog;
        if !self.rights().has_attribute(|role| role.creates_roles) {
            return Err(denied("permission denied to create role")
                .with_detail("Only roles with the CREATEROLE attribute may create roles."));
        }
        let mut object = Object::role(catalog.fresh_id(), unreserved(name)?, Role::default());
        object.access = Access::owned_by(self.context.role);
        if catalog.namesake(&object).is_some() {
            return self.skip_if(if_not_exists, name_taken(&object)).map(|()| Vec::new());
        }
        Ok(vec![Edit::Create(self.with_role_options(object, options)?)])
    }

    fn alter_role(&self, role: &syntax::Role, options: &[RoleOption]) -> Result<Edit> {
        let (object, _) = self.role(role)?;
        let is_personal =
            |option: &_| matches!(option, RoleOption::Password(_) | RoleOption::Set(..));
        if object.id != self.context.role || !options.iter().all(is_personal) {
            self.require_manager(object, "alter")?;
        }
        let changed = self.with_role_options(Object::clone(stored(object)?), options)?;
        let is_usable = changed.as_role().is_some_and(|it| it.is_superuser && it.can_log_in);
        if object.id == ROOT && (changed.name != object.name || !is_usable) {
            return Err(denied("permission denied to alter role")
                .with_detail("root keeps its name, and stays a superuser that can log in."));
        }
        Ok(Edit::Replace(changed))
    }

    fn require_manager(&self, role: &Object, verb: &str) -> Result<()> {
        let rights = self.rights();
        let is_allowed =
            rights.has_attribute(|role| role.creates_roles) && rights.administers(role);
        is_allowed.then_some(()).ok_or_else(|| {
            denied(format!("permission denied to {verb} role")).with_detail(format!(
                "It takes the CREATEROLE attribute, and the ADMIN option on role \"{}\".",
                role.name
            ))
        })
    }

    fn with_role_options(&self, mut object: Object, options: &[RoleOption]) -> Result<Arc<Object>> {
        let (mut role, rights) = (object.as_role().cloned().unwrap_or_default(), self.rights());
        let give = |is_on: bool, attribute: fn(&Role) -> bool, name: &str| {
            let is_allowed = !is_on || rights.has_attribute(attribute);
            is_allowed.then_some(is_on).ok_or_else(|| {
                denied(format!("permission denied to give the {name} attribute"))
                    .with_detail("Only a role that has it may give it.")
            })
        };
        for option in options {
            match option {
                RoleOption::Superuser(on) => role.is_superuser = give(*on, |_| false, "SUPERUSER")?,
                RoleOption::CreatesDatabases(on) => {
                    role.creates_databases = give(*on, |it| it.creates_databases, "CREATEDB")?
                }
                RoleOption::CreatesRoles(on) => role.creates_roles = *on,
                RoleOption::Login(on) => role.can_log_in = *on,
                RoleOption::Inherit(on) => role.stands_alone = !on,
                RoleOption::Password(password) => {
                    let password = password.as_deref().filter(|password| !password.is_empty());
                    role.password = password.map(verifier).transpose()?;
                }
                RoleOption::ValidUntil(time) => {
                    let time = Datum::parse(time, &SqlType::TimestampTz, self.context.time_zone)?;
                    role.valid_until =
                        if let Datum::TimestampTz(at) = time { Some(at) } else { None };
                }
                RoleOption::ConnectionLimit(-1) => role.connection_limit = None,
                RoleOption::ConnectionLimit(limit) => {
                    let invalid = |_| invalid(format!("invalid connection limit: {limit}"));
                    role.connection_limit = Some((*limit).try_into().map_err(invalid)?);
                }
                RoleOption::InRoles(groups) => {
                    for group in groups {
                        role.groups.entry(self.group_for(object.id, group, true)?).or_default();
                    }
                }
                RoleOption::Rename(name) => unreserved(name)?.clone_into(&mut object.name),
                RoleOption::Set(name, Some(value)) => {
                    _ = role.settings.insert(name.clone(), value.clone())
                }
                RoleOption::Set(name, None) => {
                    role.settings.retain(|own, _| own != name && name != "all")
                }
            }
        }
        Ok(Arc::new(object.with_role(role)))
    }

    /// A role that this one may admit `member` to, or remove it from.
    fn group_for(&self, member: ObjectId, group: &Ident, admits: bool) -> Result<ObjectId> {
        let (catalog, name) = (self.context.catalog, &group.value);
        let (group, _) = catalog.role_named(name)?;
        if !self.rights().administers(group) {
            let verb = if admits { "grant" } else { "revoke" };
            return Err(denied(format!("permission denied to {verb} role \"{name}\""))
                .with_detail("It takes the ADMIN option on that role."));
        } else if admits && catalog.groups_of(group.id, |_| true).contains(&member) {
            let message =
                format!("role \"{name}\" is a member of role \"{}\"", catalog.role_name(member));
            return Err(Error::new(SqlState::InvalidGrantOperation, message));
        }
        Ok(group.id)
    }

    fn change_members(
        &mut self,
        verb: Verb,
        groups: &[Ident],
        members: &[syntax::Role],
    ) -> Result<Vec<Edit>> {
        let edits = members.iter().map(|member| {
            let (object, role) = self.role(member)?;
            let mut role = role.clone();
            for group in groups {
                let group = self.group_for(object.id, group, verb.is_grant)?;
                match (verb.is_grant, verb.concerns_option) {
                    (true, is_admin) => *role.groups.entry(group).or_default() |= is_admin,
                    (false, true) => _ = role.groups.entry(group).and_modify(|it| *it = false),
                    (false, false) => _ = role.groups.remove(&group),
                }
            }
            Ok(as_role(stored(object)?, role))
        });
        edits.collect()
    }

    fn drop_roles(&mut self, names: &[Ident], if_exists: bool) -> Result<Vec<Edit>> {
        let (catalog, mut doomed) = (self.context.catalog, Vec::new());
        for name in names {
            match catalog.role_named(&name.value) {
                Ok((role, _)) => {
                    self.require_manager(role, "drop")?;
                    self.check_unneeded(stored(role)?)?;
                    doomed.extend(Some(role.id).filter(|id| !doomed.contains(id)));
                }
                Err(missing) => self.skip_if(if_exists, missing)?,
            }
        }
        let members = catalog
            .roles()
            .filter(|(_, role)| doomed.iter().any(|it| role.groups.contains_key(it)));
        let left = members.map(|(object, role)| {
            let mut role = role.clone();
            role.groups.retain(|group, _| !doomed.contains(group));
            as_role(object, role)
        });
        Ok(left.chain(doomed.iter().copied().map(Edit::Drop)).collect())
    }

    fn check_unneeded(&self, role: &Object) -> Result<()> {
        let (catalog, name) = (self.context.catalog, &role.name);
        if role.id == self.context.role {
            return Err(Error::new(SqlState::ObjectInUse, "current user cannot be dropped"));
        }
        let objects = catalog.objects().filter(|object| object.as_role().is_none());
        let ties = objects.filter_map(|object| match catalog.whole_of(object).id == object.id {
            true if object.access.owner == role.id => Some(format!("owner of {object}")),
            _ => object.access.mentions(role.id).then(|| format!("privileges for {object}")),
        });
        let ties: Vec<_> = ties.collect();
        if ties.is_empty() && role.id != ROOT {
            return Ok(());
        }
        let message =
            format!("role \"{name}\" cannot be dropped because some objects depend on it");
        Err(Error::new(SqlState::DependentObjectsStillExist, message)
            .with_detail(ties.join("\n"))
            .with_hint("Use REASSIGN OWNED, and then DROP OWNED."))
    }

    pub(super) fn note_unchanged(&mut self, verb: Verb, object: &Object) {
        let done = if verb.is_grant { "granted" } else { "revoked" };
        self.notices
            .push(Notice(format!("not all privileges could be {done} for \"{}\"", object.name)));
    }
}

fn as_role(object: &Object, role: Role) -> Edit {
    Edit::Replace(Arc::new(object.with_role(role)))
}

fn reserved(name: &str) -> Error {
    Error::new(SqlState::ReservedName, format!("role name \"{name}\" is reserved"))
}

fn unreserved(Ident { value: name, .. }: &Ident) -> Result<&str> {
    let is_reserved = name.starts_with("pg_") || matches!(name.as_str(), "public" | "none");
    if is_reserved { Err(reserved(name)) } else { Ok(name) }
}

/// Refuses a role that is built in.
fn stored(role: &Arc<Object>) -> Result<&Arc<Object>> {
    let is_stored = role.id == ROOT || role.id >= Catalog::FIRST_USER_ID;
    if is_stored { Ok(role) } else { Err(reserved(&role.name)) }
}

/// A client such as psql's `\password` sends the verifier itself.
fn verifier(password: &str) -> Result<Verifier> {
    let is_md5 = |hash: &str| hash.len() == 32 && hash.bytes().all(|it| it.is_ascii_hexdigit());
    if password.strip_prefix("md5").is_some_and(is_md5) {
        return Err(Error::unsupported("a password that is hashed with MD5"));
    }
    Ok(match password.starts_with(Verifier::PREFIX) {
        true => Verifier(password.to_owned()),
        false => Verifier::of(password),
    })
}
