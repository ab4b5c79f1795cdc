//! The `generator` source.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use waybill_core::{Diagnostic, Located};

use crate::context::Context;
use crate::key::{Defaulted, Key, key, keys};
use crate::pipeline::GeneratorSettings;
use crate::raw_graph::Part;
use crate::reader::Reader;
use crate::types::{Integer, Parsed, TimeSpan};

const MIN_PERIOD: Duration = Duration::from_millis(1);

keys! {
    pub KEYS: "The `generator` source", "graphs.md";
    /// The number of messages in each `duration`, rounded down to a multiple of `keyCount`.
    RPU: Defaulted<u64> = key("rpu", &Integer(0..=1_000_000_000)).default("5");
    /// The time from one burst of messages to the next.
    DURATION: Defaulted<Duration> = key("duration", &TimeSpan).default("1s");
    /// A message's size. Above 8, the message gets that many more random bytes as `padding`.
    MSG_SIZE: Defaulted<usize> = key("msgSize", &Integer(0..=16 << 20)).default("8");
    /// The number of distinct keys. With 0, messages have no key.
    KEY_COUNT: Defaulted<u64> = key("keyCount", &Integer(0..=1_000_000)).default("0");
    /// The `value` in every message. The default is the event time, in nanoseconds.
    VALUE: Key<u64> = key("value", &Integer(0..=u64::MAX));
    /// The bytes of every message, in place of generated JSON.
    VALUE_BLOB: Key<Vec<u8>> = key("valueBlob", &Parsed("Base64", parse_base64));
    /// How far a message's event time may lie in the past.
    JITTER: Defaulted<Duration> = key("jitter", &TimeSpan).default("0s");
}

pub fn read(reader: &mut Reader<'_>, context: &Context<'_>, part: &Part) -> GeneratorSettings {
    let section = reader.section(&part.kind.span, &part.node, &KEYS.names());
    let count = reader.value(&section, RPU);
    let keys = reader.value(&section, KEY_COUNT).min(count);
    GeneratorSettings {
        name: part.name.value.as_str().into(),
        count: count - count % keys.max(1),
        keys,
        period: reader.value(&section, DURATION).max(MIN_PERIOD),
        size: reader.value(&section, MSG_SIZE),
        value: reader.get(&section, VALUE),
        blob: reader.get(&section, VALUE_BLOB),
        jitter: reader.value(&section, JITTER),
        until_caught_up: context.overrides.purpose.until_caught_up,
    }
}

fn parse_base64(text: Located<String>) -> Result<Vec<u8>, Diagnostic> {
    STANDARD
        .decode(text.value.replace(char::is_whitespace, ""))
        .map_err(|_| text.error("this is not Base64"))
}
