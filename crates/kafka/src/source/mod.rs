//! The Kafka source.
//!
//! The source's offsets advance exactly when its records are delivered, because they are committed
//! in the sink's transaction: as the group's offsets if source and sink are on one cluster, and
//! otherwise in the checkpoint. Only the first way lets replicas take over each other's partitions.

mod checkpoint;
mod consumer;
mod context;
mod control;
mod discovery;
mod fetcher;
mod offset_store;
mod position;
mod session;
mod settings;
mod start;

use rdkafka::consumer::Consumer as _;
use serde_json::value::RawValue;
use waybill_core::{
    Batch, Decoder, Diagnostic, Error, Flow, Lease, Recovery, Result, Resume, Source, StateReader,
    Stop,
};
use waybill_kafka_client::{ConnectionMonitor, REQUEST_TIMEOUT, Reader, Resource, probe_cluster};

use self::checkpoint::SourceState;
use self::consumer::Consumer;
use self::context::Context;
pub use self::control::Controller;
use self::offset_store::OffsetStore;
use self::session::Session;
pub use self::settings::{Pattern, Selection, Settings, Start};
use crate::Client;
use crate::acls::READ_OPERATIONS;
use crate::describe::TopicIds;
use crate::topics::Admin;

/// Reads committed records from Kafka topics.
pub struct KafkaSource {
    context: Context,
    session: Option<Session>,
}

impl KafkaSource {
    /// Returns the source, and a handle for sending it control messages.
    pub fn new(settings: Settings, decoder: Option<Box<dyn Decoder>>) -> (Self, Controller) {
        let (controller, commands) = Controller::new();
        let context = Context {
            settings,
            decoder,
            commands,
            stop: Stop::default(),
            finish_at: None,
            topic_ids: TopicIds::new(),
            replica_states: Vec::new(),
        };
        (Self { context, session: None }, controller)
    }

    /// Checks the source's ACLs, topics and partitions, and changes nothing. Fails if the cluster
    /// cannot be reached.
    pub fn preflight(settings: &Settings) -> Result<Vec<Diagnostic>> {
        cluster_id(&settings.client)?;
        let consumer = Consumer::new(settings, false, &Stop::default())?;
        let named = match &settings.selection {
            Selection::Topics(topics) | Selection::Partitions(topics, _) => topics.clone(),
            Selection::Pattern(pattern) => {
                consumer.topics(None)?.into_keys().filter(|topic| pattern.matches(topic)).collect()
            }
            Selection::Control => Vec::new(),
        };
        let admin = Admin::new(&settings.client)?;
        let resources = named
            .iter()
            .map(|topic| Resource::Topic(topic))
            .chain([Resource::Group(&settings.group)]);
        let acl_errors = Vec::from_iter(
            resources.filter_map(|resource| admin.require(resource, READ_OPERATIONS).err()),
        );
        if let Some(error) = acl_errors.iter().find(|error| error.recovery() != Recovery::Stop) {
            return Err(error.clone());
        } else if !acl_errors.is_empty() {
            return Ok(acl_errors.into_iter().map(|error| *error.diagnostic).collect());
        }
        let (topics, numbers) = match &settings.selection {
            Selection::Topics(topics) => (&topics[..], &[][..]),
            Selection::Partitions(topics, numbers) => (&topics[..], &numbers[..]),
            Selection::Pattern(_) if named.is_empty() => {
                return Ok(vec![Diagnostic::warning(
                    "no topic matches the source's `pattern` yet",
                )]);
            }
            Selection::Pattern(_) | Selection::Control => return Ok(Vec::new()),
        };
        let mut diagnostics = Vec::new();
        for topic in topics {
            match consumer.topics(Some(topic))?.get(topic) {
                None => diagnostics.push(
                    Diagnostic::warning(format!("topic `{topic}` does not exist yet"))
                        .fix("check its name; it will be read from its beginning once it does"),
                ),
                Some(count) => {
                    if let Some(number) = numbers.iter().find(|number| *number >= count) {
                        diagnostics.push(
                            Diagnostic::error(format!("topic `{topic}` has no partition {number}"))
                                .fix(format!("choose `partitions` below {count}")),
                        );
                    }
                }
            }
        }
        Ok(diagnostics)
    }

    /// The group's total lag, over the partitions for which it has committed an offset.
    pub fn lag(settings: &Settings) -> Result<i64> {
        let consumer = Consumer::new(settings, false, &Stop::default())?;
        let topics = consumer.topics(None)?.into_iter().filter(|(topic, _)| {
            settings.selection.covers(topic) || matches!(settings.selection, Selection::Control)
        });
        let partitions = Vec::from_iter(
            topics.flat_map(|(topic, count)| (0..count).map(move |number| (topic.clone(), number))),
        );
        let ends = consumer.offsets(&partitions, rdkafka::Offset::End)?;
        Ok(consumer
            .committed(&partitions)?
            .into_iter()
            .zip(ends)
            .filter_map(|(committed, end)| Some((end? - committed?.0).max(0)))
            .sum())
    }

    /// Deletes the group. Returns whether it existed.
    pub fn reset(settings: &Settings) -> Result<bool> {
        Admin::new(&settings.client)?
            .delete_group(&settings.group)
            .map_err(|error| error.context(format!("group `{}`", settings.group)))
    }
}

fn cluster_id(client: &Client) -> Result<String> {
    let reader: Reader =
        client.create(client.config(&[]).remove("group.id"), ConnectionMonitor::default())?;
    probe_cluster(&reader, client.brokers(), "__consumer_offsets")?;
    reader.client().fetch_cluster_id(REQUEST_TIMEOUT).ok_or_else(|| {
        Error::retry(format!("Kafka at {} does not give its cluster's id", client.brokers()))
    })
}

impl Source for KafkaSource {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.context.stop = stop.clone();
        Ok(Lease::NotOffered)
    }

    fn restore_state(&mut self, state_entries: StateReader<'_>) -> Result<()> {
        if let Some(prefix) = self.context.settings.shared_entry_prefix() {
            let parse =
                |json: &Vec<u8>| SourceState::parse(serde_json::from_slice(json).ok()?).ok();
            self.context.replica_states =
                state_entries(&prefix)?.iter().filter_map(parse).collect();
        }
        Ok(())
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        let settings = &self.context.settings;
        let cluster = cluster_id(&settings.client)?;
        let offset_store = match &settings.sink {
            _ if settings.dry_run => OffsetStore::Nothing,
            None if matches!(resume, Resume::Untracked) => OffsetStore::Group,
            Some(sink) if cluster_id(sink)? == cluster => OffsetStore::Transaction,
            _ => OffsetStore::Checkpoint,
        };
        if offset_store == OffsetStore::Checkpoint
            && settings.has_replicas
            && matches!(settings.selection, Selection::Topics(_) | Selection::Pattern(_))
        {
            return Err(Error::stop(
                "replicas cannot share a group when the source and the sink are on different \
                 clusters",
            )
            .fix("leave `--instance` out, or give each replica `partitions` of its own"));
        }
        let stored = match resume {
            Resume::From(json) => Some(SourceState::parse(json)?),
            Resume::Fresh | Resume::Untracked => None,
        };
        if let Some(stored) = stored.as_ref().filter(|stored| stored.cluster != cluster) {
            return Err(Error::stop(format!(
                "the checkpoint holds offsets of cluster {}, and the source is cluster {cluster}",
                stored.cluster
            ))
            .fix("correct the source's `brokers`, or start over with `waybill reset`"));
        }
        if matches!((resume, &settings.selection), (Resume::Untracked, Selection::Control)) {
            tracing::info!("the source starts with nothing to read, as no checkpoint is kept");
        }
        if offset_store != OffsetStore::Transaction {
            // In this case each replica's own checkpoint decides where its partitions resume.
            self.context.replica_states.clear();
        }
        self.session = Some(Session::open(&mut self.context, offset_store, cluster, stored)?);
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        self.session
            .as_mut()
            .ok_or_else(|| Error::retry("the Kafka source is not open"))?
            .read(&mut self.context, batch)
    }

    fn close(&mut self) {
        if let Some(session) = self.session.take() {
            session.close(&mut self.context);
        }
    }
}
