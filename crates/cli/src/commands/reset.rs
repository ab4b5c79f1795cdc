//! `waybill reset`

use std::io::{self, IsTerminal};

use serde_json::value::RawValue;
use waybill_core::{Diagnostic, Error, Result, Stop};
use waybill_kafka::KafkaSink;
use waybill_kafka::source::KafkaSource;

use super::{FileArguments, stored};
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
    let pipeline = arguments.file.load_for_admin()?;
    let stop = Stop::default();
    let sink = pipeline.kafka.clone().map(KafkaSink::new);
    // Both servers must answer before either loses anything.
    let mut delete_checkpoint = sink.as_ref().map(KafkaSink::prepare_reset).transpose()?;
    // A checkpoint that cannot be read is a reason to reset, and must not prevent it.
    let checkpoint = pipeline
        .database()
        .and_then(|(index, _)| Some(stored::position(&pipeline, index, &stop).ok()??.1));
    if !arguments.yes {
        confirm(&pipeline, &owned_objects(&pipeline, checkpoint.as_deref(), &stop)?)?;
    }
    let (mut dropped, mut database) = (Vec::new(), None);
    let mut deleted_topic = None;
    let mut drop_checkpoint = || {
        if let Some(delete) = delete_checkpoint.take() {
            deleted_topic = delete()?;
        }
        Ok(())
    };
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
        Some(database) => {
            dropped.extend(database.reset(checkpoint.as_deref(), &stop, &mut drop_checkpoint)?)
        }
        None => drop_checkpoint()?,
    }
    dropped.extend(deleted_topic.map(|topic| format!("checkpoint topic `{topic}`")));
    dropped.iter().for_each(|object| terminal::say(&format!("dropped {object}")));
    terminal::say(&format!(
        "pipeline `{}` starts over at its next run; its data topics are untouched",
        pipeline.name
    ));
    Ok(())
}

fn owned_objects(
    pipeline: &Pipeline,
    checkpoint: Option<&RawValue>,
    stop: &Stop,
) -> Result<Vec<String>> {
    let mut objects = Vec::new();
    for source in pipeline.sources() {
        match source {
            Source::Database(database, _) => {
                objects.extend(database.owned_objects(checkpoint, stop)?)
            }
            Source::Kafka { settings, owns_group: true, .. } => {
                objects.push(format!("group `{}`", settings.group))
            }
            _ => {}
        }
    }
    objects.extend(
        pipeline.kafka.iter().map(|it| format!("checkpoint topic `{}`", it.checkpoint_topic())),
    );
    Ok(objects)
}

fn confirm(pipeline: &Pipeline, objects: &[String]) -> Result<(), Failure> {
    let name = &pipeline.name;
    let objects = if objects.is_empty() { "nothing".into() } else { objects.join(", ") };
    let losses =
        String::from_iter(pipeline.sources().filter_map(Source::loss).map(|it| format!("; {it}")));
    let warning = format!("resetting `{name}` drops {objects}{losses}");
    if !io::stdin().is_terminal() {
        _ = report::show(&[Diagnostic::error(warning).fix("to go ahead, add --yes")]);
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
