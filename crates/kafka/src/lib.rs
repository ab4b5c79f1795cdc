//! Kafka: the source, the transactional sink, and readers of committed records.

mod acls;
mod checkpoint;
mod data_topic;
mod describe;
mod formats;
mod limits;
pub mod order;
mod pending_topics;
mod producer;
mod scanner;
mod settings;
mod sink;
pub mod source;
mod tail;
mod topic_finder;
mod topics;
mod validator;
mod watermarks;
mod written_topics;

pub use formats::TopicFormat;
pub use scanner::{Extent, TopicScanner};

pub use settings::{SinkSettings, TopicSettings};
pub use sink::KafkaSink;
pub use tail::{Tail, TailRecord};
pub use waybill_kafka_client::{Client, SettingsOrigin};
