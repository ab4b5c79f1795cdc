//! `waybill reset`

use std::io::{self, IsTerminal};

use waybill_core::{Error, Problem, Stop};
use waybill_kafka::KafkaSink;
use waybill_kafka::source::KafkaSource;

use super::FileArguments;
use crate::config::{Pipeline, Source};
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
    let pipeline = arguments.file.load_for_upkeep()?;
    if !arguments.yes {
        confirm(&pipeline)?;
    }
    let sink = pipeline.kafka.clone().map(KafkaSink::new);
    // Both servers must answer before either loses anything.
    let delete_checkpoint = sink.as_ref().map(KafkaSink::prepare_reset).transpose()?;
    let drop_checkpoint = || {
        let deleted = delete_checkpoint.map_or(Ok(None), |delete| delete())?;
        Ok(deleted.map(|topic| format!("checkpoint topic `{topic}`")))
    };
    let (mut dropped, mut database) = (Vec::new(), None);
    for source in pipeline.sources() {
        match source {
            Source::Database(found, _) => database = Some(found),
            Source::Kafka { settings, owns_group: true, .. } => dropped.extend(
                KafkaSource::reset(settings)?.then(|| format!("group `{}`", settings.group)),
            ),
            Source::Kafka { settings, .. } => terminal::say(&format!(
                "group `{}` keeps its offsets, as others may use it; `start` overrides them",
                settings.group
            )),
            _ => {}
        }
    }
    match database {
        Some(database) => dropped.extend(database.reset(&Stop::default(), drop_checkpoint)?),
        None => dropped.extend(drop_checkpoint()?),
    }
    dropped.iter().for_each(|object| terminal::say(&format!("dropped {object}")));
    terminal::say(&format!(
        "pipeline `{}` starts over at its next run; its data topics are untouched",
        pipeline.name
    ));
    Ok(())
}

fn confirm(pipeline: &Pipeline) -> Result<(), Failure> {
    let name = &pipeline.name;
    let warning = format!(
        "resetting `{name}` drops {}",
        Vec::from_iter(pipeline.sources().map(Source::loss)).join("; and ")
    );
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
