//! Refuses what cannot be kept current. It reads the plan as bound, to name what the user wrote.

use frazil_functions::{ExprKind, Volatility};
use frazil_types::{Error, Result};

use crate::catalog::ObjectKind;
use crate::optimizer::outer_fields;
use crate::relation::{JoinKind, Relation, Scalar};

const IN_THE_READER: &str =
    "Leave it out of the view, and apply it in the query that reads the view.";
const INTO_A_TABLE: &str = "Insert the rows into a table, and read that.";

/// The plan without its `ORDER BY`s, which mean nothing in stored rows.
pub(super) fn streamable(node: Relation) -> Result<Relation> {
    if let Some((construct, hint)) = refusal(&node) {
        let error = Error::unsupported(format_args!("{construct} in a materialized view or sink"));
        return Err(hint.into_iter().fold(error, Error::with_hint));
    }
    match node {
        Relation::Order { input, .. } => streamable(*input),
        other => other.map_inputs(streamable),
    }
}

/// The construct that this node alone cannot be kept current for, and a way round it.
fn refusal(node: &Relation) -> Option<(String, Option<&'static str>)> {
    let (construct, hint) = match node {
        Relation::Scan { object, .. }
            if matches!(object.kind, ObjectKind::System(_) | ObjectKind::Catalog) =>
        {
            return Some((format!("the system table {}.{}", object.schema, object.name), None));
        }
        Relation::Expand { calls, .. } => {
            let function = calls.iter().find_map(|call| call.function);
            (function.map_or("WITH ORDINALITY", |function| function.name()), Some(INTO_A_TABLE))
        }
        Relation::Recursive { .. } => ("WITH RECURSIVE", Some(IN_THE_READER)),
        Relation::Aggregate { calls, .. } => {
            let function = calls.iter().map(|call| call.function).find(|f| f.is_holistic())?;
            return Some((format!("the aggregate {}", function.name()), Some(IN_THE_READER)));
        }
        Relation::Order { limit: Some(_), .. } => ("LIMIT", Some(IN_THE_READER)),
        Relation::Order { offset: Some(_), .. } => ("OFFSET", Some(IN_THE_READER)),
        Relation::Window { construct, .. } => (*construct, Some(IN_THE_READER)),
        Relation::Join { kind, left, right, .. } => match kind {
            JoinKind::Inner if outer_fields(left, right).is_empty() => return changing_call(node),
            JoinKind::Inner if matches!(**right, Relation::Expand { .. }) => return refusal(right),
            JoinKind::Inner => ("LATERAL", Some("Move the condition into the ON of a plain join.")),
            JoinKind::Left => ("LEFT JOIN", Some(IN_THE_READER)),
            JoinKind::Right => ("RIGHT JOIN", Some(IN_THE_READER)),
            JoinKind::Full => ("FULL JOIN", Some(IN_THE_READER)),
            JoinKind::Single => {
                ("a scalar subquery", Some("Move the subquery into FROM, and join with it."))
            }
            JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => (
                "a subquery with EXISTS, IN, ANY or ALL",
                Some("To keep the rows that have a match, join with a SELECT DISTINCT in FROM."),
            ),
        },
        _ => return changing_call(node),
    };
    Some((construct.to_owned(), hint))
}

/// A call that could give a retraction another value than it gave the insert.
fn changing_call(node: &Relation) -> Option<(String, Option<&'static str>)> {
    fn find(scalar: &Scalar) -> Option<&str> {
        match &scalar.kind {
            ExprKind::Call { function, .. } if function.volatility() > Volatility::Zoned => {
                Some(function.name())
            }
            _ => scalar.children().into_iter().find_map(find),
        }
    }
    let construct = match node.scalars().into_iter().find_map(find)? {
        keyword @ ("current_date" | "localtimestamp") => keyword.to_uppercase(),
        name => format!("{name}()"),
    };
    Some((construct, Some(IN_THE_READER)))
}
