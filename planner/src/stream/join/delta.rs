//! Delta joins: an inner join of many tables that stores nothing, since it reads each table by its
//! key or an index.
//!
//! There is a path for each table. It takes that table's changes, and looks up the other tables in
//! turn: those before it in the list as the epoch leaves them, and those after it as the epoch found
//! them. So rows that change in one epoch meet on exactly one path.
//!
//! Only the first table is loaded. Until that ends, the other paths see just its loaded rows.

mod graph;

use frazil_types::{Error, Result};
use serde::{Deserialize, Serialize};

use self::graph::{Graph, Hop, Table};
use super::access::Equality;
use super::temporal::{Edge, TemporalJoin};
use crate::catalog::Object;
use crate::explain::picked;
use crate::optimizer::scalars::{into_columns, is_fallible, positions_of};
use crate::relation::{ColumnId, Relation, Scalar, columns_of};
use crate::stream::explain::{Description, Naming};
use crate::stream::lower::{Lowered, Lowering};
use crate::stream::plan::{Step, inputs};
use crate::stream::time::history_only_grows;
use crate::stream::{StreamNode, StreamOperator};

/// The changes of all its paths. The first of all their scans is the one that loads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeltaJoin {
    pub paths: Vec<StreamNode>,
}

/// The rows whose part from a delta join's first table has been loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loaded {
    pub input: Box<StreamNode>,
    /// Where that table's primary key is.
    pub key: Vec<usize>,
}

impl Object {
    /// Adds the way out to an error that its delta join may have caused.
    pub fn with_delta_join_hint(&self, error: Error) -> Error {
        let mut scans = self.stream_plan().into_iter().flat_map(|plan| plan.scan_nodes());
        if !scans.any(|(scan, _)| scan.in_delta_join) {
            return error;
        }
        error.with_hint(format!(
            "The delta join of {self} reads whole stored rows of its tables and their indexes. \
             To do without it, SET enable_delta_join = off, and refresh or create it again."
        ))
    }
}

impl Step for DeltaJoin {
    fn inputs(&self) -> Vec<&StreamNode> {
        self.paths.iter().collect()
    }

    fn inputs_mut(&mut self) -> Vec<&mut StreamNode> {
        self.paths.iter_mut().collect()
    }

    fn describe(&self, naming: &Naming) -> Description {
        let columns = naming.inputs.first().cloned().unwrap_or_default();
        Description::new(format!("Delta Join of {} tables", self.paths.len()), columns)
    }
}

impl Step for Loaded {
    inputs!(input);

    fn describe(&self, naming: &Naming) -> Description {
        let names = &naming.inputs[0];
        let title = format!("Loaded so far by {}", picked(&self.key, names).join(", "));
        Description::new(title, names.clone())
    }
}

impl Lowering<'_> {
    /// `None` unless it joins three tables or more, and each can look up the others.
    pub(in crate::stream) fn delta_join(&mut self, relation: &Relation) -> Result<Option<Lowered>> {
        let graph = self.request.allows_delta_joins.then(|| Graph::of(relation)).flatten();
        let Some(graph) = graph else { return Ok(None) };
        let Some(routes) = graph.routes(self.request.catalog, &mut self.ids) else {
            return Ok(None);
        };
        let output = relation.column_ids();
        let mut paths = Vec::new();
        for (start, route) in routes.into_iter().enumerate() {
            paths.push(self.path(&graph, start, route)?.project(&output)?);
        }
        // Every path joins the same rows, so what is known of one is known of the whole.
        let dependencies = std::mem::take(&mut paths[0].dependencies);
        let fields = paths[0].fields();
        let append_only = graph.tables.iter().all(|table| history_only_grows(table.object));
        let paths = paths.into_iter().map(|path| path.node).collect();
        let operator = StreamOperator::DeltaJoin(DeltaJoin { paths });
        Ok(Some(Lowered::new(operator, fields, dependencies, append_only)))
    }

    fn path(&mut self, graph: &Graph, start: usize, route: Vec<Hop>) -> Result<Lowered> {
        let Table { object, columns } = &graph.tables[start];
        let mut rows = Lowered::scan(object, columns.clone());
        if start > 0 {
            rows = rows.changes_for_delta_join();
        }
        let mut untested = graph.conjuncts.clone();
        for hop in route {
            let known = rows.columns.iter().copied().collect();
            let is_ready = |it: &mut Scalar| !is_fallible(it) && columns_of(it).is_subset(&known);
            rows = rows.filter(untested.extract_if(.., is_ready).collect())?;
            for equality in hop.access.key.iter().filter(|equality| equality.is_exact()) {
                untested.retain(|conjunct| *conjunct != hop.ties[equality.conjunct]);
            }
            let edge = if hop.table < start { Edge::End } else { Edge::Start };
            rows = self.look_up(rows, &graph.tables[hop.table], hop, edge)?;
        }
        // Those that can fail come last, where they see no row that the query keeps from them.
        untested.sort_by_key(is_fallible);
        rows.filter(untested)
    }

    fn look_up(&mut self, left: Lowered, table: &Table, hop: Hop, edge: Edge) -> Result<Lowered> {
        let Hop { access, loading_key, .. } = hop;
        let (added, left_key) =
            into_columns(access.key.iter().map(Equality::sought), &mut self.ids);
        let mut left = left.map(added)?;
        let found = Lowered::scan(access.object, access.columns.clone()).changes_for_delta_join();

        let (fields, append_only) =
            ([left.fields(), found.fields()].concat(), left.node.append_only);
        let facts = Lowered::scan(table.object, table.columns.clone()).dependencies;
        let equal = left_key.iter().copied().zip(access.key.iter().map(|it| it.column.id));
        let dependencies = std::mem::take(&mut left.dependencies).join(facts, equal);
        let lookup = TemporalJoin::stateless(left, &left_key, found, &access)?;
        let operator = StreamOperator::TemporalJoin(TemporalJoin { edge: Some(edge), ..lookup });
        let joined = Lowered::new(operator, fields, dependencies, append_only);
        if loading_key.is_empty() { Ok(joined) } else { joined.loaded(&loading_key) }
    }
}

impl Lowered {
    fn loaded(self, key: &[ColumnId]) -> Result<Self> {
        let (key, fields) = (positions_of(key, &self.columns)?, self.fields());
        let append_only = self.node.append_only;
        let operator = StreamOperator::Loaded(Loaded { input: Box::new(self.node), key });
        Ok(Self::new(operator, fields, self.dependencies, append_only))
    }
}
