//! The contracts that the engine drives.
//!
//! Every call blocks. A source, its steps and the encoder share one thread and the sink has
//! another, so the next commit is prepared while the last one completes.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use crate::{
    Batch, Diagnostic, Message, MessageBuffer, MessageRef, Record, Rejection, Result, Stop, Values,
};

/// A point between two source transactions. One is made for each, so making it must be cheap.
pub trait Position: Send + Sync {
    /// What the checkpoint stores, to be handed back as [`Resume::From`].
    fn to_json(&self) -> serde_json::Result<Box<RawValue>>;

    /// The sink has committed everything up to here, so the source may let go of it. Called on
    /// the sink's thread, only for the last position of a commit, and must not block.
    fn confirm(self: Arc<Self>);

    /// Adds what is to be committed along with this position. Called as `confirm` is, ahead of the
    /// commit, which an error prevents.
    fn attach(&self, _: &mut Commit) -> Result<()> {
        Ok(())
    }

    /// Turns down the transaction that ends here, if whoever sent it is waiting to hear why. It
    /// must lie within one batch.
    fn refuse(&self, _reason: &Diagnostic) -> bool {
        false
    }
}

/// What a sink's transaction holds besides messages.
#[derive(Default)]
pub struct Commit {
    pub checkpoint: Vec<u8>,
    /// State that is too large to write with every checkpoint. Each replaces the last of its name.
    pub state_entries: Vec<(String, Vec<u8>)>,
    /// Positions in a form that only a sink for the source's own system knows.
    pub native: Vec<Box<dyn Any>>,
}

/// Starts the name of a memo that every replica of the pipeline can read.
pub const SHARED_STATE_PREFIX: &str = "shared/";

/// Gives the committed memos whose names start with a prefix, the oldest first.
pub type StateReader<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<Vec<u8>>>;

/// Where a source starts.
#[derive(Debug, Clone, Copy)]
pub enum Resume<T> {
    /// The sink keeps checkpoints and has none for this pipeline.
    Fresh,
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
    Finished,
}

/// The right to be the one instance that runs a pipeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    Held,
    /// By another instance.
    Taken,
    /// The source has none to give, so the newest instance runs and fences the others.
    NotOffered,
}

/// A sequence of transactions, each with a position. After an error the engine calls `close`,
/// and starts again from `lease`.
pub trait Source: Send {
    /// Tries to become the one instance that runs this pipeline. Waits end when `stop` is set,
    /// here and in every call until `close`.
    fn lease(&mut self, stop: &Stop) -> Result<Lease>;

    /// Called ahead of `open`, if the sink keeps checkpoints.
    fn restore_state(&mut self, _memos: StateReader<'_>) -> Result<()> {
        Ok(())
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()>;

    /// Appends what has arrived, waiting a moment if nothing has. What was appended ahead of an
    /// error is still delivered, as far as it is whole.
    fn read(&mut self, batch: &mut Batch) -> Result<Flow>;

    /// Passes on the last confirmation, and gives up connections and lease.
    fn close(&mut self);
}

/// Finds row changes in the messages of a source that has none of its own.
pub trait Decoder: Send {
    /// Appends the changes that `message` completes, as one transaction named `id`. Those that await
    /// a later message of the same `stream` are held. With no stream, none may.
    fn decode(
        &mut self,
        stream: Option<usize>,
        id: &str,
        message: &Message,
        batch: &mut Batch,
    ) -> Result<()>;

    /// The offset of the oldest message that is held in part.
    fn oldest_held(&self, stream: usize) -> Option<u64>;

    fn forget(&mut self, stream: usize);
}

/// Turns each message into any number of others.
pub trait Step: Send {
    /// Returns an outcome for each message, in order. An error in one makes that a bad record.
    fn apply(&mut self, messages: &[&Message], stop: &Stop) -> Result<Vec<Result<Vec<Message>>>>;
}

/// Turns records into the bytes that a sink sends. `earlier` counts the messages that the source
/// transaction has produced so far.
pub trait Encoder: Send {
    /// Records will come from the checkpoint on, so some may come for a second time.
    fn start(&mut self) {}

    /// Appends any number of messages. After an error the engine takes them out again.
    fn encode(
        &mut self,
        record: &Record,
        values: &Values,
        earlier: u64,
        buffer: &mut MessageBuffer,
    ) -> Result<()>;

    /// Appends the dead letter that stands in for a rejected record.
    fn dead_letter(
        &mut self,
        record: &Record,
        values: &Values,
        reason: &Rejection,
        earlier: u64,
        buffer: &mut MessageBuffer,
    );

    /// The source transaction is whole, and the last of its `count` messages ends `outbox`.
    fn end_transaction(&mut self, count: u64, buffer: &mut MessageBuffer);
}

/// Gives Avro schemas the ids by which data name them.
pub trait Registry: Send + Sync {
    /// Registers the schema if need be.
    fn id_of(&self, subject: &str, schema: &str) -> Result<u32>;

    /// Fails as `id_of` would, and changes nothing.
    fn check(&self, subject: &str, schema: &str) -> Result<()>;

    fn schema(&self, id: u32) -> Result<Option<String>>;
}

/// Checks a message ahead of sending, while its record can still be rejected on its own.
pub trait MessageValidator: Send {
    fn validate(&mut self, message: &MessageRef<'_>) -> Result<()>;
}

/// What opening a sink yields.
pub struct Opened {
    /// The newest committed checkpoint.
    pub checkpoint: Resume<Vec<u8>>,
    pub validator: Option<Box<dyn MessageValidator>>,
    /// How long one transaction may stay open.
    pub time_limit: Option<Duration>,
}

/// Where messages go. After an error the engine calls `close`, and starts again from `open`.
pub trait Sink: Send {
    /// Fences any earlier writer. A `patient` sink allows transactions as much time as it can.
    fn open(&mut self, stop: &Stop, use_max_timeout: bool) -> Result<Opened>;

    /// Answers a [`StateReader`]. Called between `open` and the first commit.
    fn state_entries(&mut self, _prefix: &str) -> Vec<Vec<u8>> {
        Vec::new()
    }

    /// Adds messages to the open transaction, beginning one if need be.
    fn send(&mut self, messages: &mut dyn Iterator<Item = MessageRef<'_>>) -> Result<()>;

    /// Does now what it can of a commit's work, and leaves the transaction open for more.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Commits what was sent together with the checkpoint. After an error nobody knows whether
    /// it did: only the checkpoint that the next `open` reads can tell.
    fn commit(&mut self, commit: &Commit) -> Result<()>;

    /// Discards what is not committed.
    fn close(&mut self);
}
