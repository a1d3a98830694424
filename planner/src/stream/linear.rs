//! The operators that keep no state: each change goes through them alone.

use frazil_functions::Expr;
use frazil_types::Result;
use serde::{Deserialize, Serialize};

use super::explain::{Description, Naming};
use super::keys::Dependencies;
use super::lower::{Lowered, ids_of};
use super::plan::{Step, inputs};
use super::time::{history_key, history_only_grows, watermarks_of};
use super::{StreamNode, StreamOperator};
use crate::catalog::{Object, ObjectId};
use crate::explain::{list, shortened, show};
use crate::optimizer::scalars::{all_true, by_position, constant_rows, is_trivial};
use crate::relation::{ColumnId, Field, Scalar};

/// Some columns of a table, source or view: its present rows, then its changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub object: ObjectId,
    /// Stored positions, or [`Scan::ROW_ID`].
    pub columns: Vec<usize>,
    /// Leaves out the present rows, for an operator that reads them where they are stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changes_only: bool,
    /// Whether those changes go to a delta join, whose rows do not depend on when they come.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_delta_join: bool,
    /// For a scan that has gained columns with its table, how many a stored row had then. Changes
    /// from earlier in that epoch have fewer, and are NULL in the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub widened_to: Option<usize>,
}

impl Scan {
    /// The hidden id of a row of a table with no key. It stays last as the table gains columns.
    pub const ROW_ID: usize = usize::MAX;

    /// Whether what its reader gives depends on when the changes came.
    pub fn is_temporal(&self) -> bool {
        self.changes_only && !self.in_delta_join
    }
}

/// Constant rows, inserted once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Values {
    pub rows: Vec<Vec<Expr>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub input: Box<StreamNode>,
    pub predicate: Expr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Project {
    pub input: Box<StreamNode>,
    pub columns: Vec<Expr>,
}

/// `UNION ALL`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Union {
    pub inputs: Vec<StreamNode>,
}

impl Step for Scan {
    inputs!();

    fn describe(&self, naming: &Naming) -> Description {
        let Some(object) = naming.catalog.get(self.object) else {
            return Description::new("Scan", Vec::new());
        };
        let name = |&at: &usize| object.columns.get(at).map_or("row id", |c| &c.name).to_owned();
        let verb = if self.changes_only { "Changes of" } else { "Scan" };
        Description::new(format!("{verb} {}", object.name), self.columns.iter().map(name).collect())
    }
}

impl Step for Values {
    inputs!();

    fn describe(&self, _: &Naming) -> Description {
        Description::new(format!("Values (rows={})", self.rows.len()), Vec::new())
    }
}

impl Step for Filter {
    inputs!(input);

    fn describe(&self, naming: &Naming) -> Description {
        let names = &naming.inputs[0];
        Description::new(format!("Filter {}", show(&self.predicate, names)), names.clone())
    }
}

impl Step for Project {
    inputs!(input);

    fn describe(&self, naming: &Naming) -> Description {
        let names = &naming.inputs[0];
        let own = self.columns.iter().map(|column| shortened(show(column, names))).collect();
        Description::new(format!("Project {}", list(&self.columns, names)).trim_end(), own)
    }
}

impl Step for Union {
    fn inputs(&self) -> Vec<&StreamNode> {
        self.inputs.iter().collect()
    }

    fn inputs_mut(&mut self) -> Vec<&mut StreamNode> {
        self.inputs.iter_mut().collect()
    }

    fn describe(&self, naming: &Naming) -> Description {
        Description::new("Append", naming.inputs.first().cloned().unwrap_or_default())
    }
}

impl Lowered {
    pub fn scan(object: &Object, columns: Vec<(Field, usize)>) -> Self {
        let (fields, columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let id_of = |stored: usize| Some(fields[columns.iter().position(|&c| c == stored)?].id);
        let key = history_key(object)
            .and_then(|key| key.into_iter().map(id_of).collect::<Option<Vec<_>>>());
        let mut dependencies = Dependencies::default();
        if let Some(key) = key {
            dependencies.identify(&key, &ids_of(&fields));
        }
        let watermarks = watermarks_of(object, &columns);
        let stable = |at: usize| if at < object.columns.len() { at } else { Scan::ROW_ID };
        let columns = columns.into_iter().map(stable).collect();
        let operator = StreamOperator::Scan(Scan {
            object: object.id,
            columns,
            changes_only: false,
            in_delta_join: false,
            widened_to: None,
        });
        let mut scan = Self::new(operator, fields, dependencies, history_only_grows(object));
        scan.node.watermarks = watermarks;
        scan
    }

    /// Has a scan leave out the present rows.
    pub fn changes_only(self) -> Self {
        self.change_scan(|scan| scan.changes_only = true)
    }

    /// Has a scan give only the changes that follow the start of its delta join's load.
    pub fn changes_for_delta_join(self) -> Self {
        self.changes_only().change_scan(|scan| scan.in_delta_join = true)
    }

    fn change_scan(mut self, change: impl FnOnce(&mut Scan)) -> Self {
        if let StreamOperator::Scan(scan) = &mut self.node.operator {
            change(scan);
        }
        self
    }

    pub fn values(fields: Vec<Field>, rows: &[Vec<Scalar>]) -> Result<Self> {
        let mut dependencies = Dependencies::default();
        if rows.len() <= 1 {
            dependencies.identify(&[], &ids_of(&fields));
        }
        let operator = StreamOperator::Values(Values { rows: constant_rows(rows)? });
        Ok(Self::new(operator, fields, dependencies, true))
    }

    pub fn union(fields: Vec<Field>, inputs: Vec<StreamNode>) -> Self {
        let append_only = inputs.iter().all(|input| input.append_only);
        let operator = StreamOperator::Union(Union { inputs });
        Self::new(operator, fields, Dependencies::default(), append_only)
    }

    pub fn filter(mut self, conjuncts: Vec<Scalar>) -> Result<Self> {
        if conjuncts.is_empty() {
            return Ok(self);
        }
        conjuncts.iter().for_each(|conjunct| self.dependencies.require(conjunct));
        let predicate = by_position(&all_true(conjuncts), &self.columns)?;
        let (fields, append_only) = (self.fields(), self.node.append_only);
        let operator = StreamOperator::Filter(Filter { input: Box::new(self.node), predicate });
        Ok(Self::new(operator, fields, self.dependencies, append_only))
    }

    pub fn map(mut self, added: Vec<(ColumnId, Scalar)>) -> Result<Self> {
        for (id, scalar) in &added {
            super::support::check_arrival_time(scalar, self.node.append_only)?;
            // It is no function of the row's other columns.
            if scalar.volatility() <= frazil_functions::Volatility::Zoned {
                self.dependencies.define(*id, scalar);
            }
        }
        let kept = self.fields().into_iter().map(|field| (field.id, field.scalar()));
        self.compute(kept.chain(added).collect())
    }

    pub fn project(self, ids: &[ColumnId]) -> Result<Self> {
        let kept = self.fields_named(ids)?;
        self.compute(kept.iter().map(|field| (field.id, field.scalar())).collect())
    }

    pub fn compute(self, scalars: Vec<(ColumnId, Scalar)>) -> Result<Self> {
        let columns = scalars.iter().map(|(_, scalar)| by_position(scalar, &self.columns));
        let (input, columns) = fuse(self.node, columns.collect::<Result<_>>()?)?;
        let append_only = input.append_only;
        let is_identity = columns.len() == input.types.len()
            && columns.iter().enumerate().all(|(i, column)| column.as_column() == Some(&i));
        let kept = is_identity.then(|| input.watermarks.clone());
        let operator = if is_identity {
            input.operator
        } else {
            StreamOperator::Project(Project { input: Box::new(input), columns })
        };
        let fields = scalars.into_iter().map(|(id, scalar)| Field { id, ty: scalar.ty }).collect();
        let mut computed = Self::new(operator, fields, self.dependencies, append_only);
        if let Some(watermarks) = kept {
            computed.node.watermarks = watermarks;
        }
        Ok(computed)
    }
}

/// The projection `columns` of `node`, merged into those below for as long as that repeats no work.
/// Each computed column below may be passed on once, and not used otherwise.
fn fuse(node: StreamNode, columns: Vec<Expr>) -> Result<(StreamNode, Vec<Expr>)> {
    let can_merge = |below: &[Expr]| {
        let mut available = vec![true; below.len()];
        let mut fits = true;
        for column in &columns {
            column.visit_columns(&mut |&i| {
                let passed_on = column.as_column().is_some() && std::mem::take(&mut available[i]);
                fits &= passed_on || is_trivial(&below[i]);
            });
        }
        fits
    };
    match node.operator {
        StreamOperator::Project(Project { input, columns: below }) if can_merge(&below) => {
            let merged = columns.iter().map(|c| c.map_columns(&mut |&i, _| Ok(below[i].clone())));
            fuse(*input, merged.collect::<Result<_>>()?)
        }
        _ => Ok((node, columns)),
    }
}
