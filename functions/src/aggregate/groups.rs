//! Turns a line of a table into an aggregate: a vector with one [`State`] for each group.
//!
//! ```text
//! "sum"(i32 => sum: IntegerSum) -> Result<Option<i64>> = sum.to_i64();
//! ```
//!
//! The line gives the arguments' types, a name and a type for the state, and the result in terms of
//! the state. The types of argument and result are those of `value.rs`.

use std::marker::PhantomData;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use frazil_types::{Error, Failures, Result};

use super::Accumulators;
use crate::value::Input;

/// What one group remembers. The default is the state of no values.
pub(super) trait State: Default + Send + 'static {
    /// As [`super::AggregateFunction::extreme`].
    const EXTREME: Option<bool> = None;

    fn save(&self, out: &mut Vec<u8>);

    fn merge(&mut self, saved: &mut &[u8]) -> Result<()>;

    fn heap_size(&self) -> usize {
        0
    }
}

pub(super) trait Accumulate<V>: State {
    fn add(&mut self, value: V, weight: i64);
}

/// The types of an aggregate's arguments, as a tuple.
pub(super) trait Arguments: 'static {
    type Columns<'a>: Copy;
    type Value<'a>;

    fn columns(args: &[ArrayRef]) -> Result<Self::Columns<'_>>;

    fn read<'a>(columns: Self::Columns<'a>, row: usize) -> Result<Self::Value<'a>>;
}

impl<A: Input> Arguments for (A,) {
    type Columns<'a> = A::Column<'a>;
    type Value<'a> = A::Value<'a>;

    fn columns(args: &[ArrayRef]) -> Result<Self::Columns<'_>> {
        let [a] = args else { return Err(Error::internal("wrong number of arguments")) };
        A::column(a.as_ref())
    }

    #[inline(always)]
    fn read<'a>(column: Self::Columns<'a>, row: usize) -> Result<Self::Value<'a>> {
        A::read(column, row)
    }
}

impl<A: Input, B: Input> Arguments for (A, B) {
    type Columns<'a> = (A::Column<'a>, B::Column<'a>);
    type Value<'a> = (A::Value<'a>, B::Value<'a>);

    fn columns(args: &[ArrayRef]) -> Result<Self::Columns<'_>> {
        let [a, b] = args else { return Err(Error::internal("wrong number of arguments")) };
        Ok((A::column(a.as_ref())?, B::column(b.as_ref())?))
    }

    #[inline]
    fn read<'a>((a, b): Self::Columns<'a>, row: usize) -> Result<Self::Value<'a>> {
        Ok((A::read(a, row)?, B::read(b, row)?))
    }
}

type Finish<S> = fn(&[S], &[u32], &mut Failures) -> Result<ArrayRef>;

pub(super) struct Groups<I, S> {
    states: Vec<S>,
    heap_size: usize,
    finish: Finish<S>,
    input: PhantomData<fn(I)>,
}

impl<I, S: State> Groups<I, S> {
    pub fn new(finish: Finish<S>) -> Self {
        Self { states: Vec::new(), heap_size: 0, finish, input: PhantomData }
    }

    /// Brings large states into the processor's cache together, and not each after the last update.
    fn prefetch(&self, groups: &[u32]) {
        const CACHED_BYTES: usize = 256 << 10;
        if size_of_val(&self.states[..]) > CACHED_BYTES {
            let sizes = groups.iter().map(|&group| self.states[group as usize].heap_size());
            std::hint::black_box(sizes.sum::<usize>());
        }
    }

    #[inline]
    fn change<T>(&mut self, group: u32, change: impl FnOnce(&mut S) -> T) -> T {
        let state = &mut self.states[group as usize];
        let before = state.heap_size();
        let outcome = change(state);
        self.heap_size = self.heap_size + state.heap_size() - before;
        outcome
    }
}

impl<I: Arguments, S: State + for<'a> Accumulate<I::Value<'a>>> Accumulators for Groups<I, S> {
    fn resize(&mut self, groups: usize) {
        self.heap_size -= self.states.iter().skip(groups).map(S::heap_size).sum::<usize>();
        self.states.resize_with(groups, S::default);
        if groups < self.states.capacity() / 4 {
            self.states.shrink_to_fit();
        }
    }

    fn update(&mut self, args: &[ArrayRef], groups: &[u32], weights: &[i64]) -> Result<()> {
        if S::EXTREME.is_some() && weights.iter().any(|&weight| weight < 0) {
            return Err(Error::internal("min and max cannot take a value back"));
        }
        let columns = I::columns(args)?;
        self.prefetch(groups);
        let nulls = args.iter().fold(None, |all, arg| NullBuffer::union(all.as_ref(), arg.nulls()));
        for (row, (&group, &weight)) in groups.iter().zip(weights).enumerate() {
            if weight != 0 && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let value = I::read(columns, row)?;
                self.change(group, |state| state.add(value, weight));
            }
        }
        Ok(())
    }

    fn finish(&self, groups: &[u32], failures: &mut Failures) -> Result<ArrayRef> {
        (self.finish)(&self.states, groups, failures)
    }

    fn save(&self, group: u32, out: &mut Vec<u8>) {
        self.states[group as usize].save(out);
    }

    fn merge(&mut self, group: u32, saved: &mut &[u8]) -> Result<()> {
        self.change(group, |state| state.merge(saved))
    }

    fn memory_size(&self) -> usize {
        self.states.capacity() * size_of::<S>() + self.heap_size
    }
}

macro_rules! aggregates {
    ($(
        $($name:literal)|+ ($($input:ty),+ => $state:ident: $kind:ty)
            -> $output:ty = $result:expr;
    )*) => {
        &[$($crate::signature::Signature {
            names: &[$($name),+],
            params: &[$(<$input as $crate::value::Input>::TYPE),+],
            returns: <$output as $crate::value::Output>::TYPE,
            body: $crate::aggregate::Aggregate($crate::aggregate::Method::Running {
                extreme: <$kind as $crate::aggregate::groups::State>::EXTREME,
                new: || {
                    use $crate::aggregate::groups::Groups;
                    use $crate::value::{Output, build_column};
                    Box::new(Groups::<($($input,)+), $kind>::new(|states, groups, failures| {
                        build_column::<$output>(groups.len(), failures, |row, builder| {
                            let $state = &states[groups[row] as usize];
                            <$output as Output>::push(builder, $result)
                        })
                    }))
                },
            }),
        }),*]
    };
}

pub(super) use aggregates;
