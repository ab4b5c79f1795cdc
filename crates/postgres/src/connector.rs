//! Starting a session: the lease, the connections and the first position.

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{Error, Result, Resume, Stop};
use waybill_database::tables::{StoredState, Tables};
use waybill_database::{Connector, Lease, LeaseAttempt};

use crate::discovery::TableDiscovery;
use crate::lsn::Lsn;
use crate::publication::{self, Publications};
use crate::replication::Replication;
use crate::session::{OffsetStore, Session, SessionParts};
use crate::start::Startup;
use crate::wire::{Connection, Purpose};
use crate::{Settings, lease, slot};

/// Opens sessions, and holds the little state that outlives a recovery.
pub struct PostgresConnector {
    settings: Arc<Settings>,
    /// Where `--until-caught-up` ends. A recovery does not move it.
    finish_at: Option<Lsn>,
    /// The id of the server process that a dry run's publications are named after.
    dry_run_pid: Option<i32>,
}

impl PostgresConnector {
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), finish_at: None, dry_run_pid: None }
    }
}

impl Connector for PostgresConnector {
    type Connection = Connection;
    type Session = Session;

    fn try_lease(
        &mut self,
        standby: Option<Connection>,
        stop: &Stop,
    ) -> Result<LeaseAttempt<Connection>> {
        if self.settings.options.dry_run {
            return Ok(LeaseAttempt::NotNeeded);
        }
        let connection = match standby {
            Some(connection) => connection,
            None => Connection::open(&self.settings.url, Purpose::Control, stop)?,
        };
        lease::try_take(connection, &self.settings)
    }

    fn open(
        &mut self,
        lease: Option<&Lease<Connection>>,
        resume: Resume<&RawValue>,
        mut stored: StoredState,
        stop: &Stop,
    ) -> Result<Session> {
        let settings = &*self.settings;
        if let Some(lease) = lease {
            lease::evict(lease, &settings.slot_name())?;
        }
        let mut control = Connection::open(&settings.url, Purpose::Control, stop)?;
        self.dry_run_pid = settings.options.dry_run.then(|| control.backend_pid());
        publication::drop_dry_runs(&mut control, self.dry_run_pid)?;
        if settings.options.until_caught_up && settings.streams() && self.finish_at.is_none() {
            self.finish_at = Some(slot::end_of_log(&mut control)?);
        }
        let offset_store = match resume {
            Resume::Fresh | Resume::From(_) => OffsetStore::Checkpoint,
            Resume::Untracked if settings.streams() && !settings.options.dry_run => {
                OffsetStore::Slot
            }
            Resume::Untracked => OffsetStore::Nothing,
        };
        let mut discovery = TableDiscovery::new(Publications::find(&mut control, settings)?);
        if offset_store == OffsetStore::Slot
            && settings.manages_publications()
            && !discovery.publications.may_alter()
        {
            let message = "a pipeline with no checkpoint keeps its state in its publication, which \
                           this role may not alter here";
            return Err(Error::stop(message).fix("name a publication of your own in `publication`"));
        }
        let mut replication = None;
        if settings.streams() {
            replication = Some(Connection::open(&settings.url, Purpose::Replication, stop)?);
        }
        let mut startup = Startup {
            settings,
            control: &mut control,
            replication: replication.as_mut(),
            discovery: &mut discovery,
        };
        let mut progress =
            startup.find_start(resume, Tables::restore(&stored, &settings.options)?)?;
        progress.accept_requests(&mut stored);
        let replication = replication.map(Replication::new);
        let finish_at = self.finish_at;
        let start = SessionParts {
            replication,
            control,
            offset_store,
            discovery,
            progress,
            finish_at,
            requests: stored,
        };
        Session::new(self.settings.clone(), start)
    }

    fn clean_up(&mut self) {
        let Some(pid) = self.dry_run_pid.take() else { return };
        // The session's own connection may have been left in mid-statement.
        let dropped = Connection::open(&self.settings.url, Purpose::Control, &Stop::default())
            .and_then(|mut control| publication::drop_dry_runs(&mut control, Some(pid)));
        if let Err(error) = dropped {
            tracing::warn!("the dry run's publications are left for the next run to drop: {error}");
        }
    }
}
