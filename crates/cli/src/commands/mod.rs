//! One module a command, and what they share.

pub mod check;
pub mod reset;
pub mod run;
pub mod tail;

use std::path::PathBuf;

use waybill_core::{Result, Stop};
use waybill_file::FileSource;
use waybill_postgres::Inspection;

use crate::config::{self, Loaded, Overrides, Pipeline, Source};
use crate::report::{self, Failure};

#[derive(clap::Args)]
pub struct FileArguments {
    /// The pipeline file, or a script (.sqd)
    file: PathBuf,
    /// Fill ${NAME} in the pipeline, ahead of the environment, and %(NAME) in scripts
    #[arg(long = "set", value_name = "NAME=VALUE")]
    variables: Vec<String>,
    /// Use these brokers in place of the file's
    #[arg(long, value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = broker)]
    brokers: Option<Vec<String>>,
}

impl FileArguments {
    /// Shows every problem in the files.
    fn load(&self, needs_brokers: bool) -> Result<Pipeline, Failure> {
        match self.load_any(needs_brokers)? {
            Loaded::Pipeline(pipeline) => Ok(*pipeline),
            Loaded::Step(reason) => report::show(&[reason]).and(Err(Failure::Mistakes)),
        }
    }

    fn load_any(&self, needs_brokers: bool) -> Result<Loaded, Failure> {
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

/// The source's tables, as far as they can be known beforehand; and what is amiss in the source, and
/// between those and the script or the sink's settings.
fn inspect(pipeline: &mut Pipeline, stop: &Stop) -> Result<Inspection> {
    let mut inspection = match &pipeline.source {
        Source::Postgres(settings) => waybill_postgres::inspect(settings, stop)?,
        Source::File(settings) => match FileSource::inspect(settings)? {
            Some(table) => Inspection { tables: vec![table], problems: Vec::new() },
            None => return Ok(Inspection { tables: Vec::new(), problems: Vec::new() }),
        },
    };
    inspection.problems.extend(pipeline.layout.check(&inspection.tables));
    inspection
        .problems
        .extend(pipeline.script.iter_mut().flat_map(|script| script.adopt(&inspection.tables)));
    Ok(inspection)
}
