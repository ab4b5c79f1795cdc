//! The state of all tables, and what each event in the database does to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use waybill_core::calendar::now_micros;
use waybill_core::{ExcludedColumns, Result, lock};

use super::journal::{Journal, Write};
use super::stored::{self, WITHHELD_ENTRY};
use super::{
    Cause, Details, Mark, Repair, RepairRequest, StoredState, TableName, TableState, TableStatus,
};
use crate::snapshot::TableProgress;
use crate::{CaptureOptions, Mirror, SnapshotMode};

/// A dropped table is remembered, so that its topic is repaired if its name comes back. Beyond
/// this many, the oldest is forgotten.
const MAX_DROPPED_TABLES: usize = 1000;

/// The tables of one session.
pub struct Tables<D> {
    states: BTreeMap<TableName, TableState<D>>,
    /// The tables that are still to be read, each with its generation: a number that changes
    /// whenever rows that were read from it, and are not yet sent, become invalid.
    pending: BTreeMap<TableName, u64>,
    /// The tables that were edited since the last position.
    edited: BTreeSet<TableName>,
    /// An entry was written since the last position.
    has_new_writes: bool,
    /// For a table whose repair is running, the repair that it needs after that one.
    follow_ups: HashMap<TableName, Option<Repair>>,
    withheld: Arc<ExcludedColumns>,
    journal: Arc<Journal>,
    /// The number of positions made so far.
    serial: u64,
    /// Counts the edits, so that others can tell that nothing has changed.
    version: u64,
    mirror: Option<Arc<dyn Mirror>>,
    snapshot_mode: SnapshotMode,
}

impl<D: Details> Tables<D> {
    /// Restores the tables. Their requests are taken up by [`Tables::accept_requests`].
    pub fn restore(stored: &StoredState, options: &CaptureOptions) -> Result<Self> {
        let journal =
            Journal { writes: <_>::default(), confirmed: 0.into(), board: options.board.clone() };
        let mut tables = Self {
            states: BTreeMap::new(),
            pending: BTreeMap::new(),
            edited: BTreeSet::new(),
            has_new_writes: false,
            follow_ups: HashMap::new(),
            withheld: stored.withheld.clone().unwrap_or_default().into(),
            journal: Arc::new(journal),
            serial: 0,
            version: 0,
            mirror: options.mirror.clone(),
            snapshot_mode: options.snapshot,
        };
        for state in stored.tables::<D>()? {
            options.board.update(state.name.clone(), Some(TableStatus::of(&state)));
            if state.is_pending() {
                tables.pending.insert(state.name.clone(), 0);
            }
            tables.states.insert(state.name.clone(), state);
        }
        let drifted = tables.all().filter(|state| state.drift.is_some()).map(|it| it.name.clone());
        for name in Vec::from_iter(drifted) {
            // The user has set `mirror: false` since.
            if !tables.is_mirrored(&name, Cause::Alter) {
                tables.edit(&name, |state| state.drift = None);
            }
        }
        Ok(tables)
    }

    /// Schedules what users have asked for the `captured` tables, and takes those requests out of
    /// `stored`. The commit that stores the schedule also deletes the requests, so a crash can
    /// neither lose a request nor repeat it.
    pub fn accept_requests(&mut self, stored: &mut StoredState, captured: &BTreeSet<TableName>) {
        if stored.repair_requests.iter().any(|request| request.cause == Cause::Gap) {
            self.accept_gap(captured);
        }
        if !stored.snapshot_requests.is_empty() {
            let mut requested = BTreeSet::from_iter(stored.snapshot_requests.drain(..));
            let accepted = Vec::from_iter(
                captured.iter().filter(|name| requested.contains(&name.to_string())),
            );
            for name in accepted {
                tracing::info!("sending `{name}` again, as was asked");
                requested.remove(&name.to_string());
                self.write(stored::snapshot_request_entry(&name.to_string()), Vec::new(), None);
                self.backfill(name, TableProgress::send_again());
                self.edit(name, |state| _ = state.drift.take_if(|_| !state.may_have_extra_keys));
            }
            stored.snapshot_requests.extend(requested);
        }
        let is_due = |request: &mut RepairRequest| {
            request.cause == Cause::Gap || captured.contains(&request.table)
        };
        for request in stored.repair_requests.extract_if(.., is_due) {
            self.write(request.entry_name(), Vec::new(), None);
            if captured.contains(&request.table) {
                self.edit(&request.table, |state| state.has_claimed |= request.claims);
                let RepairRequest { is_named, dead_letters_since, .. } = request;
                self.schedule(
                    &request.table,
                    Repair {
                        is_requested: true,
                        is_named,
                        dead_letters_since,
                        ..Repair::new(request.cause)
                    },
                );
            }
        }
    }

    /// Handles a part of the log that was skipped, in which any table may have come, gone or changed.
    fn accept_gap(&mut self, captured: &BTreeSet<TableName>) {
        let live = self.all_live().map(|state| state.name.clone());
        for name in Vec::from_iter(live.filter(|name| !captured.contains(name))) {
            self.drop_table(&name);
        }
        for name in captured {
            self.schedule(
                name,
                Repair { is_requested: true, has_unsent_rows: true, ..Repair::new(Cause::Gap) },
            );
        }
    }

    /// Deletes the requests that are left in `stored`, whose tables are not captured.
    pub fn refuse_requests(&mut self, stored: StoredState) {
        let snapshots = stored
            .snapshot_requests
            .iter()
            .map(|it| (it.clone(), stored::snapshot_request_entry(it)));
        let repairs =
            stored.repair_requests.iter().map(|it| (it.table.to_string(), it.entry_name()));
        for (table, entry) in snapshots.chain(repairs) {
            tracing::warn!(
                "the request for `{table}` is dropped, since that table is not captured"
            );
            self.write(entry, Vec::new(), None);
        }
    }

    pub fn get(&self, name: &TableName) -> Option<&TableState<D>> {
        self.states.get(name)
    }

    /// The table's state, unless the table is unknown or dropped.
    pub fn live(&self, name: &TableName) -> Option<&TableState<D>> {
        self.states.get(name).filter(|state| state.dropped_at.is_none())
    }

    pub fn all(&self) -> impl Iterator<Item = &TableState<D>> {
        self.states.values()
    }

    pub fn all_live(&self) -> impl Iterator<Item = &TableState<D>> {
        self.all().filter(|state| state.dropped_at.is_none())
    }

    /// The tables that are still to be read, in the order of their names.
    pub fn pending(&self) -> impl Iterator<Item = &TableState<D>> {
        self.pending.keys().filter_map(|name| self.states.get(name))
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// The tables that the first snapshot has yet to read, in the order of their names.
    pub fn in_snapshot(&self) -> impl Iterator<Item = &TableState<D>> {
        self.pending().filter(|state| state.snapshot.is_some())
    }

    /// Changes a table's state, which starts empty if the table is unknown.
    pub fn edit(&mut self, name: &TableName, edit: impl FnOnce(&mut TableState<D>)) {
        let earlier = self.states.get(name);
        let mut state = earlier
            .cloned()
            .unwrap_or_else(|| TableState { name: name.clone(), ..TableState::default() });
        edit(&mut state);
        if earlier == Some(&state) {
            return;
        }
        self.version += 1;
        if state.is_pending() {
            self.pending.entry(name.clone()).or_insert(self.version);
        } else {
            self.pending.remove(name);
        }
        self.states.insert(name.clone(), state);
        self.edited.insert(name.clone());
    }

    /// Forgets every table, for a source that starts afresh.
    pub fn clear(&mut self) {
        self.edited.extend(std::mem::take(&mut self.states).into_keys());
        self.pending.clear();
    }

    /// Schedules a read of all the table's rows, from `progress`.
    pub fn backfill(&mut self, name: &TableName, progress: TableProgress) {
        let streams = self.snapshot_mode != SnapshotMode::Only;
        self.edit(name, |state| {
            if streams && state.snapshot.is_none() {
                state.backfill = Some(progress);
            } else {
                state.snapshot = Some(progress);
            }
            state.failure = None;
            state.dropped_at = None;
            state.lacks_old_rows = false;
            state.was_unread = false;
        });
        self.invalidate(name);
    }

    /// Whether a repair follows when `cause` changes the table.
    pub fn is_mirrored(&self, name: &TableName, cause: Cause) -> bool {
        self.snapshot_mode != SnapshotMode::Only
            && !self.get(name).is_some_and(|state| state.is_insert_only)
            && self.mirror.as_ref().is_some_and(|mirror| mirror.is_mirrored(name, cause))
    }

    /// Handles a change that the log does not hold. Returns whether a repair will follow.
    pub fn suspect(&mut self, name: &TableName, repair: Repair) -> bool {
        if !matches!(repair.cause, Cause::Cascade | Cause::LargeValue) {
            self.invalidate(name);
        }
        if repair.cause == Cause::Truncate {
            self.edit(name, |state| state.was_truncated = true);
        }
        let is_mirrored = self.is_mirrored(name, repair.cause);
        if is_mirrored {
            self.schedule(name, repair);
        }
        is_mirrored
    }

    fn schedule(&mut self, name: &TableName, repair: Repair) {
        if let Some(next) = self.follow_ups.get_mut(name) {
            *next = Some(repair.merged_with(*next));
        }
        self.edit(name, |state| {
            state.repair = Some(repair.merged_with(state.repair));
            state.dropped_at = None;
            state.may_have_extra_keys |= repair.dead_letters_since.is_none()
                && !matches!(repair.cause, Cause::Alter | Cause::Rewrite | Cause::LargeValue);
        });
    }

    /// Starts collecting the causes that the repair which is about to begin may miss.
    pub(crate) fn begin_repair(&mut self, name: &TableName) {
        self.follow_ups.insert(name.clone(), None);
    }

    /// Returns the repair for the causes since [`Tables::begin_repair`], if there were any.
    pub(crate) fn end_repair(&mut self, name: &TableName) -> Option<Repair> {
        self.follow_ups.remove(name).flatten()
    }

    /// Handles a table that was dropped, renamed or left out of the pipeline.
    pub fn drop_table(&mut self, name: &TableName) {
        let Some(state) = self.live(name) else { return };
        let unread = state.snapshot.as_ref().or(state.backfill.as_ref());
        if unread.is_some_and(|progress| !progress.repeats) {
            tracing::warn!("`{name}` is no longer captured, and not all of its rows were read");
            self.journal.board.count_missed_table();
        } else {
            tracing::warn!("`{name}` is no longer captured; its topic keeps what it has");
        }
        self.edit(name, |state| {
            state.dropped_at = Some(now_micros());
            state.was_unread |= state.snapshot.is_some() || state.backfill.is_some();
            state.snapshot = None;
            state.backfill = None;
            state.failure = None;
            state.repair = None;
            state.drift = None;
        });
        self.invalidate(name);
        let dropped = self.all().filter_map(|state| Some((state.dropped_at?, &state.name)));
        let dropped = Vec::from_iter(dropped);
        if dropped.len() > MAX_DROPPED_TABLES
            && let Some(oldest) = dropped.into_iter().min().map(|(_, name)| name.clone())
        {
            self.states.remove(&oldest);
            self.edited.insert(oldest);
        }
    }

    /// Discards the rows that were read from the table, and are not yet sent.
    pub(crate) fn invalidate(&mut self, name: &TableName) {
        self.version += 1;
        if let Some(generation) = self.pending.get_mut(name) {
            *generation = self.version;
        }
    }

    /// None if the table is not pending.
    pub(crate) fn generation(&self, name: &TableName) -> Option<u64> {
        self.pending.get(name).copied()
    }

    /// A number that changes whenever any table's state does.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn withheld(&self) -> &Arc<ExcludedColumns> {
        &self.withheld
    }

    pub fn set_withheld(&mut self, withheld: ExcludedColumns) {
        if withheld != *self.withheld {
            self.write(WITHHELD_ENTRY.into(), stored::to_json(&withheld), None);
            self.withheld = withheld.into();
            self.version += 1;
        }
    }

    /// Whether any state has changed since the last position was made.
    pub fn has_edits(&self) -> bool {
        !self.edited.is_empty() || self.has_new_writes
    }

    /// Makes the tables' part of a new position.
    pub fn mark(&mut self) -> Mark {
        self.flush();
        self.has_new_writes = false;
        self.serial += 1;
        Mark { journal: self.journal.clone(), serial: self.serial }
    }

    /// The number of positions made so far.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Whether the sink has committed every position made so far.
    pub fn is_all_confirmed(&self) -> bool {
        self.journal.confirmed.load(Ordering::Acquire) == self.serial
    }

    /// Makes all edits part of every position after the first `serial`, none of which may have
    /// reached the engine yet. It is for edits that a batch's transactions turn out to need.
    pub fn backdate(&mut self, serial: u64) {
        if self.has_edits() {
            self.flush();
            for write in lock(&self.journal.writes).iter_mut() {
                write.serial = write.serial.min(serial + 1);
            }
        }
    }

    fn flush(&mut self) {
        while let Some(name) = self.edited.pop_first() {
            let state = self.states.get(&name);
            let value = state.map(stored::to_json).unwrap_or_default();
            let status = state.map(TableStatus::of);
            self.write(stored::table_entry(&name), value, Some((name, status)));
        }
    }

    fn write(
        &mut self,
        name: String,
        value: Vec<u8>,
        status: Option<(TableName, Option<TableStatus>)>,
    ) {
        self.has_new_writes = true;
        lock(&self.journal.writes).push(Write { serial: self.serial + 1, name, value, status });
    }
}

#[cfg(test)]
mod tests {
    use waybill_core::Commit;

    use super::*;

    fn written(mark: &Mark) -> Vec<String> {
        let mut commit = Commit::default();
        mark.attach(&mut commit);
        let show = |(name, value)| format!("{name} {}", String::from_utf8(value).unwrap());
        commit.state_entries.into_iter().map(show).collect()
    }

    #[test]
    fn an_entry_is_written_from_its_own_position_until_a_commit_succeeds() {
        let request = |prefix: &str| match prefix {
            "snapshots/" => Ok(vec![b"s.t".to_vec()]),
            _ => Ok(Vec::new()),
        };
        let mut stored = StoredState::read(&mut { request }).unwrap();
        let mut tables = Tables::<()>::restore(&stored, &CaptureOptions::default()).unwrap();
        let name = TableName::new("s", "t");
        let before = tables.mark();
        tables.accept_requests(&mut stored, &BTreeSet::from([name.clone()]));
        let accepted = tables.mark();
        tables.edit(&name, |state| state.backfill = None);
        let finished = tables.mark();

        assert_eq!(written(&before), [""; 0]);
        let backfill = r#""backfill":{"streamed":false,"repeats":true,"after":null},"#;
        let entry = |backfill| {
            let fields = format!(r#""schema":"s","table":"t",{backfill}"repairs":0"#);
            format!(r#"tables/["s","t"] {{{fields},"details":null}}"#)
        };
        for _ in 0..2 {
            assert_eq!(written(&accepted), ["snapshots/s.t ".into(), entry(backfill)]);
        }
        accepted.confirm();
        assert_eq!(written(&finished), [entry("")]);
        finished.confirm();
        tables.edit(&name, |state| state.backfill = None);
        assert_eq!(written(&tables.mark()), [""; 0]);
    }
}
