//! `waybill check`

use std::collections::HashSet;

use waybill_config::{Loaded, Purpose};
use waybill_core::Diagnostic;
use waybill_runtime::check::server_diagnostics;

use super::FileArguments;
use crate::report::{self, Failure};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Also check the servers: settings, grants, tables and topics
    #[arg(long)]
    connect: bool,
}

pub fn check(arguments: &Arguments) -> Result<(), Failure> {
    let mut pipeline =
        match arguments.file.load_any(Purpose { is_check: true, ..Purpose::default() })? {
            Loaded::Pipeline(pipeline) => *pipeline,
            Loaded::Step(reason) if arguments.connect => return report::show(&[reason]),
            Loaded::Step(reason) => {
                terminal::say(&format!("ok: the script has no mistakes; but {reason}"));
                return Ok(());
            }
        };
    if !arguments.connect {
        terminal::say(&format!(
            "ok: pipeline `{}` has no mistakes; --connect checks the servers too",
            pipeline.name
        ));
        return Ok(());
    }
    let diagnostics = server_diagnostics(&mut pipeline);
    let shown = report::show(&diagnostics);
    print_statements(&diagnostics)?;
    shown?;
    terminal::say(&format!("ok: pipeline `{}` and its servers are ready", pipeline.name));
    if pipeline.kafka.is_some() {
        terminal::say(
            "not checked: Kafka's grants on topics that do not exist yet, and the grant on the \
             transactional id of a pipeline that may be running",
        );
    }
    Ok(())
}

/// Prints the statements that mend the problems, once each and in order, so that standard output can
/// be handed to the database's administrator.
fn print_statements(diagnostics: &[Diagnostic]) -> Result<(), Failure> {
    let mut seen = HashSet::new();
    let statements = diagnostics.iter().filter_map(|diagnostic| diagnostic.sql.as_ref());
    let script =
        String::from_iter(statements.filter(|&sql| seen.insert(sql)).map(|sql| format!("{sql}\n")));
    if !script.is_empty() {
        terminal::say("have the database's administrator run this, on the primary:");
        terminal::print(script.as_bytes())?;
    }
    Ok(())
}
