//! MySQL and MariaDB as a [`Database`].

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{ExcludedColumns, Result, Source, Stop, TablePattern, lock};
use waybill_database::{
    CaptureOptions, CatchUpTarget, Database, DatabaseSource, LeaseAttempt, Preflight, SourceStatus,
    still_running,
};

use crate::checkpoint::{CommittedPosition, SourceCheckpoint};
use crate::connector::MysqlConnector;
use crate::wire::Connection;
use crate::{Settings, lease, preflight, server};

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
        Arc::new(Self::new(Settings { options, ..self.settings.clone() }))
    }

    fn source(&self) -> Box<dyn Source> {
        let connector = MysqlConnector::new(self.settings.clone(), self.committed.clone());
        Box::new(DatabaseSource::new(connector))
    }

    fn preflight(&self, stop: &Stop) -> Result<Preflight> {
        preflight::preflight(&self.settings, stop)
    }

    fn status(&self, checkpoint: Option<&RawValue>, stop: &Stop) -> Result<SourceStatus> {
        let control = &mut self.connect(stop)?;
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
            tables_to_snapshot: checkpoint.mysql.snapshot.len(),
        })
    }

    fn catch_up_target(&self, stop: &Stop) -> Result<CatchUpTarget> {
        let end = server::executed(&mut self.connect(stop)?)?;
        Ok(Box::new(move |checkpoint| {
            SourceCheckpoint::parse(checkpoint).is_ok_and(|checkpoint| {
                checkpoint.covers(&end) && checkpoint.mysql.snapshot.is_empty()
            })
        }))
    }

    fn withheld(&self, checkpoint: &RawValue) -> Result<ExcludedColumns> {
        Ok(SourceCheckpoint::parse(checkpoint)?.mysql.withheld.clone())
    }

    /// The server keeps no state for a binlog reader, so only the checkpoint is dropped.
    fn reset(
        &self,
        _: Option<&RawValue>,
        stop: &Stop,
        drop_checkpoint: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<String>> {
        let LeaseAttempt::Acquired(_lease) = lease::try_take(self.connect(stop)?, &self.settings)?
        else {
            return Err(still_running(&self.settings.options.pipeline));
        };
        drop_checkpoint()?;
        Ok(Vec::new())
    }
}
