//! Kafka as any other program sees it, with none of waybill's code.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::{Client, ClientContext, DefaultClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::error::RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;
use waybill_testkit::wait_for;

use super::{KAFKA, until};

const TIMEOUT: Duration = Duration::from_secs(60);

/// The timeout of a request that will be retried, and the default wait for a commit to show.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

static ADMIN: LazyLock<Arc<Admin>> = LazyLock::new(|| admin(&KAFKA.brokers));

type Admin = AdminClient<DefaultClientContext>;

fn admin(brokers: &str) -> Arc<Admin> {
    Arc::new(config(brokers).set("isolation.level", "read_uncommitted").create().unwrap())
}

fn config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("allow.auto.create.topics", "false");
    config
}

pub fn topic_names(prefix: &str) -> Vec<String> {
    let metadata = ADMIN.inner().fetch_metadata(None, TIMEOUT).unwrap();
    let mut names: Vec<_> = metadata.topics().iter().map(|topic| topic.name().to_owned()).collect();
    names.retain(|name| name.starts_with(prefix));
    names.sort();
    names
}

pub fn create_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) {
    let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
    let topic = settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
    pollster::block_on(ADMIN.create_topics([&topic], &AdminOptions::new()))
        .unwrap()
        .remove(0)
        .unwrap();
    until("the topic", || !topic_names(name).is_empty());
}

pub fn delete_topic(name: &str) {
    let results = pollster::block_on(ADMIN.delete_topics(&[name], &AdminOptions::new()));
    results.unwrap().remove(0).unwrap();
    until("the topic to go", || !topic_names(name).iter().any(|it| it == name));
}

/// Removes the first partition's records before `offset`, as retention would.
pub fn delete_records(name: &str, offset: i64) {
    let mut ends = TopicPartitionList::new();
    ends.add_partition_offset(name, 0, Offset::Offset(offset)).unwrap();
    let starts = pollster::block_on(ADMIN.delete_records(&ends, &AdminOptions::new())).unwrap();
    starts.elements()[0].error().unwrap();
}

/// Sets one setting of the topic, and resets all the others to their defaults.
pub fn alter_topic(name: &str, key: &str, value: &str) {
    let change = AlterConfig::new(ResourceSpecifier::Topic(name)).set(key, value);
    let results = pollster::block_on(ADMIN.alter_configs([&change], &AdminOptions::new()));
    results.unwrap().remove(0).unwrap();
    until("the setting", || topic_setting(name, key) == value);
}

pub fn topic_setting(name: &str, key: &str) -> String {
    let resource = ResourceSpecifier::Topic(name);
    let results = pollster::block_on(ADMIN.describe_configs([&resource], &AdminOptions::new()));
    results.unwrap().remove(0).unwrap().get(key).unwrap().value.clone().unwrap()
}

/// Deletes a consumer group, which has the same effect as the expiry of its offsets.
pub fn delete_group(name: &str) {
    until("the group to be empty", || {
        let results = pollster::block_on(ADMIN.delete_groups(&[name], &AdminOptions::new()));
        results.unwrap()[0].is_ok()
    });
}

/// A transactional producer that has begun a transaction.
pub fn producer(transactional_id: &str) -> BaseProducer {
    let producer: BaseProducer =
        config(&KAFKA.brokers).set("transactional.id", transactional_id).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    producer
}

/// A plain producer for one topic.
pub struct Writer {
    pub topic: String,
    producer: BaseProducer,
}

impl Writer {
    /// Creates the topic, with unlimited retention.
    pub fn new(topic: String, partitions: i32) -> Self {
        Self::with(topic, partitions, &[("retention.ms", "-1")])
    }

    /// Creates the topic with these settings.
    pub fn with(topic: String, partitions: i32, settings: &[(&str, &str)]) -> Self {
        create_topic(&topic, partitions, settings);
        Self {
            topic,
            producer: config(&KAFKA.brokers).set("enable.idempotence", "true").create().unwrap(),
        }
    }

    pub fn values(&self, partition: i32, values: impl IntoIterator<Item: AsRef<[u8]>>) {
        for value in values {
            self.producer
                .send(
                    BaseRecord::<(), _>::to(&self.topic)
                        .partition(partition)
                        .payload(value.as_ref()),
                )
                .map_err(|(error, _)| error)
                .unwrap();
        }
        self.producer.flush(TIMEOUT).unwrap();
    }

    pub fn record(
        &self,
        partition: i32,
        timestamp: i64,
        [key, payload]: [Option<&[u8]>; 2],
        headers: &[(&str, Option<&[u8]>)],
    ) {
        let headers = headers
            .iter()
            .fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value }));
        let record = BaseRecord { key, payload, ..BaseRecord::to(&self.topic) };
        self.producer
            .send(record.partition(partition).timestamp(timestamp).headers(headers))
            .map_err(|(error, _)| error)
            .unwrap();
        self.producer.flush(TIMEOUT).unwrap();
    }
}

/// UTF-8 as text, and any other bytes as a list of numbers.
fn readable(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("{bytes:?}"), String::from)
}

/// A record as a consumer sees it. A key or value that is not UTF-8 is shown as a list of bytes.
#[derive(Debug, Clone)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(key, _)| key == name)?;
        Some(str::from_utf8(value.as_ref()?).unwrap())
    }

    pub fn header_names(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.headers.iter().map(|(name, _)| &**name));
        names.sort();
        names
    }

    pub fn number(&self, header: &str) -> Option<u64> {
        self.header(header).map(|text| text.parse().unwrap())
    }

    /// The log position of the record's transaction, and the record's number within it. A snapshot
    /// row has none, and neither has a message of the library, whose id may end in digits by chance.
    pub fn position(&self) -> Option<(u64, u64)> {
        let (_, position) = self.header("waybill.txn")?.rsplit_once([':', '-'])?;
        Some((position.parse().ok()?, self.number("waybill.seq")?))
    }

    /// The part of a MySQL GTID before its number. Only positions with the same source can be
    /// compared, since each server numbers its own transactions.
    pub fn gtid_source(&self) -> Option<&str> {
        Some(self.header("waybill.txn")?.rsplit_once(':')?.0).filter(|start| start.contains('-'))
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(self.value.as_deref().unwrap_or("null")).unwrap()
    }

    /// `topic key value headers`, without the headers of waybill's that most records have.
    pub fn line(&self) -> String {
        let text = |field: &Option<String>| field.clone().unwrap_or("null".into());
        let mut line = format!("{} {} {}", self.topic, text(&self.key), text(&self.value));
        for (key, value) in &self.headers {
            let own = key.strip_prefix("waybill.").unwrap_or_default();
            if !["origin", "txn", "seq", "count", "order", "row"].contains(&own) {
                let value = value.as_deref().map_or("null".into(), readable);
                line += &format!(" {key}={value}");
            }
        }
        line
    }
}

/// The partition's end offset at the client's isolation level. Waits for the partition to have a
/// leader.
fn end_offset(client: &Client<impl ClientContext>, topic: &str, partition: i32) -> i64 {
    let ask = || {
        let watermarks = client.fetch_watermarks(topic, partition, SHORT_TIMEOUT);
        // Without fresh metadata, the client would keep asking a leader that is gone.
        Ok(watermarks.inspect_err(|_| _ = client.fetch_metadata(Some(topic), SHORT_TIMEOUT)).ok())
    };
    wait_for("a leader", ask).unwrap().1
}

/// A `read_committed` consumer of whole topics.
pub struct Reader {
    consumer: BaseConsumer,
    admin: Arc<Admin>,
    /// The next offset of each partition.
    next: HashMap<(String, i32), i64>,
    /// How long to wait for an open transaction, in case it is a commit that has yet to show.
    pub open_transaction_wait: Duration,
}

impl Reader {
    pub fn new(topics: &[String]) -> Self {
        Self::with(&KAFKA.brokers, ADMIN.clone(), topics)
    }

    pub fn on(brokers: &str, topics: &[String]) -> Self {
        Self::with(brokers, admin(brokers), topics)
    }

    fn with(brokers: &str, admin: Arc<Admin>, topics: &[String]) -> Self {
        let mut config = config(brokers);
        config
            .set("group.id", "tests")
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", "earliest")
            .set("enable.auto.commit", "false");
        config
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "1");
        let consumer: BaseConsumer = config.create().unwrap();
        let mut next = HashMap::new();
        for topic in topics {
            let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).unwrap();
            for partition in metadata.topics()[0].partitions() {
                next.insert((topic.clone(), partition.id()), 0);
            }
        }
        Self { consumer, admin, next, open_transaction_wait: SHORT_TIMEOUT }
    }

    /// Whether every replica of every partition in the cluster is in sync.
    pub fn is_replicated(&self) -> bool {
        self.admin.inner().fetch_metadata(None, SHORT_TIMEOUT).is_ok_and(|metadata| {
            let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            partitions.all(|partition| partition.isr().len() == partition.replicas().len())
        })
    }

    /// The records that have been committed since the last call.
    pub fn read(&mut self) -> Vec<Record> {
        let mut partitions = TopicPartitionList::new();
        for ((topic, partition), &offset) in &self.next {
            partitions.add_partition_offset(topic, *partition, Offset::Offset(offset)).unwrap();
        }
        // A commit becomes visible shortly after it succeeds; an open transaction never does.
        let start = Instant::now();
        let end = |(topic, partition): &(String, i32)| {
            let written = end_offset(self.admin.inner(), topic, *partition);
            let settled = || {
                let stable = end_offset(self.consumer.client(), topic, *partition);
                Ok((stable >= written || start.elapsed() > self.open_transaction_wait)
                    .then_some(stable))
            };
            wait_for("a commit to show", settled).unwrap()
        };
        let ends: HashMap<_, _> = self.next.keys().map(|key| (key.clone(), end(key))).collect();
        self.consumer.assign(&partitions).unwrap();
        let mut records = Vec::new();
        let is_done = |consumer: &BaseConsumer, next: &HashMap<_, i64>| {
            consumer.position().unwrap().elements().iter().all(|position| {
                let key = (position.topic().to_owned(), position.partition());
                position.offset().to_raw().unwrap().max(next[&key]) >= ends[&key]
            })
        };
        let mut at_an_end = true;
        while !(at_an_end && is_done(&self.consumer, &self.next)) {
            let polled = self.consumer.poll(TIMEOUT).expect("the topics have no end");
            at_an_end = matches!(polled, Err(KafkaError::PartitionEOF(_)));
            let is_outage = matches!(
                polled,
                Err(KafkaError::MessageConsumption(BrokerTransportFailure | AllBrokersDown))
            );
            if at_an_end || is_outage {
                continue;
            }
            let message = polled.unwrap();
            let text = |bytes: Option<&[u8]>| bytes.map(readable);
            let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
            self.next.insert((message.topic().into(), message.partition()), message.offset() + 1);
            records.push(Record {
                topic: message.topic().into(),
                partition: message.partition(),
                offset: message.offset(),
                timestamp: message.timestamp().to_millis().unwrap(),
                key: text(message.key()),
                value: text(message.payload()),
                headers: headers
                    .map(|header| (header.key.into(), header.value.map(Vec::from)))
                    .collect(),
            });
        }
        self.consumer.unassign().unwrap();
        records
    }
}

/// All committed records: snapshot rows by topic, then the others in the source's order.
pub fn in_source_order(topics: &[String]) -> Vec<Record> {
    let mut reader = Reader::new(topics);
    reader.open_transaction_wait *= 5;
    let mut records = reader.read();
    records.sort_by_key(|record| {
        (record.position(), record.topic.clone(), record.partition, record.offset)
    });
    records
}
