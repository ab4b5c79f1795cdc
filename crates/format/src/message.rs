//! Messages on their way out: which topic, partition, time, key and headers they get.

use waybill_core::calendar::now_micros;
use waybill_core::{Error, Message, MessageBuffer, MessageBuilder, Result, Unit};

use crate::headers::copy_headers;
use crate::json::JsonBuffer;

const KEY_HEADER: &str = "__key_";

/// A sink's settings for messages.
#[derive(Debug, Clone, Default)]
pub struct Passing {
    pub keep: Keep,
    pub keys: Keys,
    /// What the sink's `topic` gives way to.
    pub topic_rank: TopicRank,
    /// For a sink that needs no topic, what stands in for one.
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

/// For events. A row change always has its key as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Keys {
    #[default]
    AsTheyAre,
    /// Their parts go in `__key_*` headers, as from Numaflow's Kafka sink.
    InHeaders { set_key: bool },
    /// Their parts are joined by commas, as in Numaflow's log.
    Listed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TopicRank {
    #[default]
    Lowest,
    /// Row changes reach it under topics that another sink's settings named.
    AboveTables,
    /// It is a fallback, where the chosen topic may be the very trouble.
    Highest,
}

impl Passing {
    pub(crate) fn write<'o>(
        &self,
        message: &Message,
        own_topic: Option<&str>,
        buffer: &'o mut MessageBuffer,
    ) -> Result<MessageBuilder<'o>> {
        let (topic, partition) = self.destination(message, own_topic)?;
        let time = if self.keep.timestamp { message.time } else { now_micros() };
        let mut builder = buffer.begin(topic, time.div_euclid(1000)).in_partition(partition);
        let keys = if message.routing().is_some() { Keys::AsTheyAre } else { self.keys };
        match keys {
            Keys::InHeaders { set_key: false } => builder.field(None),
            Keys::Listed if message.key.is_some() => {
                builder.field(Some(&Vec::from_iter(message.keys()).join(&b',')))
            }
            _ => builder.field(message.key.as_deref()),
        }
        builder.field(message.value.as_deref());
        if matches!(keys, Keys::InHeaders { .. }) {
            write_with_key_headers(&mut builder, message);
        } else {
            copy_headers(&mut builder, &message.headers);
        }
        message.added_headers().for_each(|(key, value)| builder.header(key, Some(value)));
        Ok(builder)
    }

    fn destination<'a>(
        &'a self,
        message: &'a Message,
        own: Option<&'a str>,
    ) -> Result<(&'a str, Option<i32>)> {
        let routing = message.routing();
        match (self.topic_rank, own) {
            (TopicRank::Highest, Some(own)) => return Ok((own, None)),
            (TopicRank::Highest, None) if let Some(label) = &self.label => {
                return Ok((label, None));
            }
            _ => {}
        }
        let routing = routing.filter(|_| self.topic_rank == TopicRank::Lowest || own.is_none());
        let (read_topic, read_partition) = match &message.location {
            Some(location) if let Unit::Kafka { partition, .. } = location.unit => (
                self.keep.topic.then_some(&*location.name),
                self.keep.partition.then_some(partition),
            ),
            _ => (None, None),
        };
        let (topic, partition) = function_route(message)?;
        let topic = topic
            .or(routing.map(|routing| &*routing.topic))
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

/// The topic and the partition that a function chose.
fn function_route(message: &Message) -> Result<(Option<&str>, Option<i32>)> {
    let Some(route) = message.metadata(Message::ROUTE) else { return Ok((None, None)) };
    let text = |name| route.get(name).map(|bytes| str::from_utf8(bytes).unwrap_or("\u{FFFD}"));
    if let Some(diagnostic) = text("topic").and_then(waybill_core::topic::fault) {
        return Err(Error::bad_record(format!(
            "a function chose its topic, and {}",
            diagnostic.message
        ))
        .fix(diagnostic.fix.unwrap_or_default()));
    }
    let partition = text("partition").map(|text| {
        text.parse().ok().filter(|&partition| partition >= 0).ok_or_else(|| {
            Error::bad_record("a function chose a partition for it that is no number from 0 up")
                .fix("write the number in decimal digits")
        })
    });
    Ok((text("topic"), partition.transpose()?))
}

/// Those that an earlier pipeline wrote give way.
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
