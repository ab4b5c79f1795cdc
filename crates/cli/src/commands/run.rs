//! `waybill run`

use std::sync::Arc;

use waybill_engine::{Metrics, Retries};

use super::FileArguments;
use crate::admin;
use crate::assembly::{Assembly, assemble};
use crate::config::{Address, Purpose};
use crate::inspection::inspect;
use crate::report::{self, Failure};
use crate::signals::stop_on_signal;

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
    /// Serve /healthz and POST /control here. A bare port is on loopback; any other address needs a
    /// token in WAYBILL_ADMIN_TOKEN
    #[arg(long, value_name = "ADDRESS", value_parser = admin::address)]
    admin: Option<Address>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let purpose = Purpose {
        until_caught_up: arguments.until_caught_up,
        dry_run: arguments.dry_run,
        is_upkeep: false,
    };
    let mut file = arguments.file.load(purpose)?;
    if let Some(objection) = arguments.admin.as_ref().and_then(admin::objection) {
        return Err(report::mistake(objection));
    }
    let stop = stop_on_signal()?;
    let state = Arc::<admin::State>::default();
    let _admin =
        arguments.admin.as_ref().map(|address| admin::serve(address, &state)).transpose()?;
    let mut retries = Retries::default();
    let inspection = loop {
        match inspect(&mut file, &stop) {
            Ok(inspection) => break inspection,
            Err(error) => retries.pause_after(error, &stop)?,
        }
    };
    report::show(&inspection.problems)?;
    if file.sources().any(|source| matches!(source, crate::config::Source::Database(..))) {
        tracing::info!("pipeline `{}` captures {} table(s)", file.name, inspection.tables.len());
    }
    let Assembly { pipeline, servers: _servers, controller } =
        assemble(file, &inspection.tables, purpose, &stop)?;
    if controller.is_some() && arguments.admin.is_none() {
        tracing::warn!("no control message can reach the source without --admin");
    }
    _ = state.controller.set(controller);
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
