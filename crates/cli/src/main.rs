//! The `waybill` command: files in, wiring, and terminal output.

mod admin;
mod assembly;
mod commands;
mod config;
mod generator;
mod inspection;
mod outbox_source;
mod report;
mod signals;
mod sinks;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{check, control, reset, run, sql, tail};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Carries database changes and events into Kafka: each source transaction whole, and once.
#[derive(Parser)]
#[command(name = "waybill", version)]
#[command(
    after_help = "Exit status: 0 success, 1 a stop at run time, 2 a mistake in the arguments or files."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a pipeline until SIGINT or SIGTERM
    Run(run::Arguments),
    /// Report every problem in a pipeline's files, changing nothing
    Check(check::Arguments),
    /// Show the committed records of topics
    Tail(tail::Arguments),
    /// Change what a running Kafka source reads
    Control(control::Arguments),
    /// Drop a pipeline's slot, publications and checkpoint, so that it starts over
    Reset(reset::Arguments),
    /// Print the definition of waybill.send, for a PostgreSQL migration
    Sql(sql::Arguments),
}

fn main() -> ExitCode {
    if let Some(status) = waybill_function::run_helper_if_asked() {
        return status;
    }
    let arguments = Arguments::parse();
    terminal::start_logging();
    // A thread that died must not leave the others running: a crash is always safe to resume from.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        std::process::exit(1);
    }));
    let outcome = match arguments.command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Check(arguments) => check::check(&arguments),
        Command::Tail(arguments) => tail::tail(arguments),
        Command::Control(arguments) => control::control(&arguments),
        Command::Sql(arguments) => sql::sql(&arguments),
        Command::Reset(arguments) => reset::reset(&arguments),
    };
    outcome.map_or_else(report::Failure::report, |()| ExitCode::SUCCESS)
}
