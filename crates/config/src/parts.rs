//! Adding a vertex's parts to the graph, without the keys that only Kubernetes or Numaflow use.

use std::path::PathBuf;

use waybill_core::{Diagnostic, Located};

use crate::context::Form;
use crate::function::{self, retry};
use crate::key::{Key, KeySet, Shape, ValueType, key, keys};
use crate::raw_graph::{Limits, MAX_PARTS, Part, RawGraph, Role};
use crate::reader::{Reader, Section};
use crate::types::{FilePath, Forms, OpenObject};
use crate::yaml::{Node, Yaml};
use crate::{sink, source};

/// Keys that say how Kubernetes runs a pod, and that make no difference to the messages.
const IGNORED_KEYS: &str = "\
    scale replicas partitions updateStrategy lifecycle watermark templates daemonTemplate \
    containerTemplate initContainerTemplate interStepBuffer interStepBufferServiceName metadata \
    status nodeSelector tolerations affinity serviceAccountName imagePullSecrets priority \
    priorityClassName runtimeClassName automountServiceAccountToken dnsPolicy dnsConfig \
    resourceClaims topologySpreadConstraints resources securityContext imagePullPolicy ports \
    readinessProbe livenessProbe startupProbe bufferMaxLength bufferUsageLimit \
    sideInputsContainerTemplate";

/// Keys that are ignored with a warning, because a function may rely on them.
const POD_KEYS: &str = "volumes volumeMounts initContainers sidecars";

/// Keys for features of Numaflow that waybill lacks.
const UNSUPPORTED_KEYS: &str = "\
    groupBy sideInputs bypass onSuccess ordered rateLimit builtin nats jetstream pulsar sqs \
    serving serve";

keys! {
    pub SOURCE_KEYS: "Source", "pipeline.md", and source::KINDS;
    /// A function that gets each of the source's messages first, and can set its event time.
    TRANSFORMER: Key<Section> = key("transformer", &OpenObject(&TRANSFORMER_KEYS));
}

keys! {
    TRANSFORMER_KEYS: "Transformer", "user-functions.md", and function::KINDS, and retry::KEYS;
}

keys! {
    pub STEP_KEYS: "Step", "pipeline.md", and STEP_KINDS, and retry::KEYS;
}

keys! {
    pub STEP_KINDS: "Kinds of step", "pipeline.md", and function::KINDS;
    /// A script that chooses the topic, key and value of each row change. It must come straight
    /// after the source.
    SCRIPT: Key<Located<PathBuf>> = key("script", &FilePath);
}

keys! {
    pub SINK_KEYS: "Sink", "pipeline.md", and sink::KINDS, and retry::KEYS;
    /// A second sink, for the messages that a `udsink` passes on or that Kafka rejects, such as a
    /// record that is too large. An outage is always waited out.
    FALLBACK: Key<Node> =
        key("fallback", &Forms(|| kind_or(&sink::KINDS, OpenObject(&sink::KINDS).shape())));
}

/// The forms of a source or sink: `map`, or the name of a kind that needs no settings.
pub fn kind_or(kinds: &KeySet, map: Shape) -> Vec<Shape> {
    vec![map, Shape::Hidden(Shape::Choice(kinds.names()).into())]
}

/// The parts at which a vertex is entered and left.
#[derive(Clone, Copy)]
pub struct PartRange {
    pub first: usize,
    pub last: usize,
}

/// Returns the map without the keys that waybill has no use for, and reports those that matter.
pub fn strip_kubernetes_keys(reader: &mut Reader<'_>, node: &Node) -> Node {
    let keys = |list: &'static str| Vec::from_iter(list.split_whitespace());
    let (_, rest) = reader.split(node, &keys(IGNORED_KEYS));
    let (of_pod, rest) = reader.split(&rest, &keys(POD_KEYS));
    let (unsupported, rest) = reader.split(&rest, &keys(UNSUPPORTED_KEYS));
    for (key, span) in of_pod.keys() {
        let warning = Diagnostic::warning(format!("`{key}` is ignored, as there is no pod here"));
        reader.report(warning.at(span).fix("give the function what it needs on this machine"));
    }
    for (key, span) in unsupported.keys() {
        let error = Diagnostic::error(format!("waybill does not run `{key}`"));
        reader.report(error.at(span).fix("remove it, or run this pipeline on Numaflow"));
    }
    rest
}

/// Adds the parts of one vertex to a graph.
pub struct VertexBuilder<'r, 'p> {
    pub reader: &'r mut Reader<'p>,
    pub graph: &'r mut RawGraph,
    pub name: Located<String>,
    pub limits: Limits,
}

impl VertexBuilder<'_, '_> {
    pub fn source(&mut self, node: &Node) -> Option<PartRange> {
        let (extras, node) = self.reader.split(node, &[TRANSFORMER.name()]);
        let first = self.part(Role::Source, &node, &source::KINDS, None)?;
        let Some(transformer) = extras.get(TRANSFORMER) else {
            return Some(PartRange { first, last: first });
        };
        let last = self.part_with_retry(Role::Transformer, transformer, &function::KINDS)?;
        self.graph.join(first, last);
        Some(PartRange { first, last })
    }

    pub fn step(&mut self, node: &Node) -> Option<PartRange> {
        let first = self.part_with_retry(Role::Step, node, &STEP_KINDS)?;
        Some(PartRange { first, last: first })
    }

    pub fn sink(&mut self, node: &Node) -> Option<PartRange> {
        let (extras, node) = self.reader.split(node, &[FALLBACK.name()]);
        let first = self.part_with_retry(Role::Sink, &node, &sink::KINDS)?;
        if let Some(fallback) = extras.get(FALLBACK) {
            let fallback = self.part(Role::Fallback, fallback, &sink::KINDS, None)?;
            self.graph.join(first, fallback);
        }
        Some(PartRange { first, last: first })
    }

    fn part_with_retry(&mut self, role: Role, node: &Node, kinds: &KeySet) -> Option<usize> {
        let (extras, node) = self.reader.split(node, &retry::KEYS.names());
        self.part(role, &node, kinds, extras.get(retry::STRATEGY))
    }

    /// Adds a part, and returns its index.
    fn part(
        &mut self,
        role: Role,
        node: &Node,
        kinds: &KeySet,
        retry: Option<&Node>,
    ) -> Option<usize> {
        let Some((kind, node)) = self.kind(node, kinds) else {
            self.graph.is_whole = false;
            return None;
        };
        if self.graph.parts.len() >= MAX_PARTS {
            if self.graph.is_whole {
                let message = format!("the pipeline passes the limit of {MAX_PARTS} vertices");
                self.reader.report(kind.error(message));
            }
            self.graph.is_whole = false;
            return None;
        }
        let is_mono = self.graph.form == Form::MonoVertex;
        let name = match role {
            Role::Transformer if is_mono => "transformer".into(),
            Role::Fallback if is_mono => "fallback".into(),
            Role::Transformer => format!("{}.transformer", self.name.value),
            Role::Fallback => format!("{}.fallback", self.name.value),
            _ => self.name.value.clone(),
        };
        let vertex = if is_mono { &self.graph.name } else { &self.name.value }.clone();
        self.graph.parts.push(Part {
            name: self.name.with(name),
            vertex,
            role,
            kind,
            node,
            retry: retry.cloned(),
            limits: self.limits,
        });
        Some(self.graph.parts.len() - 1)
    }

    /// The kind of a part, and its settings. Every kind of user function is [`Part::FUNCTION`].
    fn kind(&mut self, node: &Node, kinds: &KeySet) -> Option<(Located<&'static str>, Node)> {
        let noted = self.reader.diagnostics.len();
        let node = if self.graph.form == Form::Short {
            node.clone()
        } else {
            strip_kubernetes_keys(self.reader, node)
        };
        // The only key was an unsupported kind, which has been reported.
        if self.reader.diagnostics.len() > noted
            && matches!(&*node.value, Yaml::Map(pairs) if pairs.is_empty())
        {
            return None;
        }
        let (kind, node) = self.reader.variant(&node, &kinds.names())?;
        match kind.value {
            "udsource" | "udsink" => {
                let (_, container) = self.kind(&node, &function::KINDS)?;
                Some((kind.with(Part::FUNCTION), container))
            }
            "container" => {
                Some((kind.with(Part::FUNCTION), strip_kubernetes_keys(self.reader, &node)))
            }
            _ => Some((kind, node)),
        }
    }
}
