//! Roles: users, groups, and those that are built in to stand for a right on the whole server.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, LazyLock};

use frazil_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use super::credentials::REDACTED;
use super::{Catalog, Object, ObjectId, ObjectKind, ROLES};

/// The first superuser, with the oid that Postgres gives its own. It cannot be dropped or renamed.
pub const ROOT: ObjectId = ObjectId(10);
pub const ROOT_NAME: &str = "root";
/// In a grant, every role.
pub const PUBLIC: ObjectId = ObjectId(0);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    pub is_superuser: bool,
    pub creates_databases: bool,
    pub creates_roles: bool,
    pub can_log_in: bool,
    /// `NOINHERIT`: it has the rights of its groups only after `SET ROLE`.
    pub stands_alone: bool,
    pub password: Option<Verifier>,
    /// When its password expires, in microseconds.
    pub valid_until: Option<i64>,
    pub connection_limit: Option<u32>,
    /// The roles that it is a member of, and whether it may admit others to each.
    pub groups: BTreeMap<ObjectId, bool>,
    /// What its sessions start with.
    pub settings: BTreeMap<String, String>,
}

/// A password as Postgres stores it: `SCRAM-SHA-256$iterations:salt$stored key:server key`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Verifier(pub String);

impl Verifier {
    pub const PREFIX: &str = "SCRAM-SHA-256$";

    /// With a new salt.
    pub fn of(password: &str) -> Self {
        Self(postgres_protocol::password::scram_sha_256(password.as_bytes()))
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}

/// A role that is built in. The numbers are oids, and Postgres's own where it has the role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Monitor = 3373,
    SignalBackend = 4200,
    ReadServerFiles = 4569,
    WriteServerFiles = 4570,
    ReadAllData = 6181,
    WriteAllData = 6182,
    UseServerCredentials = 16_200,
}

impl Power {
    const NAMED: [(Self, &str); 7] = [
        (Self::Monitor, "pg_monitor"),
        (Self::SignalBackend, "pg_signal_backend"),
        (Self::ReadServerFiles, "pg_read_server_files"),
        (Self::WriteServerFiles, "pg_write_server_files"),
        (Self::ReadAllData, "pg_read_all_data"),
        (Self::WriteAllData, "pg_write_all_data"),
        (Self::UseServerCredentials, "pg_use_server_credentials"),
    ];

    pub fn id(self) -> ObjectId {
        ObjectId(self as u32)
    }

    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(power, _)| *power == self).map_or("", |(_, name)| name)
    }
}

static POWERS: LazyLock<Vec<Arc<Object>>> = LazyLock::new(|| {
    let role = |(power, name): (Power, _)| Object::role(power.id(), name, Role::default()).into();
    Power::NAMED.map(role).into()
});

impl Object {
    pub(crate) fn role(id: ObjectId, name: &str, role: Role) -> Self {
        Self::outermost(id, ROLES, name, ObjectKind::Role(role))
    }

    /// As it is until it is altered.
    pub(super) fn root() -> Self {
        let role = Role {
            is_superuser: true,
            creates_databases: true,
            creates_roles: true,
            can_log_in: true,
            ..Role::default()
        };
        Self::role(ROOT, ROOT_NAME, role)
    }

    pub fn with_role(&self, role: Role) -> Self {
        Self { kind: ObjectKind::Role(role), ..self.clone() }
    }

    pub fn as_role(&self) -> Option<&Role> {
        match &self.kind {
            ObjectKind::Role(role) => Some(role),
            _ => None,
        }
    }
}

impl Catalog {
    pub fn roles(&self) -> impl Iterator<Item = (&Arc<Object>, &Role)> {
        self.objects().chain(POWERS.iter()).filter_map(|object| Some((object, object.as_role()?)))
    }

    pub fn role(&self, id: ObjectId) -> Option<(&Arc<Object>, &Role)> {
        let object = self.get(id).or_else(|| POWERS.iter().find(|power| power.id == id))?;
        Some((object, object.as_role()?))
    }

    pub fn role_named(&self, name: &str) -> Result<(&Arc<Object>, &Role)> {
        let object = self.stored.child(ROLES, name);
        let object = object.or_else(|| POWERS.iter().find(|power| power.name == name));
        object.and_then(|object| Some((object, object.as_role()?))).ok_or_else(|| {
            Error::new(SqlState::UndefinedObject, format!("role \"{name}\" does not exist"))
        })
    }

    pub fn role_name(&self, id: ObjectId) -> String {
        match self.role(id) {
            Some((object, _)) => object.name.clone(),
            None => format!("unknown (OID={})", id.0),
        }
    }

    /// The role and its groups, direct or not, through the members that `passes_on` accepts.
    pub fn groups_of(&self, role: ObjectId, passes_on: fn(&Role) -> bool) -> BTreeSet<ObjectId> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![role]);
        while let Some(id) = pending.pop() {
            if let Some((_, role)) = self.role(id).filter(|_| found.insert(id)) {
                pending.extend(role.groups.keys().filter(|_| passes_on(role)));
            }
        }
        found
    }

    /// Whether `member` may `SET ROLE` to `role`.
    pub fn may_become(&self, member: ObjectId, role: ObjectId) -> bool {
        self.rights(member).is_superuser() || self.groups_of(member, |_| true).contains(&role)
    }

    /// The role in force in a session of `user`, where the setting `role` has this name.
    pub fn acting_role(&self, user: ObjectId, name: Option<&str>) -> Result<ObjectId> {
        let Some(name) = name else { return Ok(user) };
        let unknown = |error: Error| Error::new(SqlState::InvalidParameterValue, &error.message);
        let role = self.role_named(name).map_err(unknown)?.0.id;
        self.may_become(user, role).then_some(role).ok_or_else(|| {
            let message = format!("permission denied to set role \"{name}\"");
            Error::new(SqlState::InsufficientPrivilege, message)
        })
    }
}
