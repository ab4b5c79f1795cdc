//! The source's positions. There is one after each record, so they must be cheap: the positions of
//! one read share a [`ReadLog`], and each holds only a count of the log's updates.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::value::RawValue;
use waybill_core::{Commit, Error, Position, Result, lock};

use super::checkpoint::{Partition, PartitionPosition, SourceState};
use crate::topic_ids::TopicIds;
use crate::topics::Admin;

/// Offsets for the sink to commit in its transaction. The brokers reject them once the group has
/// left the generation in which their records were read.
pub struct GroupOffsets {
    pub offsets: TopicPartitionList,
    pub group: Arc<ConsumerGroupMetadata>,
}

/// The partitions being read, and the state that stays fixed until the next assignment.
#[derive(Default)]
pub struct Assignment {
    pub pipeline: String,
    /// `None` for the empty assignment of an idle fetcher.
    pub admin: Option<Arc<Admin>>,
    /// The name of the state entry in which other replicas find these positions once the group's
    /// offsets have expired. `None` if the pipeline has no replicas.
    pub shared_entry: Option<String>,
    /// The source's state when the assignment began.
    pub state: SourceState,
    pub partitions: Vec<Partition>,
    /// Present if the sink is to commit the offsets.
    pub group: Option<Arc<ConsumerGroupMetadata>>,
}

impl Assignment {
    fn topic_ids(&self) -> TopicIds {
        let id = |(topic, _): &Partition| {
            Some((topic.clone(), self.state.topic_ids.get(topic)?.clone()))
        };
        self.partitions.iter().filter_map(id).collect()
    }

    /// Returns a retriable error if a topic was deleted and recreated. The consumer does not report
    /// that, and would continue in the new topic from the old topic's offset.
    pub fn check_same_topics(&self) -> Result<()> {
        match &self.admin {
            Some(admin) => admin.check_same_topics(&self.topic_ids()),
            None => Ok(()),
        }
    }
}

/// What the sink has committed, as reported back to the source's thread.
#[derive(Default)]
pub struct CommitAcks {
    /// The sequence number of the last committed position.
    pub sequence: AtomicU64,
    /// The newest delivered offsets that the source must commit to the group itself, and whether it
    /// has yet to do so.
    offsets: Mutex<(Option<TopicPartitionList>, bool)>,
}

impl CommitAcks {
    /// The offsets to commit to the group. The same offsets are returned only once, unless `again`
    /// is set.
    pub fn offsets(&self, again: bool) -> Option<TopicPartitionList> {
        let (offsets, is_uncommitted) = &mut *lock(&self.offsets);
        if std::mem::take(is_uncommitted) || again { offsets.clone() } else { None }
    }
}

/// How the partitions' positions changed during one read.
pub struct ReadLog {
    pub assignment: Arc<Assignment>,
    pub acks: Arc<CommitAcks>,
    /// The positions of the assignment's partitions when the read began.
    pub positions: Vec<PartitionPosition>,
    /// Each update's partition index and new position, in order. Set when the read ends.
    pub updates: OnceLock<Vec<(usize, PartitionPosition)>>,
}

/// The source's position after one record.
pub struct RecordPosition {
    pub log: Arc<ReadLog>,
    /// How many of the log's updates this position includes.
    pub updates: usize,
    pub sequence: u64,
}

impl RecordPosition {
    fn positions(&self) -> impl Iterator<Item = (&Partition, PartitionPosition)> {
        let mut positions = self.log.positions.clone();
        if let Some(updates) = self.log.updates.get() {
            for &(index, position) in updates.iter().take(self.updates) {
                positions[index] = position;
            }
        }
        self.log.assignment.partitions.iter().zip(positions)
    }

    fn offsets(&self) -> Option<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), position) in self.positions() {
            let mut entry = list.add_partition(topic, *partition);
            entry.set_offset(Offset::Offset(position.offset())).ok()?;
            let Assignment { pipeline, state, .. } = &*self.log.assignment;
            entry.set_metadata(position.to_metadata(pipeline, state.topic_ids.get(topic)));
        }
        (list.count() > 0).then_some(list)
    }
}

impl Position for RecordPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        let mut state = self.log.assignment.state.clone();
        for (partition, position) in self.positions() {
            state.set(partition, position);
        }
        state.into_json()
    }

    fn attach(&self, commit: &mut Commit) -> Result<()> {
        let assignment = &self.log.assignment;
        assignment.check_same_topics()?;
        if let Some(name) = &assignment.shared_entry {
            let mut held = SourceState::default();
            held.topic_ids = assignment.topic_ids();
            for (partition, position) in self.positions() {
                held.set(partition, position);
            }
            let json = held.into_json().map_err(|error| Error::stop(error.to_string()))?;
            commit.state_entries.push((name.clone(), json.get().into()));
        }
        if let Some(group) = self.log.assignment.group.clone()
            && let Some(offsets) = self.offsets()
        {
            commit.group_offsets.push(Box::new(GroupOffsets { offsets, group }));
        }
        Ok(())
    }

    fn confirm(self: Arc<Self>) {
        let ReadLog { assignment, acks, .. } = &*self.log;
        if assignment.group.is_none() {
            *lock(&acks.offsets) = (self.offsets(), true);
        }
        acks.sequence.store(self.sequence, Ordering::Release);
    }
}
