//! The syntax of statements about roles and privileges.

use sqlparser::ast::{Ident, ObjectName};

use super::syntax::{Kind, Role, Target};
use crate::catalog::Privilege;

pub enum AccessChange {
    CreateRole {
        name: Ident,
        if_not_exists: bool,
        options: Vec<RoleOption>,
    },
    AlterRole(Role, Vec<RoleOption>),
    DropRoles {
        names: Vec<Ident>,
        if_exists: bool,
    },
    /// `GRANT` or `REVOKE` of roles.
    Membership {
        verb: Verb,
        groups: Vec<Ident>,
        members: Vec<Role>,
    },
    Privileges(Privileges),
    /// `REASSIGN OWNED`.
    Reassign(Vec<Role>, Role),
    DropOwned {
        roles: Vec<Role>,
        cascade: bool,
    },
}

pub enum RoleOption {
    Superuser(bool),
    CreatesDatabases(bool),
    CreatesRoles(bool),
    Login(bool),
    Inherit(bool),
    Password(Option<String>),
    /// A timestamp, as typed.
    ValidUntil(String),
    ConnectionLimit(i64),
    InRoles(Vec<Ident>),
    Rename(Ident),
    /// With no value, `RESET`.
    Set(String, Option<String>),
}

#[derive(Clone, Copy)]
pub struct Verb {
    pub is_grant: bool,
    /// It gives the right to pass on what it grants, or takes back only that right.
    pub concerns_option: bool,
    pub cascade: bool,
}

pub struct Privileges {
    pub verb: Verb,
    /// `None` for `ALL`.
    pub privileges: Option<Vec<Privilege>>,
    pub on: Guarded,
    /// `None` for `PUBLIC`.
    pub grantees: Vec<Option<Role>>,
}

pub enum Guarded {
    Objects(Vec<Target>),
    /// `ALL TABLES IN SCHEMA` and the like.
    InSchemas(Kind, Vec<ObjectName>),
    /// `ALTER DEFAULT PRIVILEGES`. With no schemas it is for the whole database.
    Future {
        kind: Kind,
        creators: Vec<Role>,
        schemas: Vec<ObjectName>,
    },
}

impl Verb {
    pub fn tag(self) -> &'static str {
        if self.is_grant { "GRANT" } else { "REVOKE" }
    }
}
