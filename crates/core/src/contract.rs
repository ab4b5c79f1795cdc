//! The contracts that the engine drives.
//!
//! Every call blocks. A source, its steps and the encoder share one thread and the sink has
//! another, so the next commit is prepared while the last one completes.

use std::time::Duration;

use serde_json::value::RawValue;

use crate::{
    Batch, Commit, Message, MessageBuffer, MessageRef, Record, Rejection, Result, StateReader,
    Stop, Values,
};

/// Where a source starts.
#[derive(Debug, Clone, Copy)]
pub enum Resume<T> {
    /// The sink keeps checkpoints and has none for this pipeline.
    Fresh,
    /// Resume after this checkpoint.
    From(T),
    /// The sink keeps no checkpoints. The source resumes as best it can, at least once.
    Untracked,
}

/// What a source expects to follow a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// More is waiting, so a larger commit is better than an early one.
    Backlog,
    /// The source is up to date: commit at once.
    Live,
    /// The source has no more to read, and the pipeline ends after the next commit.
    Finished,
}

/// The right to be the one instance that runs a pipeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    /// This instance holds the lease.
    Held,
    /// Another instance holds the lease.
    Taken,
    /// The source has no lease to offer, so the newest instance runs and fences the others.
    NotOffered,
}

/// A sequence of transactions, each with a [`Position`](crate::Position).
///
/// One attempt calls `lease`, `restore_state`, `open`, `read` repeatedly, and `close`. After any
/// error the engine calls `close`, and makes any new attempt on the same value.
pub trait Source: Send {
    /// Tries to become the one instance that runs this pipeline. It is called first, before the
    /// sink is opened, and repeatedly while it returns [`Lease::Taken`].
    ///
    /// Every wait, in this call and in all others until `close`, must end when `stop` is requested.
    fn lease(&mut self, stop: &Stop) -> Result<Lease>;

    /// Reads the state entries that earlier commits stored. It is called before `open`, and only
    /// if the sink keeps checkpoints.
    fn restore_state(&mut self, _read: StateReader<'_>) -> Result<()> {
        Ok(())
    }

    /// Prepares to read the first transaction after `resume`. It is called once earlier writers
    /// are fenced, so `resume` is exactly what was delivered.
    ///
    /// It must fail, and never skip ahead, if the source no longer holds everything after `resume`.
    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()>;

    /// Appends the records that have arrived, and a commit after each whole transaction. It is
    /// called in a loop after `open`, until it fails, returns [`Flow::Finished`] or is stopped. It
    /// must wait only briefly if there are no records, and return once [`Batch::is_full`].
    ///
    /// If it fails, the whole transactions that it has appended are still delivered.
    fn read(&mut self, batch: &mut Batch) -> Result<Flow>;

    /// Reports the last confirmed position to the server, and releases the connections and the
    /// lease. It ends each attempt, after the sink is closed, even if `lease` or `open` failed.
    fn close(&mut self);
}

/// Finds row changes in the messages of a source that only has messages.
///
/// A stream is an ordered sequence of messages, such as a partition. A transaction can span several
/// messages of one stream.
pub trait Decoder: Send {
    /// Appends the changes that `message` completes, as one transaction named `id`, and holds the
    /// changes whose commit is still to come. It is called for each message of a `stream`, in
    /// order.
    ///
    /// With no `stream`, the message must be complete by itself.
    fn decode(
        &mut self,
        stream: Option<usize>,
        id: &str,
        message: &Message,
        batch: &mut Batch,
    ) -> Result<()>;

    /// The offset of the oldest message of `stream` that has changes still held. The source asks
    /// whenever it makes a position, and must read from there again after a restart.
    fn oldest_held(&self, stream: usize) -> Option<u64>;

    /// Drops the changes held for `stream`. It is called when the source stops reading the stream,
    /// which must later be read again from `oldest_held`.
    fn forget(&mut self, stream: usize);
}

/// Turns each message into any number of others.
pub trait Step: Send {
    /// Called with the messages of a batch that reach this step, and again for any that return
    /// along a cycle. It must return one outcome for each message, in order. An inner error
    /// concerns that message alone; an outer error ends the attempt.
    ///
    /// After a recovery it is called again for messages that were not committed.
    fn apply(&mut self, messages: &[&Message], stop: &Stop) -> Result<Vec<Result<Vec<Message>>>>;
}

/// Turns records into the messages that a sink sends.
///
/// In each method, `earlier` is how many messages this encoder has produced so far for the source
/// transaction. An encoder in the middle of a graph, ahead of a step, always gets 0, and only
/// `start` and `encode` are called on it.
pub trait Encoder: Send {
    /// Called in each attempt before the first record. Records are then replayed from the
    /// checkpoint, so the encoder must drop any state that it took from uncommitted records.
    fn start(&mut self) {}

    /// Appends any number of messages for `record`. It is called for each record, in source order.
    /// After an error the engine removes what this call appended.
    fn encode(
        &mut self,
        record: &Record,
        values: &Values,
        earlier: u64,
        buffer: &mut MessageBuffer,
    ) -> Result<()>;

    /// Appends the dead letter for `record`. It is called in place of sending a rejected record.
    fn dead_letter(
        &mut self,
        record: &Record,
        values: &Values,
        reason: &Rejection,
        earlier: u64,
        buffer: &mut MessageBuffer,
    );

    /// Called at the commit of a source transaction that produced `count` messages, unless that is
    /// 0. The transaction's last message is the last in `buffer`, and can still be given headers.
    /// The encoder may append messages for topics that the transaction has written to, and
    /// returns how many it appended.
    fn end_transaction(&mut self, count: u64, buffer: &mut MessageBuffer) -> Result<u64>;

    /// Appends the messages that say that the pipeline is running. It is called between source
    /// transactions, at the interval that the encoder's output asks for.
    fn heartbeat(&mut self, _buffer: &mut MessageBuffer) -> Result<()> {
        Ok(())
    }
}

/// A registry of Avro schemas, which gives each the id that its records carry.
pub trait Registry: Send + Sync {
    /// Returns the schema's id, after registering the schema if necessary. It is called before the
    /// first record of each schema is encoded.
    fn id_of(&self, subject: &str, schema: &str) -> Result<u32>;

    /// Fails as `id_of` would, but must change nothing. `waybill check` calls it.
    fn check(&self, subject: &str, schema: &str) -> Result<()>;

    /// The schema with this id, if there is one. It is called to show a record as JSON.
    fn schema(&self, id: u32) -> Result<Option<String>>;
}

/// Checks messages against a sink's limits.
pub trait MessageValidator: Send {
    /// Called on the reader's thread for each message, as soon as it is encoded. At that point its
    /// record can still be rejected alone; a message that the sink refuses fails a whole commit.
    fn validate(&mut self, message: &MessageRef<'_>) -> Result<()>;
}

/// What [`Sink::open`] returns.
pub struct Opened {
    /// The newest committed checkpoint.
    pub checkpoint: Resume<Vec<u8>>,
    /// Checks each message before it is spooled, if the sink has limits.
    pub validator: Option<Box<dyn MessageValidator>>,
    /// How long one of the sink's transactions may stay open.
    pub time_limit: Option<Duration>,
}

/// Where messages go, in transactions that also hold the checkpoint.
///
/// After any error the engine calls `close`, and starts again from `open`.
pub trait Sink: Send {
    /// Called at the start of each attempt, once the lease is held. It must fence every earlier
    /// writer before it reads the checkpoint, or that writer could still commit a later one.
    ///
    /// With `use_max_timeout`, it asks for the longest transaction timeout that it can get.
    fn open(&mut self, stop: &Stop, use_max_timeout: bool) -> Result<Opened>;

    /// Returns the committed state entries whose names start with the prefix, as a [`StateReader`]
    /// does. It is called only between `open` and the first commit.
    fn state_entries(&mut self, _prefix: &str) -> Vec<Vec<u8>> {
        Vec::new()
    }

    /// Adds messages to the open transaction, and begins one if necessary. It is called any number
    /// of times between commits, possibly with no messages. It must keep the messages in order, and
    /// none may be visible before `commit`.
    fn send(&mut self, messages: &mut dyn Iterator<Item = MessageRef<'_>>) -> Result<()>;

    /// Waits until a commit could start at once, and leaves the transaction open. Messages that
    /// arrive meanwhile can then join it, and need not wait for a commit of their own.
    fn wait_until_ready(&mut self) -> Result<()> {
        Ok(())
    }

    /// How soon the sink wants a commit while nothing arrives, if it has work left for one.
    fn idle_commit_after(&self) -> Option<Duration> {
        None
    }

    /// Commits the messages and `commit` together, or neither. It is called between source
    /// transactions, unless one is being split, and also when no message was sent.
    ///
    /// An error does not prove that the commit failed. Only the checkpoint that the next `open`
    /// reads shows whether it did.
    fn commit(&mut self, commit: &Commit) -> Result<()>;

    /// Discards everything uncommitted. It ends each attempt, even if `open` failed or was not
    /// called.
    fn close(&mut self);
}
