//! Kafka: the source, the transactional sink, and a reader of committed records.

mod checkpoint;
mod errors;
mod headers;
mod producer;
mod settings;
mod sink;
pub mod source;
mod tail;
mod topics;

pub use settings::{Client, SinkSettings};
pub use sink::KafkaSink;
pub use tail::{Stored, Tail};
