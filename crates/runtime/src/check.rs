//! The checks of `waybill check --connect`: the preflight, and then the registry and Kafka.

use std::collections::BTreeSet;
use std::sync::Arc;

use waybill_config::{EncoderSpec, Pipeline, Source};
use waybill_core::{Diagnostic, Stop, Table};
use waybill_database::tables::TableName;
use waybill_engine::OnBadRecord;
use waybill_kafka::KafkaSink;

use crate::mirror::MirroredOutput;
use crate::{compaction, preflight};

/// Every problem that the servers show. It changes nothing.
pub fn server_diagnostics(pipeline: &mut Pipeline) -> Vec<Diagnostic> {
    let (tables, mut diagnostics) = match preflight::run_for_check(pipeline, &Stop::default()) {
        Ok(findings) => (findings.tables, findings.diagnostics),
        Err(error) => (Vec::new(), vec![*error.diagnostic]),
    };
    compaction::connect(pipeline, &tables);
    if let Some(target) = &pipeline.postgres {
        let found = target.check(&Stop::default());
        diagnostics.extend(found.unwrap_or_else(|error| vec![*error.diagnostic]));
    }
    let Some(settings) = pipeline.kafka.clone() else { return diagnostics };
    let mut topics = Vec::new();
    for encoder in pipeline.encoders().filter(|encoder| encoder.is_for_kafka) {
        topics.extend(encoder.topics(&tables).into_iter().map(|name| (name, encoder.output)));
        diagnostics.extend(schema_diagnostics(encoder, &tables));
    }
    if pipeline.policy.on_bad_record == OnBadRecord::DeadLetter
        || pipeline.sources().any(Source::has_messages)
    {
        let output = pipeline.dead_letter_output();
        topics.push((pipeline.outputs[output].encoder.config.dead_letter_topic.clone(), output));
    }
    topics.sort();
    topics.dedup();
    let sink = KafkaSink::new(settings);
    let mut repaired = BTreeSet::new();
    for output in MirroredOutput::all(pipeline, &tables).iter().filter(|it| it.index.is_ok()) {
        let mirrored = tables.iter().filter(|table| output.mirrors(&TableName::of(table)));
        repaired.extend(mirrored.flat_map(|table| output.topics_of(table)));
    }
    diagnostics.extend(sink.check_readable(&repaired));
    diagnostics.extend(sink.check(&topics).unwrap_or_else(|error| vec![*error.diagnostic]));
    diagnostics
}

fn schema_diagnostics(
    EncoderSpec { config, script, takes_rows, .. }: &EncoderSpec,
    tables: &[Arc<Table>],
) -> Vec<Diagnostic> {
    let (Some(registry), true) = (&config.registration.registry, takes_rows) else {
        return Vec::new();
    };
    let schemas = script
        .as_ref()
        .map_or_else(|| config.schemas(tables), |(script, _)| script.schemas(&config.registration));
    let mut diagnostics = Vec::<Diagnostic>::new();
    for error in
        schemas.iter().filter_map(|(subject, schema)| registry.check(subject, schema).err())
    {
        // A repeated error is about the registry itself, and would come for every subject.
        if diagnostics.last().is_some_and(|last| last.message == error.diagnostic.message) {
            break;
        }
        diagnostics.push(*error.diagnostic);
    }
    diagnostics
}
