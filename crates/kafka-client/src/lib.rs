//! The Kafka client code that the connector and the `sender` library share: translation of Java's
//! properties, authentication, the transaction protocol, and classification of errors.

mod acls;
mod client;
mod end_txn_log;
mod errors;
pub mod ffi;
pub mod implicit_ack;
mod jaas;
mod oidc;
mod pending;
mod stores;
mod transactions;
mod translate;

pub use acls::{Acl, Resource};
pub use client::Client;
pub use transactions::{Init, LoggingContext, ProducerLog, Transactions};
pub use translate::SettingsOrigin;

pub use errors::{
    ConnectionMonitor, REQUEST_TIMEOUT, Reader, classify, from_code, probe_cluster,
    unreachable_error,
};

/// Read only what arrives from now on.
pub const OFFSET_END: i64 = -1;
/// Read from the oldest record.
pub const OFFSET_BEGINNING: i64 = -2;
/// Continue from the committed offset.
pub const OFFSET_NO_SEEK: i64 = -3;
