//! Telling what kind of source, step or sink a vertex is, and passing over what only Kubernetes or
//! Numaflow has a use for.

use waybill_core::{Diagnostic, Located};

use super::raw_graph::{Limits, MAX_PARTS, Part, RawGraph, Role};
use super::reader::Reader;
use super::yaml::{Node, Yaml};
use super::{Form, sink, source};

const IGNORED: &str = "scale replicas partitions updateStrategy lifecycle watermark templates daemonTemplate \
    containerTemplate initContainerTemplate interStepBuffer interStepBufferServiceName metadata status \
    nodeSelector tolerations affinity serviceAccountName imagePullSecrets priority priorityClassName \
    runtimeClassName automountServiceAccountToken dnsPolicy dnsConfig resourceClaims topologySpreadConstraints \
    resources securityContext imagePullPolicy ports readinessProbe livenessProbe startupProbe \
    bufferMaxLength bufferUsageLimit sideInputsContainerTemplate";
/// A function may rely on them.
const MISSED: &str = "volumes volumeMounts initContainers sidecars";
const REFUSED: &str = "groupBy sideInputs bypass onSuccess ordered rateLimit builtin nats jetstream pulsar sqs serving serve";

/// Where a vertex is entered and left.
#[derive(Clone, Copy)]
pub struct PartRange {
    pub first: usize,
    pub last: usize,
}

/// The map without the keys that have no bearing here. Some are reported.
pub fn sift(reader: &mut Reader<'_>, node: &Node) -> Node {
    let keys = |list: &'static str| Vec::from_iter(list.split_whitespace());
    let (_, rest) = reader.split(node, &keys(IGNORED));
    let (missed, rest) = reader.split(&rest, &keys(MISSED));
    let (refused, rest) = reader.split(&rest, &keys(REFUSED));
    for (key, span) in missed.keys() {
        let warning = Diagnostic::warning(format!("`{key}` is ignored, as there is no pod here"));
        reader
            .diagnostics
            .push(warning.at(span).fix("give the function what it needs on this machine"));
    }
    for (key, span) in refused.keys() {
        reader.diagnostics.push(
            Diagnostic::error(format!("waybill does not run `{key}`"))
                .at(span)
                .fix("remove it, or run this pipeline on Numaflow"),
        );
    }
    rest
}

/// One vertex, as it is added to an outline.
pub struct Adding<'r, 'p> {
    pub reader: &'r mut Reader<'p>,
    pub graph: &'r mut RawGraph,
    pub name: Located<String>,
    pub limits: Limits,
}

impl Adding<'_, '_> {
    pub fn source(&mut self, node: &Node) -> Option<PartRange> {
        let (beside, node) = self.reader.split(node, &["transformer"]);
        let first = self.part(Role::Source, &node, &source::KINDS.map(|kind| kind.name), None)?;
        let Some(transformer) = beside.get("transformer") else {
            return Some(PartRange { first, last: first });
        };
        let last = self.function(Role::Transformer, transformer)?;
        self.graph.join(first, last);
        Some(PartRange { first, last })
    }

    pub fn step(&mut self, node: &Node) -> Option<PartRange> {
        self.function(Role::Step, node).map(|first| PartRange { first, last: first })
    }

    pub fn sink(&mut self, node: &Node) -> Option<PartRange> {
        let (beside, node) = self.reader.split(node, &["fallback", "retryStrategy"]);
        let first = self.part(Role::Sink, &node, &sink::KINDS, beside.get("retryStrategy"))?;
        if let Some(fallback) = beside.get("fallback") {
            let fallback = self.part(Role::Fallback, fallback, &sink::KINDS, None)?;
            self.graph.join(first, fallback);
        }
        Some(PartRange { first, last: first })
    }

    fn function(&mut self, role: Role, node: &Node) -> Option<usize> {
        let (beside, node) = self.reader.split(node, &["retryStrategy"]);
        let kinds = ["function", "container", "script"];
        self.part(
            role,
            &node,
            &kinds[..if role == Role::Step { 3 } else { 2 }],
            beside.get("retryStrategy"),
        )
    }

    fn part(
        &mut self,
        role: Role,
        node: &Node,
        kinds: &[&'static str],
        retry: Option<&Node>,
    ) -> Option<usize> {
        let found = self.kind(node, kinds).filter(|(kind, _)| {
            let has_room = self.graph.parts.len() < MAX_PARTS;
            if !has_room && self.graph.is_whole {
                self.reader.diagnostics.push(
                    kind.error(format!("the pipeline passes the limit of {MAX_PARTS} vertices")),
                );
            }
            has_room
        });
        self.graph.is_whole &= found.is_some();
        let (kind, node) = found?;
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

    fn kind(
        &mut self,
        node: &Node,
        kinds: &[&'static str],
    ) -> Option<(Located<&'static str>, Node)> {
        let noted = self.reader.diagnostics.len();
        let node =
            if self.graph.form == Form::Short { node.clone() } else { sift(self.reader, node) };
        if self.reader.diagnostics.len() > noted
            && matches!(&*node.value, Yaml::Map(pairs) if pairs.is_empty())
        {
            return None;
        }
        let (kind, node) = self.reader.variant(&node, kinds)?;
        match kind.value {
            "udsource" | "udsink" => {
                let (_, container) = self.kind(&node, &["container", "function"])?;
                Some((kind.with(Part::FUNCTION), container))
            }
            "container" => Some((kind.with(Part::FUNCTION), sift(self.reader, &node))),
            _ => Some((kind, node)),
        }
    }
}
