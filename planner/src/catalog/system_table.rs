//! The tables of the `frazil` schema, which show how nodes, sources, views and sinks are doing.

use frazil_types::{Column, SqlType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemTable {
    RejectedRows,
    ViewErrors,
    Sources,
    Views,
    Sinks,
    Watermarks,
    ViewState,
    Pipeline,
    Nodes,
}

impl SystemTable {
    pub const ALL: [Self; 9] = [
        Self::RejectedRows,
        Self::ViewErrors,
        Self::Sources,
        Self::Views,
        Self::Sinks,
        Self::Watermarks,
        Self::ViewState,
        Self::Pipeline,
        Self::Nodes,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::RejectedRows => "rejected_rows",
            Self::ViewErrors => "view_errors",
            Self::Sources => "sources",
            Self::Views => "views",
            Self::Sinks => "sinks",
            Self::Watermarks => "watermarks",
            Self::ViewState => "view_state",
            Self::Pipeline => "pipeline",
            Self::Nodes => "nodes",
        }
    }

    /// Whether it quotes the rows of other relations.
    pub fn holds_rows(self) -> bool {
        matches!(self, Self::RejectedRows | Self::ViewErrors)
    }

    pub fn columns(self) -> Vec<Column> {
        use SqlType::{Bytea, Int8, Text, TimestampTz};
        let columns: &[(&str, SqlType)] = match self {
            Self::RejectedRows => &[
                ("source", Text),
                ("rejected_at", TimestampTz),
                ("partition", Text),
                ("offset", Int8),
                ("payload", Bytea),
                ("reason", Text),
            ],
            Self::ViewErrors => &[
                ("view", Text),
                ("occurred_at", TimestampTz),
                ("sqlstate", Text),
                ("message", Text),
                ("input", Text),
                ("occurrences", Int8),
            ],
            Self::Sources => &[
                ("name", Text),
                ("connector", Text),
                ("state", Text),
                ("rows_read", Int8),
                ("rows_rejected", Int8),
                ("offsets", Text),
                ("error", Text),
                ("lag_bytes", Int8),
                ("retained_bytes", Int8),
            ],
            Self::Views => &[
                ("name", Text),
                ("state", Text),
                ("error", Text),
                ("definition", Text),
                ("state_touched", Int8),
                ("progress", SqlType::Float8),
            ],
            Self::ViewState => &[("name", Text), ("entries", Int8), ("bytes", Int8)],
            Self::Pipeline => &[
                ("name", Text),
                ("id", Int8),
                ("kind", Text),
                ("connector", Text),
                ("state", Text),
                ("inputs", SqlType::array_of(Int8)),
                ("changes", Int8),
                ("lag_seconds", SqlType::Float8),
                ("lag_messages", Int8),
                ("stored_bytes", Int8),
                ("cached_bytes", Int8),
                ("progress", SqlType::Float8),
                ("error", Text),
                ("database", Text),
                ("schema", Text),
                ("object", Text),
            ],
            Self::Nodes => &[
                ("node", Int8),
                ("address", Text),
                ("role", Text),
                ("vnodes", Text),
                ("workers", Int8),
                ("stored_bytes", Int8),
                ("disk_free_bytes", Int8),
                ("memory_bytes", Int8),
                ("cpu_seconds", SqlType::Float8),
                ("sent_bytes", Int8),
                ("received_bytes", Int8),
                ("last_checkpoint_at", TimestampTz),
            ],
            Self::Watermarks => &[
                ("name", Text),
                ("kind", Text),
                ("column", Text),
                ("watermark", Text),
                ("late_rows", Int8),
            ],
            Self::Sinks => &[
                ("name", Text),
                ("connector", Text),
                ("state", Text),
                ("pending_bytes", Int8),
                ("last_commit_epoch", Int8),
                ("last_commit_at", TimestampTz),
                ("error", Text),
                ("lag_seconds", SqlType::Float8),
                ("data_files", Int8),
                ("delete_files", Int8),
                ("snapshots", Int8),
                ("last_error", Text),
                ("last_error_at", TimestampTz),
                ("changes", Int8),
            ],
        };
        columns.iter().map(|(name, ty)| Column::new(*name, ty.clone())).collect()
    }
}
