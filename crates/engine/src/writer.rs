//! The writer thread: decides when to commit, and commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use waybill_core::{
    Commit, Error, MessageBuffer, Position, Recovery, Result, Sink, Stop, failpoint,
};

use crate::Metrics;
use crate::checkpoint::{Checkpoint, Split};
use crate::chunk::{Chunk, SpillFile};
use crate::metrics::Counts;
use crate::queue::{Popped, Queue};
use crate::table_metrics::Uncommitted;

/// Under backlog a transaction stays open this long, because each commit has a fixed cost.
const MAX_OPEN: Duration = Duration::from_millis(500);
/// How long to wait for a backlog's next chunk before committing without it.
const BACKLOG_WAIT: Duration = Duration::from_millis(60);
/// The size of each commit of a split transaction. Elapsed time would be a poor guide, because a
/// sink accepts messages long before it has delivered them.
const SPLIT_BYTES: usize = 2 << 20;
/// How often an idle pipeline commits. Brokers forget an idle transactional id, after a week by
/// default.
const HEARTBEAT: Duration = Duration::from_secs(300);

/// How a source transaction too large for memory is sent. Each timeout moves to the next mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LargeTxnMode {
    /// In one commit, with the usual time limit.
    Normal,
    /// In one commit, with the longest time limit that the sink can get.
    MaxTimeout,
    /// Over several commits.
    Split,
}

/// Why the writer ended, other than by an error.
pub enum Outcome {
    /// The queue was closed, and all that it held is committed.
    Drained,
    /// The large transaction with this id could not be committed within the time limit.
    TimedOut(String),
    /// The large transaction is committed, so the mode can return to [`LargeTxnMode::Normal`].
    LargeCommitted,
}

pub struct Writer<'a> {
    pub sink: &'a mut dyn Sink,
    pub metrics: &'a Metrics,
    pub stop: &'a Stop,
    pub large_txn_mode: LargeTxnMode,
    pub time_limit: Option<Duration>,
    /// The newest committed checkpoint.
    pub checkpoint: Option<Checkpoint>,
}

/// The sink's open transaction: whole source transactions that were sent and await their commit.
struct OpenTransaction {
    since: Instant,
    position: Arc<dyn Position>,
    counts: Counts,
    tables: Uncommitted,
    backlog: bool,
    /// The sink has said that it is ready to commit.
    is_ready: bool,
}

impl Writer<'_> {
    pub fn run(mut self, queue: &Queue) -> Result<Outcome> {
        let mut open: Option<OpenTransaction> = None;
        let messages_at_start = self.metrics.messages.get();
        loop {
            let wait = match &open {
                None => self.sink.idle_commit_after().unwrap_or(HEARTBEAT),
                Some(open) if open.backlog => BACKLOG_WAIT,
                Some(_) => Duration::ZERO,
            };
            match queue.pop(wait) {
                Popped::Chunk(Chunk {
                    spill: Some(spill),
                    messages,
                    position,
                    counts,
                    tables,
                    ..
                }) => {
                    self.commit_open(open.take())?;
                    tables.mark_pending();
                    let outcome = self.send_large(spill, messages, position, counts)?;
                    if !matches!(outcome, Some(Outcome::TimedOut(_))) {
                        tables.commit();
                    }
                    if let Some(outcome) = outcome {
                        return Ok(outcome);
                    }
                }
                Popped::Chunk(Chunk {
                    spill: None,
                    messages,
                    position,
                    mut counts,
                    mut tables,
                    backlog,
                }) => {
                    // A commit since the chunk was queued has cleared the marks of its tables.
                    tables.mark_pending();
                    self.send(&messages, false)?;
                    queue.recycle(messages);
                    let since = open.as_ref().map_or_else(Instant::now, |open| open.since);
                    let is_ready = open.as_ref().is_some_and(|open| open.is_ready);
                    if let Some(mut earlier) = open {
                        counts += earlier.counts;
                        earlier.tables.append(&mut tables);
                        tables = earlier.tables;
                    }
                    let is_due = (counts.messages > 0 && failpoint::on_records_sent())
                        || since.elapsed() >= MAX_OPEN;
                    open = Some(OpenTransaction {
                        since,
                        position,
                        counts,
                        tables,
                        backlog,
                        is_ready,
                    });
                    if is_due {
                        self.commit_open(open.take())?;
                    }
                }
                Popped::Empty => match open.take() {
                    Some(idle) if idle.is_ready => self.commit_open(Some(idle))?,
                    Some(idle) => {
                        self.sink.wait_until_ready()?;
                        open = Some(OpenTransaction { is_ready: true, backlog: false, ..idle });
                    }
                    None => self.commit_in_place(self.split(), Counts::default())?,
                },
                Popped::Closed => {
                    self.commit_open(open)?;
                    // Consumers see a commit shortly after it succeeds, and at the latest when the
                    // next commit has succeeded. One more commit therefore makes everything visible
                    // before this process exits.
                    if self.metrics.messages.get() > messages_at_start {
                        self.commit_in_place(self.split(), Counts::default())?;
                    }
                    return Ok(Outcome::Drained);
                }
            }
        }
    }

    /// Sends one source transaction in a commit of its own, so that a timeout aborts no other.
    fn send_large(
        &mut self,
        spill: SpillFile,
        end: MessageBuffer,
        position: Arc<dyn Position>,
        counts: Counts,
    ) -> Result<Option<Outcome>> {
        let id = spill.id.clone();
        let pieces = spill.into_pieces()?.chain([Ok(end)]);
        let committed = self.split().filter(|split| split.transaction == id);
        if committed.is_some() || self.large_txn_mode == LargeTxnMode::Split {
            let skip = committed.map_or(0, |split| split.messages);
            self.send_split(&id, skip, pieces)?;
            self.commit(position, None, counts)?;
            self.metrics.split_transactions.add(1);
        } else {
            let start = Instant::now();
            // The last fifth of the time limit is kept for the commit.
            let allowed = self.time_limit.map(|limit| limit.mul_f32(0.8));
            let overdue = move || allowed.is_some_and(|allowed| start.elapsed() > allowed);
            let sent = self.send_until(pieces, overdue);
            match sent.and_then(|()| self.commit(position, self.split(), counts)) {
                Err(error) if error.recovery() == Recovery::Retry && overdue() => {
                    return Ok(Some(Outcome::TimedOut(id)));
                }
                other => other?,
            }
        }
        Ok((self.large_txn_mode != LargeTxnMode::Normal).then_some(Outcome::LargeCommitted))
    }

    /// Sends `pieces`, and fails as soon as `overdue` returns true.
    fn send_until(
        &mut self,
        pieces: impl Iterator<Item = Result<MessageBuffer>>,
        overdue: impl Fn() -> bool,
    ) -> Result<()> {
        for piece in pieces {
            self.stop.check()?;
            if overdue() {
                return Err(Error::retry("the transaction's time is up"));
            }
            self.send(&piece?, true)?;
        }
        Ok(())
    }

    /// Sends all but the first `skip` messages, committing as it goes.
    fn send_split(
        &mut self,
        id: &str,
        skip: u64,
        pieces: impl Iterator<Item = Result<MessageBuffer>>,
    ) -> Result<()> {
        let mut seen = 0;
        let mut part = MessageBuffer::default();
        for piece in pieces {
            for message in piece?.messages() {
                if part.as_bytes().len() >= SPLIT_BYTES {
                    self.stop.check()?;
                    self.send(&std::mem::take(&mut part), true)?;
                    let split = Split { transaction: id.into(), messages: seen };
                    self.commit_in_place(Some(split), Counts::default())?;
                    failpoint::reach("within-split");
                }
                seen += 1;
                if seen > skip {
                    part.push(&message).header("waybill.split", Some(b"true"));
                }
            }
        }
        self.send(&part, true)
    }

    fn send(&mut self, messages: &MessageBuffer, is_large: bool) -> Result<()> {
        if let Some(first) = messages.messages().next() {
            self.metrics.health.sending(first.timestamp_millis, is_large);
        }
        self.sink.send(&mut messages.messages())
    }

    /// The partly committed transaction that the newest checkpoint records, if any.
    fn split(&self) -> Option<Split> {
        self.checkpoint.as_ref()?.split.clone()
    }

    fn commit_open(&mut self, open: Option<OpenTransaction>) -> Result<()> {
        let Some(open) = open else { return Ok(()) };
        self.commit(open.position, self.split(), open.counts)?;
        open.tables.commit();
        Ok(())
    }

    /// Commits with the checkpoint at `position`, and then confirms that position to the source.
    fn commit(
        &mut self,
        position: Arc<dyn Position>,
        split: Option<Split>,
        counts: Counts,
    ) -> Result<()> {
        if failpoint::is_planted("stale-checkpoint") && counts.messages > 0 {
            return self.commit_in_place(split, counts);
        }
        let batch = self.checkpoint.as_ref().map_or(1, |last| last.batch + 1);
        let mut commit = Commit::default();
        position.attach(&mut commit)?;
        self.store(
            Checkpoint::new(batch, position.to_json().map_err(serialization_error)?, split),
            commit,
            counts,
        )?;
        position.confirm();
        failpoint::reach("after-confirm");
        Ok(())
    }

    /// Commits without moving the source's position.
    fn commit_in_place(&mut self, split: Option<Split>, counts: Counts) -> Result<()> {
        let Some(last) = &self.checkpoint else { return Ok(()) };
        self.store(
            Checkpoint::new(last.batch + 1, last.source.clone(), split),
            Commit::default(),
            counts,
        )
    }

    fn store(&mut self, checkpoint: Checkpoint, mut commit: Commit, counts: Counts) -> Result<()> {
        commit.checkpoint = serde_json::to_vec(&checkpoint).map_err(serialization_error)?;
        commit.is_split = checkpoint.split.is_some();
        let start = Instant::now();
        self.metrics.health.committing();
        self.sink.commit(&commit)?;
        failpoint::reach("after-commit");
        self.checkpoint = Some(checkpoint);
        self.metrics.committed(counts, start.elapsed());
        Ok(())
    }
}

fn serialization_error(error: serde_json::Error) -> Error {
    Error::stop(format!("the checkpoint cannot be written as JSON: {error}"))
}
