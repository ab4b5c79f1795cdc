//! Records, and the batches in which they move from a source through the steps.

use std::fmt;
use std::sync::Arc;

use crate::{
    Error, Header, Message, Position, RecordLocation, Recovery, RepairStep, RowRef, Table,
    Transaction, Unit, Values,
};

/// A row's position in a snapshot: `First` and `Last` are of the whole snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotMark {
    First,
    FirstOfTable,
    Within,
    LastOfTable,
    Last,
    /// The row was read beside the stream, by a backfill or a repair.
    Incremental,
}

/// What a change did to its row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Delete,
    Truncate,
    /// The row was read by a snapshot, not from the log.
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

/// Which of a change's row images have a key that another row still holds.
///
/// A deferrable constraint lets two rows have one key until the transaction ends. A record for the
/// row that then gives the key up would overwrite or delete the row that keeps it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Superseded {
    pub before: bool,
    pub after: bool,
    /// The key is deferrable, so the new row may take its key from a row that still holds it.
    pub is_deferrable: bool,
}

/// A change to one row. Its images are in the batch's [`Values`].
#[derive(Debug, Clone)]
pub struct Change {
    pub table: Arc<Table>,
    pub transaction: Arc<Transaction>,
    pub op: Op,
    /// The change's number within its transaction, from 1.
    pub ordinal: u64,
    /// Where the change itself is in the log. Several can share a position.
    pub log_position: u64,
    /// The row's index among the changes that share `log_position`, or 0 if the source does not
    /// count them.
    pub log_row: u32,
    pub before: Option<RowRef>,
    pub after: Option<RowRef>,
    pub superseded: Superseded,
    pub headers: Vec<Header>,
    pub location: Option<RecordLocation>,
}

/// Input that a source could not parse. It stays in order in the batch, so that `on_bad_record` can
/// decide what happens to it.
#[derive(Debug, Clone)]
pub struct BadRecord {
    pub location: RecordLocation,
    pub reason: Error,
    pub data: Vec<u8>,
    /// The key and the headers that came with the data, for its dead letter.
    pub key: Option<Vec<u8>>,
    pub headers: Vec<Header>,
    pub transaction: Option<Arc<Transaction>>,
}

impl BadRecord {
    pub fn new(
        location: RecordLocation,
        reason: Error,
        data: &[u8],
        transaction: Option<Arc<Transaction>>,
    ) -> Self {
        Self { location, reason, data: data.into(), key: None, headers: Vec::new(), transaction }
    }

    /// Whether the data is at fault. If not, the settings are, and the pipeline stops at this
    /// record.
    pub fn is_data_error(&self) -> bool {
        self.reason.recovery() == Recovery::RejectRecord
    }
}

/// One unit of input: a row change, an opaque message, or data that could not be parsed.
#[derive(Debug, Clone)]
pub enum Record {
    Change(Change),
    Message(Message),
    Bad(Box<BadRecord>),
}

impl Record {
    pub fn bad(
        location: RecordLocation,
        reason: Error,
        data: &[u8],
        transaction: Option<Arc<Transaction>>,
    ) -> Self {
        Self::Bad(Box::new(BadRecord::new(location, reason, data, transaction)))
    }

    pub fn location(&self) -> Option<&RecordLocation> {
        match self {
            Self::Change(change) => change.location.as_ref(),
            Self::Message(message) => message.location.as_ref(),
            Self::Bad(bad) => Some(&bad.location),
        }
    }

    pub fn transaction(&self) -> Option<&Transaction> {
        match self {
            Self::Change(change) => Some(&change.transaction),
            Self::Message(message) => message.routing()?.transaction.as_deref(),
            Self::Bad(bad) => bad.transaction.as_deref(),
        }
    }

    /// Whether the record was emitted into a database's log. Any database role can do that, so a
    /// bad record of this kind must not stop the pipeline.
    pub fn is_untrusted(&self) -> bool {
        self.location().is_some_and(|location| matches!(location.unit, Unit::Emitted { .. }))
    }

    pub fn headers(&self) -> &[Header] {
        match self {
            Self::Change(change) => &change.headers,
            Self::Message(message) => &message.headers,
            Self::Bad(_) => &[],
        }
    }
}

/// Identifies the record without showing its contents, so the text is safe to log.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.location()) {
            (_, Some(location)) => location.fmt(f),
            (Self::Change(Change { ordinal, op, table, transaction, .. }), None) => write!(
                f,
                "record {ordinal} ({} on `{table}`) of transaction {}",
                op.name(),
                transaction.id
            ),
            _ => f.write_str("a message"),
        }
    }
}

/// One element of a [`Batch`].
#[derive(Clone)]
pub enum Entry {
    Record(Record),
    /// The records since the previous commit, in this batch or earlier ones, are a whole source
    /// transaction. There may be none: the position alone has moved.
    Commit(Arc<dyn Position>),
}

/// How far a long read has come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReadProgress {
    pub reading: Reading,
    /// The name of the table or file.
    pub name: String,
    /// How much has been read, in the unit of `reading`.
    pub done: u64,
    /// The estimated total, which can be less than `done`.
    pub total: u64,
    pub finished: bool,
}

/// The kind of read that a [`ReadProgress`] describes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Counted in rows.
    Snapshot,
    /// Counted in bytes.
    File,
}

/// Records and commits, in source order. A large transaction spans several batches.
#[derive(Default)]
pub struct Batch {
    /// The index of the source that filled this batch.
    pub source: usize,
    pub entries: Vec<Entry>,
    pub values: Values,
    pub progress: Option<ReadProgress>,
    pub repair: Option<RepairStep>,
    /// Bytes that the records hold outside `values`.
    other_bytes: usize,
}

impl Batch {
    /// Small enough to stay in the processor's cache between decoding and encoding.
    pub const FULL_BYTES: usize = 256 << 10;

    #[inline]
    pub fn push(&mut self, record: Record) {
        self.other_bytes += match &record {
            Record::Change(change) => change.headers.iter().map(Header::size).sum(),
            Record::Message(message) => message.size(),
            Record::Bad(bad) => bad.data.len(),
        };
        self.entries.push(Entry::Record(record));
    }

    /// Ends the current source transaction at `position`.
    pub fn commit(&mut self, position: Arc<dyn Position>) {
        self.entries.push(Entry::Commit(position));
    }

    /// Whether the source should hand this batch over.
    pub fn is_full(&self) -> bool {
        self.values.size() + self.other_bytes + self.entries.len() * size_of::<Entry>()
            >= Self::FULL_BYTES
    }

    /// Moves the entries after the last commit to a new batch. Returns `None` if there is no
    /// commit, or if nothing follows it.
    pub fn split_off_open_transaction(&mut self) -> Option<Self> {
        let open_start =
            1 + self.entries.iter().rposition(|entry| matches!(entry, Entry::Commit(_)))?;
        (open_start < self.entries.len()).then(|| Self {
            source: self.source,
            entries: self.entries.split_off(open_start),
            values: self.values.clone(),
            ..Self::default()
        })
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.values.clear();
        self.progress = None;
        self.repair = None;
        self.other_bytes = 0;
    }
}
