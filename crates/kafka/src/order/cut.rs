//! What a pipeline's checkpoint topic tells a reader of its records.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use waybill_core::{Diagnostic, Error, Result, StateEntries, Stop};
use waybill_kafka_client::probe_cluster;

use super::reader::ReaderSettings;
use crate::Client;
use crate::acls::READ_OPERATIONS;
use crate::checkpoint::CheckpointTopic;
use crate::describe::TOPICS_PER_REQUEST;
use crate::topics::Admin;
use crate::written_topics::TOPIC_ENTRY_PREFIX;

pub const CUT_ENTRY: &str = "order";

/// The numbers of the records that are committed. This is stored data: every later release must
/// read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub first: u64,
    pub last: u64,
    /// The last record's transaction goes on in a later commit.
    pub split: bool,
}

impl Cut {
    pub fn parse(json: &[u8]) -> Result<Self> {
        let cut = serde_json::from_slice::<Self>(json).ok();
        cut.filter(|cut| cut.first > 0 && cut.last < u64::MAX / 2).ok_or_else(|| {
            Error::stop(format!("the checkpoint topic's entry `{CUT_ENTRY}` cannot be read"))
                .fix("use the release of waybill that wrote it, or a later one")
        })
    }

    pub fn find(state: &StateEntries) -> Result<Option<Self>> {
        let entry = state.entries.iter().find(|(name, _)| name == CUT_ENTRY);
        entry.map(|(_, json)| Self::parse(json)).transpose()
    }
}

/// The committed state of the pipeline whose records are read.
pub struct Upstream {
    pub state: StateEntries,
    pub(super) cut: Cut,
    /// An offset of the checkpoint topic before which `state` has every change.
    pub(super) offset: i64,
}

impl Upstream {
    /// The inner error says why the pipeline has no cut yet.
    pub fn read(client: &Client, pipeline: &str, stop: &Stop) -> Result<Result<Self>> {
        let topic = CheckpointTopic::of_pipeline(pipeline, client);
        let reader = topic.reader("read_committed")?;
        probe_cluster(&reader, client.brokers(), &topic.name)?;
        let in_context = |error| topic.add_context(error);
        let admin = Admin::new(client)?;
        admin.require_reading([&*topic.name])?;
        if admin.find(&topic.name, READ_OPERATIONS).map_err(in_context)?.is_none() {
            let error = Error::stop(format!("pipeline `{pipeline}` has no topic `{}`", topic.name));
            return Ok(Err(error.fix("check its name and the brokers, or run it first")));
        }
        // This waits until every commit that has succeeded can be seen.
        topic.read(stop).map_err(in_context)?;
        let (_, offset) = topic.watermarks(&reader, stop).map_err(in_context)?;
        let state = topic.state_entries(stop).map_err(in_context)?;
        Ok(Cut::find(&state)?.map(|cut| Self { state, cut, offset }).ok_or_else(|| {
            Error::stop(format!("pipeline `{pipeline}` has not numbered its records")).fix(
                "run it with this release, a source of rows, transaction headers and no `--instance`",
            )
        }))
    }

    /// As [`Upstream::read`], but waits for a pipeline that has yet to run, unless the reader is to
    /// end once it has caught up.
    pub fn wait_for(settings: &ReaderSettings, stop: &Stop) -> Result<Self> {
        let mut has_warned = false;
        loop {
            match Self::read(&settings.client, &settings.pipeline, stop)? {
                Err(error) if !settings.until_caught_up => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("{error}; waiting for it");
                    }
                    stop.sleep(Duration::from_secs(1))?;
                }
                outcome => return outcome,
            }
        }
    }

    /// Warns of each chosen topic that the pipeline has not written to, and fails unless all that it
    /// has written to may be read.
    pub fn check_topics(&self, settings: &ReaderSettings) -> Result<Vec<Diagnostic>> {
        let names = self.state.entries.iter().map(|(name, _)| name);
        let written = Vec::from_iter(names.filter_map(|it| it.strip_prefix(TOPIC_ENTRY_PREFIX)));
        let admin = Admin::new(&settings.client)?;
        for names in written.chunks(TOPICS_PER_REQUEST) {
            let fine = admin.find_all(names, READ_OPERATIONS)?;
            admin.require_reading(names.iter().copied().filter(|&it| !fine.contains_key(it)))?;
        }
        let unwritten = settings.topics.iter().filter(|name| !written.contains(&name.as_str()));
        let warning = |name: &String| {
            Diagnostic::warning(format!(
                "pipeline `{}` has not written to `{name}`",
                settings.pipeline
            ))
            .suggest(name, &written)
        };
        Ok(unwritten.map(warning).collect())
    }

    /// The number of committed records after the one numbered `order`.
    pub fn records_after(&self, order: u64) -> u64 {
        self.cut.last.saturating_sub(order.max(self.cut.first - 1))
    }
}
