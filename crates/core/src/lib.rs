//! What every part of waybill agrees on: values, table shapes, records, and the contracts
//! between sources, steps and sinks. The only I/O here is reading a file of settings.

mod batch;
mod bloom;
pub mod calendar;
mod compacted_topics;
mod contract;
mod decimal;
mod diagnostic;
mod error;
mod exclusion;
pub mod failpoint;
mod location;
mod message;
mod message_buffer;
mod pattern;
mod position;
pub mod properties;
mod repair;
pub mod row_messages;
mod state;
mod stop;
mod table;
pub mod text_file;
pub mod topic;
mod transaction;
mod value;

pub use batch::{
    BadRecord, Batch, Change, Entry, Op, ReadProgress, Reading, Record, SnapshotMark, Superseded,
};
pub use bloom::BloomFilter;
pub use compacted_topics::CompactedTopics;
pub use contract::{
    Decoder, Encoder, Flow, Lease, MessageValidator, Opened, Registry, Resume, Sink, Source, Step,
};
pub use decimal::Decimal;
pub use diagnostic::{Diagnostic, Located, Severity, SourceFile, Span, near_miss};
pub use error::{Error, Recovery, Rejection, Result};
pub use exclusion::{ExcludedColumn, ExcludedColumns, Exclusion};
pub use location::{RecordLocation, Unit};
pub use message::{Extensions, Header, Message, Metadata, Routing};
pub use message_buffer::{BufferMark, MessageBuffer, MessageBuilder, MessageRef};
pub use pattern::{TablePattern, glob};
pub use position::{Commit, Position, SHARED_STATE_PREFIX, SNAPSHOT_REQUEST_PREFIX, StateReader};
pub use repair::{KeyWatch, RepairRows, RepairStep};
pub use state::{Descriptions, StateEntries};
pub use stop::Stop;
pub use table::{Column, ColumnName, OldRow, Origin, Table, Type};
pub use transaction::{Author, LogFile, Transaction};
pub use value::{Interval, List, ListMark, Row, RowRef, Value, Values};

/// Locks `mutex` and ignores poisoning. A panic already ends the process, so a second panic would
/// add nothing.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
