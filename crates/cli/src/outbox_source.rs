//! Any database, with the rows of its outbox table as messages.

use serde_json::value::RawValue;
use waybill_core::{Batch, Flow, Lease, Result, Resume, Source, StateReader, Stop};
use waybill_format::OutboxTable;

pub struct WithOutbox(pub Box<dyn Source>, pub OutboxTable);

impl Source for WithOutbox {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.0.lease(stop)
    }

    fn restore_state(&mut self, state_entries: StateReader<'_>) -> Result<()> {
        self.0.restore_state(state_entries)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        self.0.open(resume)
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        let flow = self.0.read(batch);
        self.1.convert(batch);
        flow
    }

    fn close(&mut self) {
        self.0.close();
    }
}
