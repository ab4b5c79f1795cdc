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
    /// Serve the status page, /healthz, /readyz, /metrics, /status and POST /control here.
    /// A bare port is on loopback; any other address needs a
    /// token in WAYBILL_ADMIN_TOKEN
    #[arg(long, value_name = "ADDRESS", value_parser = admin::address)]
    admin: Option<Address>,
    /// Have /healthz fail after this long without progress
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = crate::config::parse_duration)]
    unhealthy_after: std::time::Duration,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let purpose = Purpose {
        until_caught_up: arguments.until_caught_up,
        dry_run: arguments.dry_run,
        ..Purpose::default()
    };
    let mut file = arguments.file.load(purpose)?;
    if let Some(objection) = arguments.admin.as_ref().and_then(admin::objection) {
        return Err(report::mistake(objection));
    }
    let stop = stop_on_signal()?;
    let state = Arc::new(admin::State::new(&file.name, arguments.unhealthy_after));
    let _admin =
        arguments.admin.as_ref().map(|address| admin::serve(address, &state)).transpose()?;
    if let Some((_, database)) = file.database().filter(|_| arguments.admin.is_some()) {
        state.clone().watch(database.clone(), stop.clone());
    }
    let mut retries = Retries::default();
    let inspection = loop {
        match inspect(&mut file, &stop) {
            Ok(inspection) => break inspection,
            Err(error) => {
                state.metrics.health.failed(&error);
                retries.pause_after(error, &stop)?;
            }
        }
    };
    report::show(&inspection.diagnostics)?;
    if file.database().is_some() {
        tracing::info!("pipeline `{}` captures {} table(s)", file.name, inspection.tables.len());
    }
    let diagram = admin::Diagram::of(&file);
    let Assembly { pipeline, servers: _servers, controller } =
        assemble(file, &inspection.tables, purpose, state.clone(), &stop)?;
    if controller.is_some() && arguments.admin.is_none() {
        tracing::warn!("no control message can reach the source without --admin");
    }
    _ = state.controller.set(controller);
    _ = state.diagram.set(diagram.counting(&pipeline));
    let outcome = pipeline.run(&stop, &state.metrics);
    tracing::info!("{}", summary(&state.metrics));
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
