//! Turning checked nodes into the engine's vertices and outputs.

use std::mem;

use waybill_core::Descriptions;
use waybill_engine::{Condition, OnReject, Target};
use waybill_format::shape::ShapeStore;
use waybill_format::{EncodingConfig, TopicPrecedence};
use waybill_kafka::SinkSettings;

use super::nodes::{Node, Nodes};
use crate::pipeline::{Destination, EncoderSpec, Output, Pipeline, Source, Vertex, Work};
use crate::raw_graph::RawGraph;
use crate::sink;

impl Nodes<'_> {
    pub fn into_pipeline(mut self, dry_run: bool) -> Pipeline {
        let RawGraph { name, policy, parts, .. } = self.graph;
        let mut kafka = if dry_run { None } else { self.shared_producer() };
        let postgres = self.sinks().find_map(|(_, sink)| sink.postgres.clone());
        self.tell_sources_of_sinks(kafka.as_ref());
        let has_rows = self.sources().any(|(part, _)| self.gives_rows(part));
        let mut vertices = Vec::new();
        for part in 0..parts.len() {
            if self.is_vertex(part) {
                vertices.push(self.take_vertex(part));
            }
        }
        let mut outputs: Vec<_> =
            (0..parts.len()).filter_map(|part| self.take_output(part)).collect();
        if outputs.is_empty() {
            outputs.push(dead_letter_log(name));
        }
        if let Some(kafka) = kafka.as_mut().filter(|kafka| has_rows && kafka.instance.is_none()) {
            number_records(&mut outputs, kafka);
        }
        Pipeline { name: name.clone(), policy: *policy, vertices, outputs, kafka, postgres }
    }

    /// The settings of the one producer that serves all Kafka sinks.
    fn shared_producer(&self) -> Option<SinkSettings> {
        let mut shared = self.sinks().find_map(|(_, sink)| sink.kafka.clone())?;
        shared.formats.clear();
        let mut new_topics = Vec::new();
        for (index, sink) in self.sinks() {
            let mut own = sink.kafka.clone();
            if let Some(own) = &mut own {
                shared.max_transaction_timeout =
                    shared.max_transaction_timeout.min(own.max_transaction_timeout);
                if self.encodes_rows(index) && !sink.config.is_scripted {
                    shared.formats.append(&mut own.formats);
                }
                for script in self.encoded_by(index).filter_map(|part| self.script(part)) {
                    sink::apply_script_urls(own, script);
                }
            }
            if sink.destination.is_some() {
                new_topics.push(own.and_then(|mut own| own.new_topics.pop()).unwrap_or_default());
            }
        }
        for script in (0..self.nodes.len()).filter_map(|part| self.script(part)) {
            sink::apply_script_urls(&mut shared, script);
        }
        Some(SinkSettings { new_topics, ..shared })
    }

    /// A database must track the columns that sinks exclude, and a Kafka source must not read the
    /// topics that it feeds.
    fn tell_sources_of_sinks(&mut self, kafka: Option<&SinkSettings>) {
        for index in 0..self.nodes.len() {
            if self.source(index).is_none() {
                continue;
            }
            let mut node = mem::take(&mut self.nodes[index]);
            match &mut node {
                Node::Source(Source::Database(database, _)) => {
                    let exclusions = self.sinks().flat_map(|(_, sink)| sink.config.exclusions());
                    *database = database.with_exclusions(exclusions.collect());
                }
                Node::Source(Source::Kafka { settings, .. }) => {
                    settings.sink = kafka.map(|sink| sink.client.clone());
                    let brokers = settings.client.brokers();
                    let fed = self.graph.leaving(index).filter_map(|edge| self.sink(edge.to));
                    settings.sink_topics = fed
                        .filter(|sink| {
                            sink.kafka.as_ref().is_some_and(|own| own.client.brokers() == brokers)
                        })
                        .filter_map(|sink| sink.config.topic.clone())
                        .collect();
                }
                _ => {}
            }
            self.nodes[index] = node;
        }
    }

    /// The sink that a script writes straight into, which saves a copy of every message.
    fn fused_sink(&self, script: usize) -> Option<usize> {
        let [edge] = Vec::from_iter(self.graph.leaving(script))[..] else { return None };
        let is_alone = self.graph.feeders(edge.to).count() == 1
            && self.graph.leaving(edge.to).next().is_none();
        let can_fuse = self.graph.parts[script].is_script()
            && edge.condition.matches_all()
            && is_alone
            && self.is_output(edge.to);
        can_fuse.then_some(edge.to)
    }

    /// Whether the part becomes an output of the engine. A sink that is a function does not.
    fn is_output(&self, part: usize) -> bool {
        self.sink(part).is_some_and(|sink| sink.destination.is_some())
    }

    /// Whether the part becomes a vertex of the engine.
    fn is_vertex(&self, part: usize) -> bool {
        if !self.is_output(part) {
            return self.fused_sink(part).is_none();
        }
        // A fallback gets the message that was rejected, so a vertex ahead of the output must
        // first turn each row into a message.
        self.encoding_sinks[part].is_some() && self.graph.leaving(part).next().is_some()
    }

    fn output_index(&self, part: usize) -> usize {
        (0..part).filter(|&other| self.is_output(other)).count()
    }

    fn output_target(&self, part: usize) -> Target {
        Target::Output(self.output_index(part))
    }

    /// Where an edge to `part` leads in the engine.
    fn target(&self, part: usize) -> Target {
        if self.is_vertex(part) {
            Target::Vertex((0..part).filter(|&other| self.is_vertex(other)).count())
        } else {
            self.output_target(self.fused_sink(part).unwrap_or(part))
        }
    }

    /// The encoder of the rows that arrive at a part, with the part's script if it has one.
    fn take_row_encoder(&mut self, part: usize) -> Option<EncoderSpec> {
        let sink_part = self.encoding_sinks[part]?;
        let sink = self.sink(sink_part)?;
        let mut encoder = EncoderSpec {
            config: sink.config.clone(),
            script: None,
            takes_rows: true,
            is_for_kafka: sink.kafka.is_some(),
            output: self.output_index(sink_part),
        };
        if self.graph.parts[part].is_script()
            && let Node::Script(script) = mem::take(&mut self.nodes[part])
        {
            encoder.script = self.graph.feeders(part).next().map(|source| (*script, source));
        }
        Some(encoder)
    }

    fn take_work(&mut self, part: usize) -> Work {
        if let Node::Sink(sink) = &mut self.nodes[part] {
            return sink.function.take().map_or(Work::Nothing, Work::Function);
        }
        match mem::take(&mut self.nodes[part]) {
            Node::Source(source) => Work::Source(source),
            Node::Function(settings) => Work::Function(settings),
            _ => Work::Nothing,
        }
    }

    fn take_vertex(&mut self, part: usize) -> Vertex {
        let mut encoder = self.take_row_encoder(part);
        if let Some(encoder) = &mut encoder {
            // The sinks add these headers, since each numbers only the messages that reach it.
            encoder.config.transaction_headers = false;
        }
        let mut vertex = Vertex {
            name: self.graph.parts[part].name.value.clone(),
            work: Work::Nothing,
            encoder,
            edges: Vec::new(),
            unreadable: self.script_after(part).map(|script| self.target(script)),
        };
        if self.is_output(part) {
            vertex.edges.push((Condition::default(), self.output_target(part)));
        } else {
            vertex.work = self.take_work(part);
            for edge in self.graph.leaving(part) {
                vertex.edges.push((edge.condition.clone(), self.target(edge.to)));
            }
        }
        vertex
    }

    fn take_output(&mut self, part: usize) -> Option<Output> {
        let sink = self.sink(part)?;
        let destination = sink.destination?;
        let on_reject = match self.graph.leaving(part).next() {
            _ if sink.drops_rejected => OnReject::Drop,
            Some(edge) => OnReject::Fallback(self.target(edge.to)),
            None => OnReject::BadRecord,
        };
        let mut encoder = EncoderSpec {
            config: sink.config.clone(),
            script: None,
            takes_rows: false,
            is_for_kafka: sink.kafka.is_some(),
            output: self.output_index(part),
        };
        if encoder.config.messages.topic_precedence == TopicPrecedence::Lowest
            && !self.encodes_rows(part)
        {
            encoder.config.messages.topic_precedence = TopicPrecedence::AboveTables;
        }
        if !self.is_vertex(part) {
            let fused_script =
                self.graph.feeders(part).find(|&feeder| self.fused_sink(feeder).is_some());
            encoder = self.take_row_encoder(fused_script.unwrap_or(part)).unwrap_or(encoder);
        }
        Some(Output {
            name: self.graph.parts[part].vertex.clone(),
            destination,
            encoder,
            on_reject,
        })
    }
}

/// Has the Kafka sinks with transaction headers write what a reader of whole transactions needs.
fn number_records(outputs: &mut [Output], kafka: &mut SinkSettings) {
    for (sink, Output { destination, encoder, .. }) in outputs.iter_mut().enumerate() {
        let config = &mut encoder.config;
        let is_numbered = *destination == Destination::Kafka && config.transaction_headers;
        kafka.numbered_outputs.push(is_numbered);
        let descriptions = kafka.descriptions.clone();
        let heartbeat = config.heartbeat.as_ref().map(|it| &it.topic);
        let own = [Some(&config.dead_letter_topic), config.transaction_topic.as_ref(), heartbeat];
        for topic in own.into_iter().flatten() {
            descriptions.set(format!("{}{topic}", Descriptions::OWN_TOPIC), topic.clone().into());
        }
        if is_numbered && encoder.takes_rows && encoder.script.is_none() {
            config.shapes = Some(ShapeStore { descriptions, sink });
        }
    }
}

/// The output of a pipeline whose sinks are all functions, which still needs one for dead letters.
fn dead_letter_log(pipeline: &str) -> Output {
    Output {
        name: "dead-letter".into(),
        destination: Destination::Log,
        encoder: EncoderSpec {
            config: EncodingConfig::new(pipeline),
            script: None,
            takes_rows: false,
            is_for_kafka: false,
            output: 0,
        },
        on_reject: OnReject::BadRecord,
    }
}
