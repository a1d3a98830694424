//! Statements that hold or name another: `PREPARE`, `EXECUTE`, `EXPLAIN`, and those of cursors.

use std::sync::Arc;

use frazil_types::{Error, Result};
use sqlparser::tokenizer::Token;

use crate::parser::cursor::Cursor;
use crate::parser::syntax::Syntax;
use crate::parser::{Locate, Parsed, Statement, syntax_error, unexpected};
use crate::statement::{CursorOptions, Distance};

/// Options of `EXPLAIN` that choose among details of which Frazil's plans have none.
const DETAILS: &[&str] =
    &["verbose", "costs", "settings", "buffers", "summary", "memory", "timing", "wal"];

impl Cursor<'_> {
    pub(in crate::parser) fn prepare(&mut self) -> Result<Syntax> {
        if self.at("transaction") && matches!(self.peek_second(), Token::SingleQuotedString(_)) {
            return Err(self.unsupported("a prepared transaction"));
        }
        let name = self.identifier()?.value;
        let types = if self.at("(") { self.parenthesized(Self::data_type)? } else { Vec::new() };
        self.expect("as")?;
        let start = self.span();
        let syntax = self.query_or_dml()?;
        let parsed = Parsed { text: self.text_since(start).into(), syntax, notices: Vec::new() };
        Ok(Syntax::Prepare { name, types, statement: Statement(Arc::new(parsed)) })
    }

    pub(in crate::parser) fn execute(&mut self) -> Result<Syntax> {
        let name = self.identifier()?.value;
        let arguments = if self.at("(") { self.parenthesized(Self::expr)? } else { Vec::new() };
        Ok(Syntax::Execute { name, arguments })
    }

    pub(in crate::parser) fn explain(&mut self) -> Result<Syntax> {
        self.refuse(&[("analyze", "EXPLAIN ANALYZE"), ("analyse", "EXPLAIN ANALYZE")])?;
        let query_follows = self.at_any(&["( select", "( with", "( values", "( table", "( ("]);
        if self.at("(") && !query_follows {
            self.parenthesized(Self::explain_option)?;
        } else {
            self.accept("verbose");
        }
        self.refuse(&[("create", "EXPLAIN CREATE"), ("declare", "EXPLAIN DECLARE")])?;
        let subject = if self.accept("execute") { self.execute()? } else { self.query_or_dml()? };
        Ok(Syntax::Explain(Box::new(subject)))
    }

    fn explain_option(&mut self) -> Result<()> {
        let name = self.label()?;
        let is_bare = matches!(self.peek(), Token::Comma | Token::RParen);
        let value = if is_bare { String::new() } else { self.word_or_constant()? };
        match (name.value.as_str(), value.to_ascii_lowercase().as_str()) {
            (detail, _) if DETAILS.contains(&detail) => Ok(()),
            ("format", "text") => Ok(()),
            ("analyze" | "analyse" | "generic_plan" | "serialize", "false" | "off" | "0") => Ok(()),
            (option @ ("format" | "analyze" | "analyse" | "generic_plan" | "serialize"), value) => {
                Err(Error::unsupported(format!("EXPLAIN {option} {value}").trim().to_uppercase()))
            }
            (other, _) => Err(syntax_error(format!("unrecognized EXPLAIN option \"{other}\""))),
        }
        .near(name.span)
    }

    pub(in crate::parser) fn declare(&mut self) -> Result<Syntax> {
        let name = self.identifier()?.value;
        let mut is_binary = false;
        while let Some(word) =
            self.accept_any(&["binary", "no scroll", "insensitive", "asensitive"])
        {
            is_binary |= word == "binary";
        }
        self.refuse(&[("scroll", "a SCROLL cursor"), ("subscription", "a subscription cursor")])?;
        self.expect("cursor")?;
        let is_held = self.accept_any(&["with hold", "without hold"]) == Some("with hold");
        self.expect("for")?;
        Ok(Syntax::Declare(CursorOptions { name, is_binary, is_held }, self.query()?))
    }

    /// What follows `FETCH` or `MOVE`.
    pub(super) fn cursor_and_distance(&mut self) -> Result<(String, Distance)> {
        let directions =
            ["next", "prior", "first", "last", "absolute", "relative", "forward", "backward"];
        // A last word is the cursor's name, whatever else it could mean.
        let is_name = *self.peek_second() == Token::EOF;
        let distance = match if is_name { None } else { self.accept_any(&directions) } {
            Some("next") => Distance::Rows(1),
            Some("prior") => Distance::Rows(-1),
            Some("first") => Distance::Absolute(1),
            Some("last") => Distance::Absolute(-1),
            Some("absolute") => Distance::Absolute(self.count()?.ok_or_else(|| self.unexpected())?),
            Some("relative") => Distance::Relative(self.count()?.ok_or_else(|| self.unexpected())?),
            direction => {
                let rows = if self.accept("all") { i64::MAX } else { self.count()?.unwrap_or(1) };
                Distance::Rows(if direction == Some("backward") { -rows } else { rows })
            }
        };
        self.accept_any(&["from", "in"]);
        Ok((self.identifier()?.value, distance))
    }

    fn count(&mut self) -> Result<Option<i64>> {
        let span = self.span();
        let parse = |digits: String| {
            digits.parse::<i32>().map(i64::from).map_err(|_| unexpected(&digits).near(span))
        };
        self.constant().map(parse).transpose()
    }
}
