//! The plan that keeps a view or a sink current, and how it is made from a query.

mod keys;
mod lower;
mod plan;
mod support;
#[cfg(test)]
mod tests;

use frazil_types::{Result, TimeZone};
pub use plan::{
    AggregateMethod, JoinInput, PLAN_VERSION, StateSlot, StreamAggregate, StreamNode,
    StreamOperator, StreamPlan,
};

use crate::optimizer::optimize;
use crate::statement::Query;

/// Error 0A000 if the query cannot be kept current.
pub fn plan_stream(query: Query, time_zone: &TimeZone) -> Result<StreamPlan> {
    let Query { relation, mut ids, .. } = query;
    let relation = support::streamable(relation)?;
    let relation = optimize(relation, &mut ids, Some(time_zone))?;
    let root = lower::lower(relation, ids)?;
    Ok(StreamPlan { version: PLAN_VERSION, time_zone: time_zone.name().to_owned(), root })
}
