//! One run of the source, from a checkpoint to the next error: the first snapshot, and then the
//! stream, with backfills between its transactions.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use waybill_core::{Batch, Error, Flow, Origin, Result, Superseded, Table, failpoint, lock};
use waybill_database::backfill::Backfills;
use waybill_database::tables::{Cause, Repair, StoredState, TableName};

use crate::Settings;
use crate::backfill::{ChunkReader, Shared, StreamedTo};
use crate::catalog::CatalogTable;
use crate::changes::{Context, Decoder};
use crate::checkpoint::Progress;
use crate::deferred_keys::DeferredKeys;
use crate::discovery::{Arrival, TableDiscovery};
use crate::large_values::{FillContext, LargeValues};
use crate::lsn::Lsn;
use crate::pgoutput::{self, Message};
use crate::replication::{Event, Replication};
use crate::slot::{self, CreatedSlot};
use crate::snapshot::Snapshot;
use crate::visibility::AwaitedTransactions;
use crate::wire::{Connection, Encoding, Purpose, identifier, literal};

/// If the server sends a transaction this long after its commit, the stream has a backlog.
const BACKLOG_MICROS: i64 = 100_000;
/// How often the checkpoint follows the log while there is nothing to deliver.
const IDLE_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

/// What holds the source's position between runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OffsetStore {
    /// The pipeline's checkpoint.
    Checkpoint,
    /// The slot, which is made permanent only once its snapshot is delivered. The rest of the
    /// source's state is kept in the comment of waybill's publication.
    Slot,
    /// The position is not kept, as in a dry run.
    Nothing,
}

/// The connections and the state of one run.
pub struct Session {
    snapshot: Option<Snapshot>,
    /// None with `snapshot: only`.
    replication: Option<Replication>,
    control: Connection,
    settings: Arc<Settings>,
    offset_store: OffsetStore,
    origin: Arc<Origin>,
    discovery: TableDiscovery,
    progress: Progress,
    decoder: Decoder,
    deferred_keys: DeferredKeys,
    backfills: Backfills<ChunkReader>,
    shared: Arc<Shared>,
    /// The version of the tables' state that the publication's comment holds.
    persisted: Option<u64>,
    /// The requests that wait for the first observation of the catalog.
    requests: Option<StoredState>,
    /// The new tables for which the stream has been reopened, on servers that need that.
    reopened_for: HashSet<u32>,
    /// Where the stream is next reopened, and for which tables.
    reopen_at: Option<(Lsn, Vec<u32>)>,
    large_values: LargeValues,
    /// The name of the slot being read, if that slot is temporary.
    temporary_slot: Option<String>,
    /// Nothing more is read until the sink has committed every position made so far.
    awaits_commit: bool,
    /// The transactions older than this id must end before a slot can be created without waiting.
    writers_xid: Option<String>,
    /// Where `--until-caught-up` ends.
    finish_at: Option<Lsn>,
    /// When a position or a record was last added to a batch.
    last_position_at: Instant,
    /// The stream is well behind the server's commits.
    backlog: bool,
}

/// What the connector prepares for a new session.
pub struct SessionParts {
    pub replication: Option<Replication>,
    pub control: Connection,
    pub offset_store: OffsetStore,
    pub discovery: TableDiscovery,
    pub progress: Progress,
    pub finish_at: Option<Lsn>,
    /// The requests for tables that were not captured at the checkpoint.
    pub requests: StoredState,
}

impl Session {
    pub fn new(settings: Arc<Settings>, start: SessionParts) -> Result<Self> {
        let SessionParts {
            replication,
            mut control,
            offset_store,
            mut discovery,
            progress,
            finish_at,
            requests,
        } = start;
        discovery.index_names(&progress);
        let origin = Arc::new(Origin {
            product: "postgresql",
            host: settings.url.hosts[0].0.clone(),
            database: progress.state.database.clone(),
            journal: settings.slot_name(),
        });
        let shared = Arc::new(Shared {
            url: settings.url.clone(),
            origin: origin.clone(),
            publications: discovery.publications.clone(),
            tables: <_>::default(),
            withheld: progress.tables.withheld().clone().into(),
            awaited: AwaitedTransactions::at_start(&mut control)?,
        });
        let for_workers = shared.clone();
        let connect = move |stop: &_| ChunkReader::connect(for_workers.clone(), stop);
        let backfills =
            Backfills::new(&settings.options, &progress.tables, control.stop(), connect);
        Ok(Self {
            backfills,
            shared,
            persisted: None,
            requests: Some(requests),
            reopened_for: HashSet::new(),
            reopen_at: None,
            snapshot: None,
            replication,
            control,
            decoder: Decoder::new(origin.clone(), settings.message_topics.clone()),
            deferred_keys: DeferredKeys::default(),
            large_values: LargeValues::default(),
            settings,
            offset_store,
            origin,
            discovery,
            progress,
            temporary_slot: None,
            awaits_commit: false,
            writers_xid: None,
            finish_at,
            last_position_at: Instant::now(),
            backlog: false,
        })
    }

    /// Takes the next step while no snapshot is open.
    fn between_transactions(&mut self, batch: &mut Batch) -> Result<Flow> {
        let awaited = self.discovery.awaited_position();
        let in_snapshot = self.progress.tables.in_snapshot().next().is_some();
        if awaited.is_some_and(|lsn| !self.settings.streams() || self.progress.has_reached(lsn)) {
            self.apply_observation()?;
        } else if !self.settings.streams() {
            if !in_snapshot {
                return Ok(Flow::Finished);
            }
            let lsn = self.open_snapshot(None)?;
            self.progress.advance(lsn);
        } else if self.progress.lsn.is_none() {
            self.create_slot()?;
            self.commit_position(batch);
            self.awaits_commit = true;
        } else if self.discovery.is_due() {
            self.discovery.poll(&mut self.control, &self.settings, &mut self.progress)?;
            *lock(&self.shared.withheld) = self.progress.tables.withheld().clone();
            self.shared.awaited.prune(&mut self.control)?;
        } else if in_snapshot && awaited.is_none() && self.writers_have_ended()? {
            let mut exporter =
                Connection::open(&self.settings.url, Purpose::Replication, self.control.stop())?;
            let name = slot::temporary_name(&exporter);
            self.open_snapshot(Some(&slot::create(&mut exporter, &name, true)?))?;
        } else if in_snapshot || self.is_stream_stale()? {
            return self.stream(batch);
        } else if self.backfills.step(
            batch,
            &mut self.progress.tables,
            &StreamedTo(self.progress.lsn),
        ) {
            self.commit_position(batch);
        } else if self.is_caught_up()? {
            self.commit_position(batch);
            return Ok(Flow::Finished);
        } else {
            return self.stream(batch);
        }
        Ok(Flow::Live)
    }

    /// Lets the observation of the catalog take effect, now that the stream has reached it.
    fn apply_observation(&mut self) -> Result<()> {
        let (tables, has_renamed_schema) = self.discovery.apply(&self.settings, &mut self.progress);
        *lock(&self.shared.tables) = tables;
        if let Some(mut requests) = self.requests.take() {
            self.progress.accept_requests(&mut requests);
            self.progress.tables.refuse_requests(requests);
        }
        // Before version 16, a stream keeps the name that a table's schema had when it began.
        if has_renamed_schema && self.control.version < 16 {
            self.reopen_stream()?;
        }
        Ok(())
    }

    fn reopen_stream(&mut self) -> Result<()> {
        // A temporary slot would end with its connection.
        if self.temporary_slot.is_none() && self.replication.is_some() {
            // The old connection is closed first, which frees the slot.
            self.replication = None;
            let connection =
                Connection::open(&self.settings.url, Purpose::Replication, self.control.stop())?;
            self.replication = Some(Replication::new(connection));
        }
        Ok(())
    }

    /// Whether backfills must wait, because the stream may be missing a new table. If the user
    /// published a table while a transaction was writing to it, some servers never send the table
    /// on a stream that has read that transaction. The stream is reopened once it is past them all.
    fn is_stream_stale(&mut self) -> Result<bool> {
        let TableDiscovery { publications, tables, .. } = &self.discovery;
        let is_self_published = || {
            self.settings.manages_publications()
                && publications.may_alter()
                && tables.iter().all(|it| it.owned)
        };
        if !self.control.misses_published_tables() || is_self_published() {
            return Ok(false);
        }
        let new = self.progress.tables.pending().filter(|state| state.is_newly_published);
        let mut oids = Vec::from_iter(new.map(|state| state.details.oid));
        oids.retain(|oid| !self.reopened_for.contains(oid));
        if oids.is_empty() || self.temporary_slot.is_some() {
            return Ok(false);
        }
        match self.reopen_at.take() {
            None => {
                let mut ended = Vec::new();
                for oid in oids {
                    if !self.shared.awaited.has_writers(&mut self.control, oid)? {
                        ended.push(oid);
                    }
                }
                if !ended.is_empty() {
                    self.reopen_at = Some((slot::end_of_log(&mut self.control)?, ended));
                }
            }
            Some((lsn, ended)) if self.progress.has_reached(lsn) => {
                self.reopen_stream()?;
                self.reopened_for.extend(ended);
            }
            waiting => self.reopen_at = waiting,
        }
        Ok(true)
    }

    /// Whether `--until-caught-up` is done: with the log, the DDL in it, and the work that follows.
    fn is_caught_up(&mut self) -> Result<bool> {
        let Some(end) = self.finish_at else { return Ok(false) };
        if !self.progress.has_reached(end) || self.progress.catalog_lsn < Some(end) {
            return Ok(false);
        }
        self.backfills.is_finished(&self.progress.tables)
    }

    /// Adds the current position to `batch`, as a point at which the sink may commit.
    fn commit_position(&mut self, batch: &mut Batch) {
        batch.commit(self.progress.new_position());
        self.last_position_at = Instant::now();
    }

    /// Waits briefly for the sink, and clears `awaits_commit` once every position is committed.
    fn await_commit(&mut self) -> Result<Flow> {
        if !self.progress.tables.is_all_confirmed() {
            self.control.stop().sleep(Duration::from_millis(1))?;
            return Ok(Flow::Live);
        }
        self.awaits_commit = false;
        if self.must_persist() {
            self.persist_in_database()?;
        }
        Ok(Flow::Live)
    }

    /// Whether the database holds the state, and the state has changed. An unfinished read is not
    /// stored, so the next run begins it again.
    fn must_persist(&self) -> bool {
        let tables = &self.progress.tables;
        self.offset_store == OffsetStore::Slot
            && self.progress.lsn.is_some()
            && tables.is_idle()
            && self.persisted != Some(tables.version())
    }

    /// Stores the state for [`OffsetStore::Slot`], and makes a temporary slot permanent.
    fn persist_in_database(&mut self) -> Result<()> {
        self.persisted = Some(self.progress.tables.version());
        if self.settings.manages_publications() {
            let comment =
                self.progress.to_whole_json().map_err(|error| Error::stop(error.to_string()))?;
            let publication = identifier(&self.discovery.publications.names[0]);
            self.control
                .query(&format!("COMMENT ON PUBLICATION {publication} IS {}", literal(&comment)))?;
        }
        if let Some(temporary) = self.temporary_slot.take()
            && let Some(replication) = &mut self.replication
        {
            let from = literal(&temporary);
            let to = literal(&self.origin.journal);
            self.control
                .query(&format!("SELECT pg_copy_logical_replication_slot({from}, {to}, false)"))?;
            replication.connection.query(&format!("DROP_REPLICATION_SLOT {temporary}"))?;
        }
        Ok(())
    }

    /// Creates the pipeline's slot, and opens the snapshot that it exports if a table needs one.
    fn create_slot(&mut self) -> Result<()> {
        let Some(Replication { connection, .. }) = &mut self.replication else { return Ok(()) };
        self.temporary_slot = (self.offset_store != OffsetStore::Checkpoint)
            .then(|| slot::temporary_name(connection));
        let name = self.temporary_slot.as_ref().unwrap_or(&self.origin.journal);
        failpoint::reach("before-slot");
        tracing::info!(
            "creating slot `{name}`, once the transactions that are writing now have ended"
        );
        let created = slot::create(connection, name, self.temporary_slot.is_some())?;
        failpoint::reach("after-slot");
        self.progress.advance(created.lsn);
        if self.progress.tables.in_snapshot().next().is_some() {
            self.open_snapshot(Some(&created))?;
        }
        Ok(())
    }

    /// Whether the transactions that were writing at the first call have ended. Creating a slot
    /// waits for every writing transaction and would stall the stream, so the stream is read until
    /// then.
    fn writers_have_ended(&mut self) -> Result<bool> {
        let writers = match self.writers_xid.take() {
            Some(writers) => writers,
            None if self.control.is_standby => {
                self.control.value("SELECT pg_snapshot_xmax(pg_current_snapshot())")?
            }
            None => self.control.value("SELECT pg_current_xact_id()")?,
        };
        let test = format!(
            "SELECT pg_snapshot_xmin(pg_current_snapshot()) >= {}::xid8",
            literal(&writers)
        );
        let ended = self.control.value::<String>(&test)? == "t";
        if !ended {
            self.writers_xid = Some(writers);
        }
        Ok(ended)
    }

    /// Opens a snapshot of the pending tables, and returns its position.
    fn open_snapshot(&mut self, slot: Option<&CreatedSlot>) -> Result<Lsn> {
        let is_pending = |table: &&CatalogTable| {
            self.progress.tables.get(&table.table_name()).is_some_and(|it| it.snapshot.is_some())
        };
        let tables = self.discovery.tables.iter().filter(is_pending).cloned().collect();
        let snapshot = Snapshot::open(
            &self.settings,
            slot,
            tables,
            &self.discovery.publications,
            &self.origin,
            self.control.stop(),
        )?;
        Ok(self.snapshot.insert(snapshot).lsn)
    }

    /// Reads the log, fills in the large values that it omits, and has the backfills note it.
    fn stream(&mut self, batch: &mut Batch) -> Result<Flow> {
        let serial = self.progress.tables.serial();
        let flow = match self.read_log(batch) {
            Ok(flow) => self.fill_large_values(batch).map(|()| flow),
            Err(error) => {
                self.large_values.discard(batch);
                Err(error)
            }
        };
        for name in self.decoder.take_retyped_tables() {
            self.progress.tables.edit(&name, |state| state.details.sightings.had_lost_type = true);
        }
        self.backfills.observe(batch, self.backlog, &mut self.progress.tables);
        self.progress.tables.backdate(serial);
        flow
    }

    fn fill_large_values(&mut self, batch: &mut Batch) -> Result<()> {
        let Self { settings, progress: Progress { tables, .. }, .. } = self;
        let wants = |table: &Table, column| {
            // A backfill or a repair leaves a changed row to the stream, which must then send it whole.
            let is_pending = || {
                tables
                    .get(&TableName::of(table))
                    .is_some_and(|it| it.backfill.is_some() || it.repair.is_some())
            };
            (settings.fetches_large_values || is_pending())
                && settings.options.mirror.as_ref().is_none_or(|it| it.sends_column(table, column))
        };
        let context = FillContext {
            control: &mut self.control,
            publication: settings.publication.as_deref(),
            withheld: tables.withheld(),
            wants: &wants,
        };
        for name in self.large_values.fill(batch, context)? {
            if tables.live(&name).is_some() {
                tables.suspect(&name, Repair::new(Cause::LargeValue));
            }
        }
        Ok(())
    }

    /// Reads the log, but not past the position of an open snapshot, whose rows must come first,
    /// nor past an observation of the catalog.
    fn read_log(&mut self, batch: &mut Batch) -> Result<Flow> {
        let Self {
            replication: Some(replication),
            progress,
            control,
            decoder,
            deferred_keys,
            large_values,
            discovery,
            settings,
            shared,
            ..
        } = self
        else {
            return Ok(Flow::Finished);
        };
        if !replication.is_streaming() {
            let slot = self.temporary_slot.as_ref().unwrap_or(&self.origin.journal);
            let from = progress.lsn.unwrap_or_default();
            replication.start(
                slot,
                from,
                &discovery.publications.names,
                !settings.message_topics.is_empty(),
                progress.confirmed.clone(),
            )?;
            // Check the slot again, now that this stream holds it and nobody else can move it.
            slot::check_covers(control, slot, &self.origin.database, from)?;
            tracing::info!("streaming from slot `{slot}` at {from}");
        }
        if !deferred_keys.is_releasing()
            && replication.peek()?.is_none()
            && !replication.fill(self.backlog)?
        {
            self.backlog = false;
        }
        let limit = self
            .snapshot
            .as_ref()
            .map(|snapshot| snapshot.lsn)
            .or(discovery.awaited_position())
            .unwrap_or(Lsn(u64::MAX));

        let is_poll_due = self.snapshot.is_none() && discovery.is_due();
        let pause_at =
            self.finish_at.filter(|&end| !progress.has_reached(end)).unwrap_or(limit).min(limit);
        let encoding = replication.connection.row_encoding;
        let withheld = progress.tables.withheld().clone();
        while !batch.is_full() && !large_values.is_full() {
            let mut apply = |message: Message<'_>,
                             lsn,
                             superseded,
                             progress: &mut Progress,
                             decoder: &mut Decoder,
                             control: &mut Connection| {
                if let Message::Relation(relation) = &message {
                    discovery.note_relation(relation.oid);
                }
                let delivers = |arrival: &Arrival<'_>, control: &mut Connection| {
                    discovery.delivers(arrival, control, settings, progress)
                };
                decoder.apply(
                    message,
                    Context {
                        lsn,
                        encoding,
                        superseded,
                        withheld: &withheld,
                        batch,
                        control,
                        large_values,
                        delivers,
                    },
                )
            };

            let mut committed = None;
            if let Some((lsn, bytes, superseded)) = deferred_keys.release()? {
                let message = parse(bytes, encoding, lsn)?;
                committed = apply(message, lsn, superseded, progress, decoder, control)?;
            } else {
                match replication.peek()? {
                    None => break,
                    Some(Event::Keepalive { lsn }) if !decoder.is_in_transaction() => {
                        // The server sends one as soon as it has caught up. If a backlog goes on,
                        // its next transaction says so again.
                        self.backlog = false;
                        progress.advance(lsn.min(limit))
                    }
                    Some(Event::Keepalive { .. } | Event::Other) => {}
                    Some(Event::Data { lsn, sent_at, message: bytes }) => {
                        let message = parse(bytes, encoding, lsn)?;
                        if message.is_past(limit) {
                            progress.advance(limit);
                            break;
                        }
                        if let Message::Begin { time, xid, .. } = message {
                            shared.awaited.note_delivered(xid);
                            self.backlog = sent_at.saturating_sub(time) > BACKLOG_MICROS;
                        }
                        if !deferred_keys.hold(&message, lsn, bytes, control)? {
                            committed = apply(
                                message,
                                lsn,
                                Superseded::default(),
                                progress,
                                decoder,
                                control,
                            )?;
                        }
                    }
                }
                replication.connection.consume();
            }
            if let Some(committed) = committed {
                progress.advance(committed.end);
                if committed.changes > 0 {
                    batch.commit(progress.new_position());
                }
                if is_poll_due || progress.has_reached(pause_at) {
                    break;
                }
            }
        }

        if !batch.entries.is_empty() {
            self.last_position_at = Instant::now();
        } else if !decoder.is_in_transaction()
            && progress.has_moved()
            && self.last_position_at.elapsed() > IDLE_CHECKPOINT_INTERVAL
        {
            // The idle position goes through the checkpoint. If it were confirmed straight to the
            // slot, a later start could not distinguish idling from lost changes.
            self.commit_position(batch);
        }
        Ok(if self.backlog { Flow::Backlog } else { Flow::Live })
    }
}

impl waybill_database::Session for Session {
    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        if self.decoder.is_in_transaction() {
            return self.stream(batch);
        }
        // The first position must be committed before a slot is made, or a request is worked on.
        if !self.awaits_commit && (self.progress.tables.serial() == 0 || self.must_persist()) {
            self.commit_position(batch);
            self.awaits_commit = true;
        } else if self.progress.tables.has_edits() {
            self.commit_position(batch);
            return Ok(Flow::Live);
        }
        if self.awaits_commit {
            return self.await_commit();
        }
        let Some(snapshot) = &mut self.snapshot else { return self.between_transactions(batch) };
        if !self.progress.has_reached(snapshot.lsn) {
            return self.stream(batch);
        }
        let is_complete = snapshot.reader.read(batch, &mut self.progress.tables)?;
        self.commit_position(batch);
        if is_complete {
            self.snapshot = None;
            self.awaits_commit = true;
            return Ok(Flow::Live);
        }
        Ok(Flow::Backlog)
    }
}

#[inline]
fn parse(message: &[u8], encoding: Encoding, lsn: Lsn) -> Result<Message<'_>> {
    pgoutput::parse(message, encoding).ok_or_else(|| unreadable_message(message, lsn))
}

fn unreadable_message(message: &[u8], lsn: Lsn) -> Error {
    let kind = message.first().map_or('?', |&kind| kind.into());
    Error::stop(format!(
        "the replication stream has a message of kind {kind:?} at {lsn} that waybill cannot read"
    ))
    .fix("use a slot made without `two_phase`; otherwise report this, with the server's version")
}
