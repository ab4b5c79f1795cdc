//! The settings of the sink.

use std::collections::HashMap;
use std::time::Duration;

use waybill_kafka_client::Client;

use crate::TopicFormat;

const DEFAULT_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct SinkSettings {
    pub pipeline: String,
    /// Names one of several replicas.
    pub instance: Option<String>,
    pub client: Client,
    /// For the topics that waybill creates, by outlet.
    pub partitions: Vec<Option<i32>>,
    pub max_transaction_timeout: Duration,
    pub formats: Vec<TopicFormat>,
    /// For each topic that a snapshot can refill, the names of its tables.
    pub tables_by_topic: HashMap<String, Vec<String>>,
}

impl SinkSettings {
    pub fn checkpoint_topic(&self) -> String {
        format!("waybill.{}.checkpoint", self.pipeline)
    }

    pub(crate) fn transactional_id(&self) -> String {
        format!("waybill.{}", self.checkpoint_key())
    }

    pub(crate) fn checkpoint_key(&self) -> String {
        let instance = self.instance.iter().flat_map(|instance| ["/", instance]);
        std::iter::once(&*self.pipeline).chain(instance).collect()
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
