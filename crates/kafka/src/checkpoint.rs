//! The checkpoint topic: how it must be set up, and how to read its newest record.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};
use waybill_core::{Diagnostic, Error, Result, SHARED_STATE_PREFIX, StateEntries, Stop};
use waybill_kafka_client::{Acl, ConnectionMonitor, REQUEST_TIMEOUT, Reader, Resource, classify};

use crate::topics::{Admin, Topic};
use crate::{Client, SinkSettings, watermarks};

/// The replication factor below which waybill warns that the checkpoint could be lost.
const SAFE_REPLICAS: usize = 3;
/// The `min.insync.replicas` below which waybill gives the same warning.
const SAFE_MIN_ISR: usize = 2;
/// Segments are kept small, because the active segment is never compacted.
const SEGMENT_BYTES: &str = "8388608";
/// The smallest `segment.bytes` that Confluent Cloud allows.
const MANAGED_SEGMENT_BYTES: &str = "52428800";
/// The `segment.bytes` above which waybill warns that the topic is seldom compacted.
const MAX_SEGMENT_BYTES: u64 = 128 << 20;
const POLL: Duration = Duration::from_millis(50);

pub fn topic_name(pipeline: &str) -> String {
    format!("waybill.{pipeline}.checkpoint")
}

/// The compacted topic that holds a pipeline's checkpoints and state entries.
pub struct CheckpointTopic<'a> {
    pub name: String,
    /// The record key of this instance's checkpoint.
    pub key: String,
    pipeline: &'a str,
    client: &'a Client,
}

impl<'a> CheckpointTopic<'a> {
    pub fn of(settings: &'a SinkSettings) -> Self {
        Self {
            key: settings.checkpoint_key(),
            ..Self::of_pipeline(&settings.pipeline, &settings.client)
        }
    }

    /// The topic, for a pipeline that has no replicas.
    pub fn of_pipeline(pipeline: &'a str, client: &'a Client) -> Self {
        Self { name: topic_name(pipeline), key: pipeline.into(), pipeline, client }
    }

    /// The record key of a state entry. A shared entry belongs to the pipeline, and any other entry
    /// to this instance.
    pub fn state_key(&self, name: &str) -> String {
        let owner = if name.starts_with(SHARED_STATE_PREFIX) { self.pipeline } else { &self.key };
        format!("{owner} {name}")
    }

    pub fn add_context(&self, error: Error) -> Error {
        error.context(format!("checkpoint topic `{}`", self.name))
    }

    pub fn reader(&self, isolation: &str) -> Result<Reader> {
        let config = self.client.reader_config(&format!("waybill.{}", self.key), isolation);
        self.client.create(&config, ConnectionMonitor::default())
    }

    /// The configurations to try when creating the topic, best first. Managed services reject some
    /// settings.
    pub fn candidates(&self, admin: &Admin) -> Result<[NewTopic<'_>; 3]> {
        let replicas = admin.metadata(&self.name)?.brokers().len().clamp(1, SAFE_REPLICAS);
        let compacted = || {
            NewTopic::new(&self.name, 1, TopicReplication::Fixed(replicas as i32))
                .set("cleanup.policy", "compact")
        };
        Ok([
            compacted()
                .set("segment.bytes", SEGMENT_BYTES)
                .set("unclean.leader.election.enable", "false"),
            compacted().set("segment.bytes", MANAGED_SEGMENT_BYTES),
            compacted(),
        ])
    }

    /// Errors and warnings for the settings of an existing topic that put the checkpoint at risk.
    pub fn diagnostics(&self, topic: &Topic) -> Vec<Diagnostic> {
        let name = &self.name;
        let about = |fault: &str| format!("checkpoint topic `{name}` {fault}");
        let alter = |setting: &str| {
            format!(
                "kafka-configs.sh --bootstrap-server {} --alter --topic {name} \
                 --add-config {setting}",
                self.client.brokers()
            )
        };
        if topic.settings.is_empty() {
            let acl = Acl { resource: Resource::Topic(name), operations: &["DescribeConfigs"] };
            return vec![
                Diagnostic::error(about("does not show its settings"))
                    .fix(self.client.acl_command(acl)),
            ];
        }
        let mut diagnostics = Vec::new();
        if topic.partitions != 1 {
            let fault = format!("has {} partitions, and must have one", topic.partitions);
            diagnostics.push(
                Diagnostic::error(about(&fault))
                    .fix("if it is empty, delete it: waybill will create it"),
            );
        }
        if topic.setting("cleanup.policy") != "compact" {
            let fault = "must have `cleanup.policy=compact` alone, or the checkpoint could expire";
            diagnostics.push(Diagnostic::error(about(fault)).fix(alter("cleanup.policy=compact")));
        }
        if topic.setting("unclean.leader.election.enable") == "true" {
            let fault = "allows unclean leader election, which could bring back an old checkpoint";
            diagnostics.push(
                Diagnostic::error(about(fault)).fix(alter("unclean.leader.election.enable=false")),
            );
        }
        if topic.setting("segment.bytes").parse().is_ok_and(|bytes: u64| bytes > MAX_SEGMENT_BYTES)
        {
            let fault = "has large segments, so it is seldom compacted";
            diagnostics.push(
                Diagnostic::warning(about(fault))
                    .fix(alter(&format!("segment.bytes={SEGMENT_BYTES}"))),
            );
        }
        let in_sync: usize = topic.setting("min.insync.replicas").parse().unwrap_or(1);
        if topic.replicas < SAFE_REPLICAS || in_sync < SAFE_MIN_ISR {
            let fault = format!(
                "has {} replica(s), of which {in_sync} must be in sync, so losing a broker \
                 can lose the checkpoint",
                topic.replicas
            );
            let fix = format!(
                "in production, use {SAFE_REPLICAS} with `min.insync.replicas={SAFE_MIN_ISR}`"
            );
            diagnostics.push(Diagnostic::warning(about(&fault)).fix(fix));
        }
        diagnostics
    }

    /// The newest committed checkpoint. Earlier writers must have been fenced.
    ///
    /// For a `read_committed` reader a partition ends at the last stable offset, which any open
    /// transaction holds back. So this first waits until that offset has reached the log's true
    /// end.
    pub fn read(&self, stop: &Stop) -> Result<Option<Vec<u8>>> {
        const TAIL_RECORDS: i64 = 64;
        let (start, end) = self.watermarks(&self.reader("read_uncommitted")?, stop)?;
        if start == end {
            return Ok(None);
        }
        let reader = self.reader("read_committed")?;
        let waiting_since = Instant::now();
        let mut has_logged = false;
        while self.watermarks(&reader, stop)?.1 < end {
            if !has_logged && waiting_since.elapsed() > Duration::from_secs(2) {
                has_logged = true;
                tracing::info!("waiting for an open transaction on `{}` to end", self.name);
            }
            stop.sleep(POLL)?;
        }
        let tail = start.max(end - TAIL_RECORDS);
        let newest = |from| {
            let mut last = None;
            self.scan(&reader, from..end, stop, |key, value| {
                if key == self.key.as_bytes() {
                    last = Some(value.map(Vec::from));
                }
            })
            .map(|()| last)
        };
        match newest(tail)? {
            None if tail > start => Ok(newest(start)?.flatten()),
            found => Ok(found.flatten()),
        }
    }

    /// The latest value of each state entry of this instance, and of each shared entry. An empty
    /// value deletes its entry. Call this after [`CheckpointTopic::read`], which waits until all
    /// entries are stable.
    pub fn state_entries(&self, stop: &Stop) -> Result<StateEntries> {
        let reader = self.reader("read_committed")?;
        let prefixes = [self.state_key(""), self.state_key(SHARED_STATE_PREFIX)];
        let mut state_entries = HashMap::new();
        let mut count = 0;
        let mut checkpoint = None;
        let (start, end) = self.watermarks(&reader, stop)?;
        if start < end {
            self.scan(&reader, start..end, stop, |key, value| {
                if key == self.key.as_bytes() {
                    checkpoint = value.map(Vec::from);
                } else if prefixes.iter().any(|prefix| key.starts_with(prefix.as_bytes())) {
                    count += 1;
                    state_entries.insert(key.to_vec(), (count, value.unwrap_or_default().to_vec()));
                }
            })?;
        }
        let mut state_entries = Vec::from_iter(state_entries);
        state_entries.sort_by_key(|(_, (order, _))| *order);
        let named = state_entries.into_iter().filter_map(|(key, (_, value))| {
            Some((str::from_utf8(&key).ok()?.split_once(' ')?.1.to_owned(), value))
        });
        Ok(StateEntries {
            entries: named.filter(|(_, value)| !value.is_empty()).collect(),
            checkpoint,
        })
    }

    /// The topic's start and end offsets, at the isolation level of `reader`.
    pub fn watermarks(&self, reader: &Reader, stop: &Stop) -> Result<(i64, i64)> {
        let start = Instant::now();
        loop {
            match watermarks::of(reader, &self.name, 0) {
                Ok(offsets) => return Ok(offsets),
                // A new topic has no leader for a moment.
                Err(_) if start.elapsed() < REQUEST_TIMEOUT / 2 => stop.sleep(POLL)?,
                Err(error) => return Err(classify(&error)),
            }
        }
    }

    /// Calls `visit` with the key and value of each record in `offsets`.
    fn scan(
        &self,
        reader: &Reader,
        offsets: Range<i64>,
        stop: &Stop,
        mut visit: impl FnMut(&[u8], Option<&[u8]>),
    ) -> Result<()> {
        let mut partitions = TopicPartitionList::new();
        partitions
            .add_partition_offset(&self.name, 0, Offset::Offset(offsets.start))
            .and_then(|()| reader.assign(&partitions))
            .map_err(|error| classify(&error))?;
        let mut last_record = Instant::now();
        while last_record.elapsed() < REQUEST_TIMEOUT {
            stop.check()?;
            match reader.poll(POLL) {
                // A busy writer never lets the reader reach the partition's end.
                Some(Ok(record)) if record.offset() >= offsets.end => return Ok(()),
                Some(Ok(record)) => {
                    last_record = Instant::now();
                    visit(record.key().unwrap_or_default(), record.payload());
                }
                // A new leader reports an earlier end until it learns its followers' offsets.
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    let position = reader.position().map_err(|error| classify(&error))?;
                    let reached = position.elements().first().and_then(|it| it.offset().to_raw());
                    if reached >= Some(offsets.end) {
                        return Ok(());
                    }
                }
                // The group is never joined: it is named only because librdkafka requires one.
                None
                | Some(Err(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed))) => {}
                Some(Err(error)) => return Err(classify(&error)),
            }
        }
        Err(Error::retry("reading it timed out"))
    }
}
