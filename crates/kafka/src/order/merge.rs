//! Merging partitions by their records' numbers, in bounded memory. There is no I/O here.
//!
//! Numbers have no gaps, so the next record is known as soon as it arrives, whatever the other
//! partitions hold. End offsets are needed only to prove that a record is gone.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::sync::Arc;

use waybill_core::MessageBuffer;

use super::cut::Cut;

/// Records that belong to no transaction are given out in groups of about this size.
const GROUP_BYTES: usize = 1 << 20;

pub struct OrderedRecord {
    /// The record, as the buffer's only message. Empty if its topic was not asked for.
    pub buffer: MessageBuffer,
    pub offset: i64,
    /// `None` if the pipeline did not number the record.
    pub order: Option<u64>,
    pub transaction: Option<Arc<str>>,
    /// Records around this one are gone or have no order.
    pub is_catch_up: bool,
    /// The record's transaction was committed in parts, and has later records.
    pub is_inside_split: bool,
}

impl OrderedRecord {
    fn size(&self) -> usize {
        2 * size_of::<Self>() + self.buffer.capacity()
    }
}

pub enum Step {
    Record(OrderedRecord),
    /// The records since the last boundary are one transaction, or belong to none. In a catch-up,
    /// some of the transaction's may be gone.
    Boundary {
        is_catch_up: bool,
    },
    /// The next record has yet to be fetched.
    Blocked,
    /// Every record up to the cut has been given out.
    Idle,
}

#[derive(Default)]
pub struct Partition {
    /// Each record, with its number or else that of the last numbered record before it.
    records: VecDeque<(u64, OrderedRecord)>,
    last_rank: u64,
    /// The offset before which every record has been fetched.
    pub fetched: i64,
    /// The offset before which every record has been given out.
    pub released: i64,
    /// The end offset, as of the last [`Merge::set_ends`].
    pub end: i64,
    /// If records were dropped to save memory, the rank of the first. They must be fetched again.
    pub paused_at: Option<u64>,
}

impl Partition {
    /// Whether the partition has shown its next record, or has none up to the cut.
    fn is_known(&self) -> bool {
        !self.records.is_empty() || self.paused_at.is_some() || self.fetched >= self.end
    }
}

/// The records since the last boundary.
#[derive(Default)]
struct Group {
    transaction: Option<Arc<str>>,
    bytes: usize,
    is_catch_up: bool,
    /// The transaction's next record may lie behind records that have no number.
    takes_unnumbered: bool,
    /// The last record of the transaction so far is inside a split.
    is_inside_split: bool,
}

impl Group {
    /// Whether the next record belongs here. A writer that crashes inside a split transaction may
    /// send records of no transaction before the rest.
    fn takes(&self, transaction: &Option<Arc<str>>) -> bool {
        *transaction == self.transaction || (self.is_inside_split && transaction.is_none())
    }
}

pub struct Merge {
    pub partitions: Vec<Partition>,
    pub cut: Cut,
    /// The number of the last record that was given out or is gone. Zero at a first start.
    pub last: u64,
    pub catch_up_until: u64,
    /// Records up to this number were given out before the reader resumed.
    resumed_at: u64,
    /// The end offsets lie past every record up to this number.
    ends_cover: u64,
    /// The partitions whose first record has a number, by that number.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    /// The partitions whose first record has none.
    unnumbered: VecDeque<usize>,
    /// Includes every partition that is not [`Partition::is_known`].
    maybe_unknown: BTreeSet<usize>,
    paused: BTreeSet<(u64, usize)>,
    /// How far ahead of `last` a paused partition is fetched again.
    lookahead: u64,
    group: Option<Group>,
    bytes: usize,
    max_bytes: usize,
}

impl Merge {
    pub fn new(cut: Cut, last: u64, catch_up_until: u64, max_bytes: usize) -> Self {
        Self {
            partitions: Vec::new(),
            cut,
            last,
            catch_up_until,
            resumed_at: last,
            ends_cover: 0,
            heads: BinaryHeap::new(),
            unnumbered: VecDeque::new(),
            maybe_unknown: BTreeSet::new(),
            paused: BTreeSet::new(),
            lookahead: 0,
            group: None,
            bytes: 0,
            max_bytes,
        }
    }

    /// Passes over every record up to `cut`, before any has been pushed.
    pub fn start_after(&mut self, cut: Cut) {
        (self.cut, self.last, self.resumed_at) = (cut, cut.last, cut.last);
        // The rest of a split transaction is not a whole one.
        self.catch_up_until = cut.last + u64::from(cut.split);
    }

    /// Adds a partition that is read from `offset`, and returns its index.
    pub fn add_partition(&mut self, offset: i64) -> usize {
        let partition =
            Partition { fetched: offset, released: offset, end: i64::MAX, ..Partition::default() };
        self.partitions.push(partition);
        self.maybe_unknown.insert(self.partitions.len() - 1);
        self.ends_cover = 0;
        self.partitions.len() - 1
    }

    /// Forgets the partitions of a topic that was deleted.
    pub fn remove_partitions(&mut self, indexes: &[usize]) {
        for &index in indexes {
            let Partition { records, .. } = std::mem::take(&mut self.partitions[index]);
            self.bytes -= records.iter().map(|(_, record)| record.size()).sum::<usize>();
        }
        self.reindex();
    }

    /// Sets partitions' start and end offsets, which must have been asked for after `cut` was read.
    pub fn set_ends(&mut self, watermarks: impl Iterator<Item = (usize, (i64, i64))>) {
        for (index, (start, end)) in watermarks {
            let partition = &mut self.partitions[index];
            (partition.fetched, partition.end) = (partition.fetched.max(start), end);
            self.maybe_unknown.insert(index);
        }
        self.ends_cover = self.cut.last.max(1);
    }

    /// Whether the end offsets could show the next record to be gone.
    pub fn has_ends(&self) -> bool {
        self.ends_cover > self.last || self.ends_cover >= self.cut.last
    }

    /// A partition that has yet to show its next record or reach its end offset.
    pub fn unknown_partition(&mut self) -> Option<usize> {
        while self.partitions[*self.maybe_unknown.first()?].is_known() {
            self.maybe_unknown.pop_first();
        }
        self.maybe_unknown.first().copied()
    }

    pub fn push(&mut self, index: usize, mut record: OrderedRecord) {
        let partition = &mut self.partitions[index];
        if partition.paused_at.is_some() || record.offset < partition.fetched {
            return;
        }
        partition.fetched = record.offset + 1;
        let is_unwanted = record.buffer.as_bytes().is_empty();
        if record.order.map_or(is_unwanted, |order| order <= self.resumed_at) {
            if partition.records.is_empty() {
                partition.released = partition.fetched;
            }
            return;
        }
        // A record whose turn has passed is still given out.
        record.order = record.order.filter(|&order| order > self.last.max(partition.last_rank));
        record.transaction = record.order.and(record.transaction);
        partition.last_rank = record.order.unwrap_or(partition.last_rank);
        self.bytes += record.size();
        partition.records.push_back((partition.last_rank, record));
        if partition.records.len() == 1 {
            self.index_head(index);
        }
    }

    fn index_head(&mut self, index: usize) {
        match self.partitions[index].records.front().map(|(_, record)| record.order) {
            Some(Some(order)) => self.heads.push(Reverse((order, index))),
            Some(None) => self.unnumbered.push_back(index),
            None => _ = self.maybe_unknown.insert(index),
        }
    }

    fn reindex(&mut self) {
        self.heads.clear();
        self.unnumbered.clear();
        self.paused.clear();
        for index in 0..self.partitions.len() {
            self.index_head(index);
            self.paused.extend(self.partitions[index].paused_at.map(|rank| (rank, index)));
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes > self.max_bytes
    }

    /// Drops the records that are needed last, and returns the partitions that must now be paused.
    pub fn evict(&mut self) -> Vec<usize> {
        let tail = |it: &Partition, index| Some((it.records.back()?.0, index));
        let all = self.partitions.iter().enumerate();
        let mut tails = BinaryHeap::from_iter(all.filter_map(|(index, it)| tail(it, index)));
        let mut newly_paused = Vec::new();
        while self.bytes > self.max_bytes / 4 * 3
            && let Some((rank, index)) = tails.pop()
        {
            let partition = &mut self.partitions[index];
            // One record is kept, however large.
            let is_only = tails.is_empty() && partition.records.len() == 1;
            let Some((_, record)) = partition.records.pop_back_if(|_| !is_only) else { break };
            self.bytes -= record.size();
            partition.fetched = record.offset;
            partition.last_rank = rank - u64::from(record.order.is_some());
            newly_paused.extend(partition.paused_at.replace(rank).is_none().then_some(index));
            tails.extend(tail(partition, index));
        }
        for partition in self.partitions.iter_mut().filter(|it| it.paused_at.is_some()) {
            partition.records.shrink_to_fit();
        }
        self.reindex();
        let nearest = self.heads.peek().map_or(0, |Reverse((order, _))| *order);
        self.lookahead = tails.peek().map_or(0, |(rank, _)| rank.saturating_sub(nearest) / 2);
        newly_paused
    }

    /// The paused partitions whose turn is near. Each must be fetched from its `fetched` offset.
    pub fn resume(&mut self) -> Vec<usize> {
        let has_room = self.bytes <= self.max_bytes / 4 * 3;
        let reach = self.last + 1 + if has_room { self.lookahead } else { 0 };
        let mut resumed = Vec::new();
        while let Some(&(rank, index)) = self.paused.first()
            && rank <= reach
        {
            self.paused.pop_first();
            self.partitions[index].paused_at = None;
            self.maybe_unknown.insert(index);
            resumed.push(index);
        }
        resumed
    }

    pub fn is_catching_up(&self) -> bool {
        self.last < self.catch_up_until || !self.unnumbered.is_empty()
    }

    /// Lets records with no number join the open transaction, which may be waiting behind them.
    pub fn give_way(&mut self) {
        if let Some(group) = &mut self.group {
            group.takes_unnumbered |= !self.unnumbered.is_empty();
        }
    }

    pub fn next(&mut self) -> Step {
        let transaction = self.group.as_ref().and_then(|group| group.transaction.clone());
        let is_at_cut = self.last >= self.cut.last;
        if let Some(group) = &self.group
            && if transaction.is_some() {
                is_at_cut && !self.cut.split
            } else {
                group.bytes > GROUP_BYTES
            }
        {
            return self.boundary();
        }
        if self.group.as_ref().is_none_or(|it| it.transaction.is_none() || it.takes_unnumbered)
            && let Some(index) = self.unnumbered.pop_front()
        {
            return self.release(index);
        } else if is_at_cut {
            let is_over = self.group.is_some() && transaction.is_none();
            return if is_over { self.boundary() } else { Step::Idle };
        }
        if let Some(&Reverse((order, index))) = self.heads.peek()
            && order == self.last + 1
        {
            let next = self.partitions[index].records.front().map(|(_, it)| &it.transaction);
            if self.group.as_ref().zip(next).is_some_and(|(group, next)| !group.takes(next)) {
                return self.boundary();
            }
            self.heads.pop();
            return self.release(index);
        }
        let belongs =
            |next: &Option<_>| self.group.as_ref().map_or(next.is_none(), |it| it.takes(next));
        match self.behind_unnumbered().map(belongs) {
            Some(false) => self.boundary(),
            Some(true) => {
                self.give_way();
                self.next()
            }
            None if self.unnumbered.is_empty() && self.skip_gap() => self.next(),
            None => Step::Blocked,
        }
    }

    /// The transaction of the next record, if that is held behind records with no number.
    fn behind_unnumbered(&self) -> Option<&Option<Arc<str>>> {
        self.unnumbered.iter().find_map(|&index| {
            let records = &self.partitions[index].records;
            let (rank, record) = records.get(records.partition_point(|it| it.0 <= self.last))?;
            (*rank == self.last + 1).then_some(&record.transaction)
        })
    }

    /// Passes over the numbers that no partition has, and returns whether there were any.
    fn skip_gap(&mut self) -> bool {
        if self.ends_cover <= self.last || self.unknown_partition().is_some() {
            return false;
        }
        let head = self.heads.peek().map(|Reverse((order, _))| *order);
        let known = head.into_iter().chain(self.paused.first().map(|(rank, _)| *rank));
        let next = known.fold(self.ends_cover + 1, u64::min);
        if next <= self.last + 1 {
            return false;
        }
        let is_start = self.last == 0 && next == self.cut.first;
        if !is_start {
            self.begin_catch_up("some are gone, through compaction, retention or a reset");
        }
        self.group.get_or_insert_default().is_catch_up |= !is_start;
        self.last = next - 1;
        true
    }

    /// What replaced a compacted record may come as late as the newest cut.
    fn begin_catch_up(&mut self, reason: &str) {
        if self.last >= self.catch_up_until && self.last < self.cut.last {
            tracing::warn!(
                "the records up to {:016x} are a catch-up, consistent only at its end: {reason}",
                self.cut.last
            );
        }
        self.catch_up_until = self.cut.last;
    }

    fn release(&mut self, index: usize) -> Step {
        let partition = &mut self.partitions[index];
        let Some((_, mut record)) = partition.records.pop_front() else { return Step::Blocked };
        partition.released = record.offset + 1;
        self.index_head(index);
        self.bytes -= record.size();
        match record.order {
            Some(order) => self.last = order,
            None => self.begin_catch_up("some have no `waybill.order` of this pipeline"),
        }
        record.is_catch_up |= record.order.is_none_or(|order| order <= self.catch_up_until);
        let begin = || Group { transaction: record.transaction.clone(), ..Group::default() };
        let group = self.group.get_or_insert_with(begin);
        group.bytes += record.size();
        group.is_catch_up |= record.is_catch_up;
        if record.transaction.is_some() {
            group.is_inside_split = record.is_inside_split;
        }
        Step::Record(record)
    }

    fn boundary(&mut self) -> Step {
        Step::Boundary { is_catch_up: self.group.take().is_some_and(|group| group.is_catch_up) }
    }
}
