//! A database's `outbox`.

use waybill_core::{Diagnostic, Located, TablePattern};
use waybill_format::{Converter, ExpandJson, Named, OutboxTable, check_topic_name};

use crate::debezium::{self, CONVERTERS};
use crate::key::{Defaulted, Key, Shape, ValueType, key, keys};
use crate::reader::{Reader, Section};
use crate::table_rules::NEW_NAME;
use crate::types::{self, Boolean, COLUMN, Choice, List, Map, Object, Parsed, TableName};
use crate::yaml::Node;

const EXPANSIONS: Choice<ExpandJson> =
    Choice(&[("without-nulls", ExpandJson::WithoutNulls), ("with-nulls", ExpandJson::WithNulls)]);

keys! {
    KEYS: "Outbox table", "sending.md", and debezium::VALUE_KEYS;
    /// The outbox table. It is captured whatever `tables` says.
    TABLE: Key<Located<TablePattern>> = key("table", &TableName).required("public.outbox");
    /// The column that holds the topic's name, after `topic_prefix`.
    TOPIC: Defaulted<Located<String>> = key("topic", &COLUMN).default("aggregatetype");
    /// The start of every topic's name.
    TOPIC_PREFIX: Defaulted<String> =
        key("topic_prefix", &Parsed("text", check_prefix)).default("outbox.event.");
    /// The end of every topic's name.
    TOPIC_SUFFIX: Key<String> = key("topic_suffix", &Parsed("text", check_prefix));
    /// One topic for every message, in place of the three keys above.
    TOPIC_NAME: Key<String> = key("topic_name", &types::TOPIC);
    /// The column that holds the message's key.
    KEY: Defaulted<Located<String>> = key("key", &COLUMN).default("aggregateid");
    /// The column that holds the message's value.
    VALUE: Defaulted<Located<String>> = key("value", &COLUMN).default("payload");
    /// The column that holds the partition. By default the key decides.
    PARTITION: Key<Located<String>> = key("partition", &COLUMN);
    /// The columns that become headers.
    HEADERS: Defaulted<Vec<Located<String>>> = key("headers", &List(&COLUMN)).default("id");
    /// More columns that become headers, each with the header's name.
    NAMED_HEADERS: Key<Named<String>> = key("named_headers", &Map(&NEW_NAME));
    /// The column that holds the record's timestamp. The default is the commit time.
    TIMESTAMP: Key<Located<String>> = key("timestamp", &COLUMN);
    /// Writes the key as this converter of Kafka Connect does. The default is the column's text.
    KEY_CONVERTER: Key<Converter> = key("key_converter", &CONVERTERS);
    /// The same for the value. `json` quotes a payload as a string, unless `expand_json` is set.
    VALUE_CONVERTER: Key<Converter> = key("value_converter", &CONVERTERS);
    /// With `value_converter: json`, writes a payload that is a JSON object as that object, with no
    /// white space and no members that are empty arrays.
    EXPAND_JSON: Key<ExpandJson> = key("expand_json", &EXPANSIONS);
    /// With `value_converter: json`, columns that join `payload` in an object, each with its name.
    FIELDS: Key<Named<String>> = key("fields", &Map(&NEW_NAME));
    /// Whether a payload that is null or only white space is sent as a tombstone.
    BLANK_AS_TOMBSTONE: Defaulted<bool> = key("blank_as_tombstone", &Boolean).default("false");
}

/// An outbox table's name, or a map of its settings.
pub struct Outbox;

impl ValueType for Outbox {
    type Value = OutboxTable;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<OutboxTable> {
        let (table, section) = if node.value.is_scalar() {
            (TableName.read(reader, node), Section::empty(&node.span))
        } else {
            let section = Object(&KEYS).read(reader, node)?;
            (reader.get(&section, TABLE), section)
        };
        let [key_converter, value_converter] =
            [KEY_CONVERTER, VALUE_CONVERTER].map(|key| reader.get(&section, key));
        let mut refuse = |keys: &[&str], needed: &str| {
            reader.refuse(&section, keys, |key| Diagnostic::error(format!("`{key}` {needed}")));
        };
        if value_converter != Some(Converter::Json) {
            refuse(&[EXPAND_JSON.name(), FIELDS.name()], "needs `value_converter: json`");
        }
        if key_converter.or(value_converter).is_none() {
            refuse(&debezium::VALUE_KEYS.names(), "has no effect without a converter");
        }
        if section.has(TOPIC_NAME) {
            refuse(
                &[TOPIC.name(), TOPIC_PREFIX.name(), TOPIC_SUFFIX.name()],
                "cannot stand beside `topic_name`",
            );
        }
        let name = reader.get(&section, TOPIC_NAME);
        let own_name = |column: Located<String>| (column.clone(), column.value);
        let mut headers = Vec::from_iter(reader.value(&section, HEADERS).into_iter().map(own_name));
        headers.extend(reader.get(&section, NAMED_HEADERS).unwrap_or_default());
        Some(OutboxTable {
            topic: name.is_none().then(|| reader.value(&section, TOPIC)),
            topic_prefix: name.unwrap_or_else(|| reader.value(&section, TOPIC_PREFIX)),
            topic_suffix: reader.get(&section, TOPIC_SUFFIX).unwrap_or_default(),
            key: reader.value(&section, KEY),
            value: reader.value(&section, VALUE),
            partition: reader.get(&section, PARTITION),
            timestamp: reader.get(&section, TIMESTAMP),
            headers,
            fields: reader.get(&section, FIELDS).unwrap_or_default(),
            key_converter,
            value_converter,
            expand_json: reader.get(&section, EXPAND_JSON),
            sends_blank_as_tombstone: reader.value(&section, BLANK_AS_TOMBSTONE),
            options: debezium::value_options(reader, &section),
            table: table?,
        })
    }

    fn shape(&self) -> Shape {
        Shape::AnyOf(vec![TableName.shape(), Object(&KEYS).shape()])
    }
}

fn check_prefix(prefix: Located<String>) -> Result<String, Diagnostic> {
    check_topic_name(&prefix.with(format!("{}x", prefix.value)))?;
    Ok(prefix.value)
}
