//! The source's part of the checkpoint. It is stored data: every later release must read it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Commit, Error, Position, Result, Withheld, lock};
use waybill_database::SnapshotRequests;
use waybill_database::snapshot::{Cursor, TableProgress};

use crate::gtid::Gtids;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SourceCheckpoint {
    /// Every transaction that was delivered or had nothing to deliver. None for `snapshot: only`.
    pub gtids: Option<Gtids>,
    /// Where to read from for the rows of XA transactions that are prepared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared_since: Option<Arc<Gtids>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<BinlogPosition>,
    pub mysql: Arc<SourceState>,
}

/// Where the GTIDs end on one server. It serves to tell the lag, and never to resume.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BinlogPosition {
    pub server_id: u32,
    pub file: Arc<str>,
    pub offset: u64,
}

/// What seldom changes, and is shared between positions until it does.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SourceState {
    /// The patterns in force. A table that only a later one matches needs a snapshot.
    pub tables: Vec<String>,
    /// The tables whose snapshot is not complete, in the order in which they are read.
    pub snapshot: Vec<Pending>,
    #[serde(default, skip_serializing_if = "Withheld::is_empty")]
    pub withheld: Withheld,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pending {
    pub schema: String,
    pub table: String,
    #[serde(flatten, with = "CompactProgress")]
    pub progress: TableProgress,
}

/// The stored form of [`TableProgress`] here, which leaves out what is unset.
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

impl Pending {
    pub fn is(&self, schema: &str, table: &str) -> bool {
        self.table == table && self.schema == schema
    }
}

impl std::fmt::Display for Pending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

impl SourceCheckpoint {
    pub fn parse(json: &RawValue) -> Result<Self> {
        serde_json::from_str(json.get())
            .map_err(|error| Error::foreign_checkpoint(format!("a MySQL source: {error}")))
    }

    /// Positions already made keep the ledger as it was.
    pub fn edit(&mut self) -> &mut SourceState {
        Arc::make_mut(&mut self.mysql)
    }

    pub fn covers(&self, other: &Gtids) -> bool {
        self.gtids.as_ref().is_none_or(|own| own.covers(other))
    }
}

/// The binlog position that this process last committed. The server does not know how far a reader
/// is, so the admin server measures the lag from this.
pub type CommittedPosition = Arc<Mutex<Option<BinlogPosition>>>;

/// What a session shares with the writer's thread, through its positions.
pub struct CommitAcks {
    pub requests: SnapshotRequests,
    pub has_committed: AtomicBool,
    pub position: CommittedPosition,
}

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
        for stored in [
            concat!(
                r#"{"gtids":"3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:9","prepared_since":"","#,
                r#""place":{"server_id":1,"file":"binlog.000002","offset":4},"mysql":{"tables":["shop.*"],"#,
                r#""snapshot":[{"schema":"shop","table":"a","streamed":true,"repeats":true,"#,
                r#""after":{"order":"`id` int","key":["41"]}},{"schema":"shop","table":"b"}]}}"#
            ),
            r#"{"gtids":"0-1-7,1-2-3","mysql":{"tables":[],"snapshot":[]}}"#,
            r#"{"gtids":null,"mysql":{"tables":[],"snapshot":[]}}"#,
        ] {
            let parsed = SourceCheckpoint::parse(serde_json::from_str(stored).unwrap()).unwrap();
            assert_eq!(serde_json::to_string(&parsed).unwrap(), stored);
        }
    }
}
