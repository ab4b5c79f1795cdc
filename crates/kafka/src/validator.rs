//! Checking each message against its topic's limits, while its record can still be rejected.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waybill_core::calendar::now_micros;
use waybill_core::{Error, MessageRef, MessageValidator, Result};

use crate::limits::{Limits, OVERHEAD_BYTES};
use crate::topic_finder::{FoundTopic, TopicFinder};

/// A topic's settings can change, so limits older than this are fetched again before they reject a
/// message.
const LIMITS_TTL: Duration = Duration::from_secs(1);

/// The last message that passed validation, and its topic's limits.
#[derive(Default)]
struct LastValidated {
    topic: String,
    timestamp_millis: i64,
    partition: Option<i32>,
    max_bytes: usize,
    compacted: bool,
}

impl LastValidated {
    /// Whether `message` is so like the last one that it must be valid too.
    fn covers(&self, message: &MessageRef<'_>) -> bool {
        (self.timestamp_millis, self.partition, &*self.topic)
            == (message.timestamp_millis, message.partition, message.topic)
            && message.size() + OVERHEAD_BYTES <= self.max_bytes
            && (message.key.is_some() || !self.compacted)
    }
}

/// Makes sure that each message's topic will exist, and will accept the message.
pub struct TopicValidator {
    finder: TopicFinder,
    known: FxHashMap<String, FoundTopic>,
    /// A fast path: most messages have the topic and timestamp of the one before.
    last_validated: LastValidated,
}

impl TopicValidator {
    pub fn new(finder: TopicFinder) -> Self {
        Self { finder, known: FxHashMap::default(), last_validated: LastValidated::default() }
    }
}

impl MessageValidator for TopicValidator {
    fn validate(&mut self, message: &MessageRef<'_>) -> Result<()> {
        if self.last_validated.covers(message) {
            return Ok(());
        }
        let MessageRef { topic, timestamp_millis, partition, .. } = *message;
        let Some(FoundTopic { limits, looked_up, created_with }) = self.known.get_mut(topic) else {
            if waybill_core::topic::is_for_checkpoints(topic) {
                return Err(Error::bad_record(format!("topic `{topic}` is for checkpoints alone"))
                    .fix("choose another topic"));
            }
            self.known.insert(topic.into(), self.finder.find(topic, message.output)?);
            return self.validate(message);
        };
        let now_millis = now_micros() / 1000;
        if let Some(given) = created_with
            && limits.has_expired(timestamp_millis, now_millis)
            && given.iter().all(|(key, _)| key != "retention.ms")
            && self.finder.disable_retention(topic, given)?
        {
            tracing::warn!(
                "topic `{topic}` gets `retention.ms=-1`: its records have old timestamps, and \
                 Kafka would otherwise delete them at once"
            );
            limits.retention_millis = i64::MAX;
        }
        if let Err(error) = limits.check(message, now_millis) {
            if looked_up.elapsed() < LIMITS_TTL {
                return Err(error);
            }
            self.known.insert(topic.into(), self.finder.find_again(topic, message.output)?);
            return self.validate(message);
        }
        // If the topic limits a timestamp's age, one that passes now may fail later, so skip the
        // cache.
        if limits.skew_millis[0] == i64::MAX {
            let mut name = std::mem::take(&mut self.last_validated.topic);
            topic.clone_into(&mut name);
            let Limits { max_bytes, compacted, .. } = *limits;
            self.last_validated =
                LastValidated { topic: name, timestamp_millis, partition, max_bytes, compacted };
        }
        Ok(())
    }
}
