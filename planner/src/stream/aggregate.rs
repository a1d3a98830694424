//! `GROUP BY` and `DISTINCT` as a stream operator.

use frazil_functions::AggregateFunction;
use frazil_types::Result;
use serde::{Deserialize, Serialize};

use super::explain::{Description, Naming};
use super::lower::{Lowered, Lowering, ids_of};
use super::plan::{Step, inputs};
use super::session::is_within_a_session;
use super::sorting::{SortColumn, growth_by_key, sort_columns, time_first, watermarks_of_key};
use super::{StateSlot, StreamNode, StreamOperator};
use crate::explain::{call, clause, picked};
use crate::optimizer::scalars::{has_one_form, position_of, positions_of};
use crate::relation::{AggregateCall, ColumnId, SortKey};

/// The `group` columns, then one for each call. If it has calls and its node is append-only, all the
/// rows of a group come in one epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub input: Box<StreamNode>,
    /// If the first has a watermark, a group's state is freed once that has passed it.
    pub group: Vec<usize>,
    pub calls: Vec<StreamAggregate>,
    pub state: StateSlot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamAggregate {
    pub function: AggregateFunction,
    pub args: Vec<usize>,
    /// A boolean column: only rows where it is true count.
    pub filter: Option<usize>,
    pub method: AggregateMethod,
    /// For a holistic function, the order of its values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<SortColumn>,
}

/// What an aggregate must remember to follow its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AggregateMethod {
    /// A running total: the function can take back a value, or its input is append-only.
    Accumulate,
    /// `DISTINCT`: a count of each value of the arguments, before a running total.
    Distinct { state: StateSlot },
    /// `DISTINCT` of appended rows: a set of the values, before a running total. Up to
    /// [`CALLS_OF_A_SET`] calls with the same arguments have the same `state`.
    FirstCopies { state: StateSlot },
    /// `min` or `max` under retractions: a count of each value, in order.
    Extreme { greatest: bool, state: StateSlot },
    /// A count of each value, in order, and the place of each fraction among them.
    Percentile { state: StateSlot },
    /// A count of each value, and the values in the order of their counts.
    Mode { state: StateSlot, by_count: StateSlot },
    /// A count of each row of arguments, in order, for the first argument of the first.
    First { skips_nulls: bool, state: StateSlot },
    /// All the values, in order, for a result that holds them all.
    Collect { distinct: bool, state: StateSlot },
}

/// Each has a bit of a stored byte.
const CALLS_OF_A_SET: usize = u8::BITS as usize;

impl AggregateMethod {
    pub fn slots(self) -> Vec<StateSlot> {
        match self {
            Self::Accumulate => Vec::new(),
            Self::Mode { state, by_count } => vec![state, by_count],
            Self::Distinct { state }
            | Self::Extreme { state, .. }
            | Self::First { state, .. }
            | Self::FirstCopies { state }
            | Self::Percentile { state }
            | Self::Collect { state, .. } => vec![state],
        }
    }
}

/// Whether its result is one of its values, whatever their order.
pub(super) fn picks_one(function: AggregateFunction) -> bool {
    matches!(function.name(), "min" | "max" | "any_value")
}

/// The order in which a call's values are kept.
fn order_for(method: AggregateMethod, call: &AggregateCall) -> Vec<SortKey> {
    let reversed = |key: &SortKey| SortKey {
        descending: !key.descending,
        nulls_first: !key.nulls_first,
        ..*key
    };
    match (method, call.function.name(), &call.args[..]) {
        (AggregateMethod::Extreme { .. }, ..) => Vec::new(),
        (AggregateMethod::First { .. }, "last_value", _) => {
            call.order.iter().map(reversed).collect()
        }
        (AggregateMethod::First { .. }, name, &[_, key]) => {
            vec![SortKey { descending: name == "arg_max", ..SortKey::ascending(key) }]
        }
        _ => call.order.clone(),
    }
}

impl Aggregate {
    /// Whether a call has state tables that no call before it has.
    fn has_own_state(&self, call: usize) -> bool {
        let method = self.calls[call].method;
        method != AggregateMethod::Accumulate
            && self.calls[..call].iter().all(|earlier| earlier.method != method)
    }
}

/// The method of `earlier` calls that keep the values of `args`, if their set has room for another.
fn shared_set(earlier: &[StreamAggregate], args: &[usize]) -> Option<AggregateMethod> {
    let has_set = |call: &&StreamAggregate| {
        matches!(call.method, AggregateMethod::FirstCopies { .. }) && call.args == args
    };
    let method = earlier.iter().rfind(has_set)?.method;
    (earlier.iter().filter(|call| call.method == method).count() < CALLS_OF_A_SET).then_some(method)
}

impl Step for Aggregate {
    inputs!(input);

    fn slots(&self) -> Vec<StateSlot> {
        let own = (0..self.calls.len()).filter(|&at| self.has_own_state(at));
        [self.state].into_iter().chain(own.flat_map(|at| self.calls[at].method.slots())).collect()
    }

    fn describe(&self, naming: &Naming) -> Description {
        let names = &naming.inputs[0];
        let calls =
            Vec::from_iter(self.calls.iter().map(|c| call(c.function.name(), &c.args, names)));
        let group = picked(&self.group, names);
        let title = format!(
            "Aggregate{}{}",
            clause("of", calls.join(", ")),
            clause("by", group.join(", "))
        );
        let growth = |is_bounded| growth_by_key(&self.input, &self.group, is_bounded);
        let counted = calls.iter().enumerate().filter(|(at, _)| self.has_own_state(*at));
        let counted = Vec::from_iter(counted.map(|(_, name)| format!("each value of {name}")));
        let description = Description::new(title, [group, calls].concat());
        if !self.calls.is_empty() && is_within_a_session(&self.input, &self.group) {
            return description;
        }
        let description = description.keeping("one entry for each group", growth(true));
        counted.into_iter().fold(description, |all, what| all.keeping(what, growth(false)))
    }
}

impl Lowering<'_> {
    pub(super) fn aggregate(
        &mut self,
        input: Lowered,
        group: &[ColumnId],
        calls: Vec<AggregateCall>,
    ) -> Result<Lowered> {
        let output =
            Vec::from_iter(group.iter().copied().chain(calls.iter().map(|call| call.output.id)));
        let key = time_first(&input, group)?;
        let mut fields =
            input.fields_named(&Vec::from_iter(key.iter().map(|&column| input.columns[column])))?;
        let append_only = match calls[..] {
            // A group must never have to show another form of its key.
            [] => input.node.append_only && fields.iter().all(|field| has_one_form(&field.ty)),
            _ => is_within_a_session(&input.node, &key),
        };

        // Ties are broken alike in all the calls that collect, so that their results line up.
        let collects = |call: &AggregateCall| {
            call.function.is_holistic()
                && call.function.direct_args().is_none()
                && !picks_one(call.function)
                && !call.distinct
        };
        let tied =
            calls.iter().filter(|call| collects(call)).flat_map(|call| call.args.iter().copied());
        let mut tied = input.fields_named(&Vec::from_iter(tied))?;
        tied.retain(|field| field.ty.has_order());

        let (state, mut lowered) = (self.state_slot()?, Vec::new());
        for mut call in calls {
            let method = self.aggregate_method(&call, &input, &lowered)?;
            for field in tied
                .iter()
                .filter(|_| matches!(method, AggregateMethod::Collect { distinct: false, .. }))
            {
                if call.order.iter().all(|key| key.column != field.id) {
                    call.order.push(SortKey::ascending(field.id));
                }
            }
            let order = sort_columns(&input, &order_for(method, &call))?;
            let args = positions_of(&call.args, &input.columns)?;
            let filter = call.filter.map(|id| position_of(id, &input.columns)).transpose()?;
            lowered.push(StreamAggregate { function: call.function, args, filter, method, order });
            fields.push(call.output);
        }
        let Lowered { node, mut dependencies, .. } = input;
        dependencies.identify(group, &ids_of(&fields));
        let watermarks = watermarks_of_key(&node, &key).into_iter().map(|(_, watermark)| watermark);
        let operator = StreamOperator::Aggregate(Aggregate {
            input: Box::new(node),
            group: key,
            calls: lowered,
            state,
        });
        let mut grouped = Lowered::new(operator, fields, dependencies, append_only);
        grouped.node.watermarks = watermarks.enumerate().collect();
        grouped.project(&output)
    }

    fn aggregate_method(
        &mut self,
        call: &AggregateCall,
        input: &Lowered,
        earlier: &[StreamAggregate],
    ) -> Result<AggregateMethod> {
        use AggregateMethod as M;
        let function = call.function;
        let args = input.fields_named(&call.args)?;
        let is_of_arrays = args.iter().all(|arg| arg.ty.element().is_some());
        Ok(match function.name() {
            _ if function.extreme().is_some() && input.node.append_only => M::Accumulate,
            name if picks_one(function) => {
                M::Extreme { greatest: name == "max", state: self.state_slot()? }
            }
            "first_value" | "last_value" => {
                M::First { skips_nulls: false, state: self.state_slot()? }
            }
            "arg_min" | "arg_max" if args.last().is_some_and(|key| key.ty.has_order()) => {
                M::First { skips_nulls: true, state: self.state_slot()? }
            }
            "mode" => M::Mode { state: self.state_slot()?, by_count: self.state_slot()? },
            "percentile_cont" | "percentile_disc" if !is_of_arrays => {
                M::Percentile { state: self.state_slot()? }
            }
            _ if function.is_holistic() => {
                M::Collect { distinct: call.distinct, state: self.state_slot()? }
            }
            _ if call.distinct && input.node.append_only => {
                match shared_set(earlier, &positions_of(&call.args, &input.columns)?) {
                    Some(shared) => shared,
                    None => M::FirstCopies { state: self.state_slot()? },
                }
            }
            _ if call.distinct => M::Distinct { state: self.state_slot()? },
            _ => M::Accumulate,
        })
    }
}
