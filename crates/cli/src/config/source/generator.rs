//! The settings of the `generator` source.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::config::Context;
use crate::config::raw_graph::Part;
use crate::config::reader::Reader;
use crate::generator::Settings;

pub const KEYS: [&str; 7] =
    ["rpu", "duration", "msgSize", "keyCount", "value", "valueBlob", "jitter"];

pub fn read(reader: &mut Reader<'_>, context: &Context<'_>, part: &Part) -> Settings {
    let section = reader.section(&part.kind.span, &part.node, &KEYS);
    let blob = section.get("valueBlob").and_then(|node| {
        let text = reader.text(node)?;
        reader.note(
            STANDARD
                .decode(text.value.replace(char::is_whitespace, ""))
                .map_err(|_| text.error("this is not Base64")),
        )
    });
    let count = reader.number(section.get("rpu"), 0..=1_000_000_000).unwrap_or(5);
    let keys = reader.number(section.get("keyCount"), 0..=1_000_000).unwrap_or(0).min(count);
    Settings {
        name: part.name.value.as_str().into(),
        count: count - count % keys.max(1),
        keys,
        period: reader
            .duration(section.get("duration"))
            .unwrap_or(Duration::from_secs(1))
            .max(Duration::from_millis(1)),
        size: reader.number(section.get("msgSize"), 0..=16 << 20).unwrap_or(8),
        value: reader.number(section.get("value"), 0..=u64::MAX),
        blob,
        jitter: reader.duration(section.get("jitter")).unwrap_or_default(),
        until_caught_up: context.overrides.purpose.until_caught_up,
    }
}
