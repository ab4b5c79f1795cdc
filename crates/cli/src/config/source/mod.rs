//! The sources.

mod database;
pub(super) mod decoding;
pub mod file;
mod generator;
mod http;
mod kafka;
mod mysql;
mod outbox;
mod postgres;

use std::sync::Arc;

use waybill_file::Decode;
use waybill_script::Input;

pub use self::decoding::Decoding;
use super::raw_graph::Part;
use super::reader::Reader;
use super::script::DownstreamScript;
use super::{Context, client, function};
use waybill_database::Database;

/// A kind of source, as a pipeline file has it.
pub(super) struct Kind {
    pub name: &'static str,
    /// For the JSON Schema, where none means any.
    pub keys: &'static [&'static [&'static str]],
    /// Replicas can share its work.
    is_shared: bool,
    read: fn(&mut Reader<'_>, &Context<'_>, &Part, DownstreamScript<'_>) -> Option<Source>,
}

pub(super) const KINDS: [Kind; 7] = [
    Kind { name: "postgres", keys: &[&postgres::KEYS], is_shared: false, read: postgres::read },
    Kind { name: "mysql", keys: &[&mysql::KEYS], is_shared: false, read: mysql::read },
    Kind {
        name: "kafka",
        keys: &[&kafka::KEYS, &decoding::KEYS, &client::KEYS],
        is_shared: true,
        read: kafka::read,
    },
    Kind { name: "http", keys: &[&http::KEYS, &decoding::KEYS], is_shared: true, read: http::read },
    Kind {
        name: "file",
        keys: &[&file::KEYS],
        is_shared: false,
        read: |reader, context, Part { kind, node, .. }, downstream| {
            file::read(reader, &kind.span, node, downstream, context.overrides).map(Source::File)
        },
    },
    Kind {
        name: "generator",
        keys: &[&generator::KEYS],
        is_shared: true,
        read: |reader, context, part, _| {
            Some(Source::Generator(generator::read(reader, context, part)))
        },
    },
    FUNCTION,
];

const FUNCTION: Kind = Kind {
    name: "udsource",
    keys: &[],
    is_shared: true,
    read: |reader, context, part, _| {
        function::read(reader, context, part, false).map(Source::Function)
    },
};

pub enum Source {
    Database(Arc<dyn Database>, Option<Box<waybill_format::OutboxTable>>),
    File(waybill_file::Settings),
    Kafka {
        settings: Box<waybill_kafka::source::Settings>,
        decoding: Option<Decoding>,
        /// The user did not name its group, so nothing else is in it.
        owns_group: bool,
    },
    Http(waybill_http::Settings, Option<Decoding>),
    Generator(crate::generator::Settings),
    Function(waybill_function::Settings),
}

impl Source {
    /// As the admin server shows it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Database(database, _) => database.kind(),
            Self::File(_) => "file",
            Self::Kafka { .. } => "kafka",
            Self::Http(..) => "http",
            Self::Generator(_) => "generator",
            Self::Function(_) => "function",
        }
    }

    /// What follows from `waybill reset`.
    pub fn loss(&self) -> Option<&'static str> {
        Some(match self {
            Self::Database(..) => "changes not yet delivered are lost",
            Self::File(_) => "its file is delivered again from the start",
            Self::Kafka { .. } => "its topics are read from `start` again",
            Self::Http(..) => "its idempotency keys are forgotten",
            Self::Generator(_) | Self::Function(_) => return None,
        })
    }

    /// It makes dead letters whatever `on_bad_record` says.
    pub fn has_messages(&self) -> bool {
        matches!(self, Self::Database(database, _) if database.reads_messages())
    }

    /// What its row changes are like, if it gives any.
    pub fn rows(&self) -> Option<Input> {
        match self {
            Self::Database(..) => Some(Input::default()),
            Self::File(file) if file.decode != Decode::None => Some(Input {
                encoding: file.encoding,
                is_json: !matches!(file.decode, Decode::Records(_)),
            }),
            Self::Kafka { decoding, .. } | Self::Http(_, decoding) => {
                decoding.as_ref().map(|it| Input { encoding: it.encoding, is_json: true })
            }
            Self::File(_) | Self::Generator(_) | Self::Function(_) => None,
        }
    }
}

pub(super) fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    downstream: DownstreamScript<'_>,
) -> Option<Source> {
    // Every function's part goes by one name, whatever key the file used.
    let kind = KINDS.iter().find(|kind| kind.name == part.kind.value).unwrap_or(&FUNCTION);
    if context.overrides.instance.is_some() && !kind.is_shared {
        let fault = format!("each replica would deliver all that the `{}` source gives", kind.name);
        reader.diagnostics.push(part.kind.error(fault).fix("leave `--instance` out"));
    }
    (kind.read)(reader, context, part, downstream)
}
