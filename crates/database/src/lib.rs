//! What every database source shares. This crate knows no wire protocol and no SQL.
//!
//! A database's own crate implements two traits: [`Database`], which the commands call, and
//! [`Connector`], which [`DatabaseSource`] turns into a source for the engine.

mod adoption;
pub mod backfill;
mod bad_text;
mod database;
mod lease;
mod mirror;
pub mod net;
pub mod snapshot;
mod source;
pub mod tables;

pub use adoption::{DebeziumOffset, SentPart, StoreAdoption};
pub use bad_text::change_record;
pub use database::{
    CaptureOptions, CatchUpTarget, Database, Preflight, SnapshotMode, SourceStatus,
};
pub use lease::{LEASE_TIMEOUT_SECONDS, Lease, LockConnection, fingerprint, still_running};
pub use mirror::{Mirror, RepairJob, RepairOutcome, RepairSource};
pub use source::{Connector, DatabaseSource, LeaseAttempt, Session};
