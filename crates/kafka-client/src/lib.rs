//! What the Kafka connector and the `sender` library share: from Java's properties to a client that
//! is let in, and what to do about each error.

mod acls;
pub mod assumed;
mod client;
mod end_txn_log;
mod errors;
mod jaas;
mod oidc;
mod stores;
mod translate;

pub use acls::{Acl, Resource};
pub use client::{Client, Origin};
pub use end_txn_log::EndTxnLog;
pub use errors::{
    Connections, REQUEST_TIMEOUT, Reader, classify, first_contact, from_code, is_retriable,
    unreachable,
};

/// Read only what arrives from now on.
pub const OFFSET_END: i64 = -1;
/// Read from the oldest record.
pub const OFFSET_BEGINNING: i64 = -2;
/// Go on from the committed offset.
pub const OFFSET_NO_SEEK: i64 = -3;
