//! Messages that `waybill.send` writes to the log: a line of JSON, then the key, then the value.
//!
//! Databases keep the function that writes these messages, so every later release must read this
//! format. Any role can write such a message by hand, so its content is never trusted.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use waybill_core::calendar::now_micros;
use waybill_core::{
    Error, Extensions, Header, Message, Record, RecordLocation, Routing, Transaction, glob, topic,
};

/// The prefix that `waybill.send` passes to `pg_logical_emit_message`.
pub const PREFIX: &[u8] = b"waybill";
const VERSION: u32 = 1;
const MAX_ENVELOPE_BYTES: usize = 16 << 20;

/// The SQL that defines `waybill.send`, for messages of at most `max_bytes`.
pub fn send_definition(max_bytes: u32) -> String {
    include_str!("send.sql").replace("MAX_BYTES", &max_bytes.to_string())
}

/// The line of JSON that starts a message.
#[derive(Deserialize)]
struct Envelope<'a> {
    version: u32,
    topic: String,
    partition: Option<u32>,
    #[serde(borrow)]
    headers: Vec<(String, &'a RawValue)>,
    /// The key's length in bytes, or None for a null key.
    key: Option<usize>,
    /// The value's length in bytes, or None for a tombstone.
    value: Option<usize>,
}

/// A header value that is not text.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Binary {
    base64: String,
}

/// The record for a message's `content`. It is a bad record if the content is malformed, or if its
/// topic matches none of the patterns in `topics`.
pub fn record(
    content: &[u8],
    topics: &[String],
    location: RecordLocation,
    transaction: Option<Arc<Transaction>>,
) -> Record {
    let reason = match parse(content, transaction.clone()) {
        None => "it is not in the format that `waybill.send` writes".into(),
        Some(message) => match message.routing() {
            Some(Routing { topic, .. }) if !is_allowed(topic, topics) => format!(
                "its topic {:?} is not among the source's `messages.topics`",
                &topic[..topic.floor_char_boundary(300)]
            ),
            _ => return Record::Message(Message { location: Some(location), ..message }),
        },
    };
    Record::bad(location, Error::bad_record(reason), content, transaction)
}

fn is_allowed(name: &str, patterns: &[String]) -> bool {
    topic::name_error(name).is_none()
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

/// Converts a header's JSON value to bytes. Returns None for a forbidden name or bad base64.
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

    const STORED: &[u8] = b"{\"key\": 1, \"topic\": \"t\", \"value\": 2, \
        \"headers\": [[\"a\", 1.10], [\"b\", {\"base64\": \"/w==\"}]], \
        \"version\": 1, \"partition\": 3}\nk\n\xFF";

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
        fn a_damaged_message_is_rejected_or_consistent(
            at in 0..STORED.len(),
            byte in "[-0-9\n\"a]",
            cut in 0..2usize,
        ) {
            let mut content = STORED[..STORED.len() - cut].to_vec();
            content.insert(at.min(content.len()), byte.as_bytes()[0]);
            if let Some(message) = parse(&content, None) {
                let parts = [message.key.unwrap_or_default(), message.value.unwrap_or_default()];
                prop_assert!(content.ends_with(&parts.concat()));
            }
        }
    }
}
