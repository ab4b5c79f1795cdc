//! The settings that every sink has: what its messages look like.

use jiff::tz::TimeZone;
use waybill_core::{Diagnostic, Located, TablePattern};
use waybill_format::{
    DebeziumOptions, Decimals, EncodingConfig, Format, Kcop, Naming, OnTruncate, TableSettings,
    check_topic_name,
};

use super::reader::{Reader, Section};
use super::yaml::Node;

pub const KEYS: [&str; 14] = [
    "format",
    "schema_registry",
    "schemas",
    "decimals",
    "topic",
    "topic_prefix",
    "instance",
    "subscription",
    "source_id",
    "kcop",
    "tables",
    "transaction_headers",
    "truncate",
    "time_zone",
];
pub const TABLE_KEYS: [&str; 6] =
    ["topic", "key", "headers", "exclude", "as_string", "as_nullable"];

type MakeFormat = fn(DebeziumOptions) -> Format;
pub const FORMATS: [(&str, MakeFormat); 7] = [
    ("json", |_| Format::Json),
    ("debezium", Format::Debezium),
    ("avro", |_| Format::Avro),
    ("debezium-avro", |options| {
        Format::DebeziumAvro(DebeziumOptions { schemas: false, ..options })
    }),
    ("avro-audit", |_| Format::AvroAudit),
    ("avro-audit-rows", |_| Format::AvroAuditRows),
    ("json-audit", |_| Format::JsonAudit),
];
const IBM_CLASSES: [(&str, Format); 7] = [
    ("KcopJsonFormatIntegrated", Format::IbmJson),
    ("KcopDefaultBehaviorIntegrated", Format::Avro),
    ("KcopTopicMappingIntegrated", Format::Avro),
    ("KcopMultiRowAvroLiveAuditIntegrated", Format::AvroAuditRows),
    ("KcopSingleRowAvroAuditIntegrated", Format::AvroAudit),
    (DEPRECATED, Format::AvroAudit),
    ("KcopJsonSingleRowAuditFormatIntegrated", Format::JsonAudit),
];
const DEPRECATED: &str = "KcopSingleRowAvroAuditHeadersIntegrated";
const IBM_PACKAGE: &str = "com.datamirror.ts.target.publication.userexit.sample.kafka.";

pub fn read(
    reader: &mut Reader<'_>,
    section: &Section,
    pipeline: &str,
    is_scripted: bool,
) -> EncodingConfig {
    let mut config = EncodingConfig { is_scripted, ..EncodingConfig::new(pipeline) };
    config.format = format(reader, section);
    naming(reader, section, &mut config);
    config.topic = topic_name(reader, section.get("topic"));
    config.kcop =
        Kcop::from_properties(&reader.properties(section.get("kcop")), reader.diagnostics);
    let tables = section.get("tables").map(|node| reader.entries(node)).unwrap_or_default();
    config.tables =
        tables.iter().filter_map(|(name, node)| table(reader, name, node, config.format)).collect();
    refuse_shadowed(reader, &config.tables);
    config.transaction_headers = reader.boolean(section.get("transaction_headers")).unwrap_or(true);
    let on_truncate =
        [("log", OnTruncate::Log), ("halt", OnTruncate::Halt), ("record", OnTruncate::Record)];
    config.truncate = reader.choice(section.get("truncate"), &on_truncate).unwrap_or_default();
    if let Some(name) = section.get("time_zone").and_then(|node| reader.text(node)) {
        let unknown = |_| {
            name.error(format!("unknown time zone `{}`", name.value))
                .fix("write a name such as Europe/Paris")
        };
        config.time_zone =
            reader.note(TimeZone::get(&name.value).map_err(unknown)).unwrap_or(TimeZone::UTC);
    }
    if is_scripted {
        leave_to_script(reader, section, &mut config);
    }
    config
}

/// One entry gives a table all its settings but `exclude`, so an entry can lose every table to another.
fn refuse_shadowed(reader: &mut Reader<'_>, entries: &[TableSettings]) {
    let entries = Vec::from_iter(entries.iter().filter(|entry| entry.has_more_than_exclude()));
    for (index, TableSettings { table: pattern, .. }) in entries.iter().enumerate() {
        let hides = |earlier: &&TablePattern| {
            if pattern.value.has_wildcard() {
                earlier.includes(&pattern.value)
            } else {
                earlier.texts() == pattern.value.texts()
            }
        };
        if let Some(earlier) = entries[..index].iter().map(|entry| &entry.table.value).find(hides) {
            let error =
                pattern.error(format!("this entry can never apply, since `{earlier}` comes first"));
            reader.diagnostics.push(error.fix("put the narrower entry first, or join the two"));
        }
    }
}

/// Topics, keys and values are a script's to choose.
fn leave_to_script(reader: &mut Reader<'_>, section: &Section, config: &mut EncodingConfig) {
    reader.refuse(section, &["format", "topic"], |key| {
        Diagnostic::warning(format!(
            "`{key}` has no effect on a script's messages: its targets decide"
        ))
    });
    config.format = Format::Json;
    for settings in &config.tables {
        if settings.topic.is_some() || settings.key.is_some() || !settings.exclude.is_empty() {
            let diagnostic = settings.table.error("with a script, `tables` takes only `headers`");
            reader.diagnostics.push(diagnostic.fix("choose topic, key and columns in the script"));
        }
    }
    if let (OnTruncate::Record, Some((span, _))) = (config.truncate, section.entry("truncate")) {
        reader.diagnostics.push(
            Diagnostic::error("a script has no message for a truncate")
                .at(span)
                .fix("write `log` or `halt`"),
        );
    }
}

fn format(reader: &mut Reader<'_>, section: &Section) -> Format {
    let decimals = [
        ("precise", Decimals::Precise),
        ("string", Decimals::String),
        ("double", Decimals::Double),
    ];
    let options = DebeziumOptions {
        schemas: reader.boolean(section.get("schemas")).unwrap_or_default(),
        decimals: reader.choice(section.get("decimals"), &decimals).unwrap_or_default(),
    };
    let formats = FORMATS.map(|(name, make)| (name, make(options)));
    let format = section.get("format").map_or(Some(Format::Json), |node| {
        let name = reader.text(node)?;
        let name = name.with(name.value.trim_start_matches(IBM_PACKAGE).to_owned());
        if name.value.eq_ignore_ascii_case(DEPRECATED) {
            reader.diagnostics.push(
                name.warning("IBM has deprecated this class")
                    .fix("write avro-audit; header properties work with every format"),
            );
        }
        reader.pick(&name, &[&formats[..], &IBM_CLASSES].concat())
    });
    match format {
        Some(Format::Debezium(_)) | None => {}
        Some(Format::DebeziumAvro(_)) => {
            only_with(reader, section, &["schemas"], "format: debezium")
        }
        Some(_) => only_with(reader, section, &["schemas", "decimals"], "format: debezium"),
    }
    format.unwrap_or_default()
}

fn naming(reader: &mut Reader<'_>, section: &Section, config: &mut EncodingConfig) {
    let instance = topic_name(reader, section.get("instance"));
    let subscription = section.get("subscription").and_then(|node| reader.text(node));
    let source_id = section.get("source_id").and_then(|node| reader.text(node));
    if let Some(id) =
        source_id.or(subscription.map(|name| name.with(EncodingConfig::source_id_of(&name.value))))
    {
        if instance.is_some() {
            reader.note(check_topic_name(&id));
        }
        config.source_id = id.value;
    } else if instance.is_some() {
        reader.diagnostics.extend(section.missing("subscription", "NAME"));
    }
    match (topic_name(reader, section.get("topic_prefix")), instance, section.entry("instance")) {
        (Some(_), Some(_), Some((span, _))) => reader.diagnostics.push(
            Diagnostic::error("`instance` and `topic_prefix` are two ways of naming topics")
                .at(span)
                .fix("keep one"),
        ),
        (Some(prefix), ..) => config.naming = Naming::Prefix(prefix),
        (None, Some(instance), _) => config.naming = Naming::Instance(instance),
        (None, None, _) => {}
    }
}

fn only_with(reader: &mut Reader<'_>, section: &Section, keys: &[&str], needed: &str) {
    reader.refuse(section, keys, |key| {
        Diagnostic::error(format!("`{key}` has no effect without `{needed}`"))
            .fix(format!("remove it, or set `{needed}`"))
    });
}

fn topic_name(reader: &mut Reader<'_>, node: Option<&Node>) -> Option<String> {
    let name = reader.text(node?)?;
    reader.note(check_topic_name(&name)).map(|()| name.value)
}

fn table(
    reader: &mut Reader<'_>,
    name: &Located<String>,
    node: &Node,
    format: Format,
) -> Option<TableSettings> {
    let section = reader.section(&name.span, node, &TABLE_KEYS);
    let mut columns = |key| {
        let names = reader.texts(section.get(key)?);
        let repeated = names
            .iter()
            .enumerate()
            .take(2000)
            .find(|(i, name)| names[..*i].iter().any(|other| other.value == name.value));
        reader.diagnostics.extend(
            repeated
                .filter(|_| key == "key")
                .map(|(_, name)| name.error("this column is in the key twice")),
        );
        Some(names)
    };
    let (key, headers, exclude) = (
        columns("key"),
        columns("headers").unwrap_or_default(),
        columns("exclude").unwrap_or_default(),
    );
    let [as_string, as_nullable] =
        ["as_string", "as_nullable"].map(|key| columns(key).unwrap_or_default());
    if !format.is_avro() {
        only_with(reader, &section, &["as_string", "as_nullable"], "format: avro");
    }
    let topic = topic_name(reader, section.get("topic"));
    Some(TableSettings {
        table: reader.table(name)?,
        topic,
        key,
        headers,
        exclude,
        as_string,
        as_nullable,
    })
}
