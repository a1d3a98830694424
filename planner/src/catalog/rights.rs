//! What one role may do, by the roles that it belongs to and what has been granted to them.

use std::collections::BTreeSet;

use frazil_types::{Error, Result, SqlState};

use super::{Catalog, Object, ObjectId, ObjectKind, PUBLIC, Power, Privilege, Role, Sequence};

pub struct Rights<'a> {
    pub(super) catalog: &'a Catalog,
    pub role: ObjectId,
    /// `None` if the role has been dropped.
    attributes: Option<&'a Role>,
    /// The roles whose rights it has. A superuser needs none.
    roles: BTreeSet<ObjectId>,
}

impl Catalog {
    pub fn rights(&self, role: ObjectId) -> Rights<'_> {
        let attributes = self.role(role).map(|(_, attributes)| attributes);
        let mut rights = Rights { catalog: self, role, attributes, roles: BTreeSet::new() };
        if !rights.is_superuser() {
            rights.roles = self.groups_of(role, |member| !member.stands_alone);
            rights.roles.extend((attributes.is_some() || role == PUBLIC).then_some(PUBLIC));
        }
        rights
    }

    /// What an object is a part of, if anything. It has that one's owner.
    pub fn whole_of<'a>(&'a self, object: &'a Object) -> &'a Object {
        let whole = match &object.kind {
            ObjectKind::Sequence(Sequence { owner: Some(owner), .. }) => Some(owner.table),
            ObjectKind::Index(index) => Some(index.on),
            _ => object.replaces().or(object.owner.as_ref().map(|owner| owner.table)),
        };
        whole.and_then(|whole| self.get(whole)).map_or(object, |whole| whole)
    }

    pub fn owner_of(&self, object: &Object) -> ObjectId {
        self.whole_of(object).access.owner
    }
}

impl Rights<'_> {
    pub fn is_superuser(&self) -> bool {
        self.attributes.is_some_and(|role| role.is_superuser)
    }

    /// Attributes such as `CREATEDB` are not inherited.
    pub fn has_attribute(&self, attribute: fn(&Role) -> bool) -> bool {
        self.attributes.is_some_and(|role| role.is_superuser || attribute(role))
    }

    pub fn acts_as(&self, role: ObjectId) -> bool {
        self.is_superuser() || self.roles.contains(&role)
    }

    pub fn has(&self, power: Power) -> bool {
        self.acts_as(power.id())
    }

    pub fn owns(&self, object: &Object) -> bool {
        self.acts_as(self.catalog.owner_of(object))
    }

    pub fn may(&self, privilege: Privilege, object: &Object) -> bool {
        use Privilege::{Delete, Insert, Select, Update, Usage};
        // Grants on an engine table are for its Iceberg copy too.
        let holder = if object.owner.is_some() { self.catalog.whole_of(object) } else { object };
        let mut grants = holder.access.grants.iter();
        if self.owns(object)
            || grants.any(|it| it.privilege == privilege && self.acts_as(it.grantee))
        {
            return true;
        }
        let is_built_in = object.id < Catalog::FIRST_USER_ID;
        match privilege {
            Usage => {
                object.kind == ObjectKind::Schema
                    && (is_built_in
                        || self.has(Power::ReadAllData)
                        || self.has(Power::WriteAllData))
            }
            Select => is_built_in || self.has(Power::ReadAllData),
            Insert | Update | Delete => !is_built_in && self.has(Power::WriteAllData),
            _ => false,
        }
    }

    /// Who would be the grantor if it granted this: `Some(None)` for the owner.
    pub fn grantor(&self, privilege: Privilege, object: &Object) -> Option<Option<ObjectId>> {
        if self.owns(object) {
            return Some(None);
        }
        let mut held = object.access.grants.iter().filter(|it| self.acts_as(it.grantee));
        held.find(|it| it.privilege == privilege && it.is_grantable).map(|it| Some(it.grantee))
    }

    /// Whether it may see the statement that created an object. Options may hold a password.
    pub fn may_see_definition(&self, object: &Object) -> bool {
        self.owns(object) || object.options().is_none()
    }

    /// Whether it may admit members to a role and, with `CREATEROLE`, alter or drop it.
    pub fn administers(&self, role: &Object) -> bool {
        let is_admin = |member: &ObjectId| {
            self.catalog.role(*member).is_some_and(|(_, it)| it.groups.get(&role.id) == Some(&true))
        };
        let is_creator = role.id >= Catalog::FIRST_USER_ID && self.acts_as(role.access.owner);
        self.is_superuser()
            || role.as_role().is_some_and(|role| !role.is_superuser)
                && (is_creator || self.roles.iter().any(is_admin))
    }

    /// Whether it may cancel the statements of another role's session.
    pub fn may_signal(&self, role: ObjectId) -> bool {
        self.is_superuser()
            || !self.catalog.rights(role).is_superuser()
                && (self.acts_as(role) || self.has(Power::SignalBackend))
    }

    pub fn require(&self, privilege: Privilege, object: &Object) -> Result<()> {
        self.may(privilege, object).then_some(()).ok_or_else(|| {
            let (noun, privilege) = (object.kind.noun(), privilege.name());
            denied(format!("permission denied for {noun} {}", object.name))
                .with_detail(format!("It takes the {privilege} privilege."))
        })
    }

    pub fn require_owner(&self, object: &Object) -> Result<()> {
        let message = || format!("must be owner of {} {}", object.kind.noun(), object.name);
        self.owns(object).then_some(()).ok_or_else(|| denied(message()))
    }

    /// `action` completes "permission denied to".
    pub fn require_power(&self, power: Power, action: &str) -> Result<()> {
        self.has(power).then_some(()).ok_or_else(|| {
            denied(format!("permission denied to {action}"))
                .with_detail(format!("It takes the privileges of the role {}.", power.name()))
        })
    }
}

pub fn denied(message: impl Into<String>) -> Error {
    Error::new(SqlState::InsufficientPrivilege, message)
}
