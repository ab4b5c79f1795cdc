//! What every part of waybill agrees on: values, table shapes, records, and the contracts
//! between sources, steps and sinks. Nothing here does I/O.

mod batch;
pub mod calendar;
mod contract;
mod decimal;
mod error;
pub mod failpoint;
mod outbox;
mod pattern;
mod problem;
mod stop;
mod table;
mod value;

pub use batch::{
    Author, BadRecord, Batch, Change, Entry, Header, Message, Op, ReadProgress, Reading, Record,
    SnapshotMark, Spot, Transaction,
};
pub use contract::{Encoder, Flow, Gate, Lease, Opened, Position, Resume, Sink, Source, Step};
pub use decimal::Decimal;
pub use error::{Error, Recovery, Result};
pub use outbox::{Draft, Outbox, OutboxMark, Outgoing};
pub use pattern::TablePattern;
pub use problem::{Located, Place, Problem, Severity, SourceFile, near_miss};
pub use stop::Stop;
pub use table::{Column, OldRow, Origin, Table, Type};
pub use value::{Interval, List, ListMark, Row, RowRef, Value, Values};
