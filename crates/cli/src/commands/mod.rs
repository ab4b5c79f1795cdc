//! One module a command, and what they share.

pub mod check;
pub mod reset;
pub mod run;
pub mod tail;

use std::path::PathBuf;

use waybill_core::{Result, Stop};
use waybill_postgres::Inspection;

use crate::config::{self, Overrides, Pipeline};
use crate::report::{self, Failure};

#[derive(clap::Args)]
pub struct FileArguments {
    /// The pipeline file
    file: PathBuf,
    /// Fill ${NAME} in the file, ahead of the environment
    #[arg(long = "set", value_name = "NAME=VALUE")]
    variables: Vec<String>,
    /// Use these brokers in place of the file's
    #[arg(long, value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = broker)]
    brokers: Option<Vec<String>>,
}

impl FileArguments {
    /// Shows every problem in the files.
    fn load(&self, needs_brokers: bool) -> Result<Pipeline, Failure> {
        let mut problems = Vec::new();
        let mut overrides =
            Overrides { brokers: self.brokers.clone(), needs_brokers, ..Overrides::default() };
        // Not left to the argument parser, whose message would repeat what may be a password.
        for variable in &self.variables {
            match variable.split_once('=') {
                Some((name, value)) => _ = overrides.variables.insert(name.into(), value.into()),
                None => problems.push(waybill_core::Problem::error("--set takes NAME=VALUE")),
            }
        }
        let pipeline = config::load(&self.file, &overrides, &mut problems);
        report::show(&problems).ok().and(pipeline).ok_or(Failure::Mistakes)
    }
}

fn broker(text: &str) -> Result<String, &'static str> {
    config::is_broker(text.trim()).then(|| text.trim().into()).ok_or("write host:port")
}

/// What is amiss in the database, and between its tables and the sink's settings.
fn inspect(pipeline: &Pipeline, stop: &Stop) -> Result<Inspection> {
    let mut inspection = waybill_postgres::inspect(&pipeline.source, stop)?;
    inspection.problems.extend(pipeline.layout.check(&inspection.tables));
    Ok(inspection)
}
