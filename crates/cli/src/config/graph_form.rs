//! Numaflow's forms: `Pipeline` and `MonoVertex`.

use std::collections::HashMap;

use waybill_core::{Diagnostic, Located, Span};
use waybill_engine::{Condition, TagTest};

use super::parts::{Adding, PartRange, sift};
use super::raw_graph::{Edge, Limits, RawGraph, Role};
use super::reader::{Reader, Section};
use super::yaml::{Node, Yaml};
use super::{Form, POLICY_KEYS, is_name, name_rule, pipeline_name, policy, short_form};

const API_VERSION: &str = "numaflow.numaproj.io/v1alpha1";
const VERTEX_KINDS: [&str; 5] = ["source", "udf", "sink", "script", "function"];

/// Vertices by name. One with a mistake in it has no parts.
type Vertices = HashMap<String, Option<PartRange>>;

pub fn is_meant(root: &Node) -> bool {
    let Yaml::Map(pairs) = &*root.value else { return false };
    pairs.iter().any(|(key, _)| ["kind", "apiVersion"].iter().any(|name| key.value.is_word(name)))
}

pub fn read(reader: &mut Reader<'_>, start: &Span, root: &Node) -> Option<RawGraph> {
    let top = reader.section(start, root, &["apiVersion", "kind", "metadata", "spec", "status"]);
    reader.choice(top.get("apiVersion"), &[(API_VERSION, ())]);
    let kind = reader.required(&top, "kind", "Pipeline").and_then(|node| reader.text(node))?;
    if kind.value.eq_ignore_ascii_case("ServingPipeline") {
        reader
            .diagnostics
            .push(kind.error("waybill does not run `ServingPipeline`").fix("run it on Numaflow"));
        return None;
    }
    let form =
        reader.pick(&kind, &[("Pipeline", Form::Pipeline), ("MonoVertex", Form::MonoVertex)])?;
    let name = reader.required(&top, "metadata", "{name: shop}").map(|node| {
        let (named, _) = reader.split(node, &["name"]);
        pipeline_name(reader, &named)
    });
    let own: &[_] = if form == Form::Pipeline {
        &["vertices", "edges", "limits"]
    } else {
        &["source", "udf", "sink", "limits"]
    };
    let spec = reader.required(&top, "spec", "{…}")?;
    let spec = section(reader, spec, &[own, &POLICY_KEYS].concat());
    let mut graph =
        RawGraph::new(name.unwrap_or_else(|| "unnamed".into()), form, policy(reader, &spec));
    let limits = limits(reader, &spec, Limits::default());
    if form == Form::MonoVertex {
        let source = reader.required(&spec, "source", "{http: {}}").map(|node| ("source", node));
        let sink = reader.required(&spec, "sink", "{log: {}}").map(|node| ("sink", node));
        short_form::line(
            reader,
            &mut graph,
            limits,
            source,
            spec.get("udf").map(|node| ("udf".into(), node)).into_iter(),
            sink,
        );
        return Some(graph);
    }
    let mut vertices = Vertices::new();
    let listed = reader.required(&spec, "vertices", "[{name: in, source: {http: {}}}, …]")?;
    if Reader::items(listed).is_empty() {
        reader
            .diagnostics
            .push(listed.error("the list of vertices is empty").fix("add a source and a sink"));
    }
    for node in Reader::items(listed) {
        graph.is_whole &= vertex(reader, &mut graph, node, limits, &mut vertices).is_some();
    }
    let edges = reader.required(&spec, "edges", "[{from: in, to: out}]");
    graph.is_whole &= edges.is_some();
    for node in edges.map_or(&[][..], Reader::items) {
        graph.is_whole &= edge(reader, &mut graph, node, &vertices).is_some();
    }
    Some(graph)
}

fn section(reader: &mut Reader<'_>, node: &Node, known: &[&'static str]) -> Section {
    let sifted = sift(reader, node);
    reader.section(&node.span, &sifted, known)
}

fn limits(reader: &mut Reader<'_>, owner: &Section, outer: Limits) -> Limits {
    let Some(node) = owner.get("limits") else { return outer };
    let limits = section(reader, node, &["readBatchSize", "readTimeout", "concurrency"]);
    let sizes =
        ["readBatchSize", "concurrency"].map(|key| reader.number(limits.get(key), 1..=1_000_000));
    Limits {
        batch_size: sizes
            .into_iter()
            .flatten()
            .min()
            .map_or(outer.batch_size, |size| size as usize),
        read_timeout: reader.duration(limits.get("readTimeout")).unwrap_or(outer.read_timeout),
    }
}

fn vertex(
    reader: &mut Reader<'_>,
    graph: &mut RawGraph,
    node: &Node,
    outer: Limits,
    vertices: &mut Vertices,
) -> Option<()> {
    let (own, rest) = reader.split(node, &["name", "limits"]);
    let limits = limits(reader, &own, outer);
    let name = reader.required(&own, "name", "in").and_then(|node| reader.text(node))?;
    if !is_name(&name.value) {
        reader.diagnostics.push(name.error("this cannot name a vertex").fix(name_rule()));
    }
    if vertices.insert(name.value.clone(), None).is_some() {
        reader
            .diagnostics
            .push(name.error(format!("two vertices are named `{}`", name.value)).fix("rename one"));
        return None;
    }
    let rest = sift(reader, &rest);
    let (kind, node) = reader.variant(&rest, &VERTEX_KINDS)?;
    let mut adding = Adding { reader, graph, name: name.clone(), limits };
    let range = match kind.value {
        "source" => adding.source(&node),
        "sink" => adding.sink(&node),
        "udf" => adding.step(&node),
        _ => adding.step(&rest),
    };
    vertices.insert(name.value, range);
    range.map(drop)
}

fn edge(
    reader: &mut Reader<'_>,
    graph: &mut RawGraph,
    node: &Node,
    vertices: &Vertices,
) -> Option<()> {
    let edge = reader.section(&node.span, node, &["from", "to", "conditions", "onFull"]);
    if reader.choice(edge.get("onFull"), &[("retryUntilSuccess", false), ("discardLatest", true)])
        == Some(true)
    {
        let refusal = edge.get("onFull")?.error("waybill does not run `onFull: discardLatest`");
        reader.diagnostics.push(
            refusal.fix("remove it: a slow sink holds the source back, and nothing is discarded"),
        );
    }
    let condition = reader
        .unless_empty(&edge, "conditions")
        .map(|node| condition(reader, node))
        .unwrap_or_default();
    let [from, to] = ["from", "to"].map(|key| {
        let name = reader.required(&edge, key, "NAME").and_then(|node| reader.text(node))?;
        let mut names = Vec::from_iter(vertices.keys());
        names.sort();
        let unknown = || {
            name.error(format!("no vertex is named `{}`", name.value)).suggest(&name.value, names)
        };
        reader.note(vertices.get(&name.value).ok_or_else(unknown))?.map(|range| name.with(range))
    });
    let (from, to) = (from?, to?);
    reader.note(check_edge(graph, &from, &to))?;
    graph.edges.push(Edge { from: from.value.last, to: to.value.first, condition });
    Some(())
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

fn condition(reader: &mut Reader<'_>, node: &Node) -> Condition {
    fn values(reader: &mut Reader<'_>, node: &Node) -> Vec<String> {
        if Reader::items(node).is_empty() {
            reader.diagnostics.push(node.error("a condition needs at least one value"));
        }
        reader.texts(node).into_iter().map(|text| text.value).collect()
    }
    let conditions = reader.section(&node.span, node, &["tags", "headers"]);
    let tags = reader.unless_empty(&conditions, "tags").and_then(|node| {
        let tags = reader.section(&node.span, node, &["operator", "values"]);
        let test = reader.choice(
            tags.get("operator"),
            &[("or", TagTest::Any), ("and", TagTest::All), ("not", TagTest::None)],
        );
        let listed = reader.required(&tags, "values", "[TAG]")?;
        Some((test.unwrap_or(TagTest::Any), values(reader, listed)))
    });
    let headers = reader
        .unless_empty(&conditions, "headers")
        .map(|node| reader.entries(node))
        .unwrap_or_default();
    Condition {
        tags,
        headers: headers
            .into_iter()
            .map(|(name, node)| (name.value, values(reader, &node)))
            .collect(),
    }
}
