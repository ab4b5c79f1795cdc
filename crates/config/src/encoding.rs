//! The keys that every sink has: what its messages look like, and which topics they go to.

use std::collections::HashSet;

use jiff::tz::TimeZone;
use waybill_core::properties::Property;
use waybill_core::{Diagnostic, Located, TablePattern};
use waybill_format::{
    DebeziumOptions, EncodingConfig, Format, Kcop, Naming, OnTruncate, TableSettings,
    check_topic_name, route,
};

use crate::key::{Defaulted, Key, Shape, ValueType, key, keys};
use crate::reader::{Reader, Section};
use crate::types::{
    self, Boolean, COLUMN, Choice, Entries, List, Map, Object, Parsed, Properties, TEXT,
};
use crate::yaml::Node;
use crate::{debezium, registry, routes, table_rules};

const TRUNCATE_MODES: Choice<OnTruncate> = Choice(&[
    ("repair", OnTruncate::Repair),
    ("log", OnTruncate::Log),
    ("halt", OnTruncate::Halt),
    ("record", OnTruncate::Record),
]);

keys! {
    pub KEYS: "Every sink", "pipeline.md", and debezium::KEYS;
    /// The format of a row's key and value. The names of IBM CDC's KCOP classes work too.
    pub FORMAT: Defaulted<MakeFormat> = key("format", &FormatName).default("json");
    /// The registry that holds the schemas of an Avro format.
    pub SCHEMA_REGISTRY: Key<Node> = key("schema_registry", &registry::URL_OR_SETTINGS);
    /// One topic for everything, or a template such as `"acme.{table}"` for each table's. Messages
    /// that name no topic of their own need a topic.
    pub TOPIC: Key<String> = key("topic", &routes::TOPIC_OR_TEMPLATE);
    /// Regular expressions that rename the tables' topics. Each takes the result of the one before.
    ROUTES: Key<Vec<Section>> = key("routes", &List(&Object(&routes::KEYS)));
    /// A table's topic is `<prefix>.<schema>.<table>`; in MySQL the schema is the database. The
    /// default is the pipeline's name.
    TOPIC_PREFIX: Key<String> = key("topic_prefix", &types::TOPIC);
    /// IBM CDC's instance name. It selects IBM's topic names, in place of `topic_prefix`.
    INSTANCE: Key<String> = key("instance", &types::TOPIC);
    /// IBM CDC's subscription name, from which `source_id` is derived.
    SUBSCRIPTION: Key<Located<String>> = key("subscription", &TEXT);
    /// IBM CDC's source id, for topic names and headers.
    SOURCE_ID: Key<Located<String>> = key("source_id", &TEXT);
    /// IBM CDC's header and topic properties: a `.properties` file, or a map.
    KCOP: Key<Vec<Property>> = key("kcop", &Properties);
    /// Settings by table name or pattern. Every `exclude` and every rule that matches a table
    /// applies, and the most specific `mirror`. The other settings come from the entry that names
    /// the table, or else from the first pattern that matches. An entry that can never apply is an
    /// error.
    pub TABLES: Key<Entries<Section>> = key("tables", &Map(&Object(&TABLE_KEYS)));
    /// Whether records get the headers that identify their source transaction.
    pub TRANSACTION_HEADERS: Defaulted<bool> = key("transaction_headers", &Boolean).default("true");
    /// Whether each table's topic is kept equal to the table: created compacted, and repaired after
    /// a change that the log leaves out. Set `false` for history and archive tables.
    MIRROR: Defaulted<bool> = key("mirror", &Boolean).default("true");
    /// What a `TRUNCATE` does: `repair` deletes the rows' keys from the topic, `log` warns, `halt`
    /// stops the pipeline, and `record` writes one record for each table. Where no repair can
    /// follow, as with `mirror: false`, `repair` warns.
    TRUNCATE: Defaulted<OnTruncate> = key("truncate", &TRUNCATE_MODES).default("repair");
    /// The time zone of the header `A_TIMSTAMP`, such as `Europe/Paris`.
    TIME_ZONE: Defaulted<TimeZone> =
        key("time_zone", &Parsed("time zone", parse_time_zone)).default("UTC");
}

type Columns = Vec<Located<String>>;

keys! {
    pub COLUMN_KEYS: "Key and columns", "shaping.md";
    /// The columns of the record's key, in place of the table's own key. The log must hold their
    /// old values, and no two rows may share them at any moment.
    KEY: Key<Columns> = key("key", &List(&COLUMN));
    /// Columns that are left out of the value. Write `?` after one that a table may lack:
    /// `"card?"`.
    EXCLUDE: Key<Columns> = key("exclude", &List(&COLUMN));
}

keys! {
    TABLE_KEYS: "Table settings", "pipeline.md", and COLUMN_KEYS, and table_rules::KEYS;
    /// The table's own topic, or a template.
    TABLE_TOPIC: Key<String> = key("topic", &routes::TOPIC_OR_TEMPLATE);
    /// Whether the key is the value of its one column, such as `7`, and not an object.
    BARE_KEY: Defaulted<bool> = key("bare_key", &Boolean).default("false");
    /// Columns that are also sent as headers.
    HEADERS: Key<Columns> = key("headers", &List(&COLUMN));
    /// Columns that Avro writes as strings, in their `json` form.
    AS_STRING: Key<Columns> = key("as_string", &List(&COLUMN));
    /// Columns that Avro declares nullable, such as one made `NOT NULL` after older rows were
    /// logged.
    AS_NULLABLE: Key<Columns> = key("as_nullable", &List(&COLUMN));
    /// Whether the table's topic is kept equal to the table. The default is the sink's `mirror`.
    TABLE_MIRROR: Key<bool> = key("mirror", &Boolean);
}

/// Makes a format from the options that only Debezium's formats use.
pub type MakeFormat = fn(DebeziumOptions) -> Format;

const FORMATS: [(&str, MakeFormat); 7] = [
    ("json", |_| Format::Json),
    ("debezium", Format::Debezium),
    ("avro", |_| Format::Avro),
    ("debezium-avro", |options| Format::DebeziumAvro(debezium::for_avro(options))),
    ("avro-audit", |_| Format::AvroAudit),
    ("avro-audit-rows", |_| Format::AvroAuditRows),
    ("json-audit", |_| Format::JsonAudit),
];
const IBM_CLASSES: [(&str, MakeFormat); 7] = [
    ("KcopJsonFormatIntegrated", |_| Format::IbmJson),
    ("KcopDefaultBehaviorIntegrated", |_| Format::Avro),
    ("KcopTopicMappingIntegrated", |_| Format::Avro),
    ("KcopMultiRowAvroLiveAuditIntegrated", |_| Format::AvroAuditRows),
    ("KcopSingleRowAvroAuditIntegrated", |_| Format::AvroAudit),
    (DEPRECATED_IBM_CLASS, |_| Format::AvroAudit),
    ("KcopJsonSingleRowAuditFormatIntegrated", |_| Format::JsonAudit),
];
const DEPRECATED_IBM_CLASS: &str = "KcopSingleRowAvroAuditHeadersIntegrated";
const IBM_PACKAGE: &str = "com.datamirror.ts.target.publication.userexit.sample.kafka.";

/// The value of `format`.
struct FormatName;

impl ValueType for FormatName {
    type Value = MakeFormat;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<MakeFormat> {
        let name = reader.text(node)?;
        let name = name.with(name.value.trim_start_matches(IBM_PACKAGE).to_owned());
        if name.value.eq_ignore_ascii_case(DEPRECATED_IBM_CLASS) {
            reader.report(
                name.warning("IBM has deprecated this class")
                    .fix("write avro-audit; header properties work with every format"),
            );
        }
        reader.pick(&name, &[FORMATS, IBM_CLASSES].concat())
    }

    fn shape(&self) -> Shape {
        let class = Shape::Pattern { name: "class", regex: r"Kcop\w+Integrated$" };
        Shape::AnyOf(vec![Choice(&FORMATS).shape(), Shape::Hidden(class.into())])
    }
}

/// Reads the keys of [`KEYS`], except `schema_registry`.
pub fn read(
    reader: &mut Reader<'_>,
    section: &Section,
    pipeline: &str,
    is_scripted: bool,
) -> EncodingConfig {
    let mut config = EncodingConfig { is_scripted, ..EncodingConfig::new(pipeline) };
    config.format = format(reader, section);
    read_naming(reader, section, &mut config);
    debezium::read_own_topics(reader, section, &mut config);
    match reader.get(section, TOPIC) {
        Some(template) if route::is_template(&template) => config.topic_template = Some(template),
        topic => config.topic = topic,
    }
    let routes = reader.get(section, ROUTES).unwrap_or_default();
    config.routes = routes.iter().filter_map(|route| routes::read(reader, route)).collect();
    let kcop = reader.get(section, KCOP).unwrap_or_default();
    config.kcop = Kcop::from_properties(&kcop, reader.diagnostics);
    for (name, settings) in reader.get(section, TABLES).unwrap_or_default() {
        config.tables.extend(table_settings(reader, &name, &settings, config.format));
    }
    refuse_shadowed(reader, &config.tables);
    config.transaction_headers = reader.value(section, TRANSACTION_HEADERS);
    config.mirror = reader.value(section, MIRROR);
    config.truncate = reader.value(section, TRUNCATE);
    config.time_zone = reader.value(section, TIME_ZONE);
    if is_scripted {
        leave_to_script(reader, section, &mut config);
    }
    config
}

/// Refuses Avro with neither a registry nor schema headers, which no consumer could read.
pub fn require_schemas(reader: &mut Reader<'_>, section: &Section, config: &EncodingConfig) {
    let has_schemas = config.registration.registry.is_some()
        || config.kcop.schema_headers
        || section.has(SCHEMA_REGISTRY);
    if config.format.is_avro() && !has_schemas {
        reader.refuse(section, &[FORMAT.name()], |_| {
            Diagnostic::error("consumers could not find the schemas of this format")
                .fix("add `schema_registry: URL`; or `headers.include.schema=true` to `kcop`")
        });
    }
}

/// Refuses an entry of `tables` whose every table is taken by an earlier entry. Only one entry
/// gives a table its settings, apart from `exclude`, `mirror` and the rules.
pub fn refuse_shadowed(reader: &mut Reader<'_>, entries: &[TableSettings]) {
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
            reader.report(error.fix("put the narrower entry first, or join the two"));
        }
    }
}

/// Reports the keys that choose topics, keys or values, which a script chooses itself.
fn leave_to_script(reader: &mut Reader<'_>, section: &Section, config: &mut EncodingConfig) {
    reader.refuse(section, &[FORMAT.name(), TOPIC.name()], |key| {
        Diagnostic::warning(format!(
            "`{key}` has no effect on a script's messages: its targets decide"
        ))
    });
    let keys = [ROUTES.name(), debezium::HEARTBEAT.name(), debezium::TRANSACTION_TOPIC.name()];
    reader.refuse(section, &keys, |key| {
        Diagnostic::error(format!("`{key}` cannot be used with a script"))
    });
    config.format = Format::Json;
    for settings in &config.tables {
        if settings.topic.is_some()
            || settings.key.is_some()
            || settings.has_bare_key
            || !settings.exclude.is_empty()
            || !settings.rules.is_empty()
        {
            let diagnostic =
                settings.table.error("with a script, `tables` takes only `headers` and `mirror`");
            reader.report(diagnostic.fix("choose topic, key and columns in the script"));
        }
    }
    if matches!(config.truncate, OnTruncate::Record) {
        reader.refuse(section, &[TRUNCATE.name()], |_| {
            Diagnostic::error("a script has no message for a truncate")
                .fix("write `repair`, `log` or `halt`")
        });
    }
}

fn format(reader: &mut Reader<'_>, section: &Section) -> Format {
    let options = debezium::options(reader, section);
    let Some(make) = reader.get(section, FORMAT) else { return Format::default() };
    let format = make(options);
    let without_effect = match format {
        Format::Debezium(_) => vec![],
        Format::DebeziumAvro(_) => vec![debezium::SCHEMAS.name()],
        _ => debezium::KEYS.names(),
    };
    refuse_without(reader, section, &without_effect, "format: debezium");
    format
}

fn read_naming(reader: &mut Reader<'_>, section: &Section, config: &mut EncodingConfig) {
    let instance = reader.get(section, INSTANCE);
    let of_subscription = reader
        .get(section, SUBSCRIPTION)
        .map(|name| name.with(EncodingConfig::source_id_of(&name.value)));
    if let Some(id) = reader.get(section, SOURCE_ID).or(of_subscription) {
        if instance.is_some() {
            reader.note(check_topic_name(&id));
        }
        config.source_id = id.value;
    } else if instance.is_some() {
        reader.diagnostics.extend(section.missing(SUBSCRIPTION, "NAME"));
    }
    match (reader.get(section, TOPIC_PREFIX), instance) {
        (Some(_), Some(_)) => reader.refuse(section, &[INSTANCE.name()], |_| {
            Diagnostic::error("`instance` and `topic_prefix` are two ways of naming topics")
                .fix("keep one")
        }),
        (Some(prefix), None) => config.naming = Naming::Prefix(prefix),
        (None, Some(instance)) => config.naming = Naming::Instance(instance),
        (None, None) => {}
    }
}

/// Refuses `keys`, which have an effect only with the setting `needed`.
fn refuse_without(reader: &mut Reader<'_>, section: &Section, keys: &[&str], needed: &str) {
    reader.refuse(section, keys, |key| {
        Diagnostic::error(format!("`{key}` has no effect without `{needed}`"))
            .fix(format!("remove it, or set `{needed}`"))
    });
}

pub fn table_settings(
    reader: &mut Reader<'_>,
    name: &Located<String>,
    section: &Section,
    format: Format,
) -> Option<TableSettings> {
    let key = reader.get(section, KEY);
    if let Some(column) = key.as_deref().and_then(first_repeated) {
        reader.report(column.error("this column is in the key twice"));
    }
    if !format.is_avro() {
        refuse_without(reader, section, &[AS_STRING.name(), AS_NULLABLE.name()], "format: avro");
    }
    if format.debezium().is_none() && format != Format::Json {
        refuse_without(reader, section, &[BARE_KEY.name()], "format: json");
    }
    Some(TableSettings {
        has_bare_key: reader.value(section, BARE_KEY),
        rules: table_rules::read(reader, section),
        topic: reader.get(section, TABLE_TOPIC),
        target: None,
        key,
        headers: reader.get(section, HEADERS).unwrap_or_default(),
        exclude: reader.get(section, EXCLUDE).unwrap_or_default(),
        as_string: reader.get(section, AS_STRING).unwrap_or_default(),
        as_nullable: reader.get(section, AS_NULLABLE).unwrap_or_default(),
        mirror: reader.get(section, TABLE_MIRROR),
        table: reader.table(name)?,
    })
}

fn first_repeated(columns: &[Located<String>]) -> Option<&Located<String>> {
    let mut seen = HashSet::new();
    columns.iter().find(|column| !seen.insert(&column.value))
}

fn parse_time_zone(name: Located<String>) -> Result<TimeZone, Diagnostic> {
    // The default must work on a machine that has no time zone database.
    if name.value == "UTC" {
        return Ok(TimeZone::UTC);
    }
    TimeZone::get(&name.value).map_err(|_| {
        name.error(format!("unknown time zone `{}`", name.value))
            .fix("write a name such as Europe/Paris")
    })
}
