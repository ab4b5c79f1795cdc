//! Dropping what a pipeline has stored, so that it starts over.

use serde_json::value::RawValue;
use waybill_config::{Pipeline, Source};
use waybill_core::{Result, Stop};
use waybill_kafka::KafkaSink;
use waybill_kafka::source::KafkaSource;

use crate::checkpoint;

const TARGET_CHECKPOINT: &str = "its rows of `waybill.checkpoint`";

/// A reset that is ready to be carried out.
pub struct Reset<'a> {
    pipeline: &'a Pipeline,
    stop: &'a Stop,
    /// The database's part of the checkpoint, which says whether its slot was adopted.
    checkpoint: Option<Box<RawValue>>,
}

impl<'a> Reset<'a> {
    /// Fails if Kafka cannot be reached, so that the user is not asked in vain.
    pub fn prepare(pipeline: &'a Pipeline, stop: &'a Stop) -> Result<Self> {
        if let Some(settings) = pipeline.kafka.clone() {
            drop(KafkaSink::new(settings).prepare_reset()?);
        }
        // A checkpoint that cannot be read is a reason to reset, and must not prevent it.
        let stored = pipeline
            .database()
            .and_then(|(index, _)| checkpoint::read(pipeline, index, stop).ok()?);
        Ok(Self { pipeline, stop, checkpoint: stored.map(|stored| stored.position) })
    }

    /// The names of the objects that [`Reset::run`] would drop.
    pub fn objects(&self) -> Result<Vec<String>> {
        let mut objects = Vec::new();
        for source in self.pipeline.sources() {
            match source {
                Source::Database(database, _) => {
                    objects.extend(database.owned_objects(self.checkpoint.as_deref(), self.stop)?);
                }
                Source::Kafka { settings, owns_group: true, .. } => {
                    objects.push(format!("group `{}`", settings.group))
                }
                _ => {}
            }
        }
        if let Some(kafka) = &self.pipeline.kafka {
            objects.push(format!("checkpoint topic `{}`", kafka.checkpoint_topic()));
        }
        objects.extend(self.pipeline.postgres.as_ref().map(|_| TARGET_CHECKPOINT.into()));
        Ok(objects)
    }

    /// The consumer groups that keep their offsets, because the user named them and others may
    /// use them.
    pub fn kept_groups(&self) -> impl Iterator<Item = &str> {
        self.pipeline.sources().filter_map(|source| match source {
            Source::Kafka { settings, owns_group: false, .. } => Some(settings.group.as_str()),
            _ => None,
        })
    }

    /// Returns the names of the objects that were dropped.
    pub fn run(&self) -> Result<Vec<String>> {
        let sink = self.pipeline.kafka.clone().map(KafkaSink::new);
        // Kafka must answer before the database loses anything.
        let mut delete_checkpoint = sink.as_ref().map(KafkaSink::prepare_reset).transpose()?;
        let target = self.pipeline.postgres.as_ref();
        let mut delete_rows = target.map(|target| target.prepare_reset(self.stop)).transpose()?;
        let mut had_rows = false;
        let mut dropped = Vec::new();
        for source in self.pipeline.sources() {
            if let Source::Kafka { settings, owns_group: true, .. } = source
                && KafkaSource::reset(settings)?
            {
                dropped.push(format!("group `{}`", settings.group));
            }
        }
        let mut deleted_topic = None;
        let mut drop_checkpoint = || {
            if let Some(delete) = delete_checkpoint.take() {
                deleted_topic = delete()?;
            }
            if let Some(delete) = delete_rows.take() {
                had_rows = delete()?;
            }
            Ok(())
        };
        match self.pipeline.database() {
            Some((_, database)) => {
                let checkpoint = self.checkpoint.as_deref();
                dropped.extend(database.reset(checkpoint, self.stop, &mut drop_checkpoint)?);
            }
            None => drop_checkpoint()?,
        }
        dropped.extend(deleted_topic.map(|topic| format!("checkpoint topic `{topic}`")));
        dropped.extend(had_rows.then(|| TARGET_CHECKPOINT.into()));
        Ok(dropped)
    }
}
