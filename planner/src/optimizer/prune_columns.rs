//! Drops each column as soon as nothing above reads it, and computes none that nothing reads.

use frazil_types::Result;

use super::columns::{columns_read, columns_read_within, listed_columns};
use crate::relation::{ColumnId, ColumnSet, Field, Relation};

pub fn prune_columns(relation: Relation) -> Result<Relation> {
    let output = relation.column_ids();
    prune_to(relation, output)
}

fn prune_to(relation: Relation, columns: Vec<ColumnId>) -> Result<Relation> {
    Ok(prune(relation, &columns.iter().copied().collect())?.project(columns))
}

/// Only those of the node's columns that are `needed`, in any order.
fn prune(mut node: Relation, needed: &ColumnSet) -> Result<Relation> {
    match &mut node {
        Relation::Project { input, .. } => return prune(input.take(), needed),
        Relation::Scan { columns, .. } => {
            columns.retain(|(field, _)| needed.contains(&field.id));
            return Ok(node);
        }
        Relation::Values { fields, rows } => {
            rows.iter_mut().for_each(|row| retain_needed(row, fields, needed));
            fields.retain(|field| needed.contains(&field.id));
            return Ok(node);
        }
        Relation::Union { fields, inputs } => {
            for input in inputs {
                let mut columns = input.column_ids();
                retain_needed(&mut columns, fields, needed);
                *input = prune_to(input.take(), columns)?;
            }
            fields.retain(|field| needed.contains(&field.id));
            return Ok(node);
        }
        Relation::Map { input, columns } => {
            columns.retain(|(id, _)| needed.contains(id));
            if columns.is_empty() {
                return prune(input.take(), needed);
            }
        }
        Relation::Aggregate { group, calls, .. } => {
            calls.retain(|call| needed.contains(&call.output.id));
            if group.is_empty() && calls.is_empty() {
                return Ok(Relation::unit());
            }
        }
        Relation::Window { input, calls, .. } => {
            calls.retain(|(output, _)| needed.contains(&output.id));
            if calls.is_empty() {
                return prune(input.take(), needed);
            }
        }
        // Each round may read any column of the one before.
        Relation::Recursive { base, step, .. } => {
            for term in [base, step] {
                **term = prune_columns(term.take())?;
            }
            return Ok(keep_needed(node, needed));
        }
        _ => {}
    }

    let mut below = columns_read(&node);
    below.extend(needed);
    below.extend(listed_columns(&mut node).into_iter().map(|id| *id));
    if let Relation::Join { left, right, .. } = &mut node {
        **right = prune(right.take(), &below)?;
        below.extend(columns_read_within(right));
        **left = prune(left.take(), &below)?;
    } else {
        node = node.map_inputs(|input| prune(input, &below))?;
    }
    Ok(keep_needed(node, needed))
}

fn keep_needed(node: Relation, needed: &ColumnSet) -> Relation {
    let columns = node.column_ids().into_iter().filter(|id| needed.contains(id)).collect();
    node.project(columns)
}

/// Keeps the items whose field, by position, is needed.
fn retain_needed<T>(items: &mut Vec<T>, fields: &[Field], needed: &ColumnSet) {
    let mut fields = fields.iter();
    items.retain(|_| fields.next().is_some_and(|field| needed.contains(&field.id)));
}
