//! `waybill check`

use std::sync::Arc;

use waybill_core::{Diagnostic, Stop, Table};
use waybill_engine::OnBadRecord;
use waybill_kafka::KafkaSink;

use super::FileArguments;
use crate::config::{EncoderSpec, Loaded, Pipeline, Purpose, Source};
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
    report::show(&server_diagnostics(&mut pipeline))?;
    terminal::say(&format!("ok: pipeline `{}` and its servers are ready", pipeline.name));
    if pipeline.kafka.is_some() {
        terminal::say(
            "not checked: the grants on topics that do not exist yet; and once the pipeline has run, that on its transactional id, since trying it would fence it",
        );
    }
    Ok(())
}

fn server_diagnostics(pipeline: &mut Pipeline) -> Vec<Diagnostic> {
    let (tables, mut diagnostics) = match inspect_for_check(pipeline, &Stop::default()) {
        Ok(inspection) => (inspection.tables, inspection.diagnostics),
        Err(error) => (Vec::new(), vec![*error.diagnostic]),
    };
    let Some(settings) = pipeline.kafka.clone() else { return diagnostics };
    let mut topics = Vec::new();
    for encoder in pipeline.encoders().filter(|encoder| encoder.is_for_kafka) {
        let named = match &encoder.script {
            Some((script, _)) => script.topics(),
            None => encoder.config.topics(if encoder.takes_rows { &tables } else { &[] }),
        };
        topics.extend(encoder.config.topic.clone().filter(|_| named.is_empty()));
        topics.extend(named);
        diagnostics.extend(schema_diagnostics(encoder, &tables));
    }
    if pipeline.policy.on_bad_record == OnBadRecord::DeadLetter
        || pipeline.sources().any(Source::has_messages)
    {
        topics.push(pipeline.outputs[pipeline.rejects()].encoder.config.dead_letter_topic.clone());
    }
    topics.sort();
    topics.dedup();
    diagnostics.extend(
        KafkaSink::new(settings).check(&topics).unwrap_or_else(|error| vec![*error.diagnostic]),
    );
    diagnostics
}

fn schema_diagnostics(
    EncoderSpec { config, script, takes_rows, .. }: &EncoderSpec,
    tables: &[Arc<Table>],
) -> Vec<Diagnostic> {
    let Some(registry) = config.registration.registry.as_ref().filter(|_| *takes_rows) else {
        return Vec::new();
    };
    let schemas = script
        .as_ref()
        .map_or_else(|| config.schemas(tables), |(script, _)| script.schemas(&config.registration));
    let mut diagnostics = Vec::<Diagnostic>::new();
    for error in
        schemas.iter().filter_map(|(subject, schema)| registry.check(subject, schema).err())
    {
        // It is about the registry, and would be said of every subject.
        if diagnostics.last().is_some_and(|last| last.message == error.diagnostic.message) {
            break;
        }
        diagnostics.push(*error.diagnostic);
    }
    diagnostics
}
