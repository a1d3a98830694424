//! Set-returning functions in the select list.
//!
//! A call binds to the columns that it will give. Calls at the same depth of nesting advance in
//! lockstep, and the shorter ones are padded with NULL. They run as late as they can: after
//! grouping, windows and the sort, unless one of those reads them.

use frazil_functions::{SetFunction, Volatility};
use frazil_types::{Column, Error, Result, SqlState, SqlType};

use crate::binder::operand::Operand;
use crate::binder::scope::Clause;
use crate::binder::subquery::apply_steps;
use crate::binder::{Binder, budget};
use crate::optimizer::scalars::is_volatile;
use crate::relation::{ColumnSet, Relation, Scalar, SetCall, columns_of};

pub(super) fn not_allowed_in(clause: &str) -> Error {
    let message = format!("set-returning functions are not allowed in {clause}");
    Error::new(SqlState::FeatureNotSupported, message)
}

fn reads(call: &SetCall) -> ColumnSet {
    call.args.iter().flat_map(columns_of).collect()
}

fn defines_any(call: &SetCall, columns: &ColumnSet) -> bool {
    call.outputs.iter().any(|output| columns.contains(&output.id))
}

impl Binder<'_> {
    /// A call, and the names and types of its columns.
    pub(in crate::binder) fn new_set_call(
        &mut self,
        function: SetFunction,
        args: Vec<Scalar>,
    ) -> (SetCall, Vec<Column>) {
        let types: Vec<_> = args.iter().map(|arg| arg.ty.clone()).collect();
        let columns = function.columns(&types);
        let outputs = columns.iter().map(|column| self.ids.fresh(column.ty.clone())).collect();
        (SetCall { function: Some(function), args, outputs }, columns)
    }

    /// The function's value, which is a record if it has several columns.
    pub(in crate::binder) fn set_in_select(
        &mut self,
        name: &str,
        args: Vec<Operand>,
    ) -> Result<Scalar> {
        let (function, args) = self.set_call(name, args)?;
        match self.level.clause {
            Clause::Output => {}
            Clause::AggregateArgument => return Err(not_allowed_in("aggregate function calls")),
            Clause::ColumnDefault => return Err(not_allowed_in("DEFAULT expressions")),
            Clause::Other(clause) => return Err(not_allowed_in(clause)),
        }
        let repeats = function.volatility() < Volatility::Volatile && !args.iter().any(is_volatile);
        let (call, columns) = self.new_set_call(function, args);
        let sets = &mut self.level.calls.sets;
        let is_same = |other: &SetCall| other.function == call.function && other.args == call.args;
        let at = sets.iter().position(is_same).filter(|_| repeats).unwrap_or(sets.len());
        if at == sets.len() {
            budget::check_width(at + 1)?;
            sets.push(call);
        }
        if let [only] = &sets[at].outputs[..] {
            return Ok(only.scalar());
        }
        let fields = sets[at].outputs.iter().map(|field| field.scalar().into()).collect();
        Ok(Scalar { ty: SqlType::Struct(columns.into()), ..self.call("row", fields)? })
    }

    /// Adds to `needed` all that the pending steps and set functions read to define it.
    pub(in crate::binder) fn add_sources(&self, needed: &mut ColumnSet) {
        loop {
            let known = needed.len();
            for step in self.level.steps.iter().rev() {
                if needed.contains(&step.output) {
                    needed.extend(columns_of(&step.scalar));
                }
            }
            for call in self.level.calls.sets.iter().rev() {
                if defines_any(call, needed) {
                    needed.extend(reads(call));
                }
            }
            if needed.len() == known {
                return;
            }
        }
    }

    pub(super) fn needs_sets(&self, mut needed: ColumnSet) -> bool {
        self.add_sources(&mut needed);
        self.level.calls.sets.iter().any(|call| defines_any(call, &needed))
    }

    /// Applies the pending steps and set functions that define `needed`, or else all of them.
    pub(in crate::binder) fn apply_pending(
        &mut self,
        mut relation: Relation,
        mut needed: Option<ColumnSet>,
    ) -> Result<Relation> {
        needed.iter_mut().for_each(|needed| self.add_sources(needed));
        let (needed, level) = (needed.as_ref(), &mut self.level);
        let steps = level.steps.extract_if(.., |s| needed.is_none_or(|n| n.contains(&s.output)));
        let mut steps: Vec<_> = steps.collect();
        let sets = level.calls.sets.extract_if(.., |c| needed.is_none_or(|n| defines_any(c, n)));
        let mut sets: Vec<_> = sets.collect();
        loop {
            let outputs = sets.iter().flat_map(|call| &call.outputs);
            let mut waiting: ColumnSet = outputs.map(|output| output.id).collect();
            let ready = steps.extract_if(.., |step| {
                columns_of(&step.scalar).is_disjoint(&waiting) || !waiting.insert(step.output)
            });
            relation = apply_steps(relation, ready.collect());
            let calls: Vec<_> = sets.extract_if(.., |c| reads(c).is_disjoint(&waiting)).collect();
            if calls.is_empty() {
                return Ok(relation);
            }
            relation = Relation::Expand { input: Box::new(relation), calls, ordinality: None };
            budget::check_height(&relation)?;
        }
    }
}
