//! Client settings, under Java's names or librdkafka's.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use waybill_core::{Located, Problem};

const USUAL_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_QUEUE_KIB: usize = 32 << 10;

#[derive(Clone)]
pub struct SinkSettings {
    pub pipeline: String,
    /// Names one of several replicas.
    pub instance: Option<String>,
    pub client: Client,
    /// For the topics that waybill creates, by outlet.
    pub partitions: Vec<Option<i32>>,
    pub max_transaction_timeout: Duration,
}

impl SinkSettings {
    pub(crate) fn transactional_id(&self) -> String {
        format!("waybill.{}", self.checkpoint_key())
    }

    pub(crate) fn checkpoint_key(&self) -> String {
        let instance = self.instance.iter().flat_map(|instance| ["/", instance]);
        std::iter::once(&*self.pipeline).chain(instance).collect()
    }

    pub(crate) fn transaction_timeout(&self, patient: bool) -> Duration {
        let set = self.client.number("transaction.timeout.ms");
        let usual = set.map_or(USUAL_TRANSACTION_TIMEOUT, |ms| Duration::from_millis(ms as u64));
        if patient { self.max_transaction_timeout } else { usual.min(self.max_transaction_timeout) }
    }
}

/// How to reach a cluster, in librdkafka's terms. Not `Debug`: it may hold passwords.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Client {
    properties: BTreeMap<String, String>,
}

impl Client {
    pub fn set_brokers(&mut self, brokers: &[String]) {
        self.properties.insert("bootstrap.servers".into(), brokers.join(","));
    }

    /// Unless the user's settings name one.
    pub fn default_id(&mut self, id: &str) {
        self.properties.entry("client.id".into()).or_insert_with(|| id.into());
    }

    pub fn brokers(&self) -> &str {
        self.properties.get("bootstrap.servers").map_or("", String::as_str)
    }

    /// Takes one of the user's properties, unless there is a problem with it.
    pub fn set(&mut self, key: &Located<String>, value: &Located<String>) -> Result<(), Problem> {
        let Some((name, text)) = translate(key, value)? else { return Ok(()) };
        let mut probe = ClientConfig::new();
        match probe.set(name, &text).create_native_config() {
            Ok(_) => {
                self.properties.insert(name.into(), text);
                Ok(())
            }
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => Err(key
                .warning(format!(
                    "the Kafka client has no setting `{}`; it is ignored",
                    key.value
                ))),
            Err(error) => {
                let reason = match error {
                    KafkaError::ClientConfig(_, reason, ..) if !is_secret(name) => reason,
                    _ => "the value is not valid".into(),
                };
                Err(value.error(format!("the Kafka client refuses `{}`: {reason}", key.value)))
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    pub(crate) fn number(&self, name: &str) -> Option<usize> {
        self.get(name)?.parse().ok()
    }

    /// The producer's queue, which no record can be larger than.
    pub(crate) fn queue_kib(&self) -> usize {
        self.number("queue.buffering.max.kbytes").unwrap_or(DEFAULT_QUEUE_KIB)
    }

    /// `defaults` give way to the user's settings.
    pub(crate) fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("client.id", "waybill").set("socket.keepalive.enable", "true");
        for &(name, value) in defaults {
            config.set(name, value);
        }
        config.extend(self.properties.clone());
        // A topic made as a side effect would have the wrong partitions and clean-up policy.
        config.set("allow.auto.create.topics", "false").set_log_level(RDKafkaLogLevel::Error);
        config
    }

    /// For a consumer that assigns its own partitions and commits no offsets.
    pub(crate) fn reader_config(&self, group: &str, isolation: &str) -> ClientConfig {
        let mut config = self.config(&[("queued.max.messages.kbytes", "8192")]);
        config
            .set("group.id", group)
            .set("isolation.level", isolation)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "earliest")
            .set("fetch.wait.max.ms", "20")
            .set("fetch.queue.backoff.ms", "10")
            // A nearby follower can lag behind the last commit.
            .remove("client.rack")
            .remove("message.max.bytes");
        config
    }
}

fn is_secret(name: &str) -> bool {
    ["password", "secret", "key", "sasl"].iter().any(|word| name.contains(word))
}

/// The property as librdkafka has it; nothing, if it has no bearing on waybill.
fn translate<'a>(
    key: &'a Located<String>,
    value: &Located<String>,
) -> Result<Option<(&'a str, String)>, Problem> {
    let name = key.value.as_str();
    let text = value.value.trim();
    let number = text.parse::<i64>().ok();
    let guard = |safe: bool| {
        let message = format!("`{name}={text}` would let records be lost, repeated or reordered");
        if safe { Ok(None) } else { Err(value.error(message).fix("remove this setting")) }
    };
    let (name, text) = match name {
        "transactional.id" => {
            return Err(key
                .error("the transactional id is waybill's own: `waybill.` and the pipeline's name")
                .fix("remove this setting"));
        }
        "acks" | "request.required.acks" => {
            return guard(text.eq_ignore_ascii_case("all") || text == "-1");
        }
        "enable.idempotence" => return guard(text.eq_ignore_ascii_case("true")),
        "retries" | "message.send.max.retries" => return guard(number.is_some_and(|n| n > 0)),
        "max.in.flight" | "max.in.flight.requests.per.connection" => {
            guard(number.is_some_and(|n| (1..=5).contains(&n)))?;
            (name, text.into())
        }
        "partitioner.class" if text.ends_with(".DefaultPartitioner") => return Ok(None),
        "partitioner.class" | "interceptor.classes" if !text.is_empty() => {
            return Err(key
                .error(format!("`{name}` names Java code, which cannot run here"))
                .fix("remove this setting"));
        }
        "key.serializer"
        | "value.serializer"
        | "key.deserializer"
        | "value.deserializer"
        | "group.instance.id"
        | "partition.assignment.strategy"
        | "max.poll.records"
        | "max.block.ms" => return Ok(None),
        "sasl.jaas.config" => {
            return Err(key
                .error("this release does not read JAAS settings")
                .fix("set `sasl.username` and `sasl.password`"));
        }
        "ssl.truststore.location" => {
            return Err(key
                .error("this release does not read Java trust stores")
                .fix("export the certificates as PEM, and name the file in `ssl.ca.location`"));
        }
        "auto.offset.reset" => match text.to_ascii_lowercase().as_str() {
            "earliest" | "smallest" | "beginning" => (name, "earliest".into()),
            "latest" | "largest" | "end" => (name, "latest".into()),
            "none" | "error" => (name, "error".into()),
            _ => {
                return Err(value
                    .warning("this `auto.offset.reset` is not known, and is ignored")
                    .fix("write earliest, latest or none"));
            }
        },
        "ssl.endpoint.identification.algorithm" if text.is_empty() => (name, "none".into()),
        // Each pair below is one setting, which must be stored under one name.
        "metadata.broker.list" => ("bootstrap.servers", text.into()),
        "delivery.timeout.ms" => ("message.timeout.ms", text.into()),
        "queue.buffering.max.ms" => ("linger.ms", text.into()),
        "compression.codec" => ("compression.type", text.into()),
        "max.request.size" => ("message.max.bytes", text.into()),
        "fetch.max.wait.ms" => ("fetch.wait.max.ms", text.into()),
        "metadata.max.age.ms" => ("topic.metadata.refresh.interval.ms", text.into()),
        "buffer.memory" => (
            "queue.buffering.max.kbytes",
            text.parse().map_or(text.into(), |bytes: u64| bytes.div_ceil(1024).to_string()),
        ),
        "send.buffer.bytes" | "receive.buffer.bytes" if number == Some(-1) => return Ok(None),
        "send.buffer.bytes" => ("socket.send.buffer.bytes", text.into()),
        "receive.buffer.bytes" => ("socket.receive.buffer.bytes", text.into()),
        _ => (name, text.into()),
    };
    Ok(Some((name, text)))
}
