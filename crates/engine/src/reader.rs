//! The reader thread: from the source, through the graph, into the spool.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use waybill_core::{
    Batch, Entry, Error, Flow, Op, ReadProgress, Record, Recovery, RepairStep, Result, Source, Stop,
};

use crate::graph::{Disposition, Item};
use crate::output::Outputs;
use crate::spool::Spool;
use crate::{Graph, Health, OnBadRecord, OnReject};

/// A batch that takes longer than this reports progress and checks for a stop as it goes. One batch
/// can take minutes, if each of its records needs a new topic or schema.
const SLOW_BATCH: Duration = Duration::from_secs(1);
const ENTRIES_PER_CLOCK_CHECK: usize = 16;

pub struct Reader<'a> {
    pub source: &'a mut dyn Source,
    pub graph: &'a mut Graph,
    pub outputs: Outputs<'a>,
    pub on_bad_record: OnBadRecord,
    pub on_progress: &'a mut dyn FnMut(&ReadProgress),
    pub stop: &'a Stop,
    pub health: &'a Health,
}

/// Whether the open source transaction is still to be delivered.
#[derive(PartialEq, Eq)]
enum Verdict {
    Accepted,
    /// The transaction is dropped, and the client that sent it has been given the reason.
    Refused,
}

impl Reader<'_> {
    /// Reads until the source has finished. Complete transactions go to the writer even after an
    /// error.
    pub fn run(mut self) -> Result<()> {
        let read = self.read();
        read.and(self.outputs.spool.release(false))
    }

    fn read(&mut self) -> Result<()> {
        let mut batch = Batch::default();
        let has_heartbeats = self.outputs.has_heartbeats();
        // The position after the last transaction, unless another transaction has begun.
        let mut idle_at = None;
        loop {
            self.stop.check()?;
            batch.clear();
            let flow = self.source.read(&mut batch);
            if let Some(progress) = &batch.progress {
                (self.on_progress)(progress);
            }
            let backlog = matches!(flow, Ok(Flow::Backlog));
            self.spool(&batch, backlog)?;
            let flow = flow?;
            self.health.read();
            if has_heartbeats {
                match batch.entries.last() {
                    Some(Entry::Commit(position)) => idle_at = Some(position.clone()),
                    Some(Entry::Record(_)) => idle_at = None,
                    None => {}
                }
                if let Some(position) = &idle_at
                    && self.outputs.write_heartbeats()?
                {
                    self.outputs.spool.commit(position.clone(), backlog)?;
                }
            }
            if flow == Flow::Finished {
                return Ok(());
            }
            self.outputs.spool.release(backlog)?;
        }
    }

    /// Routes `batch` through the graph, and writes the results to the spool in source order.
    fn spool(&mut self, batch: &Batch, backlog: bool) -> Result<()> {
        match &batch.repair {
            Some(RepairStep::Watch(watch)) => self.outputs.watch = Arc::downgrade(watch),
            Some(RepairStep::Delete(deletes, watch)) => {
                self.outputs.write_deletes(deletes, watch)?
            }
            Some(RepairStep::Rows(_)) | None => {}
        }
        let mut arrivals = self.graph.route(batch, self.stop)?.into_iter().peekable();
        let mut verdict = Verdict::Accepted;
        let start = Instant::now();
        for (index, entry) in batch.entries.iter().enumerate() {
            if (index + 1).is_multiple_of(ENTRIES_PER_CLOCK_CHECK) && start.elapsed() > SLOW_BATCH {
                self.health.read();
                self.stop.check()?;
            }
            let before = self.outputs.spool.open;
            while let Some((item, disposition)) = arrivals.next_if(|(item, _)| item.entry == index)
            {
                if verdict == Verdict::Accepted {
                    verdict = self.dispatch(item, disposition, batch)?;
                }
            }
            match entry {
                Entry::Record(record) => {
                    let Spool { open, tables, .. } = &mut self.outputs.spool;
                    open.truncates +=
                        u64::from(matches!(record, Record::Change(it) if it.op == Op::Truncate));
                    tables.count(record, &before, open);
                }
                Entry::Commit(position) => {
                    if verdict == Verdict::Refused {
                        self.outputs.discard_transaction();
                        verdict = Verdict::Accepted;
                    }
                    self.outputs.end_transaction()?;
                    self.outputs.spool.commit(position.clone(), backlog)?;
                }
            }
        }
        Ok(())
    }

    /// Writes `item` to its output, or accounts for it if it reached none.
    fn dispatch<'b>(
        &mut self,
        item: Item<'b>,
        disposition: Disposition,
        batch: &'b Batch,
    ) -> Result<Verdict> {
        let is_truncate =
            matches!(&*item.record, Record::Change(change) if change.op == Op::Truncate);
        match disposition {
            Disposition::Delivered => self.outputs.spool.open.messages += 1,
            Disposition::Skipped => self.outputs.spool.open.skipped += u64::from(!is_truncate),
            Disposition::Failed(error) => return self.reject(&item, error, batch),
            Disposition::Output(index) => {
                match self.outputs.write(index, &item.record, &batch.values, None) {
                    Ok(0) => return self.dispatch(item, Disposition::Skipped, batch),
                    Ok(_) => {}
                    Err(error) => return self.fall_back(index, item, error, batch),
                }
            }
        }
        Ok(Verdict::Accepted)
    }

    /// Applies an output's [`OnReject`] to an item that the output failed on.
    fn fall_back<'b>(
        &mut self,
        output: usize,
        item: Item<'b>,
        error: Error,
        batch: &'b Batch,
    ) -> Result<Verdict> {
        if let Some(RepairStep::Rows(rows)) = &batch.repair {
            rows.rejected.fetch_add(1, Ordering::Relaxed);
        }
        let is_rejection =
            error.recovery() == Recovery::RejectRecord && !matches!(*item.record, Record::Bad(_));
        match self.outputs.list[output].on_reject {
            OnReject::Drop if is_rejection => {
                tracing::warn!("{} is dropped: {error}", *item.record);
                self.dispatch(item, Disposition::Skipped, batch)
            }
            OnReject::Fallback(target) if is_rejection => {
                tracing::warn!("{} goes to the fallback sink: {error}", *item.record);
                for (item, disposition) in self.graph.route_from(item, target, batch, self.stop)? {
                    if self.dispatch(item, disposition, batch)? == Verdict::Refused {
                        return Ok(Verdict::Refused);
                    }
                }
                Ok(Verdict::Accepted)
            }
            _ => self.reject(&item, error, batch),
        }
    }

    /// Handles a failed item: refuses its transaction if a client is waiting, and otherwise halts
    /// or writes a dead letter.
    fn reject(&mut self, item: &Item<'_>, error: Error, batch: &Batch) -> Result<Verdict> {
        let mut rest = batch.entries[item.entry..].iter();
        let Some(Entry::Record(record)) = rest.next() else { return Err(error) };
        let end = rest.find_map(|entry| match entry {
            Entry::Commit(position) => Some(position),
            Entry::Record(_) => None,
        });
        if matches!(error.recovery(), Recovery::RejectRecord | Recovery::Mismatch)
            && end.is_some_and(|position| position.refuse(&error.diagnostic))
        {
            tracing::warn!("{record} is refused: {error}");
            return Ok(Verdict::Refused);
        }
        let rejection = error.into_rejection()?;
        let reason = rejection.diagnostic();
        if self.on_bad_record == OnBadRecord::Halt && !record.is_untrusted() {
            let fix = reason.fix.as_ref().map_or(String::new(), |fix| format!("{fix}; or "));
            let fix = format!("{fix}set `on_bad_record: dead-letter` to go on without it");
            let halt = Error::from(reason.clone()).context(format!("{record} cannot be sent"));
            return Err(halt.fix(fix));
        }
        tracing::warn!("{record} becomes a dead letter: {reason}");
        self.outputs
            .write(self.graph.rejects, record, &batch.values, Some(&rejection))
            .map_err(|error| error.context("a dead letter"))?;
        self.outputs.spool.open.dead_letters += 1;
        Ok(Verdict::Accepted)
    }
}
