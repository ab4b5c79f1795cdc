//! `waybill check`

use std::sync::Arc;

use waybill_core::{Problem, Stop, Table};
use waybill_engine::OnBadRecord;
use waybill_kafka::KafkaSink;

use super::FileArguments;
use crate::config::{Loaded, Pipeline, Purpose, Source, Writing};
use crate::inspection::inspect_for_check;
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
    report::show(&server_problems(&mut pipeline))?;
    terminal::say(&format!("ok: pipeline `{}` and its servers are ready", pipeline.name));
    if pipeline.kafka.is_some() {
        terminal::say(
            "not checked: the grants on topics that do not exist yet; and once the pipeline has run, that on its transactional id, since trying it would fence it",
        );
    }
    Ok(())
}

fn server_problems(pipeline: &mut Pipeline) -> Vec<Problem> {
    let (tables, mut problems) = match inspect_for_check(pipeline, &Stop::default()) {
        Ok(inspection) => (inspection.tables, inspection.problems),
        Err(error) => (Vec::new(), vec![*error.problem]),
    };
    let Some(settings) = pipeline.kafka.clone() else { return problems };
    let mut topics = Vec::new();
    for writing in pipeline.writings().filter(|writing| writing.is_for_kafka) {
        let named = match &writing.script {
            Some((script, _)) => script.topics(),
            None => writing.layout.topics(if writing.takes_rows { &tables } else { &[] }),
        };
        topics.extend(writing.layout.topic.clone().filter(|_| named.is_empty()));
        topics.extend(named);
        problems.extend(schema_problems(writing, &tables));
    }
    if pipeline.policy.on_bad_record == OnBadRecord::DeadLetter
        || pipeline.sources().any(Source::has_messages)
    {
        topics.push(pipeline.outlets[pipeline.rejects()].writing.layout.dead_letter_topic.clone());
    }
    topics.sort();
    topics.dedup();
    problems.extend(
        KafkaSink::new(settings).check(&topics).unwrap_or_else(|error| vec![*error.problem]),
    );
    problems
}

fn schema_problems(
    Writing { layout, script, takes_rows, .. }: &Writing,
    tables: &[Arc<Table>],
) -> Vec<Problem> {
    let Some(registry) = layout.registration.registry.as_ref().filter(|_| *takes_rows) else {
        return Vec::new();
    };
    let schemas = script
        .as_ref()
        .map_or_else(|| layout.schemas(tables), |(script, _)| script.schemas(&layout.registration));
    let mut problems = Vec::<Problem>::new();
    for error in
        schemas.iter().filter_map(|(subject, schema)| registry.check(subject, schema).err())
    {
        // It is about the registry, and would be said of every subject.
        if problems.last().is_some_and(|last| last.message == error.problem.message) {
            break;
        }
        problems.push(*error.problem);
    }
    problems
}
