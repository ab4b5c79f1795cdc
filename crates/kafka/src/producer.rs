//! The sink's producer, which writes messages and their checkpoint in one transaction.

use std::time::Duration;

use waybill_core::calendar::now_micros;
use waybill_core::{Commit, Error, Header, MessageRef, Result, Stop, failpoint};
use waybill_kafka_producer::{
    GroupOffsets, Producer, Record, Settings, StartError, TransactionSettings,
};

use crate::SinkSettings;
use crate::checkpoint::CheckpointTopic;
use crate::order::Numbering;

/// The shortest transaction timeout to fall back to when the brokers reject longer ones.
const MIN_TIME_LIMIT: Duration = Duration::from_secs(1);
/// How many bytes are appended between looks at the network.
const PROGRESS_BYTES: usize = 256 << 10;
const ABORT_WAIT: Duration = Duration::from_secs(3);

/// A producer for the sink. It is replaced after its first error.
pub struct SinkProducer {
    inner: Producer,
    checkpoint_topic: String,
    /// The `transaction.timeout.ms` that the brokers accepted.
    pub time_limit: Duration,
}

impl SinkProducer {
    /// Creates the producer, and fences every earlier producer with its transactional id. The
    /// transaction timeout is halved until the brokers accept it.
    pub fn start(settings: &SinkSettings, mut time_limit: Duration, stop: &Stop) -> Result<Self> {
        loop {
            match start(settings, time_limit, stop) {
                Ok(inner) => {
                    return Ok(Self {
                        inner,
                        checkpoint_topic: settings.checkpoint_topic(),
                        time_limit,
                    });
                }
                Err(StartError::TimeoutTooLong(_)) if time_limit > MIN_TIME_LIMIT => {
                    tracing::debug!("the brokers refuse a transaction timeout of {time_limit:?}");
                    time_limit = (time_limit / 2).max(MIN_TIME_LIMIT);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Tests the ACL on the transactional id. It initialises with a timeout that brokers reject,
    /// which they do only after checking the ACL.
    pub fn check_transactional_id(settings: &SinkSettings) -> Result<()> {
        const NEVER_ALLOWED: Duration = Duration::from_millis(i32::MAX as u64);
        match start(settings, NEVER_ALLOWED, &Stop::default()) {
            Ok(_) | Err(StartError::TimeoutTooLong(_)) => Ok(()),
            Err(StartError::Other(error)) => Err(error),
        }
    }

    /// Has the metadata of `topics` fetched in one request, ahead of their records.
    pub fn prefetch<'a>(&mut self, topics: impl IntoIterator<Item = &'a String>) {
        for topic in topics {
            self.inner.prefetch(topic);
        }
    }

    /// Adds messages to the transaction, and blocks while the brokers are behind.
    pub fn send(
        &mut self,
        messages: &mut dyn Iterator<Item = MessageRef<'_>>,
        mut numbering: Option<&mut Numbering>,
    ) -> Result<()> {
        self.inner.include(&self.checkpoint_topic, 0)?;
        let mut bytes = 0;
        for message in messages {
            let MessageRef { topic, partition, key, value, .. } = message;
            let timestamp_millis = match message.timestamp_millis {
                0 => now_micros() / 1000,
                millis => millis,
            };
            let order = numbering.as_mut().and_then(|numbering| numbering.next(message.output));
            let order = order.map(|value| (Header::ORDER.as_bytes(), Some(value)));
            #[expect(
                clippy::map_identity,
                reason = "it shortens the items' lifetime to that of `order`"
            )]
            let headers = message.raw_headers().map(|(name, value)| (name, value)).chain(order);
            self.inner.append(&Record {
                topic,
                partition,
                timestamp_millis,
                key,
                value,
                headers,
                ticket: None,
            })?;
            bytes += message.size();
            if bytes >= PROGRESS_BYTES {
                bytes = 0;
                self.inner.wait_for_room()?;
            }
        }
        self.inner.wait_for_room()
    }

    pub fn wait_until_ready(&mut self) -> Result<()> {
        self.inner.wait_until_ready()
    }

    /// Commits the messages sent so far, together with a checkpoint and state entries.
    /// `own_entries` are the sink's own state entries.
    pub fn commit(
        &mut self,
        topic: &CheckpointTopic<'_>,
        commit: &Commit,
        own_entries: &[(String, Vec<u8>)],
    ) -> Result<()> {
        for (name, value) in commit.state_entries.iter().chain(own_entries) {
            // Compaction removes a tombstone's key in the end, and never an empty value's.
            self.store(&topic.state_key(name), Some(&value[..]).filter(|value| !value.is_empty()))?;
        }
        if !commit.checkpoint.is_empty() {
            self.store(&topic.key, Some(&commit.checkpoint))?;
        }
        for offsets in &commit.group_offsets {
            let offsets: &GroupOffsets = offsets.downcast_ref().ok_or_else(|| {
                Error::stop("the source's offsets are of a type that the Kafka sink does not know")
                    .fix("report this as a bug in waybill")
            })?;
            self.inner.add_offsets(offsets.clone());
        }
        self.inner.flush()?;
        failpoint::reach("before-commit");
        self.inner.commit().map_err(|error| error.context("a commit failed"))
    }

    fn store(&mut self, key: &str, value: Option<&[u8]>) -> Result<()> {
        self.inner.append(&Record {
            topic: &self.checkpoint_topic,
            partition: Some(0),
            timestamp_millis: now_micros() / 1000,
            key: Some(key.as_bytes()),
            value,
            headers: std::iter::empty(),
            ticket: None,
        })
    }

    /// Aborts any open transaction, to unblock `read_committed` consumers.
    pub fn abort(mut self) {
        self.inner.abort(ABORT_WAIT);
    }
}

fn start(settings: &SinkSettings, timeout: Duration, stop: &Stop) -> Result<Producer, StartError> {
    let mut client = settings.client.clone();
    client.set_default("compression.type", "lz4");
    let id = settings.transactional_id();
    let transaction = TransactionSettings { id, timeout, granted_prefix: None };
    Producer::start(&client, Settings::new(&client, Some(transaction)), stop)
}
