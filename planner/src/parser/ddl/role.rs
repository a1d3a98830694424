//! `CREATE`, `ALTER` and `DROP` of roles, and the statements on all that a role owns.

use frazil_types::Result;
use sqlparser::tokenizer::Token;

use super::syntax::{AccessChange, RoleOption};
use crate::parser::cursor::Cursor;

/// What may follow the verb of a statement that is parsed here.
pub(super) const SUBJECTS: [&str; 5] = ["role", "user", "group", "owned", "default privileges"];

/// Each may have `NO` before it. `CREATEUSER` is RisingWave's word.
type Flag = (&'static str, fn(bool) -> RoleOption);
const FLAGS: [Flag; 6] = [
    ("superuser", RoleOption::Superuser),
    ("createdb", RoleOption::CreatesDatabases),
    ("createrole", RoleOption::CreatesRoles),
    ("createuser", RoleOption::CreatesRoles),
    ("login", RoleOption::Login),
    ("inherit", RoleOption::Inherit),
];

impl Cursor<'_> {
    /// A statement about roles or privileges, if one is next.
    pub(super) fn access_change(&mut self) -> Result<Option<AccessChange>> {
        Ok(Some(if let Some(verb) = self.accept_any(&["grant", "revoke"]) {
            self.grant(verb == "grant")?
        } else if self.accept("alter default privileges") {
            self.default_privileges()?
        } else if let Some(verb) = self.accept_any(&["create role", "create user", "create group"])
        {
            self.refuse(&[("mapping for", "CREATE USER MAPPING")])?;
            let (if_not_exists, name) = (self.accept("if not exists"), self.identifier()?);
            let options = self.role_options(vec![RoleOption::Login(verb == "create user")])?;
            AccessChange::CreateRole { name, if_not_exists, options }
        } else if self.accept_any(&["alter role", "alter user", "alter group"]).is_some() {
            AccessChange::AlterRole(self.role()?, self.role_change()?)
        } else if self.accept_any(&["drop role", "drop user", "drop group"]).is_some() {
            let if_exists = self.accept("if exists");
            AccessChange::DropRoles { names: self.list(Self::identifier)?, if_exists }
        } else if self.accept("reassign owned by") {
            let roles = self.list(Self::role)?;
            self.expect("to")?;
            AccessChange::Reassign(roles, self.role()?)
        } else if self.accept("drop owned by") {
            AccessChange::DropOwned { roles: self.list(Self::role)?, cascade: self.cascade() }
        } else {
            return Ok(None);
        }))
    }

    fn role_change(&mut self) -> Result<Vec<RoleOption>> {
        self.refuse(&[("in database", "a role's setting for one database")])?;
        Ok(vec![match self.accept_any(&["rename to", "set", "reset"]) {
            None => return self.role_options(Vec::new()),
            Some("rename to") => RoleOption::Rename(self.identifier()?),
            Some("reset") => RoleOption::Set(self.dotted_name()?, None),
            Some(_) => {
                let name = self.dotted_name()?;
                if !self.accept("to") {
                    self.expect_token(&Token::Eq)?;
                }
                let values = (!self.accept("default")).then(|| self.list(Self::word_or_constant));
                RoleOption::Set(name, values.transpose()?.map(|values| values.join(", ")))
            }
        }])
    }

    fn role_options(&mut self, mut options: Vec<RoleOption>) -> Result<Vec<RoleOption>> {
        self.accept("with");
        while !self.at_end() {
            self.refuse(
                &["replication", "bypassrls", "role", "admin"]
                    .map(|it| (it, "this option of a role")),
            )?;
            let flag = FLAGS.iter().find_map(|(word, option)| {
                let is_off = self.accept(&format!("no{word}"));
                (is_off || self.accept(word)).then(|| option(!is_off))
            });
            options.push(if let Some(flag) = flag {
                flag
            } else if self.accept_any(&["noreplication", "nobypassrls"]).is_some() {
                continue;
            } else if self.accept_any(&["password", "encrypted password"]).is_some() {
                RoleOption::Password((!self.accept("null")).then(|| self.string()).transpose()?)
            } else if self.accept("valid until") {
                RoleOption::ValidUntil(self.string()?)
            } else if self.accept("connection limit") {
                RoleOption::ConnectionLimit(self.integer()?)
            } else if self.accept_any(&["in role", "in group"]).is_some() {
                RoleOption::InRoles(self.list(Self::identifier)?)
            } else {
                return Err(self.unexpected());
            });
        }
        Ok(options)
    }
}
