//! `waybill check`

use waybill_core::{Problem, Stop};
use waybill_engine::OnBadRecord;
use waybill_kafka::KafkaSink;
use waybill_script::Script;

use super::{FileArguments, inspect};
use crate::config::{Destination, Loaded, Pipeline};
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
    let mut pipeline = match arguments.file.load_any(true)? {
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
    report::show(&server_problems(&mut pipeline))?;
    terminal::say(&format!("ok: pipeline `{}` and its servers are ready", pipeline.name));
    if matches!(pipeline.destination, Destination::Kafka(_)) {
        terminal::say(
            "not checked: the right to write to Kafka, since trying it would fence a running pipeline",
        );
    }
    Ok(())
}

fn server_problems(pipeline: &mut Pipeline) -> Vec<Problem> {
    let (tables, mut problems) = match inspect(pipeline, &Stop::default()) {
        Ok(inspection) => (inspection.tables, inspection.problems),
        Err(error) => (Vec::new(), vec![*error.problem]),
    };
    if let Destination::Kafka(settings) = &pipeline.destination {
        let mut topics = pipeline
            .script
            .as_ref()
            .map_or_else(|| pipeline.layout.topics(&tables), Script::topics);
        topics.extend(pipeline.layout.topic.clone().filter(|_| topics.is_empty()));
        if pipeline.policy.on_bad_record == OnBadRecord::DeadLetter {
            topics.push(pipeline.layout.dead_letter_topic.clone());
        }
        problems.extend(
            KafkaSink::new(settings.clone())
                .check(&topics)
                .unwrap_or_else(|error| vec![*error.problem]),
        );
    }
    problems
}
