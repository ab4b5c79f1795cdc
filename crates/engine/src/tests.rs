//! The engine with a source that is no database, and a step. The guarantees are tested against
//! real servers, in `cli`.

use std::sync::{Arc, Mutex};

use serde_json::value::RawValue;
use waybill_core::{
    Batch, Encoder, Entry, Error, Flow, Lease, Message, Opened, Outbox, Position, Record, Result,
    Resume, Sink, Source, Step, Stop, Values,
};

use crate::{Metrics, Pipeline, Policy};

const TRANSACTIONS: u8 = 50;

struct Count(u8);

impl Position for Count {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&self.0)
    }

    fn confirm(self: Arc<Self>) {}
}

/// Each transaction is the messages `[n, 0]` and `[n, 1]`, in separate batches. Every so often the
/// connection breaks between them.
#[derive(Default)]
struct Counter {
    next: u8,
    is_within: bool,
    reads: usize,
}

impl Source for Counter {
    fn lease(&mut self, _: &Stop) -> Result<Lease> {
        Ok(Lease::Held)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        self.is_within = false;
        self.next = if let Resume::From(json) = resume { json.get().parse().unwrap() } else { 0 };
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        self.reads += 1;
        if self.next == TRANSACTIONS {
            return Ok(Flow::Finished);
        } else if self.reads.is_multiple_of(40) {
            return Err(Error::retry("broken"));
        }
        let value = Some(vec![self.next, self.is_within.into()]);
        batch.entries.push(Entry::Record(Record::Message(Message { value, ..Message::default() })));
        self.is_within = !self.is_within;
        if !self.is_within {
            self.next += 1;
            batch.commit(Arc::new(Count(self.next)));
        }
        Ok(Flow::Live)
    }

    fn close(&mut self) {}
}

struct KeepEven;

impl Step for KeepEven {
    fn apply(&mut self, input: &Batch, output: &mut Batch) -> Result<()> {
        let is_odd = |entry: &Entry| matches!(entry, Entry::Record(Record::Message(m)) if m.value.as_ref().unwrap()[0] % 2 == 1);
        output.entries.extend(input.entries.iter().filter(|entry| !is_odd(entry)).cloned());
        Ok(())
    }
}

struct AsItIs;

impl Encoder for AsItIs {
    fn encode(&mut self, record: &Record, _: &Values, _: u64, outbox: &mut Outbox) -> Result<()> {
        let Record::Message(message) = record else { unreachable!() };
        let mut draft = outbox.begin("topic", 0);
        draft.field(None);
        draft.field(message.value.as_deref());
        Ok(())
    }

    fn dead_letter(&mut self, _: &Record, _: &Values, _: &Error, _: u64, _: &mut Outbox) {
        unreachable!()
    }

    fn end_transaction(&mut self, count: u64, _: &mut Outbox) {
        assert_eq!(count, 2);
    }
}

/// Its first two commits report failure: the first truthfully, and the second not.
#[derive(Default)]
struct Doubtful {
    committed: Arc<Mutex<Vec<Vec<u8>>>>,
    checkpoint: Option<Vec<u8>>,
    open: Vec<Vec<u8>>,
    commits: usize,
}

impl Sink for Doubtful {
    fn open(&mut self, _: &Stop, _: bool) -> Result<Opened> {
        let checkpoint = self.checkpoint.clone().map_or(Resume::Fresh, Resume::From);
        Ok(Opened { checkpoint, gate: None, time_limit: None })
    }

    fn send(&mut self, messages: &Outbox) -> Result<()> {
        self.open.extend(messages.messages().map(|message| message.value.unwrap().to_vec()));
        Ok(())
    }

    fn commit(&mut self, checkpoint: &[u8]) -> Result<()> {
        assert!(self.open.len().is_multiple_of(2), "a commit cuts a transaction in two");
        self.commits += 1;
        if self.commits > 1 {
            self.committed.lock().unwrap().append(&mut self.open);
            self.checkpoint = Some(checkpoint.into());
        }
        if self.commits <= 2 { Err(Error::retry("unknown")) } else { Ok(()) }
    }

    fn close(&mut self) {
        self.open.clear();
    }
}

#[test]
fn messages_pass_a_step_whole_and_once_through_failures_on_both_sides() {
    let sink = Doubtful::default();
    let committed = sink.committed.clone();
    let pipeline = Pipeline {
        source: Box::new(Counter::default()),
        steps: vec![Box::new(KeepEven)],
        encoder: Box::new(AsItIs),
        sink: Box::new(sink),
        policy: Policy::default(),
        on_progress: Box::new(|_| {}),
    };
    pipeline.run(&Stop::default(), &Metrics::default()).unwrap();
    let expected: Vec<_> = (0..TRANSACTIONS).step_by(2).flat_map(|n| [[n, 0], [n, 1]]).collect();
    assert_eq!(*committed.lock().unwrap(), expected);
}
