//! The edges of a Numaflow `Pipeline`, and their conditions.

use std::collections::HashMap;

use waybill_core::{Diagnostic, Located};
use waybill_engine::{Condition, TagTest};

use crate::key::{Defaulted, Key, Shape, ValueType, key, keys};
use crate::parts::PartRange;
use crate::raw_graph::{Edge, RawGraph, Role};
use crate::reader::{Reader, Section};
use crate::types::{Choice, Entries, List, Map, Object, STRING, TEXT};
use crate::yaml::Node;

/// The vertices by name. One with a mistake in it has no parts.
pub type Vertices = HashMap<String, Option<PartRange>>;

const ON_FULL: Choice<bool> = Choice(&[("retryUntilSuccess", false), ("discardLatest", true)]);
const OPERATORS: Choice<TagTest> =
    Choice(&[("or", TagTest::Any), ("and", TagTest::All), ("not", TagTest::None)]);

keys! {
    pub KEYS: "Edge", "graphs.md";
    /// The vertex that the edge leaves.
    FROM: Key<Located<String>> = key("from", &TEXT).required("NAME");
    /// The vertex that the edge enters.
    TO: Key<Located<String>> = key("to", &TEXT).required("NAME");
    /// Which messages take the edge. By default all do.
    CONDITIONS: Key<Section> = key("conditions", &Object(&CONDITION_KEYS)).refusing_empty();
    /// Numaflow's key for a full buffer. waybill refuses `discardLatest`: a slow sink holds the
    /// source back, and nothing is discarded.
    DISCARDS: Defaulted<bool> = key("onFull", &ON_FULL).default("retryUntilSuccess");
}

keys! {
    CONDITION_KEYS: "Conditions of an edge", "graphs.md";
    /// A test of the tags that the last function gave the message.
    TAGS: Key<Section> = key("tags", &Object(&TAG_KEYS)).refusing_empty();
    /// Each of these headers, in any letter case, must have one of the listed values. This key is
    /// waybill's own.
    HEADERS: Key<Entries<Vec<String>>> = key("headers", &Map(&Values)).refusing_empty();
}

keys! {
    TAG_KEYS: "Tag condition", "graphs.md";
    /// The message must have any (`or`), all (`and`) or none (`not`) of the `values`.
    OPERATOR: Defaulted<TagTest> = key("operator", &OPERATORS).default("or");
    /// The tags to look for.
    VALUES: Key<Vec<String>> = key("values", &Values).required("[TAG]");
}

/// The values that a condition compares with. There must be at least one.
struct Values;

impl ValueType for Values {
    type Value = Vec<String>;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Vec<String>> {
        if Reader::items(node).is_empty() {
            reader.report(node.error("a condition needs at least one value"));
        }
        List(&STRING).read(reader, node)
    }

    fn shape(&self) -> Shape {
        List(&STRING).shape()
    }
}

pub fn read(
    reader: &mut Reader<'_>,
    edge: &Section,
    graph: &RawGraph,
    vertices: &Vertices,
) -> Option<Edge> {
    if reader.value(edge, DISCARDS) {
        let error = edge.get(DISCARDS)?.error("waybill does not run `onFull: discardLatest`");
        reader.report(
            error.fix("remove it: a slow sink holds the source back, and nothing is discarded"),
        );
    }
    let condition = match reader.get(edge, CONDITIONS) {
        Some(conditions) => condition(reader, &conditions),
        None => Condition::default(),
    };
    let [from, to] = [FROM, TO].map(|key| {
        let name = reader.get(edge, key)?;
        reader.note(find_vertex(vertices, &name))?.map(|range| name.with(range))
    });
    let (from, to) = from.zip(to)?;
    reader.note(check_edge(graph, &from, &to))?;
    Some(Edge { from: from.value.last, to: to.value.first, condition })
}

fn find_vertex(
    vertices: &Vertices,
    name: &Located<String>,
) -> Result<Option<PartRange>, Diagnostic> {
    vertices.get(&name.value).copied().ok_or_else(|| {
        let mut names: Vec<_> = vertices.keys().collect();
        names.sort();
        name.error(format!("no vertex is named `{}`", name.value)).suggest(&name.value, names)
    })
}

fn check_edge(
    graph: &RawGraph,
    from: &Located<PartRange>,
    to: &Located<PartRange>,
) -> Result<(), Diagnostic> {
    if graph.parts[from.value.last].role == Role::Sink {
        Err(from.error("an edge cannot leave a sink"))
    } else if graph.parts[to.value.first].role == Role::Source {
        Err(to.error("an edge cannot enter a source"))
    } else if graph.leaving(from.value.last).any(|edge| edge.to == to.value.first) {
        Err(to
            .error("this edge is there twice")
            .fix("keep one, and list all of its values in one condition"))
    } else {
        Ok(())
    }
}

fn condition(reader: &mut Reader<'_>, conditions: &Section) -> Condition {
    let tags = reader.get(conditions, TAGS).and_then(|tags| {
        let test = reader.value(&tags, OPERATOR);
        Some((test, reader.get(&tags, VALUES)?))
    });
    let headers = reader.get(conditions, HEADERS).unwrap_or_default();
    Condition {
        tags,
        headers: headers.into_iter().map(|(name, values)| (name.value, values)).collect(),
    }
}
