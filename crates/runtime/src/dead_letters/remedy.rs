//! How each kind of dead letter is sent again.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use waybill_config::{Pipeline, Source};
use waybill_core::calendar::now_micros;
use waybill_core::{Extensions, Header, Message, Routing, Table};
use waybill_database::SnapshotMode;
use waybill_database::tables::TableName;
use waybill_format::{EncodingConfig, Format};
use waybill_kafka::{Client, Extent};

use super::letter::{HeldMessage, Letter};
use crate::mirror::MirroredOutput;

pub enum Remedy {
    /// The pipeline reads the row from this table.
    Row(TableName),
    Message(Message),
    /// The source's record is read again.
    KafkaRecord(Extent),
}

/// What decides the remedies of one pipeline's dead letters.
pub struct Remedies {
    /// The captured tables, by the names that dead letters give them.
    tables: HashMap<String, Arc<Table>>,
    can_repair: bool,
    /// The sink's settings, if its rows are in the form that dead letters hold them in.
    json_sink: Option<EncodingConfig>,
    /// A record has one way through the graph, so no other sink has had it already.
    has_one_path: bool,
    /// The cluster of a Kafka source that passes its records on as they are.
    pub source_cluster: Option<Client>,
}

#[derive(Deserialize)]
struct HeldRows {
    before: Option<Box<RawValue>>,
    after: Option<Box<RawValue>>,
}

impl Remedies {
    pub fn of(pipeline: &Pipeline, tables: &[Arc<Table>]) -> Self {
        let config = &pipeline.outputs[pipeline.dead_letter_output()].encoder.config;
        let streams =
            pipeline.database().is_some_and(|(_, it)| it.options().snapshot != SnapshotMode::Only);
        let outputs = MirroredOutput::all(pipeline, &[]);
        Self {
            tables: tables.iter().map(|table| (table.to_string(), table.clone())).collect(),
            can_repair: streams && !outputs.is_empty() && outputs.iter().all(|it| it.index.is_ok()),
            json_sink: (config.format == Format::Json).then(|| config.clone()),
            has_one_path: pipeline.sources().count() == 1
                && pipeline.vertices.iter().all(|vertex| vertex.edges.len() <= 1),
            source_cluster: pipeline.sources().find_map(|source| match source {
                Source::Kafka { settings, decoding: None, .. } => Some(settings.client.clone()),
                _ => None,
            }),
        }
    }

    /// The letter's remedy, or what the user must do in its place.
    pub fn remedy(&self, letter: &Letter) -> Result<Remedy, String> {
        let position = &letter.position;
        let is_reference = position.get("file").is_some() || position.get("topic").is_some();
        if let Some(name) = letter.table.as_ref().filter(|_| !is_reference) {
            return self.of_row(name, letter);
        } else if position.get("row").is_some() {
            return Err("correct the value in its table, which sends the row".into());
        } else if !self.has_one_path {
            return Err("send its record to its source again".into());
        }
        if self.source_cluster.is_some()
            && let Some((topic, partition)) =
                position["topic"].as_str().zip(position["partition"].as_i64())
            && let Some(offset) = position["offset"].as_i64()
        {
            let (topic, partition, offsets) =
                (topic.into(), partition as i32, offset..offset.saturating_add(1));
            return Ok(Remedy::KafkaRecord(Extent { topic, partition, offsets, is_cut: false }));
        }
        let held = letter
            .record
            .as_ref()
            .and_then(|it| serde_json::from_str::<HeldMessage>(it.get()).ok());
        match held {
            Some(held) if held.timestamp.is_some() && held.topic.is_empty() => {
                Ok(Remedy::Message(held.to_message()))
            }
            Some(held) if held.timestamp.is_some() => {
                Ok(Remedy::Message(routed(held.to_message(), held.topic, held.partition)))
            }
            _ => Err("correct its record, and send that to the pipeline's source again".into()),
        }
    }

    fn of_row(&self, name: &str, letter: &Letter) -> Result<Remedy, String> {
        let table = self.tables.get(name).ok_or("its table is no longer captured")?;
        let is_delete = letter.op.as_deref() == Some("delete");
        if letter.key.is_some() && !is_delete && self.can_repair {
            return Ok(Remedy::Row(TableName::of(table)));
        }
        // A record with no key overwrites nothing, so it is safe to send late.
        if letter.key.is_none()
            && self.has_one_path
            && let Some((config, record)) = self.json_sink.as_ref().zip(letter.record.as_ref())
            && let Ok(HeldRows { before, after }) = serde_json::from_str(record.get())
        {
            let message = Message {
                value: after.map(|row| row.get().into()),
                headers: before
                    .iter()
                    .map(|row| Header::new("waybill.before", row.get()))
                    .collect(),
                time: now_micros(),
                ..Message::default()
            };
            let topic = config.topics(std::slice::from_ref(table)).concat();
            return Ok(Remedy::Message(routed(message, topic, None)));
        }
        let command = if is_delete && self.can_repair { "repair" } else { "snapshot" };
        Err(format!("run `waybill {command} FILE {name}`"))
    }
}

fn routed(message: Message, topic: String, partition: Option<i32>) -> Message {
    let routing = Some(Routing { topic, partition, transaction: None });
    Message { extensions: Some(Extensions { routing, ..Extensions::default() }.into()), ..message }
}
