//! `COPY`: what it copies, and which options may go together.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_types::{Column, Encoding, Error, Result, SqlState};
use sqlparser::ast::{Ident, ObjectName};

use super::Binder;
use super::names::Name;
use super::rows::{Output, Rows};
use super::write::positions_of;
use crate::catalog::{Object, ObjectKind, Privilege};
use crate::copy::{CopyFormat, CopyFrom, Forced, Header, LineFormat, Quoting, Skipping, Verbosity};
use crate::parser::syntax::{Copy, CopySubject, CopyValue};
use crate::parser::{Locate, syntax_error};
use crate::statement::{Action, Query};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    From,
    To,
}

/// Each option, whether only CSV has it, and the one direction that has it, if any.
const OPTIONS: &[(&str, bool, Option<Direction>)] = &[
    ("format", false, None),
    ("delimiter", false, None),
    ("null", false, None),
    ("default", false, Some(Direction::From)),
    ("header", false, None),
    ("quote", true, None),
    ("escape", true, None),
    ("force_quote", true, Some(Direction::To)),
    ("force_not_null", true, Some(Direction::From)),
    ("force_null", true, Some(Direction::From)),
    ("freeze", false, Some(Direction::From)),
    ("encoding", false, None),
    ("on_error", false, Some(Direction::From)),
    ("reject_limit", false, None),
    ("log_verbosity", false, None),
];

impl<'a> Binder<'a> {
    pub(super) fn copy(&mut self, copy: &'a Copy, text: &str) -> Result<Action> {
        let source = match &copy.subject {
            CopySubject::FromClient(name, columns) => {
                let table = self.writable(name, &[Privilege::Insert])?;
                let positions = listed_or_all(table, columns)?;
                if let Some(&at) = positions.iter().find(|at| table.generated().contains_key(at)) {
                    let message =
                        format!("column \"{}\" is a generated column", table.columns[at].name);
                    return Err(Error::new(SqlState::InvalidColumnReference, message)
                        .with_detail("Generated columns cannot be used in COPY."));
                }
                let columns: Vec<_> =
                    positions.iter().map(|&at| table.columns[at].clone()).collect();
                let format = Options::new(copy, Direction::From)?.format(&columns)?;
                let predicate = copy.predicate.as_ref().map(|predicate| {
                    let bind = |this: &mut Self| this.condition("WHERE", predicate);
                    self.over_columns(table, "COPY FROM WHERE conditions", bind)
                });
                let (table, predicate) = (Arc::clone(table), predicate.transpose()?);
                return Ok(Action::CopyFrom(Box::new(CopyFrom {
                    table,
                    positions,
                    format,
                    predicate,
                })));
            }
            _ if copy.predicate.is_some() => {
                return Err(syntax_error("WHERE clause not allowed with COPY TO"));
            }
            CopySubject::Table(name, columns) => Action::Query(self.copied_table(name, columns)?),
            CopySubject::Query(syntax) => self.statement(syntax, text)?,
        };
        let columns =
            source.columns().ok_or_else(|| refusal("COPY query must have a RETURNING clause"))?;
        let format = Options::new(copy, Direction::To)?.format(columns)?;
        Ok(Action::CopyTo(Box::new(source), format))
    }

    fn copied_table(&mut self, name: &ObjectName, columns: &[Ident]) -> Result<Query> {
        let name = Name::new(name)?;
        let object = self.object(&name)?;
        if matches!(object.kind, ObjectKind::View(_) | ObjectKind::Sequence(_)) {
            let message = format!("cannot copy from {} \"{}\"", object.kind.noun(), object.name);
            return Err(Error::new(SqlState::WrongObjectType, message)
                .with_hint("Try the COPY (SELECT ...) TO variant."));
        }
        let (relation, range) = self.named_relation(&name)?;
        let positions = listed_or_all(object, columns)?;
        let column =
            |at: usize| range.columns.iter().find(|own| own.name == object.columns[at].name);
        let outputs = positions.into_iter().filter_map(column).map(Output::from).collect();
        self.finish(Rows { relation, outputs })
    }
}

fn listed_or_all(table: &Object, columns: &[Ident]) -> Result<Vec<usize>> {
    match columns {
        [] => Ok(table.given_columns()),
        listed => positions_of(table, listed),
    }
}

struct Options<'a> {
    given: HashMap<&'a str, &'a CopyValue>,
    direction: Direction,
}

impl<'a> Options<'a> {
    fn new(copy: &'a Copy, direction: Direction) -> Result<Self> {
        let mut given = HashMap::new();
        for (Ident { value: name, span, .. }, value) in &copy.options {
            if OPTIONS.iter().all(|(known, ..)| known != name) {
                return Err(syntax_error(format!("option \"{name}\" not recognized")).near(*span));
            }
            if given.insert(name.as_str(), value).is_some() {
                return Err(syntax_error("conflicting or redundant options").near(*span));
            }
        }
        Ok(Self { given, direction })
    }

    fn format(&self, columns: &[Column]) -> Result<CopyFormat> {
        let format = self.text("format")?.unwrap_or("text");
        if !matches!(format, "text" | "csv" | "binary") {
            return Err(invalid(format!("COPY format \"{format}\" not recognized")));
        }
        let encoding = self.text("encoding")?.map_or(Ok(Encoding::Utf8), Encoding::named)?;
        let (header, skipping) = (self.header()?, self.skipping()?);
        if format == "binary" {
            let mut textual = ["delimiter", "null", "default"].into_iter();
            if let Some(name) = textual.find(|name| self.given.contains_key(name)) {
                let name = name.to_uppercase();
                return Err(syntax_error(format!("cannot specify {name} in BINARY mode")));
            } else if header != Header::Absent {
                return Err(refusal("cannot specify HEADER in BINARY mode"));
            } else if skipping.is_some() {
                return Err(syntax_error("only ON_ERROR STOP is allowed in BINARY mode"));
            }
        }
        self.check_applicable(format == "csv")?;
        if format == "binary" {
            return Ok(CopyFormat::Binary);
        }

        let (delimiter, null, quoting) = match format {
            "csv" => {
                let quote = self.byte("quote")?.unwrap_or(b'"');
                (b',', "", Some(Quoting { quote, escape: self.byte("escape")?.unwrap_or(quote) }))
            }
            _ => (b'\t', "\\N", None),
        };
        let format = LineFormat {
            encoding,
            delimiter: self.byte("delimiter")?.unwrap_or(delimiter),
            quoting,
            null: self.text("null")?.unwrap_or(null).to_owned(),
            default: self.text("default")?.map(str::to_owned),
            header,
            forced: self.forced(columns)?,
            skipping,
        };
        check_unambiguous(&format)?;
        Ok(CopyFormat::Lines(Arc::new(format)))
    }

    fn check_applicable(&self, is_csv: bool) -> Result<()> {
        for &(name, needs_csv, direction) in OPTIONS {
            let is_on = match name {
                // Every row is visible to all once it is committed, which is all that this asks.
                "freeze" => self.flag(name, "freeze requires a Boolean value")?,
                _ => self.given.contains_key(name),
            };
            let shown = name.to_uppercase();
            if is_on && needs_csv && !is_csv {
                return Err(refusal(format!("COPY {shown} requires CSV mode")));
            }
            if is_on && direction.is_some_and(|needed| needed != self.direction) {
                let word = if self.direction == Direction::To { "TO" } else { "FROM" };
                let message = format!("COPY {shown} cannot be used with COPY {word}");
                let is_refusal = matches!(name, "force_quote" | "default");
                return Err(if is_refusal { refusal(message) } else { invalid(message) });
            }
        }
        Ok(())
    }

    fn header(&self) -> Result<Header> {
        match self.given.get("header") {
            Some(CopyValue::Text(word)) if word.eq_ignore_ascii_case("match") => {
                match self.direction {
                    Direction::From => Ok(Header::Matched),
                    Direction::To => Err(refusal("cannot use \"match\" with HEADER in COPY TO")),
                }
            }
            _ if self.flag("header", "header requires a Boolean value or \"match\"")? => {
                Ok(Header::Present)
            }
            _ => Ok(Header::Absent),
        }
    }

    fn skipping(&self) -> Result<Option<Skipping>> {
        let choice = |name: &str, choices: &[&str]| {
            let word = self.text(name)?.unwrap_or(choices[0]);
            choices.iter().position(|choice| choice.eq_ignore_ascii_case(word)).ok_or_else(|| {
                invalid(format!("COPY {} \"{word}\" not recognized", name.to_uppercase()))
            })
        };
        let skips = choice("on_error", &["stop", "ignore"])? == 1;
        let verbosity = [Verbosity::Total, Verbosity::Silent, Verbosity::Each]
            [choice("log_verbosity", &["default", "silent", "verbose"])?];
        let limit = self.text("reject_limit")?.map(|digits| match digits.parse() {
            Ok(limit @ 1..) if skips => Ok(limit),
            Ok(1..) => Err(invalid("COPY REJECT_LIMIT requires ON_ERROR to be set to IGNORE")),
            _ => Err(invalid(format!("REJECT_LIMIT ({digits}) must be greater than zero"))),
        });
        let limit = limit.transpose()?;
        Ok(skips.then_some(Skipping { limit, verbosity }))
    }

    fn forced(&self, columns: &[Column]) -> Result<Vec<Forced>> {
        let mut forced = vec![Forced::default(); columns.len()];
        let flags: [(_, fn(&mut Forced)); 3] = [
            ("force_quote", |field| field.quote = true),
            ("force_not_null", |field| field.not_null = true),
            ("force_null", |field| field.null = true),
        ];
        for (option, set) in flags {
            match self.given.get(option) {
                None => {}
                Some(CopyValue::All) => forced.iter_mut().for_each(set),
                Some(CopyValue::Columns(names)) => {
                    for name in names {
                        let at = columns.iter().position(|column| column.name == *name);
                        set(&mut forced[at.ok_or_else(|| not_copied(option, name))?]);
                    }
                }
                Some(_) => {
                    let message = "must be a list of column names";
                    return Err(invalid(format!("argument to option \"{option}\" {message}")));
                }
            }
        }
        Ok(forced)
    }

    fn text(&self, name: &str) -> Result<Option<&'a str>> {
        match self.given.get(name) {
            None => Ok(None),
            Some(CopyValue::Text(text)) => Ok(Some(text)),
            Some(_) => Err(syntax_error(format!("{name} requires a parameter"))),
        }
    }

    fn byte(&self, name: &str) -> Result<Option<u8>> {
        match self.text(name)?.map(str::as_bytes) {
            None => Ok(None),
            Some(&[byte]) => Ok(Some(byte)),
            Some(_) => Err(refusal(format!("COPY {name} must be a single one-byte character"))),
        }
    }

    fn flag(&self, name: &str, complaint: &str) -> Result<bool> {
        let word = match self.given.get(name) {
            None => return Ok(false),
            Some(CopyValue::Absent) => return Ok(true),
            Some(CopyValue::Text(word)) => word.to_ascii_lowercase(),
            Some(_) => String::new(),
        };
        match word.as_str() {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            _ => Err(syntax_error(complaint)),
        }
    }
}

/// Refuses marks that could be taken for one another, or for the end of a line.
fn check_unambiguous(format: &LineFormat) -> Result<()> {
    let delimiter = char::from(format.delimiter);
    let quote = format.quoting.map(|quoting| char::from(quoting.quote));
    if matches!(delimiter, '\r' | '\n') {
        return Err(invalid("COPY delimiter cannot be newline or carriage return"));
    }
    if quote.is_none() && matches!(delimiter, '\\' | '.' | 'a'..='z' | '0'..='9') {
        return Err(invalid(format!("COPY delimiter cannot be \"{delimiter}\"")));
    }
    if quote == Some(delimiter) {
        return Err(invalid("COPY delimiter and quote must be different"));
    }
    let null = ("null", &format.null, invalid as fn(String) -> Error);
    let default = format.default.as_ref().map(|text| ("default", text, refusal as _));
    for (name, text, error) in [null].into_iter().chain(default) {
        if text.contains(['\r', '\n']) {
            let message = "representation cannot use newline or carriage return";
            return Err(invalid(format!("COPY {name} {message}")));
        }
        let place = format!("must not appear in the {} specification", name.to_uppercase());
        if text.contains(delimiter) {
            return Err(error(format!("COPY delimiter character {place}")));
        }
        if quote.is_some_and(|quote| text.contains(quote)) {
            return Err(error(format!("CSV quote character {place}")));
        }
    }
    if format.default.as_ref() == Some(&format.null) {
        return Err(refusal("NULL specification and DEFAULT specification cannot be the same"));
    }
    Ok(())
}

fn not_copied(option: &str, column: &str) -> Error {
    let message = format!("{} column \"{column}\" not referenced by COPY", option.to_uppercase());
    Error::new(SqlState::InvalidColumnReference, message)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::InvalidParameterValue, message)
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(SqlState::FeatureNotSupported, message)
}
