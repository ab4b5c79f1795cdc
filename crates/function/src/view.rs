//! Conversion of a message to a function's request, and of a function's result to a message.
//!
//! The protocols have only text for keys and headers, one value for each header, and no nulls. Only
//! the request loses that detail: whatever a function returns unchanged keeps its original bytes.

use std::collections::{BTreeMap, HashMap};

use numaflow::proto::metadata::{self as proto, KeyValueGroup};
use prost_types::Timestamp;
use waybill_core::calendar::ParsedDateTime;
use waybill_core::{Message, Metadata, Unit};

/// -1 ms, which Numaflow sends when it has no watermark.
const UNSET_TIME_MICROS: i64 = -1000;

/// A message as a function sees it.
pub struct View {
    pub keys: Vec<String>,
    pub value: Vec<u8>,
    pub event_time: Option<Timestamp>,
    /// Always [`UNSET_TIME_MICROS`], because waybill keeps no watermarks.
    pub watermark: Option<Timestamp>,
    pub headers: HashMap<String, String>,
    pub metadata: Option<proto::Metadata>,
}

/// One of a function's results.
pub struct Reply {
    pub keys: Vec<String>,
    pub value: Vec<u8>,
    pub tags: Vec<String>,
    pub event_time: Option<Timestamp>,
    pub metadata: Option<proto::Metadata>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn timestamp(micros: i64) -> Timestamp {
    Timestamp {
        seconds: micros.div_euclid(1_000_000),
        nanos: (micros.rem_euclid(1_000_000) * 1000) as i32,
    }
}

pub fn micros(Timestamp { seconds, nanos }: Timestamp) -> i64 {
    seconds.saturating_mul(1_000_000).saturating_add((nanos / 1000).into())
}

pub fn user_metadata(metadata: proto::Metadata) -> Metadata {
    metadata
        .user_metadata
        .into_iter()
        .map(|(name, group)| (name, BTreeMap::from_iter(group.key_value)))
        .collect()
}

fn group<'a>(entries: impl IntoIterator<Item = (&'a str, String)>) -> KeyValueGroup {
    KeyValueGroup {
        key_value: entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
    }
}

impl View {
    /// The view of `message`, on which a sink has failed `retries` times.
    pub fn of(message: &Message, retries: u32) -> Self {
        let mut headers: HashMap<_, _> = message
            .headers
            .iter()
            .map(|header| (header.key.clone(), text(header.value.as_deref().unwrap_or_default())))
            .collect();
        let transaction = message.routing().and_then(|routing| routing.transaction.as_ref());
        if let Some(transaction) = transaction {
            headers.insert("waybill.txn".into(), transaction.id.clone());
        }
        let mut metadata = proto::Metadata::default();
        if let Some(extensions) = &message.extensions {
            for (name, entries) in &extensions.metadata {
                let key_value = HashMap::from_iter(entries.clone());
                metadata.user_metadata.insert(name.clone(), KeyValueGroup { key_value });
            }
        }
        if let Some(location) = &message.location
            && let Unit::Kafka { partition, timestamp_millis } = location.unit
        {
            let origin = [
                ("topic", location.name.to_string()),
                ("partition", partition.to_string()),
                ("offset", location.offset.to_string()),
                ("messageTimestamp", timestamp_millis.unwrap_or(-1).to_string()),
            ];
            metadata.sys_metadata.insert("kafka".into(), group(origin));
        }
        if retries > 0 {
            metadata
                .sys_metadata
                .insert("sink".into(), group([("retry_count", retries.to_string())]));
        }
        Self {
            keys: message.keys().map(text).collect(),
            value: message.value.clone().unwrap_or_default(),
            event_time: Some(timestamp(clamped_time(message))),
            watermark: Some(timestamp(UNSET_TIME_MICROS)),
            headers,
            metadata: Some(metadata),
        }
    }
}

/// The event time that a function sees. Python's SDK fails on a time outside its calendar.
fn clamped_time(message: &Message) -> i64 {
    message.time.clamp(UNSET_TIME_MICROS, ParsedDateTime::YEAR_10000_MICROS - 1)
}

impl Reply {
    /// Makes a message of this result for `input`, keeping the original of each unchanged part.
    pub fn into_message(self, input: &Message) -> Message {
        let Self { keys, value, tags, event_time, metadata } = self;
        let mut message = Message {
            key: input.key.clone(),
            value: if input.value.is_none() && value.is_empty() { None } else { Some(value) },
            time: event_time
                .map(micros)
                .filter(|&time| time != clamped_time(input))
                .unwrap_or(input.time),
            headers: input.headers.clone(),
            location: input.location.clone(),
            extensions: input.extensions.clone(),
        };
        // A row change keeps its key if the function returns none. Without a key the row would lose
        // its order, and could never be deleted.
        let keeps_row_key = keys.is_empty() && input.routing().is_some();
        if !keeps_row_key && !input.keys().map(text).eq(keys.iter().map(String::as_str)) {
            message.set_keys(keys);
        }
        let extensions = message.extensions.get_or_insert_default();
        extensions.tags = tags;
        if let Some(metadata) = metadata {
            extensions.metadata = user_metadata(metadata);
        }
        message
    }
}
