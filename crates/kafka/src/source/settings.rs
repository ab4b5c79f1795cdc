//! What a Kafka source reads, and from where.

use regex_lite::Regex;
use waybill_core::{Diagnostic, Located, SHARED_STATE_PREFIX};

use crate::Client;

/// The validated settings of a Kafka source.
#[derive(Clone)]
pub struct Settings {
    pub pipeline: String,
    /// The `group.instance.id`: unique in the group, and the same after a restart.
    pub member: String,
    pub has_replicas: bool,
    pub client: Client,
    pub group: String,
    pub selection: Selection,
    pub start: Start,
    /// Keys and values must be UTF-8.
    pub is_text: bool,
    /// Adds the header in which Numaflow names a record's topic.
    pub adds_topic_header: bool,
    /// The Kafka sink's client, if there is one.
    pub sink: Option<Client>,
    /// The topics on the source's own cluster that its records go straight to. Reading one would
    /// create a loop.
    pub sink_topics: Vec<String>,
    pub until_caught_up: bool,
    pub dry_run: bool,
}

impl Settings {
    /// The prefix of the state entries in which the replicas of one group share their positions.
    pub(super) fn shared_entry_prefix(&self) -> Option<String> {
        self.has_replicas.then(|| format!("{SHARED_STATE_PREFIX}offsets/{}/", self.group))
    }
}

/// How the pipeline file selects what to read.
#[derive(Clone)]
pub enum Selection {
    Topics(Vec<String>),
    Pattern(Pattern),
    /// These partitions of each topic, assigned directly and not through the group.
    Partitions(Vec<String>, Vec<i32>),
    /// The topics or partitions that control messages add.
    Control,
}

/// Where a partition is read from, until the pipeline has committed an offset for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Start {
    /// The group's committed offset, or else the one that `auto.offset.reset` selects.
    Default,
    Beginning,
    End,
    TimeMillis(i64),
    /// An offset for each partition number.
    Offsets(Vec<(i32, i64)>),
}

/// A topic pattern that matches whole names, as in Java's client. librdkafka's patterns are another
/// dialect.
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

    /// Whether `topic` matches. Kafka's internal topics and checkpoint topics never do, because
    /// reading one would cause another write to it.
    pub fn matches(&self, topic: &str) -> bool {
        !waybill_core::topic::is_internal(topic) && self.0.is_match(topic)
    }
}

impl Selection {
    /// Whether the selection includes `topic`. Always false for [`Self::Control`], whose topics are
    /// known only at run time.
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
