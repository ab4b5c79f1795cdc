//! Numaflow's forms: `Pipeline` and `MonoVertex`.

use std::path::PathBuf;
use std::time::Duration;

use waybill_core::{Located, Span};

use crate::context::Form;
use crate::edges::{self, Vertices};
use crate::key::{Key, KeySet, ValueType, key, keys};
use crate::names::{self, UNNAMED, is_name, name_rule};
use crate::parts::{
    PartRange, SINK_KEYS, SOURCE_KEYS, STEP_KEYS, VertexBuilder, kind_or, strip_kubernetes_keys,
};
use crate::raw_graph::{Limits, RawGraph, Role};
use crate::reader::{Reader, Section};
use crate::types::{
    Choice, FilePath, Forms, Integer, List, Object, OpenObject, TEXT, TimeSpan, UNUSED,
};
use crate::yaml::{Node, Yaml};
use crate::{function, policy, short_form, sink, source};

const FORMS: Choice<Form> =
    Choice(&[("Pipeline", Form::Pipeline), ("MonoVertex", Form::MonoVertex)]);
const SPECS: Forms =
    Forms(|| vec![OpenObject(&PIPELINE_KEYS).shape(), OpenObject(&MONO_VERTEX_KEYS).shape()]);
const ANY_SOURCE: Forms = Forms(|| kind_or(&source::KINDS, OpenObject(&SOURCE_KEYS).shape()));
const ANY_SINK: Forms = Forms(|| kind_or(&sink::KINDS, OpenObject(&SINK_KEYS).shape()));

keys! {
    pub KEYS: "Numaflow file", "graphs.md";
    /// The version of Numaflow's API.
    API_VERSION: Key<()> = key("apiVersion", &Choice(&[("numaflow.numaproj.io/v1alpha1", ())]));
    /// A `Pipeline` is a graph of vertices. A `MonoVertex` is a source, a function and a sink.
    KIND: Key<Form> = key("kind", &FORMS).required("Pipeline");
    /// The pipeline's name. The other keys of the map are ignored.
    METADATA: Key<Section> = key("metadata", &OpenObject(&names::KEYS)).required("{name: shop}");
    /// The pipeline itself. Keys that only Kubernetes uses are ignored, here and in its vertices.
    SPEC: Key<Node> = key("spec", &SPECS).required("{…}");
    /// What Kubernetes reports of a running pipeline. waybill ignores it.
    STATUS: Key<Node> = key("status", &UNUSED);
}

keys! {
    PIPELINE_KEYS: "Spec of a `Pipeline`", "graphs.md", and LIMITS_KEYS, and policy::KEYS;
    /// The sources, steps and sinks.
    VERTICES: Key<Vec<Section>> = key("vertices", &List(&OpenObject(&VERTEX_KEYS)))
        .required("[{name: in, source: {http: {}}}, …]");
    /// The ways that messages take from vertex to vertex.
    EDGES: Key<Vec<Section>> =
        key("edges", &List(&Object(&edges::KEYS))).required("[{from: in, to: out}]");
}

keys! {
    MONO_VERTEX_KEYS: "Spec of a `MonoVertex`", "graphs.md", and LIMITS_KEYS, and policy::KEYS;
    /// Where the records come from.
    MONO_SOURCE: Key<Node> = key("source", &ANY_SOURCE).required("{http: {}}");
    /// The step between the source and the sink.
    MONO_UDF: Key<Section> = key("udf", &OpenObject(&STEP_KEYS));
    /// Where the messages go.
    MONO_SINK: Key<Node> = key("sink", &ANY_SINK).required("{log: {}}");
}

keys! {
    VERTEX_KEYS: "Vertex", "graphs.md", and VERTEX_KINDS, and LIMITS_KEYS;
    /// The name by which edges and `--function` refer to the vertex.
    NAME: Key<Located<String>> = key("name", &TEXT).required("in");
}

keys! {
    VERTEX_KINDS: "Kinds of vertex", "graphs.md";
    /// A source.
    SOURCE: Key<Node> = key("source", &ANY_SOURCE);
    /// A step.
    UDF: Key<Section> = key("udf", &OpenObject(&STEP_KEYS));
    /// A sink.
    SINK: Key<Node> = key("sink", &ANY_SINK);
    /// Short for `udf: {script: …}`.
    SCRIPT: Key<Located<PathBuf>> = key("script", &FilePath);
    /// Short for `udf: {function: …}`.
    FUNCTION: Key<Node> = key("function", &function::COMMAND_OR_SETTINGS);
}

keys! {
    LIMITS_KEYS: "Limits", "graphs.md";
    /// The size of the batches that functions get. A vertex's limits win over the pipeline's.
    LIMITS: Key<Section> = key("limits", &OpenObject(&BATCH_KEYS));
}

keys! {
    BATCH_KEYS: "Batch limits", "graphs.md";
    /// How many messages a function gets, or a `udsource` gives, at once. The default is 500.
    READ_BATCH_SIZE: Key<usize> = key("readBatchSize", &Integer(1..=1_000_000));
    /// How long a `udsource` may take to fill a batch. The default is `1s`.
    READ_TIMEOUT: Key<Duration> = key("readTimeout", &TimeSpan);
    /// A second limit for a batch's size. The smaller of the two applies.
    CONCURRENCY: Key<usize> = key("concurrency", &Integer(1..=1_000_000));
}

/// Whether the file is meant to be in one of Numaflow's forms.
pub fn is_graph_form(root: &Node) -> bool {
    let Yaml::Map(pairs) = &*root.value else { return false };
    pairs
        .iter()
        .any(|(key, _)| key.value.is_word(KIND.name()) || key.value.is_word(API_VERSION.name()))
}

pub fn read(reader: &mut Reader<'_>, start: &Span, root: &Node) -> Option<RawGraph> {
    let top = reader.section(start, root, &KEYS.names());
    reader.get(&top, API_VERSION);
    if let Some(kind) = top.get(KIND)
        && kind.value.is_word("ServingPipeline")
    {
        reader
            .report(kind.error("waybill does not run `ServingPipeline`").fix("run it on Numaflow"));
        return None;
    }
    let form = reader.get(&top, KIND)?;
    let name = match reader.get(&top, METADATA) {
        Some(metadata) => names::pipeline_name(reader, &metadata),
        None => UNNAMED.into(),
    };
    let spec = reader.get(&top, SPEC)?;
    let keys = if form == Form::Pipeline { &PIPELINE_KEYS } else { &MONO_VERTEX_KEYS };
    let spec = section(reader, &spec, keys);
    let mut graph = RawGraph::new(name, form, policy::read(reader, &spec));
    let limits = limits(reader, &spec, Limits::default());
    if form == Form::MonoVertex {
        let mut line = vec![(Role::Source, "source".into(), reader.node(&spec, &MONO_SOURCE))];
        if let Some(udf) = spec.get(MONO_UDF) {
            line.push((Role::Step, "udf".into(), Some(udf)));
        }
        line.push((Role::Sink, "sink".into(), reader.node(&spec, &MONO_SINK)));
        short_form::add_line(reader, &mut graph, limits, line);
        return Some(graph);
    }

    let mut vertices = Vertices::new();
    let listed = reader.node(&spec, &VERTICES)?;
    if Reader::items(listed).is_empty() {
        reader.report(listed.error("the list of vertices is empty").fix("add a source and a sink"));
    }
    for node in Reader::items(listed) {
        graph.is_whole &= add_vertex(reader, &mut graph, node, limits, &mut vertices).is_some();
    }
    graph.is_whole &= spec.has(EDGES);
    for edge in reader.get(&spec, EDGES).unwrap_or_default() {
        match edges::read(reader, &edge, &graph, &vertices) {
            Some(edge) => graph.edges.push(edge),
            None => graph.is_whole = false,
        }
    }
    Some(graph)
}

/// Reads a map that has `keys`, and may have keys that only Kubernetes uses.
fn section(reader: &mut Reader<'_>, node: &Node, keys: &KeySet) -> Section {
    let stripped = strip_kubernetes_keys(reader, node);
    reader.section(&node.span, &stripped, &keys.names())
}

/// The `limits` of `owner`, with `outer` for those that it does not set.
fn limits(reader: &mut Reader<'_>, owner: &Section, outer: Limits) -> Limits {
    let Some(node) = owner.get(LIMITS) else { return outer };
    let limits = section(reader, node, &BATCH_KEYS);
    let sizes = [READ_BATCH_SIZE, CONCURRENCY].map(|key| reader.get(&limits, key));
    Limits {
        batch_size: sizes.into_iter().flatten().min().unwrap_or(outer.batch_size),
        read_timeout: reader.get(&limits, READ_TIMEOUT).unwrap_or(outer.read_timeout),
    }
}

fn add_vertex(
    reader: &mut Reader<'_>,
    graph: &mut RawGraph,
    node: &Node,
    outer: Limits,
    vertices: &mut Vertices,
) -> Option<PartRange> {
    let (own, rest) = reader.split(node, &[NAME.name(), LIMITS.name()]);
    let limits = limits(reader, &own, outer);
    let name = reader.get(&own, NAME)?;
    if !is_name(&name.value) {
        reader.report(name.error("this cannot name a vertex").fix(name_rule()));
    }
    if vertices.insert(name.value.clone(), None).is_some() {
        reader.report(
            name.error(format!("two vertices are named `{}`", name.value)).fix("rename one"),
        );
        return None;
    }
    let rest = strip_kubernetes_keys(reader, &rest);
    let (kind, node) = reader.variant(&rest, &VERTEX_KINDS.names())?;
    let mut builder = VertexBuilder { reader, graph, name: name.clone(), limits };
    let range = match kind.value {
        "source" => builder.source(&node),
        "sink" => builder.sink(&node),
        "udf" => builder.step(&node),
        _ => builder.step(&rest),
    };
    vertices.insert(name.value, range);
    range
}
