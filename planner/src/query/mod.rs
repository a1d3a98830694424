//! The plan of a query that runs once, on one snapshot.
//!
//! A [`QueryPlan`] is the optimised relation as a tree of [`QueryOperator`]s on columns known by
//! position. All of Postgres's semantics are settled here, so that joining, grouping and sorting
//! need only compare bytes. `VALUES` and reads by key use none of those three operators.

mod aggregate;
mod explain;
mod join;
mod lake;
mod lookup;
mod lower;
mod operator;
mod window;

use std::sync::Arc;

use frazil_types::{Column, Result};
pub use lake::LakeRead;
pub use lookup::mirrored;
pub use operator::{
    IndexRead, MatchKind, QueryAggregate, QueryJoin, QueryNode, QueryOperator, QuerySetCall,
    QuerySortKey, QueryWindow, StoredRows,
};

use crate::catalog::{Catalog, LAKE_RELATION, Object};
pub use crate::optimizer::scalars::lossless_input;
use crate::optimizer::{Sizes, optimize};
use crate::statement::Query;

/// Holds no parameter, time or time zone, so it can be run again with others.
#[derive(Clone, Debug)]
pub struct QueryPlan {
    root: Arc<QueryNode>,
    columns: Arc<[Column]>,
    reads: Arc<[StoredRows]>,
}

impl QueryPlan {
    pub fn new(query: Query) -> Result<Self> {
        Self::plan(query, None, &|_| None)
    }

    /// A plan that may read through the catalog's indexes, and that orders its joins by size.
    pub fn informed(query: Query, catalog: &Arc<Catalog>, sizes: Sizes) -> Result<Self> {
        Self::plan(query, Some(catalog.clone()), sizes)
    }

    fn plan(query: Query, catalog: Option<Arc<Catalog>>, sizes: Sizes) -> Result<Self> {
        let Query { relation, columns, mut ids } = query;
        let relation = optimize(relation, &mut ids, None, sizes)?;
        let mut lowering = lower::Lowering { ids, catalog, reads: Vec::new() };
        let root = lowering.lower(relation)?.node;
        Ok(Self { root, columns: columns.into(), reads: lowering.reads.into() })
    }

    pub fn root(&self) -> &Arc<QueryNode> {
        &self.root
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// What each [`QueryOperator::Read`] reads.
    pub fn reads(&self) -> &[StoredRows] {
        &self.reads
    }

    /// The objects that the query reads, each once.
    pub fn scans(&self) -> Vec<Arc<Object>> {
        let mut objects: Vec<_> = self.reads.iter().map(|read| read.object.clone()).collect();
        objects.sort_by_key(|object| object.id);
        objects.dedup_by(|a, b| a.id == b.id && (a.id != LAKE_RELATION || a == b));
        objects
    }
}
