//! `JOIN dimension FOR SYSTEM_TIME AS OF PROCTIME()`: each left row looks the dimension up once, by
//! its key or an index, as it is in the epoch in which the row arrives.

use std::sync::Arc;

use frazil_functions::Expr;
use frazil_types::{Error, Result};
use serde::{Deserialize, Serialize};

use super::access::{Access, Equality, StoredRows};
use super::describe_keys;
use super::identity::identify;
use crate::catalog::{Object, ObjectKind};
use crate::explain::{clause, show};
use crate::optimizer::scalars::{all_true, by_position, into_columns, positions_of};
use crate::relation::{ColumnId, Field, MatchKind, Relation, Scalar};
use crate::stream::explain::{Description, Growth, Naming};
use crate::stream::keys::Dependencies;
use crate::stream::lower::{Lowered, Lowering, ids_of};
use crate::stream::plan::{Step, inputs};
use crate::stream::{StateSlot, StreamNode, StreamOperator};

/// The left columns, then the dimension's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TemporalJoin {
    /// `Inner` or `Left`.
    pub kind: MatchKind,
    pub left: Box<StreamNode>,
    /// A scan of only the changes to a relation or an index.
    pub dimension: Box<StreamNode>,
    pub stored: StoredRows,
    /// Of each input. The dimension's is its key, or the first columns of the index.
    pub keys: [Vec<usize>; 2],
    /// The places in the key where NULL equals NULL.
    pub null_safe: Vec<usize>,
    pub condition: Option<Expr>,
    /// What each left row found, if it can be retracted.
    pub findings: Option<StateSlot>,
    /// An index of those by time, if the left side has a watermark. The first one frees them.
    pub expiry: Option<StateSlot>,
    /// If it is a lookup of a delta join. A retraction then looks its rows up like an insert.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edge: Option<Edge>,
}

/// The end of the epoch at which a lookup sees the dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    Start,
    End,
}

impl Step for TemporalJoin {
    inputs!(left, dimension);

    fn slots(&self) -> Vec<StateSlot> {
        self.findings.into_iter().chain(self.expiry).collect()
    }

    fn describe(&self, naming: &Naming) -> Description {
        let both = naming.inputs.concat();
        let mut on = describe_keys([&self.keys[0], &self.keys[1]], &self.null_safe, naming);
        on.extend(self.condition.iter().map(|condition| show(condition, &both)));
        let name = match (self.edge, self.kind) {
            (Some(Edge::Start), _) => "Lookup of old rows",
            (Some(Edge::End), _) => "Lookup of new rows",
            (None, MatchKind::Left) => "Left Temporal Join",
            (None, _) => "Temporal Join",
        };
        let title = format!("{name}{}", clause("on", on.join(" AND ")));
        let growth = self.expiry.map_or(Growth::FollowsInput, |_| Growth::FreedByTime);
        match self.findings {
            Some(_) => Description::new(title, both).keeping("what each left row found", growth),
            None => Description::new(title, both),
        }
    }
}

impl TemporalJoin {
    /// An inner join on the key of `access` alone, of which `dimension` is the scan.
    pub(super) fn stateless(
        left: Lowered,
        left_key: &[ColumnId],
        dimension: Lowered,
        Access { object, columns, key }: &Access,
    ) -> Result<Self> {
        let right_key = Vec::from_iter(key.iter().map(|equality| equality.column.id));
        Ok(Self {
            kind: MatchKind::Inner,
            keys: [
                positions_of(left_key, &left.columns)?,
                positions_of(&right_key, &dimension.columns)?,
            ],
            left: Box::new(left.node),
            dimension: Box::new(dimension.node),
            stored: StoredRows::of(object, columns.iter().map(|(_, at)| *at).collect()),
            null_safe: (0..key.len()).filter(|&at| key[at].nulls_match).collect(),
            condition: None,
            findings: None,
            expiry: None,
            edge: None,
        })
    }
}

impl Lowering<'_> {
    pub(super) fn temporal_join(
        &mut self,
        kind: MatchKind,
        left: Relation,
        right: Relation,
        on: Scalar,
    ) -> Result<Lowered> {
        let output = [left.column_ids(), right.column_ids()].concat();
        let (object, columns) = stored_dimension(right)?;
        let mut conjuncts = on.into_conjuncts();
        let catalog = self.request.catalog;
        let access = Access::choose(catalog, &object, &columns, &conjuncts, &left.column_set())?;
        for equality in access.key.iter().filter(|equality| equality.is_exact()) {
            conjuncts[equality.conjunct] = Scalar::boolean(true);
        }

        let (added, left_key) =
            into_columns(access.key.iter().map(Equality::sought), &mut self.ids);
        let mut left = self.lower_identified(left)?.map(added)?;
        let dimension = Lowered::scan(access.object, access.columns.clone()).changes_only();

        let fields = [left.fields(), dimension.fields()].concat();
        let rest = Scalar::and(conjuncts).into_conjuncts();
        let condition = (!rest.is_empty()).then(|| by_position(&all_true(rest), &ids_of(&fields)));
        let dependencies = match access.object.as_index() {
            Some(_) => of_pairs([&left, &dimension], &fields),
            None => std::mem::take(&mut left.dependencies).extended(&dimension.columns),
        };
        let (append_only, watermarks) = (left.node.append_only, left.node.watermarks.clone());
        let expires = !append_only && !watermarks.is_empty();
        let join = TemporalJoin {
            kind,
            condition: condition.transpose()?,
            findings: (!append_only).then(|| self.state_slot()).transpose()?,
            expiry: expires.then(|| self.state_slot()).transpose()?,
            ..TemporalJoin::stateless(left, &left_key, dimension, &access)?
        };
        let mut joined =
            Lowered::new(StreamOperator::TemporalJoin(join), fields, dependencies, append_only);
        joined.node.watermarks = watermarks;
        joined.project(&output)
    }

    /// The left side, with what tells its rows apart if they can be retracted.
    fn lower_identified(&mut self, mut left: Relation) -> Result<Lowered> {
        let read = left.column_ids();
        identify(&mut left, &mut self.ids);
        let left = self.lower(left)?;
        if left.node.append_only { left.project(&read) } else { Ok(left) }
    }
}

type Scanned = (Arc<Object>, Vec<(Field, usize)>);

fn stored_dimension(right: Relation) -> Result<Scanned> {
    match right {
        Relation::Scan { object, columns }
            if matches!(object.kind, ObjectKind::Table(_) | ObjectKind::MaterializedView(_)) =>
        {
            Ok((object, columns))
        }
        _ => Err(Error::unsupported(
            "a temporal join with anything but the columns of a table or a materialized view",
        )
        .with_hint("Keep the dimension in a table or a materialized view, and join with that.")),
    }
}

/// Left rows that arrive at different times find different rows under one key, so nothing follows
/// from the join's equalities.
fn of_pairs(sides: [&Lowered; 2], fields: &[Field]) -> Dependencies {
    let keys = sides.into_iter().map(|side| {
        Some(Vec::from_iter(side.node.key.as_ref()?.iter().map(|&at| side.columns[at])))
    });
    let mut dependencies = Dependencies::default();
    if let Some(keys) = keys.collect::<Option<Vec<_>>>() {
        dependencies.identify(&keys.concat(), &ids_of(fields));
    }
    dependencies
}
