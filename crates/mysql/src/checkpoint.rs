//! The source's part of the checkpoint. It is stored data: every later release must read it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Commit, Error, ExcludedColumns, Position, Result, lock};
use waybill_database::SnapshotRequests;
use waybill_database::snapshot::{Cursor, TableProgress};

use crate::gtid::GtidSet;

/// Where to resume: the GTID set that was delivered, and the progress of any snapshot.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SourceCheckpoint {
    /// Every transaction that was delivered or had nothing to deliver. `None` for `snapshot: only`.
    pub gtids: Option<GtidSet>,
    /// Where to read from, to find the rows of XA transactions that are still prepared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared_since: Option<Arc<GtidSet>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<BinlogPosition>,
    pub mysql: Arc<SourceState>,
}

/// A file and offset in one server's binlog. It is used to measure lag, and never to resume.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BinlogPosition {
    pub server_id: u32,
    pub file: Arc<str>,
    pub offset: u64,
}

/// The part of the checkpoint that seldom changes. Positions share one copy until it does.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SourceState {
    /// The table patterns in force. A table that only a pattern added later matches needs a
    /// snapshot.
    pub tables: Vec<String>,
    /// The tables whose snapshot is not complete, in the order in which they are read.
    pub snapshot: Vec<PendingTable>,
    /// Excluded columns that have been renamed, and must stay excluded under their new names.
    #[serde(default, skip_serializing_if = "ExcludedColumns::is_empty")]
    pub withheld: ExcludedColumns,
}

/// A table whose snapshot is not complete.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PendingTable {
    pub schema: String,
    pub table: String,
    #[serde(flatten, with = "CompactProgress")]
    pub progress: TableProgress,
}

/// This source's stored form of [`TableProgress`], which omits unset fields.
#[derive(Serialize, Deserialize)]
#[serde(remote = "TableProgress")]
struct CompactProgress {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    streamed: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    repeats: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    after: Option<Cursor>,
}

impl PendingTable {
    pub fn is(&self, schema: &str, table: &str) -> bool {
        self.table == table && self.schema == schema
    }
}

impl std::fmt::Display for PendingTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

impl SourceCheckpoint {
    pub fn parse(json: &RawValue) -> Result<Self> {
        serde_json::from_str(json.get())
            .map_err(|error| Error::foreign_checkpoint(format!("a MySQL source: {error}")))
    }

    /// Returns the state for writing. It is copied first if earlier positions share it.
    pub fn edit(&mut self) -> &mut SourceState {
        Arc::make_mut(&mut self.mysql)
    }

    /// Whether every transaction in `other` was delivered. Always true for `snapshot: only`.
    pub fn covers(&self, other: &GtidSet) -> bool {
        self.gtids.as_ref().is_none_or(|own| own.covers(other))
    }
}

/// The binlog position that this process last committed. The server does not know how far a reader
/// is, so the admin server measures the lag from this.
pub type CommittedPosition = Arc<Mutex<Option<BinlogPosition>>>;

/// What a session shares with the writer's thread, through its positions.
pub struct CommitAcks {
    pub requests: SnapshotRequests,
    /// Set once any of the session's positions has been committed.
    pub has_committed: AtomicBool,
    pub position: CommittedPosition,
}

/// The [`Position`] that a session hands to the engine.
pub struct MysqlPosition {
    pub checkpoint: SourceCheckpoint,
    pub acks: Arc<CommitAcks>,
}

impl Position for MysqlPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&self.checkpoint)
    }

    fn attach(&self, commit: &mut Commit) -> Result<()> {
        self.acks.requests.attach(commit);
        Ok(())
    }

    fn confirm(self: Arc<Self>) {
        self.acks.requests.confirm();
        lock(&self.acks.position).clone_from(&self.checkpoint.place);
        self.acks.has_committed.store(true, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_reads_and_writes_back_unchanged() {
        for checkpoint in [
            concat!(
                r#"{"gtids":"3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:9","prepared_since":"","#,
                r#""place":{"server_id":1,"file":"binlog.000002","offset":4},"#,
                r#""mysql":{"tables":["shop.*"],"#,
                r#""snapshot":[{"schema":"shop","table":"a","streamed":true,"repeats":true,"#,
                r#""after":{"order":"`id` int","key":["41"]}},{"schema":"shop","table":"b"}]}}"#
            ),
            r#"{"gtids":"0-1-7,1-2-3","mysql":{"tables":[],"snapshot":[]}}"#,
            r#"{"gtids":null,"mysql":{"tables":[],"snapshot":[]}}"#,
        ] {
            let parsed =
                SourceCheckpoint::parse(serde_json::from_str(checkpoint).unwrap()).unwrap();
            assert_eq!(serde_json::to_string(&parsed).unwrap(), checkpoint);
        }
    }
}
