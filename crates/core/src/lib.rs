//! What every part of waybill agrees on: values, table shapes, records, and the contracts
//! between sources, steps and sinks. The only I/O here is reading a file of settings.

mod batch;
pub mod calendar;
mod contract;
mod database;
mod decimal;
mod diagnostic;
mod error;
mod exclusion;
pub mod failpoint;
mod location;
mod message;
mod message_buffer;
mod pattern;
pub mod properties;
mod stop;
mod table;
pub mod text_file;
pub mod topic;
mod value;

pub use batch::{
    Author, BadRecord, Batch, Binlog, Change, Entry, Op, ReadProgress, Reading, Record,
    SnapshotMark, Superseded, Transaction,
};
pub use contract::{
    Commit, Decoder, Encoder, Flow, Lease, MessageValidator, Opened, Position, Registry, Resume,
    SHARED_STATE_PREFIX, Sink, Source, StateReader, Step,
};
pub use database::{Preflight, SNAPSHOT_REQUESTS, SnapshotMode, SourceStatus, snapshot_requests};
pub use decimal::Decimal;
pub use diagnostic::{Diagnostic, Located, Severity, SourceFile, Span, near_miss};
pub use error::{Error, Recovery, Rejection, Result};
pub use exclusion::{ColumnName, Exclusion, Withheld, WithheldColumn};
pub use location::{RecordLocation, Unit};
pub use message::{Extensions, Header, Message, Metadata, Routing};
pub use message_buffer::{BufferMark, MessageBuffer, MessageBuilder, MessageRef};
pub use pattern::{TablePattern, glob};
pub use stop::Stop;
pub use table::{Column, OldRow, Origin, System, Table, Type};
pub use value::{Interval, List, ListMark, Row, RowRef, Value, Values};

/// A panic ends the process, so a lock that it poisoned calls for no second one.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
