//! `waybill run`

use waybill_core::{Encoder, Sink};
use waybill_engine::{Metrics, Pipeline, Retries};
use waybill_file::{Decode, FileSource};
use waybill_format::RecordEncoder;
use waybill_kafka::KafkaSink;
use waybill_postgres::PostgresSource;
use waybill_script::{Input, ScriptEncoder};

use super::{FileArguments, inspect};
use crate::config::{Destination, Source};
use crate::local_sink::LocalSink;
use crate::report::{self, Failure};
use crate::signals::stop_on_signal;
use crate::terminal::ProgressDisplay;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Deliver what the source holds now, then exit
    #[arg(long)]
    until_caught_up: bool,
    /// Print the records as JSON lines instead of sending them; needs no broker, and leaves
    /// nothing behind in the database
    #[arg(long)]
    dry_run: bool,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut file = arguments.file.load(!arguments.dry_run)?;
    match &mut file.source {
        Source::Postgres(settings) => {
            (settings.until_caught_up, settings.dry_run) =
                (arguments.until_caught_up, arguments.dry_run)
        }
        Source::File(settings) => settings.until_caught_up = arguments.until_caught_up,
    }
    let stop = stop_on_signal()?;

    let mut retries = Retries::default();
    let inspection = loop {
        match inspect(&mut file, &stop) {
            Ok(inspection) => break inspection,
            Err(error) => retries.pause_after(error, &stop)?,
        }
    };
    report::show(&inspection.problems)?;
    let tables = &inspection.tables;
    let (source, input): (Box<dyn waybill_core::Source>, _) = match file.source {
        Source::Postgres(settings) => {
            tracing::info!("pipeline `{}` captures {} table(s)", file.name, tables.len());
            (Box::new(PostgresSource::new(*settings)), Input::default())
        }
        Source::File(settings) => {
            let input = Input {
                encoding: settings.encoding,
                is_json: !matches!(settings.decode, Decode::Records(_)),
            };
            (Box::new(FileSource::new(settings)), input)
        }
    };
    let plain = RecordEncoder::new(file.layout, tables);
    let encoder: Box<dyn Encoder> = match file.script {
        Some(script) => Box::new(ScriptEncoder::new(script, input, plain, tables)),
        None => Box::new(plain),
    };

    let sink: Box<dyn Sink> = match file.destination {
        _ if arguments.dry_run => Box::new(LocalSink::RecordLines),
        Destination::Kafka(settings) => Box::new(KafkaSink::new(settings)),
        Destination::Log => Box::new(LocalSink::Log { lines: 0 }),
        Destination::Blackhole => Box::new(LocalSink::Blackhole),
    };
    let mut display = ProgressDisplay::default();
    let pipeline = Pipeline {
        source,
        steps: Vec::new(),
        encoder,
        sink,
        policy: file.policy,
        on_progress: Box::new(move |progress| display.show(progress)),
    };
    let metrics = Metrics::default();
    let outcome = pipeline.run(&stop, &metrics);
    tracing::info!("{}", summary(&metrics));
    Ok(outcome?)
}

fn summary(metrics: &Metrics) -> String {
    let mut summary = format!(
        "delivered {} records in {} commits",
        metrics.messages.get(),
        metrics.commits.get()
    );
    for (counter, name) in [
        (&metrics.dead_letters, "dead letters"),
        (&metrics.skipped, "skipped"),
        (&metrics.truncates, "truncates"),
        (&metrics.split_transactions, "split transactions"),
        (&metrics.recoveries, "recoveries"),
    ] {
        if counter.get() > 0 {
            summary += &format!("; {name}: {}", counter.get());
        }
    }
    summary
}
