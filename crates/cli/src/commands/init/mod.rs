//! `waybill init`

mod debezium;

use std::path::Path;

use waybill_core::text_file::{self, Otherwise};
use waybill_core::{Diagnostic, OldRow, Stop, Table};

use crate::config::{self, Overrides};
use crate::report::{self, Failure};
use crate::terminal;
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// A database's URL, or the file of a Debezium connector's JSON [default: $DATABASE_URL]
    #[arg(value_name = "URL|FILE")]
    from: Option<String>,
    /// The pipeline's name [default: the database's, or the connector's]
    #[arg(long, value_parser = super::instance)]
    name: Option<String>,
    #[arg(long, value_name = "HOST:PORT,…", default_value = "localhost:9092", value_delimiter = ',', value_parser = super::broker)]
    brokers: Vec<String>,
}

pub fn init(arguments: &Arguments) -> Result<(), Failure> {
    let variable = std::env::var("DATABASE_URL").ok();
    let text = match (&arguments.from, &variable) {
        (Some(file), _) if Path::new(file).exists() => {
            let file = text_file::read(Path::new(file), Otherwise::Refuse, text_file::SETTINGS_MIB);
            file.and_then(|file| debezium::translate(&file, arguments)).map_err(report::mistake)?
        }
        (Some(url), _) | (None, Some(url)) if url.contains("://") => {
            from_database(url, Some(url) == variable.as_ref(), arguments)?
        }
        // It is not repeated, since it may hold a password.
        _ => {
            return Err(report::mistake(
                Diagnostic::error("there is neither a URL nor a file to start from")
                    .fix("pass postgres://user@host/database, mysql://user@host/database, or a Debezium connector's JSON file"),
            ));
        }
    };
    print(text.as_bytes())?;
    terminal::say(
        "save this as a file; `waybill check FILE --connect` then lists what the servers lack",
    );
    Ok(())
}

fn from_database(
    url: &str,
    is_in_variable: bool,
    arguments: &Arguments,
) -> Result<String, Failure> {
    let mut diagnostics = Vec::new();
    let overrides =
        Overrides { variables: [("URL".into(), url.into())].into(), ..Overrides::default() };
    let (kind, variable) = if waybill_mysql::Url::is_scheme_of(url) {
        ("mysql", "MYSQL_PWD")
    } else {
        ("postgres", "PGPASSWORD")
    };
    let pipeline = config::load_text(
        &"{name: init, source: {KIND: {url: '${URL}'}}, sink: log}".replace("KIND", kind),
        &overrides,
        &mut diagnostics,
    );
    diagnostics.iter_mut().for_each(|diagnostic| diagnostic.span = None);
    let pipeline = report::show(&diagnostics).ok().and(pipeline).ok_or(Failure::Mistakes)?;
    let found = pipeline.database().ok_or(Failure::Mistakes)?.1.preflight(&Stop::default())?;
    let mut tables = [found.tables, found.uncaptured].concat();
    tables.sort_by_key(ToString::to_string);
    let (keyless, keyed): (Vec<_>, Vec<_>) =
        tables.iter().partition(|table| table.key.is_empty() && table.old_row == OldRow::Key);
    let list = |tables: &[&std::sync::Arc<Table>]| {
        tables
            .iter()
            .map(|table| format!("\n      - {}", quoted(&pattern(table))))
            .collect::<String>()
    };
    let database = url.split('?').next().unwrap_or(url).splitn(4, '/').nth(3).unwrap_or_default();
    let mut text = format!(
        "# The name also names the checkpoint and the transactional id, so it must be unique in the cluster.\nname: {}\nsource:\n  {kind}:\n    # If the URL has no password, it is taken from {variable}.\n    url: {}\n    # Patterns such as \"sales.*\" work too, and take in new tables.\n    tables:{}\n",
        name(arguments, database),
        if is_in_variable { "${DATABASE_URL}".into() } else { quoted(&without_password(url)) },
        if keyed.is_empty() { " []".into() } else { list(&keyed) },
    );
    if !keyless.is_empty() {
        text += &format!(
            "    # These have no key, so their updates and deletes are not captured.\n    insert_only:{}\n",
            list(&keyless)
        );
    }
    Ok(text
        + &format!(
            "    snapshot: initial   # or never\nsink:\n  kafka:\n    brokers: {}\n    format: json        # or debezium, avro\n    # client: client.properties   # for TLS and SASL\n",
            brokers(arguments)
        ))
}

fn name(arguments: &Arguments, default: &str) -> String {
    let legal = default.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
    quoted(&arguments.name.clone().unwrap_or(if config::is_name(&legal) {
        legal
    } else {
        "pipeline".into()
    }))
}

fn brokers(arguments: &Arguments) -> String {
    format!(
        "[{}]",
        Vec::from_iter(arguments.brokers.iter().map(|broker| quoted(broker))).join(", ")
    )
}

/// As a YAML scalar in which nothing is a variable.
fn quoted(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && !text.ends_with(':')
        && !text.eq_ignore_ascii_case("null")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@".contains(c));
    if is_plain {
        text.into()
    } else {
        serde_json::Value::from(text).to_string().replace("${", "$${")
    }
}

fn pattern(table: &Table) -> String {
    let part = |name: &String| {
        if name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_') {
            name.clone()
        } else {
            format!("\"{}\"", name.replace('"', "\"\""))
        }
    };
    format!("{}.{}", part(&table.schema), part(&table.name))
}

fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (authority, query) = rest.split_once('?').unwrap_or((rest, ""));
    let authority = authority.rsplit_once('@').map_or(authority.into(), |(login, hosts)| {
        format!("{}@{hosts}", login.split(':').next().unwrap_or_default())
    });
    let kept = Vec::from_iter(query.split('&').filter(|pair| {
        !pair.is_empty() && !pair.split('=').next().is_some_and(|name| name.ends_with("password"))
    }));
    format!("{scheme}://{authority}{}{}", if kept.is_empty() { "" } else { "?" }, kept.join("&"))
}
