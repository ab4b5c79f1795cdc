//! `waybill reset`

use std::io::{self, IsTerminal};

use waybill_core::{Error, Problem, Stop};
use waybill_kafka::KafkaSink;

use super::FileArguments;
use crate::config::{Destination, Source};
use crate::report::{self, Failure};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

pub fn reset(arguments: &Arguments) -> Result<(), Failure> {
    let pipeline = arguments.file.load(true)?;
    if !arguments.yes {
        confirm(&pipeline.name, &pipeline.source)?;
    }
    let sink = match pipeline.destination {
        Destination::Kafka(settings) => Some(KafkaSink::new(settings)),
        Destination::Log | Destination::Blackhole => None,
    };
    // Both servers must answer before either loses anything.
    let delete_checkpoint = sink.as_ref().map(KafkaSink::prepare_reset).transpose()?;
    let drop_checkpoint = || {
        let deleted = delete_checkpoint.map_or(Ok(None), |delete| delete())?;
        Ok(deleted.map(|topic| format!("checkpoint topic `{topic}`")))
    };
    let dropped = match &pipeline.source {
        Source::Postgres(settings) => {
            waybill_postgres::reset(settings, &Stop::default(), drop_checkpoint)?
        }
        Source::File(_) => Vec::from_iter(drop_checkpoint()?),
    };
    dropped.iter().for_each(|object| terminal::say(&format!("dropped {object}")));
    terminal::say(&format!(
        "pipeline `{}` starts over at its next run; its data topics are untouched",
        pipeline.name
    ));
    Ok(())
}

fn confirm(name: &str, source: &Source) -> Result<(), Failure> {
    let loss = match source {
        Source::Postgres(_) => {
            "its slot, its publications and its checkpoint, and changes not yet delivered are lost"
        }
        Source::File(_) => "its checkpoint, so its file is delivered again from the start",
    };
    let warning = format!("resetting `{name}` drops {loss}");
    if !io::stdin().is_terminal() {
        _ = report::show(&[Problem::error(warning).fix("to go ahead, add --yes")]);
        return Err(Failure::Mistakes);
    }
    terminal::say(&format!("{warning}.\nType the pipeline's name to go ahead:"));
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    if answer.trim() == name {
        Ok(())
    } else {
        Err(Error::stop("that is not its name; nothing was changed").into())
    }
}
