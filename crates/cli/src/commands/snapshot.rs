//! `waybill snapshot`

use waybill_core::{Diagnostic, Stop};
use waybill_runtime::checkpoint::Endpoints;
use waybill_runtime::snapshot::{self, Selection};

use super::FileArguments;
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
    let pipeline = file.load_for_admin()?;
    let stop = Stop::default();
    let endpoints = Endpoints::of(&pipeline).map_err(report::mistake)?;
    let Selection { selected, captured, diagnostics } = snapshot::select(&endpoints, table, &stop)?;
    report::show(&diagnostics)?;
    if selected.is_empty() {
        let error = Diagnostic::error(format!("`{table}` is not among the captured tables"));
        return Err(report::mistake(error.suggest(table, captured)));
    }
    snapshot::request(&pipeline, &endpoints, &selected, &stop)?;
    terminal::say(&format!(
        "ok: the pipeline sends `{}` again, at once or when it next runs",
        selected.join("`, `")
    ));
    Ok(())
}
