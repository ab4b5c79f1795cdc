//! Batching, commit and recovery, for any source and any sink.
//!
//! ```text
//!  reader thread                                    writer thread
//!  source ─► graph ─► outputs ─► spool ─► queue ─►  sink.send … sink.commit(checkpoint)
//!     ▲                                                               │
//!     └──────────────────────── position.confirm ─────────────────────┘
//! ```
//!
//! Three rules make delivery whole and once:
//!
//! 1. The spool releases only whole source transactions, so no commit can cut one in two.
//! 2. The checkpoint is part of the sink's transaction, so it says exactly what was committed.
//! 3. A source discards only what a committed checkpoint covers.
//!
//! There is one way to recover, and it is also the way to start: drop everything, take the lease,
//! fence earlier writers, read the checkpoint, open the source there. Aborting and sending again
//! from memory looks cheaper, but an error from a commit does not prove that it failed.

mod checkpoint;
mod chunk;
mod condition;
mod graph;
mod health;
mod merge;
mod metrics;
mod output;
mod pipeline;
mod policy;
mod queue;
mod reader;
mod retry;
mod spool;
mod table_metrics;
#[cfg(test)]
mod tests;
mod writer;

pub use checkpoint::Checkpoint;
pub use condition::{Condition, TagTest};
pub use graph::{Graph, Target, Vertex};
pub use health::{Health, HealthSnapshot, Phase};
pub use merge::Merged;
pub use metrics::{Counter, Metrics};
pub use output::{OnReject, Output};
pub use pipeline::Pipeline;
pub use policy::{OnBadRecord, OnLargeTransaction, Policy};
pub use retry::Retries;
pub use table_metrics::{TableActivity, TableMetrics};
