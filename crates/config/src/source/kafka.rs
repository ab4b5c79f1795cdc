//! The `kafka` source.

use waybill_core::{Diagnostic, Located};
use waybill_format::check_topic_name;
use waybill_kafka::Client;
use waybill_kafka::order::ReaderSettings;
use waybill_kafka::source::{Pattern, Selection, Settings, Start};

use super::decoding;
use crate::context::{Context, Form};
use crate::key::{Defaulted, Key, Shape, ValueType, key, keys};
use crate::names::{is_name, name_rule};
use crate::pipeline::{ConsistentSettings, Source};
use crate::raw_graph::Part;
use crate::reader::{Reader, Section};
use crate::script::DownstreamScript;
use crate::types::{Boolean, Choice, Forms, Integer, List, Object, Parsed, STRING, TEXT};
use crate::yaml::Node;
use crate::{client, registry};

/// The offset that stands for a partition's oldest record. -1 stands for its end.
const OFFSET_BEGINNING: i64 = -2;

const START_WORDS: [(&str, &Start); 3] =
    [("default", &Start::Default), ("beginning", &Start::Beginning), ("end", &Start::End)];

/// The words of the IBM Streams toolkit and of Kafka's clients.
const START_ALIASES: [(&str, &Start); 6] = [
    ("begin", &Start::Beginning),
    ("first", &Start::Beginning),
    ("start", &Start::Beginning),
    ("earliest", &Start::Beginning),
    ("last", &Start::End),
    ("latest", &Start::End),
];

keys! {
    pub KEYS: "The `kafka` source", "kafka-source.md", and client::KEYS, and decoding::MESSAGE_KEYS;
    /// The consumer group. The default is `waybill.<name>`, followed by `.<vertex>` in a file of
    /// `kind: Pipeline`.
    GROUP: Key<String> = key("group", &STRING);
    /// The topics to read. A topic that appears later is read from its beginning.
    TOPICS: Key<Vec<Located<String>>> = key("topics", &List(&TEXT));
    /// In place of `topics`: a regular expression for a topic's whole name, with no look-around.
    PATTERN: Key<Pattern> =
        key("pattern", &Parsed("regular expression", |text| Pattern::parse(&text)));
    /// In place of `topics` and `pattern`: read what `waybill control` assigns.
    CONTROL: Defaulted<bool> = key("control", &Boolean).default("false");
    /// Read only these partitions of each topic, whoever else is in the group.
    PARTITIONS: Key<Vec<i32>> = key("partitions", &List(&Integer(0..=i32::MAX))).refusing_empty();
    /// Where a partition is read from, until the pipeline has committed an offset for it. `default`
    /// is the group's offset, or else the client's `auto.offset.reset`; `beginning` is the oldest
    /// record; `end` takes only new records.
    START: Defaulted<Node> = key("start", &Forms(start_forms)).default("default");
    /// With `string`, a key or value that is not UTF-8 is a bad record.
    IS_TEXT: Defaulted<bool> =
        key("message_type", &Choice(&[("blob", false), ("string", true)])).default("blob");
    /// The name of a pipeline whose records are read as its source's transactions, whole and in
    /// order. `topics` then chooses among its topics, and `start` is `beginning` or `end`.
    CONSISTENT: Key<Located<String>> = key("consistent", &TEXT);
    /// With `consistent`, the registry of that pipeline's Avro schemas.
    SCHEMA_REGISTRY: Key<Node> = key("schema_registry", &registry::URL_OR_SETTINGS);
    /// Numaflow's name for `topics`. In Numaflow's forms it makes `auto.offset.reset` default to
    /// `earliest`, and adds the header `X-NF-Kafka-TopicName`.
    NUMAFLOW_TOPIC: Key<Vec<Located<String>>> = key("topic", &List(&TEXT));
    /// Numaflow's name for `group`.
    NUMAFLOW_GROUP: Key<String> = key("consumerGroup", &STRING);
}

keys! {
    START_KEYS: "Start position", "kafka-source.md";
    /// Start at the first record at or after this time: `2025-01-31T08:00:00Z`, or milliseconds
    /// since 1970.
    TIME: Key<i64> = key("time", &TIME_MILLIS);
    /// Start at these offsets, one for each entry of `partitions`, of one topic. -2 is the
    /// beginning, and -1 the end.
    OFFSETS: Key<Vec<i64>> = key("offsets", &OFFSET_LIST);
}

const TIME_MILLIS: Parsed<i64> = Parsed("time", parse_time);
const OFFSET_LIST: List<i64> = List(&Integer(OFFSET_BEGINNING..=i64::MAX));

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    downstream: DownstreamScript<'_>,
) -> Option<Source> {
    let section = reader.section(&part.kind.span, &part.node, &KEYS.names());
    let Context { name, form, overrides } = context;
    let mut client = client::read(reader, &section, overrides, true);
    if section.has(CONSISTENT) {
        return consistent(reader, context, &section, client)
            .map(|it| Source::Consistent(it.into()));
    }
    reader.refuse(&section, &[SCHEMA_REGISTRY.name()], |key| {
        Diagnostic::error(format!("`{key}` has no effect without `consistent`"))
    });
    let is_numaflow = section.has(NUMAFLOW_TOPIC) && *form != Form::Short;
    if is_numaflow {
        client.set_default("auto.offset.reset", "earliest");
    }
    let group = reader
        .get(&section, if section.has(GROUP) { GROUP } else { NUMAFLOW_GROUP })
        .or(client.get("group.id").map(String::from))
        .filter(|group| !group.is_empty());
    let own_name = if *form == Form::Pipeline {
        format!("waybill.{name}.{}", part.vertex)
    } else {
        format!("waybill.{name}")
    };
    let is_text = reader.value(&section, IS_TEXT);
    let decoding = decoding::of_messages(reader, &section, downstream);
    let selection = selection(reader, &section)?;
    let start = start(reader, &section, &selection)?;
    let owns_group = group.is_none();
    let settings = Settings {
        pipeline: name.clone(),
        member: match &overrides.instance {
            Some(instance) => format!("{own_name}.{instance}"),
            None => own_name.clone(),
        },
        has_replicas: overrides.instance.is_some(),
        client,
        group: group.unwrap_or(own_name),
        selection,
        start,
        is_text,
        adds_topic_header: is_numaflow,
        sink: None,
        sink_topics: Vec::new(),
        until_caught_up: overrides.purpose.until_caught_up,
        dry_run: overrides.purpose.dry_run,
    };
    Some(Source::Kafka { settings: settings.into(), decoding: decoding?, owns_group })
}

fn consistent(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    section: &Section,
    client: Client,
) -> Option<ConsistentSettings> {
    let conflict =
        |key: &str| Diagnostic::error(format!("`{key}` cannot stand beside `consistent`"));
    let own = [CONSISTENT.name(), SCHEMA_REGISTRY.name(), TOPICS.name(), START.name()];
    let mut others = KEYS.names();
    others.retain(|key| !own.contains(key) && !client::KEYS.names().contains(key));
    reader.refuse(section, &others, conflict);
    let registry =
        section.get(SCHEMA_REGISTRY).and_then(|node| registry::for_reading(reader, node));
    let topics = if section.has(TOPICS) { topics(reader, section, conflict)? } else { Vec::new() };
    let start = reader.value(section, START);
    let word = reader.text(&start)?;
    let starts_at_end =
        *reader.pick(&word, &[&START_WORDS[..], &START_ALIASES].concat())? == Start::End;
    let pipeline = reader.get(section, CONSISTENT)?;
    if !is_name(&pipeline.value) {
        reader.report(pipeline.error("this is not a pipeline's name").fix(name_rule()));
    } else if pipeline.value == context.name {
        let error = pipeline.error("a pipeline cannot read its own records");
        reader.report(error.fix("give this one a `name` of its own"));
    } else if context.overrides.instance.is_some() {
        let error = pipeline.error("each replica would deliver every transaction");
        reader.report(error.fix("leave `--instance` out"));
    }
    let reader = ReaderSettings {
        client,
        pipeline: pipeline.value,
        topics: topics.into_iter().collect(),
        starts_at_end,
        until_caught_up: context.overrides.purpose.until_caught_up,
    };
    Some(ConsistentSettings { reader, registry, own_name: context.name.clone() })
}

fn selection(reader: &mut Reader<'_>, section: &Section) -> Option<Selection> {
    let conflict_with = |chosen: &'static str| {
        move |key: &str| {
            Diagnostic::error(format!("`{key}` cannot stand beside `{chosen}`")).fix("keep one")
        }
    };
    let of_topics = [TOPICS.name(), NUMAFLOW_TOPIC.name(), PARTITIONS.name()];
    if reader.value(section, CONTROL) {
        let others = [&of_topics[..], &[PATTERN.name(), START.name()]].concat();
        reader.refuse(section, &others, conflict_with("control: true"));
        return Some(Selection::Control);
    }
    if section.has(PATTERN) {
        reader.refuse(section, &of_topics, conflict_with(PATTERN.name()));
        return reader.get(section, PATTERN).map(Selection::Pattern);
    }
    let topics = topics(reader, section, conflict_with(TOPICS.name()))?;
    let partitions = reader.get(section, PARTITIONS);
    let lists = [section.get(TOPICS).or(section.get(NUMAFLOW_TOPIC)), section.get(PARTITIONS)];
    for list in lists.into_iter().flatten() {
        if Reader::items(list).is_empty() {
            reader.report(list.error("this list is empty, so nothing would be read"));
        }
    }
    Some(match partitions {
        Some(partitions) => Selection::Partitions(topics, partitions),
        None => Selection::Topics(topics),
    })
}

/// The names in `topics` or `topic`, sorted. An item can hold several, separated by commas.
fn topics(
    reader: &mut Reader<'_>,
    section: &Section,
    conflict: impl Fn(&str) -> Diagnostic,
) -> Option<Vec<String>> {
    let items = if section.has(TOPICS) {
        reader.refuse(section, &[NUMAFLOW_TOPIC.name()], conflict);
        reader.get(section, TOPICS)
    } else {
        reader.get(section, NUMAFLOW_TOPIC)
    };
    let Some(items) = items else {
        let missing = section.missing(TOPICS, "[NAME]")?;
        reader.report(missing.fix("add `topics: [NAME]`, a `pattern`, or `control: true`"));
        return None;
    };
    let mut topics = Vec::new();
    for item in items {
        for name in item.value.split(',').map(str::trim) {
            if reader.note(check_topic_name(&item.with(name.to_owned()))).is_some() {
                topics.push(name.to_owned());
            }
        }
    }
    topics.sort();
    topics.dedup();
    Some(topics)
}

fn start_forms() -> Vec<Shape> {
    vec![
        Choice(&START_WORDS).shape(),
        Shape::Hidden(Choice(&START_ALIASES).shape().into()),
        Object(&START_KEYS).shape(),
    ]
}

fn start(reader: &mut Reader<'_>, section: &Section, selection: &Selection) -> Option<Start> {
    let node = reader.value(section, START);
    if node.value.is_word("oldest") {
        reader.report(
            node.error("in the IBM Streams toolkit, `oldest` means the end")
                .fix("write `beginning` or `end`"),
        );
        return None;
    }
    if node.value.is_scalar() {
        let word = reader.text(&node)?;
        return reader.pick(&word, &[&START_WORDS[..], &START_ALIASES].concat()).cloned();
    }
    let (kind, node) = reader.variant(&node, &START_KEYS.names())?;
    if kind.value == TIME.name() {
        return TIME_MILLIS.read(reader, &node).map(Start::TimeMillis);
    }
    let offsets = OFFSET_LIST.read(reader, &node)?;
    // The lists are compared as written, since their wrong items have been left out.
    let has_one_for_each = section
        .get(PARTITIONS)
        .is_some_and(|list| Reader::items(list).len() == Reader::items(&node).len());
    match selection {
        Selection::Partitions(topics, partitions) if topics.len() == 1 && has_one_for_each => {
            Some(Start::Offsets(partitions.iter().copied().zip(offsets).collect()))
        }
        _ => {
            reader.report(
                kind.error(
                    "`offsets` needs one topic, and one entry in `partitions` for each offset",
                ),
            );
            None
        }
    }
}

fn parse_time(text: Located<String>) -> Result<i64, Diagnostic> {
    let timestamp = || text.value.parse().ok().map(jiff::Timestamp::as_millisecond);
    let millis = text.value.parse().ok().or_else(timestamp);
    millis.filter(|&millis| millis >= 0).ok_or_else(|| {
        text.error("this is not a time")
            .fix("write milliseconds since 1970, or a time such as 2025-01-31T08:00:00Z")
    })
}
