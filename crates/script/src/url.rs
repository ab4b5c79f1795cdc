//! `kafka://[host[:port]]/[topic][ /<partition> | /key | /root_key | / ]`

use waybill_core::{Error, Result};

/// The URL of a target datastore, or one given to `SETURL`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KafkaUrl {
    /// The URL's `host:port`, or empty if it names no broker.
    pub brokers: String,
    pub client_id: Option<String>,
    pub(crate) topic: String,
    pub(crate) suffix: Suffix,
}

/// What follows the topic in a URL, and chooses a message's key or partition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Suffix {
    #[default]
    None,
    Partition(i32),
    Key,
    RootKey,
    /// `/`: the key comes from `SETURLKEY`.
    SetKey,
}

/// The fix that is offered for a malformed URL.
pub const URL_SYNTAX: &str =
    "write kafka://[host:port]/topic, then nothing, /key, /root_key, /<partition> or /";

const SCHEME: &str = "kafka:";

impl KafkaUrl {
    pub(crate) fn has_scheme(text: &str) -> bool {
        text.get(..SCHEME.len()).is_some_and(|scheme| scheme.eq_ignore_ascii_case(SCHEME))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        if !Self::has_scheme(text) {
            return None;
        }
        let rest = text[SCHEME.len()..].strip_prefix("//")?;
        let segments: Vec<_> = rest.split('/').collect();
        let (client_id, topic, suffix) = match segments[1..] {
            [] => (None, "", Suffix::None),
            [topic] => (None, topic, Suffix::None),
            [first, second] => match suffix(second) {
                Some(suffix) => (None, first, suffix),
                None if second.parse::<i128>().is_ok() => return None,
                None => (Some(first), second, Suffix::None),
            },
            [id, topic, last] if topic.is_empty() || suffix(topic).is_none() => {
                (Some(id), topic, suffix(last)?)
            }
            _ => return None,
        };
        let brokers = segments[0].into();
        let topic = if topic.is_empty() { "*" } else { topic }.into();
        Some(Self {
            brokers,
            client_id: client_id.filter(|id| !id.is_empty()).map(String::from),
            topic,
            suffix,
        })
    }

    /// The partition that the URL ends in, if any.
    pub fn partition(&self) -> Option<i32> {
        if let Suffix::Partition(partition) = self.suffix { Some(partition) } else { None }
    }

    /// Whether the topic has a `*`, and so differs by description.
    pub(crate) fn is_generic(&self) -> bool {
        self.topic.contains('*')
    }

    pub(crate) fn topic_for(&self, description_topic: &str) -> String {
        self.topic.replace('*', description_topic)
    }
}

fn suffix(segment: &str) -> Option<Suffix> {
    match segment.to_ascii_lowercase().as_str() {
        "" => Some(Suffix::SetKey),
        "key" => Some(Suffix::Key),
        "root_key" => Some(Suffix::RootKey),
        digits => digits
            .parse()
            .ok()
            .filter(|partition| (0..100_000).contains(partition))
            .map(Suffix::Partition),
    }
}

/// Rejects the record if `name` is not a legal Kafka topic name.
pub fn check_topic(name: &str) -> Result<()> {
    waybill_core::topic::name_error(name).map_or(Ok(()), |fault| {
        Err(Error::bad_record(fault.message).fix(fault.fix.unwrap_or_default()))
    })
}
