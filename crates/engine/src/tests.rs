//! Tests of the engine with an in-memory source, step and sink. The guarantees are tested against
//! real servers, in `cli`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::value::RawValue;
use waybill_core::{
    Batch, Commit, Encoder, Entry, Error, Flow, Lease, Message, MessageBuffer, MessageRef,
    MessageValidator, Opened, Position, Record, Rejection, Result, Resume, Sink, Source, Step,
    Stop, Values,
};

use crate::{
    Condition, Graph, Merged, Metrics, OnReject, Output, Phase, Pipeline, Policy, Target, Vertex,
};

const TRANSACTIONS: u8 = 50;

struct CountPosition(u8);

impl Position for CountPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&self.0)
    }

    fn confirm(self: Arc<Self>) {}
}

/// Each transaction is the messages `[n, 0]` and `[n, 1]`, in separate batches. Every so often the
/// connection breaks between them.
#[derive(Default)]
struct CountingSource {
    name: u8,
    next: u8,
    in_transaction: bool,
    reads: usize,
}

impl Source for CountingSource {
    fn lease(&mut self, _: &Stop) -> Result<Lease> {
        Ok(Lease::Held)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        self.in_transaction = false;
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
        let value = Some(vec![self.next, self.in_transaction.into(), self.name]);
        batch.entries.push(Entry::Record(Record::Message(Message { value, ..Message::default() })));
        self.in_transaction = !self.in_transaction;
        if !self.in_transaction {
            self.next += 1;
            batch.commit(Arc::new(CountPosition(self.next)));
        }
        Ok(Flow::Live)
    }

    fn close(&mut self) {}
}

struct KeepEven;

impl Step for KeepEven {
    fn apply(&mut self, messages: &[&Message], _: &Stop) -> Result<Vec<Result<Vec<Message>>>> {
        let is_even = |message: &Message| message.value.as_ref().unwrap()[0].is_multiple_of(2);
        Ok(messages
            .iter()
            .map(|&message| Ok(Vec::from_iter(Some(message.clone()).filter(is_even))))
            .collect())
    }
}

struct PassThrough;

impl Encoder for PassThrough {
    fn encode(
        &mut self,
        record: &Record,
        _: &Values,
        _: u64,
        buffer: &mut MessageBuffer,
    ) -> Result<()> {
        let Record::Message(message) = record else { unreachable!() };
        let mut builder = buffer.begin("topic", 0);
        builder.field(None);
        builder.field(message.value.as_deref());
        Ok(())
    }

    fn dead_letter(
        &mut self,
        _: &Record,
        _: &Values,
        _: &Rejection,
        _: u64,
        _: &mut MessageBuffer,
    ) {
        unreachable!()
    }

    fn end_transaction(&mut self, count: u64, _: &mut MessageBuffer) -> Result<u64> {
        assert_eq!(count, 2);
        Ok(0)
    }
}

/// A sink whose first two commits return errors. The first really fails; the second takes effect.
#[derive(Default)]
struct FlakySink {
    committed: Arc<Mutex<Vec<Vec<u8>>>>,
    checkpoint: Option<Vec<u8>>,
    open: Vec<Vec<u8>>,
    commits: usize,
    validator: Option<Box<dyn MessageValidator>>,
}

impl Sink for FlakySink {
    fn open(&mut self, _: &Stop, _: bool) -> Result<Opened> {
        let checkpoint = self.checkpoint.clone().map_or(Resume::Fresh, Resume::From);
        Ok(Opened { checkpoint, validator: self.validator.take(), time_limit: None })
    }

    fn send(&mut self, messages: &mut dyn Iterator<Item = MessageRef<'_>>) -> Result<()> {
        self.open.extend(messages.map(|message| message.value.unwrap().to_vec()));
        Ok(())
    }

    fn commit(&mut self, commit: &Commit) -> Result<()> {
        assert!(self.open.len().is_multiple_of(2), "a commit cuts a transaction in two");
        self.commits += 1;
        if self.commits > 1 {
            self.committed.lock().unwrap().append(&mut self.open);
            self.checkpoint = Some(commit.checkpoint.clone());
        }
        if self.commits <= 2 { Err(Error::retry("unknown")) } else { Ok(()) }
    }

    fn close(&mut self) {
        self.open.clear();
    }
}

/// A pipeline in which every source goes through [`KeepEven`].
fn pipeline(source: Box<dyn Source>, sources: usize, sink: FlakySink) -> Pipeline {
    let leading_to =
        |target| Vertex { edges: vec![(Condition::default(), target)], ..Vertex::default() };
    let mut vertices: Vec<_> = (0..sources).map(|_| leading_to(Target::Vertex(sources))).collect();
    vertices.push(Vertex { step: Some(Box::new(KeepEven)), ..leading_to(Target::Output(0)) });
    Pipeline {
        source,
        graph: Graph { vertices, rejects: 0 },
        outputs: vec![Output {
            heartbeat: None,
            encoder: Box::new(PassThrough),
            on_reject: OnReject::BadRecord,
            seen: Default::default(),
        }],
        sink: Box::new(sink),
        policy: Policy::default(),
        on_progress: Box::new(|_| {}),
    }
}

/// Runs a pipeline to its end, and returns the committed values.
fn run(source: Box<dyn Source>, sources: usize) -> Vec<Vec<u8>> {
    let sink = FlakySink::default();
    let committed = sink.committed.clone();
    pipeline(source, sources, sink).run(&Stop::default(), &Metrics::default()).unwrap();
    committed.lock().unwrap().clone()
}

fn expected(name: u8) -> Vec<[u8; 3]> {
    (0..TRANSACTIONS).step_by(2).flat_map(|n| [[n, 0, name], [n, 1, name]]).collect()
}

#[test]
fn messages_pass_a_step_whole_and_once_through_failures_on_both_sides() {
    assert_eq!(run(Box::new(CountingSource::default()), 1), expected(0));
}

#[test]
fn several_sources_take_turns_only_between_transactions() {
    let counter = |name: u8| {
        (name.to_string(), Box::new(CountingSource { name, ..CountingSource::default() }) as _)
    };
    let committed = run(Box::new(Merged::new((0..3).map(counter).collect())), 3);
    assert!(committed.chunks(2).all(|pair| pair[0][2] == pair[1][2]));
    for name in 0..3 {
        assert_eq!(
            Vec::from_iter(committed.iter().filter(|value| value[2] == name).cloned()),
            expected(name)
        );
    }
}

/// A source that returns all its transactions in one batch.
struct OneBatch(CountingSource);

impl Source for OneBatch {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.0.lease(stop)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        self.0.open(resume)
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        while !matches!(self.0.read(batch), Ok(Flow::Finished)) {}
        Ok(Flow::Finished)
    }

    fn close(&mut self) {}
}

/// A validator as slow as if each message needed a new topic. It requests a stop once the pipeline
/// reports progress.
struct SlowValidator(Stop, Arc<Metrics>);

impl MessageValidator for SlowValidator {
    fn validate(&mut self, _: &MessageRef<'_>) -> Result<()> {
        if self.1.health.snapshot().phase == Phase::Running {
            self.0.request();
        }
        std::thread::sleep(Duration::from_millis(100));
        Ok(())
    }
}

#[test]
fn a_slow_batch_is_progress_and_a_stop_ends_it_after_a_whole_transaction() {
    let (stop, metrics) = (Stop::default(), Arc::new(Metrics::default()));
    let validator = Box::new(SlowValidator(stop.clone(), metrics.clone()));
    let sink = FlakySink { validator: Some(validator), commits: 2, ..FlakySink::default() };
    let committed = sink.committed.clone();
    pipeline(Box::new(OneBatch(CountingSource::default())), 1, sink).run(&stop, &metrics).unwrap();
    let committed = committed.lock().unwrap();
    assert!((2..expected(0).len()).contains(&committed.len()));
    assert_eq!(*committed, expected(0)[..committed.len()]);
}
