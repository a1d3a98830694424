//! `INSERT`, `UPDATE` and `DELETE`, and the `WITH` that may come before them or before a query.

mod copy;

use frazil_types::Result;
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{Expr, Ident, With};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::syntax::{
    Assignment, Change, ConflictTarget, Dml, Insert, Matching, OnConflict, Returning, Syntax,
};

impl Cursor<'_> {
    pub(super) fn at_query_or_dml(&self) -> bool {
        self.at_any(&["select", "with", "values", "table", "(", "insert", "update", "delete"])
    }

    pub(super) fn query_or_dml(&mut self) -> Result<Syntax> {
        let with = self.accept("with").then(|| self.with()).transpose()?;
        let verbs = ["insert into", "update", "delete from"];
        let Some(verb) = self.accept_any(&verbs) else {
            if self.accept_any(&["insert", "delete"]).is_some() || self.at("with") {
                return Err(self.unexpected());
            }
            self.refuse(&[("merge", "MERGE")])?;
            let mut query = self.query()?;
            query.with = with;
            return Ok(Syntax::Query(query));
        };
        let is_insert = verb == "insert into";
        if !is_insert {
            self.accept("only");
        }
        let table = self.object_name()?;
        let has_alias =
            self.accept("as") || (!is_insert && self.at_identifier() && !self.at("set"));
        let alias = has_alias.then(|| self.identifier()).transpose()?;
        let change = match verb {
            "insert into" => Change::Insert(self.insert()?),
            "update" => Change::Update(self.assignments()?, self.matching("from")?),
            _ => Change::Delete(self.matching("using")?),
        };
        let returning = self.accept("returning").then(|| self.returning()).transpose()?;
        Ok(Syntax::Dml(Box::new(Dml { with, table, alias, change, returning })))
    }

    fn with(&mut self) -> Result<With> {
        let recursive = self.accept("recursive");
        let cte_tables = self.list(|cursor| cursor.delegate(Parser::parse_cte))?;
        Ok(With { with_token: AttachedToken::empty(), recursive, cte_tables })
    }

    fn insert(&mut self) -> Result<Insert> {
        let query_follows = self.at_any(&["( select", "( with", "( values (", "( table", "( ("]);
        let columns = match self.at("(") && !query_follows {
            true => self.parenthesized(Self::identifier)?,
            false => Vec::new(),
        };
        // An identity column takes a given value anyway.
        self.accept("overriding system value");
        self.refuse(&[("overriding user value", "OVERRIDING USER VALUE")])?;
        let all_default = columns.is_empty() && self.accept("default values");
        let rows = if all_default { None } else { Some(self.query()?) };
        let on_conflict = self.accept("on conflict").then(|| self.on_conflict()).transpose()?;
        Ok(Insert { columns, rows, on_conflict })
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        let target = if self.accept("on constraint") {
            Some(ConflictTarget::Constraint(self.identifier()?))
        } else if self.at("(") {
            let columns = self.parenthesized(Self::expr)?;
            Some(ConflictTarget::Index(columns, self.predicate()?.map(Box::new)))
        } else {
            None
        };
        self.expect("do")?;
        if self.accept("nothing") {
            return Ok(OnConflict { target, assignments: Vec::new(), predicate: None });
        }
        self.expect("update")?;
        Ok(OnConflict { target, assignments: self.assignments()?, predicate: self.predicate()? })
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("set")?;
        Ok(self.list(Self::assignment)?.into_iter().flatten().collect())
    }

    /// `a = x`, `(a, b) = (x, y)` or `(a, b) = (SELECT ...)`.
    fn assignment(&mut self) -> Result<Vec<Assignment>> {
        let assign = |(column, value)| Assignment::Value(column, Box::new(value));
        if !self.at("(") {
            let column = self.assigned_column()?;
            self.expect_token(&Token::Eq)?;
            return Ok(vec![assign((column, self.expr()?))]);
        }
        let columns = self.parenthesized(Self::assigned_column)?;
        self.expect_token(&Token::Eq)?;
        if self.at_any(&["( select", "( with", "( values (", "( table"]) {
            self.expect("(")?;
            let query = self.query()?;
            self.expect(")")?;
            return Ok(vec![Assignment::Subquery(columns, query)]);
        }
        self.accept("row");
        let values = self.parenthesized(Self::expr)?;
        if values.len() != columns.len() {
            return Err(super::syntax_error("number of columns does not match number of values"));
        }
        Ok(columns.into_iter().zip(values).map(assign).collect())
    }

    fn assigned_column(&mut self) -> Result<Ident> {
        let column = self.identifier()?;
        if self.at_token(&Token::Period) {
            let error = self.unsupported("assigning to a field of a column");
            return Err(error.with_hint("A column in SET is named without its table."));
        }
        if self.at_token(&Token::LBracket) {
            return Err(self.unsupported("assigning to an element of a column"));
        }
        Ok(column)
    }

    fn matching(&mut self, joined_by: &str) -> Result<Matching> {
        let joined =
            if self.accept(joined_by) { self.list(Self::table_and_joins)? } else { Vec::new() };
        Ok(Matching { joined, predicate: self.predicate()? })
    }

    fn predicate(&mut self) -> Result<Option<Expr>> {
        self.accept("where").then(|| self.expr()).transpose()
    }

    fn returning(&mut self) -> Result<Returning> {
        let (mut old, mut new) = ("old".to_owned(), "new".to_owned());
        if self.accept("with") {
            self.parenthesized(|cursor| {
                let name = match cursor.accept_any(&["old as", "new as"]) {
                    Some("old as") => &mut old,
                    Some(_) => &mut new,
                    None => return Err(cursor.unexpected()),
                };
                cursor.identifier().map(|alias| *name = alias.value)
            })?;
        }
        let items = self.list(|cursor| cursor.delegate(Parser::parse_select_item))?;
        Ok(Returning { old, new, items })
    }
}
