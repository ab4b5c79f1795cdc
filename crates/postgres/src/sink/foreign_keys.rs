//! Foreign keys that a snapshot's rows break until the rest of it has arrived.
//!
//! Only a superuser may turn their checks off, but a table's owner may drop one and add it again.
//! Its definition is stored in the same transaction, so no crash can lose it.

use std::time::{Duration, Instant};

use waybill_core::Result;

use super::apply::attempt;
use crate::wire::{Connection, identifier, literal, protocol_error, qualified};

/// Adding a foreign key reads its tables, so under a stream of changes the pause after a failed try
/// is this many times as long as the try, and at least [`MIN_PAUSE`].
const PAUSE_FACTOR: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_secs(5);

pub struct DroppedForeignKeys {
    /// The pipeline's name, as an SQL literal.
    pipeline: String,
    are_dropped: bool,
    /// Rows have changed since the last try, so another may succeed.
    has_changed: bool,
    /// What the open transaction has applied: nothing, or changes that may include a snapshot's.
    applied: Option<bool>,
    next_try: Instant,
}

impl DroppedForeignKeys {
    pub fn read(connection: &mut Connection, pipeline: &str) -> Result<Self> {
        let pipeline = literal(pipeline);
        let count =
            format!("SELECT count(*) FROM waybill.dropped_constraints WHERE pipeline = {pipeline}");
        let are_dropped = connection.value::<u32>(&count)? > 0;
        Ok(Self {
            pipeline,
            are_dropped,
            has_changed: true,
            applied: None,
            next_try: Instant::now(),
        })
    }

    pub fn are_dropped(&self) -> bool {
        self.are_dropped
    }

    pub fn is_retry_due(&self) -> bool {
        self.are_dropped && self.has_changed
    }

    pub fn note_changes(&mut self, has_snapshot_rows: bool) {
        self.has_changed = true;
        self.applied = self.applied.max(Some(has_snapshot_rows));
    }

    /// Drops a foreign key, and returns whether the role may.
    pub fn drop(&mut self, connection: &mut Connection, constraint: &[String; 3]) -> Result<bool> {
        let [schema, table, name] = constraint;
        let table = qualified(schema, table);
        let sql = format!(
            "INSERT INTO waybill.dropped_constraints
             SELECT {0}, {1}, conname, pg_get_constraintdef(oid) FROM pg_constraint
             WHERE conrelid = {1}::regclass AND conname = {2};
             ALTER TABLE {table} DROP CONSTRAINT {3}",
            self.pipeline,
            literal(&table),
            literal(name),
            identifier(name)
        );
        let is_dropped = attempt(connection, |it| Ok(it.try_query(&sql)?.map(drop)))?.is_ok();
        if is_dropped {
            tracing::warn!(
                "foreign key `{name}` of {table} is dropped until the snapshot satisfies it"
            );
            self.are_dropped = true;
        }
        Ok(is_dropped)
    }

    /// Adds each foreign key that the rows now satisfy, unless a snapshot is still arriving. Call it
    /// before each commit.
    pub fn restore(&mut self, connection: &mut Connection) -> Result<()> {
        let start = Instant::now();
        let is_time =
            self.applied.take().is_none_or(|is_snapshot| !is_snapshot && start >= self.next_try);
        if !(self.is_retry_due() && is_time) {
            return Ok(());
        }
        let own = format!("FROM waybill.dropped_constraints WHERE pipeline = {}", self.pipeline);
        (self.are_dropped, self.has_changed) = (false, false);
        for row in connection.query(&format!("SELECT table_name, name, definition {own}"))? {
            let [Some(table), Some(name), Some(definition)] = &row[..] else {
                return Err(protocol_error());
            };
            // Deferred checks must have run before a table can be altered.
            let sql = format!(
                "SET CONSTRAINTS ALL IMMEDIATE;
                 ALTER TABLE {table} ADD CONSTRAINT {} {definition};
                 DELETE {own} AND (table_name, name) = ({}, {})",
                identifier(name),
                literal(table),
                literal(name)
            );
            match attempt(connection, |it| Ok(it.try_query(&sql)?.map(drop)))? {
                Ok(()) => tracing::info!("foreign key `{name}` of {table} is in force again"),
                Err(error) => {
                    tracing::warn!(
                        "foreign key `{name}` of {table} stays dropped: {}",
                        error.message
                    );
                    self.are_dropped = true;
                }
            }
        }
        self.next_try = Instant::now() + MIN_PAUSE.max(start.elapsed() * PAUSE_FACTOR);
        Ok(())
    }
}
