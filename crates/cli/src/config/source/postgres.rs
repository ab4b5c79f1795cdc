//! The settings of the `postgres` source.

use waybill_core::Diagnostic;
use waybill_database::SnapshotMode;
use waybill_format::check_topic_name;
use waybill_postgres::{Postgres, Settings, Url};

use super::{Source, database, outbox};
use crate::config::Context;
use crate::config::raw_graph::Part;
use crate::config::reader::Reader;
use crate::config::script::DownstreamScript;
use crate::config::yaml::Node;

pub const KEYS: [&str; 8] =
    ["url", "tables", "insert_only", "publication", "slot", "snapshot", "messages", "outbox"];
/// PostgreSQL's limit, in bytes.
const MAX_NAME: usize = 63;

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    Part { kind, node, .. }: &Part,
    _: DownstreamScript<'_>,
) -> Option<Source> {
    let span = &kind.span;
    let section = reader.section(span, node, &KEYS);

    let url = database::url(reader, &section, "postgres://user:password@host/database", Url::parse);
    let mut tables = database::patterns(reader, &section, "tables");
    let mut insert_only = database::patterns(reader, &section, "insert_only").unwrap_or_default();
    let publication =
        reader.unless_empty(&section, "publication").and_then(|node| reader.text(node));
    if let Some(name) = &publication {
        if !(1..=MAX_NAME).contains(&name.value.len()) {
            reader
                .diagnostics
                .push(name.error(format!("a publication's name has 1 to {MAX_NAME} bytes")));
        }
        reader.diagnostics.extend(insert_only.first().map(|table| {
            table
                .error("`insert_only` needs waybill's own publications")
                .fix("remove `publication` or `insert_only`")
        }));
    }
    let slot = section.get("slot").and_then(|node| reader.text(node));
    if let Some(name) = &slot {
        let is_legal =
            name.value.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_legal || !(1..=MAX_NAME).contains(&name.value.len()) {
            let fix = format!("use 1 to {MAX_NAME} lower-case letters, digits and underscores");
            reader
                .diagnostics
                .push(name.error("PostgreSQL does not allow this name for a slot").fix(fix));
        }
    }
    let snapshot = database::snapshot(reader, &section);
    let outbox = section.get("outbox").and_then(|node| outbox::read(reader, node));
    // Only its inserts matter, so it needs no replica identity.
    let listed = if publication.is_none() { Some(&mut insert_only) } else { tables.as_mut() };
    listed.into_iter().zip(&outbox).for_each(|(listed, outbox)| listed.push(outbox.table.clone()));
    let message_topics =
        section.get("messages").map(|node| message_topics(reader, node)).unwrap_or_default();
    if snapshot == SnapshotMode::Only {
        reader.refuse(&section, &["messages"], |_| {
            Diagnostic::error("messages are in the log, which `snapshot: only` does not read")
        });
    }
    let mut url = url?;
    url.tls.start_paths_at(&reader.folder);
    let settings = Settings {
        message_topics,

        url,
        tables,
        insert_only,
        publication: publication.map(|name| name.value),
        slot: slot.map(|name| name.value),
        options: database::options(context, snapshot),
    };
    Some(Source::Database(std::sync::Arc::new(Postgres::new(settings)), outbox.map(Box::new)))
}

fn message_topics(reader: &mut Reader<'_>, node: &Node) -> Vec<String> {
    let section = reader.section(&node.span, node, &["topics"]);
    let Some(listed) = reader.required(&section, "topics", r#"["orders.*"]"#) else {
        return Vec::new();
    };
    if Reader::items(listed).is_empty() {
        reader
            .diagnostics
            .push(listed.error("this list is empty, so every message would be refused"));
    }
    let patterns = reader.texts(listed).into_iter();
    patterns
        .filter_map(|it| {
            reader.note(check_topic_name(&it.with(it.value.replace('*', "x")))).map(|()| it.value)
        })
        .collect()
}
