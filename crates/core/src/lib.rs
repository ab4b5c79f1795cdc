//! What every part of waybill agrees on: values, table shapes, records, and the contracts
//! between sources, steps and sinks. The only I/O here is reading a file of settings.

mod batch;
pub mod calendar;
mod contract;
mod database;
mod decimal;
mod error;
mod exclusion;
pub mod failpoint;
mod message;
mod outbox;
mod pattern;
mod problem;
pub mod properties;
mod spot;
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
    Commit, Decoder, Encoder, Flow, Gate, Lease, Opened, Position, Recall, Registry, Resume,
    SHARED_MEMOS, Sink, Source, Step,
};
pub use database::{Preflight, SNAPSHOT_REQUESTS, SnapshotMode, Standing, snapshot_requests};
pub use decimal::Decimal;
pub use error::{Error, Recovery, Rejection, Result};
pub use exclusion::{ColumnName, Exclusion, Withheld, WithheldColumn};
pub use message::{Header, Message, Metadata, Notes, Told};
pub use outbox::{Draft, Outbox, OutboxMark, Outgoing};
pub use pattern::{TablePattern, glob};
pub use problem::{Located, Place, Problem, Severity, SourceFile, near_miss};
pub use spot::{Spot, Unit};
pub use stop::Stop;
pub use table::{Column, OldRow, Origin, System, Table, Type};
pub use value::{Interval, List, ListMark, Row, RowRef, Value, Values};

/// A panic ends the process, so a lock that it poisoned calls for no second one.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
