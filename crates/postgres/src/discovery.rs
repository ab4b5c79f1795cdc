//! Following tables as they are created, altered and dropped: polling the catalog, keeping the
//! publications in step with it, and deciding which of the stream's tables are delivered.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use waybill_core::{Diagnostic, Error, ExcludedColumns, Op, Recovery, Result};
use waybill_database::tables::TableName;

use crate::Settings;
use crate::catalog::{CatalogScan, CatalogTable, Fingerprint, await_visibility};
use crate::checkpoint::{Progress, Version1};
use crate::exclusions::WithheldTracker;
use crate::lsn::Lsn;
use crate::pgoutput::Relation;
use crate::publication::Publications;
use crate::slot::{self};
use crate::tracking::{self, Observation};
use crate::wire::Connection;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The pause after a poll is this multiple of its duration, if that exceeds [`POLL_INTERVAL`]. That
/// limits the cost of a large catalog.
const POLL_SPACING: u32 = 50;

/// A streamed `TRUNCATE` brings the next poll this close, which starts the table's repair.
const TRUNCATE_POLL_DELAY: Duration = Duration::from_millis(200);

/// Keeps the publications and the tables' state in step with the catalog.
pub struct TableDiscovery {
    pub publications: Publications,
    /// The captured tables at the last poll, sorted by schema and name.
    pub tables: Vec<CatalogTable>,
    /// The observation that the stream has yet to reach.
    observation: Option<Observation>,
    /// A table is waiting to be published.
    pub is_behind: bool,
    next_poll: Instant,
    /// The warnings that have been logged, so that polls do not repeat them.
    warned: HashSet<String>,
    withheld: WithheldTracker,
    /// [`CatalogScan::oids`] and [`CatalogScan::passed_over`], from the newest scan.
    scanned: HashSet<u32>,
    passed_over: HashSet<u32>,
    /// The name that each captured table had at the last observation that took effect.
    names: HashMap<u32, TableName>,
    /// Whether a table's changes are delivered, decided once after each Relation message.
    verdicts: FxHashMap<u32, bool>,
    /// The schema in which the stream last described each table.
    described_in: HashMap<u32, String>,
    /// The last two tables that the stream described. Before a partition's first change, it
    /// describes the parent and then the partition.
    described: [u32; 2],
}

/// A change in the stream, before it is decoded.
pub struct Arrival<'a> {
    pub relation: &'a Relation,
    pub op: Op,
    pub xid: u64,
}

impl TableDiscovery {
    pub fn new(publications: Publications) -> Self {
        Self {
            publications,
            tables: Vec::new(),
            observation: None,
            is_behind: false,
            next_poll: Instant::now(),
            warned: HashSet::new(),
            withheld: WithheldTracker::default(),
            scanned: HashSet::new(),
            passed_over: HashSet::new(),
            names: HashMap::new(),
            verdicts: FxHashMap::default(),
            described: [0; 2],
            described_in: HashMap::new(),
        }
    }

    /// Whether it is time for the next poll.
    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_poll
    }

    /// The position at which the stream must pause, for [`TableDiscovery::apply`].
    pub fn awaited_position(&self) -> Option<Lsn> {
        self.observation.as_ref().map(|observation| observation.until)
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
        let unpublished = count - scan.tables.len();
        settings.options.board.set_uncaptured_tables(unpublished + scan.rejected.len());
        for (_, error) in failed {
            self.warn_once(&error.diagnostic);
        }
        self.tables.clone_from(&scan.tables);
        self.note_scan(&mut scan);
        Ok((scan, moved))
    }

    /// Publishes new tables, and observes the catalog unless an earlier observation is still
    /// waiting for the stream. Call it only between transactions.
    pub fn poll(
        &mut self,
        control: &mut Connection,
        settings: &Settings,
        progress: &mut Progress,
    ) -> Result<()> {
        let start = Instant::now();
        if control.is_standby && !control.is_in_recovery()? {
            return Err(Error::retry("the standby has been promoted")
                .fix("none: the stream goes on from it"));
        }
        let since = log_position(control, settings)?;
        self.publications.refresh(control)?;
        self.publications.check_unchanged(&progress.state.publications)?;
        let (scan, moved) = self.publish(control, settings, true)?;
        for (table, diagnostic) in &scan.rejected {
            // If the application's writes were failing, the table has just been unpublished.
            if progress
                .tables
                .live(&table.table_name())
                .is_some_and(|it| it.details.oid == table.oid)
            {
                return Err(diagnostic.clone().into());
            }
            self.warn_once(&Diagnostic {
                message: format!("{}; it is not captured", diagnostic.message),
                ..diagnostic.clone()
            });
        }
        for diagnostic in &scan.table_warnings {
            self.warn_once(diagnostic);
        }
        if self.observation.is_none() {
            let observation = self.observe(control, settings, since)?;
            if progress.state.version_1 != Version1::default() {
                let old = std::mem::take(&mut Arc::make_mut(&mut progress.state).version_1);
                observation.migrate(old, &moved, settings, progress);
            }
            self.observation = Some(observation);
        }
        self.track_withheld(control, settings, progress)?;
        let spent = start.elapsed().min(Duration::from_secs(1));
        let interval =
            if self.is_behind { POLL_INTERVAL } else { POLL_INTERVAL.max(spent * POLL_SPACING) };
        self.next_poll = Instant::now() + interval;
        Ok(())
    }

    /// Observes the tables that were last published. `since` is a position from before that.
    pub fn observe(
        &self,
        control: &mut Connection,
        settings: &Settings,
        since: Lsn,
    ) -> Result<Observation> {
        // A table that is still to be published is DDL that this observation does not account for.
        let since = if self.is_behind { None } else { Some(since) };
        let mut observation = Observation {
            since,
            until: Lsn::default(),
            tables: self.tables.clone(),
            fingerprints: HashMap::new(),
            omits_changes: self.publications.omits_changes(),
        };
        if settings.streams() {
            if settings.options.mirror.is_some() {
                let oids = Vec::from_iter(self.tables.iter().map(|table| table.oid));
                observation.fingerprints =
                    Fingerprint::of_tables(control, &oids, &self.publications.oids())?;
            }
            observation.until = slot::end_of_log(control)?;
        }
        Ok(observation)
    }

    /// Lets the waiting observation take effect. Returns its tables, and whether one of them is in
    /// another schema than the stream has said.
    pub fn apply(
        &mut self,
        settings: &Settings,
        progress: &mut Progress,
    ) -> (Vec<CatalogTable>, bool) {
        let Some(observation) = self.observation.take() else { return (Vec::new(), false) };
        let tables = observation.tables.clone();
        observation.apply(settings, progress);
        self.index_names(progress);
        let has_moved = |table: &CatalogTable| {
            self.described_in.get(&table.oid).is_some_and(|schema| *schema != table.schema)
        };
        let has_moved = tables.iter().any(has_moved);
        if has_moved {
            self.described_in.clear();
        }
        (tables, has_moved)
    }

    pub fn index_names(&mut self, progress: &Progress) {
        self.names =
            progress.tables.all_live().map(|it| (it.details.oid, it.name.clone())).collect();
    }

    /// Brings the excluded columns up to date with the tables as they are now.
    pub fn track_withheld(
        &mut self,
        control: &mut Connection,
        settings: &Settings,
        progress: &mut Progress,
    ) -> Result<()> {
        let stream = if settings.streams() { progress.lsn } else { None };
        let known = ExcludedColumns::clone(progress.tables.withheld());
        let exclusions = &settings.options.exclusions;
        let withheld = self.withheld.update(control, exclusions, &self.tables, stream, known)?;
        progress.tables.set_withheld(withheld);
        Ok(())
    }

    /// Call for each Relation message.
    pub fn note_relation(&mut self, oid: u32) {
        self.verdicts.remove(&oid);
        self.described = [self.described[1], oid];
    }

    /// Whether a change is to be delivered. Call it for each change.
    #[inline]
    pub fn delivers(
        &mut self,
        arrival: &Arrival<'_>,
        control: &mut Connection,
        settings: &Settings,
        progress: &mut Progress,
    ) -> Result<bool> {
        match self.verdicts.get(&arrival.relation.oid) {
            Some(&verdict) if arrival.op != Op::Truncate => Ok(verdict),
            _ => self.decide(arrival, control, settings, progress),
        }
    }

    /// Decides about a table that the stream has just described or truncated, and notes what that
    /// shows of it.
    #[cold]
    fn decide(
        &mut self,
        &Arrival { relation, op, xid }: &Arrival<'_>,
        control: &mut Connection,
        settings: &Settings,
        progress: &mut Progress,
    ) -> Result<bool> {
        let oid = relation.oid;
        let name = TableName::new(&relation.schema, &relation.name);
        let is_selected = settings.selects(&relation.schema, &relation.name);
        // A user's publication can carry a table from its creation, and it may be an extension's.
        if is_selected && !self.scanned.contains(&oid) && !settings.manages_publications() {
            await_visibility(control, xid)?;
            self.note_scan(&mut self.publications.scan_catalog(control, settings)?);
        }
        let verdict = if is_selected {
            // pg_repack's work tables hold copies of whole rows, and are soon dropped.
            let is_work_table = relation.schema == "repack" && !self.scanned.contains(&oid);
            !self.passed_over.contains(&oid) && !is_work_table
        } else {
            // The table was renamed, and `tables` was changed to match.
            self.names.get(&oid) == Some(&name) && self.tables.iter().any(|table| table.oid == oid)
        };
        self.verdicts.insert(oid, verdict);
        self.described_in.insert(oid, relation.schema.clone());
        if let Some(former) = self.names.get(&oid).filter(|&former| *former != name) {
            progress.tables.edit(former, |state| state.details.sightings.was_swapped = true);
        }
        let [parent, partition] = std::mem::take(&mut self.described);
        if !verdict {
            return Ok(false);
        }
        if progress.tables.get(&name).is_none() {
            tracking::add_table(&name, oid, settings, progress);
        }
        let is_truncate = op == Op::Truncate;
        let partition = (parent == oid && partition != oid && !is_truncate).then_some(partition);
        if settings.options.mirror.is_some() {
            progress.tables.edit(&name, |state| {
                let details = &mut state.details;
                details.sightings.was_truncated |= is_truncate;
                details.sightings.was_swapped |= details.oid != oid;
                details.sightings.note(details.fingerprint.as_ref(), &relation.columns, partition);
            });
            if is_truncate {
                self.next_poll = self.next_poll.min(Instant::now() + TRUNCATE_POLL_DELAY);
            }
        }
        Ok(true)
    }

    fn note_scan(&mut self, scan: &mut CatalogScan) {
        self.scanned = std::mem::take(&mut scan.oids);
        self.passed_over = std::mem::take(&mut scan.passed_over);
        self.verdicts.retain(|oid, is_delivered| *is_delivered && self.scanned.contains(oid));
        self.described_in.retain(|oid, _| self.scanned.contains(oid));
    }

    fn warn_once(&mut self, diagnostic: &Diagnostic) {
        if self.warned.insert(diagnostic.message.clone()) {
            tracing::warn!("{diagnostic}");
        }
    }
}

/// The log's insert position, or a standby's replay position; zero for a source that does not read the log.
pub fn log_position(control: &mut Connection, settings: &Settings) -> Result<Lsn> {
    if settings.streams() {
        control.value(
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                ELSE pg_current_wal_insert_lsn() END",
        )
    } else {
        Ok(Lsn::default())
    }
}
