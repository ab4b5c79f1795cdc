//! The PostgreSQL source: a consistent snapshot, then the `pgoutput` stream from the same position.
//! And the PostgreSQL sink, in [`sink`].

mod admin;
mod adopt;
mod backfill;
mod catalog;
mod changes;
mod checkpoint;
mod connector;
mod copy;
mod database;
mod deferred_keys;
mod discovery;
mod emitted;
mod exclusions;
mod gap;
mod large_values;
mod lease;
mod lsn;
mod partitions;
mod passfile;
mod pgoutput;
mod pooler;
mod preflight;
mod publication;
mod publication_filter;
mod replication;
mod session;
mod settings;
pub mod sink;
mod slot;
mod snapshot;
mod start;
mod tracking;
mod url;
mod value;
mod visibility;
mod wire;

pub use database::Postgres;
pub use emitted::send_definition;
pub use settings::Settings;
pub use url::Url;
