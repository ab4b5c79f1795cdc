//! A database source whose outbox table's rows become messages.

use serde_json::value::RawValue;
use waybill_core::{Batch, Flow, Lease, Result, Resume, Source, StateReader, Stop};
use waybill_format::OutboxTable;

pub struct WithOutbox {
    pub source: Box<dyn Source>,
    pub outbox: OutboxTable,
}

impl Source for WithOutbox {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.source.lease(stop)
    }

    fn restore_state(&mut self, state_entries: StateReader<'_>) -> Result<()> {
        self.source.restore_state(state_entries)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        self.source.open(resume)
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        let flow = self.source.read(batch);
        self.outbox.convert(batch);
        flow
    }

    fn close(&mut self) {
        self.source.close();
    }
}
