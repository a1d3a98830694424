//! Statements and clauses that are valid, in Postgres or in the streaming dialect, and that are
//! known by their keywords alone. Each is error 0A000 where the parser would report bad syntax.

use std::collections::HashMap;
use std::sync::LazyLock;

use frazil_types::{Error, Result};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Locate;
use super::keywords::{Words, words};
use super::lexer::{bare_word, begins_with, phrase_part};

static STATEMENTS: Words = words!(
    "alter analyse analyze call cancel checkpoint close cluster comment copy declare describe discard
    do execute explain fetch grant import kill listen load lock merge move notify prepare reassign
    recover refresh reindex release replace revoke savepoint security table truncate unlisten vacuum
    verify wait"
);

/// The words that may follow `CREATE`, `DROP` or `ALTER`, before the object's name.
static OBJECT_WORDS: Words = words!(
    "access aggregate cast collation connection constraint conversion data database default domain
    event extension family foreign function global group index language local mapping materialized
    method operator or owned policy privileges procedure publication recursive replace role routine
    rule schema search secret sequence server sink source statistics subscription system table
    tablespace temp temporary text transform trigger type unique unlogged user view wrapper"
);

/// Those of [`OBJECT_WORDS`] after which another follows.
static OBJECT_PREFIXES: Words = words!(
    "access constraint data default event foreign global local materialized or recursive replace temp
    temporary text unique unlogged"
);

/// A phrase that can mean nothing else, and the construct that it belongs to.
const PHRASES: &[(&str, &str)] = &[
    ("[", "an array"),
    ("array", "an array"),
    (") over", "a window function (OVER)"),
    (") within group", "WITHIN GROUP"),
    ("asof join", "ASOF JOIN"),
    ("asof left join", "ASOF JOIN"),
    ("asof inner join", "ASOF JOIN"),
    ("between symmetric", "BETWEEN SYMMETRIC"),
    ("between asymmetric", "BETWEEN ASYMMETRIC"),
    ("collate", "COLLATE"),
    ("collation for", "COLLATION FOR"),
    ("emit on window close", "EMIT ON WINDOW CLOSE"),
    ("for key share", "FOR KEY SHARE"),
    ("for no key update", "FOR NO KEY UPDATE"),
    ("for share", "FOR SHARE"),
    ("for system_time as", "FOR SYSTEM_TIME AS OF"),
    ("for system_version as", "FOR SYSTEM_VERSION AS OF"),
    ("for update", "FOR UPDATE"),
    ("from only", "ONLY"),
    ("group by distinct", "GROUP BY DISTINCT"),
    ("group by all", "GROUP BY ALL"),
    ("grouping sets", "GROUPING SETS"),
    ("ilike all", "ILIKE ALL"),
    ("is document", "IS DOCUMENT"),
    ("is json", "IS JSON"),
    ("is normalized", "IS NORMALIZED"),
    ("is not document", "IS DOCUMENT"),
    ("is not json", "IS JSON"),
    ("is not normalized", "IS NORMALIZED"),
    ("join only", "ONLY"),
    ("like all", "LIKE ALL"),
    ("on conflict (", "ON CONFLICT"),
    ("on conflict do", "ON CONFLICT"),
    ("on conflict on", "ON CONFLICT"),
    ("overriding system value", "OVERRIDING SYSTEM VALUE"),
    ("overriding user value", "OVERRIDING USER VALUE"),
    ("returning", "RETURNING"),
    ("rows from (", "ROWS FROM"),
    ("similar", "SIMILAR TO"),
    ("tablesample", "TABLESAMPLE"),
    ("update only", "ONLY"),
    ("variadic", "VARIADIC"),
    ("where current of", "WHERE CURRENT OF"),
    ("window", "a WINDOW clause"),
    ("with recursive", "WITH RECURSIVE"),
];

/// A phrase at which parsing fails, a word somewhere before it, and the construct that they form.
const FAILURES: &[(&str, &str, &str)] = &[
    ("local", "at", "AT LOCAL"),
    ("offset", "fetch", "OFFSET after FETCH"),
    ("(", "fetch", "an expression in FETCH"),
    ("on", "join", "a nested JOIN without parentheses"),
    ("table", "", "TABLE as a query"),
    ("uescape", "", "UESCAPE"),
    ("using", "order", "ORDER BY ... USING"),
];

pub(super) fn refuse_statement(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut words = tokens.iter().map_while(|token| bare_word(&token.token));
    let Some(verb) = words.next() else { return Ok(()) };
    let mut object = Vec::new();
    if matches!(verb, "create" | "drop" | "alter" | "replace" | "refresh") {
        for word in words.take(4).take_while(|word| OBJECT_WORDS.contains(word)) {
            object.push(word);
            if !OBJECT_PREFIXES.contains(word) {
                break;
            }
        }
    }
    let object = object.join(" ");
    let refused = !super::ddl::parses(verb, &object)
        && (matches!(verb, "create" | "drop") || STATEMENTS.contains(verb));
    match refused {
        true => Err(Error::unsupported(format!("{verb} {object}").trim_end().to_uppercase())),
        false => Ok(()),
    }
}

pub(super) fn refuse_phrases(tokens: &[TokenWithSpan]) -> Result<()> {
    static BY_FIRST_PART: LazyLock<HashMap<&str, Vec<(&str, &str)>>> = LazyLock::new(|| {
        let mut index = HashMap::<_, Vec<_>>::new();
        for entry @ (phrase, _) in PHRASES {
            index.entry(phrase.split(' ').next().unwrap_or(phrase)).or_default().push(*entry);
        }
        index
    });
    let mut is_label = false;
    for (index, token) in tokens.iter().enumerate() {
        let first = phrase_part(&token.token);
        let candidates = first.filter(|_| !is_label).and_then(|first| BY_FIRST_PART.get(first));
        for (phrase, construct) in candidates.into_iter().flatten() {
            if begins_with(plain(&tokens[index..]), phrase) {
                return Err(Error::unsupported(construct).near(token.span));
            }
        }
        is_label = first == Some("as");
    }
    Ok(())
}

/// The construct that explains why parsing failed between `before` and `after`, if one does.
pub(super) fn explain_failure(before: &[&Token], after: &[&Token]) -> Option<Error> {
    let ends_list = after
        .first()
        .is_none_or(|next| matches!(phrase_part(next), Some(")" | "where" | "union" | "limit")));
    if ends_list && before.last().is_some_and(|last| bare_word(last) == Some("select")) {
        return Some(Error::unsupported("an empty select list without FROM"));
    }
    let follows = |word: &str| word.is_empty() || before.iter().any(|t| bare_word(t) == Some(word));
    let (.., construct) = FAILURES
        .iter()
        .find(|(phrase, word, _)| begins_with(after.iter().copied(), phrase) && follows(word))?;
    Some(Error::unsupported(construct))
}

fn plain(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &Token> {
    tokens.iter().map(|token| &token.token)
}
