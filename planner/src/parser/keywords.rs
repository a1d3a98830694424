//! Which words are more than names.
//!
//! `sqlparser` knows the keywords of every dialect, and would read a column named `top` or `member`
//! as one. So a word keeps its meaning only if it is listed here.

pub(crate) mod marks;

use std::collections::HashSet;
use std::sync::LazyLock;

/// A set of lower-case words, written with spaces between them.
pub(crate) type Words = LazyLock<HashSet<&'static str>>;

macro_rules! words {
    ($text:literal) => {
        std::sync::LazyLock::new(|| $text.split_whitespace().collect())
    };
}
pub(crate) use words;

/// Never the name of a table or a column, unless quoted.
pub(crate) static RESERVED: Words = words!(
    "all analyse analyze and any array as asc asymmetric authorization binary both case cast check
    collate collation column concurrently constraint create cross current_catalog current_date
    current_role current_schema current_time current_timestamp current_user default deferrable desc
    distinct do else end except false fetch for foreign freeze from full grant group having ilike in
    initially inner intersect into is isnull join lateral leading left like limit localtime
    localtimestamp natural not notnull null offset on only or order outer overlaps placing primary
    references returning right select session_user similar some symmetric system_user table
    tablesample then to trailing true union unique user using variadic verbose when where window with"
);

/// The reserved words with which an expression may begin.
pub(super) static BEGINS_EXPRESSION: Words = words!(
    "case cast current_catalog current_date current_role current_schema current_time
    current_timestamp current_user default false localtime localtimestamp not null session_user
    system_user true user"
);

/// Keywords of queries and types that are also ordinary names.
static UNRESERVED: Words = words!(
    "at between bit by char character day dec decimal delete double escape exists extract filter
    first hour insert interval last materialized minute month next nulls numeric operator ordinality
    overlay position precision recursive row rows second share substring ties time timestamp
    unknown update values varying without year zone"
);

/// Words that name an output column only after `AS`.
pub(super) static LABEL_NEEDS_AS: Words = words!(
    "array as char character create day except fetch filter for from grant group having hour
    intersect into isnull limit minute month notnull offset on order over overlaps precision
    returning second to union varying where window with within without year"
);

pub(super) fn is_keyword(word: &str) -> bool {
    // `sqlparser` misreads the query `TABLE name`.
    word != "table" && (RESERVED.contains(word) || UNRESERVED.contains(word))
}
