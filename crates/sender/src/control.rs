//! Control messages, which change what a running Kafka source reads.

use serde_json::Value;

#[doc(inline)]
pub use waybill_kafka_client::{OFFSET_BEGINNING, OFFSET_END, OFFSET_NO_SEEK};

/// One partition of a topic.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: String,
    /// The partition number, from 0.
    pub partition: i32,
}

/// A partition, and where to read it from.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TopicPartitionOffset {
    /// The topic's name.
    pub topic: String,
    /// The partition number, from 0.
    pub partition: i32,
    /// The offset of the next record to read, or one of the `OFFSET_*` constants.
    pub offset: i64,
}

impl From<TopicPartition> for TopicPartitionOffset {
    fn from(TopicPartition { topic, partition }: TopicPartition) -> Self {
        Self { topic, partition, offset: OFFSET_NO_SEEK }
    }
}

/// Starts reading a topic, as a member of the source's group.
pub fn create_message_add_topic(topic: &str) -> String {
    create_message_add_topics([topic])
}

/// Starts reading topics, as a member of the source's group.
pub fn create_message_add_topics(topics: impl IntoIterator<Item: AsRef<str>>) -> String {
    of_topics("ADD", topics)
}

/// Stops reading a topic.
pub fn create_message_remove_topic(topic: &str) -> String {
    create_message_remove_topics([topic])
}

/// Stops reading topics.
pub fn create_message_remove_topics(topics: impl IntoIterator<Item: AsRef<str>>) -> String {
    of_topics("REMOVE", topics)
}

/// Starts reading a partition, at an offset or at one of the `OFFSET_*` constants.
pub fn create_message_add_topic_partition(topic: &str, partition: i32, offset: i64) -> String {
    create_message_add_topic_partitions([TopicPartitionOffset {
        topic: topic.into(),
        partition,
        offset,
    }])
}

/// Starts reading partitions, with or without offsets.
pub fn create_message_add_topic_partitions(
    partitions: impl IntoIterator<Item: Into<TopicPartitionOffset>>,
) -> String {
    of_partitions("ADD", partitions)
}

/// Stops reading a partition.
pub fn create_message_remove_topic_partition(topic: &str, partition: i32) -> String {
    create_message_remove_topic_partitions([TopicPartition { topic: topic.into(), partition }])
}

/// Stops reading partitions.
pub fn create_message_remove_topic_partitions(
    partitions: impl IntoIterator<Item = TopicPartition>,
) -> String {
    of_partitions("REMOVE", partitions)
}

fn of_topics(action: &str, topics: impl IntoIterator<Item: AsRef<str>>) -> String {
    let entries =
        topics.into_iter().map(|topic| format!(r#"{{"topic":{}}}"#, Value::from(topic.as_ref())));
    message(action, "topics", entries)
}

fn of_partitions(
    action: &str,
    partitions: impl IntoIterator<Item: Into<TopicPartitionOffset>>,
) -> String {
    let entries = partitions.into_iter().map(Into::into).map(
        |TopicPartitionOffset { topic, partition, offset }| {
            let offset = if offset == OFFSET_NO_SEEK {
                String::new()
            } else {
                format!(r#","offset":{offset}"#)
            };
            format!(r#"{{"topic":{},"partition":{partition}{offset}}}"#, Value::from(topic))
        },
    );
    message(action, "topicPartitionOffsets", entries)
}

fn message(action: &str, list: &str, entries: impl Iterator<Item = String>) -> String {
    format!(r#"{{"action":"{action}","{list}":[{}]}}"#, Vec::from_iter(entries).join(","))
}
