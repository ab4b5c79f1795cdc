//! Debezium's heartbeat topic.

use waybill_core::calendar::now_micros;
use waybill_core::{MessageBuffer, Result};

use super::converter::OwnTopic;
use super::schema::Schema;
use crate::config::EncodingConfig;

/// Writes a sink's heartbeats.
pub struct HeartbeatWriter(OwnTopic);

impl HeartbeatWriter {
    /// `None` if the sink has no heartbeat.
    pub fn new(config: &EncodingConfig) -> Option<Self> {
        let key = ("io.debezium.connector.common.ServerNameKey", "serverName");
        let fields = vec![Schema::of("int64").required("ts_ms")];
        let value = Schema::versioned("io.debezium.connector.common.Heartbeat", fields);
        Some(Self(OwnTopic::new(config, &config.heartbeat.as_ref()?.topic, key, value)))
    }

    pub fn write(&self, buffer: &mut MessageBuffer, config: &EncodingConfig) -> Result<()> {
        let now = now_micros() / 1000;
        let value = format!(r#"{{"ts_ms":{now}}}"#);
        self.0.write(buffer, config, now, config.server_name(), &value)?.in_partition(Some(0));
        Ok(())
    }
}
