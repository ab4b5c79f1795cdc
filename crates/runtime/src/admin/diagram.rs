//! The pipeline as the status page draws it.

use std::sync::Arc;

use serde::Serialize;
use waybill_config::{Destination, Pipeline, Work};
use waybill_engine::{Counter, OnReject, Target};

/// The pipeline's vertices followed by its outputs, and the edges between them by index.
pub struct Diagram {
    nodes: Vec<Node>,
    pub(super) edges: Vec<[usize; 2]>,
    /// The records that entered each vertex, and the messages that each output wrote, committed or
    /// not. Empty until [`Diagram::with_counters`].
    counters: Vec<Arc<Counter>>,
}

/// A node, as `/status` shows it. Users' scripts match the words in `kind`.
#[derive(Clone, Serialize)]
pub struct Node {
    name: String,
    kind: String,
    records: u64,
}

impl Diagram {
    pub fn of(pipeline: &Pipeline) -> Self {
        let index_of = |target| match target {
            Target::Vertex(index) => index,
            Target::Output(index) => pipeline.vertices.len() + index,
        };
        let mut nodes = Vec::new();
        let mut edges = Vec::new();
        for vertex in &pipeline.vertices {
            let has_script = vertex.encoder.as_ref().is_some_and(|it| it.script.is_some());
            let kind = match &vertex.work {
                _ if has_script => "script",
                Work::Source(source) => source.kind(),
                Work::Function(_) => "function",
                // The vertex only encodes rows, ahead of a sink that has a fallback.
                Work::Nothing => "format",
            };
            edges.extend(vertex.edges.iter().map(|&(_, to)| [nodes.len(), index_of(to)]));
            nodes.push(Node { name: vertex.name.clone(), kind: kind.into(), records: 0 });
        }
        for output in &pipeline.outputs {
            let script = if output.encoder.script.is_some() { "script, " } else { "" };
            let destination = match output.destination {
                Destination::Kafka => "kafka",
                Destination::Postgres => "postgres",
                Destination::Log => "log",
                Destination::RecordLines => "recordlines",
                Destination::Blackhole => "blackhole",
            };
            if let OnReject::Fallback(to) = output.on_reject {
                edges.push([nodes.len(), index_of(to)]);
            }
            nodes.push(Node {
                name: output.name.clone(),
                kind: format!("{script}{destination}"),
                records: 0,
            });
        }
        Self { nodes, edges, counters: Vec::new() }
    }

    /// Adds the counters of the assembled pipeline.
    pub fn with_counters(self, assembled: &waybill_engine::Pipeline) -> Self {
        let vertices = assembled.graph.vertices.iter().map(|vertex| vertex.seen.clone());
        let outputs = assembled.outputs.iter().map(|output| output.seen.clone());
        Self { counters: vertices.chain(outputs).collect(), ..self }
    }

    /// The nodes, with their counts as they are now.
    pub(super) fn nodes(&self) -> Vec<Node> {
        let nodes = self.nodes.iter().zip(&self.counters);
        nodes.map(|(node, counter)| Node { records: counter.get(), ..node.clone() }).collect()
    }
}
