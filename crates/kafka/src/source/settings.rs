//! What a Kafka source reads, and from where.

use regex_lite::Regex;
use waybill_core::{Diagnostic, Located, SHARED_STATE_PREFIX};

use crate::Client;

#[derive(Clone)]
pub struct Settings {
    pub pipeline: String,
    /// Tells this source from every other member of its group, and is the same after a restart.
    pub member: String,
    pub has_replicas: bool,
    pub client: Client,
    pub group: String,
    pub selection: Selection,
    pub start: Start,
    /// Keys and values must be UTF-8.
    pub is_text: bool,
    /// Adds the header in which Numaflow names a record's topic.
    pub names_topic: bool,
    /// The Kafka sink's client, if there is one.
    pub sink: Option<Client>,
    /// The topics that its records go straight to, on its own cluster.
    pub fed_topics: Vec<String>,
    pub until_caught_up: bool,
    pub dry_run: bool,
}

impl Settings {
    /// What starts the names of the memos in which replicas of one group leave their marks.
    pub(super) fn shared_entry_prefix(&self) -> Option<String> {
        self.has_replicas.then(|| format!("{SHARED_STATE_PREFIX}offsets/{}/", self.group))
    }
}

#[derive(Clone)]
pub enum Selection {
    Topics(Vec<String>),
    Pattern(Pattern),
    /// These partitions of each topic, whoever else reads them.
    Partitions(Vec<String>, Vec<i32>),
    /// Whatever control messages say.
    Control,
}

/// Where a partition is read from, until the pipeline has committed an offset for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Start {
    /// The group's offset, or else as `auto.offset.reset` says.
    Default,
    Beginning,
    End,
    TimeMillis(i64),
    /// By partition.
    Offsets(Vec<(i32, i64)>),
}

/// Matches whole names, as in Java's client. librdkafka's patterns are another dialect.
#[derive(Clone)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn parse(text: &Located<String>) -> Result<Self, Diagnostic> {
        let whole =
            Regex::new(&text.value).and_then(|_| Regex::new(&format!("^(?:{})$", text.value)));
        whole.map(Self).map_err(|error| {
            text.error(format!("this pattern cannot be used: {error}"))
                .fix("write a regular expression with no look-around and no back-reference")
        })
    }

    /// Never Kafka's own topics, nor checkpoints: reading one would write to it again.
    pub fn matches(&self, topic: &str) -> bool {
        !waybill_core::topic::is_internal(topic) && self.0.is_match(topic)
    }
}

impl Selection {
    /// Whether it is known beforehand to take in this topic.
    pub fn covers(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) | Self::Partitions(topics, _) => {
                topics.iter().any(|name| name == topic)
            }
            Self::Pattern(pattern) => pattern.matches(topic),
            Self::Control => false,
        }
    }
}
