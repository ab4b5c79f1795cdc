//! Dead letters: what was rejected, where it was, and why.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use waybill_core::{Error, Record, Spot, Unit};

const LONGEST_TEXT: usize = 1024;
const LONGEST_VALUE: usize = 64 << 10;

/// The letter's key and value. `row_key` is a row change's key, as JSON.
pub fn write(record: &Record, row_key: Option<String>, reason: &Error) -> (String, String) {
    let clip = |text: &str| text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned();
    let mut letter = json!({"reason": clip(&reason.problem.message), "position": {}});
    let mut key = "message".into();
    if let Some(spot) = record.spot() {
        (key, letter["position"]) = (spot.name.to_string(), position(spot));
    }
    if let Some(transaction) = record.transaction() {
        letter["position"]["transaction"] = transaction.id.as_str().into();
    }
    match record {
        Record::Change(change) => {
            key = change.table.to_string();
            (letter["table"], letter["op"]) = (key.as_str().into(), change.op.name().into());
            letter["key"] = row_key.as_deref().map(clip).into();
            letter["position"]["ordinal"] = change.ordinal.into();
        }
        // Nothing can read such a message again.
        _ if record
            .spot()
            .is_none_or(|spot| !matches!(spot.unit, Unit::Message | Unit::Emitted)) => {}
        Record::Message(message) => {
            letter["topic"] = message.told().map(|told| clip(&told.topic)).into();
            letter["key"] =
                message.key.as_deref().map(|key| clip(&String::from_utf8_lossy(key))).into();
            letter["value"] = message.value.as_deref().map(excerpt).into();
        }
        Record::Bad(bad) => letter["value"] = excerpt(&bad.data),
    }
    (key, letter.to_string())
}

fn excerpt(value: &[u8]) -> serde_json::Value {
    json!({"base64": STANDARD.encode(&value[..value.len().min(LONGEST_VALUE)]), "length": value.len()})
}

fn position(Spot { name, unit, number, offset }: &Spot) -> serde_json::Value {
    match unit {
        Unit::Line | Unit::Record => {
            json!({"file": &**name, unit.name(): number, "offset": offset})
        }
        Unit::Kafka { partition, .. } => {
            json!({"topic": &**name, "partition": partition, "offset": offset})
        }
        Unit::Request | Unit::Message | Unit::Emitted | Unit::Row => {
            json!({"source": &**name, unit.name(): number})
        }
    }
}
