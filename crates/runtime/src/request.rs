//! Asking a pipeline to send tables again, or to repair their topics.
//!
//! A request is a state entry beside the checkpoint, which the pipeline takes up when it starts.

use std::collections::{BTreeMap, BTreeSet};

use waybill_config::Pipeline;
use waybill_core::{Commit, Diagnostic, Error, Result, Stop, TablePattern};
use waybill_database::SnapshotMode;
pub use waybill_database::tables::TableName;
use waybill_database::tables::{Cause, RepairRequest, StoredState};
use waybill_engine::Retries;
use waybill_kafka::KafkaSink;

use crate::checkpoint::{self, Endpoints, StoredPosition};

/// The captured tables that some names or patterns select.
pub struct Selection {
    pub selected: BTreeSet<TableName>,
    /// An error for each name that selects no table.
    pub unmatched: Vec<Diagnostic>,
    /// What would stop a read of the selected tables. No request should be made if one of these
    /// is an error.
    pub diagnostics: Vec<Diagnostic>,
}

/// With no `patterns`, every captured table is selected.
pub fn select(endpoints: &Endpoints, patterns: &[String], stop: &Stop) -> Result<Selection> {
    let database = endpoints.database.with_snapshots();
    let found = database.preflight(stop)?;
    let mut tables = [found.tables, found.uncaptured].concat();
    let mut unmatched = Vec::new();
    let mut parsed = Vec::new();
    for text in patterns {
        let pattern = TablePattern::parse(text).map(|it| it.or_schema(database.default_schema()));
        match pattern {
            Some(pattern) if tables.iter().any(|it| pattern.matches(&it.schema, &it.name)) => {
                parsed.push(pattern)
            }
            _ => {
                let error = Diagnostic::error(format!("`{text}` is not among the captured tables"));
                unmatched.push(error.suggest(text, tables.iter().map(ToString::to_string)));
            }
        }
    }
    if !patterns.is_empty() {
        tables.retain(|table| parsed.iter().any(|it| it.matches(&table.schema, &table.name)));
    }
    let narrowed = database.narrowed_to(tables.iter().map(|table| table.id).collect());
    Ok(Selection {
        selected: tables.iter().map(|table| TableName::of(table)).collect(),
        unmatched,
        diagnostics: narrowed.preflight(stop)?.diagnostics,
    })
}

/// A pipeline that has run, and can be asked for something.
pub struct Requester<'a> {
    pipeline: &'a Pipeline,
    endpoints: &'a Endpoints,
    stored: StoredPosition,
    stop: &'a Stop,
}

impl<'a> Requester<'a> {
    pub fn new(pipeline: &'a Pipeline, endpoints: &'a Endpoints, stop: &'a Stop) -> Result<Self> {
        let stored = checkpoint::read(pipeline, endpoints.source, stop)?;
        let stored =
            stored.ok_or_else(|| Error::stop("the pipeline has not run yet").fix("run it"))?;
        Ok(Self { pipeline, endpoints, stored, stop })
    }

    pub fn snapshot(&self, tables: &BTreeSet<TableName>) -> Result<()> {
        self.submit(tables.iter().map(StoredState::snapshot_request).collect())
    }

    /// `are_named` says that the user chose these tables, and did not ask for all.
    pub fn repair(
        &self,
        tables: &BTreeSet<TableName>,
        are_named: bool,
        claims: bool,
    ) -> Result<()> {
        let request = |table: &TableName| {
            RepairRequest {
                table: table.clone(),
                cause: Cause::Request,
                is_named: are_named,
                claims,
                dead_letters_since: None,
            }
            .to_entry()
        };
        self.submit(tables.iter().map(request).collect())
    }

    /// Has the pipeline send those rows of `tables` that became dead letters, as they are now. Each
    /// table comes with the time of its oldest dead letter.
    pub(crate) fn resend_rows(&self, tables: &BTreeMap<TableName, i64>) -> Result<()> {
        let request = |(table, &since): (&TableName, &i64)| {
            let (table, cause) = (table.clone(), Cause::Request);
            RepairRequest {
                table,
                cause,
                is_named: false,
                claims: false,
                dead_letters_since: Some(since),
            }
            .to_entry()
        };
        self.submit(tables.iter().map(request).collect())
    }

    /// Why the pipeline cannot resume without missing changes, if it cannot. Fails if the pipeline
    /// has no stream, and so cannot repair at all.
    pub fn find_gap(&self) -> Result<Option<Diagnostic>> {
        let database = &self.endpoints.database;
        if database.options().snapshot == SnapshotMode::Only {
            return Err(Error::stop(
                "a repair needs the log, which `snapshot: only` does not read",
            )
            .fix("run `waybill snapshot`"));
        }
        database.find_gap(&self.stored.position, self.stop)
    }

    /// Moves the checkpoint to the end of the log, and in the same commit asks for a repair of each
    /// of `tables`, which must be all that are captured.
    pub fn skip_gap(
        &self,
        tables: &BTreeSet<TableName>,
        named: &BTreeSet<TableName>,
        claims: bool,
    ) -> Result<()> {
        let request = |table: &TableName| {
            let is_named = named.contains(table);
            let claims = claims && (is_named || named.is_empty());
            RepairRequest {
                table: table.clone(),
                cause: Cause::Gap,
                is_named,
                claims,
                dead_letters_since: None,
            }
            .to_entry()
        };
        self.endpoints.database.skip_gap(&self.stored.position, self.stop, &mut |position| {
            self.commit(&Commit {
                checkpoint: self.stored.successor(
                    self.pipeline,
                    self.endpoints.source,
                    position,
                )?,
                state_entries: tables.iter().map(request).collect(),
                ..Commit::default()
            })
        })
    }

    fn submit(&self, state_entries: Vec<(String, Vec<u8>)>) -> Result<()> {
        if state_entries.is_empty() {
            return Ok(());
        }
        self.commit(&Commit { state_entries, ..Commit::default() })?;
        self.endpoints.database.wake(self.stop)
    }

    fn commit(&self, commit: &Commit) -> Result<()> {
        let sink = KafkaSink::new(self.endpoints.kafka.clone());
        let mut retries = Retries::default();
        while let Err(error) = sink.write_state(commit, self.stop) {
            retries.pause_after(error, self.stop)?;
        }
        Ok(())
    }
}
