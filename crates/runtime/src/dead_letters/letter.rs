//! Reading dead letters back from their topic.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;
use waybill_core::{Header, Message, Result, Stop};
use waybill_kafka::{Extent, TopicScanner};

/// One dead letter, with its parts joined.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Letter {
    /// The partition, and the offset of the letter's last message.
    #[serde(skip)]
    pub place: (i32, i64),
    #[serde(skip)]
    pub time_millis: i64,
    /// The message's key: the name of the table, file or topic that the record came from.
    #[serde(skip)]
    pub origin: String,
    pub reason: String,
    pub position: Json,
    pub table: Option<String>,
    pub op: Option<String>,
    pub key: Option<String>,
    /// The topic that a message was for.
    pub topic: Option<String>,
    pub(super) record: Option<Box<RawValue>>,
    /// How many further messages hold `record`.
    parts: usize,
    /// In one of those messages, its piece of `record`.
    text: Option<String>,
}

/// A message as a dead letter holds it.
#[derive(Deserialize)]
pub(super) struct HeldMessage {
    pub topic: String,
    pub partition: Option<i32>,
    /// `None` for data that could not be read as a message.
    pub timestamp: Option<i64>,
    key: Json,
    value: Json,
    headers: Vec<(String, Json)>,
}

impl HeldMessage {
    pub fn to_message(&self) -> Message {
        let bytes = |json: &Json| match json {
            Json::String(text) => Some(text.clone().into_bytes()),
            _ => STANDARD.decode(json["base64"].as_str()?).ok(),
        };
        let header =
            |(key, value): &(String, Json)| Header { key: key.clone(), value: bytes(value) };
        Message {
            key: bytes(&self.key),
            value: bytes(&self.value),
            time: self.timestamp.unwrap_or_default().saturating_mul(1000),
            headers: self.headers.iter().map(header).collect(),
            ..Message::default()
        }
    }
}

/// Calls `visit` with each dead letter in `extents`. A message that is none has no `position`.
pub fn read(
    scanner: &TopicScanner,
    extents: &[Extent],
    stop: &Stop,
    visit: &mut dyn FnMut(Letter) -> Result<()>,
) -> Result<()> {
    // By partition and key, the letter whose parts are arriving, and their text so far.
    let mut unfinished = HashMap::<_, (Letter, String)>::new();
    scanner.read(extents, stop, &mut |_, record| {
        let origin = String::from_utf8_lossy(record.key.unwrap_or_default()).into_owned();
        let mut letter =
            serde_json::from_slice(record.value.unwrap_or_default()).unwrap_or_else(|_| Letter {
                reason: "this message is not one of waybill's dead letters".into(),
                ..Letter::default()
            });
        let key = (record.partition, origin.clone());
        if let Some(piece) = letter.text {
            let Some((mut first, mut text)) = unfinished.remove(&key) else { return Ok(()) };
            text += &piece;
            first.parts -= 1;
            if first.parts > 0 {
                unfinished.insert(key, (first, text));
                return Ok(());
            }
            letter = Letter { record: RawValue::from_string(text).ok(), ..first };
        } else if letter.parts > 0 {
            unfinished.insert(key, (letter, String::new()));
            return Ok(());
        }
        let time_millis = record.timestamp_millis.unwrap_or_default();
        visit(Letter { place: (record.partition, record.offset), time_millis, origin, ..letter })
    })
}
