//! `waybill tail`

use std::path::PathBuf;
use std::sync::Arc;

use waybill_core::{Diagnostic, Result, Stop};
use waybill_format::avro::AvroToJson;
use waybill_format::json::JsonBuffer;
use waybill_format::line::MessageView;
use waybill_kafka::order::{OrderedReader, OrderedRecord, ReaderSettings, Step, Upstream};
use waybill_kafka::{Client, Tail, TailRecord};
use waybill_schema_registry::Settings;

use crate::report::{self, Failure};
use crate::signals::stop_on_signal;
use crate::terminal::print;
use waybill_config as config;

const PRINT_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topics to show. With --transactions, the default is all of the pipeline's
    #[arg(required_unless_present = "transactions", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Show each source transaction whole, in commit order, across topics and partitions
    #[arg(long, requires = "pipeline")]
    transactions: bool,
    /// The name of the pipeline whose transactions are shown
    #[arg(long, value_name = "NAME", requires = "transactions", value_parser = super::name)]
    pipeline: Option<String>,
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
        pipeline,
        transactions: _,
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
    let avro_to_json = AvroToJson::new(
        registry.map(|settings| Arc::new(waybill_schema_registry::Client::new(settings)) as _),
    );
    let mut printer = Printer { avro_to_json, json, text: Vec::new() };
    let stop = stop_on_signal()?;
    if let Some(pipeline) = pipeline {
        let topics = topics.into_iter().collect();
        let settings = ReaderSettings {
            client,
            pipeline,
            topics,
            starts_at_end: !from_beginning,
            until_caught_up,
        };
        let upstream = Upstream::wait_for(&settings, &stop)?;
        report::show(&upstream.check_topics(&settings)?)?;
        let reader = OrderedReader::open(&settings, upstream, None, &stop)?;
        tracing::info!("reading the transactions of pipeline `{}`", settings.pipeline);
        return Ok(printer.transactions(reader, &stop)?);
    }
    let tail = Tail { client, topics, from_beginning, until_caught_up };
    let outcome = tail.run(&stop, |record| {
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
            let (partition, offset) = (Some(partition), Some(offset));
            printer.add(MessageView {
                topic,
                partition,
                offset,
                timestamp_millis,
                key,
                value,
                headers,
            })?;
        }
        if is_idle || printer.text.len() > PRINT_BYTES { printer.flush() } else { Ok(()) }
    });
    Ok(outcome.and(printer.flush())?)
}

struct Printer {
    avro_to_json: AvroToJson,
    json: bool,
    /// What has yet to be printed.
    text: Vec<u8>,
}

impl Printer {
    fn flush(&mut self) -> Result<()> {
        print(&std::mem::take(&mut self.text))
    }

    fn add(&mut self, record: MessageView<'_>) -> Result<()> {
        let [key, value] =
            self.avro_to_json.convert([record.key, record.value], &record.headers)?;
        let (key, value) = (key.as_deref().or(record.key), value.as_deref().or(record.value));
        let shown = MessageView { key, value, ..record };
        if self.json {
            shown.write_record_line(&mut self.text)
        } else {
            shown.write_block(&mut self.text)
        }
        Ok(())
    }

    /// Prints a transaction once it is whole, or in pieces if it is large.
    fn transactions(&mut self, mut reader: OrderedReader, stop: &Stop) -> Result<()> {
        let mut is_open = false;
        // The length of the text of whole transactions.
        let mut whole = 0;
        loop {
            match reader.step() {
                Step::Record(record) => {
                    self.add_to_transaction(&record, std::mem::replace(&mut is_open, true))?
                }
                Step::Boundary { is_catch_up } if std::mem::take(&mut is_open) => {
                    self.text.raw(match (self.json, is_catch_up) {
                        (true, false) => "]}\n",
                        (true, true) => "],\"catch_up\":true}\n",
                        (false, false) => "\n",
                        (false, true) => "(part of a catch-up: records may be gone)\n\n",
                    });
                    whole = self.text.len();
                }
                Step::Boundary { .. } => {}
                step @ (Step::Blocked | Step::Idle) => {
                    print(self.text.drain(..std::mem::take(&mut whole)).as_slice())?;
                    if stop.is_requested() || (matches!(step, Step::Idle) && reader.is_finished()) {
                        return Ok(());
                    }
                    reader.state_entries.clear();
                    reader.fetch()?;
                }
            }
            if self.text.len() > whole + PRINT_BYTES {
                whole = 0;
                self.flush()?;
            }
        }
    }

    fn add_to_transaction(&mut self, record: &OrderedRecord, is_open: bool) -> Result<()> {
        let id = record.transaction.as_deref();
        self.text.raw(&match (self.json, is_open) {
            (true, true) => ",".into(),
            (true, false) => format!(r#"{{"txn":{},"records":["#, serde_json::json!(id)),
            (false, true) => String::new(),
            (false, false) => match id {
                Some(id) => format!("transaction {}\n", id.escape_debug()),
                None => "no transaction\n".into(),
            },
        });
        for message in record.buffer.messages() {
            self.add(MessageView {
                topic: message.topic,
                partition: message.partition,
                offset: Some(record.offset),
                timestamp_millis: Some(message.timestamp_millis),
                key: message.key,
                value: message.value,
                headers: message.headers().collect(),
            })?;
        }
        self.text.pop_if(|newline| self.json && *newline == b'\n');
        Ok(())
    }
}
