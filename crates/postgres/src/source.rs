//! The source, as the engine drives it.

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{Batch, Error, Flow, Lease, Result, Resume, Source, StateReader, Stop};

use crate::Settings;
use crate::discovery::TableDiscovery;
use crate::lease;
use crate::lsn::Lsn;
use crate::publication::{self, Publications};
use crate::replication::Replication;
use crate::session::{OffsetStore, Session, Start};
use crate::slot::{self};
use crate::start::Starter;
use crate::wire::{Connection, Purpose};

pub struct PostgresSource {
    settings: Arc<Settings>,
    stop: Stop,
    /// While standing by.
    standby_connection: Option<Connection>,
    /// Tables to send again.
    requests: Vec<String>,
    session: Option<Session>,
    lease: Option<waybill_database::Lease>,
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
            standby_connection: None,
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
            self.lease = lease::take(&mut self.standby_connection, &self.settings, stop)?;
        }
        Ok(if self.settings.dry_run || self.lease.is_some() { Lease::Held } else { Lease::Taken })
    }

    fn restore_state(&mut self, state_entries: StateReader<'_>) -> Result<()> {
        self.requests = waybill_core::snapshot_requests(state_entries)?;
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
        let offset_store = match resume {
            Resume::Fresh | Resume::From(_) => OffsetStore::Checkpoint,
            Resume::Untracked if settings.streams() && !settings.dry_run => OffsetStore::Slot,
            Resume::Untracked => OffsetStore::Nothing,
        };
        let mut discovery = TableDiscovery::new(Publications::find(&mut control, settings)?);
        let open_replication =
            || Connection::open(&settings.url, Purpose::Replication, control.stop());
        let mut replication = settings.streams().then(open_replication).transpose()?;
        let mut starter = Starter {
            settings,
            control: &mut control,
            replication: replication.as_mut(),
            discovery: &mut discovery,
        };
        let mut progress = starter.find_start(resume)?;
        discovery.send_again(std::mem::take(&mut self.requests), &mut progress);
        let replication = replication.map(Replication::new);
        let start = Start {
            replication,
            control,
            offset_store,
            discovery,
            progress,
            finish_at: self.finish_at,
        };
        self.session = Some(Session::new(self.settings.clone(), start));
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        self.lease.iter().try_for_each(waybill_database::Lease::check)?;
        self.session.as_mut().ok_or_else(closed)?.read(batch)
    }

    fn close(&mut self) {
        self.session = None;
        self.lease = None;
        self.standby_connection = None;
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
