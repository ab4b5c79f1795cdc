//! Connects the encoders, which know whether a topic is safe to compact, with the Kafka sink, which
//! creates it.

use std::sync::Arc;

use waybill_config::{EncoderSpec, Pipeline, Source, Vertex, Work};
use waybill_core::Table;
use waybill_engine::Target;
use waybill_format::Compaction;

/// Tells the sink about the topics of `tables`, and lets the encoders do so for later tables.
pub fn connect(pipeline: &mut Pipeline, tables: &[Arc<Table>]) {
    let has_database = pipeline.database().is_some();
    let application_topics = application_topics(pipeline);
    let Some(kafka) = &mut pipeline.kafka else { return };
    let mut encoders = Vec::new();
    for vertex in &mut pipeline.vertices {
        let is_direct = leads_straight_to_outputs(vertex);
        encoders.extend(vertex.encoder.as_mut().map(|encoder| (encoder, is_direct)));
    }
    encoders.extend(pipeline.outputs.iter_mut().map(|output| (&mut output.encoder, true)));
    encoders.retain(|(encoder, _)| encoder.is_for_kafka);

    for (EncoderSpec { config, script, .. }, _) in &encoders {
        let exceptions = script.as_ref().and_then(|(script, _)| script.exception_topic());
        kafka.dead_letter_topics.push(config.dead_letter_topic.clone());
        kafka.dead_letter_topics.extend(exceptions.map(String::from));
    }
    let destinations = Vec::from_iter(encoders.iter().map(|(encoder, _)| destinations(encoder)));
    for (index, (encoder, is_direct)) in encoders.into_iter().enumerate() {
        if !(has_database && is_direct && encoder.takes_rows) {
            continue;
        }
        let others = [&destinations[..index], &destinations[index + 1..]].concat();
        encoder.config.compaction = Some(Compaction {
            topics: kafka.compacted_topics.clone(),
            other_destinations: [others.concat(), kafka.dead_letter_topics.clone()].concat(),
            application_topics: application_topics.clone(),
        });
        for table in tables {
            match &encoder.script {
                Some((script, _)) => script.note_table(table, &encoder.config),
                None => encoder.config.note_table(table),
            }
        }
    }
}

/// Patterns of the topics that an outbox or `waybill.send` can write to.
fn application_topics(pipeline: &Pipeline) -> Vec<String> {
    let mut patterns = Vec::new();
    for source in pipeline.sources() {
        if let Source::Database(database, outbox) = source {
            patterns.extend_from_slice(database.message_topics());
            patterns.extend(
                outbox
                    .iter()
                    .map(|outbox| format!("{}*{}", outbox.topic_prefix, outbox.topic_suffix)),
            );
        }
    }
    patterns
}

/// Whether the vertex's messages pass through no function, which could change their keys.
fn leads_straight_to_outputs(vertex: &Vertex) -> bool {
    matches!(vertex.work, Work::Nothing)
        && vertex.edges.iter().all(|(_, target)| matches!(target, Target::Output(_)))
}

/// The topics that an encoder is configured to write to.
fn destinations(encoder: &EncoderSpec) -> Vec<String> {
    match &encoder.script {
        Some((script, _)) => script.destinations(),
        None if encoder.takes_rows => encoder.config.destinations(),
        None => Vec::from_iter(encoder.config.topic.clone()),
    }
}
