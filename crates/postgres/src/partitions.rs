//! Partitions that log less of an old row than their parent's `REPLICA IDENTITY FULL` promises.
//!
//! A new partition does not inherit that setting. Its old rows then hold only its key, but arrive
//! under the parent's name as whole rows, padded with nulls. The stream gives one sign of this:
//! before a partition's first change it describes the parent, and then the partition.

use std::collections::{HashMap, HashSet};

use crate::pgoutput::{Datum, Relation, Tuple};

/// Detects such partitions from the order of the stream's Relation messages.
#[derive(Default)]
pub struct KeyOnlyPartitions {
    /// The last two tables that were described since the last change.
    described: [Option<u32>; 2],
    /// By parent, and then by partition, the names of the columns that are logged.
    identities: HashMap<u32, HashMap<u32, Vec<String>>>,
    /// By parent, the union of its partitions' `identities`.
    logged: HashMap<u32, HashSet<String>>,
}

impl KeyOnlyPartitions {
    /// Call for each Relation message.
    pub fn note_relation(&mut self, oid: u32) {
        self.described = [self.described[1], Some(oid)];
    }

    /// Call for each change, with its table's oid.
    #[inline]
    pub fn note_change<'a>(
        &mut self,
        table: u32,
        relation_of: impl Fn(u32) -> Option<&'a Relation>,
    ) {
        if let [Some(parent), Some(partition)] = std::mem::take(&mut self.described)
            && parent == table
            && let Some(partition) = relation_of(partition).filter(|it| it.oid != parent)
        {
            let identities = self.identities.entry(parent).or_default();
            identities.remove(&partition.oid);
            if !partition.logs_whole_rows {
                let identity = partition.columns.iter().filter(|column| column.in_identity);
                identities.insert(partition.oid, identity.map(|it| it.name.clone()).collect());
            }
            self.logged.insert(parent, identities.values().flatten().cloned().collect());
        }
    }

    /// Call for each `TRUNCATE`. It may describe several tables that are not parent and partition.
    pub fn note_truncate(&mut self) {
        self.described = [None; 2];
    }

    /// Whether this old row of `parent` may be only a key.
    pub fn may_be_padded(&self, parent: &Relation, old: Tuple<'_>) -> bool {
        let Some(logged) = self.logged.get(&parent.oid).filter(|it| !it.is_empty()) else {
            return false;
        };
        let mut cells = parent.columns.iter().zip(old.data());
        cells.all(|(column, datum)| datum == Datum::Null || logged.contains(&column.name))
    }
}
