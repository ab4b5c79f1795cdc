//! A module for each command, and the arguments that several commands share.

pub mod adopt;
pub mod check;
pub mod control;
pub mod dead_letters;
pub mod init;
pub mod inspect;
pub mod repair;
pub mod reset;
pub mod run;
pub mod snapshot;
pub mod sql;
pub mod status;
pub mod tail;
pub mod verify;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use waybill_core::{Diagnostic, Error, Stop};
use waybill_runtime::checkpoint::Endpoints;
use waybill_runtime::request::{self, Selection, TableName};

use crate::report::{self, Failure};
use crate::terminal;
use waybill_config::{
    self as config, Address, FunctionOverride, Loaded, Overrides, Pipeline, Purpose,
};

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
    /// Run this shell command for the vertex or the image of that name; or, with sidecar:DIR, use
    /// the function whose sockets are in DIR
    #[arg(long = "function", value_name = "NAME=COMMAND")]
    functions: Vec<String>,
    /// Restart a function that owes an answer and is silent for this long [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = config::parse_duration)]
    function_timeout: Option<Duration>,
    /// Name one of several replicas of a Kafka or HTTP pipeline
    #[arg(long, value_name = "ID", value_parser = name)]
    instance: Option<String>,
    /// Have HTTP sources listen here
    #[arg(long, value_name = "HOST[:PORT]")]
    listen: Option<Address>,
    /// Read a Numaflow file's secrets from DIR/NAME/KEY
    #[arg(long, value_name = "DIR")]
    secrets: Option<PathBuf>,
}

impl FileArguments {
    /// Loads the pipeline, and shows every problem in its files.
    fn load(&self, purpose: Purpose) -> Result<Pipeline, Failure> {
        match self.load_any(purpose)? {
            Loaded::Pipeline(pipeline) => Ok(*pipeline),
            Loaded::Step(reason) => Err(report::mistake(reason)),
        }
    }

    /// Loads the pipeline for a command that starts no function.
    fn load_for_admin(&self) -> Result<Pipeline, Failure> {
        self.load(Purpose { is_admin: true, ..Purpose::default() })
    }

    fn load_any(&self, purpose: Purpose) -> Result<Loaded, Failure> {
        let mut diagnostics = Vec::new();
        // These are not left to clap, whose message would repeat a value that may be a password.
        let mut pairs = |given: &[String], usage: &str| {
            let pairs = Vec::from_iter(
                given
                    .iter()
                    .filter_map(|text| text.split_once('='))
                    .map(|(name, value)| (name.to_owned(), value.to_owned())),
            );
            diagnostics.extend((pairs.len() < given.len()).then(|| Diagnostic::error(usage)));
            pairs.into_iter()
        };
        let overrides = Overrides {
            variables: pairs(&self.variables, "--set takes NAME=VALUE").collect(),
            functions: pairs(&self.functions, "--function takes NAME=COMMAND")
                .map(|(name, command)| FunctionOverride { name, command })
                .collect(),
            brokers: self.brokers.clone(),
            function_timeout: self.function_timeout.filter(|timeout| !timeout.is_zero()),
            instance: self.instance.clone(),
            listen: self.listen.clone(),
            secrets: self.secrets.clone(),
            purpose,
            in_memory_registry: Default::default(),
        };
        let pipeline = config::load(&self.file, &overrides, &mut diagnostics);
        report::show(&diagnostics).ok().and(pipeline).ok_or(Failure::Mistakes)
    }
}

/// The captured tables that `patterns` select, once every problem with reading them is shown.
fn select_tables(
    endpoints: &Endpoints,
    patterns: &[String],
    stop: &Stop,
) -> Result<BTreeSet<TableName>, Failure> {
    let Selection { selected, unmatched, diagnostics } =
        request::select(endpoints, patterns, stop)?;
    report::show(&diagnostics)?;
    report::show(&unmatched).map_err(|_| Failure::Mistakes)?;
    Ok(selected)
}

/// Has the user confirm `warning` by typing the pipeline's name.
fn confirm(pipeline: &Pipeline, warning: &str) -> Result<(), Failure> {
    if !io::stdin().is_terminal() {
        return Err(report::mistake(Diagnostic::error(warning).fix("to go ahead, add --yes")));
    }
    terminal::say(&format!("{warning}.\nType the pipeline's name to go ahead:"));
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    if answer.trim() == pipeline.name {
        Ok(())
    } else {
        Err(Error::stop("that is not its name; nothing was changed").into())
    }
}

fn broker(text: &str) -> Result<String, &'static str> {
    config::is_broker(text.trim()).then(|| text.trim().into()).ok_or("write host:port")
}

fn name(text: &str) -> Result<String, String> {
    config::is_name(text).then(|| text.into()).ok_or_else(config::name_rule)
}
