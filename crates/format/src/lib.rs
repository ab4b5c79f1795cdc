//! Turns records into keys, values, headers and topic names. The only I/O is the calls to the
//! schema registry.
//!
//! An [`EncodingConfig`] holds the user's settings. It is resolved once for each table shape, into
//! a plan of column indexes and precomputed bytes, which the [`RecordEncoder`] runs for each row.

mod added;
mod audit;
pub mod avro;
mod body;
mod change_encoder;
mod compaction;
mod config;
mod copy_text;
pub mod datetime;
mod dead_letter;
mod debezium;
mod decimal;
mod encoder;
pub mod envelope;
mod exact_documents;
mod expanded_json;
mod field;
mod filter;
pub mod hash;
mod headers;
pub mod json;
mod kcop;
pub mod line;
mod mask;
mod message;
mod outbox_table;
mod placeholder;
pub mod plain;
mod plan;
mod preflight;
pub mod replay;
mod resolver;
mod rewriter;
pub mod route;
pub mod shape;
mod table_rules;
mod target;
#[cfg(test)]
mod tests;

mod topic;
mod topic_name;

pub use added::{Added, Metadata};
pub use config::{
    Compaction, EncodingConfig, Format, Heartbeat, Naming, OnTruncate, TableSettings,
};
pub use debezium::{Binary, Converter, DebeziumOptions, Decimals, Deletes, Intervals, Times};
pub use encoder::RecordEncoder;
pub use expanded_json::ExpandJson;
pub use filter::{Condition, Test};
pub use headers::HeaderContext;
pub use kcop::Kcop;
pub use mask::{HashStyle, Mask};
pub use message::{Keep, KeyMode, MessageConfig, TopicPrecedence};
pub use outbox_table::OutboxTable;
pub use placeholder::UNAVAILABLE;
pub use resolver::replica_identity_fix;
pub use table_rules::{Named, TableRules};
pub use target::TargetConfig;
pub use topic_name::check_topic_name;
