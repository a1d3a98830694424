//! `CREATE` and `DROP` of tables, sources, materialized views and sinks.
//!
//! ```text
//! CREATE TABLE t (elements)
//! CREATE SOURCE s (elements) WITH (options) [format]
//! CREATE MATERIALIZED VIEW v [(names)] AS query [EMIT IMMEDIATELY] [WITH DATA]
//! CREATE SINK k {FROM relation | AS query} [EMIT IMMEDIATELY] WITH (options) [format]
//!
//! format: FORMAT f ENCODE e [(options)]
//! option: dotted.name = {string | number | TRUE | FALSE}
//! ```

use frazil_types::Result;
use sqlparser::ast::Ident;
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::syntax::{
    ColumnDefinition, Create, Definition, DropObjects, Elements, Kind, SinkInput, Syntax,
};
use super::{Locate, syntax_error};
use crate::catalog::{Format, Options};

const TABLE_CLAUSES: &[(&str, &str)] = &[
    ("append only", "APPEND ONLY"),
    ("as", "CREATE TABLE ... AS"),
    ("engine", "ENGINE"),
    ("format", "a table with a connector"),
    ("from", "CREATE TABLE ... FROM a CDC source"),
    ("include", "INCLUDE"),
    ("inherits", "INHERITS"),
    ("of", "CREATE TABLE ... OF"),
    ("on commit", "ON COMMIT"),
    ("on conflict", "ON CONFLICT"),
    ("partition by", "PARTITION BY"),
    ("partition of", "PARTITION OF"),
    ("tablespace", "TABLESPACE"),
    ("using", "a table access method"),
    ("with", "CREATE TABLE ... WITH (options)"),
    ("without oids", "WITHOUT OIDS"),
];

const CONSTRAINTS: &[(&str, &str)] = &[
    ("check", "a CHECK constraint"),
    ("constraint", "a named constraint"),
    ("deferrable", "DEFERRABLE"),
    ("foreign key", "a foreign key"),
    ("initially", "INITIALLY"),
    ("not deferrable", "NOT DEFERRABLE"),
    ("references", "a foreign key"),
    ("unique", "a UNIQUE constraint"),
];

impl Cursor<'_> {
    pub(super) fn create(&mut self) -> Result<Syntax> {
        let kind = self.kind()?;
        let if_not_exists = self.accept("if not exists");
        let name = self.object_name()?;
        let body = match kind {
            Kind::Table => self.table()?,
            Kind::Source => self.source()?,
            Kind::MaterializedView => self.materialized_view()?,
            Kind::Sink => self.sink()?,
        };
        Ok(Syntax::Create(Box::new(Create { kind, name, if_not_exists, body })))
    }

    pub(super) fn drop_objects(&mut self) -> Result<Syntax> {
        let kind = self.kind()?;
        let if_exists = self.accept("if exists");
        let names = self.list(Self::object_name)?;
        let cascade = self.accept_any(&["cascade", "restrict"]) == Some("cascade");
        Ok(Syntax::Drop(DropObjects { kind, names, if_exists, cascade }))
    }

    fn kind(&mut self) -> Result<Kind> {
        Kind::ALL.into_iter().find(|kind| self.accept(kind.noun())).ok_or_else(|| self.unexpected())
    }

    fn table(&mut self) -> Result<Definition> {
        self.refuse(TABLE_CLAUSES)?;
        let elements = self.elements()?;
        self.refuse(TABLE_CLAUSES)?;
        Ok(Definition::Table(elements))
    }

    fn source(&mut self) -> Result<Definition> {
        let without_columns = "CREATE SOURCE without columns";
        self.refuse(&[("with", without_columns), ("include", without_columns)])?;
        let elements = self.elements()?;
        self.refuse(&[("include", "INCLUDE")])?;
        self.expect("with")?;
        Ok(Definition::Source { elements, options: self.options()?, format: self.format()? })
    }

    fn materialized_view(&mut self) -> Result<Definition> {
        let columns = if self.at("(") { self.parenthesized(Self::identifier)? } else { Vec::new() };
        self.refuse(&[
            ("with", "CREATE MATERIALIZED VIEW ... WITH (options)"),
            ("using", "a table access method"),
            ("tablespace", "TABLESPACE"),
        ])?;
        self.expect("as")?;
        let query = self.query()?;
        self.accept("emit immediately");
        self.refuse(&[("with no data", "WITH NO DATA")])?;
        self.accept("with data");
        Ok(Definition::MaterializedView { columns, query })
    }

    fn sink(&mut self) -> Result<Definition> {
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

    fn elements(&mut self) -> Result<Elements> {
        if self.at("( )") {
            return Err(self.unsupported("a relation with no columns"));
        }
        let mut elements = Elements::default();
        self.parenthesized(|cursor| cursor.element(&mut elements))?;
        Ok(elements)
    }

    fn element(&mut self, elements: &mut Elements) -> Result<()> {
        self.refuse(CONSTRAINTS)?;
        self.refuse(&[
            ("exclude (", "an exclusion constraint"),
            ("exclude using", "an exclusion constraint"),
            ("like", "CREATE TABLE (LIKE ...)"),
            ("not null", "NOT NULL as a table constraint"),
            ("watermark for", "WATERMARK"),
        ])?;
        if self.at_token(&Token::Mul) {
            return Err(self.unsupported("taking columns from an external schema (*)"));
        }
        if self.accept("primary key") {
            elements.primary_keys.push(self.parenthesized(Self::identifier)?);
            self.refuse(CONSTRAINTS)?;
            return self.refuse(&[("include", "INCLUDE"), ("with", "index options")]);
        }
        let column = self.column(&mut elements.primary_keys)?;
        elements.columns.push(column);
        Ok(())
    }

    fn column(&mut self, primary_keys: &mut Vec<Vec<Ident>>) -> Result<ColumnDefinition> {
        let name = self.identifier()?;
        self.refuse(&[("as", "a generated column")])?;
        if self.at(")") || self.at_token(&Token::Comma) {
            return Err(self.unexpected());
        }
        let ty = self.data_type()?;
        let (mut not_null, mut default) = (None, None);
        loop {
            self.refuse(CONSTRAINTS)?;
            self.refuse(&[
                ("as", "a generated column"),
                ("compression", "COMPRESSION"),
                ("generated", "a generated or identity column"),
                ("storage", "STORAGE"),
            ])?;
            let (span, column) = (self.span(), &name.value);
            let conflict = |what: &str| {
                Err(syntax_error(format!("{what} for column \"{column}\"")).near(span))
            };
            match self.accept_any(&["primary key", "default", "not null", "null"]) {
                None => break,
                Some("primary key") => primary_keys.push(vec![name.clone()]),
                Some("default") if default.is_some() => {
                    return conflict("multiple default values specified");
                }
                Some("default") => default = Some(self.expr()?),
                Some(clause) if not_null == Some(clause == "null") => {
                    return conflict("conflicting NULL/NOT NULL declarations");
                }
                Some(clause) => not_null = Some(clause == "not null"),
            }
        }
        Ok(ColumnDefinition { name, ty, not_null: not_null == Some(true), default })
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

    fn options(&mut self) -> Result<Options> {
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
