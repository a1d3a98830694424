//! Sources, materialized views and sinks.
//!
//! ```text
//! CREATE SOURCE s (elements) WITH (options) [format]
//! CREATE MATERIALIZED VIEW v [(names)] AS query [EMIT IMMEDIATELY] [WITH DATA]
//! CREATE SINK k {FROM relation | AS query} [EMIT IMMEDIATELY] WITH (options) [format]
//!
//! format: FORMAT f ENCODE e [(options)]
//! option: dotted.name = {string | number | TRUE | FALSE}
//! ```

use frazil_types::Result;
use sqlparser::tokenizer::Token;

use super::syntax::{Definition, SinkInput};
use crate::catalog::{Format, Options};
use crate::parser::cursor::Cursor;
use crate::parser::{Locate, syntax_error};

impl Cursor<'_> {
    pub(super) fn source(&mut self) -> Result<Definition> {
        let without_columns = "CREATE SOURCE without columns";
        self.refuse(&[("with", without_columns), ("include", without_columns)])?;
        let elements = self.elements()?;
        self.refuse(&[("include", "INCLUDE")])?;
        self.expect("with")?;
        Ok(Definition::Source { elements, options: self.options()?, format: self.format()? })
    }

    pub(super) fn materialized_view(&mut self) -> Result<Definition> {
        let columns = self.column_names()?;
        self.refuse(&[
            ("with", "CREATE MATERIALIZED VIEW ... WITH (options)"),
            ("using", "a table access method"),
            ("tablespace", "TABLESPACE"),
        ])?;
        self.expect("as")?;
        let query = self.written(Self::query)?;
        self.accept("emit immediately");
        self.refuse(&[("with no data", "WITH NO DATA")])?;
        self.accept("with data");
        Ok(Definition::MaterializedView { columns, query })
    }

    pub(super) fn sink(&mut self) -> Result<Definition> {
        self.refuse(&[("into", "CREATE SINK ... INTO")])?;
        let input = if self.accept("from") {
            SinkInput::Relation(self.object_name()?)
        } else {
            self.expect("as")?;
            SinkInput::Query(self.query()?)
        };
        self.accept("emit immediately");
        self.expect("with")?;
        let (options, format) = (self.options()?, self.format()?);
        self.refuse(&[("key encode", "KEY ENCODE")])?;
        Ok(Definition::Sink { input, options, format })
    }

    fn format(&mut self) -> Result<Option<Format>> {
        self.refuse(&[("row format", "ROW FORMAT")])?;
        if !self.accept("format") {
            return Ok(None);
        }
        let format = self.label()?.value.to_ascii_lowercase();
        self.expect("encode")?;
        let encode = self.label()?.value.to_ascii_lowercase();
        let options = if self.at("(") { self.options()? } else { Options::new() };
        Ok(Some(Format { format, encode, options }))
    }

    pub(super) fn options(&mut self) -> Result<Options> {
        let mut options = Options::new();
        self.parenthesized(|cursor| {
            let (span, name) = (cursor.span(), cursor.dotted_name()?);
            cursor.expect_token(&Token::Eq)?;
            let value = cursor.option_value(&name)?;
            if options.insert(name.clone(), value).is_some() {
                let message = format!("option \"{name}\" specified more than once");
                return Err(syntax_error(message).near(span));
            }
            Ok(())
        })?;
        Ok(options)
    }

    fn option_value(&mut self, name: &str) -> Result<String> {
        self.refuse(&[("secret", "SECRET in an option")])?;
        if name == "connection" {
            return Err(self.unsupported("a CONNECTION"));
        }
        let value = self.constant().or_else(|| self.accept_any(&["true", "false"]).map(Into::into));
        value.ok_or_else(|| {
            self.unexpected()
                .with_hint("An option's value is a quoted string, a number or a boolean.")
        })
    }
}
