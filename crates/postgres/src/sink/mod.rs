//! The PostgreSQL sink: row changes and their checkpoint in one transaction of the target.
//!
//! Changes gather in a window of bounded size, which is applied when it is full and at each commit.

mod apply;
mod attempts;
mod cells;
mod column_type;
mod constraints;
mod fit;
mod scratch;
mod statements;
mod store;
mod target;
mod window;

use std::time::Duration;

use waybill_core::row_messages::TargetShapes;
use waybill_core::{
    Commit, Diagnostic, Error, MessageRef, Opened, Result, Resume, Sink, StateEntries, Stop,
};

use self::apply::Applier;
pub use self::scratch::{Difference, Scratch};
use self::store::Store;

use self::target::Target;
use crate::Url;
use crate::wire::{Connection, Purpose};

/// The target's triggers and defaults expect its own settings. A commit must be on disk before the
/// source discards its log, and a frozen instance must not keep its row locks.
const SESSION_SETTINGS: &str = "RESET search_path; RESET row_security; RESET lc_monetary;
    SET idle_in_transaction_session_timeout = '5min';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

#[derive(Clone)]
pub struct SinkSettings {
    pub pipeline: String,
    pub url: Url,
    /// Whether waybill may create and alter the target's tables.
    pub may_alter: bool,
    pub shapes: TargetShapes,
}

impl SinkSettings {
    fn connect(&self, stop: &Stop) -> Result<Connection> {
        let mut connection = Connection::open(&self.url, Purpose::Snapshot, stop)?;
        connection.query(SESSION_SETTINGS)?;
        // The source's sessions leave such a database's bytes as they are.
        connection.query("SET client_encoding = UTF8")?;
        Ok(connection)
    }

    /// Reports what would stop the tables in `shapes` from being written. It changes nothing.
    pub fn check(&self, stop: &Stop) -> Result<Vec<Diagnostic>> {
        let connection = &mut self.connect(stop)?;
        let mut diagnostics = Vec::from_iter(store::check(connection)?);
        for shape in self.shapes.all() {
            diagnostics.extend(Target::plan(connection, &shape, self.may_alter)?.err());
        }
        Ok(diagnostics)
    }

    /// What the pipeline has committed. It does not disturb a running instance.
    pub fn read(&self, stop: &Stop) -> Result<StateEntries> {
        store::read(&mut self.connect(stop)?, &self.pipeline)
    }

    /// Returns an action that deletes the checkpoint, and says whether there was one.
    pub fn prepare_reset(&self, stop: &Stop) -> Result<impl FnOnce() -> Result<bool>> {
        let mut connection = self.connect(stop)?;
        Ok(move || store::delete(&mut connection, &self.pipeline))
    }
}

pub struct PostgresSink {
    settings: SinkSettings,
    store: Store,
    session: Option<Applier>,
    /// The state entries as they were at `open`.
    stored: StateEntries,
}

impl PostgresSink {
    pub fn new(settings: SinkSettings) -> Self {
        Self {
            store: Store::new(&settings.pipeline),
            settings,
            session: None,
            stored: StateEntries::default(),
        }
    }
}

fn closed() -> Error {
    Error::retry("the PostgreSQL sink is not open")
}

impl Sink for PostgresSink {
    fn open(&mut self, stop: &Stop, _: bool) -> Result<Opened> {
        let mut connection = self.settings.connect(stop)?;
        self.store.take_over(&mut connection)?;
        self.stored = store::read(&mut connection, &self.settings.pipeline)?;
        let mut applier = Applier::new(connection, &self.settings, &self.stored)?;
        applier.create_known_tables()?;
        self.session = Some(applier);
        let checkpoint = self.stored.checkpoint.take().map_or(Resume::Fresh, Resume::From);
        Ok(Opened { checkpoint, validator: None, time_limit: None })
    }

    fn state_entries(&mut self, prefix: &str) -> Vec<Vec<u8>> {
        self.stored.with_prefix(prefix)
    }

    fn send(&mut self, messages: &mut dyn Iterator<Item = MessageRef<'_>>) -> Result<()> {
        let applier = self.session.as_mut().ok_or_else(closed)?;
        for message in messages {
            match message.partition {
                Some(shape) => applier.add(shape, &message)?,
                None => self.store.add_dead_letter(applier.transaction()?, &message)?,
            }
        }
        Ok(())
    }

    fn idle_commit_after(&self) -> Option<Duration> {
        self.session.as_ref()?.constraints.is_retry_due().then_some(Duration::from_secs(1))
    }

    fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.stored = StateEntries::default();
        let applier = self.session.as_mut().ok_or_else(closed)?;
        applier.commit(|connection| self.store.write(connection, commit))
    }

    fn close(&mut self) {
        self.session = None;
    }
}
