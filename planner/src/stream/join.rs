//! Joins as stream operators.
//!
//! One operator serves every kind but temporal and delta joins. Its [`Matching`] says which right
//! rows a left row matches among those with its key, and its [`MatchKind`] what then comes out.

mod access;
mod choose;
mod counting;
mod delta;
mod horizon;
mod identity;
mod ranges;
mod temporal;

use frazil_functions::{Comparison, Expr};
use serde::{Deserialize, Serialize};

pub use self::access::StoredRows;
pub use self::delta::{DeltaJoin, Loaded};
pub use self::horizon::{Horizon, Passing};
pub use self::temporal::{Edge, TemporalJoin};
use super::explain::{Description, Growth, Naming};
use super::plan::{Step, inputs};
use super::{StateSlot, StreamNode};
use crate::explain::{clause, show};
use crate::relation::MatchKind;

/// The left columns, then those that its kind adds. The two keys have the same types, and may be
/// empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub left: JoinInput,
    pub right: JoinInput,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: MatchKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub matching: Matching,
    /// The places in the key where NULL equals NULL. Elsewhere it matches nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub null_safe: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Matching {
    #[default]
    Every,
    /// Those for which this is true, on the left columns followed by the right.
    Where(Expr),
    /// The only one. If there are more, none matches, and that is an expression error.
    Single,
    /// As `Single`, if also the first `order` columns compare like this. The kind shows no pairs.
    Threshold(Comparison),
    /// Those whose first `order` columns compare like this, which each side's `reach` gives exactly.
    /// The kind is `Semi`, but a left row comes out once for each match.
    Counting(Comparison),
    /// Of those whose first `order` columns compare like this, the nearest. The rest of the right
    /// side's `order` breaks ties.
    Nearest(Comparison),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinInput {
    pub input: Box<StreamNode>,
    pub key: Vec<usize>,
    pub state: StateSlot,
    /// A column that is NULL in the rows that can match nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub guard: Option<usize>,
    /// The columns by which the rows of a key are stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: Vec<usize>,
    /// Below and above: how far along the other side's `order` the matches of a row can be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reach: [Option<JoinLimit>; 2],
    /// An index by time, if a [`Horizon`] frees the rows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expiry: Option<StateSlot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinLimit {
    /// Where it is NULL there are no matches, and where it fails there is no limit.
    pub limit: Expr,
    pub inclusive: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Join {
    pub fn sides(&self) -> [&JoinInput; 2] {
        [&self.left, &self.right]
    }
}

fn describe_comparison([left, right]: [usize; 2], op: Comparison, naming: &Naming) -> String {
    format!("({} {} {})", naming.inputs[0][left], op.symbol(), naming.inputs[1][right])
}

fn describe_keys(
    [left, right]: [&[usize]; 2],
    null_safe: &[usize],
    naming: &Naming,
) -> Vec<String> {
    let op = |at| if null_safe.contains(&at) { Comparison::NotDistinct } else { Comparison::Eq };
    let pairs = left.iter().zip(right).enumerate();
    pairs.map(|(at, (&l, &r))| describe_comparison([l, r], op(at), naming)).collect()
}

impl Step for Join {
    inputs!(left.input, right.input);

    fn slots(&self) -> Vec<StateSlot> {
        self.sides()
            .into_iter()
            .flat_map(|side| [Some(side.state), side.expiry])
            .flatten()
            .collect()
    }

    fn describe(&self, naming: &Naming) -> Description {
        let (left, both) = (&naming.inputs[0], naming.inputs.concat());
        let mut on = describe_keys([&self.left.key, &self.right.key], &self.null_safe, naming);
        let ordered = self.left.order.iter().zip(&self.right.order);
        match &self.matching {
            Matching::Every | Matching::Single => {}
            Matching::Where(condition) => on.push(show(condition, &both)),
            Matching::Threshold(op) | Matching::Counting(op) | Matching::Nearest(op) => {
                on.extend(ordered.map(|(&l, &r)| describe_comparison([l, r], *op, naming)));
            }
        }
        let name = match self.matching {
            Matching::Every | Matching::Where(_) => "Join",
            Matching::Single => "Single Join",
            Matching::Threshold(_) => "Threshold Join",
            Matching::Counting(_) => "Counting Join",
            Matching::Nearest(_) => "ASOF Join",
        };
        let title = match self.kind {
            _ if matches!(self.matching, Matching::Counting(_)) => name.to_owned(),
            MatchKind::Inner => name.to_owned(),
            kind => format!("{kind:?} {name}"),
        };
        let columns = if self.kind.keeps_right() { both } else { left.clone() };
        let looks_ahead =
            matches!(self.matching, Matching::Nearest(Comparison::Lt | Comparison::LtEq));
        let mut description = Description::new(title + &clause("on", on.join(" AND ")), columns);
        for ((side, names), which) in
            self.sides().into_iter().zip(naming.inputs).zip(["left", "right"])
        {
            let order = side.order.first().map(|&column| names[column].clone());
            let rows = format!("the {which} rows{}", clause("by", order.unwrap_or_default()));
            let is_freed = side.expiry.is_some() || looks_ahead && self.right.expiry.is_some();
            let growth = if is_freed { Growth::FreedByTime } else { Growth::FollowsInput };
            description = description.keeping(rows, growth);
        }
        description
    }
}
