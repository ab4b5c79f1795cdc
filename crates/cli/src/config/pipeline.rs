//! A pipeline with every setting checked, and nothing started.

use std::sync::Arc;

use waybill_engine::{Condition, OnReject, Policy, Target};
use waybill_format::EncodingConfig;
use waybill_kafka::SinkSettings;
use waybill_script::Script;

use super::Source;
use waybill_database::Database;

pub struct Pipeline {
    pub name: String,
    pub policy: Policy,
    /// In the engine's order, with the sources first.
    pub vertices: Vec<Vertex>,
    /// There is at least one.
    pub outputs: Vec<Output>,
    /// All Kafka sinks are one producer, so that they share its transaction.
    pub kafka: Option<SinkSettings>,
}

pub struct Vertex {
    pub name: String,
    pub work: Work,
    /// If row changes arrive.
    pub encoder: Option<EncoderSpec>,
    pub edges: Vec<(Condition, Target)>,
    /// For a source, its script.
    pub unreadable: Option<Target>,
}

pub enum Work {
    Source(Source),
    Function(waybill_function::Settings),
    Nothing,
}

pub struct Output {
    pub name: String,
    pub destination: Destination,
    pub encoder: EncoderSpec,
    pub on_reject: OnReject,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Kafka,
    Log,
    RecordLines,
    Blackhole,
}

/// How records become messages.
pub struct EncoderSpec {
    pub config: EncodingConfig,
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
    pub fn database(&self) -> Option<(usize, &Arc<dyn Database>)> {
        self.sources().enumerate().find_map(|(index, source)| {
            if let Source::Database(database, _) = source { Some((index, database)) } else { None }
        })
    }

    pub fn encoders(&mut self) -> impl Iterator<Item = &mut EncoderSpec> {
        let ahead = self.vertices.iter_mut().filter_map(|vertex| vertex.encoder.as_mut());
        ahead.chain(self.outputs.iter_mut().map(|output| &mut output.encoder))
    }

    /// The outlet that keeps dead letters best.
    pub fn rejects(&self) -> usize {
        (0..self.outputs.len())
            .min_by_key(|&index| self.outputs[index].destination)
            .unwrap_or_default()
    }
}
