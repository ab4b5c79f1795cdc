//! The `postgres` source.

use std::sync::Arc;

use waybill_core::{Diagnostic, Located, TablePattern};
use waybill_database::SnapshotMode;
use waybill_format::check_topic_name;
use waybill_postgres::{Postgres, Settings, Url};

use super::database::{self, OUTBOX, PASSWORD, parse_url};
use crate::context::Context;
use crate::key::{Defaulted, Key, key, keys};
use crate::pipeline::Source;
use crate::raw_graph::Part;
use crate::reader::{Reader, Section};
use crate::types::{Choice, List, Object, Parsed, TableName};

/// PostgreSQL's limit for the name of a slot or a publication.
const MAX_NAME_BYTES: usize = 63;

const FETCHES: Choice<bool> = Choice(&[("fetch", true), ("omit", false)]);

keys! {
    pub KEYS: "The `postgres` source", "postgres.md", and database::KEYS;
    /// The database's URL, in libpq's form. libpq's environment variables, such as `PGPASSWORD`,
    /// supply what the URL omits.
    URL: Key<Url> = key("url", &Parsed("URL", |text| parse_url(text, Url::parse)))
        .required("postgres://user:password@host/database");
    /// The tables to capture, as names or patterns: `orders`, `sales.*`, `'"Odd.Name"'`. The
    /// default is every table, present and future, except those of extensions.
    TABLES: Key<Vec<Located<TablePattern>>> = key("tables", &List(&TableName)).refusing_empty();
    /// Tables of which only inserts are captured, so that they need no replica identity. It cannot
    /// be used with `publication`.
    INSERT_ONLY: Key<Vec<Located<TablePattern>>> = key("insert_only", &List(&TableName));
    /// A publication of your own, which waybill reads and never changes. By default waybill
    /// creates and maintains its own.
    PUBLICATION: Key<String> =
        key("publication", &Parsed("name", check_publication_name)).refusing_empty();
    /// The replication slot. The default is `waybill_<name>`.
    SLOT: Key<String> = key("slot", &Parsed("name", check_slot_name));
    /// What to do about a large (TOASTed) value that an update did not change, and that the log
    /// therefore lacks. `fetch` reads it from the table, and names its column in the header
    /// `waybill.fetched`. `omit` leaves it out, and names its column in `waybill.unchanged`.
    LARGE_VALUES: Defaulted<bool> = key("large_values", &FETCHES).default("fetch");
    /// Delivers the messages that applications write with `waybill.send`.
    MESSAGES: Key<Section> = key("messages", &Object(&MESSAGES_KEYS));
}

keys! {
    MESSAGES_KEYS: "Messages of a transaction", "sending.md";
    /// The topics that `waybill.send` may write to, with `*` for any text.
    TOPICS: Key<Vec<String>> = key("topics", &List(&Parsed("topic pattern", check_topic_pattern)))
        .required(r#"["orders.*"]"#);
}

pub fn read(reader: &mut Reader<'_>, context: &Context<'_>, part: &Part) -> Option<Source> {
    let section = reader.section(&part.kind.span, &part.node, &KEYS.names());
    let url = reader.get(&section, URL);
    let mut tables = reader.get(&section, TABLES);
    let mut insert_only = reader.get(&section, INSERT_ONLY).unwrap_or_default();
    let publication = reader.get(&section, PUBLICATION);
    if section.has(PUBLICATION)
        && let Some(table) = insert_only.first()
    {
        reader.report(
            table
                .error("`insert_only` needs waybill's own publications")
                .fix("remove `publication` or `insert_only`"),
        );
    }
    let outbox = reader.get(&section, OUTBOX);
    if let Some(outbox) = &outbox {
        // Only the inserts of an outbox table matter, so it needs no replica identity.
        if publication.is_none() {
            insert_only.push(outbox.table.clone());
        } else if let Some(tables) = &mut tables {
            tables.push(outbox.table.clone());
        }
    }
    let message_topics = message_topics(reader, &section).unwrap_or_default();
    let options = database::options(reader, &section, context);
    if options.snapshot == SnapshotMode::Only {
        reader.refuse(&section, &[MESSAGES.name()], |_| {
            Diagnostic::error("messages are in the log, which `snapshot: only` does not read")
        });
    }
    let slot = reader.get(&section, SLOT);
    let fetches_large_values = reader.value(&section, LARGE_VALUES);
    let password = reader.get(&section, PASSWORD);
    let mut url = url?;
    url.password = password.or(url.password);
    url.tls.resolve_paths(&reader.folder);
    let settings = Settings {
        options,
        url,
        tables,
        insert_only,
        publication,
        slot,
        message_topics,
        fetches_large_values,
    };
    Some(Source::Database(Arc::new(Postgres::new(settings)), outbox.map(Box::new)))
}

fn message_topics(reader: &mut Reader<'_>, section: &Section) -> Option<Vec<String>> {
    let messages = reader.get(section, MESSAGES)?;
    if let Some(list) = messages.get(TOPICS)
        && Reader::items(list).is_empty()
    {
        reader.report(list.error("this list is empty, so every message would be refused"));
    }
    reader.get(&messages, TOPICS)
}

fn check_topic_pattern(pattern: Located<String>) -> Result<String, Diagnostic> {
    check_topic_name(&pattern.with(pattern.value.replace('*', "x")))?;
    Ok(pattern.value)
}

fn check_publication_name(name: Located<String>) -> Result<String, Diagnostic> {
    if !(1..=MAX_NAME_BYTES).contains(&name.value.len()) {
        return Err(name.error(format!("a publication's name has 1 to {MAX_NAME_BYTES} bytes")));
    }
    Ok(name.value)
}

fn check_slot_name(name: Located<String>) -> Result<String, Diagnostic> {
    let is_legal = name.value.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if !is_legal || !(1..=MAX_NAME_BYTES).contains(&name.value.len()) {
        let fix = format!("use 1 to {MAX_NAME_BYTES} lower-case letters, digits and underscores");
        return Err(name.error("PostgreSQL does not allow this name for a slot").fix(fix));
    }
    Ok(name.value)
}
