//! The reader thread: from the source, through steps and encoder, into the spool.

use waybill_core::{
    Batch, Encoder, Entry, Error, Flow, Gate, Op, OutboxMark, ReadProgress, Record, Recovery,
    Result, Source, Step, Stop, Values,
};

use crate::OnBadRecord;
use crate::spool::Spool;

pub struct Reader<'a> {
    pub source: &'a mut dyn Source,
    pub steps: &'a mut [Box<dyn Step>],
    pub encoder: &'a mut dyn Encoder,
    pub gate: Option<Box<dyn Gate>>,
    pub on_bad_record: OnBadRecord,
    pub on_progress: &'a mut dyn FnMut(&ReadProgress),
    pub spool: Spool<'a>,
}

impl Reader<'_> {
    /// Reads until the source has finished. However it ends, what is whole goes to the writer.
    pub fn run(mut self, stop: &Stop) -> Result<()> {
        let read = self.read(stop);
        read.and(self.spool.release(false))
    }

    fn read(&mut self, stop: &Stop) -> Result<()> {
        let (mut batch, mut stepped) = (Batch::default(), Batch::default());
        loop {
            stop.check()?;
            batch.clear();
            let flow = self.source.read(&mut batch);
            if let Some(progress) = &batch.progress {
                (self.on_progress)(progress);
            }
            for step in self.steps.iter_mut() {
                stepped.clear();
                step.apply(&batch, &mut stepped)?;
                std::mem::swap(&mut batch, &mut stepped);
            }
            self.encode(&batch)?;
            match flow? {
                Flow::Finished => return Ok(()),
                flow => self.spool.release(flow == Flow::Backlog)?,
            }
        }
    }

    fn encode(&mut self, batch: &Batch) -> Result<()> {
        for entry in &batch.entries {
            match entry {
                Entry::Record(record) => self.encode_record(record, &batch.values)?,
                Entry::Commit(position) => {
                    if self.spool.open.messages > 0 {
                        let count = self.spool.open.messages;
                        self.encoder.end_transaction(count, &mut self.spool.outbox);
                    }
                    self.spool.commit(position.clone())?;
                }
            }
        }
        Ok(())
    }

    fn encode_record(&mut self, record: &Record, values: &Values) -> Result<()> {
        let start = self.spool.outbox.mark();
        let earlier = self.spool.open.messages;
        let encoded = self.encoder.encode(record, values, earlier, &mut self.spool.outbox);
        let count = match encoded.and_then(|()| self.admit(start)) {
            Err(error) if error.recovery == Recovery::RejectRecord => {
                self.spool.outbox.rewind(start);
                self.reject(record, values, error)?;
                self.admit(start).map_err(|error| error.context("a dead letter"))?
            }
            other => other?,
        };
        self.spool.open.messages += count;
        match record {
            Record::Change(change) if change.op == Op::Truncate => self.spool.open.truncates += 1,
            _ => self.spool.open.skipped += u64::from(count == 0),
        }
        let transaction = record.transaction().map_or("", |transaction| &transaction.id);
        if count == 0 { Ok(()) } else { self.spool.spill_if_large(start, transaction) }
    }

    /// Checks and counts the messages from `start`.
    fn admit(&mut self, start: OutboxMark) -> Result<u64> {
        let mut count = 0;
        for message in self.spool.outbox.messages_from(start) {
            if let Some(gate) = &mut self.gate {
                gate.admit(&message)?;
            }
            count += 1;
        }
        // A length that overflowed its field reads as the end of the outbox.
        if self.spool.outbox.mark().offset() - start.offset() >= u32::MAX as usize {
            return Err(Error::bad_record("it takes more than 4 GiB").fix("exclude the column"));
        }
        Ok(count)
    }

    fn reject(&mut self, record: &Record, values: &Values, reason: Error) -> Result<()> {
        if self.on_bad_record == OnBadRecord::Halt {
            let fix =
                reason.problem.fix.as_ref().map_or(String::new(), |fix| format!("{fix}; or "));
            let fix = format!("{fix}set `on_bad_record: dead-letter` to go on without it");
            return Err(Error { recovery: Recovery::Stop, ..reason }
                .context(format!("{record} cannot be sent"))
                .fix(fix));
        }
        tracing::warn!("{record} becomes a dead letter: {reason}");
        let earlier = self.spool.open.messages;
        self.encoder.dead_letter(record, values, &reason, earlier, &mut self.spool.outbox);
        self.spool.open.dead_letters += 1;
        Ok(())
    }
}
