//! MySQL and MariaDB as a [`Database`].

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{Diagnostic, Error, ExcludedColumns, Result, Source, Stop, TablePattern, lock};
use waybill_database::{
    CaptureOptions, CatchUpTarget, Database, DatabaseSource, DebeziumOffset, Lease, LeaseAttempt,
    Preflight, SourceStatus, StoreAdoption, still_running,
};

use crate::checkpoint::{CommittedPosition, SourceCheckpoint};
use crate::connector::MysqlConnector;
use crate::wire::Connection;
use crate::{Settings, Url, adopt, lease, preflight, server};

/// A MySQL or MariaDB database, as the source of one pipeline.
pub struct Mysql {
    settings: Settings,
    committed: CommittedPosition,
}

impl Mysql {
    pub fn new(settings: Settings) -> Self {
        Self { settings, committed: CommittedPosition::default() }
    }

    fn connect(&self, stop: &Stop) -> Result<Connection> {
        Connection::open_primary(&self.settings.url, stop).map(|(connection, _)| connection)
    }

    /// Connects for a query that comes every few seconds. It runs a password command only if the
    /// password that it printed last does not work.
    fn connect_often(&self, stop: &Stop) -> Result<Connection> {
        let url = &self.settings.url;
        let known = url.password.last_printed().map(|password| Url { password, ..url.clone() });
        match known.map(|url| Connection::open_primary(&url, stop)) {
            Some(Ok((connection, _))) => Ok(connection),
            _ => self.connect(stop),
        }
    }

    /// Keeps the pipeline from starting for as long as the lease is held. Fails if it is running.
    fn take_lease(&self, stop: &Stop) -> Result<Lease<Connection>> {
        match lease::try_take(self.connect(stop)?, &self.settings)? {
            LeaseAttempt::Acquired(lease) => Ok(lease),
            _ => Err(still_running(&self.settings.options.pipeline)),
        }
    }
}

impl Database for Mysql {
    fn kind(&self) -> &'static str {
        "mysql"
    }

    fn default_schema(&self) -> &str {
        self.settings.url.default_schema()
    }

    fn table_patterns(&self) -> Option<Vec<&TablePattern>> {
        Some(self.settings.tables.iter().map(|pattern| &pattern.value).collect())
    }

    fn options(&self) -> &CaptureOptions {
        &self.settings.options
    }

    fn with_options(&self, options: CaptureOptions) -> Arc<dyn Database> {
        let settings = Settings { options, ..self.settings.clone() };
        Arc::new(Self { settings, committed: self.committed.clone() })
    }

    fn source(&self) -> Box<dyn Source> {
        let connector = MysqlConnector::new(self.settings.clone(), self.committed.clone());
        Box::new(DatabaseSource::new(connector, self.settings.options.board.clone()))
    }

    fn preflight(&self, stop: &Stop) -> Result<Preflight> {
        preflight::preflight(&self.settings, stop)
    }

    fn status(&self, checkpoint: Option<&RawValue>, stop: &Stop) -> Result<SourceStatus> {
        let control = &mut self.connect_often(stop)?;
        let checkpoint = checkpoint.map(SourceCheckpoint::parse).transpose()?.unwrap_or_default();
        let is_running = lease::is_held(control, &self.settings)?;
        if !is_running && let Some(delivered) = &checkpoint.gtids {
            server::check_no_gap(control, delivered)?;
        }
        let position = checkpoint.place.clone().or_else(|| lock(&self.committed).clone());
        let lag_bytes =
            if checkpoint.gtids.is_some() && checkpoint.covers(&server::executed(control)?) {
                Some(0)
            } else if let Some(position) = &position {
                server::bytes_after(control, position)?
            } else {
                None
            };
        Ok(SourceStatus {
            is_running,
            lag_bytes,
            retained_bytes: None,
            position: checkpoint.gtids.map(String::from),
            tables_to_snapshot: checkpoint.mysql.snapshot.as_ref().map_or(0, Vec::len),
        })
    }

    fn catch_up_target(&self, stop: &Stop) -> Result<CatchUpTarget> {
        let end = server::executed(&mut self.connect(stop)?)?;
        Ok(Box::new(move |checkpoint| {
            SourceCheckpoint::parse(checkpoint).is_ok_and(|checkpoint| checkpoint.covers(&end))
        }))
    }

    fn withheld(&self, checkpoint: &RawValue) -> Result<ExcludedColumns> {
        Ok(SourceCheckpoint::parse(checkpoint)?.mysql.withheld.clone())
    }

    fn find_gap(&self, checkpoint: &RawValue, stop: &Stop) -> Result<Option<Diagnostic>> {
        let control = &mut self.connect(stop)?;
        let Some(delivered) = SourceCheckpoint::parse(checkpoint)?.gtids else { return Ok(None) };
        if lease::is_held(control, &self.settings)? {
            return Ok(None);
        }
        server::find_gap(control, &delivered)
    }

    fn skip_gap(
        &self,
        checkpoint: &RawValue,
        stop: &Stop,
        store: &mut dyn FnMut(Box<RawValue>) -> Result<()>,
    ) -> Result<()> {
        let _lease = self.take_lease(stop)?;
        let mysql = SourceCheckpoint::parse(checkpoint)?.mysql;
        let gtids = Some(server::executed(&mut self.connect(stop)?)?);
        let position = serde_json::value::to_raw_value(&SourceCheckpoint {
            gtids,
            mysql,
            ..SourceCheckpoint::default()
        });
        store(position.map_err(|error| Error::stop(error.to_string()))?)
    }

    fn adopt(
        &self,
        offset: Option<&DebeziumOffset>,
        stop: &Stop,
        store: StoreAdoption<'_>,
    ) -> Result<String> {
        let _lease = self.take_lease(stop)?;
        adopt::adopt(&mut self.connect(stop)?, &self.settings, offset, store)
    }

    fn debezium_offset(&self, checkpoint: &RawValue) -> Result<Option<DebeziumOffset>> {
        Ok(adopt::offset_at(&SourceCheckpoint::parse(checkpoint)?))
    }

    /// The server keeps no state for a binlog reader, so only the checkpoint is dropped.
    fn reset(
        &self,
        _: Option<&RawValue>,
        stop: &Stop,
        drop_checkpoint: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<String>> {
        let _lease = self.take_lease(stop)?;
        drop_checkpoint()?;
        Ok(Vec::new())
    }
}
