//! The pipeline that captures a database's tables.

use std::sync::Arc;

use waybill_core::{Diagnostic, OldRow, Table};
use waybill_database::{Database, Preflight};

use super::text::{Options, list, quoted, without_password};
use crate::context::Overrides;
use crate::load::load_text;

/// The source's key for a URL, and the environment variable that can hold its password.
fn kind_of(url: &str) -> (&'static str, &'static str) {
    if waybill_mysql::Url::matches_scheme(url) {
        ("mysql", "MYSQL_PWD")
    } else {
        ("postgres", "PGPASSWORD")
    }
}

/// The database at `url`, with default settings. Mistakes in the URL go to `diagnostics`.
pub fn database_at(url: &str, diagnostics: &mut Vec<Diagnostic>) -> Option<Arc<dyn Database>> {
    let overrides =
        Overrides { variables: [("URL".into(), url.into())].into(), ..Overrides::default() };
    let text =
        "{name: init, source: {KIND: {url: '${URL}'}}, sink: log}".replace("KIND", kind_of(url).0);
    let pipeline = load_text(&text, &overrides, diagnostics);
    // The spans are in a file that the user has never seen.
    for diagnostic in diagnostics {
        diagnostic.span = None;
    }
    Some(pipeline?.database()?.1.clone())
}

/// The text of a pipeline that captures the tables found at `url`. If the URL came from
/// `$DATABASE_URL`, the file refers to that variable.
pub fn from_tables(url: &str, is_in_variable: bool, found: Preflight, options: &Options) -> String {
    let mut tables = [found.tables, found.uncaptured].concat();
    tables.sort_by_key(ToString::to_string);
    let (keyless, keyed): (Vec<_>, Vec<_>) =
        tables.into_iter().partition(|table| table.key.is_empty() && table.old_row == OldRow::Key);

    let database = url.split('?').next().unwrap_or(url).splitn(4, '/').nth(3).unwrap_or_default();
    let name = options.name_or(database);
    let (kind, password_variable) = kind_of(url);
    let url =
        if is_in_variable { "${DATABASE_URL}".into() } else { quoted(&without_password(url)) };
    let keyed = if keyed.is_empty() { " []".into() } else { lines_of(&keyed) };
    let mut insert_only = String::new();
    if !keyless.is_empty() {
        insert_only += "\n    # These have no key, so their updates and deletes are not captured.";
        insert_only += &format!("\n    insert_only:{}", lines_of(&keyless));
    }
    let brokers = list(&options.brokers);
    format!(
        r#"# The name must be unique in the cluster: it names the checkpoint and transactional id.
name: {name}
source:
  {kind}:
    # If the URL has no password, it is taken from {password_variable}.
    url: {url}
    # Patterns such as "sales.*" work too, and take in new tables.
    tables:{keyed}{insert_only}
    snapshot: initial   # or never
sink:
  kafka:
    brokers: {brokers}
    format: json        # or debezium, avro
    # client: client.properties   # for TLS and SASL
"#
    )
}

/// The tables as the items of a YAML list, each on a new line.
fn lines_of(tables: &[Arc<Table>]) -> String {
    tables.iter().map(|table| format!("\n      - {}", quoted(&pattern(table)))).collect()
}

/// The pattern that matches only this table.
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
