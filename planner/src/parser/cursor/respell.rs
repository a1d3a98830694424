//! Respells, token by token, the parts of Postgres's grammar that `sqlparser` lacks.
//!
//! A form becomes one that means the same (`TABLE t` is `SELECT * FROM t`) or that has a
//! [mark](marks) in it. A word such as `range` becomes a keyword only where it is one. New tokens
//! take the span of those that they stand for, so positions still point into the text as typed.

mod json;

use std::collections::VecDeque;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use crate::parser::keywords::{RESERVED, Words, marks, words};
use crate::parser::lexer::{bare_word, begins_with, phrase_part};

static AFTER_SELECT_LIST: Words =
    words!(") except fetch for group having intersect limit offset order union where");

pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut pass = Pass {
        output: Vec::with_capacity(tokens.len()),
        input: tokens.into(),
        span: Span::empty(),
        group: Group::STATEMENT,
        outer: Vec::new(),
    };
    while let Some(TokenWithSpan { token, span }) = pass.input.pop_front() {
        pass.span = span;
        pass.token(token);
    }
    note_operators(&mut pass.output);
    pass.output
}

/// No node records where its operator is. So each token's `line` is made the offset of the last
/// binary operator before it, and the first leaf of a right operand tells.
fn note_operators(tokens: &mut [TokenWithSpan]) {
    use Token::*;
    let (mut operator, mut after_operand) = (1, false);
    for TokenWithSpan { token, span } in tokens {
        (span.start.line, span.end.line) = (operator, operator);
        let is_operator = matches!(
            token,
            Plus | Minus
                | Mul
                | Div
                | Mod
                | Caret
                | Eq
                | Neq
                | Lt
                | LtEq
                | Gt
                | GtEq
                | CustomBinaryOperator(_)
        ) || matches!(bare_word(token), Some("like" | "ilike" | "similar"));
        if is_operator && after_operand {
            operator = span.start.column;
        }
        after_operand = !is_operator && *token != LParen;
    }
}

/// A statement, or a pair of brackets in it.
#[derive(Clone, Copy)]
struct Group {
    kind: Kind,
    /// The index in the output of the first token inside.
    start: usize,
    /// How many square brackets are open, in a call of SQL/JSON.
    brackets: usize,
}

impl Group {
    const STATEMENT: Self = Self { kind: Kind::Query, start: 0, brackets: 0 };
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    Query,
    /// A query, from its `WINDOW` on.
    WindowClause,
    Window,
    /// A window, from its `ROWS`, `RANGE` or `GROUPS` on.
    Frame,
    /// A window, from its `SESSION` on.
    Session,
    /// `SUBSTRING (`, from its `SIMILAR` on.
    Similar,
    /// The arguments of an SQL/JSON function.
    Json,
    /// A column of `JSON_TABLE`.
    JsonColumn,
    StructType,
    MapType,
}

struct Pass {
    input: VecDeque<TokenWithSpan>,
    output: Vec<TokenWithSpan>,
    /// That of the input being replaced.
    span: Span,
    group: Group,
    outer: Vec<Group>,
}

impl Pass {
    fn token(&mut self, token: Token) {
        if matches!(self.group.kind, Kind::Json | Kind::JsonColumn) && self.json_token(&token) {
            return;
        }
        match &token {
            Token::LParen => self.open(token, self.kind_of_parenthesis()),
            Token::RParen => self.close_parenthesis(),
            Token::Gt if self.group.kind == Kind::StructType => self.close(token),
            Token::CustomBinaryOperator(run)
                if self.group.kind == Kind::StructType && run.bytes().all(|byte| byte == b'>') =>
            {
                run.bytes().for_each(|_| self.close(Token::Gt));
            }
            Token::Mul if self.is_row_star() => self.name(marks::STAR),
            // `sqlparser` takes any string that begins a frame's offset for an interval.
            Token::SingleQuotedString(_)
                if self.group.kind == Kind::Frame
                    && self.follows(&["rows", "range", "groups", "between", "and"]) =>
            {
                [Token::LParen, token, Token::RParen].into_iter().for_each(|part| self.push(part));
            }
            _ => {
                let is_respelled = bare_word(&token).is_some_and(|word| {
                    self.type_word(word)
                        || self.query_word(word)
                        || !self.follows(&["as"]) && (self.window_word(word) || self.operator(word))
                });
                if !is_respelled {
                    self.push(token);
                }
            }
        }
    }

    fn kind_of_parenthesis(&self) -> Kind {
        let is_over = matches!(self.back(1), Token::Word(word) if word.keyword == Keyword::OVER);
        let is_named = self.group.kind == Kind::WindowClause && self.follows(&["as"]);
        let is_json = bare_word(self.back(1)).is_some_and(|name| json::FUNCTIONS.contains(name));
        match (is_over || is_named, is_json) {
            (true, _) => Kind::Window,
            (_, true) => Kind::Json,
            _ => Kind::Plain,
        }
    }

    fn close_parenthesis(&mut self) {
        let Group { kind, start, .. } = self.group;
        if kind == Kind::Session {
            self.keywords("preceding");
        }
        self.close(if kind == Kind::MapType { Token::Gt } else { Token::RParen });
        // Counted back from the opening parenthesis.
        let before = |places: usize| self.output.get(start.checked_sub(places + 1)?);
        let word_before = |places| before(places).and_then(|token| bare_word(&token.token));

        let opens_in_list = word_before(2) == Some("in")
            && before(1).is_some_and(|open| open.token == Token::LParen);
        let lists_columns = self.at("as (")
            && is_name(self.ahead(2))
            && !matches!(bare_word(self.ahead(2)), Some("insert" | "update" | "delete" | "merge"))
            && matches!(self.ahead(3), Token::Word(_));
        if lists_columns && let Some(function) = before(1).map(|name| name.token.clone()) {
            // In `f() AS (a integer)` the alias is the function's name.
            self.accept("as");
            self.push(function);
        } else if word_before(2) == Some("fetch")
            && matches!(word_before(1), Some("first" | "next"))
            && (self.accept("rows only") || self.accept("row only"))
        {
            self.output[start - 3].token = Token::make_keyword("limit");
            self.output.remove(start - 2);
            self.cover_accepted();
        } else if opens_in_list && !self.at_end_of_select_list() {
            self.name(marks::LIST);
            self.output[start - 1..].rotate_right(1);
            self.output[start - 1].span = self.output[start].span;
        }
    }

    fn is_row_star(&self) -> bool {
        let in_list = matches!(self.group.kind, Kind::Query | Kind::WindowClause)
            && matches!(self.back(2), Token::Word(_))
            && matches!(self.ahead(0), Token::Comma | Token::RParen | Token::Word(_) | Token::EOF)
            && !self.at("is");
        *self.back(1) == Token::Period && !in_list && bare_word(self.back(4)) != Some("operator")
    }

    /// `STRUCT<a T>`, `MAP(K, V)` and `T ARRAY`.
    fn type_word(&mut self, word: &str) -> bool {
        if !matches!(word, "struct" | "map" | "array") {
            return false;
        }
        let precedes_type = |token: &Token| match bare_word(token) {
            Some("as") => true,
            Some("by" | "between" | "exists" | "view" | "return") => false,
            _ => *token == Token::DoubleColon || is_name(token),
        };
        // In `COPY map (...)` and `CREATE SOURCE map (...)` the word before is not a column.
        let names_object = *self.back(2) == Token::EOF
            || matches!(bare_word(self.back(2)), Some("create" | "replace" | "drop" | "with"));
        let begins_type = (self.group.kind == Kind::MapType || precedes_type(self.back(1)))
            && !names_object
            && matches!(self.ahead(1), Token::Word(_));
        match (word, self.ahead(0)) {
            ("struct", Token::Lt) | ("map", Token::LParen) if begins_type => {
                self.keywords(word);
                self.input.pop_front();
                self.open(Token::Lt, if word == "map" { Kind::MapType } else { Kind::StructType });
            }
            ("array", Token::LBracket) => {
                return match (self.back(2), self.back(1)) {
                    (Token::Number(..), Token::RParen) => {
                        *self.back(3) == Token::Comma || bare_word(self.back(4)) != Some("on")
                    }
                    (before, name) => is_name(name) && precedes_type(name) && precedes_type(before),
                };
            }
            ("array", next) if *next != Token::LParen && !self.follows(&["as"]) => {
                self.push(Token::LBracket);
                self.push(Token::RBracket);
            }
            _ => return false,
        }
        true
    }

    fn query_word(&mut self, word: &str) -> bool {
        match word {
            "select" if !self.follows(&["as"]) || self.group.kind == Kind::Query => {
                self.group.kind = Kind::Query;

                if !self.at_end_of_select_list() || self.follows(&["as"]) {
                    return false;
                }
                self.keywords("select");
                self.placeholder(marks::NO_COLUMNS);
            }
            "returning" => {
                self.group.kind = Kind::Query;
                return false;
            }
            "table" if self.at_table_query() => {
                self.keywords("select");
                self.push(Token::Mul);
                self.keywords("from");
            }
            // No table has children to leave out.
            "only"
                if is_name(self.ahead(0))
                    && (self.follows(&["from", "join", "update", "using"])
                        || *self.back(1) == Token::Comma) => {}
            "rows" if self.accept("from (") => {
                self.name(marks::ROWS_FROM);
                self.open(Token::LParen, Kind::Plain);
            }
            "all" | "distinct"
                if self.follows(&["by"]) && bare_word(self.back(2)) == Some("group") =>
            {
                if word == "distinct" {
                    self.placeholder(marks::DISTINCT_SETS);
                    self.push(Token::Comma);
                }
            }
            "using" if matches!(self.ahead(0), Token::Lt | Token::Gt) => {
                let is_ascending = self.input.pop_front().is_some_and(|op| op.token == Token::Lt);
                self.keywords(if is_ascending { "asc" } else { "desc" });
            }
            "for" if self.accept("read only") => {}
            "for" if self.accept("system_time as of") => self.keywords("for system_time as of"),
            "for" if self.accept("system_version as of") => {
                self.keywords("for system_time as of");
                self.name(marks::SNAPSHOT);
            }
            "for" => return self.lock(),
            "bernoulli" | "system" if self.follows(&["tablesample"]) => self.keywords(word),
            "repeatable" if self.follows(&[")"]) && self.at("(") => self.keywords(word),
            "nfc" | "nfd" | "nfkc" | "nfkd" if self.at(")") && self.is_argument_of("normalize") => {
                self.push(Token::SingleQuotedString(word.to_owned()));
            }
            "asof" if self.at_asof_join() => self.word(marks::ASOF, Keyword::GLOBAL),
            _ => return false,
        }
        true
    }

    /// Whether the word just read begins a join, and is not the name of a table or a column.
    fn at_asof_join(&self) -> bool {
        use Token::{Number, Placeholder, RBracket, RParen, SingleQuotedString, Word};
        ["join", "inner join", "left join", "left outer join"].iter().any(|join| self.at(join))
            && matches!(
                self.back(1),
                Word(_) | RParen | RBracket | Number(..) | SingleQuotedString(_) | Placeholder(_)
            )
            && !self.follows(&["as", "from", "join", "on", "and", "or", "not"])
    }

    /// Whether the word just read is a later argument of this function.
    fn is_argument_of(&self, function: &str) -> bool {
        let name = self.group.start.checked_sub(2).and_then(|at| self.output.get(at));
        *self.back(1) == Token::Comma
            && name.is_some_and(|name| bare_word(&name.token) == Some(function))
    }

    fn at_end_of_select_list(&self) -> bool {
        self.input.is_empty()
            || phrase_part(self.ahead(0)).is_some_and(|next| AFTER_SELECT_LIST.contains(next))
    }

    fn at_table_query(&self) -> bool {
        let name_parts = 1 + (1..).take_while(|part| *self.back(2 * part) == Token::Period).count();
        let openers = ["(", ")", "as", "for", "union", "intersect", "except", "all", "distinct"];
        (is_name(self.ahead(0)) || self.at("only"))
            && (self.output.is_empty()
                || self.follows(&openers)
                || self.follows(&["explain", "analyze", "analyse", "verbose"])
                || bare_word(self.back(2 * name_parts)) == Some("into"))
    }

    /// What follows `FOR` in a locking clause. `sqlparser` knows two strengths, and one table each.
    fn lock(&mut self) -> bool {
        let strength = if self.accept("update") || self.accept("no key update") {
            "for update"
        } else if self.accept("share") || self.accept("key share") {
            "for share"
        } else {
            return false;
        };
        let start = self.output.len();
        self.keywords(strength);
        let mut has_table = self.accept("of");
        while has_table {
            self.keywords("of");
            self.output.extend(self.input.pop_front());
            has_table = self.input.pop_front_if(|next| next.token == Token::Comma).is_some();
            if has_table {
                self.keywords(strength);
            }
        }
        if let Some(wait) = self.accept_any(["nowait", "skip locked"]) {
            self.keywords(wait);
        }
        // It takes nothing after the clause, which locks nothing anyway.
        if ["limit", "offset", "fetch"].iter().any(|word| self.at(word)) {
            self.output.truncate(start);
        }
        true
    }

    fn window_word(&mut self, word: &str) -> bool {
        match (self.group.kind, word) {
            (_, "over") if self.follows(&[")"]) => {}
            (_, "within") if self.at("group") => {}
            (Kind::Query, "window") => self.group.kind = Kind::WindowClause,
            (Kind::Window, "partition") if self.at("by") => {}
            (Kind::Window, "rows" | "range" | "groups") if self.at_frame() => {
                self.group.kind = Kind::Frame;
            }
            (Kind::Window, "session") if self.accept("with gap") => {
                self.group.kind = Kind::Session;
                self.keywords("range");
                self.name(marks::SESSION);
                return true;
            }
            (Kind::Frame, "unbounded" | "preceding" | "following" | "current") => {}
            (Kind::Frame, "exclude") => return self.exclusion(),
            _ => return false,
        }
        self.keywords(word);
        true
    }

    /// Whether the word just read begins a frame: a column of that name would follow an operator.
    fn at_frame(&self) -> bool {
        match self.back(1) {
            Token::Word(_) => {
                !self.follows(&["by", "and", "or", "not", "case", "when", "then", "else"])
            }
            Token::LParen | Token::RParen | Token::RBracket | Token::Placeholder(_) => true,
            other => matches!(other, Token::Number(..) | Token::SingleQuotedString(_)),
        }
    }

    fn exclusion(&mut self) -> bool {
        let Some(words) = self.accept_any(marks::EXCLUSIONS.map(|(words, _)| words)) else {
            return self.accept("no others");
        };
        let is_window_name = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.keyword == Keyword::NoKeyword);
        let start = self.group.start;
        let start = start + usize::from(self.output.get(start).is_some_and(is_window_name));
        let rest = self.output.split_off(start);
        let has_list = begins_with(rest.iter().map(|token| &token.token), "partition by");
        self.keywords("partition by");
        self.placeholder(words);
        if has_list {
            self.push(Token::Comma);
        }
        self.output.extend(rest.into_iter().skip(if has_list { 2 } else { 0 }));
        true
    }

    fn operator(&mut self, word: &str) -> bool {
        match word {
            "any" | "some" if self.at("(") => self.name(marks::ANY),
            "all" if self.at("(") && self.follows_operator() => self.name(marks::ALL),
            "asymmetric" if self.follows(&["between"]) => {}
            "collate" if matches!(self.ahead(0), Token::Word(_)) => self.binary(marks::COLLATE),
            "at" if self.accept("local") => {
                self.keywords("at time zone");
                self.placeholder(marks::LOCAL_ZONE);
            }
            "is" if self.accept("json") => self.json_test(marks::IS_JSON),
            "is" if self.accept("not json") => self.json_test(marks::IS_NOT_JSON),
            "similar" if !self.at("to") && self.group.kind == Kind::Plain => {
                self.group.kind = Kind::Similar;
                self.keywords("from");
            }
            "escape" if self.group.kind == Kind::Similar => self.keywords("for"),
            _ => return false,
        }
        true
    }

    fn follows_operator(&self) -> bool {
        self.follows(&["like", "ilike", ")"])
            || !matches!(self.back(1), Token::Word(_) | Token::LParen | Token::Comma)
    }

    fn json_test(&mut self, operator: &str) {
        self.binary(operator);
        let kind = self.accept_any(["value", "scalar", "array", "object"]).unwrap_or("value");
        let keys = self.accept_any(["with unique", "without unique"]);
        if keys.is_some() {
            self.accept("keys");
        }
        self.placeholder(&format!("{kind} {}", keys.unwrap_or_default()));
    }

    fn open(&mut self, bracket: Token, kind: Kind) {
        self.push(bracket);
        let inner = Group { kind, start: self.output.len(), brackets: 0 };
        self.outer.push(std::mem::replace(&mut self.group, inner));
    }

    fn close(&mut self, bracket: Token) {
        self.push(bracket);
        self.group = self.outer.pop().unwrap_or(Group::STATEMENT);
    }

    fn ahead(&self, skipped: usize) -> &Token {
        self.input.get(skipped).map_or(&Token::EOF, |token| &token.token)
    }

    /// The last token of the output is 1 back.
    fn back(&self, places: usize) -> &Token {
        self.output.iter().nth_back(places - 1).map_or(&Token::EOF, |token| &token.token)
    }

    fn follows(&self, parts: &[&str]) -> bool {
        phrase_part(self.back(1)).is_some_and(|last| parts.contains(&last))
    }

    fn at(&self, phrase: &str) -> bool {
        begins_with(self.input.iter().map(|token| &token.token), phrase)
    }

    /// Takes `phrase` from the input, if it is next, into the span being replaced.
    fn accept(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found && let Some(last) = self.input.drain(..phrase.split(' ').count()).next_back() {
            self.span.end = last.span.end;
        }
        found
    }

    fn accept_any<const N: usize>(&mut self, phrases: [&'static str; N]) -> Option<&'static str> {
        phrases.into_iter().find(|phrase| self.accept(phrase))
    }

    /// Stretches the last token over those dropped after it, since a view stores the text to there.
    fn cover_accepted(&mut self) {
        if let Some(last) = self.output.last_mut() {
            last.span.end = self.span.end;
        }
    }

    fn push(&mut self, token: Token) {
        self.output.push(TokenWithSpan::new(token, self.span));
    }

    fn keywords(&mut self, phrase: &str) {
        phrase.split(' ').for_each(|word| self.push(Token::make_keyword(word)));
    }

    fn name(&mut self, mark: &str) {
        self.word(mark, Keyword::NoKeyword);
    }

    fn word(&mut self, mark: &str, keyword: Keyword) {
        let mut token = Token::make_keyword(mark);
        if let Token::Word(word) = &mut token {
            word.keyword = keyword;
        }
        self.push(token);
    }

    fn placeholder(&mut self, mark: &str) {
        self.push(Token::Placeholder(mark.to_owned()));
    }

    fn binary(&mut self, mark: &str) {
        self.push(Token::CustomBinaryOperator(mark.to_owned()));
    }
}

fn is_name(token: &Token) -> bool {
    matches!(token, Token::Word(_)) && !bare_word(token).is_some_and(|word| RESERVED.contains(word))
}
