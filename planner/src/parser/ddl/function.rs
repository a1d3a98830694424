//! `CREATE FUNCTION`, in SQL.
//!
//! ```text
//! CREATE FUNCTION f ([[name] type, ...]) RETURNS {[SETOF] type | TABLE (name type, ...)}
//!     [LANGUAGE sql] [IMMUTABLE | STABLE | VOLATILE] [STRICT] {AS 'query' | RETURN expression}
//! ```

use frazil_types::{Error, Result, SqlState};
use sqlparser::tokenizer::Token;

use super::syntax::{FunctionDefinition, Parameter};
use crate::parser::cursor::Cursor;

/// The names of types that are several words, whose first is not a parameter's name.
const LONG_TYPES: &[&str] = &[
    "double precision",
    "character varying",
    "char varying",
    "bit varying",
    "timestamp with",
    "timestamp without",
    "time with",
    "time without",
];

const OPTIONS: &[&str] = &[
    "language",
    "as",
    "return",
    "immutable",
    "stable",
    "volatile",
    "strict",
    "returns null on null input",
    "called on null input",
    "parallel safe",
    "parallel restricted",
    "parallel unsafe",
    "leakproof",
    "security invoker",
    "cost",
    "rows",
];

impl Cursor<'_> {
    pub(super) fn function(&mut self) -> Result<FunctionDefinition> {
        let parameters = self.parameters()?;
        self.expect("returns")?;
        self.refuse(&[("trigger", "a trigger function"), ("void", "a function with no result")])?;
        let (results, returns_set) = match self.accept_any(&["table", "setof"]) {
            Some("table") => (self.parameters()?, true),
            setof => (vec![Parameter { name: None, ty: self.data_type()? }], setof.is_some()),
        };

        let (mut is_strict, mut volatility, mut body) = (false, 'v', None);
        loop {
            self.refuse(&[
                ("begin atomic", "BEGIN ATOMIC"),
                ("security definer", "SECURITY DEFINER"),
                ("set", "SET on a function"),
            ])?;
            match self.accept_any(OPTIONS) {
                None => break,
                Some("language") => {
                    let language =
                        self.string().or_else(|_| self.label().map(|word| word.value))?;
                    if !language.eq_ignore_ascii_case("sql") {
                        return Err(Error::unsupported(format_args!("LANGUAGE {language}")));
                    }
                }
                Some("as") => body = Some(self.string()?),
                Some("return") => body = Some(format!("SELECT {}", self.written(Self::expr)?.text)),
                Some("immutable") => volatility = 'i',
                Some("stable") => volatility = 's',
                Some("strict" | "returns null on null input") => is_strict = true,
                Some("cost" | "rows") => drop(self.integer()?),
                Some(_) => {}
            }
        }
        let no_body =
            || Error::new(SqlState::InvalidFunctionDefinition, "no function body specified");
        let body = body.ok_or_else(no_body)?;
        Ok(FunctionDefinition { parameters, results, returns_set, is_strict, volatility, body })
    }

    pub(super) fn parameters(&mut self) -> Result<Vec<Parameter>> {
        if self.accept("( )") { Ok(Vec::new()) } else { self.parenthesized(Self::parameter) }
    }

    fn parameter(&mut self) -> Result<Parameter> {
        self.refuse(&[
            ("out", "an OUT parameter"),
            ("inout", "an INOUT parameter"),
            ("variadic", "VARIADIC"),
        ])?;
        self.accept("in");
        let is_named = matches!(self.peek_second(), Token::Word(_)) && !self.at_any(LONG_TYPES);
        let name = is_named.then(|| self.identifier()).transpose()?;
        let ty = self.data_type()?;
        if self.at("default") || self.at_token(&Token::Eq) {
            return Err(self.unsupported("a parameter's default"));
        }
        Ok(Parameter { name, ty })
    }
}
