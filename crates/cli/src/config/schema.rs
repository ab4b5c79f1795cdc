//! The pipeline file's JSON Schema, for editors. Its keys are the loader's own lists.

use serde_json::{Map, Value, json};

use super::{POLICY_KEYS, client, encoding, function, registry, sink, source};

const CHOICES: [(&str, &str); 13] = [
    ("format_change", "halt allow"),
    ("on_bad_record", "halt dead-letter"),
    ("on_large_transaction", "halt split"),
    ("snapshot", "initial never only"),
    ("decode", "none journal debezium records"),
    ("framing", "fixed rdw blocked"),
    ("floats", "hex ieee"),
    ("message_type", "blob string"),
    ("header_case", "canonical lower"),
    ("decimals", "precise string double"),
    ("truncate", "log halt record"),
    ("subjects", "topic record topic-record"),
    ("rdw_byte_order", "big little"),
];

fn choices(key: &str) -> Option<Vec<&'static str>> {
    if key == "format" {
        return Some(encoding::FORMATS.map(|(name, _)| name).into());
    }
    CHOICES.iter().find(|(name, _)| *name == key).map(|(_, words)| words.split(' ').collect())
}

fn object(lists: &[&[&str]], special: &[(&str, Value)]) -> Value {
    let of_key = |key: &str| match choices(key) {
        // Or a variable, or a Java class.
        Some(words) => {
            json!({"anyOf": [{"enum": words}, {"type": "string", "pattern": r"\$\{|Kcop|Strategy$"}]})
        }
        None => json!({}),
    };
    let mut properties =
        Map::from_iter(lists.concat().into_iter().map(|key| (key.into(), of_key(key))));
    properties.extend(special.iter().map(|(key, schema)| (key.to_string(), schema.clone())));
    json!({"properties": properties, "additionalProperties": false})
}

pub fn schema() -> Value {
    let sources = source::KINDS.map(|kind| {
        (kind.name, if kind.keys.is_empty() { json!({}) } else { object(kind.keys, &[]) })
    });
    let nested = [
        ("tables", json!({"additionalProperties": object(&[&encoding::TABLE_KEYS], &[])})),
        ("schema_registry", object(&[&registry::KEYS], &[])),
    ];
    let local = object(&[&encoding::KEYS, &["keep"]], &nested);
    let sinks = [
        ("kafka", object(&[&client::KEYS, &sink::KAFKA_KEYS, &encoding::KEYS, &["keep"]], &nested)),
        ("log", local.clone()),
        ("blackhole", local),
        ("fallback", json!({"$ref": "#/$defs/sink"})),
    ];
    let mut step = object(
        &[&["script", "container", "retryStrategy"]],
        &[("function", object(&[&function::KEYS], &[]))],
    );
    step["items"] = json!({"$ref": "#/$defs/step"});
    let parts = [("source", "source"), ("steps", "step"), ("sink", "sink")]
        .map(|(key, name)| (key, json!({"$ref": format!("#/$defs/{name}")})));
    let mut short = object(&[&["name"], &POLICY_KEYS], &parts);
    short["required"] = json!(["name", "source", "sink"]);
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A waybill pipeline",
        "type": "object",
        "if": {"required": ["kind"]},
        "then": {"properties": {"kind": {"enum": ["Pipeline", "MonoVertex"]}}, "required": ["metadata", "spec"]},
        "else": short,
        "$defs": {"source": object(&[&["transformer"]], &sources), "step": step, "sink": object(&[&["udsink", "retryStrategy"]], &sinks)},
    })
}
