//! The stream plan: the operators that keep a view or a sink current.
//!
//! A plan is stored with its view and never made again, because the state on disk is laid out for
//! it. So the serde form of every operator is a stored format: add variants and defaulted fields,
//! and change nothing else without a new [`PLAN_VERSION`] and a migration.

use frazil_types::SqlType;
use serde::{Deserialize, Serialize};

use super::explain::{Description, Naming};
use super::linear::Scan;
use crate::catalog::ObjectId;

pub const PLAN_VERSION: u32 = 1;

/// Numbers one of a plan's state tables. They count from 0, and no two share a number.
pub type StateSlot = u16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamPlan {
    pub version: u32,
    /// The zone in which the plan was made. A retraction must equal its insert, so it is pinned.
    pub time_zone: String,
    pub root: StreamNode,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamNode {
    pub operator: StreamOperator,
    pub types: Vec<SqlType>,
    /// Columns that no two rows share, with NULL equal to NULL. Empty if there is at most one row.
    pub key: Option<Vec<usize>>,
    /// Whether no row is ever retracted.
    pub append_only: bool,
    /// By column.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watermarks: Vec<(usize, super::Watermark)>,
}

/// What the stored form of every operator can do.
pub(super) trait Step {
    /// In the order of its ports. `inputs!` writes both of these.
    fn inputs(&self) -> Vec<&StreamNode>;
    fn inputs_mut(&mut self) -> Vec<&mut StreamNode>;

    fn describe(&self, naming: &Naming) -> Description;

    /// Its state tables.
    fn slots(&self) -> Vec<StateSlot> {
        Vec::new()
    }
}

/// Names the fields of an operator that are its inputs: `inputs!(left.input, right.input)`.
macro_rules! inputs {
    ($($($field:ident).+),*) => {
        fn inputs(&self) -> Vec<&$crate::stream::StreamNode> {
            vec![$(&self.$($field).+),*]
        }

        fn inputs_mut(&mut self) -> Vec<&mut $crate::stream::StreamNode> {
            vec![$(&mut self.$($field).+),*]
        }
    };
}
pub(super) use inputs;

macro_rules! operators {
    ($($name:ident,)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[expect(clippy::large_enum_variant, reason = "a plan has few nodes")]
        pub enum StreamOperator {
            $($name(super::$name),)*
        }

        impl StreamOperator {
            pub(super) fn step(&self) -> &dyn Step {
                match self {
                    $(Self::$name(step) => step,)*
                }
            }

            fn step_mut(&mut self) -> &mut dyn Step {
                match self {
                    $(Self::$name(step) => step,)*
                }
            }
        }
    };
}

operators! {
    Aggregate,
    ClockFilter,
    Deduplicate,
    DeltaJoin,
    Expand,
    Filter,
    Join,
    Loaded,
    Project,
    Recursive,
    Repeat,
    Scan,
    Sessions,
    TemporalJoin,
    TopN,
    Union,
    Values,
    Window,
    WindowClose,
    WorkingTable,
}

impl StreamPlan {
    /// The object of each `Scan`, left to right. A scan is known by its place in this list.
    pub fn scans(&self) -> Vec<ObjectId> {
        self.scan_nodes().into_iter().map(|(scan, _)| scan.object).collect()
    }

    /// Each `Scan` and its node, in the order of `scans`.
    pub fn scan_nodes(&self) -> Vec<(&Scan, &StreamNode)> {
        self.nodes().into_iter().filter_map(|node| Some((node.scan()?, node))).collect()
    }

    /// Each before its inputs, and those from left to right.
    pub fn nodes(&self) -> Vec<&StreamNode> {
        let (mut nodes, mut pending) = (Vec::new(), vec![&self.root]);
        while let Some(node) = pending.pop() {
            nodes.push(node);
            pending.extend(node.inputs().into_iter().rev());
        }
        nodes
    }

    /// Shows `visit` every node, each before its inputs.
    pub fn visit_mut(&mut self, mut visit: impl FnMut(&mut StreamNode)) {
        let mut pending = vec![&mut self.root];
        while let Some(node) = pending.pop() {
            visit(node);
            pending.extend(node.operator.step_mut().inputs_mut().into_iter().rev());
        }
    }
}

impl StreamNode {
    pub fn inputs(&self) -> Vec<&StreamNode> {
        self.operator.step().inputs()
    }

    pub fn slots(&self) -> Vec<StateSlot> {
        self.operator.step().slots()
    }

    pub fn scan(&self) -> Option<&Scan> {
        match &self.operator {
            StreamOperator::Scan(scan) => Some(scan),
            _ => None,
        }
    }
}
