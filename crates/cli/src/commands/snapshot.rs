//! `waybill snapshot`

use waybill_core::{Diagnostic, Error, SNAPSHOT_REQUEST_PREFIX, Stop, TablePattern};
use waybill_database::Preflight;
use waybill_engine::Retries;

use super::{FileArguments, stored};
use crate::report::{self, Failure};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// A captured table, as in the source's `tables`
    table: String,
}

pub fn snapshot(Arguments { file, table }: &Arguments) -> Result<(), Failure> {
    let (pipeline, stop) = (file.load_for_admin()?, Stop::default());
    let (index, database, sink) = stored::ends(&pipeline)?;
    let database = database.with_snapshots();
    let Preflight { mut tables, uncaptured, .. } = database.preflight(&stop)?;
    tables.extend(uncaptured);
    let pattern =
        TablePattern::parse(table).map(|pattern| pattern.or_schema(database.default_schema()));
    let named = tables
        .iter()
        .filter(|it| pattern.as_ref().is_some_and(|pattern| pattern.matches(&it.schema, &it.name)));
    let names = Vec::from_iter(named.clone().map(ToString::to_string));
    // A request cannot be withdrawn, and one that cannot be met would stop the pipeline.
    let requested = database.narrowed_to(named.map(|table| table.id).collect());
    report::show(&requested.preflight(&stop)?.diagnostics)?;
    if names.is_empty() {
        return Err(report::mistake(
            Diagnostic::error(format!("`{table}` is not among the captured tables"))
                .suggest(table, tables.iter().map(ToString::to_string)),
        ));
    }
    stored::position(&pipeline, index, &stop)?
        .ok_or_else(|| Error::stop("the pipeline has not run yet").fix("run it"))?;
    for name in &names {
        let mut retries = Retries::default();
        while let Err(error) = sink.write_state_entry(
            format!("{SNAPSHOT_REQUEST_PREFIX}{name}"),
            name.clone().into(),
            &stop,
        ) {
            retries.pause_after(error, &stop)?;
        }
    }
    // A pipeline finds the request at its next commit, which this brings on.
    _ = database.catch_up_target(&stop)?;
    terminal::say(&format!(
        "ok: the pipeline sends `{}` again, at once or when it next runs",
        names.join("`, `")
    ));
    Ok(())
}
