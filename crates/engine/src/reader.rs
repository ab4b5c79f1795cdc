//! The reader thread: from the source, through the graph, into the spool.

use std::time::{Duration, Instant};

use waybill_core::{
    Batch, Entry, Error, Flow, Op, ReadProgress, Record, Recovery, Result, Source, Stop,
};

use crate::graph::{Fate, Item};
use crate::outlet::Outlets;
use crate::{Graph, OnBadRecord, OnRefusal, Pulse};

/// One batch can take minutes, if each of its records needs a new topic or schema.
const SLOW_BATCH: Duration = Duration::from_secs(1);
const ENTRIES_BETWEEN_CLOCKS: usize = 16;

pub struct Reader<'a> {
    pub source: &'a mut dyn Source,
    pub graph: &'a mut Graph,
    pub outlets: Outlets<'a>,
    pub on_bad_record: OnBadRecord,
    pub on_progress: &'a mut dyn FnMut(&ReadProgress),
    pub stop: &'a Stop,
    pub pulse: &'a Pulse,
}

/// What became of a source transaction so far.
#[derive(PartialEq, Eq)]
enum Verdict {
    Accepted,
    /// Its sender has been told why.
    Refused,
}

impl Reader<'_> {
    /// Reads until the source has finished. However it ends, what is whole goes to the writer.
    pub fn run(mut self) -> Result<()> {
        let read = self.read();
        read.and(self.outlets.spool.release(false))
    }

    fn read(&mut self) -> Result<()> {
        let mut batch = Batch::default();
        loop {
            self.stop.check()?;
            batch.clear();
            let flow = self.source.read(&mut batch);
            if let Some(progress) = &batch.progress {
                (self.on_progress)(progress);
            }
            self.spool(&batch)?;
            match flow.inspect(|_| self.pulse.read())? {
                Flow::Finished => return Ok(()),
                flow => self.outlets.spool.release(flow == Flow::Backlog)?,
            }
        }
    }

    fn spool(&mut self, batch: &Batch) -> Result<()> {
        let mut arrivals = self.graph.carry(batch, self.stop)?.into_iter().peekable();
        let (mut verdict, start) = (Verdict::Accepted, Instant::now());
        for (index, entry) in batch.entries.iter().enumerate() {
            if (index + 1).is_multiple_of(ENTRIES_BETWEEN_CLOCKS) && start.elapsed() > SLOW_BATCH {
                self.pulse.read();
                self.stop.check()?;
            }
            while let Some((item, fate)) = arrivals.next_if(|(item, _)| item.entry == index) {
                if verdict == Verdict::Accepted {
                    verdict = self.settle(item, fate, batch)?;
                }
            }
            match entry {
                Entry::Record(Record::Change(change)) => {
                    self.outlets.spool.open.truncates += u64::from(change.op == Op::Truncate)
                }
                Entry::Record(_) => {}
                Entry::Commit(position) => {
                    if std::mem::replace(&mut verdict, Verdict::Accepted) == Verdict::Refused {
                        self.outlets.discard_transaction();
                    }
                    self.outlets.end_transaction();
                    self.outlets.spool.commit(position.clone())?;
                }
            }
        }
        Ok(())
    }

    fn settle<'b>(&mut self, item: Item<'b>, fate: Fate, batch: &'b Batch) -> Result<Verdict> {
        let is_truncate =
            matches!(&*item.record, Record::Change(change) if change.op == Op::Truncate);
        match fate {
            Fate::Delivered => self.outlets.spool.open.messages += 1,
            Fate::Skipped => self.outlets.spool.open.skipped += u64::from(!is_truncate),
            Fate::Failed(error) => return self.reject(&item, error, batch),
            Fate::Outlet(index) => {
                match self.outlets.write(index, &item.record, &batch.values, None) {
                    Ok(0) => return self.settle(item, Fate::Skipped, batch),
                    Ok(_) => {}
                    Err(error) => return self.fall_back(index, item, error, batch),
                }
            }
        }
        Ok(Verdict::Accepted)
    }

    fn fall_back<'b>(
        &mut self,
        outlet: usize,
        item: Item<'b>,
        error: Error,
        batch: &'b Batch,
    ) -> Result<Verdict> {
        let is_refusal =
            error.recovery() == Recovery::RejectRecord && !matches!(*item.record, Record::Bad(_));
        match self.outlets.list[outlet].on_refusal {
            OnRefusal::Drop if is_refusal => {
                tracing::warn!("{} is dropped: {error}", *item.record);
                self.settle(item, Fate::Skipped, batch)
            }
            OnRefusal::Fallback(target) if is_refusal => {
                tracing::warn!("{} goes to the fallback sink: {error}", *item.record);
                for (item, fate) in self.graph.divert(item, target, batch, self.stop)? {
                    if self.settle(item, fate, batch)? == Verdict::Refused {
                        return Ok(Verdict::Refused);
                    }
                }
                Ok(Verdict::Accepted)
            }
            _ => self.reject(&item, error, batch),
        }
    }

    fn reject(&mut self, item: &Item<'_>, error: Error, batch: &Batch) -> Result<Verdict> {
        let mut rest = batch.entries[item.entry..].iter();
        let Some(Entry::Record(record)) = rest.next() else { return Err(error) };
        let end =
            rest.find_map(
                |entry| if let Entry::Commit(position) = entry { Some(position) } else { None },
            );
        if matches!(error.recovery(), Recovery::RejectRecord | Recovery::Mismatch)
            && end.is_some_and(|position| position.refuse(&error.problem))
        {
            tracing::warn!("{record} is refused: {error}");
            return Ok(Verdict::Refused);
        }
        let rejection = error.into_rejection()?;
        let reason = rejection.problem();
        if self.on_bad_record == OnBadRecord::Halt && !record.is_untrusted() {
            let fix = reason.fix.as_ref().map_or(String::new(), |fix| format!("{fix}; or "));
            let fix = format!("{fix}set `on_bad_record: dead-letter` to go on without it");
            let halt = Error::from(reason.clone()).context(format!("{record} cannot be sent"));
            return Err(halt.fix(fix));
        }
        tracing::warn!("{record} becomes a dead letter: {reason}");
        self.outlets
            .write(self.graph.rejects, record, &batch.values, Some(&rejection))
            .map_err(|error| error.context("a dead letter"))?;
        self.outlets.spool.open.dead_letters += 1;
        Ok(Verdict::Accepted)
    }
}
