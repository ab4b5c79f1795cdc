//! Running totals for each table.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;
use waybill_core::calendar::{MICROS_PER_SECOND, now_micros};
use waybill_core::{Op, Record, SnapshotMark, Table, Unit, lock};

use crate::metrics::Counts;

/// Beyond this many tables, the half that has been idle longest is forgotten.
const MAX_TABLES: usize = 40_000;
/// For how long a change's delay counts as its table's lag, so that a scrape can see it.
const DELAY_LASTS_MICROS: i64 = 60 * MICROS_PER_SECOND;
const NOTHING_PENDING: i64 = i64::MAX;

/// What this process has committed of each table.
#[derive(Debug, Default)]
pub struct TableMetrics(Mutex<BTreeMap<String, Arc<Totals>>>);

#[derive(Debug)]
struct Totals {
    /// The sum of all commits, and the time of the last that had any record of the table.
    committed: Mutex<(TableCounts, i64)>,
    /// The source's commit time of the oldest change that has been read and awaits its commit.
    pending_since: AtomicI64,
}

/// Some records of one table. Times are the source's commit times, in microseconds since 1970.
#[derive(Debug, Clone, Copy, Default)]
struct TableCounts {
    /// By the index of the operation in [`TableActivity::OPERATIONS`].
    rows: [u64; 5],
    bytes: u64,
    dead_letters: u64,
    oldest: Option<i64>,
    newest: Option<i64>,
}

/// One table's totals, as `/status` shows them. Users' scripts read these names.
#[derive(Debug, Clone, Default, Serialize)]
pub struct TableActivity {
    pub table: String,
    /// The rows that were sent, by operation.
    pub rows: BTreeMap<&'static str, u64>,
    pub bytes: u64,
    pub dead_letters: u64,
    /// When the source committed the newest change that was sent, in milliseconds since 1970.
    pub last_change: Option<i64>,
    pub lag_seconds: f64,
}

impl TableActivity {
    const OPERATIONS: [Op; 5] =
        [Op::Insert, Op::Update, Op::Delete, Op::Truncate, Op::Read(SnapshotMark::Within)];

    fn new(table: String, counts: TableCounts, lag_micros: i64) -> Self {
        Self {
            table,
            rows: Self::OPERATIONS.map(Op::name).into_iter().zip(counts.rows).collect(),
            bytes: counts.bytes,
            dead_letters: counts.dead_letters,
            last_change: counts.newest.map(|micros| micros / 1000),
            lag_seconds: (lag_micros.max(0) / 1000) as f64 / 1e3,
        }
    }
}

impl TableMetrics {
    /// The totals, by name, of each table that has had records and of each of `captured`.
    pub fn snapshot(&self, captured: impl Iterator<Item = String>) -> Vec<TableActivity> {
        let now = now_micros();
        let mut all = BTreeMap::from_iter(captured.map(|name| (name, (TableCounts::default(), 0))));
        for (name, totals) in lock(&self.0).iter() {
            let (counts, at) = *lock(&totals.committed);
            let delay = counts.newest.filter(|_| now - at < DELAY_LASTS_MICROS);
            let waiting = now.saturating_sub(totals.pending_since.load(Ordering::Relaxed));
            let lag = waiting.max(delay.map_or(0, |newest| at.saturating_sub(newest)));
            all.insert(name.clone(), (counts, lag));
        }
        all.into_iter().map(|(name, (counts, lag))| TableActivity::new(name, counts, lag)).collect()
    }

    /// Forgets the changes that await a commit, because another instance will deliver them.
    pub(crate) fn forget_pending(&self) {
        for totals in lock(&self.0).values() {
            totals.pending_since.store(NOTHING_PENDING, Ordering::Relaxed);
        }
    }

    fn totals(&self, name: String) -> Arc<Totals> {
        let mut all = lock(&self.0);
        if all.len() >= MAX_TABLES && !all.contains_key(&name) {
            let last_commit = |totals: &Arc<Totals>| lock(&totals.committed).1;
            let mut times = Vec::from_iter(all.values().map(last_commit));
            let (_, &mut median, _) = times.select_nth_unstable(MAX_TABLES / 2);
            all.retain(|_, totals| last_commit(totals) > median);
        }
        let new = || Totals { committed: Mutex::default(), pending_since: NOTHING_PENDING.into() };
        all.entry(name).or_insert_with(|| new().into()).clone()
    }
}

/// The counts of some source transactions, by table id.
#[derive(Default)]
pub(crate) struct Uncommitted(FxHashMap<u64, (Arc<Totals>, TableCounts)>);

impl Uncommitted {
    /// Moves the counts of `later` into these.
    pub fn append(&mut self, later: &mut Self) {
        for (id, (totals, counts)) in later.0.drain() {
            self.0.entry(id).or_insert((totals, TableCounts::default())).1.add(counts);
        }
    }

    /// Makes the changes count toward their tables' lag until they are committed.
    pub fn mark_pending(&self) {
        for (totals, counts) in self.0.values() {
            totals
                .pending_since
                .fetch_min(counts.oldest.unwrap_or(NOTHING_PENDING), Ordering::Relaxed);
        }
    }

    pub fn commit(self) {
        let now = now_micros();
        for (totals, counts) in self.0.into_values() {
            let mut committed = lock(&totals.committed);
            committed.0.add(counts);
            if counts.newest.is_some() || committed.0.newest.is_none() {
                committed.1 = now;
            }
            totals.pending_since.store(NOTHING_PENDING, Ordering::Relaxed);
        }
    }
}

impl TableCounts {
    fn add(&mut self, later: Self) {
        for (rows, more) in self.rows.iter_mut().zip(later.rows) {
            *rows += more;
        }
        self.bytes += later.bytes;
        self.dead_letters += later.dead_letters;
        self.oldest = self.oldest.or(later.oldest);
        self.newest = later.newest.or(self.newest);
    }
}

/// Counts the records of the open source transaction.
pub(crate) struct TableCounter<'a> {
    metrics: &'a TableMetrics,
    /// The totals of each table id, and the shape that they were looked up for.
    known: FxHashMap<u64, (Option<Arc<Table>>, Arc<Totals>)>,
    pub open: Uncommitted,
}

impl<'a> TableCounter<'a> {
    pub fn new(metrics: &'a TableMetrics) -> Self {
        Self { metrics, known: FxHashMap::default(), open: Uncommitted::default() }
    }

    /// Counts a record, by what it added to the transaction's counts between `before` and `after`.
    #[inline]
    pub fn count(&mut self, record: &Record, before: &Counts, after: &Counts) {
        let is_row = |unit| match record {
            // An outbox's rows arrive as messages.
            Record::Message(message) => {
                matches!(unit, Unit::Message) && message.routing().is_some()
            }
            _ => matches!(unit, Unit::Row),
        };
        let (id, shape, op) = match (record, record.location()) {
            (Record::Change(change), _) => (change.table.id, Some(&change.table), change.op),
            (_, Some(row)) if is_row(row.unit) => {
                (FxBuildHasher.hash_one(&row.name), None, Op::Insert)
            }
            _ => return,
        };
        if after.messages == before.messages && op != Op::Truncate {
            return;
        }
        let counts = match self.open.0.entry(id) {
            Entry::Occupied(open) => &mut open.into_mut().1,
            Entry::Vacant(open) => {
                let totals = look_up(&mut self.known, self.metrics, id, shape, record);
                &mut open.insert((totals, TableCounts::default())).1
            }
        };
        counts.bytes += after.bytes - before.bytes;
        if after.dead_letters > before.dead_letters {
            counts.dead_letters += 1;
            return;
        }
        let operation = TableActivity::OPERATIONS.iter().position(|&it| it == op);
        counts.rows[operation.unwrap_or(TableActivity::OPERATIONS.len() - 1)] += 1;
        if !op.is_snapshot()
            && let Some(transaction) = record.transaction()
        {
            counts.oldest.get_or_insert(transaction.time);
            counts.newest = Some(transaction.time);
        }
    }
}

/// The totals of a record's table. A new shape is looked up again, since it may have a new name.
fn look_up(
    known: &mut FxHashMap<u64, (Option<Arc<Table>>, Arc<Totals>)>,
    metrics: &TableMetrics,
    id: u64,
    shape: Option<&Arc<Table>>,
    record: &Record,
) -> Arc<Totals> {
    if let Some((known_shape, totals)) = known.get(&id)
        && known_shape.as_ref().map(Arc::as_ptr) == shape.map(Arc::as_ptr)
    {
        return totals.clone();
    }
    if known.len() >= MAX_TABLES / 2 {
        known.clear();
    }
    let name = shape.map(ToString::to_string).or_else(|| Some(record.location()?.name.to_string()));
    let totals = metrics.totals(name.unwrap_or_default());
    known.insert(id, (shape.cloned(), totals.clone()));
    totals
}
