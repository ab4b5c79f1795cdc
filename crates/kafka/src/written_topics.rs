//! The topics that the sink has written to, so that it notices when one loses its records.
//!
//! Each topic has a state entry whose value is the topic's name, and then a space and its id once
//! that is known. This is stored data: every later release must read it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use waybill_core::{Result, lock};

use crate::SinkSettings;
use crate::describe::TopicIds;
use crate::topics::Admin;

/// The name of a topic's state entry is this prefix and the topic's name.
pub const TOPIC_ENTRY_PREFIX: &str = "topics/";
const CHECK_INTERVAL: Duration = Duration::from_secs(3);
/// The pause between checks is at least this many times as long as the last check took, so that a
/// sink with many topics spends little of its time on them.
const CHECK_BACKOFF_FACTOR: u32 = 100;

/// Topics that exist, and are about to be written to. Clones share their contents.
#[derive(Clone, Default)]
pub struct FoundTopics(Arc<Mutex<Vec<String>>>);

impl FoundTopics {
    pub fn add(&self, name: String) {
        lock(&self.0).push(name);
    }
}

/// Tracks the ids of the sink's topics, to detect one that is deleted or recreated.
pub struct WrittenTopics {
    admin: Arc<Admin>,
    pub known: TopicIds,
    pub found: FoundTopics,
    /// Topics that were taken from `found`, until a commit stores their ids.
    unstored: Vec<String>,
    /// The topics found deleted at `open`, until a commit clears their state entries.
    deleted: Vec<String>,
    next_check: Instant,
}

impl WrittenTopics {
    /// Compares the topic ids in the stored state entries with the cluster's.
    pub fn open(admin: Arc<Admin>, state_entries: Vec<Vec<u8>>) -> Result<Self> {
        let parse = |state_entry: &Vec<u8>| {
            let (name, id) = str::from_utf8(state_entry).ok()?.split_once(' ')?;
            Some((name.to_owned(), id.to_owned()))
        };
        let mut known = TopicIds::from_iter(state_entries.iter().filter_map(parse));
        let now = admin.topic_ids(known.keys().map(String::as_str))?;
        let deleted = known.extract_if(.., |name, id| now.get(name) != Some(id));
        let deleted = deleted.map(|(name, _)| name).collect();
        Ok(Self {
            admin,
            known,
            found: FoundTopics::default(),
            unstored: Vec::new(),
            deleted,
            next_check: Instant::now() + CHECK_INTERVAL,
        })
    }

    /// Warns of each deleted topic, and returns the tables that must be sent again to refill them.
    pub fn tables_to_refill(&self, settings: &SinkSettings) -> Vec<String> {
        let mut all = Vec::new();
        for topic in &self.deleted {
            match settings.tables_by_topic.get(topic) {
                Some(tables) => {
                    tracing::warn!("topic `{topic}` was deleted, so its table is sent again");
                    all.extend_from_slice(tables);
                }
                None => tracing::warn!(
                    "topic `{topic}` was deleted, and the records delivered to it are not \
                     sent again"
                ),
            }
        }
        all
    }

    /// The topics that have been found since the last call.
    pub fn take_found(&mut self) -> Vec<String> {
        let found = std::mem::take(&mut *lock(&self.found.0));
        self.unstored.extend_from_slice(&found);
        found
    }

    /// The state entries to add to the next commit. Call it before each commit. Returns a retriable
    /// error if a topic was deleted and recreated.
    pub fn state_entries(&mut self) -> Result<Vec<(String, Vec<u8>)>> {
        let start = Instant::now();
        if start >= self.next_check {
            self.admin.check_same_topics(&self.known)?;
            self.next_check =
                Instant::now() + CHECK_INTERVAL.max(start.elapsed() * CHECK_BACKOFF_FACTOR);
        }
        self.take_found();
        self.unstored.retain(|name| !self.known.contains_key(name));
        let mut ids = self.admin.topic_ids(self.unstored.iter().map(String::as_str))?;
        // A broker may not know a new topic yet, but readers must learn of it with its first record.
        self.unstored.retain(|name| !ids.contains_key(name));
        let unidentified = self.unstored.iter().map(|name| (name.clone(), name.clone()));
        let cleared = self.deleted.drain(..).map(|name| (name, String::new()));
        let stored = ids.iter().map(|(name, id)| (name.clone(), format!("{name} {id}")));
        let state_entries = cleared
            .chain(stored)
            .chain(unidentified)
            .map(|(name, value)| (format!("{TOPIC_ENTRY_PREFIX}{name}"), value.into()))
            .collect();
        self.known.append(&mut ids);
        Ok(state_entries)
    }
}
