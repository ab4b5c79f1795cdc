//! `waybill run`

use std::sync::Arc;

use waybill_config::{Address, Purpose};
use waybill_core::ReadProgress;
use waybill_engine::Metrics;
use waybill_runtime::assembly::{Assembly, assemble};
use waybill_runtime::{admin, preflight};

use super::FileArguments;
use crate::report::{self, Failure};
use crate::signals::stop_on_signal;
use crate::terminal::{ProgressDisplay, print};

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
    #[arg(long, value_name = "ADDRESS", value_parser = admin::parse_address)]
    admin: Option<Address>,
    /// Have /healthz fail after this long without progress
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = waybill_config::parse_duration)]
    unhealthy_after: std::time::Duration,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let purpose = Purpose {
        until_caught_up: arguments.until_caught_up,
        dry_run: arguments.dry_run,
        ..Purpose::default()
    };
    let mut file = arguments.file.load(purpose)?;
    if let Some(address) = &arguments.admin {
        admin::check_address(address).map_err(report::mistake)?;
    }
    let stop = stop_on_signal()?;
    let state = Arc::new(admin::State::new(&file.name, arguments.unhealthy_after));
    let _admin =
        arguments.admin.as_ref().map(|address| admin::serve(address, &state)).transpose()?;
    if arguments.admin.is_some()
        && let Some((_, database)) = file.database()
    {
        state.clone().watch(database.clone(), stop.clone());
    }
    let findings = preflight::run_with_retries(&mut file, &state.metrics.health, &stop)?;
    report::show(&findings.diagnostics)?;
    if file.database().is_some() {
        tracing::info!("pipeline `{}` captures {} table(s)", file.name, findings.tables.len());
    }
    let diagram = admin::Diagram::of(&file);
    let on_progress = {
        let state = state.clone();
        let mut display = ProgressDisplay::default();
        Box::new(move |progress: &ReadProgress| {
            display.show(progress);
            state.note_progress(progress);
        })
    };
    let Assembly { pipeline, servers: _servers, controller } =
        assemble(file, &findings.tables, purpose, print, on_progress, &stop)?;
    if controller.is_some() && arguments.admin.is_none() {
        tracing::warn!("no control message can reach the source without --admin");
    }
    _ = state.controller.set(controller);
    _ = state.diagram.set(diagram.with_counters(&pipeline));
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
