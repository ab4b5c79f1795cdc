//! The short form: a source, steps and a sink, in a line.

use waybill_core::Span;

use super::parts::{Adding, PartRange};
use super::raw_graph::{Limits, RawGraph};
use super::reader::Reader;
use super::yaml::Node;
use super::{Form, POLICY_KEYS, pipeline_name, policy};

const KEYS: [&str; 4] = ["name", "source", "steps", "sink"];

pub fn read(reader: &mut Reader<'_>, start: &Span, root: &Node) -> Option<RawGraph> {
    let top = reader.section(start, root, &[&KEYS[..], &POLICY_KEYS].concat());
    let mut graph = RawGraph::new(pipeline_name(reader, &top), Form::Short, policy(reader, &top));
    let source = reader.required(&top, "source", "{postgres: {url: …}}");
    let sink = reader.required(&top, "sink", "{kafka: {brokers: […]}}");
    let steps = (1..)
        .map(|number| format!("step-{number}"))
        .zip(top.get("steps").map_or(&[][..], Reader::items));
    line(
        reader,
        &mut graph,
        Limits::default(),
        source.map(|node| ("in", node)),
        steps,
        sink.map(|node| ("out", node)),
    );
    Some(graph)
}

/// Adds named vertices, each leading to the next.
pub fn line<'n>(
    reader: &mut Reader<'_>,
    graph: &mut RawGraph,
    limits: Limits,
    source: Option<(&str, &Node)>,
    steps: impl Iterator<Item = (String, &'n Node)>,
    sink: Option<(&str, &Node)>,
) {
    let mut add =
        |name: &str, node: &Node, add: fn(&mut Adding<'_, '_>, &Node) -> Option<PartRange>| {
            add(&mut Adding { reader, graph, name: node.with(name.into()), limits }, node)
        };
    let mut ranges =
        vec![source.and_then(|(name, node)| add(name, node, |it, node| it.source(node)))];
    ranges.extend(steps.map(|(name, node)| add(&name, node, |it, node| it.step(node))));
    ranges.push(sink.and_then(|(name, node)| add(name, node, |it, node| it.sink(node))));
    for pair in ranges.windows(2) {
        match pair {
            [Some(from), Some(to)] => graph.join(from.last, to.first),
            _ => graph.is_whole = false,
        }
    }
}
