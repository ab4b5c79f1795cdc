//! A pipeline's parts and the edges between them, whichever form the file has.

use std::time::Duration;

use waybill_core::Located;
use waybill_engine::{Condition, Policy};

use crate::context::Form;
use crate::reader::Reader;
use crate::yaml::Node;

pub const MAX_PARTS: usize = 256;

pub struct RawGraph {
    pub name: String,
    pub form: Form,
    pub policy: Policy,
    pub parts: Vec<Part>,
    pub edges: Vec<Edge>,
    /// No part or edge was left out for a mistake.
    pub is_whole: bool,
}

/// A vertex, a source's transformer, or a sink's fallback.
#[derive(Clone)]
pub struct Part {
    pub name: Located<String>,
    /// The name of the vertex that the part belongs to, as Numaflow has it.
    pub vertex: String,
    pub role: Role,
    pub kind: Located<&'static str>,
    /// The part's settings, which are yet to be read.
    pub node: Node,
    pub retry: Option<Node>,
    pub limits: Limits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Source,
    Transformer,
    Step,
    Sink,
    Fallback,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub batch_size: usize,
    pub read_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { batch_size: 500, read_timeout: Duration::from_secs(1) }
    }
}

pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub condition: Condition,
}

impl Role {
    pub fn is_sink(self) -> bool {
        matches!(self, Self::Sink | Self::Fallback)
    }
}

impl Part {
    /// The kind of every part that is a user's program.
    pub const FUNCTION: &str = "function";

    pub fn is_function(&self) -> bool {
        self.kind.value == Self::FUNCTION
    }

    pub fn is_script(&self) -> bool {
        self.kind.value == "script"
    }
}

impl RawGraph {
    pub fn new(name: String, form: Form, policy: Policy) -> Self {
        Self { name, form, policy, parts: Vec::new(), edges: Vec::new(), is_whole: true }
    }

    pub fn join(&mut self, from: usize, to: usize) {
        self.edges.push(Edge { from, to, condition: Condition::default() });
    }

    /// The edges that leave `part`.
    pub fn leaving(&self, part: usize) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(move |edge| edge.from == part)
    }

    /// The parts that have an edge to `part`.
    pub fn feeders(&self, part: usize) -> impl Iterator<Item = usize> {
        self.edges.iter().filter(move |edge| edge.to == part).map(|edge| edge.from)
    }

    /// The parts that `starts` lead to, `starts` included, in topological order apart from cycles.
    pub fn reachable_from(&self, starts: &[usize]) -> Vec<usize> {
        fn visit(graph: &RawGraph, part: usize, seen: &mut [bool], finished: &mut Vec<usize>) {
            if !std::mem::replace(&mut seen[part], true) {
                for edge in graph.edges.iter().rev().filter(|edge| edge.from == part) {
                    visit(graph, edge.to, seen, finished);
                }
                finished.push(part);
            }
        }
        let mut seen = vec![false; self.parts.len()];
        let mut finished = Vec::new();
        for &start in starts.iter().rev() {
            visit(self, start, &mut seen, &mut finished);
        }
        finished.reverse();
        finished
    }

    /// Puts the parts in the engine's order, and reports those that lead nowhere.
    pub fn in_order(mut self, reader: &mut Reader<'_>) -> Self {
        let all = 0..self.parts.len();
        let is_source = |part: &usize| self.parts[*part].role == Role::Source;
        let mut order = self.reachable_from(&Vec::from_iter(all.clone().filter(is_source)));
        order.sort_by_key(|part| !is_source(part));
        for (index, Part { name, role, .. }) in self.parts.iter().enumerate() {
            let fault = if !order.contains(&index) {
                order.push(index);
                "no source leads to"
            } else if !self
                .reachable_from(&[index])
                .iter()
                .any(|&part| self.parts[part].role.is_sink())
            {
                "no sink can be reached from"
            } else {
                continue;
            };
            if self.is_whole && !matches!(role, Role::Transformer | Role::Fallback) {
                reader.diagnostics.push(
                    name.error(format!("{fault} `{}`", name.value))
                        .fix("add an edge, or remove the vertex"),
                );
            }
        }
        let position_of =
            |part: usize| order.iter().position(|&other| other == part).unwrap_or(part);
        for edge in &mut self.edges {
            edge.from = position_of(edge.from);
            edge.to = position_of(edge.to);
        }
        self.parts = order.iter().map(|&part| self.parts[part].clone()).collect();
        self
    }
}
