//! The `waybill` command: its arguments, and what it writes to the terminal.

mod commands;

mod redact;
mod report;
mod signals;

mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    adopt, check, control, dead_letters, init, inspect, repair, reset, run, snapshot, sql, status,
    tail, verify,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Carries database changes and events into Kafka: each source transaction whole, and once.
#[derive(Parser)]
#[command(name = "waybill", version)]
#[command(after_help = "Exit status: 0 success, 1 a stop at run time, \
                  2 a mistake in the arguments or files.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How to write standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    #[arg(value_parser = ["text", "json"])]
    log_format: String,
}

#[derive(Subcommand)]
enum Command {
    /// Print a first pipeline, from a database's URL or a Debezium connector's file
    Init(init::Arguments),
    /// Run a pipeline until SIGINT or SIGTERM
    Run(run::Arguments),
    /// Report every problem in a pipeline's files, changing nothing
    Check(check::Arguments),
    /// Show a copybook's layout, and the first records of a data file
    Inspect(inspect::Arguments),
    /// Show the committed records of topics
    Tail(tail::Arguments),
    /// Show a pipeline's position and lag, and the state of its tables
    Status(status::Arguments),
    /// Compare the topics with the tables, and list what is missing, extra or different
    Verify(commands::FileArguments),
    /// Have a pipeline make its topics equal to their tables, sending only the differences
    Repair(repair::Arguments),
    /// Have a pipeline send one table again
    Snapshot(snapshot::Arguments),
    /// Write the first checkpoint from where a Debezium connector or another reader stopped
    Adopt(adopt::Arguments),
    /// List a pipeline's dead letters, or send them again
    DeadLetters(dead_letters::Arguments),
    /// Change what a running Kafka source reads
    Control(control::Arguments),
    /// Drop a pipeline's checkpoint, and any slot and publications, so that it starts over
    Reset(reset::Arguments),
    /// Print the definition of waybill.send, for a PostgreSQL migration
    Sql(sql::Arguments),
    /// Print the JSON Schema of the pipeline file
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    if let Some(status) = waybill_function::run_helper_if_asked() {
        return status;
    }
    let arguments = Arguments::parse();
    terminal::start_logging(arguments.log_format == "json");
    // A thread that died must not leave the others running: a crash is always safe to resume from.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        exit(1);
    }));
    let outcome = match arguments.command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Check(arguments) => check::check(&arguments),
        Command::Inspect(arguments) => inspect::inspect(&arguments),
        Command::Tail(arguments) => tail::tail(arguments),
        Command::Control(arguments) => control::control(&arguments),
        Command::Sql(arguments) => sql::sql(&arguments),
        Command::Init(arguments) => init::init(&arguments),
        Command::Status(arguments) => status::status(&arguments),
        Command::Verify(arguments) => verify::verify(&arguments),
        Command::Repair(arguments) => repair::repair(&arguments),
        Command::Snapshot(arguments) => snapshot::snapshot(&arguments),
        Command::Adopt(arguments) => adopt::adopt(&arguments),
        Command::DeadLetters(arguments) => dead_letters::dead_letters(&arguments),
        Command::Schema => {
            terminal::print(format!("{:#}\n", waybill_config::json_schema()).as_bytes())
                .map_err(Into::into)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "waybill", &mut script);
            terminal::print(&script).map_err(Into::into)
        }
        Command::Reset(arguments) => reset::reset(&arguments),
    };
    exit(outcome.map_or_else(report::Failure::report, |()| 0))
}

/// Ends the process without the C libraries' exit handlers. Those free OpenSSL's state, which a
/// thread that was left behind, such as a repair's, may still be using.
fn exit(status: u8) -> ! {
    signal_hook::low_level::exit(status.into())
}
