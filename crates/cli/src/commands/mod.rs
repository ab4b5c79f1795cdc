//! A module for each command, and the arguments that several commands share.

pub mod adopt;
pub mod check;
pub mod control;
pub mod init;
pub mod reset;
pub mod run;
pub mod snapshot;
pub mod sql;
pub mod status;

pub mod tail;
pub mod verify;

use std::path::PathBuf;
use std::time::Duration;

use waybill_core::Diagnostic;

use crate::report::{self, Failure};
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
    #[arg(long, value_name = "ID", value_parser = instance)]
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

fn broker(text: &str) -> Result<String, &'static str> {
    config::is_broker(text.trim()).then(|| text.trim().into()).ok_or("write host:port")
}

fn instance(text: &str) -> Result<String, String> {
    config::is_name(text).then(|| text.into()).ok_or_else(config::name_rule)
}
