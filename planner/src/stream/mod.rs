//! The plan that keeps a view or a sink current, and how it is made from a query.
//!
//! `plan.rs` is the stored form, and `lower.rs` chooses the operators. Each operator has a file,
//! with its stored form, the rule that makes it, and its lines in `EXPLAIN`.

mod aggregate;
mod arrival;
mod expand;
mod explain;
mod grouping_sets;
mod join;
mod keys;
mod linear;
mod lower;
mod plan;
mod prepare_order;
mod recursive;
mod repeat;
mod session;
mod sorting;
mod support;
mod take_over;
#[cfg(test)]
mod tests;
mod time;
mod top_n;
mod window;

pub use aggregate::*;
pub use expand::Expand;
use frazil_types::{Result, TimeZone};
pub use join::*;
pub use linear::*;
pub use plan::{PLAN_VERSION, StateSlot, StreamNode, StreamOperator, StreamPlan};
pub use repeat::Repeat;
pub use session::Sessions;
pub use sorting::{SortColumn, Sorting};
pub use top_n::{Deduplicate, Ranking, Ranks, TopN};
pub use window::{Carry, Deadlines, Extent, Reach, Window};

use self::lower::Lowering;
pub use self::recursive::{Recursive, WorkingTable};
pub use self::take_over::{Succession, must_be_rebuilt_with, successions, takes_exchange};
pub use self::time::{ClockFilter, Expiring, Moment, Watermark, WindowClose};
use crate::catalog::Catalog;
use crate::optimizer::optimize_stream;
use crate::statement::Query;

/// What a plan depends on, besides its query.
pub struct StreamRequest<'a> {
    pub catalog: &'a Catalog,
    pub time_zone: &'a TimeZone,
    pub emits_on_window_close: bool,
    pub allows_delta_joins: bool,
    pub retention: Option<crate::catalog::Retention>,
}

impl StreamRequest<'_> {
    /// Error 0A000 if the query cannot be kept current.
    pub fn plan(&self, query: Query) -> Result<StreamPlan> {
        let Query { relation, mut ids, .. } = query;
        // First, since a later step may copy a working table.
        let relation = recursive::number_rounds(relation, &mut ids)?;
        let relation = support::streamable(prepare_order::prepare_order(relation, &mut ids)?)?;
        let relation = optimize_stream(relation, &mut ids, self.time_zone)?;
        let root = Lowering::new(self, ids).lower_root(relation)?;
        Ok(StreamPlan { version: PLAN_VERSION, time_zone: self.time_zone.name().to_owned(), root })
    }
}
