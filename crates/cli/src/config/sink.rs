//! The sinks: where messages go.

use std::collections::HashMap;
use std::time::Duration;

use waybill_core::Diagnostic;
use waybill_format::{EncodingConfig, Keep, Keys, TopicRank};
use waybill_kafka::{Client, SinkSettings, TopicFormat};
use waybill_script::Script;

use super::raw_graph::{Part, Role};
use super::reader::{Reader, Section};
use super::{Context, Destination, Form, client, encoding, registry};

pub const KINDS: [&str; 4] = ["kafka", "log", "blackhole", "udsink"];
pub const KAFKA_KEYS: [&str; 5] =
    ["partitions", "max_transaction_timeout_ms", "format_change", "setKey", "key_headers"];
/// What brokers allow by default.
const DEFAULT_MAX_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(900);

pub struct Sink {
    /// None for a user's sink.
    pub destination: Option<Destination>,
    pub section: Section,
    pub config: EncodingConfig,
    pub kafka: Option<SinkSettings>,
}

/// `scripts` are those that write its messages, unless it writes them itself.
pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    scripts: Option<&[&Script]>,
) -> Sink {
    let Part { kind, node, .. } = part;
    let (destination, section) = match kind.value {
        "kafka" => (
            Some(Destination::Kafka),
            reader.section(
                &kind.span,
                node,
                &[&client::KEYS[..2], &KAFKA_KEYS, &encoding::KEYS, &["keep"], &client::KEYS[2..]]
                    .concat(),
            ),
        ),
        Part::FUNCTION => (None, reader.split(node, &encoding::KEYS).0),
        word => (
            Some(if word == "log" { Destination::Log } else { Destination::Blackhole }),
            reader.section(&kind.span, node, &[&encoding::KEYS[..], &["keep"]].concat()),
        ),
    };
    let mut config = encoding::read(reader, &section, &context.name, scripts.is_some());
    config.passing.keep = keep(reader, &section);
    if part.role == Role::Fallback {
        config.passing.topic_rank = TopicRank::Highest;
    }
    let kafka = (destination == Some(Destination::Kafka))
        .then(|| kafka(reader, &section, &config, context));
    if kafka.is_some() {
        config.passing.keys = keys(reader, &section, context.form);
    } else {
        let is_only_one = context.form == Form::Short && part.role == Role::Sink;
        config.passing.label =
            Some(if is_only_one { &context.name } else { &part.name.value }.clone());
        config.passing.keys = Keys::Listed;
    }
    let destination = if context.overrides.purpose.dry_run {
        Some(Destination::RecordLines)
    } else {
        destination
    };
    let is_printed = !matches!(destination, None | Some(Destination::Kafka));
    registry::settle(
        reader,
        &mut config,
        section.get("schema_registry"),
        scripts.unwrap_or_default(),
        context.overrides,
        is_printed,
    );
    registry::require_for_avro(reader, &section, &config);
    Sink { destination, section, config, kafka }
}

pub fn defaults(pipeline: &str, client: Client) -> SinkSettings {
    SinkSettings {
        pipeline: pipeline.into(),
        instance: None,
        client,
        partitions: vec![None],
        max_transaction_timeout: DEFAULT_MAX_TRANSACTION_TIMEOUT,
        formats: Vec::new(),
        tables_by_topic: HashMap::new(),
    }
}

/// Takes what the script's URLs say, where the settings are silent.
pub fn suit_script(settings: &mut SinkSettings, script: &Script) {
    let highest = script.target_urls().filter_map(|url| url.value.partition()).max();
    let needed = highest.filter(|&highest| highest > 0).map(|highest| highest + 1);
    settings.partitions.iter_mut().for_each(|partitions| *partitions = partitions.or(needed));
    script
        .target_urls()
        .filter_map(|url| url.value.client_id.as_ref())
        .for_each(|id| settings.client.set_default("client.id", id));
}

fn kafka(
    reader: &mut Reader<'_>,
    section: &Section,
    config: &EncodingConfig,
    context: &Context<'_>,
) -> SinkSettings {
    let client =
        client::read(reader, section, context.overrides, !context.overrides.purpose.dry_run);
    let longest = reader.number(section.get("max_transaction_timeout_ms"), 1000..=i32::MAX as u64);
    let may_change =
        reader.choice(section.get("format_change"), &[("halt", false), ("allow", true)]);
    let format = |topics| TopicFormat {
        topics,
        format: config.format.description(),
        may_change: may_change.unwrap_or_default(),
    };
    SinkSettings {
        formats: config.destinations().into_iter().map(format).collect(),
        instance: context.overrides.instance.clone(),
        partitions: vec![reader.number(section.get("partitions"), 1..=100_000)],
        max_transaction_timeout: longest
            .map_or(DEFAULT_MAX_TRANSACTION_TIMEOUT, Duration::from_millis),
        ..defaults(&context.name, client)
    }
}

fn keep(reader: &mut Reader<'_>, section: &Section) -> Keep {
    let Some(node) = section.get("keep") else { return Keep::default() };
    let choices = ["topic", "partition", "timestamp"].map(|word| (word, word));
    let kept =
        Vec::from_iter(reader.texts(node).iter().filter_map(|text| reader.pick(text, &choices)));
    Keep {
        topic: kept.contains(&"topic"),
        partition: kept.contains(&"partition"),
        timestamp: kept.contains(&"timestamp"),
    }
}

fn keys(reader: &mut Reader<'_>, section: &Section, form: Form) -> Keys {
    let set_key = reader.boolean(section.get("setKey"));
    if reader.boolean(section.get("key_headers")).unwrap_or(form != Form::Short) {
        return Keys::InHeaders { set_key: set_key.unwrap_or(form == Form::Short) };
    }
    if set_key == Some(false) {
        reader.refuse(section, &["setKey"], |_| {
            Diagnostic::error("with no key and no key headers, keys would be lost")
                .fix("remove `setKey`, or set `key_headers: true`")
        });
    }
    Keys::AsTheyAre
}
