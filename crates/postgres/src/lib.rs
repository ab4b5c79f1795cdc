//! The PostgreSQL source: a snapshot, and the `pgoutput` stream that meets it.

mod admin;
mod catalog;
mod changes;
mod checkpoint;
mod deferred_keys;
mod discovery;
mod emitted;
mod lease;
mod lsn;
mod partitions;
mod pgoutput;
mod preflight;
mod publication;
mod replication;
mod session;
mod settings;
mod slot;
mod snapshot;
mod source;
mod start;
mod url;
mod value;
mod wire;
mod withheld;

pub use admin::{adopt, catch_up_target, owned_objects, reset, status, withheld};
pub use emitted::send_definition;
pub use preflight::preflight;
pub use settings::Settings;
pub use source::PostgresSource;
pub use url::Url;
