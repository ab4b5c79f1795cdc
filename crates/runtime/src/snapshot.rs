//! Asking a pipeline to send some tables again.

use std::sync::Arc;

use waybill_config::Pipeline;
use waybill_core::{Diagnostic, Error, Result, SNAPSHOT_REQUEST_PREFIX, Stop, Table, TablePattern};
use waybill_engine::Retries;
use waybill_kafka::KafkaSink;

use crate::checkpoint::{self, Endpoints};

/// The captured tables that a name or pattern selects.
pub struct Selection {
    pub selected: Vec<String>,
    /// All captured tables, for a suggestion.
    pub captured: Vec<String>,
    /// What would stop a snapshot of the selected tables. A request cannot be withdrawn, so none
    /// must be made if one of these is an error.
    pub diagnostics: Vec<Diagnostic>,
}

pub fn select(endpoints: &Endpoints, pattern: &str, stop: &Stop) -> Result<Selection> {
    let database = endpoints.database.with_snapshots();
    let found = database.preflight(stop)?;
    let mut tables = [found.tables, found.uncaptured].concat();
    let names = |tables: &[Arc<Table>]| tables.iter().map(ToString::to_string).collect();
    let captured = names(&tables);
    let pattern =
        TablePattern::parse(pattern).map(|pattern| pattern.or_schema(database.default_schema()));
    tables.retain(|table| {
        pattern.as_ref().is_some_and(|pattern| pattern.matches(&table.schema, &table.name))
    });
    let narrowed = database.narrowed_to(tables.iter().map(|table| table.id).collect());
    Ok(Selection {
        selected: names(&tables),
        captured,
        diagnostics: narrowed.preflight(stop)?.diagnostics,
    })
}

/// Stores a request for each table beside the checkpoint.
pub fn request(
    pipeline: &Pipeline,
    endpoints: &Endpoints,
    tables: &[String],
    stop: &Stop,
) -> Result<()> {
    if checkpoint::read(pipeline, endpoints.source, stop)?.is_none() {
        return Err(Error::stop("the pipeline has not run yet").fix("run it"));
    }
    let sink = KafkaSink::new(endpoints.kafka.clone());
    for table in tables {
        let key = format!("{SNAPSHOT_REQUEST_PREFIX}{table}");
        let mut retries = Retries::default();
        while let Err(error) = sink.write_state_entry(key.clone(), table.clone().into(), stop) {
            retries.pause_after(error, stop)?;
        }
    }
    // A running pipeline finds the requests at its next commit, and a catch-up target causes one.
    _ = endpoints.database.catch_up_target(stop)?;
    Ok(())
}
