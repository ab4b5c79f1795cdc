//! The settings of each part of a graph.

use waybill_script::Script;

use crate::context::Context;
use crate::pipeline::Source;
use crate::raw_graph::{RawGraph, Role};
use crate::reader::Reader;
use crate::script::{self, DownstreamScript};
use crate::sink::{self, Sink};
use crate::{function, source};

/// A part whose settings have been read.
#[derive(Default)]
pub enum Node {
    Source(Source),
    Script(Box<Script>),
    /// A transformer or a step. A source or sink that is a function has its own variant.
    Function(waybill_function::Settings),
    Sink(Box<Sink>),
    /// The part has a mistake, which has been reported; or its settings have moved to the pipeline.
    #[default]
    Empty,
}

/// The nodes of a graph. Every index is that of a part in the graph.
pub struct Nodes<'a> {
    pub graph: &'a RawGraph,
    pub nodes: Vec<Node>,
    /// For a part at which row changes arrive, the sink whose settings they are encoded with.
    pub encoding_sinks: Vec<Option<usize>>,
}

impl<'a> Nodes<'a> {
    /// Reads scripts first, since a source can take its record layout from one; and sinks last,
    /// since a sink's keys depend on the source and the scripts that feed it.
    pub fn read(reader: &mut Reader<'_>, context: &Context<'_>, graph: &'a RawGraph) -> Self {
        let nodes = graph.parts.iter().map(|_| Node::Empty).collect();
        let mut this = Self { graph, nodes, encoding_sinks: Vec::new() };
        let parts = || graph.parts.iter().enumerate();
        for (index, part) in parts().filter(|(_, part)| part.is_script()) {
            if let Some(script) = script::read(reader, &part.node, context.overrides) {
                this.nodes[index] = Node::Script(script.into());
            }
            // A script is not retried, but mistakes in its `retryStrategy` are still reported.
            function::retry::read(reader, &part.kind.span, part.retry.as_ref(), false);
        }
        for (index, part) in parts().filter(|(_, part)| part.role == Role::Source) {
            let downstream = match this.script_after(index) {
                Some(next) => {
                    this.script(next).map_or(DownstreamScript::Invalid, DownstreamScript::Script)
                }
                None => DownstreamScript::None,
            };
            if let Some(source) = source::read(reader, context, part, downstream) {
                this.nodes[index] = Node::Source(source);
            }
        }
        this.encoding_sinks = parts().map(|(index, _)| this.find_encoding_sink(index)).collect();
        for (index, part) in parts() {
            if part.role.is_sink() {
                this.nodes[index] = Node::Sink(this.read_sink(reader, context, index).into());
            } else if part.is_function()
                && part.role != Role::Source
                && let Some(settings) = function::read(reader, context, part, false)
            {
                this.nodes[index] = Node::Function(settings);
            }
        }
        this
    }

    fn read_sink(&self, reader: &mut Reader<'_>, context: &Context<'_>, index: usize) -> Sink {
        let part = &self.graph.parts[index];
        let has_fallback = part.role == Role::Sink && self.graph.leaving(index).next().is_some();
        let is_scripted = self.encoded_by(index).any(|other| self.graph.parts[other].is_script());
        let scripts: Vec<_> =
            self.encoded_by(index).filter_map(|other| self.script(other)).collect();
        sink::read(reader, context, part, has_fallback, is_scripted.then_some(&scripts))
    }

    /// The first Kafka sink that the part leads to, or else its first sink; if rows arrive there.
    fn find_encoding_sink(&self, index: usize) -> Option<usize> {
        let parts = &self.graph.parts;
        if !parts[index].is_script() && !self.graph.feeders(index).any(|from| self.gives_rows(from))
        {
            return None;
        }
        let reachable = self.graph.reachable_from(&[index]).into_iter();
        let sinks = reachable.filter(|&other| parts[other].role == Role::Sink);
        sinks.min_by_key(|&sink| (parts[sink].kind.value != "kafka", sink))
    }

    /// The parts at which rows are encoded with the settings of `sink`.
    pub fn encoded_by(&self, sink: usize) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(move |&part| self.encoding_sinks[part] == Some(sink))
    }

    pub fn encodes_rows(&self, sink: usize) -> bool {
        self.encoding_sinks.contains(&Some(sink))
    }

    pub fn gives_rows(&self, part: usize) -> bool {
        self.source(part).is_some_and(|source| source.rows().is_some())
    }

    /// The script that `part` has an edge to.
    pub fn script_after(&self, part: usize) -> Option<usize> {
        self.graph.leaving(part).map(|edge| edge.to).find(|&to| self.graph.parts[to].is_script())
    }

    pub fn source(&self, part: usize) -> Option<&Source> {
        if let Node::Source(source) = &self.nodes[part] { Some(source) } else { None }
    }

    pub fn script(&self, part: usize) -> Option<&Script> {
        if let Node::Script(script) = &self.nodes[part] { Some(script) } else { None }
    }

    pub fn sink(&self, part: usize) -> Option<&Sink> {
        if let Node::Sink(sink) = &self.nodes[part] { Some(sink) } else { None }
    }

    pub fn sources(&self) -> impl Iterator<Item = (usize, &Source)> {
        (0..self.nodes.len()).filter_map(|part| Some((part, self.source(part)?)))
    }

    pub fn sinks(&self) -> impl Iterator<Item = (usize, &Sink)> {
        (0..self.nodes.len()).filter_map(|part| Some((part, self.sink(part)?)))
    }
}
