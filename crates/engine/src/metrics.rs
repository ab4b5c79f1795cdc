//! Running totals.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::{Health, TableMetrics};

/// A total that only grows.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }
}

/// What this process has committed, and how often it had to recover.
#[derive(Debug, Default)]
pub struct Metrics {
    pub messages: Counter,
    pub commits: Counter,
    pub dead_letters: Counter,
    pub truncates: Counter,
    /// Records that produced no message.
    pub skipped: Counter,
    pub split_transactions: Counter,
    pub recoveries: Counter,
    /// Encoded bytes: keys, values, headers, topic names and their framing.
    pub bytes: Counter,
    /// How many commits took no longer than each of [`Metrics::COMMIT_MILLIS`].
    pub commits_within: [Counter; Self::COMMIT_MILLIS.len()],
    /// The total time spent in commits.
    pub commit_micros: Counter,
    pub health: Health,
    pub tables: TableMetrics,
}

/// Totals for some source transactions, added to [`Metrics`] once those are committed.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counts {
    pub messages: u64,
    pub dead_letters: u64,
    pub truncates: u64,
    pub skipped: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.dead_letters += other.dead_letters;
        self.truncates += other.truncates;
        self.skipped += other.skipped;
        self.bytes += other.bytes;
    }
}

impl Metrics {
    /// The upper bounds of the buckets of the commit time histogram.
    pub const COMMIT_MILLIS: [u64; 10] = [2, 5, 10, 25, 50, 100, 250, 1000, 5000, 30_000];

    pub(crate) fn committed(&self, counts: Counts, took: Duration) {
        self.health.committed();
        self.bytes.add(counts.bytes);
        self.commit_micros.add(took.as_micros() as u64);
        for (bucket, millis) in self.commits_within.iter().zip(Self::COMMIT_MILLIS) {
            if took <= Duration::from_millis(millis) {
                bucket.add(1);
            }
        }
        self.commits.add(1);
        self.messages.add(counts.messages);
        self.dead_letters.add(counts.dead_letters);
        self.truncates.add(counts.truncates);
        self.skipped.add(counts.skipped);
    }
}
