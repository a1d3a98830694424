//! `INSERT`, `UPDATE` and `DELETE`.

use frazil_types::Result;
use sqlparser::ast::{Expr, Ident, ObjectName};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::syntax::{Insert, Matching, Syntax};

impl Cursor<'_> {
    pub(super) fn insert(&mut self) -> Result<Syntax> {
        self.expect("into")?;
        let table = self.object_name()?;
        // Only RETURNING and ON CONFLICT could refer to the alias.
        if self.accept("as") {
            self.identifier()?;
        }
        let query_follows = self.at_any(&["( select", "( with", "( values (", "( ("]);
        let columns = match self.at("(") && !query_follows {
            true => self.parenthesized(Self::identifier)?,
            false => Vec::new(),
        };
        let all_default = columns.is_empty() && self.accept("default values");
        let rows = if all_default { None } else { Some(self.query()?) };
        Ok(Syntax::Insert(Insert { table, columns, rows }))
    }

    pub(super) fn update(&mut self) -> Result<Syntax> {
        let (table, alias) = self.target()?;
        self.expect("set")?;
        let assignments = self.list(Self::assignments)?.into_iter().flatten().collect();
        Ok(Syntax::Update(self.matching(table, alias, "from")?, assignments))
    }

    pub(super) fn delete(&mut self) -> Result<Syntax> {
        self.expect("from")?;
        let (table, alias) = self.target()?;
        Ok(Syntax::Delete(self.matching(table, alias, "using")?))
    }

    fn target(&mut self) -> Result<(ObjectName, Option<Ident>)> {
        let table = self.object_name()?;
        let has_alias = self.accept("as") || (self.at_identifier() && !self.at("set"));
        Ok((table, has_alias.then(|| self.identifier()).transpose()?))
    }

    /// `a = x` or `(a, b) = (x, y)`.
    fn assignments(&mut self) -> Result<Vec<(Ident, Expr)>> {
        if !self.at("(") {
            let column = self.identifier()?;
            if self.at_token(&Token::Period) {
                let error = self.unsupported("assigning to a field of a column");
                return Err(error.with_hint("A column in SET is named without its table."));
            }
            self.expect_token(&Token::Eq)?;
            return Ok(vec![(column, self.expr()?)]);
        }
        let columns = self.parenthesized(Self::identifier)?;
        self.expect_token(&Token::Eq)?;
        let from_query = "assigning several columns from a subquery";
        self.refuse(&[("( select", from_query), ("( with", from_query)])?;
        self.accept("row");
        let values = self.parenthesized(Self::expr)?;
        if values.len() != columns.len() {
            return Err(super::syntax_error("number of columns does not match number of values"));
        }
        Ok(columns.into_iter().zip(values).collect())
    }

    fn matching(
        &mut self,
        table: ObjectName,
        alias: Option<Ident>,
        joined_by: &str,
    ) -> Result<Box<Matching>> {
        let joined =
            if self.accept(joined_by) { self.list(Self::table_and_joins)? } else { Vec::new() };
        let predicate = self.accept("where").then(|| self.expr()).transpose()?;
        Ok(Box::new(Matching { table, alias, joined, predicate }))
    }
}
