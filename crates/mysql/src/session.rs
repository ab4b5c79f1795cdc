//! One run of the source, from a checkpoint to the next error: snapshot and stream in turn.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use waybill_core::{Batch, Flow, Result, Transaction};

use crate::binlog::{Binlog, Committed, Replay, unreadable};
use crate::changes::{Decoder, Underway};
use crate::checkpoint::{CommitAcks, MysqlPosition, SourceCheckpoint};
use crate::gtid::Gtids;
use crate::snapshot::{Snapshot, consistent_snapshot};
use crate::{Settings, Url, server};

/// How often the checkpoint follows the log while there is nothing to deliver.
const IDLE_CHECKPOINT: Duration = Duration::from_secs(1);
/// A pipeline learns that it is fenced only by committing, so it does that even if the log is still.
const STILL_CHECKPOINT: Duration = Duration::from_secs(5);
/// Each try may hold the application's commits back for a second.
const SNAPSHOT_RETRY: Duration = Duration::from_secs(10);

pub struct Start {
    pub settings: Arc<Settings>,
    pub url: Url,
    pub decoder: Decoder,
    pub stored: SourceCheckpoint,
    pub acks: CommitAcks,
    pub snapshot: Option<Snapshot>,
    pub finish_at: Option<Gtids>,
}

pub struct Session {
    settings: Arc<Settings>,
    url: Url,
    decoder: Decoder,
    stored: SourceCheckpoint,
    acks: Arc<CommitAcks>,
    snapshot: Option<Snapshot>,
    next_snapshot_try: Instant,
    /// Open during a snapshot too, since the server does not purge a file that is being read.
    binlog: Option<Binlog>,
    underway: Option<(Replay, Underway)>,
    has_read_from_oldest: bool,
    has_streamed: bool,
    /// The end of the log at the start, until it is reached.
    backlog_end: Option<Gtids>,
    finish_at: Option<Gtids>,
    last_mark: Option<Instant>,
    has_moved: bool,
}

impl Session {
    pub fn new(
        Start { settings, url, decoder, stored, acks, snapshot, finish_at }: Start,
    ) -> Result<Self> {
        let mut session = Self {
            settings,
            url,
            decoder,
            stored,
            acks: Arc::new(acks),
            snapshot,
            next_snapshot_try: Instant::now(),
            binlog: None,
            underway: None,
            has_read_from_oldest: false,
            has_streamed: false,
            backlog_end: None,
            finish_at,
            last_mark: None,
            has_moved: false,
        };
        session.open_binlog(session.stored.prepared_since.as_deref().cloned())?;
        Ok(session)
    }

    /// From the checkpoint; or from `earlier`, as far as the log goes back.
    fn open_binlog(&mut self, earlier: Option<Gtids>) -> Result<()> {
        let (Some(delivered), control) = (&self.stored.gtids, &mut self.decoder.control) else {
            return Ok(());
        };
        server::check_continues(control, delivered)?;
        let mut from = delivered.clone();
        if let Some(earlier) = earlier {
            let oldest = server::purged(control)?;
            self.has_read_from_oldest = oldest.covers(&earlier) || !earlier.covers(&oldest);
            from = if self.has_read_from_oldest { oldest } else { earlier };
        }
        self.backlog_end = Some(server::executed(control)?);
        self.binlog =
            Some(Binlog::open(&self.settings, &self.url, from, delivered, control.stop())?);
        Ok(())
    }

    pub fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        // Were the first position lost, the next start would choose a later one.
        if !self.acks.has_committed.load(Ordering::Relaxed) {
            match self.last_mark {
                Some(_) => self.decoder.control.stop().sleep(Duration::from_millis(1))?,
                None => self.mark(batch),
            }
            return Ok(Flow::Live);
        }
        let is_pending = !self.stored.mysql.snapshot.is_empty();
        if self.underway.is_some() {
            return self.stream(batch);
        } else if is_pending && self.snapshot.is_none() && Instant::now() >= self.next_snapshot_try
        {
            self.open_snapshot()?;
        }
        if let Some(snapshot) =
            self.snapshot.as_mut().filter(|snapshot| self.stored.covers(&snapshot.gtids))
        {
            let is_complete = snapshot.read(batch, &mut self.stored, &mut self.decoder)?;
            self.snapshot.take_if(|_| is_complete);
            self.mark(batch);
            return Ok(if is_complete { Flow::Live } else { Flow::Backlog });
        }
        if !is_pending
            && (self.binlog.is_none()
                || self.finish_at.as_ref().is_some_and(|end| self.stored.covers(end)))
        {
            self.mark(batch);
            return Ok(Flow::Finished);
        }
        self.stream(batch)
    }

    fn open_snapshot(&mut self) -> Result<()> {
        let (control, delivered) = (&mut self.decoder.control, self.stored.gtids.as_ref());
        let opened =
            Snapshot::open(&self.url, &self.stored.mysql.snapshot, delivered.is_some(), control)?;
        if opened.is_none() {
            tracing::warn!("{}", consistent_snapshot::too_busy());
            self.next_snapshot_try = Instant::now() + SNAPSHOT_RETRY;
        }
        // A transaction is sent a moment before its rows show.
        self.snapshot = opened
            .filter(|snapshot| delivered.is_none_or(|delivered| snapshot.gtids.covers(delivered)));
        Ok(())
    }

    fn mark(&mut self, batch: &mut Batch) {
        batch.commit(Arc::new(MysqlPosition(self.stored.clone(), self.acks.clone())));
        (self.last_mark, self.has_moved) = (Some(Instant::now()), false);
    }

    /// Reads the log, no further than the position of a snapshot that is waiting for it.
    fn stream(&mut self, batch: &mut Batch) -> Result<Flow> {
        if !std::mem::replace(&mut self.has_streamed, true) {
            tracing::info!(
                "streaming from the binary log after `{}`",
                self.stored.gtids.clone().unwrap_or_default()
            );
        }
        let mut may_wait = true;
        while let Some(binlog) = &mut self.binlog {
            if let Some((events, underway)) = &mut self.underway {
                if !self.decoder.decode(events, underway, &mut self.stored, batch)? {
                    return Ok(Flow::Backlog);
                } else if self.end_transaction(batch) {
                    break;
                }
                may_wait = false;
            } else if let Some(committed) = binlog.next()? {
                self.begin_transaction(committed)?;
            } else if std::mem::take(&mut may_wait) {
                binlog.fill()?;
            } else {
                self.stored.place = Some(binlog.place.clone());
                break;
            }
        }
        let interval = if self.has_moved { IDLE_CHECKPOINT } else { STILL_CHECKPOINT };
        if self.last_mark.is_some_and(|last| last.elapsed() > interval) {
            self.mark(batch);
        }
        self.backlog_end.take_if(|end| self.stored.covers(end));
        Ok(if self.backlog_end.is_some() { Flow::Backlog } else { Flow::Live })
    }

    fn begin_transaction(
        &mut self,
        Committed { gtid, time, server_id, thread, events }: Committed,
    ) -> Result<()> {
        let Some(events) = events else {
            if self.has_read_from_oldest {
                return Err(unreadable(
                    &gtid,
                    "commits an XA transaction whose rows are no longer in the log",
                ));
            }
            tracing::info!(
                "transaction {gtid} commits an XA transaction that was prepared earlier; searching the log for its rows"
            );
            return self.open_binlog(Some(Gtids::default()));
        };
        let Some(Binlog { place, .. }) = &self.binlog else { return Ok(()) };
        let file_number: u64 = place
            .file
            .rsplit('.')
            .next()
            .and_then(|digits| digits.parse().ok())
            .unwrap_or_default();
        let id = gtid.to_string();
        let transaction = Arc::new(Transaction {
            label: Some(id.clone()),
            id,
            number: gtid.number,
            log_position: file_number << 32 | place.offset,
            time,
            binlog: Some(waybill_core::Binlog { file: place.file.clone(), server_id, thread }),
            ..Transaction::default()
        });
        self.underway = Some((
            events.replay(),
            Underway { gtid, transaction, changes: 0, shapes: Default::default() },
        ));
        Ok(())
    }

    /// Returns whether the stream is to pause here.
    fn end_transaction(&mut self, batch: &mut Batch) -> bool {
        let Some(((_, underway), binlog)) = self.underway.take().zip(self.binlog.as_ref()) else {
            return true;
        };
        self.stored.gtids.get_or_insert_default().add(&underway.gtid);
        (self.stored.prepared_since, self.stored.place) =
            (binlog.groups.prepared_since(), Some(binlog.place.clone()));
        self.has_moved = true;
        if underway.changes > 0 {
            self.mark(batch);
        }
        let ends = self.snapshot.iter().map(|snapshot| &snapshot.gtids).chain(&self.finish_at);
        ends.into_iter().any(|end| self.stored.covers(end))
    }
}
