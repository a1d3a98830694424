//! Aggregates and `GROUP BY`.
//!
//! The select list and `HAVING` are first bound over the ungrouped input, with a column for each
//! aggregate. Then each part that equals a grouping expression becomes that key's column. Any
//! input column that is left is an error, unless its table's primary key is grouped.

use frazil_functions::{AggregateFunction, ExprKind};
use frazil_types::{Error, Result, SqlState};

use super::Binder;
use super::call::Arguments;
use super::operand::Operand;
use super::overloads::Callee;
use super::rows::{Columns, Output, unique};
use super::scope::{Clause, Scope};
use super::subquery::{Step, apply_steps};
use crate::optimizer::scalars::only_where;
use crate::relation::{AggregateCall, ColumnId, ColumnSet, Field, Relation, Scalar, columns_of};

/// A call whose arguments are still expressions.
pub(super) struct Aggregate {
    output: Field,
    call: Call,
}

#[derive(PartialEq)]
struct Call {
    function: AggregateFunction,
    args: Vec<Scalar>,
    distinct: bool,
    filter: Option<Scalar>,
}

impl Call {
    fn reads(&self) -> impl Iterator<Item = ColumnId> {
        self.args.iter().chain(&self.filter).flat_map(columns_of)
    }
}

fn grouping_error(message: impl Into<String>) -> Error {
    Error::new(SqlState::GroupingError, message)
}

fn not_allowed_in(clause: &str) -> Error {
    grouping_error(format!("aggregate functions are not allowed in {clause}"))
}

impl<'a> Binder<'a> {
    /// Binds a call, and gives the column that will hold its result.
    pub(super) fn aggregate(&mut self, name: &str, arguments: Arguments<'a>) -> Result<Scalar> {
        let Arguments { values, star, distinct, filter } = arguments;
        let args = self.in_clause(Clause::AggregateArgument, |this| this.exprs(values))?;
        let filter = self.in_clause(Clause::Other("FILTER"), |this| {
            filter.map(|filter| this.condition("FILTER", filter)).transpose()
        })?;
        let overloads = AggregateFunction::named(name);
        let signatures = overloads.iter().map(|function| (function.params(), false));
        let (chosen, args) = self.choose_overload(Callee::Function(name), signatures, args)?;
        if args.is_empty() && !star {
            let message =
                format!("{name}(*) must be used to call a parameterless aggregate function");
            return Err(Error::new(SqlState::WrongObjectType, message));
        }
        let args = args.into_iter().map(|arg| only_where(filter.as_ref(), arg)).collect();
        let call = Call { function: overloads[chosen], args, distinct, filter };

        // Postgres would compute it in the outer query, once, and not for each of that query's rows.
        let is_outer = |id| self.scopes().skip(1).any(|scope| scope.origin(id).is_some());
        if call.reads().next().is_some() && call.reads().all(is_outer) {
            return Err(Error::unsupported("an aggregate over only the columns of an outer query"));
        }
        match self.level.clause {
            Clause::Output => {}
            Clause::AggregateArgument => {
                return Err(grouping_error("aggregate function calls cannot be nested"));
            }
            Clause::ColumnDefault => return Err(not_allowed_in("DEFAULT expressions")),
            Clause::Other(clause) => return Err(not_allowed_in(clause)),
        }

        if let Some(same) = self.level.aggregates.iter().find(|earlier| earlier.call == call) {
            return Ok(same.output.scalar());
        }
        super::budget::check_width(self.level.aggregates.len() + 1)?;
        let output = self.ids.fresh(call.function.returns());
        self.level.aggregates.push(Aggregate { output: output.clone(), call });
        Ok(output.scalar())
    }

    /// Groups `input` by the `targets` at `keys`, and rewrites `targets`, `having` and the level's
    /// remaining steps to read the result.
    pub(super) fn group(
        &mut self,
        input: Relation,
        keys: &[usize],
        targets: &mut [Output],
        having: Option<&mut Scalar>,
    ) -> Result<Relation> {
        let key_values: Vec<_> = keys.iter().filter_map(|at| targets[*at].value.scalar()).collect();
        let aggregates = std::mem::take(&mut self.level.aggregates);
        let mut needed: ColumnSet = key_values.iter().flat_map(|key| columns_of(key)).collect();
        needed.extend(aggregates.iter().flat_map(|aggregate| aggregate.call.reads()));
        let before = self.take_steps_for(&mut needed);
        if aggregates.iter().any(|aggregate| needed.contains(&aggregate.output.id)) {
            return Err(not_allowed_in("GROUP BY"));
        }
        let input = apply_steps(input, before);

        let mut columns = Columns::of(&input);
        let mut column = |scalar: Scalar| columns.get(scalar, &mut self.ids);
        let keys: Vec<_> =
            key_values.into_iter().map(|key| (key.clone(), column(key.clone()))).collect();
        let calls = aggregates.into_iter().map(|Aggregate { output, call }| AggregateCall {
            output,
            function: call.function,
            args: call.args.into_iter().map(|arg| column(arg).id).collect(),
            distinct: call.distinct,
            filter: call.filter.map(|filter| column(filter).id),
        });
        let calls = calls.collect();

        let group = unique(keys.iter().map(|(_, field)| field.id));
        let mut grouping =
            Grouping { scope: &self.level.scope, input: input.column_set(), keys, group };
        let outputs = targets.iter_mut().filter_map(|target| match &mut target.value {
            Operand::Typed(scalar) => Some(scalar),
            _ => None,
        });
        outputs.chain(having).try_for_each(|scalar| grouping.rewrite(scalar))?;
        for step in &mut self.level.steps {
            grouping.rewrite(&mut step.scalar)?;
            step.correlations(&input).try_for_each(|id| grouping.admit(id, true))?;
        }
        Ok(Relation::Aggregate {
            input: Box::new(columns.apply(input)),
            group: grouping.group,
            calls,
        })
    }

    /// Takes the steps that define `needed` columns, and adds what those read.
    fn take_steps_for(&mut self, needed: &mut ColumnSet) -> Vec<Step> {
        for step in self.level.steps.iter().rev() {
            if needed.contains(&step.output) {
                needed.extend(columns_of(&step.scalar));
            }
        }
        self.level.steps.extract_if(.., |step| needed.contains(&step.output)).collect()
    }
}

struct Grouping<'s> {
    scope: &'s Scope,
    input: ColumnSet,
    keys: Vec<(Scalar, Field)>,
    /// The keys' columns, then any that a grouped primary key determines.
    group: Vec<ColumnId>,
}

impl Grouping<'_> {
    fn rewrite(&mut self, scalar: &mut Scalar) -> Result<()> {
        if matches!(scalar.kind, ExprKind::Literal(_)) {
            return Ok(());
        }
        if let Some((_, field)) = self.keys.iter().find(|(key, _)| key == scalar) {
            *scalar = field.scalar();
            return Ok(());
        }
        match scalar.as_column() {
            Some(id) => self.admit(*id, false),
            None => scalar.children_mut().into_iter().try_for_each(|child| self.rewrite(child)),
        }
    }

    /// Checks that a column has one value in each group, and keeps it through the aggregate.
    fn admit(&mut self, id: ColumnId, in_subquery: bool) -> Result<()> {
        if !self.input.contains(&id) || self.group.contains(&id) {
            return Ok(());
        }
        let (range, name) = self.scope.origin(id).unwrap_or((None, "?column?"));
        let primary_key = range.and_then(|range| range.primary_key.as_ref());
        if primary_key.is_some_and(|key| key.iter().all(|id| self.group.contains(id))) {
            self.group.push(id);
            return Ok(());
        }
        let name = range.map_or_else(|| name.to_owned(), |range| format!("{}.{name}", range.name));
        Err(grouping_error(match in_subquery {
            true => format!("subquery uses ungrouped column \"{name}\" from outer query"),
            false => format!(
                "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"
            ),
        }))
    }
}
