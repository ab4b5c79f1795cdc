//! Source positions, and what a sink commits for them.

use std::any::Any;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::{Diagnostic, Result};

/// A point between two source transactions. A source makes one for each transaction, so making it
/// must be cheap.
///
/// One commit covers many transactions. For the last position of a commit only, the writer's thread
/// calls `attach`, `to_json` and then `confirm`.
pub trait Position: Send + Sync {
    /// Adds whatever else is to be committed with this position. An error prevents the commit.
    fn attach(&self, _: &mut Commit) -> Result<()> {
        Ok(())
    }

    /// The source's part of the checkpoint. Opening the source at it, in this release or a later
    /// one, must give exactly the transactions that follow.
    fn to_json(&self) -> serde_json::Result<Box<RawValue>>;

    /// Called once the sink has committed everything up to this position, so that the source may
    /// discard that data. It must not block. A crash can come between the commit and this call.
    fn confirm(self: Arc<Self>);

    /// Called on the reader's thread when a record of the transaction that ends here is rejected,
    /// if the record and this position are in one batch. A source whose client is waiting for an
    /// answer passes `reason` on and returns true, and the engine then drops the whole transaction.
    fn refuse(&self, _reason: &Diagnostic) -> bool {
        false
    }
}

/// What a sink's transaction holds besides messages.
#[derive(Default)]
pub struct Commit {
    /// The serialized checkpoint, which the next [`Sink::open`](crate::Sink::open) must return.
    pub checkpoint: Vec<u8>,
    /// Named state that is too large to write with every checkpoint. Each entry replaces the
    /// previous one of its name.
    pub state_entries: Vec<(String, Vec<u8>)>,
    /// The offsets of consumer groups, in the Kafka client's own type. A sink must fail the commit
    /// if it does not know the type.
    pub group_offsets: Vec<Box<dyn Any>>,
    /// The commit ends inside a source transaction.
    pub is_split: bool,
}

/// Returns the values of the committed state entries whose names start with a prefix, oldest first.
pub type StateReader<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<Vec<u8>>>;

/// Starts the name of a state entry that every replica of the pipeline can read.
pub const SHARED_STATE_PREFIX: &str = "shared/";

/// Starts the name of a state entry that asks a database source to send a table again. Its value is
/// the table's name, and the source empties it to acknowledge the request.
pub const SNAPSHOT_REQUEST_PREFIX: &str = "snapshots/";
