//! Encodes records that are already messages, choosing their topic, partition, timestamp, key and
//! headers.

use waybill_core::calendar::now_micros;
use waybill_core::{Error, Message, MessageBuffer, MessageBuilder, Result, Unit};

use crate::headers::copy_headers;
use crate::json::JsonBuffer;

const KEY_HEADER: &str = "__key_";

/// A sink's settings for records that are already messages.
#[derive(Debug, Clone, Default)]
pub struct MessageConfig {
    pub keep: Keep,
    pub keys: KeyMode,
    pub topic_precedence: TopicPrecedence,
    /// The name that stands in for a topic, in a sink that needs none.
    pub label: Option<String>,
}

/// What a message keeps from its source.
#[derive(Debug, Clone, Copy)]
pub struct Keep {
    pub topic: bool,
    pub partition: bool,
    pub timestamp: bool,
}

impl Default for Keep {
    fn default() -> Self {
        Self { topic: false, partition: false, timestamp: true }
    }
}

/// How an event's key is written. A message that has a routing, such as an encoded row change,
/// always keeps its key as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum KeyMode {
    #[default]
    Unchanged,
    /// The key's parts go in `__key_*` headers, as Numaflow's Kafka sink writes them. With
    /// `set_key`, the message keeps its key too.
    InHeaders { set_key: bool },
    /// The key's parts are joined by commas, as in Numaflow's log.
    CommaSeparated,
}

/// The precedence of a sink's `topic` over a topic that a message carries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TopicPrecedence {
    /// The sink's `topic` applies only to a message that has no other.
    #[default]
    Lowest,
    /// The sink's `topic` overrides a message's routing, because row changes reach this sink under
    /// topics that another sink's settings named.
    AboveTables,
    /// The sink's `topic` always wins. This is for a fallback sink, since the message's own topic
    /// may be the reason it was rejected.
    Highest,
}

impl MessageConfig {
    pub(crate) fn write<'o>(
        &self,
        message: &Message,
        own_topic: Option<&str>,
        buffer: &'o mut MessageBuffer,
    ) -> Result<MessageBuilder<'o>> {
        let (topic, partition) = self.destination(message, own_topic)?;
        let time = if self.keep.timestamp { message.time } else { now_micros() };
        let mut builder = buffer.begin(topic, time.div_euclid(1000)).in_partition(partition);
        let keys = if message.routing().is_some() { KeyMode::Unchanged } else { self.keys };
        match keys {
            KeyMode::InHeaders { set_key: false } => builder.field(None),
            KeyMode::CommaSeparated if message.key.is_some() => {
                builder.field(Some(&Vec::from_iter(message.keys()).join(&b',')))
            }
            _ => builder.field(message.key.as_deref()),
        }
        builder.field(message.value.as_deref());
        if matches!(keys, KeyMode::InHeaders { .. }) {
            write_with_key_headers(&mut builder, message);
        } else {
            copy_headers(&mut builder, &message.headers);
        }
        for (key, value) in message.added_headers() {
            builder.header(key, Some(value));
        }
        Ok(builder)
    }

    fn destination<'a>(
        &'a self,
        message: &'a Message,
        own: Option<&'a str>,
    ) -> Result<(&'a str, Option<i32>)> {
        match (self.topic_precedence, own) {
            (TopicPrecedence::Highest, Some(own)) => return Ok((own, None)),
            (TopicPrecedence::Highest, None) if let Some(label) = &self.label => {
                return Ok((label, None));
            }
            _ => {}
        }
        let follows_routing = self.topic_precedence == TopicPrecedence::Lowest || own.is_none();
        let routing = if follows_routing { message.routing() } else { None };
        let (read_topic, read_partition) = match &message.location {
            Some(location) if let Unit::Kafka { partition, .. } = location.unit => (
                self.keep.topic.then_some(&*location.name),
                self.keep.partition.then_some(partition),
            ),
            _ => (None, None),
        };
        let (topic, partition) = function_route(message)?;
        let topic = topic
            .or(routing.map(|routing| &*routing.topic).filter(|topic| !topic.is_empty()))
            .or(read_topic)
            .or(own)
            .or(self.label.as_deref());
        let topic = topic.ok_or_else(|| {
            Error::bad_record("it has no topic")
                .fix("set `topic` on the sink, or have the function choose one")
        })?;
        Ok((topic, partition.or(routing.and_then(|routing| routing.partition)).or(read_partition)))
    }
}

/// The topic and the partition that a function chose for the message, if any.
fn function_route(message: &Message) -> Result<(Option<&str>, Option<i32>)> {
    let Some(route) = message.metadata(Message::ROUTE) else { return Ok((None, None)) };
    let text = |name| route.get(name).map(|bytes| str::from_utf8(bytes).unwrap_or("\u{FFFD}"));
    if let Some(diagnostic) = text("topic").and_then(waybill_core::topic::name_error) {
        return Err(Error::bad_record(format!(
            "a function chose its topic, and {}",
            diagnostic.message
        ))
        .fix(diagnostic.fix.unwrap_or_default()));
    }
    let partition = text("partition").map(|text| {
        text.parse().ok().filter(|&partition| partition >= 0).ok_or_else(|| {
            Error::bad_record("a function chose a partition that is not a non-negative integer")
                .fix("write the number in decimal digits")
        })
    });
    Ok((text("topic"), partition.transpose()?))
}

/// Copies the message's headers and adds `__key_*` headers, replacing any that an earlier pipeline
/// wrote.
fn write_with_key_headers(builder: &mut MessageBuilder<'_>, message: &Message) {
    let is_key_header = |name: &str| {
        name.strip_prefix(KEY_HEADER)
            .is_some_and(|rest| rest == "len" || rest.parse::<u32>().is_ok())
    };
    for header in message.headers.iter().filter(|header| !is_key_header(&header.key)) {
        builder.header(&header.key, header.value.as_deref());
    }
    builder.header_with("__key_len", |out| out.int(message.keys().count()));
    for (index, key) in message.keys().enumerate() {
        builder.header(&format!("{KEY_HEADER}{index}"), Some(key));
    }
}
