//! Kafka: the transactional sink, and a reader of committed records.

mod checkpoint;
mod errors;
mod producer;
mod settings;
mod sink;
mod tail;
mod topics;

pub use settings::{Client, SinkSettings};
pub use sink::KafkaSink;
pub use tail::{Stored, Tail};
