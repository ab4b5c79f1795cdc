//! State entries: named values that a sink stores beside the checkpoint.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::lock;

/// What a pipeline has committed.
#[derive(Default)]
pub struct StateEntries {
    /// The name and value of each state entry, oldest first.
    pub entries: Vec<(String, Vec<u8>)>,
    /// The checkpoint that was the newest when the entries had these values.
    pub checkpoint: Option<Vec<u8>>,
}

impl StateEntries {
    /// The values of the entries whose names start with `prefix`, oldest first.
    pub fn with_prefix(&self, prefix: &str) -> Vec<Vec<u8>> {
        let found = self.entries.iter().filter(|(name, _)| name.starts_with(prefix));
        found.map(|(_, value)| value.clone()).collect()
    }
}

/// State entries in which encoders describe their records, for the sink to store and for readers of
/// the topics to use. Clones share their contents.
#[derive(Clone, Default)]
pub struct Descriptions(Arc<Mutex<DescriptionLog>>);

#[derive(Default)]
struct DescriptionLog {
    changes: Vec<(String, Vec<u8>)>,
    /// The index in `changes` of each name's newest value.
    newest: HashMap<String, usize>,
}

impl Descriptions {
    /// Starts the name of a shape, which ends in the shape's id.
    pub const SHAPE: &str = "shapes/";
    /// Starts the name of an entry whose value is the id of a table's present shape.
    pub const PRESENT_SHAPE: &str = "present-shapes/";
    /// Starts the name of a topic of dead letters, heartbeats or transaction records.
    pub const OWN_TOPIC: &str = "own-topics/";

    pub fn set(&self, name: String, value: Vec<u8>) {
        let DescriptionLog { changes, newest } = &mut *lock(&self.0);
        if newest.get(&name).is_none_or(|&index| changes[index].1 != value) {
            newest.insert(name.clone(), changes.len());
            changes.push((name, value));
        }
    }

    /// The changes after the first `count`, in order.
    pub fn after(&self, count: usize) -> Vec<(String, Vec<u8>)> {
        lock(&self.0).changes.get(count..).unwrap_or_default().to_vec()
    }
}
