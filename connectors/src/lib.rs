//! Sources, sinks and formats, behind two small traits: start at [`Source`] and [`Sink`].
//!
//! A connector (`kafka`, `file`) finds messages and their offsets. A format (`format`) turns
//! messages into Arrow columns. `registry` picks one of each from a statement's options.

mod file;
mod format;
mod kafka;
mod options;
mod registry;
mod sink;
mod source;

pub use options::{OptionReader, Options};
pub use registry::{Format, SourceSpec, open_source};
pub use sink::{Delivery, Outbox, Sink, SinkSpec, StateEntry};
pub use source::{Offsets, Read, Rejected, Source, SourceBatch, SourceReader};
