//! The settings of the `postgres` source.

use waybill_core::Place;
use waybill_postgres::{Settings, SnapshotMode, Url};

use crate::config::Context;
use crate::config::reader::Reader;
use crate::config::yaml::Node;

const KEYS: [&str; 6] = ["url", "tables", "insert_only", "publication", "slot", "snapshot"];
/// PostgreSQL's limit, in bytes.
const LONGEST_NAME: usize = 63;

pub fn read(
    reader: &mut Reader<'_>,
    place: &Place,
    node: &Node,
    context: &Context<'_>,
) -> Option<Settings> {
    let section = reader.section(place, node, &KEYS);

    let url = reader.required(&section, "url", "postgres://user:password@host/database").and_then(
        |node| {
            let text = reader.text(node)?;
            let url = Url::parse(&text.value, |name| {
                std::env::var(name).ok().filter(|value| !value.is_empty())
            });
            Some(
                reader
                    .note(url.map_err(|problem| problem.at(&text.place)))?
                    .relative_to(&reader.folder),
            )
        },
    );
    let mut patterns = |key| {
        let names = reader.texts(section.get(key)?);
        Some(names.iter().filter_map(|name| reader.table(name)).collect::<Vec<_>>())
    };
    let (tables, insert_only) = (patterns("tables"), patterns("insert_only").unwrap_or_default());

    let publication = section.get("publication").and_then(|node| reader.text(node));
    if let Some(name) = &publication {
        if !(1..=LONGEST_NAME).contains(&name.value.len()) {
            reader
                .problems
                .push(name.error(format!("a publication's name has 1 to {LONGEST_NAME} bytes")));
        }
        reader.problems.extend(insert_only.first().map(|table| {
            table
                .error("`insert_only` needs waybill's own publications")
                .fix("remove `publication` or `insert_only`")
        }));
    }
    let slot = section.get("slot").and_then(|node| reader.text(node));
    if let Some(name) = &slot {
        let is_legal =
            name.value.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_legal || !(1..=LONGEST_NAME).contains(&name.value.len()) {
            let fix = format!("use 1 to {LONGEST_NAME} lower-case letters, digits and underscores");
            reader
                .problems
                .push(name.error("PostgreSQL does not allow this name for a slot").fix(fix));
        }
    }
    let modes = [
        ("initial", SnapshotMode::Initial),
        ("never", SnapshotMode::Never),
        ("only", SnapshotMode::Only),
    ];
    let snapshot = reader.choice(section.get("snapshot"), &modes).unwrap_or_default();
    Some(Settings {
        pipeline: context.name.clone(),
        url: url?,
        tables,
        insert_only,
        publication: publication.map(|name| name.value),
        slot: slot.map(|name| name.value),
        snapshot,
        until_caught_up: context.overrides.purpose.until_caught_up,
        dry_run: context.overrides.purpose.dry_run,
    })
}
