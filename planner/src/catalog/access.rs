//! Who owns an object, and what has been granted on it. The serde forms are stored with the object.
//!
//! Invariant: each grant leads back to the owner, through grants that may be passed on.

use serde::{Deserialize, Serialize};

use super::{DEFAULT_SCHEMA, Object, ObjectId, ObjectKind, PUBLIC, ROOT};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    /// It has every privilege, whatever is granted or revoked. For a role, the one that created it.
    pub owner: ObjectId,
    pub grants: Vec<Grant>,
    /// Of a database or a schema: what is granted on new objects in it.
    pub defaults: Vec<DefaultGrant>,
    /// Of an Iceberg source or sink: what its creator could not use, wherever a catalog may point.
    pub lacks_files: bool,
    pub lacks_credentials: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: ObjectId,
    pub privilege: Privilege,
    pub is_grantable: bool,
    /// `None` for the owner.
    pub grantor: Option<ObjectId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefaultGrant {
    /// Whose new objects it is for, and the noun of their kind.
    pub creator: ObjectId,
    pub noun: String,
    pub grant: Grant,
}

/// In the order in which Postgres lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Privilege {
    Insert,
    Select,
    Update,
    Delete,
    Truncate,
    References,
    Trigger,
    Execute,
    Usage,
    Create,
    Temporary,
    Connect,
    Maintain,
}

impl Privilege {
    /// Each with its name, and its letter in an access control list.
    const SPELLINGS: [(Self, &str, char); 14] = [
        (Self::Insert, "INSERT", 'a'),
        (Self::Select, "SELECT", 'r'),
        (Self::Update, "UPDATE", 'w'),
        (Self::Delete, "DELETE", 'd'),
        (Self::Truncate, "TRUNCATE", 'D'),
        (Self::References, "REFERENCES", 'x'),
        (Self::Trigger, "TRIGGER", 't'),
        (Self::Execute, "EXECUTE", 'X'),
        (Self::Usage, "USAGE", 'U'),
        (Self::Create, "CREATE", 'C'),
        (Self::Temporary, "TEMPORARY", 'T'),
        (Self::Connect, "CONNECT", 'c'),
        (Self::Maintain, "MAINTAIN", 'm'),
        (Self::Temporary, "TEMP", 'T'),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::SPELLINGS.iter().find(|it| it.1.eq_ignore_ascii_case(name)).map(|it| it.0)
    }

    pub fn name(self) -> &'static str {
        Self::SPELLINGS[self as usize].1
    }

    pub fn letter(self) -> char {
        Self::SPELLINGS[self as usize].2
    }

    /// Those that an object has, by the noun of its kind.
    pub fn all_on(noun: &str) -> &'static [Self] {
        use Privilege::*;
        match noun {
            "database" => &[Create, Temporary, Connect],
            "schema" => &[Usage, Create],
            "sequence" => &[Select, Update, Usage],
            "function" => &[Execute],
            "secret" | "connection" => &[Usage],
            "index" | "role" => &[],
            _ => &[Insert, Select, Update, Delete, Truncate, References, Trigger, Maintain],
        }
    }
}

impl Default for Access {
    fn default() -> Self {
        let (grants, defaults) = Default::default();
        Self { owner: ROOT, grants, defaults, lacks_files: false, lacks_credentials: false }
    }
}

impl Access {
    pub fn owned_by(owner: ObjectId) -> Self {
        Self { owner, ..Self::default() }
    }

    pub fn grant(&mut self, grant: Grant) {
        match self.grants.iter_mut().find(|own| own.is_like(&grant)) {
            Some(own) => own.is_grantable |= grant.is_grantable,
            None => self.grants.push(grant),
        }
    }

    /// Removes the grants that no longer lead back to the owner, and tells whether there were any.
    pub fn drop_orphans(&mut self) -> bool {
        let mut orphans = std::mem::take(&mut self.grants);
        loop {
            let is_backed = |grant: &mut Grant| {
                let backs = |held: &Grant| held.is_grantable && held.privilege == grant.privilege;
                grant
                    .grantor
                    .is_none_or(|by| self.grants.iter().any(|it| it.grantee == by && backs(it)))
            };
            let backed: Vec<_> = orphans.extract_if(.., is_backed).collect();
            if backed.is_empty() {
                return !orphans.is_empty();
            }
            self.grants.extend(backed);
        }
    }

    /// Whether a role is named in a grant, or in one for new objects.
    pub fn mentions(&self, role: ObjectId) -> bool {
        self.grants.iter().any(|grant| grant.grantee == role)
            || self.defaults.iter().any(|it| it.creator == role || it.grant.grantee == role)
    }
}

impl Grant {
    pub fn by_owner(grantee: ObjectId, privilege: Privilege) -> Self {
        Self { grantee, privilege, is_grantable: false, grantor: None }
    }

    /// Whether they differ at most in the grant option.
    pub fn is_like(&self, other: &Self) -> bool {
        *self == Self { is_grantable: self.is_grantable, ..*other }
    }
}

impl Object {
    /// What Postgres grants to everyone on a new object of its kind, and on a database's first schema.
    pub fn customary_grants(&self) -> Vec<Grant> {
        let privileges: &[_] = match self.kind {
            ObjectKind::Database => &[Privilege::Temporary, Privilege::Connect],
            ObjectKind::Function(_) => &[Privilege::Execute],
            ObjectKind::Schema if self.name == DEFAULT_SCHEMA => &[Privilege::Usage],
            _ => &[],
        };
        privileges.iter().map(|&privilege| Grant::by_owner(PUBLIC, privilege)).collect()
    }
}
