//! A database's `outbox`.

use waybill_format::{OutboxTable, check_topic_name};

use crate::config::reader::Reader;
use crate::config::yaml::{Node, Yaml};

pub fn read(reader: &mut Reader<'_>, node: &Node) -> Option<OutboxTable> {
    let is_name = matches!(*node.value, Yaml::Scalar(_));
    let settings = if is_name { &node.with(Yaml::Null.into()) } else { node };
    let section = reader.section(
        &node.span,
        settings,
        &["table", "topic", "topic_prefix", "key", "value", "partition", "headers"],
    );
    let name =
        if is_name { Some(node) } else { reader.required(&section, "table", "public.outbox") }
            .and_then(|node| reader.text(node));
    let default = |text: &str| node.with(text.to_owned());
    let [topic, key, value, topic_prefix, partition] =
        ["topic", "key", "value", "topic_prefix", "partition"]
            .map(|key| reader.text(section.get(key)?));
    let topic_prefix = topic_prefix.unwrap_or(default("outbox.event."));
    reader.note(check_topic_name(&topic_prefix.with(format!("{}x", topic_prefix.value))));
    Some(OutboxTable {
        table: reader.table(&name?)?,
        topic_prefix: topic_prefix.value,
        topic: topic.unwrap_or(default("aggregatetype")),
        key: key.unwrap_or(default("aggregateid")),
        value: value.unwrap_or(default("payload")),
        partition,
        headers: section.get("headers").map_or(vec![default("id")], |node| reader.texts(node)),
    })
}
