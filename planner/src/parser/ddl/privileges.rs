//! `GRANT`, `REVOKE` and `ALTER DEFAULT PRIVILEGES`.

use frazil_types::Result;
use sqlparser::ast::Ident;

use super::syntax::{AccessChange, Guarded, Kind, Privileges, Role, Verb};
use crate::catalog::Privilege;
use crate::parser::cursor::Cursor;
use crate::parser::{Locate, syntax_error};

impl Cursor<'_> {
    pub(super) fn grant(&mut self, is_grant: bool) -> Result<AccessChange> {
        let concerns_option =
            !is_grant && self.accept_any(&["grant option for", "admin option for"]).is_some();
        let (verb, names) = (Verb { is_grant, concerns_option, cascade: false }, self.granted()?);
        if self.accept("on") {
            let on = self.guarded_objects()?;
            return self.privileges(verb, &names, on);
        }
        self.expect(if is_grant { "to" } else { "from" })?;
        let members = self.list(Self::role)?;
        let verb = self.grant_options(verb, "with admin option")?;
        Ok(AccessChange::Membership { verb, groups: names, members })
    }

    pub(super) fn default_privileges(&mut self) -> Result<AccessChange> {
        let (mut creators, mut schemas) = (Vec::new(), Vec::new());
        while let Some(clause) = self.accept_any(&["for role", "for user", "in schema"]) {
            match clause {
                "in schema" => schemas = self.list(Self::object_name)?,
                _ => creators = self.list(Self::role)?,
            }
        }
        let is_grant =
            self.accept_any(&["grant", "revoke"]).ok_or_else(|| self.unexpected())? == "grant";
        let concerns_option = !is_grant && self.accept("grant option for");
        let names = self.granted()?;
        self.expect("on")?;
        let on = Guarded::Future { kind: self.guarded_kind()?, creators, schemas };
        self.privileges(Verb { is_grant, concerns_option, cascade: false }, &names, on)
    }

    /// Privileges, or else roles.
    fn granted(&mut self) -> Result<Vec<Ident>> {
        self.list(|cursor| {
            let name = cursor.label()?;
            cursor.accept("privileges");
            let hint = "Create a view of those columns, and grant SELECT on that.";
            let refusal = cursor.refuse(&[("(", "a privilege on some columns")]);
            refusal.map(|()| name).map_err(|error| error.with_hint(hint))
        })
    }

    fn privileges(&mut self, verb: Verb, names: &[Ident], on: Guarded) -> Result<AccessChange> {
        let privileges = names.iter().map(|name| {
            let message = format!("unrecognized privilege type \"{}\"", name.value);
            Privilege::named(&name.value).ok_or_else(|| syntax_error(message).near(name.span))
        });
        let is_all = matches!(names, [only] if only.value == "all");
        let privileges = (!is_all).then(|| privileges.collect()).transpose()?;
        self.expect(if verb.is_grant { "to" } else { "from" })?;
        let grantees = self.list(Self::grantee)?;
        let verb = self.grant_options(verb, "with grant option")?;
        Ok(AccessChange::Privileges(Privileges { verb, privileges, on, grantees }))
    }

    fn grant_options(&mut self, mut verb: Verb, option: &str) -> Result<Verb> {
        verb.concerns_option |= verb.is_grant && self.accept(option);
        // The grantor follows from who runs the statement.
        self.accept("granted by").then(|| self.role()).transpose()?;
        verb.cascade = !verb.is_grant && self.cascade();
        Ok(verb)
    }

    fn guarded_objects(&mut self) -> Result<Guarded> {
        if self.accept("all") {
            let kind = self.guarded_kind()?;
            self.expect("in schema")?;
            return Ok(Guarded::InSchemas(kind, self.list(Self::object_name)?));
        }
        let kind = if self.at_name_before(&["to", "from"]) { Kind::Table } else { self.kind()? };
        self.list(|cursor| cursor.existing(kind)).map(Guarded::Objects)
    }

    fn guarded_kind(&mut self) -> Result<Kind> {
        let routines = self.accept("routines").then_some(Kind::Function);
        routines.or_else(|| self.plural_kind()).ok_or_else(|| self.unexpected())
    }

    fn grantee(&mut self) -> Result<Option<Role>> {
        self.accept("group");
        (!self.accept("public")).then(|| self.role()).transpose()
    }
}
