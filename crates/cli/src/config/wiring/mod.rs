//! From an outline to a pipeline: reading each part's settings, and deciding where row changes
//! become messages.
//!
//! That happens at the first part after the source, since a function sees only bytes and a script
//! only rows. The settings for it are those of the sink that the rows are bound for.

mod checks;

use waybill_core::Diagnostic;
use waybill_engine::{Condition, OnReject, Target};
use waybill_format::{EncodingConfig, TopicRank};
use waybill_function::OnFailure;
use waybill_kafka::SinkSettings;
use waybill_script::Script;

use super::raw_graph::{RawGraph, Role};
use super::reader::Reader;
use super::script::{self, DownstreamScript};
use super::sink::{self, Sink};
use super::{
    Context, Destination, EncoderSpec, Output, Pipeline, Source, Vertex, Work, function, source,
};

/// What was read of each part, by its index in the outline.
struct Parts<'a> {
    graph: &'a RawGraph,
    scripts: Vec<Option<Script>>,
    sources: Vec<Option<Source>>,
    functions: Vec<Option<waybill_function::Settings>>,
    sinks: Vec<Option<Sink>>,
    /// For a part at which row changes arrive, the sink whose settings they are written with.
    encoding_sinks: Vec<Option<usize>>,
    drops: Vec<bool>,
}

pub fn wire(reader: &mut Reader<'_>, context: &Context<'_>, graph: &RawGraph) -> Option<Pipeline> {
    let mut parts = Parts::read(reader, context, graph);
    parts.check_sources(reader);
    parts.check_sinks(reader);
    let kafka = parts.one_producer(reader).filter(|_| !context.overrides.purpose.dry_run);
    (!reader.diagnostics.iter().any(Diagnostic::is_error)).then(|| parts.into_pipeline(kafka))
}

impl<'a> Parts<'a> {
    fn read(reader: &mut Reader<'_>, context: &Context<'_>, graph: &'a RawGraph) -> Self {
        let all = || graph.parts.iter().enumerate();
        let scripts = Vec::from_iter(all().map(|(_, part)| {
            part.is_script().then(|| script::read(reader, &part.node, context.overrides))?
        }));
        let sources = Vec::from_iter(all().map(|(index, part)| {
            let downstream = script_after(graph, index).map_or(DownstreamScript::None, |next| {
                scripts[next].as_ref().map_or(DownstreamScript::Spoiled, DownstreamScript::Script)
            });
            (part.role == Role::Source).then(|| source::read(reader, context, part, downstream))?
        }));
        let encoding_sinks = Vec::from_iter(all().map(|(index, part)| {
            let gives_rows = |feeder: usize| {
                sources[feeder].as_ref().is_some_and(|source| source.rows().is_some())
            };
            let sinks = graph
                .reach(&[index])
                .into_iter()
                .filter(|&other| graph.parts[other].role == Role::Sink);
            let encoding_sink =
                sinks.min_by_key(|&sink| (graph.parts[sink].kind.value != "kafka", sink));
            encoding_sink.filter(|_| part.is_script() || graph.feeders(index).any(gives_rows))
        }));
        let (mut functions, mut sinks, mut drops) = (Vec::new(), Vec::new(), Vec::new());
        for (index, part) in all() {
            let has_fallback = part.role == Role::Sink && graph.leaving(index).next().is_some();
            let scripted =
                Vec::from_iter(all().filter(|(other, part)| {
                    part.is_script() && encoding_sinks[*other] == Some(index)
                }));
            let own_scripts =
                Vec::from_iter(scripted.iter().filter_map(|(other, _)| scripts[*other].as_ref()));
            let is_function = part.is_function() && part.role != Role::Source;
            functions.push(
                is_function.then(|| function::read(reader, context, part, has_fallback)).flatten(),
            );
            sinks.push(part.role.is_sink().then(|| {
                sink::read(reader, context, part, (!scripted.is_empty()).then_some(&own_scripts))
            }));
            drops.push(
                !is_function
                    && function::retry(reader, part.retry.as_ref(), has_fallback).on_failure
                        == OnFailure::Drop,
            );
        }
        Self { graph, scripts, sources, functions, sinks, encoding_sinks, drops }
    }

    /// Its `partitions` are left to be filled in.
    fn one_producer(&mut self, reader: &mut Reader<'_>) -> Option<SinkSettings> {
        let mut all = self
            .sinks
            .iter()
            .zip(&self.graph.parts)
            .filter_map(|(sink, part)| Some((sink.as_ref()?.kafka.as_ref()?, part)));
        let (first, first_part) = all.next()?;
        let mut shared = first.clone();
        let has_rows = |(part, sink): &(usize, &Sink)| {
            self.encoding_sinks.contains(&Some(*part)) && !sink.config.is_scripted
        };
        let sinks =
            self.sinks.iter().enumerate().filter_map(|(part, sink)| Some((part, sink.as_ref()?)));
        shared.formats = sinks
            .filter(has_rows)
            .flat_map(|(_, sink)| &sink.kafka)
            .flat_map(|own| own.formats.clone())
            .collect();
        for (settings, part) in all {
            shared.max_transaction_timeout =
                shared.max_transaction_timeout.min(settings.max_transaction_timeout);
            if settings.client != first.client {
                let error = part.kind.error(format!("this sink reaches Kafka in another way than `{}`, and a pipeline has one transaction", first_part.name.value));
                reader.diagnostics.push(error.fix("give both the same brokers and client settings; for another cluster, add a pipeline"));
            }
        }
        for (script, encoding_sink) in self
            .scripts
            .iter()
            .zip(&self.encoding_sinks)
            .filter_map(|(script, encoding_sink)| script.as_ref().zip(*encoding_sink))
        {
            sink::suit_script(&mut shared, script);
            self.sinks[encoding_sink]
                .iter_mut()
                .flat_map(|sink| &mut sink.kafka)
                .for_each(|settings| sink::suit_script(settings, script));
        }
        Some(shared)
    }

    /// The sink that a script writes straight into, which saves a copy of every message.
    fn fused_sink(&self, script: usize) -> Option<usize> {
        let [edge] = Vec::from_iter(self.graph.leaving(script))[..] else { return None };
        let is_alone = self.graph.feeders(edge.to).count() == 1
            && self.graph.leaving(edge.to).next().is_none();
        (self.graph.parts[script].is_script()
            && edge.condition.takes_all()
            && is_alone
            && self.is_output(edge.to))
        .then_some(edge.to)
    }

    fn is_output(&self, part: usize) -> bool {
        self.sinks[part].as_ref().is_some_and(|sink| sink.destination.is_some())
    }

    fn is_vertex(&self, part: usize) -> bool {
        // A fallback is given the message that was refused, so that must exist apart from the row.
        let writes_ahead =
            self.encoding_sinks[part].is_some() && self.graph.leaving(part).next().is_some();
        if self.is_output(part) { writes_ahead } else { self.fused_sink(part).is_none() }
    }

    fn output(&self, part: usize) -> Target {
        Target::Output((0..part).filter(|&other| self.is_output(other)).count())
    }

    fn target(&self, part: usize) -> Target {
        match self.is_vertex(part) {
            true => Target::Vertex((0..part).filter(|&other| self.is_vertex(other)).count()),
            false => self.output(self.fused_sink(part).unwrap_or(part)),
        }
    }

    /// How the rows that arrive at a part are written.
    fn row_encoder(&mut self, part: usize) -> Option<EncoderSpec> {
        let encoding_sink = self.sinks[self.encoding_sinks[part]?].as_ref()?;
        let script = self.scripts[part].take().zip(self.graph.feeders(part).next());
        Some(EncoderSpec {
            config: encoding_sink.config.clone(),
            script,
            takes_rows: true,
            is_for_kafka: encoding_sink.kafka.is_some(),
        })
    }

    fn vertex(&mut self, part: usize) -> Vertex {
        let mut encoder = self.row_encoder(part);
        // Each sink numbers what reaches it.
        encoder.iter_mut().for_each(|encoder| encoder.config.transaction_headers = false);
        let (work, edges) = if self.is_output(part) {
            (Work::Nothing, vec![(Condition::default(), self.output(part))])
        } else {
            let work = self.sources[part]
                .take()
                .map(Work::Source)
                .or(self.functions[part].take().map(Work::Function));
            (
                work.unwrap_or(Work::Nothing),
                self.graph
                    .leaving(part)
                    .map(|edge| (edge.condition.clone(), self.target(edge.to)))
                    .collect(),
            )
        };
        let unreadable = script_after(self.graph, part).map(|script| self.target(script));
        Vertex { name: self.graph.parts[part].name.value.clone(), work, encoder, edges, unreadable }
    }

    fn sink_output(&mut self, part: usize) -> Option<Output> {
        let Sink { destination, config, kafka, .. } = self.sinks[part].as_ref()?;
        let destination = (*destination)?;
        let mut passing = EncoderSpec {
            config: config.clone(),
            script: None,
            takes_rows: false,
            is_for_kafka: kafka.is_some(),
        };
        if passing.config.passing.topic_rank == TopicRank::Lowest
            && !self.encoding_sinks.contains(&Some(part))
        {
            passing.config.passing.topic_rank = TopicRank::AboveTables;
        }
        let writer = self
            .graph
            .feeders(part)
            .find(|&feeder| self.fused_sink(feeder).is_some())
            .unwrap_or(part);
        let encoder = if self.is_vertex(part) { None } else { self.row_encoder(writer) };
        let on_reject = match self.graph.leaving(part).next() {
            _ if self.drops[part] => OnReject::Drop,
            Some(edge) => OnReject::Fallback(self.target(edge.to)),
            None => OnReject::BadRecord,
        };
        Some(Output {
            name: self.graph.parts[part].vertex.clone(),
            destination,
            encoder: encoder.unwrap_or(passing),
            on_reject,
        })
    }

    fn into_pipeline(mut self, mut kafka: Option<SinkSettings>) -> Pipeline {
        let RawGraph { name, policy, parts, .. } = self.graph;
        for (index, source) in self.sources.iter_mut().enumerate() {
            if let Some(Source::Database(database, _)) = source {
                *database = database.with_exclusions(
                    self.sinks.iter().flatten().flat_map(|sink| sink.config.exclusions()).collect(),
                );
            }
            if let Some(Source::Kafka { settings, .. }) = source {
                settings.sink = kafka.as_ref().map(|sink| sink.client.clone());
                let downstream =
                    self.graph.leaving(index).filter_map(|edge| self.sinks[edge.to].as_ref());
                let downstream = downstream.filter(|sink| {
                    sink.kafka
                        .as_ref()
                        .is_some_and(|own| own.client.brokers() == settings.client.brokers())
                });
                settings.fed_topics =
                    downstream.filter_map(|sink| sink.config.topic.clone()).collect();
            }
        }
        if let Some(kafka) = &mut kafka {
            let outputs = self.sinks.iter().flatten().filter(|sink| sink.destination.is_some());
            kafka.partitions =
                outputs.map(|sink| sink.kafka.as_ref().and_then(|own| own.partitions[0])).collect();
        }
        let vertices = Vec::from_iter((0..parts.len()).filter(|&part| self.is_vertex(part)));
        let vertices = vertices.into_iter().map(|part| self.vertex(part)).collect();
        let mut outputs =
            Vec::from_iter((0..parts.len()).filter_map(|part| self.sink_output(part)));
        if outputs.is_empty() {
            let encoder = EncoderSpec {
                config: EncodingConfig::new(name),
                script: None,
                takes_rows: false,
                is_for_kafka: false,
            };
            outputs.push(Output {
                name: "dead-letter".into(),
                destination: Destination::Log,
                encoder,
                on_reject: OnReject::BadRecord,
            });
        }
        Pipeline { name: name.clone(), policy: *policy, vertices, outputs, kafka }
    }
}

fn script_after(graph: &RawGraph, part: usize) -> Option<usize> {
    graph.leaving(part).map(|edge| edge.to).find(|&next| graph.parts[next].is_script())
}
