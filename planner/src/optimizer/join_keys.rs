//! Splits a join's condition into keys to match on, and the rest.
//!
//! A key is computed for every row of its side, matched or not. So an equality that can fail, such
//! as `a.x + 1 = b.y`, is a key only if there is no other and the join would be a cross product.
//! The conjuncts before it that read one side alone still guard it.

use frazil_functions::{Comparison, ExprKind};

use super::scalars::{all_true, is_fallible, is_volatile, only_where};
use crate::relation::{ColumnSet, Scalar, columns_of};

/// Two expressions of one type, each on one side of the join.
pub struct JoinKey {
    pub left: Scalar,
    pub right: Scalar,
    /// Whether it is `IS NOT DISTINCT FROM` and not `=`.
    pub nulls_match: bool,
}

/// The columns of a join's two inputs.
pub struct Sides<'a> {
    pub left: &'a ColumnSet,
    pub right: &'a ColumnSet,
}

impl Sides<'_> {
    pub fn key(&self, conjunct: &Scalar) -> Option<JoinKey> {
        let ExprKind::Compare { op, left, right } = &conjunct.kind else { return None };
        let nulls_match = *op == Comparison::NotDistinct;
        if !(nulls_match || *op == Comparison::Eq) || is_volatile(conjunct) {
            return None;
        }
        let (left, right) = [(left, right), (right, left)]
            .into_iter()
            .find(|(left, right)| reads_only(left, self.left) && reads_only(right, self.right))?;
        Some(JoinKey { left: (**left).clone(), right: (**right).clone(), nulls_match })
    }

    /// The keys that `usable` accepts, and the conjuncts that a pair with equal keys must pass.
    pub fn split(&self, on: Scalar, usable: fn(&JoinKey) -> bool) -> (Vec<JoinKey>, Vec<Scalar>) {
        let key_of = |conjunct: &Scalar| self.key(conjunct).filter(usable);
        let (mut keys, mut rest) = (Vec::new(), Vec::new());
        for conjunct in on.into_conjuncts() {
            match key_of(&conjunct) {
                Some(key) if !is_fallible(&conjunct) => keys.push(key),
                _ => rest.push(conjunct),
            }
        }
        if keys.is_empty()
            && let Some((i, key)) = rest.iter().enumerate().find_map(|(i, c)| Some((i, key_of(c)?)))
        {
            rest.remove(i);
            keys.push(JoinKey {
                left: guarded(key.left, &rest[..i], self.left),
                right: guarded(key.right, &rest[..i], self.right),
                nulls_match: key.nulls_match,
            });
        }
        (keys, rest)
    }
}

fn reads_only(scalar: &Scalar, side: &ColumnSet) -> bool {
    let columns = columns_of(scalar);
    !columns.is_empty() && columns.is_subset(side)
}

/// The key, kept from failing on a row that one of the `earlier` conjuncts rejects.
fn guarded(key: Scalar, earlier: &[Scalar], side: &ColumnSet) -> Scalar {
    let guards = earlier.iter().filter(|guard| reads_only(guard, side) && !is_volatile(guard));
    let guards: Vec<_> = guards.cloned().collect();
    only_where((!guards.is_empty()).then(|| all_true(guards)).as_ref(), key)
}
