//! The Kafka sink: messages and their checkpoint in one transaction.

use std::collections::BTreeSet;
use std::sync::Arc;

use waybill_core::{
    Commit, Diagnostic, Error, MessageRef, Opened, Result, Resume, SNAPSHOT_REQUEST_PREFIX, Sink,
    StateEntries, Stop,
};
use waybill_kafka_client::{Acl, Resource, probe_cluster};

use crate::SinkSettings;
use crate::acls::{CHECKPOINT_OPERATIONS, READ_OPERATIONS, WRITE_OPERATIONS};
use crate::checkpoint::CheckpointTopic;
use crate::data_topic::DataTopic;
use crate::describe::TOPICS_PER_REQUEST;
use crate::formats::{self, FORMATS_ENTRY};
use crate::order::Numbering;
use crate::pending_topics::PendingTopics;
use crate::producer::SinkProducer;
use crate::topic_finder::TopicFinder;
use crate::topics::Admin;
use crate::validator::TopicValidator;
use crate::written_topics::{TOPIC_ENTRY_PREFIX, WrittenTopics};

/// Delivers messages to Kafka, and stores the pipeline's checkpoint in the same transaction.
pub struct KafkaSink {
    settings: SinkSettings,
    session: Option<Session>,
    /// The id of the checkpoint topic that this process has used.
    checkpoint_topic_id: Option<String>,
    /// The warnings about the checkpoint topic's settings have been logged.
    warned: bool,
    /// No attempt to create several topics together has failed.
    creates_in_bulk: bool,
}

/// The state that lasts from `open` to `close`.
struct Session {
    producer: SinkProducer,
    numbering: Option<Numbering>,
    topics: WrittenTopics,
    pending: Arc<PendingTopics>,
    /// The state entries as they were at `open`. The first commit clears them.
    state_entries: StateEntries,
    /// The new value of the formats entry, until a commit stores it.
    formats: Option<Vec<u8>>,
}

impl KafkaSink {
    pub fn new(settings: SinkSettings) -> Self {
        Self {
            settings,
            session: None,
            checkpoint_topic_id: None,
            warned: false,
            creates_in_bulk: true,
        }
    }

    /// Reports what would stop the pipeline from writing to `topics`, each of which comes with
    /// the index of its output. It changes nothing.
    pub fn check(&self, topics: &[(String, usize)]) -> Result<Vec<Diagnostic>> {
        let checkpoint = CheckpointTopic::of(&self.settings);
        let admin = self.connect(&checkpoint)?;
        let client = &self.settings.client;
        let id = self.settings.transactional_id();
        let found = admin.find_or_validate(&checkpoint.candidates(&admin)?, CHECKPOINT_OPERATIONS);
        let mut diagnostics = match &found {
            Ok(Some(topic)) => checkpoint.diagnostics(topic),
            Ok(None) => Vec::new(),
            Err(error) => vec![*checkpoint.add_context(error.clone()).diagnostic],
        };
        if matches!(found, Ok(Some(_))) && !self.settings.formats.is_empty() {
            let state_entries = checkpoint.state_entries(&Stop::default());
            if let Err(error) = state_entries.and_then(|entries| self.reconcile_formats(&entries)) {
                diagnostics.push(*error.diagnostic);
            }
        }
        // With no checkpoint topic, there is no running pipeline to fence.
        if matches!(admin.find(&checkpoint.name, &[]), Ok(None)) {
            if let Err(error) = SinkProducer::check_transactional_id(&self.settings) {
                diagnostics.push(*error.diagnostic);
            }
        } else if client.get("security.protocol").is_some_and(|protocol| protocol != "plaintext")
            || found.is_err()
        {
            let warning = Diagnostic::warning(format!(
                "not checked: the grant on transactional id `{id}`, since trying it could \
                 fence a running pipeline"
            ));
            diagnostics.push(warning.fix(client.acl_command(Acl {
                resource: Resource::TransactionalId(&id),
                operations: WRITE_OPERATIONS,
            })));
        }
        for topics in topics.chunks(TOPICS_PER_REQUEST) {
            let names = BTreeSet::from_iter(topics.iter().map(|(name, _)| &**name));
            let mut described =
                admin.find_all(&Vec::from_iter(names), WRITE_OPERATIONS).unwrap_or_default();
            for (name, output) in topics {
                let topic = DataTopic::new(&self.settings, name, *output);
                match topic.check(&admin, described.remove(name)) {
                    Ok(warning) => diagnostics.extend(warning),
                    Err(error) => {
                        diagnostics.push(*error.context(format!("topic `{name}`")).diagnostic)
                    }
                }
            }
        }
        Ok(diagnostics)
    }

    /// A warning for each of `topics` that a repair could not read. Any other problem is left to
    /// [`KafkaSink::check`].
    pub fn check_readable(&self, topics: &BTreeSet<String>) -> Vec<Diagnostic> {
        let Ok(admin) = self.connect(&CheckpointTopic::of(&self.settings)) else {
            return Vec::new();
        };
        let warning = |name: &str| {
            admin.find(name, WRITE_OPERATIONS).ok()??;
            let error = admin.require(Resource::Topic(name), READ_OPERATIONS).err()?;
            Some(error.context("a repair cannot read its topic").diagnostic.into_warning())
        };
        let mut warnings = Vec::new();
        for names in Vec::from_iter(topics.iter().map(String::as_str)).chunks(TOPICS_PER_REQUEST) {
            let fine = admin.find_all(names, READ_OPERATIONS).unwrap_or_default();
            let others = names.iter().copied().filter(|&name| !fine.contains_key(name));
            warnings.extend(others.filter_map(warning));
        }
        warnings
    }

    /// Reads the newest checkpoint without fencing a running pipeline.
    pub fn read_checkpoint(&self, stop: &Stop) -> Result<Option<Vec<u8>>> {
        let checkpoint = CheckpointTopic::of(&self.settings);
        let found = self.connect(&checkpoint)?.find(&checkpoint.name, READ_OPERATIONS);
        found
            .and_then(|found| if found.is_some() { checkpoint.read(stop) } else { Ok(None) })
            .map_err(|error| checkpoint.add_context(error))
    }

    /// Reads the newest checkpoint and the state entries, without fencing a running pipeline.
    pub fn read_state(&self, stop: &Stop) -> Result<StateEntries> {
        if self.read_checkpoint(stop)?.is_none() {
            return Ok(StateEntries::default());
        }
        let checkpoint = CheckpointTopic::of(&self.settings);
        checkpoint.state_entries(stop).map_err(|error| checkpoint.add_context(error))
    }

    /// Commits state entries, and a checkpoint unless that is empty. This fences a running
    /// pipeline, which recovers if it holds a lease, and finds the entries as it does so.
    pub fn write_state(&self, commit: &Commit, stop: &Stop) -> Result<()> {
        let mut producer =
            SinkProducer::start(&self.settings, self.settings.transaction_timeout(false), stop)?;
        let committed = producer.commit(&CheckpointTopic::of(&self.settings), commit, &[]);
        committed.map_err(Error::retry_if_fenced)
    }

    /// Fails if the cluster cannot be reached. Otherwise returns an action that deletes the
    /// checkpoint topic and gives its name, if there was one.
    pub fn prepare_reset(&self) -> Result<impl FnOnce() -> Result<Option<String>>> {
        let checkpoint = CheckpointTopic::of(&self.settings);
        let admin = self.connect(&checkpoint)?;
        Ok(move || {
            let existed =
                admin.delete(&checkpoint.name).map_err(|error| checkpoint.add_context(error))?;
            Ok(existed.then_some(checkpoint.name))
        })
    }

    fn reconcile_formats(&self, state_entries: &StateEntries) -> Result<Option<Vec<u8>>> {
        formats::reconcile(
            state_entries.with_prefix(FORMATS_ENTRY).pop().as_deref(),
            &self.settings.formats,
        )
    }

    /// Fails if the checkpoint topic was deleted since this process last opened it. A new
    /// checkpoint topic would look like a first start, and every record would be sent again.
    fn check_not_deleted(&self, admin: &Admin, name: &str) -> Result<()> {
        let Some(id) = &self.checkpoint_topic_id else { return Ok(()) };
        match admin.topic_ids([name])?.get(name) {
            Some(now) if now == id => Ok(()),
            _ => Err(Error::stop(format!(
                "checkpoint topic `{name}` was deleted while the pipeline ran, so what was \
                 delivered is unknown"
            ))
            .fix("run `waybill reset` to start over; consumers will get records again")),
        }
    }

    /// Returns an admin client, after checking that the cluster can be reached.
    fn connect(&self, checkpoint: &CheckpointTopic<'_>) -> Result<Admin> {
        let client = &self.settings.client;
        probe_cluster(&checkpoint.reader("read_committed")?, client.brokers(), &checkpoint.name)?;
        Admin::new(client)
    }
}

fn closed() -> Error {
    Error::retry("the Kafka sink is not open")
}

impl Sink for KafkaSink {
    fn open(&mut self, stop: &Stop, use_max_timeout: bool) -> Result<Opened> {
        let settings = &self.settings;

        let producer =
            SinkProducer::start(settings, settings.transaction_timeout(use_max_timeout), stop)?;

        let admin = Arc::new(Admin::new(&settings.client)?);
        let checkpoint = CheckpointTopic::of(settings);
        self.check_not_deleted(&admin, &checkpoint.name)?;
        let topic = checkpoint
            .candidates(&admin)
            .and_then(|candidates| admin.find_or_create(&candidates, CHECKPOINT_OPERATIONS));
        for diagnostic in
            checkpoint.diagnostics(&topic.map_err(|error| checkpoint.add_context(error))?)
        {
            if diagnostic.is_error() {
                return Err(diagnostic.into());
            } else if !self.warned {
                tracing::warn!("{diagnostic}");
            }
        }
        self.warned = true;
        let stored = checkpoint.read(stop).map_err(|error| checkpoint.add_context(error))?;

        self.checkpoint_topic_id = admin.topic_ids([&*checkpoint.name])?.remove(&checkpoint.name);
        let mut state_entries =
            checkpoint.state_entries(stop).map_err(|error| checkpoint.add_context(error))?;
        let formats = self.reconcile_formats(&state_entries)?;
        let mut topics =
            WrittenTopics::open(admin.clone(), state_entries.with_prefix(TOPIC_ENTRY_PREFIX))?;
        if let Some(id) = &self.checkpoint_topic_id {
            topics.known.insert(checkpoint.name.clone(), id.clone());
        }
        for table in topics.tables_to_refill(settings) {
            state_entries.entries.push((format!("{SNAPSHOT_REQUEST_PREFIX}{table}"), table.into()));
        }
        let pending = Arc::new(PendingTopics::new(settings.client.clone(), topics.found.clone()));
        let validator = TopicValidator::new(TopicFinder::new(
            admin,
            settings.clone(),
            topics.found.clone(),
            self.creates_in_bulk.then(|| pending.clone()),
            settings.expected_topics.iter().chain(topics.known.keys()).cloned().collect(),
        ));
        let time_limit = Some(producer.time_limit);
        let numbering = Numbering::resume(settings, &state_entries)?;
        self.session =
            Some(Session { producer, numbering, topics, pending, state_entries, formats });
        Ok(Opened {
            checkpoint: stored.map_or(Resume::Fresh, Resume::From),
            validator: Some(Box::new(validator)),
            time_limit,
        })
    }

    fn state_entries(&mut self, prefix: &str) -> Vec<Vec<u8>> {
        match &self.session {
            Some(session) => session.state_entries.with_prefix(prefix),
            None => Vec::new(),
        }
    }

    fn send(&mut self, messages: &mut dyn Iterator<Item = MessageRef<'_>>) -> Result<()> {
        let Session { producer, numbering, topics, pending, .. } =
            self.session.as_mut().ok_or_else(closed)?;
        pending.create()?;
        producer.prefetch(&topics.take_found());
        producer.send(messages, numbering.as_mut())
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        self.session.as_mut().ok_or_else(closed)?.producer.wait_until_ready()
    }

    fn commit(&mut self, commit: &Commit) -> Result<()> {
        let Session { producer, numbering, topics, state_entries, formats, .. } =
            self.session.as_mut().ok_or_else(closed)?;
        *state_entries = StateEntries::default();
        let mut own = topics.state_entries()?;
        if let Some(value) = formats.take() {
            own.push((FORMATS_ENTRY.into(), value));
        }
        own.extend(numbering.iter_mut().flat_map(|it| it.state_entries(commit.is_split)));
        producer.commit(&CheckpointTopic::of(&self.settings), commit, &own)
    }

    fn close(&mut self) {
        if let Some(session) = self.session.take() {
            self.creates_in_bulk &= !session.pending.has_failed();
            session.producer.abort();
        }
    }
}
