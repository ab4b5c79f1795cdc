//! The settings that every database has.

use waybill_core::{Diagnostic, Located, TablePattern};
use waybill_database::{CaptureOptions, SnapshotMode};

use crate::config::Context;
use crate::config::reader::{Reader, Section};

/// Looks up a variable.
type Environment = fn(&str) -> Option<String>;

pub fn url<U>(
    reader: &mut Reader<'_>,
    section: &Section,
    example: &str,
    parse: fn(&str, Environment) -> Result<U, Diagnostic>,
) -> Option<U> {
    let node = reader.required(section, "url", example)?;
    let text = reader.text(node)?;
    let url = parse(&text.value, |name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    reader.note(url.map_err(|diagnostic| diagnostic.at(&text.span)))
}

pub fn patterns(
    reader: &mut Reader<'_>,
    section: &Section,
    key: &str,
) -> Option<Vec<Located<TablePattern>>> {
    let node = if key == "tables" { reader.unless_empty(section, key) } else { section.get(key) };
    let names = reader.texts(node?);
    Some(names.iter().filter_map(|name| reader.table(name)).collect())
}

pub fn snapshot(reader: &mut Reader<'_>, section: &Section) -> SnapshotMode {
    let modes = [
        ("initial", SnapshotMode::Initial),
        ("never", SnapshotMode::Never),
        ("only", SnapshotMode::Only),
    ];
    reader.choice(section.get("snapshot"), &modes).unwrap_or_default()
}

pub fn options(context: &Context<'_>, snapshot: SnapshotMode) -> CaptureOptions {
    CaptureOptions {
        pipeline: context.name.clone(),
        snapshot,
        until_caught_up: context.overrides.purpose.until_caught_up,
        dry_run: context.overrides.purpose.dry_run,
        ..CaptureOptions::default()
    }
}
