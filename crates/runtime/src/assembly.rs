//! From settings to running parts: functions are started and ports are opened.

use std::collections::HashMap;
use std::sync::Arc;

use waybill_core::{Decoder, Encoder, ReadProgress, Result, Step, Stop, Table};
use waybill_database::{Mirror, SnapshotMode};
use waybill_decode::{MessageDecoder, Tables};
use waybill_engine::{Graph, Merged, Output, Pipeline, Vertex};
use waybill_file::FileSource;
use waybill_format::RecordEncoder;
use waybill_format::avro::AvroToJson;
use waybill_function::{Function, UserSource};
use waybill_http::{Listeners, Server};
use waybill_kafka::source::{Controller, KafkaSource, Selection};
use waybill_kafka::{KafkaSink, SinkSettings};
use waybill_postgres::sink::PostgresSink;
use waybill_script::ScriptEncoder;

use crate::compaction;
use crate::consistent::ConsistentSource;
use crate::generator::Generator;
use crate::mirror::Topics;
use crate::outbox::WithOutbox;
use crate::sinks::{Print, SinkOutput, Sinks};
use crate::target::TargetMirror;
use waybill_config::{self as config, Decoding, Destination, EncoderSpec, Purpose, Source, Work};

pub struct Assembly {
    pub pipeline: Pipeline,
    /// The HTTP sources' servers. They must outlast the pipeline, to answer its last requests.
    pub servers: Vec<Server>,
    /// The handle of the Kafka source with `control: true`.
    pub controller: Option<Controller>,
}

/// Builds the engine's pipeline. `tables` are those that the preflight found.
pub fn assemble(
    file: config::Pipeline,
    tables: &[Arc<Table>],
    purpose: Purpose,
    print: Print,
    on_progress: Box<dyn FnMut(&ReadProgress) + Send>,
    stop: &Stop,
) -> Result<Assembly> {
    let mut assembly = assemble_parts(file, None, tables, purpose, print, stop)?;
    assembly.pipeline.on_progress = on_progress;
    Ok(assembly)
}

/// Builds the engine's pipeline with `source` in place of the file's sources.
pub(crate) fn assemble_with_source(
    file: config::Pipeline,
    source: Box<dyn waybill_core::Source>,
    tables: &[Arc<Table>],
    print: Print,
    stop: &Stop,
) -> Result<Pipeline> {
    Ok(assemble_parts(file, Some(source), tables, Purpose::default(), print, stop)?.pipeline)
}

fn assemble_parts(
    mut file: config::Pipeline,
    substitute: Option<Box<dyn waybill_core::Source>>,
    tables: &[Arc<Table>],
    purpose: Purpose,
    print: Print,
    stop: &Stop,
) -> Result<Assembly> {
    let mirror: Option<Arc<dyn Mirror>> = match &file.postgres {
        Some(sink) => {
            let config = file.outputs[0].encoder.config.clone();
            Some(Arc::new(TargetMirror { sink: sink.clone(), config }))
        }
        None => Topics::of(&file, tables).map(|topics| Arc::new(topics) as _),
    };
    compaction::connect(&mut file, tables);
    let tables_by_topic = tables_by_topic(&mut file, tables);
    let for_kafka = file.encoders().filter(|encoder| encoder.is_for_kafka);
    let expected_topics = for_kafka.flat_map(|encoder| encoder.topics(tables)).collect();
    let kafka = (file.kafka.take()).map(|settings| SinkSettings {
        tables_by_topic,
        expected_topics,
        ..settings
    });
    let inputs = Vec::from_iter(file.sources().map(|source| source.rows().unwrap_or_default()));
    let is_direct = file.outputs.len() == 1 && file.vertices.len() == inputs.len();
    let shows_keys = file.encoders().filter(|it| it.takes_rows).count() == 1
        || !file.encoders().any(|it| it.config.may_hide_keys());
    let build_encoder = |EncoderSpec { mut config, script, .. }| -> Box<dyn Encoder> {
        config.dead_letters_hold_keys = shows_keys;
        config.dead_letters_hold_rows = is_direct && script.is_none();
        let plain = RecordEncoder::new(config, tables);
        match script {
            Some((script, source)) => {
                Box::new(ScriptEncoder::new(script, inputs[source], plain, tables))
            }
            None => Box::new(plain),
        }
    };
    let mut printed = file.outputs.iter().filter(|output| output.destination != Destination::Kafka);
    let avro_to_json = AvroToJson::new(
        printed.find_map(|output| output.encoder.config.registration.registry.clone()),
    );
    let mut graph = Graph { vertices: Vec::new(), rejects: file.dead_letter_output() };
    let mut sources =
        Sources { list: Vec::new(), listeners: Listeners::default(), controller: None, mirror };
    for config::Vertex { name, work, encoder, edges, unreadable } in file.vertices {
        let mut vertex = Vertex {
            name,
            encoder: encoder.map(build_encoder),
            edges,
            unreadable,
            ..Vertex::default()
        };
        match work {
            Work::Source(_) if substitute.is_some() => {}
            Work::Source(source) => sources.add(&vertex.name, source, purpose, stop)?,
            Work::Function(settings) => {
                vertex.is_sink = settings.role.is_sink();
                vertex.step = Some(Box::new(Function::start(settings, stop)?) as Box<dyn Step>);
            }
            Work::Nothing => {}
        }
        graph.vertices.push(vertex);
    }
    let split = |config::Output { name, destination, encoder, on_reject }| {
        let heartbeat = encoder.config.heartbeat.as_ref().map(|heartbeat| heartbeat.interval);
        (
            SinkOutput { destination, name, lines: 0 },
            Output { encoder: build_encoder(encoder), on_reject, heartbeat, seen: Arc::default() },
        )
    };
    let (sink_outputs, outputs) = file.outputs.into_iter().map(split).unzip();
    let source = match (substitute, <[_; 1]>::try_from(sources.list)) {
        (Some(only), _) | (None, Ok([(_, only)])) => only,
        (None, Err(several)) => Box::new(Merged::new(several)),
    };
    let pipeline = Pipeline {
        source,
        graph,
        outputs,
        sink: match file.postgres {
            Some(settings) => Box::new(PostgresSink::new(settings)),
            None => {
                let kafka = kafka.map(KafkaSink::new);
                Box::new(Sinks { kafka, outputs: sink_outputs, print, avro_to_json })
            }
        },
        policy: file.policy,
        on_progress: Box::new(|_| {}),
    };
    Ok(Assembly { pipeline, servers: sources.listeners.open()?, controller: sources.controller })
}

/// The topics that a snapshot can refill, each with its tables. A script's topics are not among
/// them, since a script chooses a topic row by row.
fn tables_by_topic(
    file: &mut config::Pipeline,
    tables: &[Arc<Table>],
) -> HashMap<String, Vec<String>> {
    let mut found = HashMap::<_, Vec<_>>::new();
    if !file
        .database()
        .is_some_and(|(_, database)| database.options().snapshot != SnapshotMode::Never)
    {
        return found;
    }
    for encoder in
        file.encoders().filter(|it| it.takes_rows && it.is_for_kafka && it.script.is_none())
    {
        for table in tables {
            let topic = encoder.config.topics(std::slice::from_ref(table)).concat();
            found.entry(topic).or_default().push(table.to_string());
        }
    }
    found
}

struct Sources {
    list: Vec<(String, Box<dyn waybill_core::Source>)>,
    listeners: Listeners,
    controller: Option<Controller>,
    mirror: Option<Arc<dyn Mirror>>,
}

impl Sources {
    fn add(&mut self, name: &str, source: Source, purpose: Purpose, stop: &Stop) -> Result<()> {
        let decoder = |Decoding { notation, layout, encoding }| {
            Box::new(MessageDecoder::new(notation, Tables::new(name, layout, encoding)))
                as Box<dyn Decoder>
        };
        let source: Box<dyn waybill_core::Source> = match source {
            Source::Database(mut database, outbox) => {
                if let Some(mirror) = self.mirror.take() {
                    database = database.with_mirror(mirror);
                }
                match outbox {
                    Some(outbox) => {
                        Box::new(WithOutbox { source: database.source(), outbox: *outbox })
                    }
                    None => database.source(),
                }
            }
            Source::File(settings) => Box::new(FileSource::new(settings)),
            Source::Kafka { settings, decoding, .. } => {
                let is_controlled = matches!(settings.selection, Selection::Control);
                let (source, controller) = KafkaSource::new(*settings, decoding.map(decoder));
                self.controller = self.controller.take().or(is_controlled.then_some(controller));
                Box::new(source)
            }
            Source::Consistent(settings) => Box::new(ConsistentSource::new(*settings)),
            Source::Http(settings, decoding) => {
                Box::new(self.listeners.add(settings, decoding.map(decoder)))
            }
            Source::Generator(settings) => Box::new(Generator::new(settings)),
            Source::Function(settings) => Box::new(UserSource::start(
                settings,
                purpose.until_caught_up,
                purpose.dry_run,
                stop,
            )?),
        };
        self.list.push((name.into(), source));
        Ok(())
    }
}
