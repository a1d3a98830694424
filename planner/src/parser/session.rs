//! Statements about the session: transactions, settings, prepared statements and `FLUSH`.

use frazil_types::Result;
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::statement::Action;

/// What the streaming dialect can `SHOW`, besides settings.
const LISTINGS: &[&str] = &[
    "columns",
    "connections",
    "create",
    "cursors",
    "databases",
    "functions",
    "indexes",
    "internal tables",
    "jobs",
    "materialized views",
    "processlist",
    "schemas",
    "secrets",
    "sinks",
    "sources",
    "subscription cursors",
    "subscriptions",
    "tables",
    "views",
];

const ISOLATION_LEVELS: &[&str] =
    &["serializable", "repeatable read", "read committed", "read uncommitted"];

/// A transaction mode, as the setting that it stands for and its value.
type Mode = (&'static str, &'static str);
const READ_ONLY: &str = "transaction_read_only";

impl Cursor<'_> {
    pub(super) fn session_statement(&mut self) -> Result<Action> {
        if self.accept("begin") {
            self.accept_any(&["work", "transaction"]);
            self.begin()
        } else if self.accept("start transaction") {
            self.begin()
        } else if self.accept_any(&["commit", "end"]).is_some() {
            self.end_transaction(Action::Commit)
        } else if self.accept_any(&["rollback", "abort"]).is_some() {
            self.end_transaction(Action::Rollback)
        } else if self.accept("set") {
            self.set()
        } else if self.accept("reset") {
            Ok(Action::Set { name: self.setting_name()?, value: None, local: false })
        } else if self.accept("show") {
            match LISTINGS.iter().find(|listing| self.at(listing)) {
                Some(listing) => Err(self.unsupported(&format!("SHOW {}", listing.to_uppercase()))),
                None => Ok(Action::Show { name: self.setting_name()? }),
            }
        } else if self.accept("deallocate") {
            self.accept("prepare");
            let name = if self.accept("all") { None } else { Some(self.identifier()?.value) };
            Ok(Action::Deallocate { name })
        } else if self.accept("flush") {
            Ok(Action::Flush)
        } else {
            Err(self.unexpected())
        }
    }

    /// Every transaction is serializable, which meets any isolation level that is asked for.
    fn begin(&mut self) -> Result<Action> {
        let access = self.transaction_modes()?.into_iter().rfind(|(name, _)| *name == READ_ONLY);
        Ok(Action::Begin { read_only: access.map(|(_, value)| value == "on") })
    }

    fn transaction_modes(&mut self) -> Result<Vec<Mode>> {
        let mut modes = Vec::new();
        while !self.at_token(&Token::EOF) {
            if !modes.is_empty() {
                self.accept_token(&Token::Comma);
            }
            modes.push(if self.accept("isolation level") {
                let level = self.accept_any(ISOLATION_LEVELS).ok_or_else(|| self.unexpected())?;
                ("transaction_isolation", level)
            } else {
                let modes = ["read only", "read write", "deferrable", "not deferrable"];
                match self.accept_any(&modes).ok_or_else(|| self.unexpected())? {
                    "read only" => (READ_ONLY, "on"),
                    "read write" => (READ_ONLY, "off"),
                    "deferrable" => ("transaction_deferrable", "on"),
                    _ => ("transaction_deferrable", "off"),
                }
            });
        }
        Ok(modes)
    }

    fn end_transaction(&mut self, action: Action) -> Result<Action> {
        self.accept_any(&["work", "transaction"]);
        self.refuse(&[
            ("and chain", "AND CHAIN"),
            ("prepared", "a prepared transaction"),
            ("to", "ROLLBACK TO SAVEPOINT"),
        ])?;
        self.accept("and no chain");
        Ok(action)
    }

    fn set(&mut self) -> Result<Action> {
        if self.accept("session characteristics as transaction") {
            return self.set_transaction_mode("default_");
        }
        self.refuse(&[("session authorization", "SET SESSION AUTHORIZATION")])?;
        let local = self.accept_any(&["local", "session"]) == Some("local");
        self.refuse(&[
            ("constraints", "SET CONSTRAINTS"),
            ("role", "SET ROLE"),
            ("time zone interval", "SET TIME ZONE INTERVAL"),
            ("transaction snapshot", "SET TRANSACTION SNAPSHOT"),
            ("xml option", "SET XML OPTION"),
        ])?;
        let name = match self.accept_any(&["transaction", "time zone", "names", "schema"]) {
            Some("transaction") => return self.set_transaction_mode(""),
            Some("time zone") if self.accept("local") => {
                return Ok(Action::Set { name: "timezone".to_owned(), value: None, local });
            }
            Some("time zone") => "timezone".to_owned(),
            Some("names") => "client_encoding".to_owned(),
            Some(_) => "search_path".to_owned(),
            None => {
                let name = self.dotted_name()?;
                if !self.accept("to") {
                    self.expect_token(&Token::Eq)?;
                }
                name
            }
        };
        let value = match self.accept("default") {
            true => None,
            false => Some(self.list(Self::setting_value)?.join(", ")),
        };
        Ok(Action::Set { name, value, local })
    }

    fn set_transaction_mode(&mut self, prefix: &str) -> Result<Action> {
        match self.transaction_modes()?.as_slice() {
            [] => Err(self.unexpected()),
            [(name, value)] => Ok(Action::Set {
                name: format!("{prefix}{name}"),
                value: Some((*value).to_owned()),
                local: prefix.is_empty(),
            }),
            _ => Err(self.unsupported("setting several transaction modes at once")),
        }
    }

    fn setting_name(&mut self) -> Result<String> {
        let spelled_out = ["time zone", "transaction isolation level", "session authorization"];
        match self.accept_any(&spelled_out) {
            Some("time zone") => Ok("timezone".to_owned()),
            Some("transaction isolation level") => Ok("transaction_isolation".to_owned()),
            Some(_) => Ok("session_authorization".to_owned()),
            None => self.dotted_name(),
        }
    }

    fn setting_value(&mut self) -> Result<String> {
        match self.constant() {
            Some(value) => Ok(value),
            None => Ok(self.label()?.value),
        }
    }
}
