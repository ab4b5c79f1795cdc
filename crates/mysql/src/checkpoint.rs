//! The source's part of the checkpoint. It is stored data: every later release must read it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Commit, Error, ExcludedColumns, Located, Position, Result, TablePattern, lock};

use waybill_database::snapshot::{Cursor, TableProgress};
use waybill_database::tables::Mark;

use crate::Settings;
use crate::gtid::GtidSet;

/// Where to resume: the GTID set that was delivered.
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

/// The part of the checkpoint that changes only with the pipeline's file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SourceState {
    /// The table patterns in force. A table that only a pattern added later matches needs a
    /// backfill.
    pub tables: Vec<String>,
    /// The patterns of `exclude_tables`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded: Vec<String>,
    /// Only in version 1, which always has it: the tables whose snapshot was not complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Vec<PendingTable>>,
    /// Only in version 1: the excluded columns that had been renamed.
    #[serde(default, skip_serializing_if = "ExcludedColumns::is_empty")]
    pub withheld: ExcludedColumns,
}

impl SourceState {
    pub fn of(settings: &Settings) -> Self {
        let spellings = |patterns: &[Located<TablePattern>]| {
            patterns.iter().map(|pattern| pattern.value.spelling()).collect()
        };
        let excluded = spellings(&settings.options.excluded_tables);
        Self { tables: spellings(&settings.tables), excluded, ..Self::default() }
    }
}

/// MySQL's part of a table's state entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableDetails {
    /// The names of the key's columns, in lower case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Vec<String>>,
    /// In lower case, the names that old records may have values for.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub past_columns: BTreeSet<String>,
}

/// A table whose snapshot was not complete, in version 1.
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

impl SourceCheckpoint {
    pub fn parse(json: &RawValue) -> Result<Self> {
        serde_json::from_str(json.get())
            .map_err(|error| Error::foreign_checkpoint(format!("a MySQL source: {error}")))
    }

    /// Whether every transaction in `other` was delivered. Always true for `snapshot: only`.
    pub fn covers(&self, other: &GtidSet) -> bool {
        self.gtids.as_ref().is_none_or(|own| own.covers(other))
    }
}

/// The binlog position that this process last committed. The server does not know how far a reader
/// is, so the admin server measures the lag from this.
pub type CommittedPosition = Arc<Mutex<Option<BinlogPosition>>>;

/// The [`Position`] that a session hands to the engine.
pub struct MysqlPosition {
    pub checkpoint: SourceCheckpoint,
    pub mark: Mark,
    pub committed: CommittedPosition,
}

impl Position for MysqlPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&self.checkpoint)
    }

    fn attach(&self, commit: &mut Commit) -> Result<()> {
        self.mark.attach(commit);
        Ok(())
    }

    fn confirm(self: Arc<Self>) {
        lock(&self.committed).clone_from(&self.checkpoint.place);
        self.mark.confirm();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_of_each_version_round_trips_unchanged() {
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
            r#"{"gtids":"0-1-7","mysql":{"tables":["shop.*"]}}"#,
        ] {
            let parsed =
                SourceCheckpoint::parse(serde_json::from_str(checkpoint).unwrap()).unwrap();
            assert_eq!(serde_json::to_string(&parsed).unwrap(), checkpoint);
        }
    }
}
