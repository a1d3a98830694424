//! `ROLLUP`, `CUBE` and `GROUPING SETS`, as one aggregate over one pass of the input.
//!
//! Each row is paired with each set, and the keys that the set lacks become NULL. The set's number
//! is a key too. An empty set has a result even for no input, so the input gets one row of padding,
//! which is paired with only the empty sets and which no aggregate counts.

use std::collections::BTreeSet;

use frazil_types::{Datum, Error, Result, SqlState, SqlType};
use sqlparser::ast::Expr;

use crate::binder::Binder;
use crate::binder::operand::null;
use crate::binder::select::{GROUP_BY, Targets};
use crate::optimizer::duplicate;
use crate::optimizer::scalars::{bigint, case};
use crate::parser::keywords::marks;
use crate::relation::{AggregateCall, ColumnId, Field, JoinKind, Relation, Scalar};

const MAX_SETS: usize = 4096;
const MAX_CUBE_ITEMS: usize = 12;

/// Keys, by their place among the targets.
pub(in crate::binder) type Set = BTreeSet<usize>;

/// The columns that tell the sets apart, while the aggregate over them is being built.
pub(super) struct SetColumns<'s> {
    sets: &'s [Set],
    /// Each constant column, and its value for each set.
    constants: Vec<(Field, Vec<Scalar>)>,
    /// The keys that only some sets have.
    masked: Vec<(ColumnId, Scalar)>,
}

fn check_count(sets: usize) -> Result<()> {
    if sets > MAX_SETS {
        let message = format!("too many grouping sets present (maximum {MAX_SETS})");
        return Err(Error::new(SqlState::StatementTooComplex, message));
    }
    Ok(())
}

impl<'a> Binder<'a> {
    /// The sets of a `GROUP BY` list: one if it is plain, and none if it is absent.
    pub(in crate::binder) fn grouping_sets(
        &mut self,
        items: &'a [Expr],
        targets: &mut Targets,
    ) -> Result<Vec<Set>> {
        let (distinct, items) = marks::group_by_parts(items);
        let mut product = Vec::from_iter(items.first().map(|_| Set::new()));
        for item in items {
            let sets = self.sets_of(item, targets)?;
            check_count(product.len() * sets.len())?;
            product = product.iter().flat_map(|a| sets.iter().map(move |b| a | b)).collect();
        }
        let mut seen = BTreeSet::new();
        product.retain(|set| !distinct || seen.insert(set.clone()));
        Ok(product)
    }

    fn sets_of(&mut self, item: &'a Expr, targets: &mut Targets) -> Result<Vec<Set>> {
        let mut sets = Vec::new();
        match item {
            Expr::Rollup(lists) => {
                check_count(lists.len() + 1)?;
                sets.push(Set::new());
                for list in lists {
                    sets.insert(0, &sets[0] | &self.key_set(list, targets)?);
                }
            }
            Expr::Cube(lists) if lists.len() > MAX_CUBE_ITEMS => {
                let message = format!("CUBE is limited to {MAX_CUBE_ITEMS} elements");
                return Err(Error::new(SqlState::TooManyColumns, message));
            }
            Expr::Cube(lists) => {
                sets.push(Set::new());
                for list in lists.iter().rev() {
                    let keys = self.key_set(list, targets)?;
                    sets.splice(0..0, Vec::from_iter(sets.iter().map(|set| set | &keys)));
                }
            }
            Expr::GroupingSets(lists) => {
                for list in lists {
                    match &list[..] {
                        [nested] => sets.extend(self.sets_of(nested, targets)?),
                        keys => sets.push(self.key_set(keys, targets)?),
                    }
                    check_count(sets.len())?;
                }
            }
            key => sets.push(self.key_set(std::slice::from_ref(key), targets)?),
        }
        Ok(sets)
    }

    fn key_set(&mut self, keys: &'a [Expr], targets: &mut Targets) -> Result<Set> {
        let mut set = Set::new();
        for key in keys {
            match key {
                Expr::Tuple(keys) => set.extend(self.key_set(keys, targets)?),
                key => set.extend([self.target(GROUP_BY, key, targets)?]),
            }
        }
        Ok(set)
    }
}

impl<'s> SetColumns<'s> {
    pub fn new(sets: &'s [Set]) -> Self {
        Self { sets, constants: Vec::new(), masked: Vec::new() }
    }

    fn add_constant(&mut self, field: Field, value: impl FnMut(&Set) -> Scalar) {
        self.constants.push((field, self.sets.iter().map(value).collect()));
    }

    /// The column to group by for the key at `target`, whose values are in `key`.
    pub fn mask(&mut self, binder: &mut Binder, target: usize, key: Field) -> Field {
        if self.sets.iter().all(|set| set.contains(&target)) {
            return key;
        }
        let (is_in, masked) = (binder.ids.fresh(SqlType::Bool), binder.ids.fresh(key.ty.clone()));
        self.masked.push((masked.id, case(vec![(is_in.scalar(), key.scalar())], key.ty)));
        self.add_constant(is_in, |set| Scalar::boolean(set.contains(&target)));
        masked
    }

    /// Defines `GROUPING(keys)`: a bit for each key, set where the set lacks it.
    pub fn add_grouping(&mut self, output: Field, keys: &[usize]) {
        self.add_constant(output, |set| {
            let bits = keys.iter().fold(0, |bits, key| bits << 1 | i32::from(!set.contains(key)));
            Scalar::literal(Datum::Int4(bits), SqlType::Int4)
        });
    }

    pub fn aggregate(
        mut self,
        binder: &mut Binder,
        mut input: Relation,
        mut group: Vec<ColumnId>,
        mut calls: Vec<AggregateCall>,
    ) -> Result<Relation> {
        if self.sets.len() <= 1 {
            let constants = self.constants.into_iter();
            let zeros = constants.filter_map(|(field, mut values)| Some((field.id, values.pop()?)));
            let aggregate = Relation::Aggregate { input: Box::new(input), group, calls };
            return Ok(aggregate.map(zeros.collect()));
        }
        let (number, mut count) = (binder.ids.fresh(SqlType::Int8), 0);
        self.add_constant(number, |_| {
            count += 1;
            bigint(count)
        });
        let mut pairs = Scalar::boolean(true);
        if self.sets.iter().any(Set::is_empty) {
            let [is_real, is_empty] = [(); 2].map(|()| binder.ids.fresh(SqlType::Bool));
            input = padded(binder, &input, is_real.clone())?;
            for call in &mut calls {
                // A filter is NULL in the padding already.
                call.filter.get_or_insert(is_real.id);
            }
            pairs = Scalar::or(vec![is_real.scalar(), is_empty.scalar()]);
            self.add_constant(is_empty, |set| Scalar::boolean(set.is_empty()));
        }
        binder.budget.spend(self.sets.len() * self.constants.len())?;
        let row = |at: usize| self.constants.iter().map(|(_, values)| values[at].clone()).collect();
        let rows = (0..self.sets.len()).map(row).collect();
        let fields: Vec<_> = self.constants.into_iter().map(|(field, _)| field).collect();
        group.extend(fields.iter().map(|field| field.id));
        let input = input.join(JoinKind::Inner, Relation::Values { fields, rows }, pairs);
        Ok(Relation::Aggregate { input: Box::new(input.map(self.masked)), group, calls })
    }
}

/// The rows of `input`, for which `is_real` is true, and one row of NULLs.
fn padded(binder: &mut Binder, input: &Relation, is_real: Field) -> Result<Relation> {
    let fields = [input.fields(), vec![is_real]].concat();
    let real = duplicate(input, &mut binder.ids)?;
    let real = real.map(vec![(binder.ids.fresh_id(), Scalar::boolean(true))]);
    let padding = Relation::Values {
        fields: fields.iter().map(|field| binder.ids.fresh(field.ty.clone())).collect(),
        rows: vec![fields.iter().map(|field| null(&field.ty)).collect()],
    };
    Ok(Relation::Union { fields, inputs: vec![real, padding] })
}
