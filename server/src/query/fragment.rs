//! The part of a query that runs where the rows are: a scan, the filters and projections above it, and
//! the first step of an aggregate. Each node runs it on its own vnodes, and sends only what comes out.

use std::sync::Arc;

use frazil_connectors::Line;
use frazil_functions::{Environment, Expr, ExprKind, Volatility};
use frazil_planner::query::{QueryAggregate, QueryNode, QueryOperator};
use frazil_storage::StoredRelation;
use frazil_types::{Batch, Epoch, Error, Result, SqlType, TimeZone};
use futures::{StreamExt, TryFutureExt, TryStreamExt, future, stream};
use serde::{Deserialize, Serialize};

use super::execution::Execution;
use super::read::Read;
use super::{QueryRunner, Rows, aggregate, guarded};
use crate::cluster::{Node, Pin};
use crate::engine::RowSource;

/// The rows of a relation that is spread over the nodes.
pub(super) struct SpreadRows {
    pub relation: StoredRelation,
    pub pin: Arc<Pin>,
}

impl std::fmt::Debug for SpreadRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.relation.fmt(f)
    }
}

/// It needs nothing of the session.
#[derive(Serialize, Deserialize)]
struct Job {
    epoch: Epoch,
    relation: StoredRelation,
    columns: Vec<usize>,
    /// From the scan up, each with the types of its rows.
    steps: Vec<(Step, Vec<SqlType>)>,
    ending: Option<Ending>,
    time_zone: String,
    is_lenient: bool,
}

#[derive(Clone, Serialize, Deserialize)]
enum Step {
    Filter(Expr),
    Project(Vec<Expr>),
}

/// The rows are then the states of an aggregate, to be merged.
#[derive(Serialize, Deserialize)]
pub(super) enum Ending {
    Total(Vec<QueryAggregate>),
    Groups([Vec<usize>; 2], Vec<QueryAggregate>),
}

pub(super) struct Fragment {
    job: Job,
    pin: Arc<Pin>,
    execution: Arc<Execution>,
}

impl Execution {
    /// If all up to `node` can run where its rows are.
    pub fn fragment(self: &Arc<Self>, mut node: &QueryNode) -> Option<Fragment> {
        self.reads.iter().find(|read| matches!(read, Read::Spread(_)))?;
        let mut above = Vec::new();
        while let QueryOperator::Filter { input, .. } | QueryOperator::Project { input, .. } =
            &node.operator
        {
            above.push(node);
            node = input;
        }
        let QueryOperator::Read { read, columns } = &node.operator else { return None };
        let Read::Spread(SpreadRows { relation, pin }) = &self.reads[*read] else { return None };
        let step = |node: &QueryNode| {
            let step = match &node.operator {
                QueryOperator::Filter { predicate, .. } => Step::Filter(self.portable(predicate)?),
                QueryOperator::Project { columns, .. } => Step::Project(
                    columns.iter().map(|it| self.portable(it)).collect::<Option<_>>()?,
                ),
                _ => return None,
            };
            Some((step, node.types.clone()))
        };
        let job = Job {
            epoch: pin.epoch,
            relation: relation.clone(),
            columns: columns.clone(),
            steps: above.into_iter().rev().map(step).collect::<Option<_>>()?,
            ending: None,
            time_zone: self.environment.time_zone.name().into(),
            is_lenient: self.is_lenient,
        };
        Some(Fragment { job, pin: pin.clone(), execution: self.clone() })
    }

    /// With the values of its parameters, of `now()` and the like, unless more of the session is left.
    fn portable(&self, expr: &Expr) -> Option<Expr> {
        let mut portable = expr.clone();
        let mut pending = vec![&mut portable];
        while let Some(part) = pending.pop() {
            let mut is_constant = true;
            part.visit_columns(&mut |_| is_constant = false);
            match part.volatility() {
                Volatility::Immutable | Volatility::Zoned => {}
                Volatility::Stable if is_constant => {
                    part.kind = ExprKind::Literal(part.evaluate_constant(&self.environment).ok()?)
                }
                Volatility::Stable => pending.extend(part.children_mut()),
                Volatility::Volatile => return None,
            }
        }
        (portable.volatility() <= Volatility::Zoned).then_some(portable)
    }
}

impl Fragment {
    /// In the order of their keys. Behind a filter all nodes begin at once, and else each in its turn,
    /// since a `LIMIT` may want no more.
    pub fn rows(self) -> Rows {
        let is_filtered = self.job.steps.iter().any(|(step, _)| matches!(step, Step::Filter(_)));
        let starts = self.starts();
        match is_filtered {
            true => future::try_join_all(starts)
                .map_ok(|it| stream::iter(it).flatten())
                .try_flatten_stream()
                .boxed(),
            false => stream::iter(starts).then(|start| start).try_flatten().boxed(),
        }
    }

    /// What each node makes of its rows.
    pub async fn parts(mut self, ending: Ending) -> Result<Vec<Rows>> {
        self.job.ending = Some(ending);
        future::try_join_all(self.starts()).await
    }

    fn starts(self) -> Vec<future::BoxFuture<'static, Result<Rows>>> {
        let nodes = 0..self.pin.node.placement.nodes;
        let fragment = Arc::new(self);
        nodes.map(|node| Box::pin(fragment.clone().start(node)) as _).collect()
    }

    async fn start(self: Arc<Self>, node: usize) -> Result<Rows> {
        let own = &self.pin.node;
        if node == own.placement.node {
            return self.job.run(own, &self.execution.context);
        }
        let mut line = own.fragment_line(node).await?;
        line.send(&self.job).await?;
        let next = async |(mut line, fragment): (Line, Arc<Self>)| match line
            .receive::<Result<_>>()
            .await?
        {
            Ok(Some(batch)) => Ok(Some((batch, (line, fragment)))),
            end => {
                fragment.pin.node.give_back(line);
                end.map(|_| None)
            }
        };
        Ok(stream::try_unfold((line, self), next).boxed())
    }
}

impl Job {
    fn run(&self, node: &Node, context: &Arc<datafusion::execution::TaskContext>) -> Result<Rows> {
        let (relation, range) = (self.relation.clone(), node.placement.part(self.relation.state));
        let types = self.columns.iter().map(|&at| relation.types[at].clone()).collect();
        let rows = RowSource::part(relation, node.own_state(self.epoch)?, range, false);
        let execution = Arc::new(Execution {
            environment: Environment::new(TimeZone::parse(&self.time_zone)?),
            reads: [Read::Scan(rows)].into(),
            context: context.clone(),
            is_lenient: self.is_lenient,
            working_tables: Vec::new(),
        });
        let operator = QueryOperator::Read { read: 0, columns: self.columns.clone() };
        let root = self.steps.iter().cloned().fold(
            Arc::new(QueryNode { operator, types }),
            |input, (step, types)| {
                let operator = match step {
                    Step::Filter(predicate) => QueryOperator::Filter { input, predicate },
                    Step::Project(columns) => QueryOperator::Project { input, columns },
                };
                Arc::new(QueryNode { operator, types })
            },
        );
        let rows = execution.open(&root);
        match &self.ending {
            None => Ok(rows),
            Some(Ending::Total(calls)) => Ok(aggregate::saved_total(rows, calls.clone())),
            Some(Ending::Groups(keys, calls)) => {
                aggregate::saved_groups(&execution, (rows, &root.types), keys, calls)
            }
        }
    }
}

impl QueryRunner {
    /// On a member. Each job is answered with `Ok(Some(batch))` for as long as it has rows, and ends
    /// early if the leader hangs up.
    pub async fn run_fragments(&self, mut line: Line, node: &Arc<Node>) -> Result<()> {
        loop {
            let (job, node, context): (Job, _, _) =
                (line.receive().await?, node.clone(), self.context.clone());
            // The epoch may still be on its way into the store.
            let started = tokio::task::spawn_blocking(move || job.run(&node, &context));
            let mut rows = guarded(
                started
                    .map_err(Error::internal)
                    .and_then(future::ready)
                    .try_flatten_stream()
                    .boxed(),
            );
            loop {
                let next: Result<Option<Batch>> = tokio::select! {
                    next = rows.try_next() => next,
                    () = line.interruption() => return Ok(()),
                };
                line.send(&next).await?;
                if !matches!(next, Ok(Some(_))) {
                    break;
                }
            }
        }
    }
}
