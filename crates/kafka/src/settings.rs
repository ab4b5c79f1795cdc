//! The settings of the sink.

use std::collections::HashMap;
use std::time::Duration;

use waybill_core::{CompactedTopics, Descriptions};
use waybill_kafka_client::Client;

use crate::TopicFormat;

const DEFAULT_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

/// What one sink says of the topics that it creates.
#[derive(Clone, Default)]
pub struct TopicSettings {
    /// `None` leaves the count to the brokers.
    pub partitions: Option<i32>,
    /// The sink's `topic_config`.
    pub config: Vec<(String, String)>,
}

/// The validated settings of a pipeline's Kafka sink.
#[derive(Clone)]
pub struct SinkSettings {
    pub pipeline: String,
    /// This replica's name, if the pipeline runs as several replicas.
    pub instance: Option<String>,
    pub client: Client,
    /// For each output, the settings of the topics that waybill creates.
    pub new_topics: Vec<TopicSettings>,
    /// The topics that are compacted by default.
    pub compacted_topics: CompactedTopics,
    /// The topics for rejected records, which `topic_config` must not compact.
    pub dead_letter_topics: Vec<String>,
    pub max_transaction_timeout: Duration,
    pub formats: Vec<TopicFormat>,
    /// For each topic that a snapshot can refill, the names of its tables.
    pub tables_by_topic: HashMap<String, Vec<String>>,
    /// The topics that the pipeline is likely to write to, which can be described together.
    pub expected_topics: Vec<String>,
    /// For each output, whether its records get `waybill.order`.
    pub numbered_outputs: Vec<bool>,
    pub descriptions: Descriptions,
}

impl SinkSettings {
    /// The name of the topic that holds the pipeline's checkpoints.
    pub fn checkpoint_topic(&self) -> String {
        crate::checkpoint::topic_name(&self.pipeline)
    }

    pub(crate) fn transactional_id(&self) -> String {
        format!("waybill.{}", self.checkpoint_key())
    }

    /// The record key of this instance's checkpoint: `pipeline`, or `pipeline/instance`.
    pub(crate) fn checkpoint_key(&self) -> String {
        match &self.instance {
            Some(instance) => format!("{}/{instance}", self.pipeline),
            None => self.pipeline.clone(),
        }
    }

    pub(crate) fn transaction_timeout(&self, use_max_timeout: bool) -> Duration {
        let configured = self.client.number("transaction.timeout.ms");
        let normal =
            configured.map_or(DEFAULT_TRANSACTION_TIMEOUT, |ms| Duration::from_millis(ms as u64));
        if use_max_timeout {
            self.max_transaction_timeout
        } else {
            normal.min(self.max_transaction_timeout)
        }
    }
}
