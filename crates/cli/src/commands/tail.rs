//! `waybill tail`

use std::path::PathBuf;
use std::sync::Arc;

use waybill_core::Diagnostic;
use waybill_format::avro::AvroToJson;
use waybill_format::line::MessageView;
use waybill_kafka::{Client, Tail, TailRecord};
use waybill_schema_registry::Settings;

use crate::report::{self, Failure};
use crate::signals::stop_on_signal;
use crate::terminal::print;
use waybill_config as config;

const PRINT_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// The cluster to read from
    #[arg(long, required = true, value_name = "HOST:PORT,…", value_delimiter = ',')]
    #[arg(value_parser = super::broker)]
    brokers: Vec<String>,
    /// A .properties file of Kafka client settings
    #[arg(long, value_name = "FILE")]
    client: Option<PathBuf>,
    /// Show Avro as JSON, with the schemas of this registry. Schema headers need none
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Start at the oldest record, not after the newest
    #[arg(long)]
    from_beginning: bool,
    /// Exit after the records that are committed now
    #[arg(long)]
    until_caught_up: bool,
}

pub fn tail(arguments: Arguments) -> Result<(), Failure> {
    let Arguments {
        topics,
        brokers,
        client,
        schema_registry,
        json,
        from_beginning,
        until_caught_up,
    } = arguments;
    let mut diagnostics = Vec::new();
    let mut client =
        client.map_or_else(Client::default, |path| config::load_client(&path, &mut diagnostics));
    report::show(&diagnostics).map_err(|_| Failure::Mistakes)?;
    client.set_brokers(&brokers);

    let unusable = || {
        report::mistake(Diagnostic::error(
            "--schema-registry takes a URL that starts with http:// or https://",
        ))
    };
    let registry =
        schema_registry.map(|url| Settings::new(&url).ok_or_else(unusable)).transpose()?;
    let mut avro_to_json = AvroToJson::new(
        registry.map(|settings| Arc::new(waybill_schema_registry::Client::new(settings)) as _),
    );
    let mut text = Vec::new();
    let tail = Tail { client, topics, from_beginning, until_caught_up };
    let outcome = tail.run(&stop_on_signal()?, |record| {
        let is_idle = record.is_none();
        if let Some(TailRecord {
            topic,
            partition,
            offset,
            timestamp_millis,
            key,
            value,
            headers,
        }) = record
        {
            let [shown_key, shown_value] = avro_to_json.convert([key, value], &headers)?;
            let (key, value) = (shown_key.as_deref().or(key), shown_value.as_deref().or(value));
            let shown = MessageView {
                topic,
                partition: Some(partition),
                offset: Some(offset),
                timestamp_millis,
                key,
                value,
                headers,
            };
            if json { shown.write_record_line(&mut text) } else { shown.write_block(&mut text) }
        }
        if is_idle || text.len() > PRINT_BYTES { print(&std::mem::take(&mut text)) } else { Ok(()) }
    });
    Ok(outcome.and(print(&text))?)
}
