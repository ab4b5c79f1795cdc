//! Going on where Debezium stopped.
//!
//! Debezium stores the position of its last record, which is usually inside a transaction. A stream
//! can only start before that transaction, so the changes that Debezium sent of it are dropped.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use waybill_core::{Batch, Change, Entry, Error, Position, Record, Result};

pub(crate) const SENT_PART_ENTRY: &str = "adopted";

/// Commits a pipeline's first position, with what Debezium sent of the transaction after it.
pub type StoreAdoption<'a> = &'a mut dyn FnMut(&dyn Position, Option<SentPart>) -> Result<()>;

/// A Debezium connector's stored offset.
#[derive(Debug, Clone, PartialEq)]
pub struct DebeziumOffset(pub Json);

impl DebeziumOffset {
    pub fn number(&self, name: &str) -> Option<u64> {
        self.0[name].as_u64().or_else(|| self.text(name)?.parse().ok())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0[name].as_str()
    }

    /// Fails if Debezium stopped during a snapshot, whose other rows would never be sent.
    pub fn check_snapshot_ended(&self) -> Result<()> {
        let is_true = |name| self.0[name] == true;
        let is_snapshot = !matches!(self.0["snapshot"], Json::Null | Json::Bool(false));
        let has_ended = is_true("snapshot_completed") || is_true("last_snapshot_record");
        let is_incremental =
            self.text("incremental_snapshot_collections").is_some_and(|it| it.len() > "[]".len());
        if (is_snapshot && !has_ended) || is_incremental {
            return Err(Error::stop("Debezium was stopped before the end of a snapshot")
                .fix("resume the connector until the snapshot has ended, and then stop it"));
        }
        Ok(())
    }
}

/// The changes at the start of one transaction that Debezium has sent. This is stored data: every
/// later release must read it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SentPart {
    /// The transaction's number is one of these.
    pub numbers: Vec<u64>,
    /// For a binlog, the file that holds the transaction and the server that first committed it.
    pub log_file: Option<(String, u32)>,
    /// The position of the last change that was sent.
    pub position: u64,
    /// How many of the changes at `position` were sent.
    pub rows: u64,
}

impl SentPart {
    /// The state entry that holds this.
    pub fn to_entry(&self) -> (String, Vec<u8>) {
        (SENT_PART_ENTRY.into(), serde_json::json!(self).to_string().into())
    }

    fn is_of(&self, change: &Change) -> bool {
        let transaction = &change.transaction;
        let log_file = transaction.log_file.as_ref().map(|it| (&*it.name, it.server_id));
        self.numbers.contains(&transaction.number)
            && log_file == self.log_file.as_ref().map(|(name, server)| (&**name, *server))
            && transaction.log_position >= self.position
            && !change.op.is_snapshot()
    }

    /// Removes the changes that were sent from `batch`, and counts down `rows`.
    pub(crate) fn drop_from(&mut self, batch: &mut Batch) {
        batch.entries.retain(|entry| match entry {
            Entry::Record(Record::Change(change)) if self.is_of(change) => {
                let is_counted = change.log_position == self.position && self.rows > 0;
                self.rows -= u64::from(is_counted);
                change.log_position >= self.position && !is_counted
            }
            _ => true,
        });
    }
}
