//! `waybill status`

use indicatif::HumanBytes;
use serde_json::Value;
use waybill_core::Stop;
use waybill_runtime::{adopt, status};

use super::FileArguments;
use crate::report::{self, Failure};
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Print one JSON object for each source
    #[arg(long)]
    json: bool,
    /// Print the offsets from which a Debezium connector goes on where this pipeline stopped
    #[arg(long, conflicts_with = "json")]
    debezium_offsets: bool,
}

pub fn status(arguments: &Arguments) -> Result<(), Failure> {
    let pipeline = arguments.file.load_for_admin()?;
    if arguments.debezium_offsets {
        let endpoints = adopt::endpoints(&pipeline).map_err(report::mistake)?;
        let offsets = adopt::debezium_offsets(&pipeline, &endpoints, &Stop::default())?;
        return Ok(print(format!("{offsets}\n").as_bytes())?);
    }
    for (index, source) in pipeline.sources().enumerate() {
        let fields = status::of_source(&pipeline, index, source)?;
        let text = if arguments.json {
            format!("{}\n", Value::from_iter(fields))
        } else {
            fields
                .iter()
                .filter(|(name, value)| *name != "retained_wal_bytes" || !value.is_null())
                .map(line)
                .collect()
        };
        print(text.as_bytes())?;
    }
    Ok(())
}

/// A count of the tables that are in step, and a line for each of the others.
fn table_lines(tables: &[Value]) -> String {
    let (in_step, others): (Vec<_>, Vec<_>) = tables.iter().partition(|it| it["cause"].is_null());
    let mut text = format!("{:20}{}\n", "tables in step", in_step.len());
    for table in others {
        let [name, state, cause] =
            ["table", "state", "cause"].map(|key| table[key].as_str().unwrap_or_default());
        text += &format!("{state:20}{name}: {cause}").replace(char::is_control, "\u{FFFD}");
        text += "\n";
    }
    text
}

fn line((name, value): &(&str, Value)) -> String {
    if let ("tables", Value::Array(tables)) = (*name, value) {
        return table_lines(tables);
    }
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
