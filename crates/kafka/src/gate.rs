//! Checking each message against its topic's limits, while its record can still be rejected.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use waybill_core::calendar::now_micros;
use waybill_core::{Error, Gate, Outgoing, Result};

use crate::SinkSettings;
use crate::grants::WRITING;
use crate::topics::{Admin, data_topic};

const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
/// Kafka's framing of a batch and a record, and the headers added after a message is admitted.
const OVERHEAD_BYTES: usize = 200;

struct Limits {
    max_bytes: usize,
    /// The setting that `max_bytes` comes from.
    set_by: &'static str,
    compacted: bool,
    partitions: usize,
    /// A record with an earlier timestamp is past the topic's retention already.
    kept_from_millis: i64,
    /// How far behind and ahead of the broker's clock a timestamp may be.
    skew_millis: [i64; 2],
    looked_up: Instant,
}

#[derive(Default)]
struct Precedent {
    topic: String,
    timestamp_millis: i64,
    partition: Option<i32>,
    max_bytes: usize,
    compacted: bool,
}

impl Precedent {
    fn covers(&self, message: &Outgoing<'_>) -> bool {
        (self.timestamp_millis, self.partition, &*self.topic)
            == (message.timestamp_millis, message.partition, message.topic)
            && message.size() + OVERHEAD_BYTES <= self.max_bytes
            && (message.key.is_some() || !self.compacted)
    }
}

/// Makes sure that each message's topic exists and will take it.
pub struct TopicGate {
    admin: Admin,
    settings: SinkSettings,
    known: HashMap<String, Limits>,
    /// The last message that was admitted. Most are like their neighbour.
    precedent: Precedent,
    /// The smallest `max.message.bytes` seen, which also caps the producer's batches.
    smallest_limit: Arc<AtomicUsize>,
}

impl TopicGate {
    pub fn new(admin: Admin, settings: SinkSettings, smallest_limit: Arc<AtomicUsize>) -> Self {
        Self {
            admin,
            settings,
            known: HashMap::new(),
            precedent: Precedent::default(),
            smallest_limit,
        }
    }

    fn look_up(&self, name: &str, outlet: u16) -> Result<Limits> {
        let partitions = self.settings.partitions.get(usize::from(outlet)).copied().flatten();
        let topic = self.admin.find_or_create(&data_topic(name, partitions), WRITING)?;
        let topic_bytes =
            topic.setting("max.message.bytes").parse().unwrap_or(DEFAULT_MAX_MESSAGE_BYTES);
        self.smallest_limit.fetch_min(topic_bytes, Ordering::Relaxed);
        let client = &self.settings.client;
        let (max_bytes, set_by) = (topic_bytes, "the topic's `max.message.bytes`")
            .min((
                client.number("message.max.bytes").unwrap_or(usize::MAX),
                "`max.request.size` in `client`",
            ))
            .min((client.queue_kib() << 10, "`buffer.memory` in `client`"));
        let keeps_times = topic.setting("message.timestamp.type") == "CreateTime";
        let expires = keeps_times && topic.setting("cleanup.policy").contains("delete");
        let skew = |side| {
            topic
                .setting(&format!("message.timestamp.{side}.max.ms"))
                .parse()
                .ok()
                .filter(|_| keeps_times)
                .unwrap_or(i64::MAX)
        };
        let retention = topic
            .setting("retention.ms")
            .parse()
            .ok()
            .filter(|&millis: &i64| expires && millis >= 0);
        Ok(Limits {
            max_bytes,
            set_by,
            compacted: topic.setting("cleanup.policy").contains("compact"),
            partitions: topic.partitions,
            skew_millis: ["before", "after"].map(skew),
            looked_up: Instant::now(),
            kept_from_millis: retention.map_or(i64::MIN, |millis| now_micros() / 1000 - millis),
        })
    }
}

impl Gate for TopicGate {
    fn admit(&mut self, message: &Outgoing<'_>) -> Result<()> {
        if self.precedent.covers(message) {
            return Ok(());
        }
        let topic = message.topic;
        let Some(Limits {
            max_bytes,
            set_by,
            compacted,
            partitions,
            kept_from_millis,
            skew_millis,
            looked_up,
        }) = self.known.get_mut(topic)
        else {
            if waybill_core::topic::is_for_checkpoints(topic) {
                return Err(Error::bad_record(format!("topic `{topic}` is for checkpoints alone"))
                    .fix("choose another topic"));
            }
            let limits = self
                .look_up(topic, message.outlet)
                .map_err(|error| error.context(format!("topic `{topic}`")))?;
            self.known.insert(topic.into(), limits);
            return self.admit(message);
        };
        if let Some(partition) =
            message.partition.filter(|&partition| partition as usize >= *partitions)
        {
            // Partitions may have been added since.
            if looked_up.elapsed() > Duration::from_secs(1) {
                self.known.remove(topic);
                return self.admit(message);
            }
            return Err(Error::bad_record(format!(
                "it is for partition {partition} of topic `{topic}`, which has {partitions}"
            ))
            .fix("add partitions to the topic, or choose one from 0 up"));
        }
        let ahead = message.timestamp_millis.saturating_sub(now_micros() / 1000);
        if message.timestamp_millis < 0 || ahead < -skew_millis[0] || ahead > skew_millis[1] {
            let millis = message.timestamp_millis;
            let fault = format!("topic `{topic}` does not take its timestamp, {millis}");
            return Err(Error::bad_record(fault).fix(
                "check the clocks, and the topic's `message.timestamp.*` limits; for events, `keep: []` on the sink gives each the time of sending",
            ));
        }
        if message.timestamp_millis < *kept_from_millis {
            *kept_from_millis = i64::MIN;
            tracing::warn!(
                "records for topic `{topic}` bear times older than its `retention.ms`, so Kafka may delete them at once (fix: raise it, or set the topic's `message.timestamp.type=LogAppendTime`)"
            );
        }
        let size = message.size() + OVERHEAD_BYTES;
        if size > *max_bytes {
            let message = format!(
                "it is too large for topic `{topic}`: {size} bytes, over the limit of {max_bytes}"
            );
            return Err(Error::bad_record(message)
                .fix(format!("raise {set_by}, or exclude the large column")));
        }
        if *compacted && message.key.is_none() {
            return Err(Error::bad_record(format!(
                "it has no key, which the compacted topic `{topic}` needs"
            ))
            .fix("give the table a `key`, or set the topic's `cleanup.policy` to `delete`"));
        }
        // A timestamp that passes now may be too old later.
        if skew_millis[0] < i64::MAX {
            return Ok(());
        }
        let Outgoing { timestamp_millis, partition, .. } = *message;
        let mut name = std::mem::take(&mut self.precedent.topic);
        topic.clone_into(&mut name);
        self.precedent = Precedent {
            topic: name,
            timestamp_millis,
            partition,
            max_bytes: *max_bytes,
            compacted: *compacted,
        };
        Ok(())
    }
}
