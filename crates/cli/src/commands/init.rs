//! `waybill init`

use std::path::Path;

use waybill_core::text_file::{self, NonUtf8};
use waybill_core::{Diagnostic, Stop};

use crate::report::{self, Failure};
use crate::terminal;
use crate::terminal::print;
use waybill_config::import::{self, Options};

#[derive(clap::Args)]
pub struct Arguments {
    /// A database's URL, or the file of a Debezium connector's JSON [default: $DATABASE_URL]
    #[arg(value_name = "URL|FILE")]
    from: Option<String>,
    /// The pipeline's name [default: the database's, or the connector's]
    #[arg(long, value_parser = super::instance)]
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
            let file = text_file::read(Path::new(file), NonUtf8::Refuse, text_file::SETTINGS_MIB);
            file.and_then(|file| import::from_debezium(&file, &options)).map_err(report::mistake)?
        }
        (Some(url), _) | (None, Some(url)) if url.contains("://") => {
            from_database(url, Some(url) == variable.as_ref(), &options)?
        }
        // The argument is not repeated, since it may hold a password.
        _ => {
            return Err(report::mistake(
                Diagnostic::error("there is neither a URL nor a file to start from").fix(
                    "pass postgres://user@host/database, mysql://user@host/database, \
                     or a Debezium connector's JSON file",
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

fn from_database(url: &str, is_in_variable: bool, options: &Options) -> Result<String, Failure> {
    let mut diagnostics = Vec::new();
    let database = import::database_at(url, &mut diagnostics);
    let database = report::show(&diagnostics).ok().and(database).ok_or(Failure::Mistakes)?;
    let found = database.preflight(&Stop::default())?;
    Ok(import::from_tables(url, is_in_variable, found, options))
}
