//! Messages that `waybill.send` writes to the log: a line of JSON, then the key, then the value.
//!
//! Databases keep the function that writes them, so every later release must read this layout.
//! Any role can write one by hand, so nothing in one is trusted.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use waybill_core::calendar::now_micros;
use waybill_core::{
    Error, Extensions, Header, Message, Record, RecordLocation, Routing, Transaction, glob, topic,
};

pub const PREFIX: &[u8] = b"waybill";
const VERSION: u32 = 1;
const MAX_ENVELOPE_BYTES: usize = 16 << 20;

pub fn send_definition(max_bytes: u32) -> String {
    include_str!("send.sql").replace("MAX_BYTES", &max_bytes.to_string())
}

#[derive(Deserialize)]
struct Envelope<'a> {
    version: u32,
    topic: String,
    partition: Option<u32>,
    #[serde(borrow)]
    headers: Vec<(String, &'a RawValue)>,
    /// Lengths.
    key: Option<usize>,
    value: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Binary {
    base64: String,
}

/// `topics` are the patterns of those that it may go to.
pub fn record(
    content: &[u8],
    topics: &[String],
    location: RecordLocation,
    transaction: Option<Arc<Transaction>>,
) -> Record {
    let reason = match parse(content, transaction.clone()) {
        None => "it is not as `waybill.send` writes them".into(),
        Some(message) => {
            match message
                .routing()
                .map(|routing| &routing.topic)
                .filter(|topic| !is_allowed(topic, topics))
            {
                None => return Record::Message(Message { location: Some(location), ..message }),
                Some(topic) => format!(
                    "its topic {:?} is not among the source's `messages.topics`",
                    &topic[..topic.floor_char_boundary(300)]
                ),
            }
        }
    };
    Record::bad(location, Error::bad_record(reason), content, transaction)
}

fn is_allowed(name: &str, patterns: &[String]) -> bool {
    topic::fault(name).is_none()
        && !topic::is_internal(name)
        && patterns.iter().any(|pattern| glob(pattern, name))
}

fn parse(content: &[u8], transaction: Option<Arc<Transaction>>) -> Option<Message> {
    let (envelope, rest) = content
        .split_at(memchr::memchr(b'\n', content).filter(|&length| length < MAX_ENVELOPE_BYTES)?);
    let envelope: Envelope<'_> = serde_json::from_slice(envelope).ok()?;
    let (key, value) = rest[1..].split_at_checked(envelope.key.unwrap_or_default())?;
    if envelope.version != VERSION || value.len() != envelope.value.unwrap_or_default() {
        return None;
    }
    let time = transaction.as_ref().map_or_else(now_micros, |transaction| transaction.time);
    let routing = Routing {
        topic: envelope.topic,
        partition: envelope.partition.map(i32::try_from).transpose().ok()?,
        transaction,
    };
    Some(Message {
        key: envelope.key.map(|_| key.into()),
        value: envelope.value.map(|_| value.into()),
        time,
        headers: envelope.headers.into_iter().map(header).collect::<Option<_>>()?,
        location: None,
        extensions: Some(Extensions { routing: Some(routing), ..Extensions::default() }.into()),
    })
}

fn header((key, value): (String, &RawValue)) -> Option<Header> {
    let json = value.get();
    let value = match (
        serde_json::from_str::<Option<String>>(json),
        serde_json::from_str::<Binary>(json),
    ) {
        (Ok(text), _) => text.map(String::into_bytes),
        (_, Ok(binary)) if json.starts_with('{') => {
            Some(STANDARD.decode(binary.base64.replace('\n', "")).ok()?)
        }
        _ => Some(json.into()),
    };
    (!key.contains('\0') && !Header::is_reserved(&key)).then_some(Header { key, value })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const STORED: &[u8] = b"{\"key\": 1, \"topic\": \"t\", \"value\": 2, \"headers\": [[\"a\", 1.10], [\"b\", {\"base64\": \"/w==\"}]], \"version\": 1, \"partition\": 3}\nk\n\xFF";

    #[test]
    fn a_message_in_format_version_1_is_parsed() {
        let message = parse(STORED, None).unwrap();
        assert_eq!(
            message.routing().map(|routing| (&*routing.topic, routing.partition)),
            Some(("t", Some(3)))
        );
        assert_eq!(message.headers, [Header::new("a", "1.10"), Header::new("b", [255])]);
        assert_eq!([message.key.unwrap(), message.value.unwrap()], [&b"k"[..], b"\n\xFF"]);
    }

    proptest! {
        #[test]
        fn a_damaged_message_is_rejected_or_consistent(at in 0..STORED.len(), byte in "[-0-9\n\"a]", cut in 0..2usize) {
            let mut content = STORED[..STORED.len() - cut].to_vec();
            content.insert(at.min(content.len()), byte.as_bytes()[0]);
            if let Some(message) = parse(&content, None) {
                prop_assert!(content.ends_with(&[message.key.unwrap_or_default(), message.value.unwrap_or_default()].concat()));
            }
        }
    }
}
