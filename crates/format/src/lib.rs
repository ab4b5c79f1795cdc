//! From records to keys, values, headers and topic names. The only I/O is to ask the schema registry.
//!
//! A [`EncodingConfig`] holds the user's settings. It is resolved once for each table shape, into a plan
//! of column indexes and ready-made bytes, which the [`RecordEncoder`] runs for each row.

pub mod avro;
mod body;
mod config;
mod dead_letter;
mod debezium;
mod encoder;
mod headers;
pub mod json;
mod kcop;
pub mod line;
mod message;
mod outbox_table;
pub mod plain;
mod plan;

mod change_encoder;
#[cfg(test)]
mod tests;
pub mod text;
mod topic;

pub use config::{EncodingConfig, Format, OnTruncate, TableSettings};
pub use debezium::{DebeziumOptions, Decimals, UNAVAILABLE};
pub use encoder::RecordEncoder;
pub use headers::HeaderContext;
pub use kcop::Kcop;
pub use message::{Keep, Keys, Passing, TopicRank};
pub use outbox_table::OutboxTable;
pub use plan::replica_identity_fix;
pub use topic::{Naming, check_topic_name};
