//! The sources.

mod database;
mod decoding;
pub mod file;
mod generator;
mod http;
mod kafka;
mod mysql;
mod outbox;
mod password;
mod postgres;

pub use self::database::parse_url;
pub use self::password::PasswordSource;
use crate::context::Context;
use crate::function;
use crate::key::{Key, key, keys};
use crate::pipeline::Source;
use crate::raw_graph::Part;
use crate::reader::{Reader, Section};
use crate::script::DownstreamScript;
use crate::types::{Object, OpenObject};

keys! {
    pub KINDS: "Kinds of source", "pipeline.md";
    /// The changes of a PostgreSQL database.
    POSTGRES: Key<Section> = key("postgres", &Object(&postgres::KEYS));
    /// The changes of a MySQL or MariaDB server.
    MYSQL: Key<Section> = key("mysql", &Object(&mysql::KEYS));
    /// The records of Kafka topics.
    KAFKA: Key<Section> = key("kafka", &Object(&kafka::KEYS));
    /// The bodies of HTTP requests.
    HTTP: Key<Section> = key("http", &Object(&http::KEYS));
    /// The lines or the binary records of a file.
    FILE: Key<Section> = key("file", &Object(&file::KEYS));
    /// Made-up messages at a steady rate, for trying a pipeline.
    GENERATOR: Key<Section> = key("generator", &Object(&generator::KEYS));
    /// The messages of a user function.
    UDSOURCE: Key<Section> = key("udsource", &OpenObject(&function::KINDS));
}

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    downstream: DownstreamScript<'_>,
) -> Option<Source> {
    let kind = part.kind.value;
    let can_be_shared =
        part.is_function() || [KAFKA.name(), HTTP.name(), GENERATOR.name()].contains(&kind);
    if context.overrides.instance.is_some() && !can_be_shared {
        let message = format!("each replica would deliver all that the `{kind}` source gives");
        reader.report(part.kind.error(message).fix("leave `--instance` out"));
    }
    match kind {
        "postgres" => postgres::read(reader, context, part),
        "mysql" => mysql::read(reader, context, part),
        "kafka" => kafka::read(reader, context, part, downstream),
        "http" => http::read(reader, context, part, downstream),
        "file" => file::read(reader, &part.kind.span, &part.node, downstream, context.overrides)
            .map(Source::File),
        "generator" => Some(Source::Generator(generator::read(reader, context, part))),
        _ => function::read(reader, context, part, false).map(Source::Function),
    }
}
