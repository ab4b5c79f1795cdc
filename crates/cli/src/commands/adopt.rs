//! `waybill adopt`

use waybill_core::Stop;
use waybill_runtime::{adopt, preflight};

use super::FileArguments;
use crate::report::{self, Failure};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Kafka Connect's offsets topic, or a file with its answer to GET /connectors/NAME/offsets
    /// [default: each topic with "offset" in its name]
    #[arg(long, value_name = "TOPIC|FILE")]
    offsets: Option<String>,
    /// The Debezium connector's name [default: the pipeline's]
    #[arg(long, value_name = "NAME")]
    connector: Option<String>,
}

pub fn adopt(arguments: &Arguments) -> Result<(), Failure> {
    let mut pipeline = arguments.file.load_for_admin()?;
    let stop = Stop::default();
    let endpoints = adopt::endpoints(&pipeline).map_err(report::mistake)?;
    report::show(&preflight::run(&mut pipeline, &stop)?.diagnostics)?;
    let hints = adopt::OffsetHints {
        place: arguments.offsets.as_deref(),
        connector: arguments.connector.as_deref(),
    };
    let start = adopt::adopt(&pipeline, endpoints, &hints, &stop)?;
    terminal::say(&format!(
        "ok: pipeline `{}` goes on from {start}, with no snapshot",
        pipeline.name
    ));
    Ok(())
}
