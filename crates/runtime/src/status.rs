//! A source's position and lag, as `waybill status` shows them.

use serde_json::{Value, json};
use waybill_config::{Pipeline, Source};
use waybill_core::{Result, Stop};
use waybill_database::tables::Condition;
use waybill_kafka::source::KafkaSource;

use crate::checkpoint;
use crate::consistent::ConsistentSource;

/// The status of the source with this index, as names and values in the order of display. Users'
/// scripts read the names, through `--json`.
pub fn of_source(
    pipeline: &Pipeline,
    index: usize,
    source: &Source,
) -> Result<Vec<(&'static str, Value)>> {
    let stop = Stop::default();
    let stored = checkpoint::read(pipeline, index, &stop)?;
    let position = stored.as_ref().map(|stored| &*stored.position);
    let mut fields = vec![
        ("pipeline", json!(pipeline.name)),
        ("source", json!(pipeline.vertices[index].name)),
        ("commits", json!(stored.as_ref().map_or(0, |stored| stored.commits))),
    ];
    match source {
        Source::Database(database, _) => {
            let status = database.status(position, &stop)?;
            let tables = stored
                .as_ref()
                .map(|stored| stored.state.statuses())
                .transpose()?
                .unwrap_or_default();
            let backfilling = tables.iter().filter(|table| table.state == Condition::Backfilling);
            fields.extend([
                ("running", json!(status.is_running)),
                ("position", json!(status.position)),
                ("lag_bytes", json!(status.lag_bytes)),
                ("retained_wal_bytes", json!(status.retained_bytes)),
                ("tables_to_snapshot", json!(status.tables_to_snapshot + backfilling.count())),
                ("tables", json!(tables)),
            ]);
        }
        Source::Kafka { settings, .. } => fields.extend([
            ("group", json!(settings.group)),
            ("lag_offsets", json!(KafkaSource::lag(settings)?)),
        ]),
        Source::Consistent(settings) => fields.extend([
            ("consistent", json!(settings.reader.pipeline)),
            ("lag_records", json!(ConsistentSource::lag(settings, position, &stop)?)),
        ]),
        _ => fields.push(("position", json!(position))),
    }
    Ok(fields)
}
