//! Starting a session: the lease, the connections and the first position.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{Error, ExcludedColumns, Origin, Result, Resume, Stop};
use waybill_database::tables::{StoredState, TableName, Tables};
use waybill_database::{Connector, Lease, LeaseAttempt};

use crate::catalog::{self, TableDefinition};
use crate::changes::Decoder;
use crate::checkpoint::{CommittedPosition, SourceCheckpoint, SourceState, TableDetails};
use crate::gtid::GtidSet;
use crate::server;
use crate::session::{Session, SessionParts};
use crate::snapshot::{Snapshot, consistent_snapshot};
use crate::wire::Connection;
use crate::{Settings, Url, lease, preflight, tracking};

/// Takes the lease and opens sessions, and keeps the state that outlives a session.
pub struct MysqlConnector {
    settings: Arc<Settings>,
    /// The URL with only the host on which the lease is held.
    url: Url,
    committed: CommittedPosition,
    /// Where `--until-caught-up` ends. A recovery does not move it.
    finish_at: Option<GtidSet>,
}

impl MysqlConnector {
    pub fn new(settings: Settings, committed: CommittedPosition) -> Self {
        Self { url: settings.url.clone(), settings: Arc::new(settings), committed, finish_at: None }
    }

    /// Schedules the first snapshot, and opens it if any table needs one.
    fn start_fresh(
        &self,
        control: &mut Connection,
        origin: &Arc<Origin>,
        listed: &[TableDefinition],
        tables: &mut Tables<TableDetails>,
    ) -> Result<Option<Snapshot>> {
        let settings = &*self.settings;
        if settings.options.only_tables.is_none()
            && let Some(missing) = preflight::unmatched(settings, listed).next()
        {
            return Err(missing.into());
        }
        let names = captured(settings, listed);
        tracking::start(&names, settings, tables);
        if tables.is_idle() {
            return Ok(None);
        }
        let snapshot = Snapshot::open(settings, &self.url, origin, tables, control)?;
        let snapshot = snapshot.ok_or_else(consistent_snapshot::too_busy)?;
        if !captured(settings, &catalog::list(control)?).is_subset(&names) {
            return Err(Error::retry(
                "a table was created while the snapshot began, so a new snapshot is needed",
            ));
        }
        Ok(Some(snapshot))
    }

    /// Fails if `snapshot: only` was added to the file or removed from it.
    fn check_same_mode(&self, checkpoint: &SourceCheckpoint) -> Result<()> {
        let streams = self.settings.streams();
        if checkpoint.gtids.is_some() == streams {
            return Ok(());
        }
        let (then, now) = if streams { ("with", "without") } else { ("without", "with") };
        Err(Error::stop(format!(
            "the checkpoint was made {then} `snapshot: only`, and the file is now {now} it"
        ))
        .fix("change the file back; or start over with `waybill reset`"))
    }
}

pub fn captured(settings: &Settings, listed: &[TableDefinition]) -> BTreeSet<TableName> {
    let selected = listed.iter().filter(|table| settings.selects(&table.schema, &table.name));
    selected.map(|table| TableName::new(&table.schema, &table.name)).collect()
}

impl Connector for MysqlConnector {
    type Connection = Connection;
    type Session = Session;

    fn try_lease(
        &mut self,
        standby: Option<Connection>,
        stop: &Stop,
    ) -> Result<LeaseAttempt<Connection>> {
        let connection = match standby {
            Some(connection) => connection,
            None => {
                let (connection, url) = Connection::open_primary(&self.settings.url, stop)?;
                self.url = url;
                connection
            }
        };
        if self.settings.options.dry_run {
            return Ok(LeaseAttempt::NotNeeded);
        }
        lease::try_take(connection, &self.settings)
    }

    fn open(
        &mut self,
        _: Option<&Lease<Connection>>,
        resume: Resume<&RawValue>,
        mut stored: StoredState,
        stop: &Stop,
    ) -> Result<Session> {
        let settings = self.settings.clone();
        let mut control = Connection::open(&self.url, stop)?;
        // Read before the tables are listed, so that all rows of an unlisted table follow this
        // position.
        let executed =
            if settings.streams() { Some(server::executed(&mut control)?) } else { None };
        let listed = catalog::list(&mut control)?;
        if settings.streams() {
            // After a failover, this is not the server that preflight checked.
            let diagnostics = preflight::variables(&mut control)?;
            if let Some(error) = diagnostics.into_iter().find(|diagnostic| diagnostic.is_error()) {
                return Err(error.into());
            }
        }
        if matches!(resume, Resume::Untracked) && !settings.options.dry_run {
            tracing::warn!(
                "with no Kafka sink there is no checkpoint, so the database is read as on a \
                 first run"
            );
        }
        let origin = Arc::new(Origin {
            product: control.product(),
            host: self.url.hosts[0].0.clone(),
            journal: "binlog".into(),
            ..Origin::default()
        });
        let mut tables = Tables::restore(&stored, &settings.options)?;
        let (mut checkpoint, snapshot) = match resume {
            Resume::From(checkpoint) => {
                let checkpoint = SourceCheckpoint::parse(checkpoint)?;
                self.check_same_mode(&checkpoint)?;
                let captured = captured(&settings, &listed);
                tracking::resume(
                    SourceState::clone(&checkpoint.mysql),
                    &captured,
                    &settings,
                    &mut tables,
                );
                tables.accept_requests(&mut stored, &captured);
                tables.refuse_requests(stored);
                (checkpoint, None)
            }
            Resume::Fresh | Resume::Untracked => {
                let snapshot = self.start_fresh(&mut control, &origin, &listed, &mut tables)?;
                let gtids = match &snapshot {
                    Some(snapshot) if settings.streams() => Some(snapshot.gtids.clone()),
                    _ => executed.clone(),
                };
                (SourceCheckpoint { gtids, ..SourceCheckpoint::default() }, snapshot)
            }
        };
        if settings.streams() && settings.options.mirror.is_some() {
            tracking::learn_keys(&mut control, &mut tables)?;
        }
        checkpoint.mysql = Arc::new(SourceState::of(&settings));
        let mut withheld = ExcludedColumns::clone(tables.withheld());
        withheld.set_exclusions(&settings.options.exclusions);
        tables.set_withheld(withheld);
        if self.finish_at.is_none() && settings.options.until_caught_up {
            self.finish_at = executed;
        }

        Session::new(SessionParts {
            url: self.url.clone(),
            decoder: Decoder::new(settings.clone(), origin, control)?,
            committed: self.committed.clone(),
            tables,
            finish_at: self.finish_at.clone(),
            settings,
            checkpoint,
            snapshot,
        })
    }
}
