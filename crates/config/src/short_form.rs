//! The short form, waybill's own: a source, steps and a sink, in a line.

use waybill_core::Span;

use crate::context::Form;
use crate::key::{Key, ValueType, key, keys};
use crate::parts::{SINK_KEYS, SOURCE_KEYS, STEP_KEYS, VertexBuilder, kind_or};
use crate::raw_graph::{Limits, RawGraph, Role};
use crate::reader::{Reader, Section};
use crate::types::{Forms, List, Object};
use crate::yaml::Node;
use crate::{names, policy, sink, source};

keys! {
    pub KEYS: "Pipeline file", "pipeline.md", and names::KEYS, and policy::KEYS;
    /// Where the records come from.
    SOURCE: Key<Node> =
        key("source", &Forms(|| kind_or(&source::KINDS, Object(&SOURCE_KEYS).shape())))
            .required("{postgres: {url: …}}");
    /// The scripts and functions that the records pass through, in order.
    STEPS: Key<Vec<Section>> = key("steps", &List(&Object(&STEP_KEYS)));
    /// Where the messages go.
    SINK: Key<Node> = key("sink", &Forms(|| kind_or(&sink::KINDS, Object(&SINK_KEYS).shape())))
        .required("{kafka: {brokers: […]}}");
}

pub fn read(reader: &mut Reader<'_>, start: &Span, root: &Node) -> RawGraph {
    let top = reader.section(start, root, &KEYS.names());
    let name = names::pipeline_name(reader, &top);
    let mut graph = RawGraph::new(name, Form::Short, policy::read(reader, &top));
    let mut line = vec![(Role::Source, "in".into(), reader.node(&top, &SOURCE))];
    let steps = top.get(STEPS).map_or(&[][..], Reader::items);
    for (number, step) in (1..).zip(steps) {
        line.push((Role::Step, format!("step-{number}"), Some(step)));
    }
    line.push((Role::Sink, "out".into(), reader.node(&top, &SINK)));
    add_line(reader, &mut graph, Limits::default(), line);
    graph
}

/// Adds named vertices, each with an edge to the next. A missing one has been reported.
pub fn add_line(
    reader: &mut Reader<'_>,
    graph: &mut RawGraph,
    limits: Limits,
    line: Vec<(Role, String, Option<&Node>)>,
) {
    let mut ranges = Vec::new();
    for (role, name, node) in line {
        ranges.push(node.and_then(|node| {
            let mut builder = VertexBuilder { reader, graph, name: node.with(name), limits };
            match role {
                Role::Source => builder.source(node),
                Role::Sink => builder.sink(node),
                _ => builder.step(node),
            }
        }));
    }
    for pair in ranges.windows(2) {
        match pair {
            [Some(from), Some(to)] => graph.join(from.last, to.first),
            _ => graph.is_whole = false,
        }
    }
}
