//! A pipeline with every setting checked, and nothing started.

use std::sync::Arc;
use std::time::Duration;

use waybill_core::{Diagnostic, Registry, Table};
use waybill_database::Database;
use waybill_decode::{Notation, RecordLayout};
use waybill_engine::{Condition, OnReject, Policy, Target};
use waybill_file::Decode;
use waybill_format::EncodingConfig;
use waybill_kafka::SinkSettings;
use waybill_kafka::order::ReaderSettings;
use waybill_mainframe::Encoding;
use waybill_script::{Script, SourceFormat};

/// What a file with no mistakes holds.
pub enum Loaded {
    Pipeline(Box<Pipeline>),
    /// A script that can only be a step of a pipeline, and why it cannot run by itself.
    Step(Diagnostic),
}

pub struct Pipeline {
    pub name: String,
    pub policy: Policy,
    /// The vertices in the engine's order, with the sources first.
    pub vertices: Vec<Vertex>,
    /// The sinks that are not user functions. There is at least one.
    pub outputs: Vec<Output>,
    /// All Kafka sinks are one producer, so that they share its transaction.
    pub kafka: Option<SinkSettings>,
    /// A PostgreSQL sink, which is then the only sink.
    pub postgres: Option<waybill_postgres::sink::SinkSettings>,
}

pub struct Vertex {
    pub name: String,
    pub work: Work,
    /// How row changes become messages, if they arrive at this vertex.
    pub encoder: Option<EncoderSpec>,
    pub edges: Vec<(Condition, Target)>,
    /// For a source that feeds a script, the script, which also gets the unreadable records.
    pub unreadable: Option<Target>,
}

/// What a vertex does besides encoding and routing.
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

/// Where an output's messages go. The order is from the best to the worst for dead letters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Kafka,
    Postgres,
    Log,
    /// Standard output, as JSON lines, in a dry run.
    RecordLines,
    Blackhole,
}

/// How records become messages.
pub struct EncoderSpec {
    pub config: EncodingConfig,
    /// The script that writes the messages, and the index of the source that feeds it.
    pub script: Option<(Script, usize)>,
    pub takes_rows: bool,
    pub is_for_kafka: bool,
    /// If `is_for_kafka`, the index of the output whose settings these are.
    pub output: usize,
}

impl EncoderSpec {
    /// The topics that the encoder will write to, as far as its settings and `tables` tell.
    pub fn topics(&self, tables: &[Arc<Table>]) -> Vec<String> {
        let named = match &self.script {
            Some((script, _)) => script.topics(),
            None => self.config.topics(if self.takes_rows { tables } else { &[] }),
        };
        let EncodingConfig { topic, heartbeat, transaction_topic, .. } = &self.config;
        let mut topics = if named.is_empty() { Vec::from_iter(topic.clone()) } else { named };
        topics.extend(heartbeat.iter().map(|it| it.topic.clone()).chain(transaction_topic.clone()));
        topics
    }
}

impl Pipeline {
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.vertices.iter().map_while(|vertex| {
            if let Work::Source(source) = &vertex.work { Some(source) } else { None }
        })
    }

    /// The pipeline's database, and its index among the sources.
    pub fn database(&self) -> Option<(usize, &Arc<dyn Database>)> {
        self.sources().enumerate().find_map(|(index, source)| {
            if let Source::Database(database, _) = source { Some((index, database)) } else { None }
        })
    }

    pub fn encoders(&mut self) -> impl Iterator<Item = &mut EncoderSpec> {
        let of_vertices = self.vertices.iter_mut().filter_map(|vertex| vertex.encoder.as_mut());
        of_vertices.chain(self.outputs.iter_mut().map(|output| &mut output.encoder))
    }

    /// The index of the output that gets the dead letters.
    pub fn dead_letter_output(&self) -> usize {
        (0..self.outputs.len())
            .min_by_key(|&index| self.outputs[index].destination)
            .unwrap_or_default()
    }
}

pub enum Source {
    Database(Arc<dyn Database>, Option<Box<waybill_format::OutboxTable>>),
    File(waybill_file::Settings),
    Kafka {
        settings: Box<waybill_kafka::source::Settings>,
        decoding: Option<Decoding>,
        /// The user did not name the consumer group, so no other consumer is in it.
        owns_group: bool,
    },
    /// A Kafka source with `consistent`.
    Consistent(Box<ConsistentSettings>),
    Http(waybill_http::Settings, Option<Decoding>),
    Generator(GeneratorSettings),
    Function(waybill_function::Settings),
}

impl Source {
    /// The source's kind, as the admin server shows it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Database(database, _) => database.kind(),
            Self::File(_) => "file",
            Self::Kafka { .. } | Self::Consistent(_) => "kafka",
            Self::Http(..) => "http",
            Self::Generator(_) => "generator",
            Self::Function(_) => "function",
        }
    }

    /// What `waybill reset` does to this source, for its prompt.
    pub fn effect_of_reset(&self) -> Option<&'static str> {
        Some(match self {
            Self::Database(..) => "changes not yet delivered are lost",
            Self::File(_) => "its file is delivered again from the start",
            Self::Kafka { .. } | Self::Consistent(_) => "its topics are read from `start` again",
            Self::Http(..) => "its idempotency keys are forgotten",
            Self::Generator(_) | Self::Function(_) => return None,
        })
    }

    /// Whether the source reads messages of `waybill.send`. A bad one becomes a dead letter,
    /// whatever `on_bad_record` says.
    pub fn has_messages(&self) -> bool {
        matches!(self, Self::Database(database, _) if !database.message_topics().is_empty())
    }

    /// The form of the source's row changes, or None if it gives plain messages.
    pub fn rows(&self) -> Option<SourceFormat> {
        match self {
            Self::Database(..) | Self::Consistent(_) => Some(SourceFormat::default()),
            Self::File(file) if file.decode != Decode::None => Some(SourceFormat {
                encoding: file.encoding,
                is_json: !matches!(file.decode, Decode::Records(_)),
            }),
            Self::Kafka { decoding, .. } | Self::Http(_, decoding) => {
                decoding.as_ref().map(|it| SourceFormat { encoding: it.encoding, is_json: true })
            }
            Self::File(_) | Self::Generator(_) | Self::Function(_) => None,
        }
    }
}

/// The settings of a source that reads another pipeline's transactions.
#[derive(Clone)]
pub struct ConsistentSettings {
    pub reader: ReaderSettings,
    pub registry: Option<Arc<dyn Registry>>,
    /// The name of the pipeline that reads.
    pub own_name: String,
}

/// How a source finds row changes in its messages.
pub struct Decoding {
    pub notation: Notation,
    pub layout: RecordLayout,
    pub encoding: Encoding,
}

/// The settings of the `generator` source.
pub struct GeneratorSettings {
    pub name: Arc<str>,
    /// The number of messages in each period.
    pub count: u64,
    pub period: Duration,
    /// The number of distinct keys.
    pub keys: u64,
    pub size: usize,
    pub value: Option<u64>,
    pub blob: Option<Vec<u8>>,
    /// How far an event time may lie in the past.
    pub jitter: Duration,
    /// The source ends after the first period's messages.
    pub until_caught_up: bool,
}
