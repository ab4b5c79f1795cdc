//! The keys that every database has.

use waybill_core::{Diagnostic, Located, TablePattern};
use waybill_database::net::Password;
use waybill_database::{CaptureOptions, SnapshotMode};
use waybill_format::OutboxTable;

use super::outbox::Outbox;
use super::password::PasswordSource;
use crate::context::Context;
use crate::key::{Defaulted, Key, key, keys};
use crate::reader::{Reader, Section};
use crate::types::{Choice, Integer, List, TableName};

const SNAPSHOT_MODES: Choice<SnapshotMode> = Choice(&[
    ("initial", SnapshotMode::Initial),
    ("never", SnapshotMode::Never),
    ("only", SnapshotMode::Only),
]);

keys! {
    pub KEYS: "Every database", "postgres.md";
    /// The password, in place of one in the URL. It needs no escaping. A file or a command is read
    /// again for each login.
    pub PASSWORD: Key<Password> = key("password", &PasswordSource);
    /// Tables that are not captured, as names or patterns in any letter case, whatever `tables` says.
    EXCLUDE_TABLES: Key<Vec<Located<TablePattern>>> =
        key("exclude_tables", &List(&TableName)).refusing_empty();
    /// `initial` sends a table's existing rows before its changes, and `never` sends only its
    /// changes. `only` reads the tables once and ends, so it needs no slot or log.
    SNAPSHOT: Defaulted<SnapshotMode> = key("snapshot", &SNAPSHOT_MODES).default("initial");
    /// How many tables the first snapshot reads at a time, each on two connections. The default is
    /// half the cores, but at most 4, and at most one for each table of 100,000 rows or more.
    SNAPSHOT_THREADS: Key<usize> = key("snapshot_threads", &Integer(1..=64));
    /// A table whose inserted rows are sent as messages, to the topics that they name.
    pub OUTBOX: Key<OutboxTable> = key("outbox", &Outbox);
}

/// Looks up an environment variable.
type Environment = fn(&str) -> Option<String>;

/// Parses a database's URL. The environment supplies what the URL omits.
pub fn parse_url<U>(
    text: Located<String>,
    parse: fn(&str, Environment) -> Result<U, Diagnostic>,
) -> Result<U, Diagnostic> {
    let environment = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    parse(&text.value, environment).map_err(|diagnostic| diagnostic.at(&text.span))
}

pub fn options(
    reader: &mut Reader<'_>,
    section: &Section,
    context: &Context<'_>,
) -> CaptureOptions {
    CaptureOptions {
        pipeline: context.name.clone(),
        snapshot: reader.value(section, SNAPSHOT),
        excluded_tables: reader.get(section, EXCLUDE_TABLES).unwrap_or_default(),
        snapshot_threads: reader.get(section, SNAPSHOT_THREADS),
        until_caught_up: context.overrides.purpose.until_caught_up,
        dry_run: context.overrides.purpose.dry_run,
        ..CaptureOptions::default()
    }
}
