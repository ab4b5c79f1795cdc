//! `waybill init`

use std::path::{Path, PathBuf};

use waybill_core::text_file::{self, NonUtf8};
use waybill_core::{Diagnostic, Stop};

use crate::report::{self, Failure};
use crate::terminal;
use crate::terminal::print;
use waybill_config::import::{self, Options};

#[derive(clap::Args)]
pub struct Arguments {
    /// A database's URL; or a Debezium connector as JSON, a .properties file or a KafkaConnector
    /// [default: $DATABASE_URL]
    #[arg(value_name = "URL|FILE")]
    from: Option<String>,
    /// The .properties file of the connector's worker, for the converters that it leaves to that
    #[arg(long, value_name = "FILE")]
    worker: Option<PathBuf>,
    /// The version of Debezium that runs the connector, on which some settings' meaning depends
    #[arg(long, value_name = "VERSION", value_parser = version)]
    debezium: Option<(u32, u32)>,
    /// The pipeline's name [default: the database's, or the connector's]
    #[arg(long, value_parser = super::name)]
    name: Option<String>,
    #[arg(
        long,
        value_name = "HOST:PORT,…",
        default_value = "localhost:9092",
        value_delimiter = ','
    )]
    #[arg(value_parser = super::broker)]
    brokers: Vec<String>,
}

pub fn init(arguments: &Arguments) -> Result<(), Failure> {
    let options = Options { name: arguments.name.clone(), brokers: arguments.brokers.clone() };
    let variable = std::env::var("DATABASE_URL").ok();
    let text = match (&arguments.from, &variable) {
        (Some(file), _) if Path::new(file).exists() => {
            from_connector(Path::new(file), arguments, &options).map_err(report::mistake)?
        }
        (Some(url), _) | (None, Some(url)) if url.contains("://") => {
            from_database(url, Some(url) == variable.as_ref(), &options)?
        }
        // The argument is not repeated, since it may hold a password.
        _ => {
            return Err(report::mistake(
                Diagnostic::error("there is neither a URL nor a file to start from").fix(
                    "pass postgres://user@host/database, mysql://user@host/database, \
                     or a Debezium connector's file",
                ),
            ));
        }
    };
    print(text.as_bytes())?;
    terminal::say(
        "save this as a file; `waybill check FILE --connect` then lists what the servers lack",
    );
    Ok(())
}

/// The major and minor numbers of a version such as `2.7.4.Final`.
fn version(text: &str) -> Result<(u32, u32), &'static str> {
    let mut numbers = text.split('.').map(|part| part.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).ok_or("write a version such as 2.7")
}

fn from_connector(
    path: &Path,
    arguments: &Arguments,
    options: &Options,
) -> Result<String, Diagnostic> {
    let read = |path: &Path| {
        let is_properties =
            path.extension().is_some_and(|it| it.eq_ignore_ascii_case("properties"));
        let non_utf8 = if is_properties { NonUtf8::Latin1 } else { NonUtf8::Refuse };
        text_file::read(path, non_utf8, text_file::SETTINGS_MIB)
    };
    let worker = arguments.worker.as_deref().map(read).transpose()?;
    import::from_debezium(&read(path)?, worker.as_ref(), arguments.debezium, options)
}

fn from_database(url: &str, is_in_variable: bool, options: &Options) -> Result<String, Failure> {
    let mut diagnostics = Vec::new();
    let database = import::database_at(url, &mut diagnostics);
    let database = report::show(&diagnostics).ok().and(database).ok_or(Failure::Mistakes)?;
    let found = database.preflight(&Stop::default())?;
    Ok(import::from_tables(url, is_in_variable, found, options))
}
