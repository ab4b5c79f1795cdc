//! The session's side: starting the workers' tasks, and merging what they read into the stream.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::{Duration, Instant};

use waybill_core::{
    Batch, Change, Entry, Error, Op, ReadProgress, Reading, Record, Recovery, RepairStep, Result,
    Stop, Table,
};

use super::delivery::{Action, Delivery, Piece, Task};
use super::running::Running;
use super::schedule::Schedule;
use super::streamed::Streamed;
use super::worker::{BackfillJob, Connect, Worker};
use super::{Stream, TableReader, window};
use crate::snapshot::TableProgress;
use crate::tables::{Cause, Details, TableName, TableState, Tables};
use crate::{CaptureOptions, Mirror, RepairJob, RepairOutcome};

/// How many deliveries, of about 256 KiB each, may wait for the stream.
const MAX_DELIVERIES: usize = 64;
/// Deliveries go out for this long before the stream has a turn. A silent stream's turn takes
/// 50 ms.
const DELIVERY_TURN: Duration = Duration::from_millis(150);
/// A stream that has more to read keeps its turn for this long.
const STREAM_TURN: Duration = Duration::from_millis(300);
const SCHEDULE_INTERVAL: Duration = Duration::from_millis(100);

/// The backfills and repairs of one session.
pub struct Backfills<R: TableReader> {
    connect: Connect<R>,
    mirror: Option<Arc<dyn Mirror>>,
    until_caught_up: bool,
    /// Ends the workers.
    stop: Stop,
    clock: Arc<AtomicU64>,
    sender: SyncSender<Delivery<R::Position>>,
    deliveries: Receiver<Delivery<R::Position>>,
    /// The oldest delivery, which waits for the stream.
    next: Option<Delivery<R::Position>>,
    /// The backfill worker's queue, once that worker has started.
    jobs: Option<Sender<BackfillJob>>,
    running: HashMap<TableName, Running>,
    schedules: HashMap<TableName, Schedule>,
    streamed: Streamed,
    /// The errors of backfills that will fail again until a person acts.
    failures: BTreeMap<TableName, Error>,
    /// The version of the tables when tasks were last started. None if a task has ended since.
    scheduled_version: Option<u64>,
    scheduled_at: Instant,
    turn: Turn,
    /// Each pending table's count of repairs when the stream reached its end.
    repairs_at_end: Option<HashMap<TableName, u64>>,
}

/// Who is using the session's thread, and since when.
enum Turn {
    Deliveries(Instant),
    Stream { since: Instant, has_more: bool },
}

impl<R: TableReader> Backfills<R> {
    pub fn new<D: Details>(
        options: &CaptureOptions,
        tables: &Tables<D>,
        stop: &Stop,
        connect: impl Fn(&Stop) -> Result<R> + Send + Sync + 'static,
    ) -> Self {
        let (sender, deliveries) = mpsc::sync_channel(MAX_DELIVERIES);
        let mut streamed = Streamed::default();
        for state in tables.pending() {
            if state.backfill.as_ref().is_some_and(|progress| progress.streamed) {
                streamed.note_unknown_rows(&state.name);
            }
        }
        Self {
            connect: Arc::new(connect),
            mirror: options.mirror.clone(),
            until_caught_up: options.until_caught_up,
            stop: stop.child(),
            clock: Arc::default(),
            sender,
            deliveries,
            next: None,
            jobs: None,
            running: HashMap::new(),
            schedules: HashMap::new(),
            streamed,
            failures: BTreeMap::new(),
            scheduled_version: None,
            scheduled_at: Instant::now(),
            turn: Turn::Stream { since: Instant::now(), has_more: false },
            repairs_at_end: None,
        }
    }

    /// Notes the changes in a batch of the stream. Call it before the batch is handed over, and
    /// then [`Tables::backdate`]. `has_more` says whether the stream has a backlog.
    pub fn observe<D: Details>(
        &mut self,
        batch: &mut Batch,
        has_more: bool,
        tables: &mut Tables<D>,
    ) {
        if let Turn::Stream { has_more: turn_has_more, .. } = &mut self.turn {
            *turn_has_more = has_more || batch.is_full();
        }
        if tables.is_idle() {
            return;
        }
        self.admit_keyless(batch, tables);
        let now = self.clock.load(Ordering::SeqCst);
        let changes = Vec::from_iter(batch.entries.iter().filter_map(|entry| match entry {
            Entry::Record(Record::Change(change)) => Some(change),
            _ => None,
        }));
        for run in changes.chunk_by(|one, next| Arc::ptr_eq(&one.table, &next.table)) {
            self.observe_run(run, batch, now, tables);
        }
        self.streamed.limit_rows();
        if self.running.values().map(|it| it.window.len()).sum::<usize>() > window::MAX_KEYS
            && let Some(largest) = self.running.values_mut().max_by_key(|it| it.window.len())
        {
            largest.window.overflow(now);
        }
        self.clock.fetch_add(1, Ordering::SeqCst);
    }

    /// Notes the changes of new tables whose records have no keys, and drops those that remove a row
    /// which was never sent.
    fn admit_keyless<D: Details>(&mut self, batch: &mut Batch, tables: &Tables<D>) {
        batch.entries.retain_mut(|entry| {
            let Entry::Record(Record::Change(change)) = entry else { return true };
            if !change.table.key.is_empty() {
                return true;
            }
            let name = TableName::of(&change.table);
            let backfill = tables.get(&name).and_then(|state| state.backfill.as_ref());
            if backfill.is_none_or(|progress| progress.repeats) || self.has_keys(&change.table) {
                return true;
            }
            self.streamed.rows(&name).admit(change, &batch.values)
        });
    }

    /// Notes changes that share a shape.
    fn observe_run<D: Details>(
        &mut self,
        run: &[&Change],
        batch: &Batch,
        now: u64,
        tables: &mut Tables<D>,
    ) {
        let table = &run[0].table;
        let name = TableName::of(table);
        let Some(state) = tables.get(&name).filter(|state| state.is_pending()) else { return };
        let is_truncated = run.iter().any(|change| change.op == Op::Truncate);
        let has_keys = self.has_keys(table);
        let generation = tables.generation(&name).unwrap_or_default();
        if has_keys && state.backfill.as_ref().is_some_and(|progress| !progress.repeats) {
            self.streamed.note_keys(&name, generation, run, &batch.values);
        }
        if state.snapshot.iter().chain(&state.backfill).any(|progress| !progress.streamed) {
            tables.edit(&name, |state| {
                for progress in state.snapshot.iter_mut().chain(&mut state.backfill) {
                    progress.streamed = true;
                }
            });
        }
        if is_truncated {
            tables.invalidate(&name);
        } else if has_keys && let Some(running) = self.running.get_mut(&name) {
            running.note(run, &batch.values, now);
        }
    }

    fn has_keys(&self, table: &Table) -> bool {
        !table.key.is_empty() || self.mirror.as_ref().is_some_and(|mirror| mirror.has_keys(table))
    }

    /// Starts the tasks that are due, and handles one delivery if it is ready. Call it between
    /// transactions, with an empty batch, once the first snapshot is complete. If it returns true,
    /// end the batch with a position; otherwise read the stream.
    pub fn step<D: Details>(
        &mut self,
        batch: &mut Batch,
        tables: &mut Tables<D>,
        stream: &impl Stream<R::Position>,
    ) -> bool {
        let is_scheduled = self.scheduled_version == Some(tables.version());
        if is_scheduled && tables.is_idle() {
            // The worker of a task that was ended may be waiting for room in the queue.
            self.take_ready(stream);
            return false;
        }
        let now = Instant::now();
        if !is_scheduled || now - self.scheduled_at > SCHEDULE_INTERVAL {
            self.start_tasks(tables, now);
            self.scheduled_version = Some(tables.version());
            self.scheduled_at = now;
        }
        let is_own_turn = match self.turn {
            Turn::Deliveries(since) => now - since < DELIVERY_TURN,
            Turn::Stream { since, has_more } => !has_more || now - since > STREAM_TURN,
        };
        let ready = if is_own_turn { self.take_ready(stream) } else { None };
        match (&self.turn, &ready) {
            (Turn::Deliveries(_), None) => self.turn = Turn::Stream { since: now, has_more: true },
            (Turn::Stream { .. }, Some(_)) => self.turn = Turn::Deliveries(now),
            _ => {}
        }
        let Some(Delivery { task, action, .. }) = ready else { return false };
        self.handle(&task.table, action, batch, tables, stream);
        true
    }

    /// Whether the work is done that was pending at the first call, for `--until-caught-up`. Fails
    /// if the rest is done and a backfill cannot be.
    pub fn is_finished<D: Details>(&mut self, tables: &Tables<D>) -> Result<bool> {
        let counts = || tables.pending().map(|it| (it.name.clone(), it.repairs)).collect();
        let earlier = self.repairs_at_end.get_or_insert_with(counts);
        let is_settled = |state: &TableState<D>| match earlier.get(&state.name) {
            _ if state.backfill.is_some() => self.failures.contains_key(&state.name),
            Some(&repairs) => state.has_settled_since(repairs),
            None => true,
        };
        if !tables.pending().all(is_settled) {
            return Ok(false);
        }
        self.failures.pop_first().map_or(Ok(true), |(_, error)| Err(error))
    }

    /// Ends the tasks whose rows have become invalid, and starts those that are due.
    fn start_tasks<D: Details>(&mut self, tables: &mut Tables<D>, now: Instant) {
        let invalid =
            self.running.iter().filter(|(name, it)| Some(it.generation) != tables.generation(name));
        for name in Vec::from_iter(invalid.map(|(name, _)| name.clone())) {
            // A repair that gives way counts as ended, or a table that is truncated again and again
            // would never rest, and nothing that waits for its repairs would end.
            if let Some(Running { cause: Some(_), started, .. }) = self.end_task(&name, tables)
                && tables.get(&name).is_some()
            {
                self.schedules.entry(name.clone()).or_default().note_repaired(started, now);
                tables.edit(&name, |state| state.repairs += 1);
            }
        }
        let is_backfilling =
            |name: &TableName| tables.get(name).is_some_and(|it| it.backfill.is_some());
        self.streamed.retain(is_backfilling);
        self.failures.retain(|name, _| is_backfilling(name));
        self.schedules.retain(|name, it| tables.generation(name).is_some() || !it.has_expired(now));

        let mut repairs = Vec::new();
        for state in tables.pending() {
            if self.running.contains_key(&state.name) {
                continue;
            }
            let schedule = self.schedules.entry(state.name.clone()).or_default();
            match (&state.backfill, state.repair) {
                (Some(progress), _) if schedule.retry_at() <= Some(now) => {
                    self.start_backfill(state, progress, tables);
                }
                (None, Some(repair)) => {
                    let rests = !repair.is_requested && !self.until_caught_up;
                    let due = if rests { schedule.repair_at(now) } else { schedule.retry_at() };
                    if due <= Some(now) {
                        // The table that has waited longest goes first, so that none starves.
                        repairs.push((schedule.started, &state.name));
                    }
                }
                _ => {}
            }
        }
        if self.running.values().all(|running| running.cause.is_none())
            && let Some((_, name)) = repairs.into_iter().min()
        {
            self.start_repair(&name.clone(), tables);
        }
    }

    fn new_task<D: Details>(
        &mut self,
        name: &TableName,
        cause: Option<Cause>,
        repeats: bool,
        tables: &Tables<D>,
    ) -> Arc<Task> {
        let task = Arc::new(Task {
            table: name.clone(),
            stop: self.stop.child(),
            clock: self.clock.clone(),
            is_sending: false.into(),
        });
        let generation = tables.generation(name).unwrap_or_default();
        let running = Running::new(task.clone(), generation, cause, repeats);
        self.running.insert(name.clone(), running);
        task
    }

    fn worker(&self) -> Worker<R> {
        Worker { connect: self.connect.clone(), deliveries: self.sender.clone() }
    }

    fn start_backfill<D: Details>(
        &mut self,
        state: &TableState<D>,
        progress: &TableProgress,
        tables: &Tables<D>,
    ) {
        let job = BackfillJob {
            task: self.new_task(&state.name, None, progress.repeats, tables),
            after: progress.after.clone(),
            is_newly_published: state.is_newly_published,
        };
        let (worker, stop) = (self.worker(), self.stop.clone());
        let jobs = self.jobs.get_or_insert_with(|| {
            let (jobs, queue) = mpsc::channel();
            std::thread::spawn(move || worker.run_backfills(&queue, &stop));
            jobs
        });
        _ = jobs.send(job);
    }

    fn start_repair<D: Details>(&mut self, name: &TableName, tables: &mut Tables<D>) {
        let Some(state @ &TableState { repair: Some(repair), .. }) = tables.get(name) else {
            return;
        };
        let Some(mirror) = self.mirror.clone() else {
            return tables.edit(name, |state| state.repair = None);
        };
        let mut job = RepairJob {
            table: name.clone(),
            repair,
            is_insert_only: state.is_insert_only,
            lacks_old_rows: state.lacks_old_rows,
            was_truncated: state.was_truncated,
            has_claimed: state.has_claimed,
            other_tables: Vec::new(),
        };
        if state.has_claimed {
            let others = tables.all_live().filter(|other| other.name != *name);
            job.other_tables = others.map(|other| other.name.clone()).collect();
        }
        let is_newly_published = state.is_newly_published;
        let task = self.new_task(name, Some(repair.cause), false, tables);
        let worker = self.worker();
        tables.begin_repair(name);
        std::thread::spawn(move || worker.run_repair(&task, &*mirror, &job, is_newly_published));
    }

    fn end_task<D: Details>(
        &mut self,
        name: &TableName,
        tables: &mut Tables<D>,
    ) -> Option<Running> {
        let running = self.running.remove(name)?;
        running.task.stop.request();
        tables.end_repair(name);
        self.scheduled_version = None;
        Some(running)
    }

    /// The oldest delivery of a task that is still running, if the stream has reached it.
    fn take_ready(&mut self, stream: &impl Stream<R::Position>) -> Option<Delivery<R::Position>> {
        while self.next.as_ref().is_none_or(|next| next.task.stop.is_requested()) {
            self.next = None;
            self.next = Some(self.deliveries.try_recv().ok()?);
        }
        self.next.take_if(|next| next.position.as_ref().is_none_or(|it| stream.has_reached(it)))
    }

    fn handle<D: Details>(
        &mut self,
        name: &TableName,
        action: Action,
        batch: &mut Batch,
        tables: &mut Tables<D>,
        stream: &impl Stream<R::Position>,
    ) {
        let now = Instant::now();
        match action {
            Action::Rows(piece) => {
                let table = stream.with_former_names(&piece.table);
                self.send_piece(name, Piece { table, ..*piece }, batch, tables);
            }
            Action::Sync(watch, answer) => {
                batch.repair = watch.map(RepairStep::Watch);
                _ = answer.send(tables.mark());
            }
            Action::Delete(deletes, watch) => {
                batch.repair = Some(RepairStep::Delete(deletes, watch))
            }
            Action::Repaired(outcome) => self.finish_repair(name, outcome, tables),
            Action::Missing if R::LOGS_DDL => {
                self.end_task(name, tables);
                tables.drop_table(name);
            }
            Action::Missing | Action::Postponed => {
                let is_postponed = matches!(action, Action::Postponed);
                self.end_task(name, tables);
                if self.schedules.entry(name.clone()).or_default().postpone(now) && is_postponed {
                    tracing::warn!(
                        "the read of `{name}` waits for the transactions that were writing to it \
                         when it was published"
                    );
                }
            }
            Action::Failed(error) => self.fail(name, error, tables),
        }
    }

    /// Sends a piece, and records a backfill's progress.
    fn send_piece<D: Details>(
        &mut self,
        name: &TableName,
        mut piece: Piece,
        batch: &mut Batch,
        tables: &mut Tables<D>,
    ) {
        let has_keys = self.has_keys(&piece.table);
        let Some(running) = self.running.get_mut(name) else { return };
        if !running.take_rows(&mut piece, has_keys, &mut self.streamed, batch) {
            tracing::debug!("`{name}` has changed too much, so a part of it is read again");
            self.end_task(name, tables);
            return;
        }
        if let Some(output) = piece.output {
            batch.repair = Some(RepairStep::Rows(output));
            return;
        }

        batch.progress = Some(ReadProgress {
            reading: Reading::Snapshot,
            name: name.to_string(),
            done: running.rows,
            total: piece.estimated_rows,
            finished: piece.is_last,
        });
        let repeats = running.repeats;
        tables.edit(name, |state| {
            state.is_newly_published = false;
            if piece.is_last {
                state.backfill = None;
            } else if let Some(progress) = &mut state.backfill {
                progress.advance(piece.cursor, repeats);
            }
            state.failure = None;
        });
        self.failures.remove(name);
        self.schedules.entry(name.clone()).or_default().note_progress();
        if piece.is_last {
            self.end_task(name, tables);
        }
    }

    fn finish_repair<D: Details>(
        &mut self,
        name: &TableName,
        outcome: RepairOutcome,
        tables: &mut Tables<D>,
    ) {
        let next = tables.end_repair(name);
        let Some(Running { started, .. }) = self.end_task(name, tables) else { return };
        self.schedules.entry(name.clone()).or_default().note_repaired(started, Instant::now());
        let Some(state @ &TableState { repair: Some(repair), .. }) = tables.get(name) else {
            return;
        };
        if repair.dead_letters_since.is_some() {
            if let Some(reason) = outcome.drift {
                tracing::warn!("not all dead letters of `{name}` were sent again: {reason}");
            }
            return tables
                .edit(name, |state| (state.repair, state.repairs) = (next, state.repairs + 1));
        }
        let drift =
            outcome.drift.map(|reason| format!("{}, and {reason}", repair.cause.description()));
        if let Some(reason) = &drift
            && state.drift != drift
        {
            tracing::warn!("`{name}` has drifted from its topic: {reason}");
        }
        if outcome.skipped_rows && repair.has_unsent_rows {
            let repeats = repair.cause != Cause::Swap;
            tables.backfill(name, TableProgress { repeats, streamed: true, after: None });
            self.streamed.note_unknown_rows(name);
        }
        tables.edit(name, |state| {
            state.repair = next;
            state.repairs += 1;
            state.is_newly_published = false;
            let is_in_doubt = drift.is_some() || next.is_some();
            state.was_truncated &= is_in_doubt;
            state.may_have_extra_keys &= is_in_doubt;
            state.was_unread = false;
            state.lacks_old_rows &=
                outcome.skipped_rows || !(repair.is_named || repair.has_unsent_rows);
            state.drift = drift;
        });
    }

    fn fail<D: Details>(&mut self, name: &TableName, error: Error, tables: &mut Tables<D>) {
        let is_repair = self.running.get(name).is_some_and(|running| running.cause.is_some());
        let will_recur = !matches!(error.recovery(), Recovery::Retry | Recovery::Interrupted);
        let reason = match &error.diagnostic.fix {
            Some(fix) => format!("{} (fix: {fix})", error.diagnostic.message),
            None => error.diagnostic.message.clone(),
        };
        if is_repair && will_recur {
            let drift = Some(format!("its repair failed: {reason}"));
            return self.finish_repair(name, RepairOutcome { drift, skipped_rows: true }, tables);
        }
        self.end_task(name, tables);
        if self.schedules.entry(name.clone()).or_default().note_failure(Instant::now()) {
            tracing::warn!("`{name}` cannot be read for now, and waybill will try again: {reason}");
        }
        if will_recur {
            tables.edit(name, |state| state.failure = Some(format!("it cannot be read: {reason}")));
            self.failures.insert(name.clone(), error.context(format!("backfill of `{name}`")));
        }
    }
}

impl<R: TableReader> Drop for Backfills<R> {
    fn drop(&mut self) {
        self.stop.request();
    }
}
