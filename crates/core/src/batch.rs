//! Records, and the batches in which they move from a source through the steps.

use std::sync::Arc;

use crate::{Position, RowRef, Table, Values};

/// Headers are ordered and may repeat. A value is bytes or null.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub key: String,
    pub value: Option<Vec<u8>>,
}

/// What the changes of one source transaction, or of one snapshot, have in common.
#[derive(Debug, Clone, Default)]
pub struct Transaction {
    /// Unique within the source, and the same when the transaction is read again.
    pub id: String,
    /// The source's own number for it. Zero for a snapshot.
    pub number: u64,
    /// Where it commits in the log. Grows in commit order.
    pub log_position: u64,
    /// Where the previous one ended, if this run saw it.
    pub previous_end: Option<u64>,
    /// Commit time, or a snapshot's start, in microseconds since 1970.
    pub time: i64,
    /// The replication origin that it was applied from, and its position there.
    pub replicated_from: Option<(String, u64)>,
}

/// Where a snapshot row stands among its fellows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotMark {
    First,
    FirstOfTable,
    Within,
    LastOfTable,
    Last,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Delete,
    Truncate,
    Read(SnapshotMark),
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Op::Insert => "insert",
            Op::Update => "update",
            Op::Delete => "delete",
            Op::Truncate => "truncate",
            Op::Read(_) => "read",
        }
    }

    pub fn is_snapshot(self) -> bool {
        matches!(self, Op::Read(_))
    }
}

/// A change to one row. Its images are in the batch's [`Values`].
#[derive(Debug, Clone)]
pub struct Change {
    pub table: Arc<Table>,
    pub transaction: Arc<Transaction>,
    pub op: Op,
    /// From 1, within the transaction.
    pub ordinal: u64,
    /// Where the change itself is in the log. Several can share a position.
    pub log_position: u64,
    pub before: Option<RowRef>,
    pub after: Option<RowRef>,
    pub headers: Vec<Header>,
}

/// Bytes that waybill does not look into.
#[derive(Debug, Clone, Default)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// Event time, in microseconds since 1970.
    pub time: i64,
    pub headers: Vec<Header>,
}

#[derive(Debug, Clone)]
pub enum Record {
    Change(Change),
    Message(Message),
}

#[derive(Clone)]
pub enum Entry {
    Record(Record),
    /// The records since the previous commit, in this batch or earlier ones, are a whole source
    /// transaction. There may be none: the position alone has moved.
    Commit(Arc<dyn Position>),
}

/// How far a snapshot has come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SnapshotProgress {
    pub table: String,
    pub rows: u64,
    /// From the planner's statistics, so it can be short of `rows`.
    pub estimated_rows: u64,
    pub finished: bool,
}

/// Records and commits, in source order. A large transaction spans several batches.
#[derive(Default)]
pub struct Batch {
    pub entries: Vec<Entry>,
    pub values: Values,
    pub progress: Option<SnapshotProgress>,
}

impl Batch {
    /// Small enough to stay in the processor's cache between decoding and encoding.
    const FULL_BYTES: usize = 256 << 10;

    pub fn push(&mut self, change: Change) {
        self.entries.push(Entry::Record(Record::Change(change)));
    }

    pub fn commit(&mut self, position: Arc<dyn Position>) {
        self.entries.push(Entry::Commit(position));
    }

    /// Whether the source should hand this batch over.
    pub fn is_full(&self) -> bool {
        self.values.size() + self.entries.len() * size_of::<Entry>() >= Self::FULL_BYTES
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.values.clear();
        self.progress = None;
    }
}
