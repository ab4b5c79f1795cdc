//! Positions. There is one after each record, so those of one read share all that they can.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::value::RawValue;
use waybill_core::{Commit, Error, Position, Result, lock};

use super::checkpoint::{Partition, PartitionPosition, SourceState};
use crate::topic_ids::TopicIds;
use crate::topics::Admin;

/// For the sink to commit in its transaction. The brokers refuse them once the group has moved on
/// from the generation in which their records were read.
pub struct GroupOffsets {
    pub offsets: TopicPartitionList,
    pub group: Arc<ConsumerGroupMetadata>,
}

/// What holds from one assignment to the next.
#[derive(Default)]
pub struct Assignment {
    pub pipeline: String,
    /// None if there are no partitions.
    pub admin: Option<Arc<Admin>>,
    /// If there are replicas, the memo in which they find these marks once the group's have expired.
    pub shared_entry: Option<String>,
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

    /// Calls for a retry if a topic was deleted and made again. The consumer says nothing of that,
    /// and reads on in the new topic from the old one's offset.
    pub fn check_same_topics(&self) -> Result<()> {
        self.admin.iter().try_for_each(|admin| admin.check_same_topics(&self.topic_ids()))
    }
}

/// What the sink has committed.
#[derive(Default)]
pub struct CommitAcks {
    pub sequence: AtomicU64,
    /// The newest that the sink left to the source, and whether the group is yet to be told of them.
    offsets: Mutex<(Option<TopicPartitionList>, bool)>,
}

impl CommitAcks {
    /// Gives the same offsets only once, unless asked for them `again`.
    pub fn offsets(&self, again: bool) -> Option<TopicPartitionList> {
        let (offsets, is_uncommitted) = &mut *lock(&self.offsets);
        if std::mem::take(is_uncommitted) || again { offsets.clone() } else { None }
    }
}

/// One read.
pub struct ReadLog {
    pub assignment: Arc<Assignment>,
    pub acks: Arc<CommitAcks>,
    /// Of the assignment's partitions, at its start.
    pub positions: Vec<PartitionPosition>,
    /// Each partition's index, and its new mark. Set when the read ends.
    pub updates: OnceLock<Vec<(usize, PartitionPosition)>>,
}

pub struct RecordPosition {
    pub log: Arc<ReadLog>,
    pub updates: usize,
    pub sequence: u64,
}

impl RecordPosition {
    fn positions(&self) -> impl Iterator<Item = (&Partition, PartitionPosition)> {
        let mut positions = self.log.positions.clone();
        for &(index, position) in self.log.updates.get().into_iter().flatten().take(self.updates) {
            positions[index] = position;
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
        self.positions().for_each(|(partition, position)| state.set(partition, position));
        state.into_json()
    }

    fn attach(&self, commit: &mut Commit) -> Result<()> {
        let assignment = &self.log.assignment;
        assignment.check_same_topics()?;
        if let Some(name) = &assignment.shared_entry {
            let mut held = SourceState::default();
            held.topic_ids = assignment.topic_ids();
            self.positions().for_each(|(partition, position)| held.set(partition, position));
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
