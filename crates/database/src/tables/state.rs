//! One table's state. It is stored data: every later release must read it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Cause, TableName};
use crate::snapshot::TableProgress;

/// What one kind of database remembers of a table, to notice that it has changed.
pub trait Details: Clone + Default + PartialEq + Serialize + DeserializeOwned {}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned> Details for T {}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableState<D> {
    #[serde(flatten)]
    pub name: TableName,
    /// The table is still to be read by the pipeline's first snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<TableProgress>,
    /// The table is still to be read beside the stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill: Option<TableProgress>,
    /// Why the backfill fails, if it will until a person acts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// How many repairs of the table have ended, or have given way to a newer one.
    pub repairs: u64,
    /// Why the topic may differ from the table, if waybill cannot make them equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<String>,
    /// When the table was dropped or left the pipeline, in microseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_at: Option<i64>,
    /// Only the table's inserts are captured.
    #[serde(skip_serializing_if = "is_false")]
    pub is_insert_only: bool,
    /// The table's older rows were never sent, because of `snapshot: never`.
    #[serde(skip_serializing_if = "is_false")]
    pub lacks_old_rows: bool,
    /// Transactions that wrote to the table before it was published may still be open.
    #[serde(skip_serializing_if = "is_false")]
    pub is_newly_published: bool,
    /// The topic may hold rows that a `TRUNCATE` removed.
    #[serde(skip_serializing_if = "is_false")]
    pub was_truncated: bool,
    /// The topic may have keys that the table lacks, which sending the table again cannot mend.
    #[serde(skip_serializing_if = "is_false")]
    pub may_have_extra_keys: bool,
    /// The table was dropped while its rows were still to be read.
    #[serde(skip_serializing_if = "is_false")]
    pub was_unread: bool,
    /// `waybill repair --claim` has given the table the unmarked keys of its topics.
    #[serde(skip_serializing_if = "is_false")]
    pub has_claimed: bool,
    pub details: D,
}

/// A repair that has not ended.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub cause: Cause,
    /// A user asked for the repair.
    #[serde(default)]
    pub is_requested: bool,
    /// The user named this table, and did not just ask for all.
    #[serde(default)]
    pub is_named: bool,
    /// The table has rows that were never sent. If it cannot be repaired, it is backfilled.
    #[serde(default)]
    pub has_unsent_rows: bool,
    /// Only the rows that became dead letters since this time, in milliseconds since 1970, are
    /// compared. That says nothing of the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_letters_since: Option<i64>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Repair {
    pub fn new(cause: Cause) -> Self {
        Self {
            cause,
            is_requested: false,
            is_named: false,
            has_unsent_rows: false,
            dead_letters_since: None,
        }
    }

    /// One repair that does the work of this one and of `earlier`. Its cause is a truncate only if
    /// both are, because a sink can opt out of repairing those. It is an alter if either is,
    /// because only that can change a row's key.
    pub(crate) fn merged_with(self, earlier: Option<Self>) -> Self {
        let Some(earlier) = earlier else { return self };
        let is_own_cause = earlier.cause == Cause::Truncate || self.cause == Cause::Alter;
        Self {
            cause: if is_own_cause { self.cause } else { earlier.cause },
            is_requested: self.is_requested || earlier.is_requested,
            is_named: self.is_named || earlier.is_named,
            has_unsent_rows: self.has_unsent_rows || earlier.has_unsent_rows,
            // `None` is the least, and covers every row.
            dead_letters_since: self.dead_letters_since.min(earlier.dead_letters_since),
        }
    }
}

impl<D> TableState<D> {
    /// Whether the table is still to be read, for any reason.
    pub fn is_pending(&self) -> bool {
        self.snapshot.is_some() || self.backfill.is_some() || self.repair.is_some()
    }

    /// Whether all the work is done that was pending when `repairs` had the value `earlier`. Two
    /// repairs are always enough, since the second began later. Waiting for no repair at all could
    /// take for ever.
    pub fn has_settled_since(&self, earlier: u64) -> bool {
        let is_read = self.snapshot.is_none() && self.backfill.is_none();
        self.failure.is_some()
            || (is_read && (self.repair.is_none() || self.repairs >= earlier + 2))
    }
}
