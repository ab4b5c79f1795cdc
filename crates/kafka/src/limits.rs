//! What a topic requires of its records.

use waybill_core::{Diagnostic, Error, MessageRef, Result};
use waybill_kafka_client::Client;

use crate::topics::Topic;

/// Kafka's default `max.message.bytes`, assumed if the topic's settings cannot be read.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
/// Room for Kafka's batch and record framing, and for the headers added after validation.
pub const OVERHEAD_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub max_bytes: usize,
    /// The setting that `max_bytes` comes from.
    set_by: &'static str,
    pub compacted: bool,
    pub partitions: usize,
    /// Kafka may delete a record whose timestamp is older than this.
    pub retention_millis: i64,
    /// How far behind and ahead of the broker's clock a timestamp may be.
    pub skew_millis: [i64; 2],
}

impl Limits {
    pub fn of(topic: &Topic, client: &Client) -> Self {
        let topic_bytes =
            topic.setting("max.message.bytes").parse().unwrap_or(DEFAULT_MAX_MESSAGE_BYTES);
        let (max_bytes, set_by) = (topic_bytes, "the topic's `max.message.bytes`")
            .min((
                client.number("message.max.bytes").unwrap_or(usize::MAX),
                "`max.request.size` in `client`",
            ))
            .min((client.queue_kib() << 10, "`buffer.memory` in `client`"));
        let uses_create_time = topic.setting("message.timestamp.type") == "CreateTime";
        let expires = uses_create_time && topic.setting("cleanup.policy").contains("delete");
        let skew = |side| match topic.setting(&format!("message.timestamp.{side}.max.ms")).parse() {
            Ok(millis) if uses_create_time => millis,
            _ => i64::MAX,
        };
        let retention_millis = match topic.setting("retention.ms").parse() {
            Ok(millis) if expires && millis >= 0 => millis,
            _ => i64::MAX,
        };
        Self {
            max_bytes,
            set_by,
            compacted: topic.setting("cleanup.policy").contains("compact"),
            partitions: topic.partitions,
            skew_millis: ["before", "after"].map(skew),
            retention_millis,
        }
    }

    /// Whether a record with this timestamp is already past the topic's retention.
    pub fn has_expired(&self, timestamp_millis: i64, now_millis: i64) -> bool {
        // The producer replaces a timestamp of 0 by the time of sending.
        timestamp_millis > 0 && now_millis - timestamp_millis > self.retention_millis
    }

    pub fn check(&self, message: &MessageRef<'_>, now_millis: i64) -> Result<()> {
        let Self { max_bytes, set_by, partitions, skew_millis, .. } = *self;
        let MessageRef { topic, timestamp_millis, .. } = *message;
        if let Some(partition) = message.partition.filter(|&it| it as usize >= partitions) {
            return Err(Error::bad_record(format!(
                "it is for partition {partition} of topic `{topic}`, which has {partitions}"
            ))
            .fix(
                "add partitions to the topic, or choose a partition that it has, counting from 0",
            ));
        }
        let ahead = timestamp_millis.saturating_sub(now_millis);
        if timestamp_millis < 0 || ahead < -skew_millis[0] || ahead > skew_millis[1] {
            let fault = format!("topic `{topic}` does not take its timestamp, {timestamp_millis}");
            return Err(Error::bad_record(fault).fix(
                "check the clocks, and the topic's `message.timestamp.*` limits; for events, \
                 `keep: []` on the sink gives each the time of sending",
            ));
        }
        if self.has_expired(timestamp_millis, now_millis) {
            let diagnostic = Diagnostic::error(format!(
                "a record for topic `{topic}` has a timestamp older than the topic's \
                 `retention.ms`, so Kafka could delete it before anyone reads it"
            ));
            return Err(Error::mismatch(diagnostic.fix(
                "raise `retention.ms`, or set the topic's `message.timestamp.type=LogAppendTime`; \
                 for events, `keep: []` on the sink gives each the time of sending",
            )));
        }
        let size = message.size() + OVERHEAD_BYTES;
        if size > max_bytes {
            let message = format!(
                "it is too large for topic `{topic}`: {size} bytes, over the limit of {max_bytes}"
            );
            return Err(Error::bad_record(message)
                .fix(format!("raise {set_by}, or exclude the large column")));
        }
        if self.compacted && message.key.is_none() {
            return Err(Error::bad_record(format!(
                "it has no key, which the compacted topic `{topic}` needs"
            ))
            .fix(
                "set the topic's `cleanup.policy` to `delete`; or give the table a `key`, and do \
                 not use `truncate: record`",
            ));
        }
        Ok(())
    }
}
