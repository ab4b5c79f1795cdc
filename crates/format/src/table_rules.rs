//! The settings of a sink's `tables` that hide, rename and add to what a table sends.
//!
//! Every entry that matches a table applies. One that hides data also follows its table and columns
//! through renames, as an [`Exclusion`](waybill_core::Exclusion) does.

use waybill_core::{Located, Op};

use crate::added::Added;
use crate::filter::Condition;
use crate::mask::Mask;

/// A setting for each of some columns, fields or headers.
pub type Named<V> = Vec<(Located<String>, V)>;

/// The rules of one entry of `tables`.
#[derive(Clone, Default)]
pub struct TableRules {
    /// The only columns of the value.
    pub columns: Option<Vec<Located<String>>>,
    pub masks: Named<Mask>,
    pub conditions: Vec<Condition>,
    /// Conditions for the rows of snapshots alone.
    pub snapshot_conditions: Vec<Condition>,
    /// The operations that send nothing.
    pub skipped: Vec<Op>,
    pub renames: Named<String>,
    /// The renames of the key's columns, in place of `renames`.
    pub key_renames: Option<Named<String>>,
    pub added_fields: Named<Added>,
    pub added_headers: Named<Added>,
}

impl TableRules {
    /// The columns that decide what is hidden, and that the source must follow through renames.
    pub fn tracked_columns(&self) -> impl Iterator<Item = &Located<String>> {
        let tested = self.conditions.iter().chain(&self.snapshot_conditions);
        (self.columns.iter().flatten())
            .chain(self.masks.iter().map(|(name, _)| name))
            .chain(tested.map(|condition| &condition.column))
    }

    /// Whether any rule keeps data out of the topic.
    pub fn hides_data(&self) -> bool {
        self.columns.is_some()
            || self.tracked_columns().next().is_some()
            || !self.skipped.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.hides_data()
            && self.renames.is_empty()
            && self.key_renames.is_none()
            && self.added_fields.is_empty()
            && self.added_headers.is_empty()
    }
}
