//! The sinks: where messages go.

use std::collections::HashMap;
use std::time::Duration;

use waybill_core::{CompactedTopics, Diagnostic, Located};
use waybill_format::{EncodingConfig, Keep, KeyMode, TopicPrecedence};
use waybill_function::OnFailure;
use waybill_kafka::{Client, SinkSettings, TopicFormat, TopicSettings};
use waybill_script::Script;

use crate::context::{Context, Form};
use crate::key::{Defaulted, Key, key, keys};
use crate::pipeline::Destination;
use crate::raw_graph::{Part, Role};
use crate::reader::{Reader, Section};
use crate::types::{Boolean, Choice, Entries, Integer, List, Map, Object, OpenObject, TEXT};
use crate::{client, encoding, function, postgres_sink, registry};

keys! {
    pub KINDS: "Kinds of sink", "pipeline.md";
    /// Writes to Kafka, in transactions. All Kafka sinks of a pipeline share one transaction.
    KAFKA: Key<Section> = key("kafka", &Object(&KAFKA_KEYS));
    /// Applies row changes to the tables of a PostgreSQL database, which also keeps the checkpoint.
    POSTGRES: Key<Section> = key("postgres", &Object(&postgres_sink::KEYS));
    /// Prints a line for each message on standard output, and keeps no checkpoint.
    LOG: Key<Section> = key("log", &Object(&BUILT_IN_KEYS));
    /// Discards every message, and keeps no checkpoint.
    BLACKHOLE: Key<Section> = key("blackhole", &Object(&BUILT_IN_KEYS));
    /// Hands messages to a user function, whose map also takes the keys of every sink.
    UDSINK: Key<Section> = key("udsink", &OpenObject(&function::SINK_KINDS));
}

keys! {
    KAFKA_KEYS: "The `kafka` sink", "pipeline.md", and BUILT_IN_KEYS, and client::KEYS;
    /// The number of partitions of the topics that waybill creates. It creates each topic with its
    /// first record. The default is the brokers' `num.partitions`.
    PARTITIONS: Key<i32> = key("partitions", &Integer(1..=100_000));
    /// Kafka's settings for the topics that waybill creates, such as `retention.ms`. They override
    /// the defaults for a keyed table's topic: `cleanup.policy: compact`, with a
    /// `min.compaction.lag.ms` and a `delete.retention.ms` of seven days. Existing topics are not
    /// altered, and dead letters are not compacted.
    TOPIC_CONFIG: Key<Entries<Located<String>>> = key("topic_config", &Map(&TEXT));
    /// The longest transaction timeout that a large source transaction may ask for. It must not
    /// pass the brokers' `transaction.max.timeout.ms`.
    MAX_TRANSACTION_TIMEOUT: Defaulted<u64> =
        key("max_transaction_timeout_ms", &Integer(1000..=i32::MAX as u64)).default("900000");
    /// What another `format`, or another form of Debezium's, does to topics that the pipeline has
    /// written to: `halt` refuses to start, and `allow` mixes the two formats.
    ALLOWS_FORMAT_CHANGE: Defaulted<bool> =
        key("format_change", &Choice(&[("halt", false), ("allow", true)])).default("halt");
    /// With `key_headers`, whether the key's parts also make the record's key. The default is
    /// `false` in Numaflow's forms, and otherwise `true`.
    SET_KEY: Key<bool> = key("setKey", &Boolean);
    /// Whether a key's parts go in the headers `__key_len`, `__key_0` and so on, as in Numaflow.
    /// The default is `true` in Numaflow's forms, and otherwise `false`.
    KEY_HEADERS: Key<bool> = key("key_headers", &Boolean);
}

#[derive(Clone, Copy, PartialEq)]
enum Kept {
    Topic,
    Partition,
    Timestamp,
}

const KEPT: Choice<Kept> = Choice(&[
    ("topic", Kept::Topic),
    ("partition", Kept::Partition),
    ("timestamp", Kept::Timestamp),
]);

keys! {
    BUILT_IN_KEYS: "Built-in sinks", "kafka-source.md", and encoding::KEYS;
    /// What a message keeps from its source: the `topic` and `partition` of a Kafka record, and
    /// the `timestamp` of any message.
    KEEP: Defaulted<Vec<Kept>> = key("keep", &List(&KEPT)).default("timestamp");
}

pub struct Sink {
    /// None for a user function, unless this is a dry run.
    pub destination: Option<Destination>,
    /// The sink's keys, for messages about how it is wired.
    pub section: Section,
    pub config: EncodingConfig,
    pub kafka: Option<SinkSettings>,
    pub postgres: Option<waybill_postgres::sink::SinkSettings>,
    pub function: Option<waybill_function::Settings>,
    /// A message that a built-in sink rejects is dropped.
    pub drops_rejected: bool,
}

/// Reads a sink. `scripts` are those that write its messages, if any do.
pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    has_fallback: bool,
    scripts: Option<&[&Script]>,
) -> Sink {
    let Part { kind, node, .. } = part;
    if kind.value == POSTGRES.name() {
        return read_postgres(reader, context, part);
    }
    let mut destination = match kind.value {
        "kafka" => Some(Destination::Kafka),
        "log" => Some(Destination::Log),
        "blackhole" => Some(Destination::Blackhole),
        _ => None,
    };
    let section = match destination {
        Some(Destination::Kafka) => reader.section(&kind.span, node, &KAFKA_KEYS.names()),
        Some(_) => reader.section(&kind.span, node, &BUILT_IN_KEYS.names()),
        None => reader.split(node, &encoding::KEYS.names()).0,
    };
    let mut config = encoding::read(reader, &section, &context.name, scripts.is_some());
    config.messages.keep = keep(reader, &section);
    if part.role == Role::Fallback {
        config.messages.topic_precedence = TopicPrecedence::Highest;
    }
    let mut kafka = None;
    if destination == Some(Destination::Kafka) {
        kafka = Some(kafka_settings(reader, &section, &config, context));
        config.messages.keys = message_keys(reader, &section, context.form);
    } else {
        let is_only_sink = context.form == Form::Short && part.role == Role::Sink;
        config.messages.label =
            Some(if is_only_sink { &context.name } else { &part.name.value }.clone());
        config.messages.keys = KeyMode::CommaSeparated;
    }
    if context.overrides.purpose.dry_run {
        destination = Some(Destination::RecordLines);
    }
    let is_printed = !matches!(destination, None | Some(Destination::Kafka));
    let registry = section.get(encoding::SCHEMA_REGISTRY);
    registry::configure(
        reader,
        &mut config,
        registry,
        scripts.unwrap_or_default(),
        context.overrides,
        is_printed,
    );
    encoding::require_schemas(reader, &section, &config);

    let mut sink = Sink {
        destination,
        section,
        config,
        kafka,
        postgres: None,
        function: None,
        drops_rejected: false,
    };
    if part.is_function() {
        sink.function = function::read(reader, context, part, has_fallback);
    } else {
        let retry = function::retry::read(reader, &kind.span, part.retry.as_ref(), has_fallback);
        sink.drops_rejected = retry.on_failure == OnFailure::Drop;
    }
    sink
}

fn read_postgres(reader: &mut Reader<'_>, context: &Context<'_>, part: &Part) -> Sink {
    let section = reader.section(&part.kind.span, &part.node, &postgres_sink::KEYS.names());
    let mut config = EncodingConfig::new(&context.name);
    let is_dry_run = context.overrides.purpose.dry_run;
    if context.overrides.instance.is_some() {
        let error = part.kind.error("a `postgres` sink has one writer at a time");
        reader.report(error.fix("leave `--instance` out"));
    }
    let postgres = postgres_sink::read(reader, &section, &mut config, is_dry_run);
    let destination =
        Some(if is_dry_run { Destination::RecordLines } else { Destination::Postgres });
    Sink {
        destination,
        section,
        config,
        kafka: None,
        postgres,
        function: None,
        drops_rejected: false,
    }
}

/// The settings of a Kafka sink with these keys, apart from its formats and its instance.
pub fn producer_settings(
    reader: &mut Reader<'_>,
    section: &Section,
    pipeline: &str,
    client: Client,
) -> SinkSettings {
    SinkSettings {
        pipeline: pipeline.into(),
        instance: None,
        client,
        new_topics: vec![topic_settings(reader, section)],
        compacted_topics: CompactedTopics::default(),
        dead_letter_topics: Vec::new(),
        max_transaction_timeout: Duration::from_millis(
            reader.value(section, MAX_TRANSACTION_TIMEOUT),
        ),
        formats: Vec::new(),
        tables_by_topic: HashMap::new(),
        expected_topics: Vec::new(),
        numbered_outputs: Vec::new(),
        descriptions: <_>::default(),
    }
}

fn topic_settings(reader: &mut Reader<'_>, section: &Section) -> TopicSettings {
    let mut config = Vec::new();
    for (key, value) in reader.get(section, TOPIC_CONFIG).unwrap_or_default() {
        for text in [&key, &value] {
            if text.value.contains(char::is_control) {
                reader.report(text.error("a topic setting cannot hold a control character"));
            }
        }
        config.push((key.value, value.value.trim().into()));
    }
    TopicSettings { partitions: reader.get(section, PARTITIONS), config }
}

/// Takes the partition count and the client id from the script's URLs, where the sink sets none.
pub fn apply_script_urls(settings: &mut SinkSettings, script: &Script) {
    let highest = script.target_urls().filter_map(|url| url.value.partition()).max();
    let needed = highest.filter(|&highest| highest > 0).map(|highest| highest + 1);
    for topics in &mut settings.new_topics {
        topics.partitions = topics.partitions.or(needed);
    }
    for id in script.target_urls().filter_map(|url| url.value.client_id.as_ref()) {
        settings.client.set_default("client.id", id);
    }
}

fn kafka_settings(
    reader: &mut Reader<'_>,
    section: &Section,
    config: &EncodingConfig,
    context: &Context<'_>,
) -> SinkSettings {
    let client =
        client::read(reader, section, context.overrides, !context.overrides.purpose.dry_run);
    let may_change = reader.value(section, ALLOWS_FORMAT_CHANGE);
    let format = |topics| TopicFormat { topics, format: config.format.description(), may_change };
    SinkSettings {
        formats: config.destinations().into_iter().map(format).collect(),
        instance: context.overrides.instance.clone(),
        ..producer_settings(reader, section, &context.name, client)
    }
}

fn keep(reader: &mut Reader<'_>, section: &Section) -> Keep {
    let kept = reader.value(section, KEEP);
    Keep {
        topic: kept.contains(&Kept::Topic),
        partition: kept.contains(&Kept::Partition),
        timestamp: kept.contains(&Kept::Timestamp),
    }
}

fn message_keys(reader: &mut Reader<'_>, section: &Section, form: Form) -> KeyMode {
    let set_key = reader.get(section, SET_KEY);
    if reader.get(section, KEY_HEADERS).unwrap_or(form != Form::Short) {
        return KeyMode::InHeaders { set_key: set_key.unwrap_or(form == Form::Short) };
    }
    if set_key == Some(false) {
        reader.refuse(section, &[SET_KEY.name()], |_| {
            Diagnostic::error("with no key and no key headers, keys would be lost")
                .fix("remove `setKey`, or set `key_headers: true`")
        });
    }
    KeyMode::Unchanged
}
