//! Statements that look at objects, or at what is running: `SHOW`, `DESCRIBE`, `VERIFY`, `WAIT`,
//! `CANCEL JOBS`, `KILL`, and the declaring of a subscription cursor.

use frazil_types::{Error, Result, SqlState};
use sqlparser::tokenizer::Token;

use crate::catalog::ObjectId;
use crate::parser::cursor::Cursor;
use crate::parser::ddl::syntax::Kind;
use crate::parser::syntax::{Inspection, Syntax};
use crate::statement::{Activity, Control, Since};

const ACTIVITIES: &[(&str, Activity)] = &[
    ("cluster", Activity::Cluster),
    ("jobs", Activity::Jobs),
    ("processlist", Activity::Processes),
    ("cursors", Activity::Cursors),
    ("subscription cursors", Activity::SubscriptionCursors),
];

impl Cursor<'_> {
    /// A statement of this module, if one is next.
    pub(in crate::parser) fn inspection(&mut self) -> Result<Option<Syntax>> {
        let control = |control| Ok(Some(Syntax::Control(control)));
        let inspection = match self
            .accept_any(&["show", "describe", "verify", "wait", "cancel", "kill"])
        {
            None => return Ok(None),
            Some("show") => match ACTIVITIES.iter().find(|(words, _)| self.accept(words)) {
                Some((_, activity)) => return control(Control::List(*activity)),
                None => match self.listing()? {
                    Some(listing) => listing,
                    None => return control(Control::Show(self.setting_name()?)),
                },
            },
            Some("describe") => Inspection::Describe(self.object_name()?),
            Some("verify") if self.at_end() => Inspection::Verify(None),
            Some("verify") if self.at_any(&["materialized view", "sink", "table"]) => {
                Inspection::Verify(Some(self.target()?))
            }
            Some("verify") => return Err(self.unexpected()),
            Some("wait") => Inspection::Wait((!self.at_end()).then(|| self.target()).transpose()?),
            Some("cancel") => {
                self.accept_any(&["jobs", "job"]).ok_or_else(|| self.unexpected())?;
                return control(Control::CancelJobs(
                    self.list(|cursor| cursor.number().map(ObjectId))?,
                ));
            }
            Some(_) => return control(Control::Kill(self.number()?)),
        };
        Ok(Some(Syntax::Inspection(Box::new(inspection))))
    }

    fn listing(&mut self) -> Result<Option<Inspection>> {
        self.refuse(&[("internal tables", "SHOW INTERNAL TABLES")])?;
        Ok(Some(if self.accept("create") {
            Inspection::Definition(self.target()?)
        } else if self.accept("columns") {
            self.expect("from")?;
            Inspection::Columns { relation: self.object_name()?, pattern: self.pattern()? }
        } else if let Some(kind) = self.plural_kind() {
            let is_in_schema = !matches!(kind, Kind::Database | Kind::Schema);
            let within =
                (is_in_schema && self.accept("from")).then(|| self.object_name()).transpose()?;
            Inspection::Objects { kind, within, pattern: self.pattern()? }
        } else {
            return Ok(None);
        }))
    }

    fn pattern(&mut self) -> Result<Option<String>> {
        self.accept("like").then(|| self.string()).transpose()
    }

    /// It may be quoted.
    fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let text = self.constant().ok_or_else(|| self.unexpected())?;
        text.parse().map_err(|_| {
            Error::new(SqlState::InvalidParameterValue, format!("invalid number \"{text}\""))
        })
    }

    /// What follows `DECLARE cursor SUBSCRIPTION`.
    pub(super) fn subscription_cursor(&mut self, cursor: String) -> Result<Inspection> {
        self.expect("cursor for")?;
        let subscription = self.object_name()?;
        let is_full = self.accept("full");
        let since = if is_full
            || !self.accept("since")
            || self.accept_any(&["now ( )", "proctime ( )"]).is_some()
        {
            Since::Now
        } else if self.accept("begin ( )") {
            Since::Beginning
        } else if matches!(self.peek(), Token::Number(..) | Token::SingleQuotedString(_)) {
            Since::Millis(self.number()?)
        } else {
            return Err(self
                .unexpected()
                .with_hint("SINCE takes now(), proctime(), begin() or milliseconds since 1970."));
        };
        Ok(Inspection::Subscribe { cursor, subscription, since, is_full })
    }
}
