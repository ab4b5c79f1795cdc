//! Applying row changes to the target, in one open transaction.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use waybill_core::{Error, MessageRef, Result, StateEntries, failpoint};

use super::SinkSettings;
use super::attempts::{apply, attempt_sql};
use super::constraints::DroppedConstraints;
use super::store::{self, TABLE_ENTRY_PREFIX};
use super::target::{Preparation, Target};
use super::window::{Window, malformed};
use crate::wire::server_error::ServerError;
use crate::wire::{Connection, identifier, qualified};

pub struct Applier {
    connection: Connection,
    settings: SinkSettings,
    is_in_transaction: bool,
    /// The tables that have had rows, by the numbers of their shapes.
    targets: HashMap<i32, Arc<Target>>,
    /// The quoted names of the tables that earlier sessions have written to.
    written: HashSet<Vec<u8>>,
    window: Window,
    pub constraints: DroppedConstraints,
}

impl Applier {
    pub fn new(
        mut connection: Connection,
        settings: &SinkSettings,
        stored: &StateEntries,
    ) -> Result<Self> {
        Ok(Self {
            constraints: DroppedConstraints::read(&mut connection, &settings.pipeline)?,
            connection,
            settings: settings.clone(),
            is_in_transaction: false,
            targets: HashMap::new(),
            written: stored.with_prefix(TABLE_ENTRY_PREFIX).into_iter().collect(),
            window: Window::default(),
        })
    }

    /// Creates the missing tables among those that the source is known to have, so that an empty
    /// table has a copy too. One that cannot be created is reported with its first row.
    pub fn create_known_tables(&mut self) -> Result<()> {
        for shape in self.settings.shapes.all() {
            if !self.written.contains(qualified(&shape.schema, &shape.name).as_bytes())
                && let Ok(Preparation { sql, creates_table: true }) =
                    Target::plan(&mut self.connection, &shape, self.settings.may_alter)?
            {
                tracing::info!("creating the target's table `{shape}`");
                self.connection.query(&sql)?;
            }
        }
        Ok(())
    }

    /// The connection, with a transaction begun.
    pub fn transaction(&mut self) -> Result<&mut Connection> {
        if !std::mem::replace(&mut self.is_in_transaction, true) {
            self.connection.query("BEGIN")?;
        }
        Ok(&mut self.connection)
    }

    pub fn add(&mut self, shape: i32, message: &MessageRef<'_>) -> Result<()> {
        if !self.targets.contains_key(&shape) {
            let target = self.bind(shape)?;
            self.targets.insert(shape, target.into());
        }
        let full = self.window.add(&self.targets[&shape], message)?;
        full.map_or(Ok(()), |window| self.apply_window(&window))
    }

    fn bind(&mut self, number: i32) -> Result<Target> {
        let shape = self.settings.shapes.get(number).ok_or_else(malformed)?;
        let name = qualified(&shape.schema, &shape.name);
        self.transaction()?;
        let Self { connection, settings: SinkSettings { pipeline, may_alter, .. }, .. } = self;
        if !self.written.contains(name.as_bytes()) {
            store::note_table(connection, pipeline, &name)?;
        } else if let Ok(Preparation { sql, creates_table: true }) =
            Target::plan(connection, &shape, true)?
        {
            return Err(Error::stop(format!("the target's table `{shape}` was dropped, with its rows")).fix(format!(
                "restore it, or run `waybill reset` to copy anew; to go on with only later changes, run {sql}"
            )));
        }
        Target::bind(connection, shape, *may_alter)
    }

    /// Applies what is left, calls `write_checkpoint`, and commits.
    pub fn commit(
        &mut self,
        write_checkpoint: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        let window = std::mem::take(&mut self.window);
        self.apply_window(&window)?;
        self.transaction()?;
        self.constraints.restore(&mut self.connection)?.map_err(refusal)?;
        write_checkpoint(&mut self.connection)?;
        failpoint::reach("before-commit");
        self.is_in_transaction = false;
        self.connection.try_query("COMMIT")?.map(drop).map_err(refusal)
    }

    fn apply_window(&mut self, window: &Window) -> Result<()> {
        if window.targets.is_empty() {
            return Ok(());
        }

        self.constraints.note_changes(window.is_unordered);
        if window.is_unordered {
            // A deferred check would fail in the commit, too late to drop its constraint. If an open
            // source transaction still breaks one, the checks stay deferred.
            _ = attempt_sql(self.transaction()?, "SET CONSTRAINTS ALL IMMEDIATE")?;
        }
        loop {
            match apply(self.transaction()?, window)? {
                Ok(()) => return Ok(()),
                Err(error)
                    if error.is_conflict()
                        && self.settings.may_alter
                        && self.constraints.drop(&mut self.connection, &error.constraint)? => {}
                Err(error) => return Err(refusal(error)),
            }
        }
    }
}

/// The error for changes that the target does not take.
pub fn refusal(error: ServerError) -> Error {
    if error.is_undefined_name() {
        return Error::retry(format!("the target was altered: {}", error.message));
    } else if !error.is_about_data() {
        return error.into();
    }
    let fix = match &error.constraint {
        [schema, table, name] if !name.is_empty() => format!(
            "correct the target's rows; or, if the source has no such rule, run \
             ALTER TABLE {} DROP CONSTRAINT {};",
            qualified(schema, table),
            identifier(name)
        ),
        _ => "alter the target's column so that it takes the value".into(),
    };
    Error::stop(format!("the target refuses a change: {}", error.message)).fix(fix)
}
