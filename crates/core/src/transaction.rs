//! Source transactions.

use std::sync::Arc;

/// What the changes of one source transaction, or of one snapshot, have in common.
#[derive(Debug, Clone, Default)]
pub struct Transaction {
    /// An id that is unique within the source, and the same when the transaction is read again.
    pub id: String,
    /// The source's own number for the transaction. Zero for a snapshot.
    pub number: u64,
    /// The position of the commit in the log. It grows in commit order.
    pub log_position: u64,
    /// The position at which the previous transaction ended, if this run read that one.
    pub previous_end: Option<u64>,
    /// The commit time, or a snapshot's start, in microseconds since 1970.
    pub time: i64,
    /// For a replicated transaction, the name of its origin and its position there.
    pub replicated_from: Option<(String, u64)>,
    /// The source's own name for the transaction, if it names them by text and not by `number`.
    pub label: Option<String>,
    pub author: Author,
    pub log_file: Option<LogFile>,
}

/// The file that holds a transaction, in a log whose positions start again with each file.
#[derive(Debug, Clone, Default)]
pub struct LogFile {
    pub name: Arc<str>,
    /// The id of the server on which the transaction was first committed.
    pub server_id: u32,
    /// The id of the session that committed the transaction.
    pub thread: Option<u32>,
}

/// Who made a change, as far as the source says.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Author {
    pub user: Option<String>,
    pub job: Option<String>,
    pub program: Option<String>,
}
