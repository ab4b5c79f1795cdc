//! The sources.

mod database;
pub(super) mod decoding;
pub mod file;
pub(super) mod generator;
pub(super) mod http;
pub(super) mod kafka;
pub(super) mod mysql;
mod outbox;
pub(super) mod postgres;

use waybill_file::Decode;
use waybill_script::Input;

pub use self::decoding::Decoding;
use super::outline::Part;
use super::reader::Reader;
use super::script::Fed;
use super::{Context, function};
use crate::database::Database;

pub const KINDS: [&str; 7] =
    ["postgres", "mysql", "kafka", "http", "file", "generator", "udsource"];

pub enum Source {
    Database(Database, Option<Box<waybill_format::OutboxTable>>),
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
    /// It makes dead letters whatever `on_bad_record` says.
    pub fn has_messages(&self) -> bool {
        matches!(self, Self::Database(Database::Postgres(settings), _) if !settings.message_topics.is_empty())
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
    fed: Fed<'_>,
) -> Option<Source> {
    let Part { kind, node, .. } = part;
    if context.overrides.instance.is_some() && matches!(kind.value, "postgres" | "mysql" | "file") {
        let error = kind.error(format!(
            "each replica would deliver all that the `{}` source gives",
            kind.value
        ));
        reader.problems.push(error.fix("leave `--instance` out"));
    }
    match kind.value {
        "postgres" => postgres::read(reader, &kind.place, node, context),
        "mysql" => mysql::read(reader, &kind.place, node, context),
        "file" => file::read(reader, &kind.place, node, fed, context.overrides).map(Source::File),
        "kafka" => kafka::read(reader, context, part, fed),
        "http" => http::read(reader, context, part, fed),
        "generator" => Some(Source::Generator(generator::read(reader, context, part))),
        _ => function::read(reader, context, part, false).map(Source::Function),
    }
}
