//! A database's `outbox`.

use waybill_core::{Diagnostic, Located, TablePattern};
use waybill_format::{OutboxTable, check_topic_name};

use crate::key::{Defaulted, Key, Shape, ValueType, key, keys};
use crate::reader::{Reader, Section};
use crate::types::{COLUMN, List, Object, Parsed, TableName};
use crate::yaml::Node;

keys! {
    KEYS: "Outbox table", "sending.md";
    /// The outbox table. It is captured whatever `tables` says.
    TABLE: Key<Located<TablePattern>> = key("table", &TableName).required("public.outbox");
    /// The column that holds the topic's name, after `topic_prefix`.
    TOPIC: Defaulted<Located<String>> = key("topic", &COLUMN).default("aggregatetype");
    /// The start of every topic's name.
    TOPIC_PREFIX: Defaulted<String> =
        key("topic_prefix", &Parsed("text", check_prefix)).default("outbox.event.");
    /// The column that holds the message's key.
    KEY: Defaulted<Located<String>> = key("key", &COLUMN).default("aggregateid");
    /// The column that holds the message's value.
    VALUE: Defaulted<Located<String>> = key("value", &COLUMN).default("payload");
    /// The column that holds the partition. By default the key decides.
    PARTITION: Key<Located<String>> = key("partition", &COLUMN);
    /// The columns that become headers.
    HEADERS: Defaulted<Vec<Located<String>>> = key("headers", &List(&COLUMN)).default("id");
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
        Some(OutboxTable {
            topic_prefix: reader.value(&section, TOPIC_PREFIX),
            topic: reader.value(&section, TOPIC),
            key: reader.value(&section, KEY),
            value: reader.value(&section, VALUE),
            partition: reader.get(&section, PARTITION),
            headers: reader.value(&section, HEADERS),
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
