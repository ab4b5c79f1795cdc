//! Positions. There is one after each record, so those of one read share all that they can.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::value::RawValue;
use waybill_core::{Commit, Error, Position, Result, lock};

use super::checkpoint::{Mark, Partition, SourceState};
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
pub struct Confirmed {
    pub serial: AtomicU64,
    /// The newest that the sink left to the source, and whether the group is yet to be told of them.
    offsets: Mutex<(Option<TopicPartitionList>, bool)>,
}

impl Confirmed {
    /// Gives the same offsets only once, unless asked for them `again`.
    pub fn offsets(&self, again: bool) -> Option<TopicPartitionList> {
        let (offsets, is_news) = &mut *lock(&self.offsets);
        if std::mem::take(is_news) || again { offsets.clone() } else { None }
    }
}

/// One read.
pub struct Run {
    pub assignment: Arc<Assignment>,
    pub confirmed: Arc<Confirmed>,
    /// Of the assignment's partitions, at its start.
    pub marks: Vec<Mark>,
    /// Each partition's index, and its new mark. Set when the read ends.
    pub moves: OnceLock<Vec<(usize, Mark)>>,
}

pub struct Cursor {
    pub run: Arc<Run>,
    pub moves: usize,
    pub serial: u64,
}

impl Cursor {
    fn marks(&self) -> impl Iterator<Item = (&Partition, Mark)> {
        let mut marks = self.run.marks.clone();
        for &(index, mark) in self.run.moves.get().into_iter().flatten().take(self.moves) {
            marks[index] = mark;
        }
        self.run.assignment.partitions.iter().zip(marks)
    }

    fn offsets(&self) -> Option<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), mark) in self.marks() {
            let mut entry = list.add_partition(topic, *partition);
            entry.set_offset(Offset::Offset(mark.offset())).ok()?;
            let Assignment { pipeline, state, .. } = &*self.run.assignment;
            entry.set_metadata(mark.note(pipeline, state.topic_ids.get(topic)));
        }
        (list.count() > 0).then_some(list)
    }
}

impl Position for Cursor {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        let mut state = self.run.assignment.state.clone();
        self.marks().for_each(|(partition, mark)| state.set(partition, mark));
        state.into_json()
    }

    fn attach(&self, commit: &mut Commit) -> Result<()> {
        let assignment = &self.run.assignment;
        assignment.check_same_topics()?;
        if let Some(name) = &assignment.shared_entry {
            let mut held = SourceState::default();
            held.topic_ids = assignment.topic_ids();
            self.marks().for_each(|(partition, mark)| held.set(partition, mark));
            let json = held.into_json().map_err(|error| Error::stop(error.to_string()))?;
            commit.state_entries.push((name.clone(), json.get().into()));
        }
        if let Some(group) = self.run.assignment.group.clone()
            && let Some(offsets) = self.offsets()
        {
            commit.group_offsets.push(Box::new(GroupOffsets { offsets, group }));
        }
        Ok(())
    }

    fn confirm(self: Arc<Self>) {
        let Run { assignment, confirmed, .. } = &*self.run;
        if assignment.group.is_none() {
            *lock(&confirmed.offsets) = (self.offsets(), true);
        }
        confirmed.serial.store(self.serial, Ordering::Release);
    }
}
