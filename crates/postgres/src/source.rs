//! The lease, and finding out where to start.

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{Batch, Error, Flow, Lease, Recall, Result, Resume, SnapshotMode, Source, Stop};

use crate::Settings;
use crate::lease;
use crate::ledger::{self, Ledger, Pending, Progress};
use crate::lsn::Lsn;
use crate::publication::{self, Publications};
use crate::replication::Replication;
use crate::session::{Keeper, Session, Start};
use crate::slot::{self, Identity, START_OVER, Slot};
use crate::watch::{Watch, entry_of};
use crate::wire::{Connection, Purpose};

pub struct PostgresSource {
    settings: Arc<Settings>,
    stop: Stop,
    /// While standing by.
    asker: Option<Connection>,
    /// Tables to send again.
    requests: Vec<String>,
    session: Option<Session>,
    lease: Option<waybill_net::Lease>,
    /// Where `--until-caught-up` ends. Recovery does not move it.
    finish_at: Option<Lsn>,
    /// The server process that a dry run's publications are named after.
    dry_run_pid: Option<i32>,
}

impl PostgresSource {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings: Arc::new(settings),
            stop: Stop::default(),
            asker: None,
            requests: Vec::new(),
            lease: None,
            session: None,
            finish_at: None,
            dry_run_pid: None,
        }
    }
}

impl Source for PostgresSource {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.stop = stop.clone();
        if !self.settings.dry_run {
            self.lease = lease::take(&mut self.asker, &self.settings, stop)?;
        }
        Ok(if self.settings.dry_run || self.lease.is_some() { Lease::Held } else { Lease::Taken })
    }

    fn recall(&mut self, memos: Recall<'_>) -> Result<()> {
        self.requests = waybill_core::snapshot_requests(memos)?;
        Ok(())
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        let settings = &*self.settings;
        self.lease.iter().try_for_each(|lease| lease::evict(lease, &settings.slot_name()))?;
        let mut control = Connection::open(&settings.url, Purpose::Control, &self.stop)?;
        self.dry_run_pid = settings.dry_run.then(|| control.backend_pid());
        publication::drop_dry_runs(&mut control, self.dry_run_pid)?;
        if settings.until_caught_up && settings.streams() && self.finish_at.is_none() {
            self.finish_at = Some(slot::end_of_log(&mut control)?);
        }
        let keeper = match resume {
            Resume::Fresh | Resume::From(_) => Keeper::Checkpoint,
            Resume::Untracked if settings.streams() && !settings.dry_run => Keeper::Slot,
            Resume::Untracked => Keeper::Nothing,
        };
        let mut watch = Watch::new(Publications::find(&mut control, settings)?);
        let open_replication =
            || Connection::open(&settings.url, Purpose::Replication, control.stop());
        let mut replication = settings.streams().then(open_replication).transpose()?;
        let mut starter = Starter {
            settings,
            control: &mut control,
            replication: replication.as_mut(),
            watch: &mut watch,
        };
        let mut progress = starter.find_start(resume)?;
        watch.send_again(std::mem::take(&mut self.requests), &mut progress);
        let replication = replication.map(Replication::new);
        let start =
            Start { replication, control, keeper, watch, progress, finish_at: self.finish_at };
        self.session = Some(Session::new(self.settings.clone(), start));
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        self.lease.iter().try_for_each(waybill_net::Lease::check)?;
        self.session.as_mut().ok_or_else(closed)?.read(batch)
    }

    fn close(&mut self) {
        self.session = None;
        self.lease = None;
        self.asker = None;
        // On a new connection, since the old one may have been left in mid-statement.
        if let ended @ Some(_) = self.dry_run_pid.take()
            && let Err(error) =
                Connection::open(&self.settings.url, Purpose::Control, &Stop::default())
                    .and_then(|mut control| publication::drop_dry_runs(&mut control, ended))
        {
            tracing::warn!("the dry run's publications are left for the next run to drop: {error}");
        }
    }
}

fn closed() -> Error {
    Error::retry("the PostgreSQL source is not open")
}

pub(crate) struct Starter<'a> {
    pub settings: &'a Settings,
    pub control: &'a mut Connection,
    pub replication: Option<&'a mut Connection>,
    pub watch: &'a mut Watch,
}

impl Starter<'_> {
    fn find_start(&mut self, resume: Resume<&RawValue>) -> Result<Progress> {
        let name = self.settings.slot_name();
        let uses_slot = self.settings.streams() && !self.settings.dry_run;
        let slot = if uses_slot { Slot::find(self.control, &name)? } else { None };
        match (resume, slot) {
            (Resume::Fresh | Resume::Untracked, None) => self.afresh(),
            (Resume::Fresh, Some(_)) => Err(Error::stop(format!(
                "slot `{name}` exists, but the pipeline has no checkpoint, so what was delivered from it is unknown"
            ))
            .fix("if this is the wrong cluster, correct `brokers`; if the slot is another reader's, \
                  choose another `slot`; to go on from it, run `waybill adopt`; to drop it and start over, run `waybill reset`")),
            (Resume::Untracked, Some(slot)) => self.at_slot(&slot),
            (Resume::From(checkpoint), slot) => match (ledger::parse(checkpoint)?, slot) {
                ((ledger, Some(lsn)), _) => self.at_checkpoint(ledger, lsn),
                // The last run ended before its slot was made, or just after.
                ((_, None), None) => self.afresh(),
                ((ledger, None), Some(slot)) => {
                    let lsn = slot.start(&ledger.database)?;
                    self.at_checkpoint(ledger, lsn)
                }
            },
        }
    }

    fn afresh(&mut self) -> Result<Progress> {
        self.watch.publications.create_missing(self.control)?;
        let mut ledger = self.ledger_of_now()?;
        if self.settings.snapshot != SnapshotMode::Never {
            let pending = Pending { live: true, ..Pending::default() };
            ledger.snapshot = ledger.tables.keys().map(|&oid| (oid, pending.clone())).collect();
        }
        Ok(Progress::new(ledger, None))
    }

    pub fn ledger_of_now(&mut self) -> Result<Ledger> {
        let (survey, _) = self.watch.publish(self.control, self.settings)?;
        if self.watch.is_behind {
            return Err(Error::retry("not every table is published yet"));
        }
        let identity = self.replication.as_deref_mut().map(Identity::of).transpose()?;
        let (system, timeline) =
            identity.map(|found| (found.system, found.timeline)).unwrap_or_default();
        Ok(Ledger {
            system,
            timeline,
            database: self.control.value("SELECT current_database()")?,
            slot: self.settings.streams().then(|| self.settings.slot_name()),
            publications: self.watch.publications.oids(),
            newest_table: survey.newest,
            tables: survey.tables.iter().map(|table| (table.oid, entry_of(table))).collect(),
            snapshot: Default::default(),
        })
    }

    fn at_checkpoint(&mut self, mut ledger: Ledger, lsn: Lsn) -> Result<Progress> {
        let wanted = self.settings.streams().then(|| self.settings.slot_name());
        if ledger.slot != wanted {
            let describe = |slot: &Option<String>| {
                slot.as_ref().map_or("`snapshot: only`".into(), |name| format!("slot `{name}`"))
            };
            let message = format!(
                "the checkpoint was made with {}, and the file now has {}",
                describe(&ledger.slot),
                describe(&wanted)
            );
            return Err(Error::stop(message).fix(format!("change the file back; {START_OVER}")));
        }
        if let Some((replication, name)) = self.replication.as_deref_mut().zip(wanted) {
            let identity = Identity::of(replication)?;
            identity.check_continues(replication, &ledger, lsn)?;
            slot::check_covers(self.control, &name, &ledger.database, lsn)?;
            ledger.timeline = identity.timeline;
        }
        let mut progress = Progress::new(ledger, Some(lsn));
        self.watch.poll(self.control, self.settings, &mut progress)?;
        Ok(progress)
    }

    /// With no checkpoint, the slot itself says where to go on.
    fn at_slot(&mut self, slot: &Slot) -> Result<Progress> {
        if !self.settings.keeps_publications() {
            let ledger = self.ledger_of_now()?;
            let lsn = slot.start(&ledger.database)?;
            return Ok(Progress::new(ledger, Some(lsn)));
        }
        let note = self.watch.publications.found.first().and_then(|found| found.comment.clone());
        let Some(note) = note.and_then(|note| RawValue::from_string(note).ok()) else {
            return Err(Error::stop(format!(
                "slot `{}` belongs to a pipeline that delivers to Kafka, which would miss whatever is read from it here",
                slot.name
            ))
            .fix("give this pipeline another `name`, or look at the records with --dry-run"));
        };
        let (ledger, _) = ledger::parse(&note)?;
        let lsn = slot.start(&ledger.database)?;
        self.at_checkpoint(ledger, lsn)
    }
}
