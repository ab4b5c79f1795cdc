//! The settings of the `kafka` source.

use waybill_core::{Diagnostic, Located};
use waybill_format::check_topic_name;
use waybill_kafka::source::{Pattern, Selection, Settings, Start};

use super::{Source, decoding};
use crate::config::raw_graph::Part;
use crate::config::reader::{Reader, Section};
use crate::config::script::DownstreamScript;
use crate::config::yaml::{Node, Yaml};
use crate::config::{Context, Form, client};

/// The last two are Numaflow's.
pub const KEYS: [&str; 9] = [
    "group",
    "topics",
    "pattern",
    "control",
    "partitions",
    "start",
    "message_type",
    "topic",
    "consumerGroup",
];

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    downstream: DownstreamScript<'_>,
) -> Option<Source> {
    let section = reader.section(
        &part.kind.span,
        &part.node,
        &[&KEYS[..], &decoding::KEYS, &client::KEYS].concat(),
    );
    let Context { name, form, overrides } = context;
    let mut client = client::read(reader, &section, overrides, true);
    let is_numaflow = section.get("topic").is_some() && *form != Form::Short;
    if is_numaflow {
        client.set_default("auto.offset.reset", "earliest");
    }
    let group = section.either(["group", "consumerGroup"]).and_then(|node| reader.text(node));
    let group = group
        .map(|text| text.value)
        .or(client.get("group.id").map(String::from))
        .filter(|group| !group.is_empty());
    let own_name = if *form == Form::Pipeline {
        format!("waybill.{name}.{}", part.vertex)
    } else {
        format!("waybill.{name}")
    };
    let is_text = reader.choice(section.get("message_type"), &[("blob", false), ("string", true)]);
    let decoding = decoding::of_messages(reader, &section, downstream);
    let selection = selection(reader, &section)?;
    let start = section
        .get("start")
        .map_or(Some(Start::Default), |node| start(reader, node, &selection))?;
    let owns_group = group.is_none();
    let settings = Settings {
        pipeline: name.clone(),
        member: overrides
            .instance
            .as_ref()
            .map_or(own_name.clone(), |instance| format!("{own_name}.{instance}")),
        has_replicas: overrides.instance.is_some(),
        client,
        group: group.unwrap_or(own_name),
        selection,
        start,
        is_text: is_text.unwrap_or_default(),
        names_topic: is_numaflow,
        sink: None,
        fed_topics: Vec::new(),
        until_caught_up: overrides.purpose.until_caught_up,
        dry_run: overrides.purpose.dry_run,
    };
    Some(Source::Kafka { settings: settings.into(), decoding: decoding?, owns_group })
}

fn selection(reader: &mut Reader<'_>, section: &Section) -> Option<Selection> {
    let beside = |chosen: &'static str| {
        move |key: &str| {
            Diagnostic::error(format!("`{key}` cannot stand beside `{chosen}`")).fix("keep one")
        }
    };
    if reader.boolean(section.get("control")) == Some(true) {
        reader.refuse(
            section,
            &["topics", "topic", "pattern", "partitions", "start"],
            beside("control: true"),
        );
        return Some(Selection::Control);
    }
    if let Some(node) = section.get("pattern") {
        reader.refuse(section, &["topics", "topic", "partitions"], beside("pattern"));
        return reader
            .text(node)
            .and_then(|text| reader.note(Pattern::parse(&text)))
            .map(Selection::Pattern);
    }
    if section.get("topics").is_some() {
        reader.refuse(section, &["topic"], beside("topics"));
    }
    let Some(node) = section.either(["topics", "topic"]) else {
        reader.diagnostics.extend(section.missing("topics", "").map(|diagnostic| {
            diagnostic.fix("add `topics: [NAME]`, a `pattern`, or `control: true`")
        }));
        return None;
    };
    let split = |list: &Located<String>| {
        Vec::from_iter(list.value.split(',').map(|name| list.with(name.trim().to_owned())))
    };
    let names = Vec::from_iter(reader.texts(node).iter().flat_map(split));
    let mut topics = Vec::from_iter(
        names
            .into_iter()
            .filter_map(|name| reader.note(check_topic_name(&name)).map(|()| name.value)),
    );
    topics.sort();
    topics.dedup();
    let partitions = reader.unless_empty(section, "partitions");
    for empty in
        [Some(node), partitions].into_iter().flatten().filter(|list| Reader::items(list).is_empty())
    {
        reader.diagnostics.push(empty.error("this list is empty, so nothing would be read"));
    }
    let Some(partitions) = partitions else { return Some(Selection::Topics(topics)) };
    let numbers =
        Reader::items(partitions).iter().map(|node| reader.number(Some(node), 0..=i32::MAX));
    Some(Selection::Partitions(topics, numbers.collect::<Option<_>>()?))
}

fn start(reader: &mut Reader<'_>, node: &Node, selection: &Selection) -> Option<Start> {
    if node.value.is_word("oldest") {
        reader.diagnostics.push(
            node.error("in the IBM Streams toolkit, `oldest` means the end")
                .fix("write `beginning` or `end`"),
        );
        return None;
    }
    if matches!(*node.value, Yaml::Scalar(_)) {
        let (beginning, end) = (&Start::Beginning, &Start::End);
        let choices = [
            ("default", &Start::Default),
            ("beginning", beginning),
            ("end", end),
            ("begin", beginning),
            ("first", beginning),
            ("start", beginning),
            ("earliest", beginning),
            ("last", end),
            ("latest", end),
        ];
        return reader.choice(Some(node), &choices).cloned();
    }
    let (kind, node) = reader.variant(node, &["time", "offsets"])?;
    if kind.value == "time" {
        let text = reader.text(&node)?;
        let millis = text.value.parse().ok().or_else(|| {
            text.value.parse::<jiff::Timestamp>().ok().map(jiff::Timestamp::as_millisecond)
        });
        let error = || {
            text.error("this is not a time")
                .fix("write milliseconds since 1970, or a time such as 2025-01-31T08:00:00Z")
        };
        return reader
            .note(millis.filter(|&millis| millis >= 0).ok_or_else(error))
            .map(Start::TimeMillis);
    }
    let offsets: Vec<i64> = Reader::items(&node)
        .iter()
        .map(|node| reader.number(Some(node), -2..=i64::MAX))
        .collect::<Option<_>>()?;
    match selection {
        Selection::Partitions(topics, numbers)
            if topics.len() == 1 && numbers.len() == offsets.len() =>
        {
            Some(Start::Offsets(numbers.iter().copied().zip(offsets).collect()))
        }
        _ => {
            reader.note(Err(kind
                .error("`offsets` needs one topic, and one entry in `partitions` for each offset")))
        }
    }
}
