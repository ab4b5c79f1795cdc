//! Polling the catalog, to follow tables as they are created, altered and dropped.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use waybill_core::{Diagnostic, Error, ExcludedColumns, Recovery, Result};
use waybill_database::snapshot::TableProgress;
use waybill_database::{SnapshotMode, SnapshotRequests};

use crate::Settings;
use crate::catalog::{CatalogScan, CatalogTable};
use crate::checkpoint::{PendingSnapshot, Progress};
use crate::exclusions::WithheldTracker;
use crate::lsn::Lsn;
use crate::pgoutput::Relation;
use crate::publication::Publications;
use crate::slot::START_OVER;
use crate::wire::Connection;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The pause after a poll is this multiple of its duration, if that exceeds [`POLL_INTERVAL`]. That
/// limits the cost of a large catalog.
const POLL_SPACING: u32 = 50;

/// Keeps the publications and the source's state in step with the catalog.
pub struct TableDiscovery {
    pub publications: Publications,
    /// The captured tables at the last poll, sorted by schema and name.
    pub tables: Vec<CatalogTable>,
    /// Tables that are no longer captured, each with the position by which the stream is past
    /// its last change.
    leaving: HashMap<u32, Lsn>,
    /// A table is waiting to be published.
    pub is_behind: bool,
    next_poll: Instant,
    /// The warnings that have been logged, so that polls do not repeat them.
    warned: HashSet<String>,
    withheld: WithheldTracker,
}

impl TableDiscovery {
    pub fn new(publications: Publications) -> Self {
        Self {
            publications,
            tables: Vec::new(),
            leaving: HashMap::new(),
            is_behind: false,
            next_poll: Instant::now(),
            warned: HashSet::new(),
            withheld: WithheldTracker::default(),
        }
    }

    /// Returns `known`, updated with the excluded columns of the tables as they are now.
    pub fn withheld(
        &mut self,
        control: &mut Connection,
        settings: &Settings,
        stream: Option<Lsn>,
        known: ExcludedColumns,
    ) -> Result<ExcludedColumns> {
        self.withheld.update(control, &settings.options.exclusions, &self.tables, stream, known)
    }

    /// Whether it is time for the next poll.
    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_poll
    }

    /// Whether a change to this table is to be delivered.
    pub fn delivers(&self, relation: &Relation, settings: &Settings, progress: &Progress) -> bool {
        progress.state().is_live(relation.oid)
            && (!self.leaving.contains_key(&relation.oid)
                || settings.selects(&relation.schema, &relation.name))
    }

    /// Publishes the tables that the settings select. Returns the catalog scan, and the oids of the
    /// tables that moved from one of waybill's publications to the other, which leaves no gap.
    /// `has_slot` is false at a first start.
    pub fn publish(
        &mut self,
        control: &mut Connection,
        settings: &Settings,
        has_slot: bool,
    ) -> Result<(CatalogScan, HashSet<u32>)> {
        if let Some(diagnostic) =
            self.publications.diagnostics().into_iter().find(Diagnostic::is_error)
        {
            return Err(diagnostic.into());
        }
        let mut scan = self.publications.scan_catalog(control, settings)?;
        let moves = scan
            .tables
            .iter()
            .filter(|table| table.listed.is_some() && !self.publications.lists(table));
        let moved = moves.map(|table| table.oid).collect();
        let (changed, failed) = self.publications.reconcile(control, &scan, has_slot)?;
        if changed {
            scan = self.publications.scan_catalog(control, settings)?;
        }
        let count = scan.tables.len();
        scan.tables.retain(|table| table.listed.is_some() || !settings.streams());
        let denied = failed.iter().filter(|(_, error)| error.recovery() != Recovery::Retry).count();
        self.is_behind = scan.tables.len() + denied < count;
        for (_, error) in failed {
            self.warn_once(&error.diagnostic);
        }
        self.tables.clone_from(&scan.tables);
        Ok((scan, moved))
    }

    /// Brings the publications and the source's state in line with the catalog. Call it only
    /// between transactions.
    pub fn poll(
        &mut self,
        control: &mut Connection,
        settings: &Settings,
        progress: &mut Progress,
    ) -> Result<()> {
        let start = Instant::now();
        self.publications.refresh(control)?;
        if self.publications.oids() != progress.state().publications {
            let names = self.publications.names.join("`, `");
            let message = format!(
                "the publications that the checkpoint was made with are gone or replaced (now: \
                 `{names}`), so changes may have been missed"
            );
            return Err(Error::stop(message).fix(format!(
                "if `publication` was changed in the file, change it back; {START_OVER}"
            )));
        }
        let (scan, moved) = self.publish(control, settings, true)?;
        for (table, diagnostic) in &scan.rejected {
            // If the application's writes were failing, the table has just been unpublished.
            if progress.state().tables.contains_key(&table.oid) {
                return Err(diagnostic.clone().into());
            }
            self.warn_once(&Diagnostic {
                message: format!("{}; it is not captured", diagnostic.message),
                ..diagnostic.clone()
            });
        }
        for table in &scan.tables {
            self.leaving.remove(&table.oid);
            track_table(table, moved.contains(&table.oid), settings, progress);
        }
        for diagnostic in &scan.table_warnings {
            self.warn_once(diagnostic);
        }
        self.untrack_departed_tables(control, settings, &scan, progress)?;
        let stream = if settings.streams() { progress.lsn } else { None };
        let known = ExcludedColumns::clone(&progress.state().withheld);
        let withheld = self.withheld(control, settings, stream, known)?;
        if withheld != *progress.state().withheld {
            progress.edit().withheld = withheld.into();
        }
        let spent = start.elapsed().min(Duration::from_secs(1));
        let interval =
            if self.is_behind { POLL_INTERVAL } else { POLL_INTERVAL.max(spent * POLL_SPACING) };
        self.next_poll = Instant::now() + interval;
        Ok(())
    }

    /// Schedules a snapshot of each table that `requests` names.
    pub fn send_again(&self, requests: SnapshotRequests, progress: &mut Progress) {
        for table in self.tables.iter().filter(|table| requests.contains(&table.to_string())) {
            tracing::info!("sending `{table}` again, as was asked");
            let live = progress.state().is_live(table.oid);
            progress
                .edit()
                .snapshot
                .insert(table.oid, PendingSnapshot { live, progress: TableProgress::send_again() });
        }
        _ = progress.confirmed.requests.set(requests);
    }

    /// Forgets each table that is no longer captured, once the stream is past its last change.
    fn untrack_departed_tables(
        &mut self,
        control: &mut Connection,
        settings: &Settings,
        scan: &CatalogScan,
        progress: &mut Progress,
    ) -> Result<()> {
        let captured: HashSet<_> = scan.tables.iter().map(|table| table.oid).collect();
        let gone: Vec<_> =
            progress.state().tables.keys().copied().filter(|oid| !captured.contains(oid)).collect();
        for oid in gone {
            if progress.state().snapshot.contains_key(&oid) {
                // If its snapshot never began, the table's changes were being skipped, and must
                // stay skipped.
                let state = progress.edit();
                if state.snapshot.remove(&oid).is_some_and(|pending| !pending.live) {
                    state.tables.remove(&oid);
                    continue;
                }
            }
            match self.leaving.get(&oid) {
                Some(&lsn) if progress.has_reached(lsn) => {
                    self.leaving.remove(&oid);
                    progress.edit().tables.remove(&oid);
                }
                Some(_) => {}
                None => {
                    let name: String = control.value(&format!(
                        "SELECT coalesce((SELECT format('`%s`', oid::regclass)
                            FROM pg_class WHERE oid = {oid}),
                            'with oid {oid}, now dropped,')"
                    ))?;
                    tracing::warn!(
                        "table {name} is no longer captured; its topic keeps what it has"
                    );
                    let end = if settings.streams() {
                        control.value("SELECT pg_current_wal_insert_lsn()")?
                    } else {
                        Lsn::default()
                    };
                    self.leaving.insert(oid, end);
                }
            }
        }
        Ok(())
    }

    fn warn_once(&mut self, diagnostic: &Diagnostic) {
        if self.warned.insert(diagnostic.message.clone()) {
            tracing::warn!("{diagnostic}");
        }
    }
}

/// The oid of the table's entry in a publication, or 0 if it has none.
pub fn publication_entry(table: &CatalogTable) -> u32 {
    table.listed.map_or(0, |(_, entry)| entry)
}

/// Adds a new or republished table to the state, and schedules its snapshot if it needs one.
/// `moved` means that the table only went from one of waybill's publications to the other.
fn track_table(table: &CatalogTable, moved: bool, settings: &Settings, progress: &mut Progress) {
    let oid = table.oid;
    let entry = publication_entry(table);
    let known = progress.state().tables.get(&oid).copied();
    if known == Some(entry) {
        return;
    }
    let state = progress.edit();
    let live = state.is_live(oid);
    state.tables.insert(oid, entry);
    // Even `snapshot: never` reads a table younger than the pipeline: all its rows are changes.
    let snapshot = settings.options.snapshot != SnapshotMode::Never || oid > state.newest_table;
    match (known, snapshot) {
        (Some(_), _) if moved => return,
        (None, true) => tracing::info!("capturing `{table}`, starting with a snapshot"),
        (None, false) => {
            tracing::warn!(
                "capturing `{table}` from now on: with `snapshot: never`, its earlier rows are not \
                 sent"
            );
            return;
        }
        (Some(_), true) => tracing::warn!(
            "`{table}` was out of its publication for a time, so it is read again; deletes in that \
             time are missed"
        ),
        (Some(_), false) => {
            tracing::warn!(
                "`{table}` was out of its publication for a time, and its changes in that time are \
                 missed"
            );
            return;
        }
    }
    let progress =
        if known.is_some() { TableProgress::send_again() } else { TableProgress::default() };
    state.snapshot.insert(oid, PendingSnapshot { live, progress });
}
