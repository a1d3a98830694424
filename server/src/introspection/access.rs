//! Roles, owners and privileges, as Postgres's catalogs and functions show them.

use std::collections::BTreeMap;

use frazil_functions::quote_identifier;
use frazil_planner::catalog::{Grant, Object, ObjectId, PUBLIC, Privilege, Rights};
use frazil_types::{Datum, Error, RegKind, Result, SqlState};

use super::SessionInfo;
use super::class::Class;
use super::names::missing;
use super::row::{Row, row};

impl SessionInfo {
    pub(super) fn rights(&self) -> Rights<'_> {
        self.catalog.rights(self.role)
    }

    /// No password's hash is shown, not even to a superuser.
    pub(super) fn access_rows(&self, name: &str) -> Option<Vec<Row>> {
        let roles = self.catalog.roles();
        let time = |micros: Option<i64>| micros.map(Datum::TimestampTz);
        Some(match name {
            "pg_authid" | "pg_roles" => roles.map(|(object, role)| row! {
                oid: object.id, rolname: &object.name, rolsuper: role.is_superuser,
                rolinherit: !role.stands_alone, rolcreaterole: role.creates_roles,
                rolcreatedb: role.creates_databases, rolcanlogin: role.can_log_in,
                rolreplication: role.is_superuser, rolbypassrls: role.is_superuser,
                rolconnlimit: role.connection_limit.map_or(-1, i64::from), rolvaliduntil: time(role.valid_until),
            }).collect(),
            "pg_user" | "pg_shadow" => roles.filter(|(_, role)| role.can_log_in).map(|(object, role)| row! {
                usename: &object.name, usesysid: object.id, usecreatedb: role.creates_databases,
                usesuper: role.is_superuser, userepl: role.is_superuser, usebypassrls: role.is_superuser,
                valuntil: time(role.valid_until),
            }).collect(),
            "pg_auth_members" => roles.flat_map(|(member, role)| role.groups.iter().map(|(&group, &is_admin)| row! {
                roleid: group, member: member.id, grantor: member.access.owner, admin_option: is_admin,
                inherit_option: !role.stands_alone, set_option: true,
            })).collect(),
            "enabled_roles" => {
                let rights = self.rights();
                roles.filter(|(role, _)| rights.acts_as(role.id)).map(|(role, _)| row! { role_name: &role.name }).collect()
            }
            _ => return None,
        })
    }

    pub(super) fn owner_name(&self, object: &Object) -> String {
        self.catalog.role_name(self.catalog.owner_of(object))
    }

    /// The owner's own privileges, and then those that have been granted.
    pub(super) fn grants(&self, object: &Object) -> Vec<Grant> {
        let owner = self.catalog.owner_of(object);
        let own =
            Privilege::all_on(object.kind.noun()).iter().map(|&it| Grant::by_owner(owner, it));
        own.chain(object.access.grants.iter().copied()).collect()
    }

    /// As `aclitem`s: `grantee=letters/grantor`. `None` if no one has changed it.
    pub(super) fn access_list(&self, object: &Object) -> Option<Vec<String>> {
        if object.access.grants == object.customary_grants() {
            return None;
        }
        let (owner, mut items) = (self.catalog.owner_of(object), BTreeMap::<_, Vec<_>>::new());
        for grant in self.grants(object) {
            let key = (grant.grantee != owner, grant.grantee, grant.grantor.unwrap_or(owner));
            items.entry(key).or_default().push((grant.privilege, grant.is_grantable));
        }
        let name = |role| {
            if role == PUBLIC {
                String::new()
            } else {
                quote_identifier(&self.catalog.role_name(role))
            }
        };
        let items = items.into_iter().map(|((_, grantee, grantor), mut held)| {
            held.sort_unstable();
            let letters =
                held.iter().flat_map(|(it, passes)| [Some(it.letter()), passes.then_some('*')]);
            format!("{}={}/{}", name(grantee), String::from_iter(letters.flatten()), name(grantor))
        });
        Some(items.collect())
    }

    /// For `information_schema`, the grants that the role gave or was given.
    pub(super) fn privilege_rows(&self, object: &Object, among: &[Privilege]) -> Vec<Row> {
        let (rights, owner) = (self.rights(), self.catalog.owner_of(object));
        let grants = self.grants(object).into_iter().filter(|grant| {
            among.contains(&grant.privilege)
                && (rights.acts_as(grant.grantee) || rights.acts_as(grant.grantor.unwrap_or(owner)))
        });
        let rows = grants.map(|grant| row! {
            grantor: self.catalog.role_name(grant.grantor.unwrap_or(owner)),
            grantee: if grant.grantee == PUBLIC { "PUBLIC".into() } else { self.catalog.role_name(grant.grantee) },
            privilege_type: grant.privilege.name(), is_grantable: grant.is_grantable || grant.grantee == owner,
        });
        rows.collect()
    }

    /// Whether `information_schema` lists a relation to this role.
    pub(super) fn has_some_privilege(&self, object: &Object) -> bool {
        let rights = self.rights();
        Privilege::all_on(object.kind.noun()).iter().any(|&privilege| rights.may(privilege, object))
    }

    /// The sequence of a column also serves whoever may write that column.
    pub(super) fn require_on_sequence(
        &self,
        sequence: &Object,
        any_of: &[Privilege],
    ) -> Result<()> {
        let (rights, table) = (self.rights(), self.catalog.whole_of(sequence));
        if any_of.iter().any(|&privilege| rights.may(privilege, sequence))
            || [Privilege::Insert, Privilege::Update]
                .iter()
                .any(|&it| table.as_table().is_some() && rights.may(it, table))
        {
            return Ok(());
        }
        rights.require(Privilege::Usage, sequence)
    }

    /// `None` if an oid stands for nothing.
    pub(super) fn has_privilege(
        &self,
        user: &[Datum],
        kind: RegKind,
        object: &Datum,
        privileges: &str,
    ) -> Result<Option<bool>> {
        let rights = self.rights_of(user)?;
        let Some(oid) = self.privileged_object(kind, object)? else { return Ok(None) };
        if kind == RegKind::Role {
            return any_of(privileges, |name, _| match name {
                "member" | "set" => Some(self.catalog.may_become(rights.role, ObjectId(oid))),
                "usage" => Some(rights.acts_as(ObjectId(oid))),
                _ => None,
            });
        }
        let class = self.class(oid).filter(|_| kind == RegKind::Class);
        let object =
            class.map(|class| class.object).or(self.object(oid).filter(|_| kind != RegKind::Type));
        // Pickers must not offer a sink, since no query can read one.
        Ok(holds(&rights, object, privileges)?
            .map(|holds| holds && !class.is_some_and(Class::is_sink)))
    }

    pub(super) fn has_database_privilege(
        &self,
        user: &[Datum],
        database: &Datum,
        privileges: &str,
    ) -> Result<Option<bool>> {
        let found = match database {
            Datum::Text(name) => {
                let missing = || missing(SqlState::InvalidCatalogName, "database", name);
                Some(self.catalog.database(name).ok_or_else(missing)?)
            }
            Datum::Oid(oid) => self.catalog.get(ObjectId(*oid)),
            _ => None,
        };
        let rights = self.rights_of(user)?;
        found.map_or(Ok(None), |database| holds(&rights, Some(database), privileges))
    }

    fn rights_of(&self, user: &[Datum]) -> Result<Rights<'_>> {
        Ok(self.catalog.rights(match user {
            [Datum::Text(name)] if name == "public" => PUBLIC,
            [Datum::Text(name)] => ObjectId(self.role_named(name)?),
            [Datum::Oid(oid)] => ObjectId(*oid),
            _ => self.role,
        }))
    }

    /// A name must exist, and an oid need not.
    pub(super) fn privileged_object(&self, kind: RegKind, object: &Datum) -> Result<Option<u32>> {
        match (kind, object) {
            (RegKind::Namespace, Datum::Text(name)) => self.schema_named(name).map(Some),
            (RegKind::Role, Datum::Text(name)) => self.role_named(name).map(Some),
            (_, Datum::Text(name)) => self.resolve(kind, name).map(Some),
            (_, Datum::Oid(oid)) => Ok(self.name_of(kind, *oid).map(|_| *oid)),
            _ => Ok(None),
        }
    }
}

/// With no object it is a type or a function that is built in, which everyone may use.
fn holds(rights: &Rights, object: Option<&Object>, privileges: &str) -> Result<Option<bool>> {
    any_of(privileges, |name, to_pass_on| {
        let privilege = Privilege::named(name)?;
        Some(object.is_none_or(|object| match to_pass_on {
            true => rights.grantor(privilege, object).is_some(),
            false => rights.may(privilege, object),
        }))
    })
}

/// `test` gets each name of a list, and whether it is wanted with its grant option.
fn any_of(list: &str, test: impl Fn(&str, bool) -> Option<bool>) -> Result<Option<bool>> {
    let outcomes = list.split(',').map(str::trim).map(|given| {
        let name = given.to_ascii_lowercase();
        let bare =
            name.trim_end_matches(" with grant option").trim_end_matches(" with admin option");
        test(bare, bare != name).ok_or_else(|| {
            let message = format!("unrecognized privilege type: \"{given}\"");
            Error::new(SqlState::InvalidParameterValue, message)
        })
    });
    Ok(Some(outcomes.collect::<Result<Vec<_>>>()?.contains(&true)))
}
