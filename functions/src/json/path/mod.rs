//! The SQL/JSON path language, as in `$.items[*] ? (@.price > $least).name`.
//!
//! A path gives a sequence of items. In lax mode, the default, an array stands for its elements and
//! a lone item for an array, as needed, and a missing part is no item. In strict mode each of these
//! is an error. `parser.rs` makes a [`Path`] of text, and `evaluate.rs` runs it.

mod evaluate;
mod lexer;
mod parser;
mod predicate;

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::Array;
use frazil_types::{Datum, Error, Json, Result, SqlState, SqlType};
use regex::Regex;

use self::evaluate::{Outcome, run};
use super::checked;
use crate::scalar::Scalar;
use crate::scalar::kernel::functions;
use crate::set::{Set, set_functions};
use crate::signature::Table;
use crate::value::{Input, Jsonb, Text};

/// Each function may be given variables, and then whether to be silent about errors in the data.
macro_rules! with_defaults {
    (
        $table:ident { $($name:literal -> $output:ident $(<$inner:ty>)? = $body:ident;)* }
        $($more:tt)*
    ) => {
        $table! {$(
            $name(json: Jsonb, path: Path) -> $output $(<$inner>)? =
                $body(&json, &path, None, false);
            $name(json: Jsonb, path: Path, variables: Jsonb) -> $output $(<$inner>)? =
                $body(&json, &path, Some(&variables), false);
            $name(json: Jsonb, path: Path, variables: Jsonb, silent: bool)
                -> $output $(<$inner>)? = $body(&json, &path, Some(&variables), silent);
        )* $($more)*}
    };
}

pub(super) const TABLE: Table<Scalar> = with_defaults! {
    functions {
        "jsonb_path_query_array" -> Result<Jsonb> = array;
        "jsonb_path_query_first" -> Result<Option<Jsonb>> = first;
        "jsonb_path_exists" -> Result<Option<bool>> = exists;
        "jsonb_path_match" -> Result<Option<bool>> = matches;
    }
    "@?"(json: Jsonb, path: Path) -> Result<Option<bool>> = exists(&json, &path, None, true);
    "@@"(json: Jsonb, path: Path) -> Result<Option<bool>> = matches(&json, &path, None, true);
};

pub(super) const SET_TABLE: Table<Set> = with_defaults! {
    set_functions { "jsonb_path_query" -> Jsonb = rows; }
};

struct Path {
    strict: bool,
    root: Node,
}

enum Node {
    Root,
    /// `@`, the item that a filter tests.
    Current,
    /// The last index of the innermost array.
    Last,
    Variable(String),
    Literal(Json),
    Steps(Box<Node>, Vec<Step>),
    Sign(char, Box<Node>),
    Arithmetic(char, Box<[Node; 2]>),
    /// As an item, it is true, false or null.
    Test(Box<Test>),
}

enum Step {
    Member(String),
    AnyMember,
    AnyElement,
    /// Each is an index, or the two ends of a range.
    Elements(Vec<(Node, Option<Node>)>),
    /// Everything between two levels below the item. `u32::MAX` is the last level.
    Descendants(u32, u32),
    Filter(Test),
    Type,
    Size,
    KeyValue,
    Double,
    Abs,
    Floor,
    Ceiling,
}

enum Test {
    And(Box<[Test; 2]>),
    Or(Box<[Test; 2]>),
    Not(Box<Test>),
    IsUnknown(Box<Test>),
    Exists(Node),
    Compare(fn(Ordering) -> bool, Node, Node),
    StartsWith(Node, Node),
    LikeRegex(Node, Regex),
}

/// A `jsonpath` argument is parsed before use, and so only once if it is constant.
impl Input for Path {
    const TYPE: SqlType = SqlType::JsonPath;
    const FALLIBLE: bool = true;
    type Column<'a> = <Text as Input>::Column<'a>;
    type Value<'a> = Arc<Path>;

    fn column(array: &dyn Array) -> Result<Self::Column<'_>> {
        Text::column(array)
    }

    fn read<'a>(column: Self::Column<'a>, row: usize) -> Result<Self::Value<'a>> {
        parser::parse(Text::read(column, row)?).map(Arc::new)
    }
}

/// If `silent`, the items that were found before any error.
fn items(json: &Json, path: &Path, variables: Option<&Json>, silent: bool) -> Result<Vec<Json>> {
    match run(json, path, variables, false)? {
        Outcome { error: Some(error), .. } if !silent => Err(error),
        Outcome { items, .. } => items.into_iter().map(checked).collect(),
    }
}

fn rows(json: &Json, path: &Path, variables: Option<&Json>, silent: bool) -> Result<Vec<Datum>> {
    Ok(items(json, path, variables, silent)?.into_iter().map(Datum::Jsonb).collect())
}

fn array(json: &Json, path: &Path, variables: Option<&Json>, silent: bool) -> Result<Json> {
    checked(Json::Array(items(json, path, variables, silent)?))
}

fn first(json: &Json, path: &Path, variables: Option<&Json>, silent: bool) -> Result<Option<Json>> {
    Ok(items(json, path, variables, silent)?.into_iter().next())
}

fn exists(
    json: &Json,
    path: &Path,
    variables: Option<&Json>,
    silent: bool,
) -> Result<Option<bool>> {
    match run(json, path, variables, true)? {
        Outcome { error: None, items } => Ok(Some(!items.is_empty())),
        Outcome { error: Some(error), .. } if !silent => Err(error),
        _ => Ok(None),
    }
}

fn matches(
    json: &Json,
    path: &Path,
    variables: Option<&Json>,
    silent: bool,
) -> Result<Option<bool>> {
    match items(json, path, variables, silent)?.as_slice() {
        [Json::Bool(value)] => Ok(Some(*value)),
        [Json::Null] => Ok(None),
        _ if silent => Ok(None),
        _ => Err(Error::new(
            SqlState::SingletonJsonItemRequired,
            "single boolean result is expected",
        )),
    }
}

fn too_deep() -> Error {
    Error::new(SqlState::StatementTooComplex, "jsonpath is nested too deeply")
}
