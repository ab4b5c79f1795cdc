//! Finding and creating topics, and checking each message against its topic's limits.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pollster::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::Metadata;
use waybill_core::calendar::now_micros;
use waybill_core::{Error, Gate, Outgoing, Result};

use crate::grants::WRITING;
use crate::{Client, SinkSettings};
use waybill_client::{Connections, Grant, REQUEST_TIMEOUT, Resource, classify, from_code};

const BROKERS_DEFAULT: i32 = -1;
const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
/// Kafka's framing of a batch and a record, and the headers added after a message is admitted.
const OVERHEAD_BYTES: usize = 200;

pub struct Topic {
    pub partitions: usize,
    pub replicas: usize,
    /// Empty if this client may not read them.
    pub settings: HashMap<String, String>,
}

impl Topic {
    pub fn setting(&self, name: &str) -> &str {
        self.settings.get(name).map_or("", String::as_str)
    }
}

pub struct Admin {
    pub client: Arc<AdminClient<Connections>>,
    pub settings: Client,
}

impl Admin {
    pub fn new(client: &Client) -> Result<Self> {
        Ok(Self {
            client: client.create(&client.config(&[]), Connections::default())?,
            settings: client.clone(),
        })
    }

    pub fn metadata(&self, topic: &str) -> Result<Metadata> {
        self.client
            .inner()
            .fetch_metadata(Some(topic), REQUEST_TIMEOUT)
            .map_err(|error| classify(&error))
    }

    /// Fails unless this client is allowed the `operations` on it.
    pub fn find(&self, name: &str, operations: &[&str]) -> Result<Option<Topic>> {
        let metadata = self.metadata(name)?;
        let Some(topic) = metadata.topics().first() else { return Ok(None) };
        match topic.error().map(Code::from) {
            Some(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable) => return Ok(None),
            // Whether it exists is then a secret too.
            Some(Code::TopicAuthorizationFailed) => {
                return Err(self.refusal_to_create(name, operations));
            }
            Some(code) => return Err(from_code(code, code.to_string())),
            None => {}
        }
        self.require(Resource::Topic(name), operations)?;
        let resource = ResourceSpecifier::Topic(name);
        let described = self.client.describe_configs([&resource], &options());
        let resources = block_on(described).map_err(|error| classify(&error))?;
        let entries = resources.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(Some(Topic {
            partitions: topic.partitions().len(),
            replicas: topic.partitions().first().map_or(0, |partition| partition.replicas().len()),
            settings: entries.filter_map(|entry| Some((entry.name, entry.value?))).collect(),
        }))
    }

    fn refusal_to_create(&self, name: &str, operations: &[&str]) -> Error {
        let operations = &Vec::from_iter(
            operations
                .iter()
                .copied()
                .filter(|&it| it != "DescribeConfigs")
                .chain(["DescribeConfigs", "Create"]),
        );
        self.settings.refusal(Grant { resource: Resource::Topic(name), operations })
    }

    pub fn find_or_create(&self, wanted: &NewTopic<'_>, operations: &[&str]) -> Result<Topic> {
        if let Some(topic) = self.find(wanted.name, operations)? {
            return Ok(topic);
        }
        self.create(wanted, operations, options())?;
        tracing::info!("created topic `{}`", wanted.name);
        // Brokers learn of a new topic one by one.
        let start = Instant::now();
        loop {
            let late = start.elapsed() > REQUEST_TIMEOUT / 2;
            match self.find(wanted.name, operations)? {
                Some(topic) if late || !topic.settings.is_empty() => return Ok(topic),
                None if late => return Err(Error::retry("it was created, but has not appeared")),
                _ => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    /// Finds the topic, or asks whether it could be created, without creating it.
    pub fn find_or_rehearse(
        &self,
        wanted: &NewTopic<'_>,
        operations: &[&str],
    ) -> Result<Option<Topic>> {
        match self.find(wanted.name, operations)? {
            None => self.create(wanted, operations, options().validate_only(true)).map(|()| None),
            found => Ok(found),
        }
    }

    fn create(
        &self,
        topic: &NewTopic<'_>,
        operations: &[&str],
        options: AdminOptions,
    ) -> Result<()> {
        let results = block_on(self.client.create_topics([topic], &options));
        match results.map_err(|error| classify(&error))?.pop() {
            None | Some(Ok(_) | Err((_, Code::TopicAlreadyExists))) => Ok(()),
            Some(Err((_, Code::InvalidTopic))) => Err(Error::bad_record(
                "its name is not allowed, or differs from another's only in `.` and `_`",
            )
            .fix("choose another")),
            Some(Err((_, Code::TopicAuthorizationFailed))) => {
                Err(self.refusal_to_create(topic.name, operations))
            }
            Some(Err((_, code))) => Err(from_code(code, format!("it cannot be created: {code}"))),
        }
    }

    /// Returns whether the group existed.
    pub fn delete_group(&self, name: &str) -> Result<bool> {
        let results = block_on(self.client.delete_groups(&[name], &options()));
        match results.map_err(|error| classify(&error))?.pop() {
            None | Some(Ok(_)) => Ok(true),
            Some(Err((_, Code::GroupIdNotFound))) => Ok(false),
            Some(Err((_, code))) => Err(Error::stop(format!("it cannot be deleted: {code}"))
                .fix("stop every instance of the pipeline, and grant Delete on the group")),
        }
    }

    /// Returns whether the topic existed.
    pub fn delete(&self, name: &str) -> Result<bool> {
        let results = block_on(self.client.delete_topics(&[name], &options()));
        match results.map_err(|error| classify(&error))?.pop() {
            None | Some(Ok(_)) => Ok(true),
            Some(Err((_, Code::UnknownTopicOrPartition))) => Ok(false),
            Some(Err((_, code))) => Err(Error::stop(format!("it cannot be deleted: {code}"))
                .fix("grant Delete on it, or delete it with kafka-topics.sh --delete")),
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .operation_timeout(Some(REQUEST_TIMEOUT / 2))
}

pub fn data_topic(name: &str, partitions: Option<i32>) -> NewTopic<'_> {
    let partitions = partitions.unwrap_or(BROKERS_DEFAULT);
    NewTopic::new(name, partitions, TopicReplication::Fixed(BROKERS_DEFAULT))
}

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

/// Makes sure that each message's topic exists and will take it.
pub struct TopicGate {
    admin: Admin,
    settings: SinkSettings,
    known: HashMap<String, Limits>,
    /// The smallest `max.message.bytes` seen, which also caps the producer's batches.
    smallest_limit: Arc<AtomicUsize>,
}

impl TopicGate {
    pub fn new(admin: Admin, settings: SinkSettings, smallest_limit: Arc<AtomicUsize>) -> Self {
        Self { admin, settings, known: HashMap::new(), smallest_limit }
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
            if topic.starts_with("waybill.") && topic.ends_with(".checkpoint") {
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
            return Err(Error::bad_record(format!("topic `{topic}` does not take its timestamp, {}", message.timestamp_millis))
.fix("check the clocks, and the topic's `message.timestamp.*` limits; for events, `keep: []` on the sink gives each the time of sending"));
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
        Ok(())
    }
}
