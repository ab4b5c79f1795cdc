//! The lease, and finding out where to start.

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{
    Batch, Error, Flow, Lease, Origin, Recovery, Result, Resume, SnapshotMode, Source, StateReader,
    Stop, TablePattern, Withheld,
};

use crate::catalog::{self, Definition};
use crate::changes::Decoder;
use crate::checkpoint::{CommitAcks, Pending, SourceCheckpoint, SourceState};
use crate::gtid::Gtids;
use crate::server::{self, START_OVER};
use crate::session::{Session, Start};
use crate::snapshot::{Snapshot, consistent_snapshot};
use crate::wire::Connection;
use crate::{Settings, Url, lease, preflight, settings};

pub struct MysqlSource {
    settings: Arc<Settings>,
    stop: Stop,
    /// With the one host that has the lease.
    url: Url,
    /// While standing by.
    standby_connection: Option<Connection>,
    /// Tables to send again.
    requests: Vec<String>,
    session: Option<Session>,
    lease: Option<waybill_database::Lease>,
    /// Where `--until-caught-up` ends. Recovery does not move it.
    finish_at: Option<Gtids>,
}

impl MysqlSource {
    pub fn new(settings: Settings) -> Self {
        let (stop, standby_connection, requests, session, lease, finish_at) = Default::default();
        Self {
            url: settings.url.clone(),
            settings: Arc::new(settings),
            stop,
            standby_connection,
            requests,
            session,
            lease,
            finish_at,
        }
    }

    /// Its position is the snapshot's, if there is one.
    fn afresh(
        &self,
        control: &mut Connection,
        tables: &[Definition],
    ) -> Result<(SourceCheckpoint, Option<Snapshot>)> {
        let settings = &*self.settings;
        if settings.only_tables.is_none() {
            preflight::unmatched(settings, tables).next().map_or(Ok(()), Err)?;
        }
        let selected = tables.iter().filter(|table| {
            settings.snapshot != SnapshotMode::Never && settings.selects(&table.schema, &table.name)
        });
        let state = SourceState {
            tables: spellings(settings),
            snapshot: selected.map(pending).collect(),
            withheld: Withheld::default(),
        };
        let mut stored = SourceCheckpoint { mysql: Arc::new(state), ..SourceCheckpoint::default() };
        if stored.mysql.snapshot.is_empty() {
            return Ok((stored, None));
        }
        let snapshot =
            Snapshot::open(&self.url, &stored.mysql.snapshot, settings.streams(), control)?;
        let snapshot = snapshot.ok_or_else(consistent_snapshot::too_busy)?;
        if catalog::list(control)?
            .iter()
            .filter(|table| settings.selects(&table.schema, &table.name))
            .any(|table| !stored.mysql.snapshot.iter().any(|it| it.is(&table.schema, &table.name)))
        {
            return Err(Error::retry(
                "a table was made while the snapshot began, so a new one is needed",
            ));
        }
        stored.gtids = settings.streams().then(|| snapshot.gtids.clone());
        Ok((stored, Some(snapshot)))
    }

    /// Takes in what has changed in the file since the checkpoint, and the requests for snapshots.
    fn resume(
        &self,
        mut stored: SourceCheckpoint,
        tables: &[Definition],
    ) -> Result<SourceCheckpoint> {
        let settings = &*self.settings;
        if stored.gtids.is_some() != settings.streams() {
            let (then, now) =
                if settings.streams() { ("with", "without") } else { ("without", "with") };
            return Err(Error::stop(format!(
                "the checkpoint was made {then} `snapshot: only`, and the file is now {now} it"
            ))
            .fix(format!("change the file back; or {START_OVER}")));
        }
        let state = stored.edit();
        let earlier = std::mem::replace(&mut state.tables, spellings(settings));
        let earlier = Vec::from_iter(earlier.iter().filter_map(|text| TablePattern::parse(text)));
        state.snapshot.retain(|pending| settings.selects(&pending.schema, &pending.table));
        for table in tables.iter().filter(|table| settings.selects(&table.schema, &table.name)) {
            let is_new = !earlier
                .iter()
                .any(|pattern| settings::matches(pattern, &table.schema, &table.name));
            if self.requests.contains(&table.to_string()) {
                tracing::info!("sending `{table}` again, as was asked");
                state.snapshot.retain(|pending| !pending.is(&table.schema, &table.name));
                state.snapshot.push(Pending { repeats: true, ..pending(table) });
            } else if is_new && settings.snapshot == SnapshotMode::Never {
                tracing::warn!(
                    "capturing `{table}` from the checkpoint on: with `snapshot: never`, its earlier rows are not sent"
                );
            } else if is_new {
                tracing::info!("capturing `{table}`, starting with a snapshot");
                state.snapshot.push(pending(table));
            }
        }
        Ok(stored)
    }
}

fn spellings(settings: &Settings) -> Vec<String> {
    settings.tables.iter().map(|pattern| pattern.value.spelling()).collect()
}

fn pending(table: &Definition) -> Pending {
    Pending { schema: table.schema.clone(), table: table.name.clone(), ..Pending::default() }
}

impl Source for MysqlSource {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.stop = stop.clone();
        let connection = match self.standby_connection.take() {
            Some(standby_connection) => standby_connection,
            None => Connection::choose(&self.settings.url, stop).map(|(connection, url)| {
                self.url = url;
                connection
            })?,
        };
        if !self.settings.dry_run {
            match lease::take(connection, &self.settings)? {
                Ok(lease) => self.lease = Some(lease),
                Err(connection) => self.standby_connection = Some(connection),
            }
        }
        Ok(if self.standby_connection.is_some() { Lease::Taken } else { Lease::Held })
    }

    fn restore_state(&mut self, state_entries: StateReader<'_>) -> Result<()> {
        self.requests = waybill_core::snapshot_requests(state_entries)?;
        Ok(())
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        let (settings, mut control) =
            (self.settings.clone(), Connection::open(&self.url, &self.stop)?);
        // Ahead of the list, so that a table that is not in it has all its rows after this.
        let now = settings.streams().then(|| server::executed(&mut control)).transpose()?;
        let tables = catalog::list(&mut control)?;
        if settings.streams() {
            // After a failover this is another server than the one that was checked.
            preflight::variables(&mut control)?
                .into_iter()
                .find(|diagnostic| diagnostic.is_error())
                .map_or(Ok(()), Err)?;
        }
        if matches!(resume, Resume::Untracked) && !settings.dry_run {
            tracing::warn!(
                "with no Kafka sink there is no checkpoint, so the database is read afresh"
            );
        }
        let (mut stored, snapshot) = match resume {
            Resume::From(checkpoint) => {
                (self.resume(SourceCheckpoint::parse(checkpoint)?, &tables)?, None)
            }
            Resume::Fresh | Resume::Untracked => {
                let (stored, snapshot) = self.afresh(&mut control, &tables)?;
                (SourceCheckpoint { gtids: stored.gtids.or(now.clone()), ..stored }, snapshot)
            }
        };
        stored.edit().withheld.set_exclusions(&settings.exclusions);
        self.finish_at = self.finish_at.take().or(now.filter(|_| settings.until_caught_up));
        let origin = Origin {
            system: control.system,
            host: self.url.hosts[0].0.clone(),
            journal: "binlog".into(),
            ..Origin::default()
        };
        let requests = std::mem::take(&mut self.requests);
        self.session = Some(Session::new(Start {
            url: self.url.clone(),
            decoder: Decoder::new(settings.clone(), origin, control),
            acks: CommitAcks {
                requests,
                has_committed: false.into(),
                place: settings.committed.clone(),
            },
            finish_at: self.finish_at.clone(),
            settings,
            stored,
            snapshot,
        })?);
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        self.lease.iter().try_for_each(waybill_database::Lease::check)?;
        let session =
            self.session.as_mut().ok_or_else(|| Error::retry("the MySQL source is not open"))?;
        session.read(batch).or_else(|error| {
            // A successor's arrival ends the stream with the same code as a gap in the log does.
            let is_final = error.recovery() == Recovery::Stop;
            self.lease
                .iter()
                .filter(|_| is_final)
                .try_for_each(|lease| lease.run("SELECT 1"))
                .and(Err(error))
        })
    }

    fn close(&mut self) {
        (self.session, self.lease, self.standby_connection) = (None, None, None);
    }
}
