//! Our accumulators as DataFusion aggregates. What one spills is the state that a view stores.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder, UInt64Array, new_empty_array,
};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use frazil_functions::{Accumulators, AggregateFunction};
use frazil_types::{Error, Failures};

use super::bridge::to_datafusion;

/// One for each row where `filter` is true, and otherwise zero.
pub(super) fn weights(filter: &BooleanArray) -> Vec<i64> {
    filter.iter().map(|counts| i64::from(counts == Some(true))).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Method {
    /// Takes the call's filter, then its arguments.
    Function(AggregateFunction),
    /// The one argument's value in the group's first row.
    First(DataType),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Aggregation {
    method: Method,
    signature: Signature,
}

impl Aggregation {
    pub fn new(method: Method) -> Self {
        Self { method, signature: Signature::variadic_any(Volatility::Immutable) }
    }
}

impl AggregateUDFImpl for Aggregation {
    fn name(&self) -> &str {
        "aggregation"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match &self.method {
            Method::Function(function) => function.returns().arrow_type(),
            Method::First(ty) => ty.clone(),
        })
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let ty = match &self.method {
            Method::Function(_) => DataType::LargeBinary,
            Method::First(ty) => ty.clone(),
        };
        Ok(vec![Arc::new(Field::new(args.name, ty, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Err(to_datafusion(Error::internal("an aggregate with no groups was given to DataFusion")))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match &self.method {
            Method::Function(function) => Box::new(FunctionGroups::new(*function)),
            Method::First(ty) => Box::new(FirstValues::new(new_empty_array(ty))),
        })
    }
}

struct FunctionGroups {
    function: AggregateFunction,
    accumulators: Box<dyn Accumulators>,
    groups: u32,
}

impl FunctionGroups {
    fn new(function: AggregateFunction) -> Self {
        Self { function, accumulators: function.accumulators(), groups: 0 }
    }

    /// Makes room for `total` groups, and gives `groups` as the accumulators number them.
    fn admit(&mut self, groups: &[usize], total: usize) -> Result<Vec<u32>> {
        self.groups = u32::try_from(total).map_err(|e| to_datafusion(Error::internal(e)))?;
        self.accumulators.resize(total);
        Ok(groups.iter().map(|&group| group as u32).collect())
    }

    /// Takes out the groups to emit. Those after them are numbered from 0 again.
    fn split_off(&mut self, emit: EmitTo) -> Result<Self> {
        let mut emitted = std::mem::replace(self, Self::new(self.function));
        if let EmitTo::First(count) = emit {
            self.admit(&[], (emitted.groups as usize).saturating_sub(count))?;
            emitted.groups -= self.groups;
            let mut saved = Vec::new();
            for group in 0..self.groups {
                saved.clear();
                emitted.accumulators.save(emitted.groups + group, &mut saved);
                self.accumulators.merge(group, &mut &saved[..]).map_err(to_datafusion)?;
            }
        }
        Ok(emitted)
    }
}

impl GroupsAccumulator for FunctionGroups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        let (groups, weights) = (self.admit(groups, total)?, weights(values[0].as_boolean()));
        self.accumulators.update(&values[1..], &groups, &weights).map_err(to_datafusion)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let emitted = self.split_off(emit)?;
        let groups: Vec<_> = (0..emitted.groups).collect();
        emitted.accumulators.finish(&groups, &mut Failures::raising()).map_err(to_datafusion)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let emitted = self.split_off(emit)?;
        let (mut states, mut saved) = (LargeBinaryBuilder::new(), Vec::new());
        for group in 0..emitted.groups {
            saved.clear();
            emitted.accumulators.save(group, &mut saved);
            states.append_value(&saved);
        }
        Ok(vec![Arc::new(states.finish())])
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        let states = states[0].as_binary::<i64>();
        for (row, group) in self.admit(groups, total)?.into_iter().enumerate() {
            self.accumulators.merge(group, &mut states.value(row)).map_err(to_datafusion)?;
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.accumulators.memory_size()
    }
}

/// A value for each group, in the groups' order. A batch adds one chunk, for the groups it opens.
struct FirstValues {
    chunks: Vec<ArrayRef>,
    groups: usize,
    bytes: usize,
}

impl FirstValues {
    fn new(values: ArrayRef) -> Self {
        Self { groups: values.len(), bytes: 0, chunks: vec![values] }
    }
}

impl GroupsAccumulator for FirstValues {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        if total <= self.groups {
            return Ok(());
        }
        let mut first_rows = vec![0; total - self.groups];
        for (row, group) in groups.iter().enumerate().rev() {
            if let Some(opened) = group.checked_sub(self.groups) {
                first_rows[opened] = row as u64;
            }
        }
        let chunk = take(&values[0], &UInt64Array::from(first_rows), None)?;
        self.bytes += chunk.get_array_memory_size();
        self.chunks.push(chunk);
        self.groups = total;
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let values = concat(&self.chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let count = match emit {
            EmitTo::All => values.len(),
            EmitTo::First(count) => count,
        };
        // A copy, since a slice would keep the emitted values in memory.
        let later = UInt64Array::from_iter_values(count as u64..values.len() as u64);
        *self = Self::new(take(&values, &later, None)?);
        Ok(values.slice(0, count))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, filter, total)
    }

    fn size(&self) -> usize {
        self.bytes
    }
}
