//! `waybill status`

use indicatif::HumanBytes;
use serde_json::{Value, json};
use waybill_core::{Result, Stop};
use waybill_kafka::source::KafkaSource;

use super::{FileArguments, stored};
use crate::config::{Pipeline, Source};
use crate::report::Failure;
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Print one JSON object for each source
    #[arg(long)]
    json: bool,
}

pub fn status(arguments: &Arguments) -> Result<(), Failure> {
    let pipeline = arguments.file.load_for_admin()?;
    for (index, source) in pipeline.sources().enumerate() {
        let facts = facts(&pipeline, index, source)?;
        let text = if arguments.json {
            format!("{}\n", Value::from_iter(facts))
        } else {
            facts
                .iter()
                .filter(|(name, value)| *name != "retained_wal_bytes" || !value.is_null())
                .map(line)
                .collect()
        };
        print(text.as_bytes())?;
    }
    Ok(())
}

fn facts(pipeline: &Pipeline, index: usize, source: &Source) -> Result<Vec<(&'static str, Value)>> {
    let stop = Stop::default();
    let (commits, position) = stored::position(pipeline, index, &stop)?.unzip();
    let mut facts = vec![
        ("pipeline", json!(pipeline.name)),
        ("source", json!(pipeline.vertices[index].name)),
        ("commits", json!(commits.unwrap_or_default())),
    ];
    match source {
        Source::Database(database, _) => {
            let status = database.status(position.as_deref(), &stop)?;
            facts.extend([
                ("running", json!(status.is_running)),
                ("position", json!(status.position)),
                ("lag_bytes", json!(status.lag_bytes)),
                ("retained_wal_bytes", json!(status.retained_bytes)),
                ("tables_to_snapshot", json!(status.tables_to_snapshot)),
            ]);
        }
        Source::Kafka { settings, .. } => facts.extend([
            ("group", json!(settings.group)),
            ("lag_offsets", json!(KafkaSource::lag(settings)?)),
        ]),
        _ => facts.push(("position", json!(position))),
    }
    Ok(facts)
}

fn line((name, value): &(&str, Value)) -> String {
    let text = match (value, name.strip_suffix("_bytes").and(value.as_u64())) {
        (_, Some(bytes)) => HumanBytes(bytes).to_string(),
        (Value::Null, _) => "none".into(),
        (Value::Bool(truth), _) => if *truth { "yes" } else { "no" }.into(),
        (Value::String(text), _) => text.clone(),
        (other, _) => other.to_string(),
    };
    format!(
        "{:20}{text}\n",
        name.trim_end_matches("_bytes").replace('_', " ").replace("wal", "WAL")
    )
}
