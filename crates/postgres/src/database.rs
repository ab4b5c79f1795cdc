//! PostgreSQL as a [`Database`].

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{Diagnostic, ExcludedColumns, Result, Source, Stop, TablePattern};
use waybill_database::{
    CaptureOptions, CatchUpTarget, Database, DatabaseSource, DebeziumOffset, Preflight,
    SourceStatus, StoreAdoption,
};

use crate::connector::PostgresConnector;
use crate::{Settings, admin, adopt, checkpoint, gap, preflight};

/// A PostgreSQL database to capture changes from.
pub struct Postgres {
    settings: Settings,
}

impl Postgres {
    pub const DEFAULT_SCHEMA: &str = "public";

    pub fn new(settings: Settings) -> Self {
        Self { settings }
    }
}

impl Database for Postgres {
    fn kind(&self) -> &'static str {
        "postgres"
    }

    fn default_schema(&self) -> &str {
        Self::DEFAULT_SCHEMA
    }

    fn table_patterns(&self) -> Option<Vec<&TablePattern>> {
        let patterns = self.settings.tables.as_ref()?.iter().chain(&self.settings.insert_only);
        Some(patterns.map(|pattern| &pattern.value).collect())
    }

    fn message_topics(&self) -> &[String] {
        &self.settings.message_topics
    }

    fn sends_whole_rows(&self) -> bool {
        self.settings.fetches_large_values
    }

    fn options(&self) -> &CaptureOptions {
        &self.settings.options
    }

    fn with_options(&self, options: CaptureOptions) -> Arc<dyn Database> {
        Arc::new(Self::new(Settings { options, ..self.settings.clone() }))
    }

    fn source(&self) -> Box<dyn Source> {
        Box::new(DatabaseSource::new(
            PostgresConnector::new(self.settings.clone()),
            self.settings.options.board.clone(),
        ))
    }

    fn preflight(&self, stop: &Stop) -> Result<Preflight> {
        preflight::preflight(&self.settings, stop)
    }

    fn is_at(&self, hosts: &[(String, u16)], database: &str) -> bool {
        let url = &self.settings.url;
        url.database == database && url.hosts.iter().any(|host| hosts.contains(host))
    }

    fn status(&self, checkpoint: Option<&RawValue>, stop: &Stop) -> Result<SourceStatus> {
        admin::status(&self.settings, checkpoint, stop)
    }

    fn catch_up_target(&self, stop: &Stop) -> Result<CatchUpTarget> {
        admin::catch_up_target(&self.settings, stop)
    }

    fn withheld(&self, checkpoint: &RawValue) -> Result<ExcludedColumns> {
        Ok(checkpoint::parse(checkpoint)?.postgres.version_1.withheld)
    }

    fn find_gap(&self, checkpoint: &RawValue, stop: &Stop) -> Result<Option<Diagnostic>> {
        gap::find(&self.settings, checkpoint, stop)
    }

    fn skip_gap(
        &self,
        checkpoint: &RawValue,
        stop: &Stop,
        store: &mut dyn FnMut(Box<RawValue>) -> Result<()>,
    ) -> Result<()> {
        gap::skip(&self.settings, checkpoint, stop, store)
    }

    fn owned_objects(&self, checkpoint: Option<&RawValue>, stop: &Stop) -> Result<Vec<String>> {
        admin::owned_objects(&self.settings, checkpoint, stop)
    }

    fn reset(
        &self,
        checkpoint: Option<&RawValue>,
        stop: &Stop,
        drop_checkpoint: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<String>> {
        admin::reset(&self.settings, checkpoint, stop, drop_checkpoint)
    }

    fn wake(&self, stop: &Stop) -> Result<()> {
        admin::wake(&self.settings, stop)
    }

    fn adopt(
        &self,
        offset: Option<&DebeziumOffset>,
        stop: &Stop,
        store: StoreAdoption<'_>,
    ) -> Result<String> {
        adopt::adopt(&self.settings, offset, stop, store)
    }

    fn debezium_offset(&self, checkpoint: &RawValue) -> Result<Option<DebeziumOffset>> {
        Ok(checkpoint::parse(checkpoint)?.lsn.map(adopt::offset_at))
    }
}
