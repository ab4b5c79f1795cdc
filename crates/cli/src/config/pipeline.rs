//! A pipeline with every setting checked, and nothing started.

use waybill_engine::{Condition, OnRefusal, Policy, Target};
use waybill_format::Layout;
use waybill_kafka::SinkSettings;
use waybill_script::Script;

use super::Source;
use crate::database::Database;

pub struct Pipeline {
    pub name: String,
    pub policy: Policy,
    /// In the engine's order, with the sources first.
    pub vertices: Vec<Vertex>,
    /// There is at least one.
    pub outlets: Vec<Outlet>,
    /// All Kafka sinks are one producer, so that they share its transaction.
    pub kafka: Option<SinkSettings>,
}

pub struct Vertex {
    pub name: String,
    pub work: Work,
    /// If row changes arrive.
    pub writing: Option<Writing>,
    pub edges: Vec<(Condition, Target)>,
    /// For a source, its script.
    pub unreadable: Option<Target>,
}

pub enum Work {
    Source(Source),
    Function(waybill_function::Settings),
    Nothing,
}

pub struct Outlet {
    pub name: String,
    pub destination: Destination,
    pub writing: Writing,
    pub on_refusal: OnRefusal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Kafka,
    Log,
    RecordLines,
    Blackhole,
}

/// How records become messages.
pub struct Writing {
    pub layout: Layout,
    /// With the vertex of its source.
    pub script: Option<(Script, usize)>,
    pub takes_rows: bool,
    pub is_for_kafka: bool,
}

impl Pipeline {
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.vertices.iter().map_while(|vertex| {
            if let Work::Source(source) = &vertex.work { Some(source) } else { None }
        })
    }

    /// With the index of its source.
    pub fn database(&self) -> Option<(usize, &Database)> {
        self.sources().enumerate().find_map(|(index, source)| {
            if let Source::Database(database, _) = source { Some((index, database)) } else { None }
        })
    }

    pub fn writings(&mut self) -> impl Iterator<Item = &mut Writing> {
        let ahead = self.vertices.iter_mut().filter_map(|vertex| vertex.writing.as_mut());
        ahead.chain(self.outlets.iter_mut().map(|outlet| &mut outlet.writing))
    }

    /// The outlet that keeps dead letters best.
    pub fn rejects(&self) -> usize {
        (0..self.outlets.len())
            .min_by_key(|&index| self.outlets[index].destination)
            .unwrap_or_default()
    }
}
