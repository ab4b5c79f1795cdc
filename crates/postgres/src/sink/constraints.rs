//! Constraints that rows break until the rest of their snapshot, catch-up or transaction has arrived.
//!
//! Only a superuser may turn their checks off, but a table's owner may drop one and add it again.
//! Its definition is stored in the same transaction, so no crash can lose it.

use std::time::{Duration, Instant};

use waybill_core::Result;

use super::attempts::attempt_sql;
use crate::wire::server_error::ServerError;
use crate::wire::{Connection, identifier, literal, protocol_error, qualified};

/// Adding a constraint reads its tables, so under a stream of changes the pause after a failed try
/// is this many times as long as the try, and at least [`MIN_PAUSE`].
const PAUSE_FACTOR: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_secs(5);

pub struct DroppedConstraints {
    /// The pipeline's name, as an SQL literal.
    pipeline: String,
    are_dropped: bool,
    /// Rows have changed since the last try, so another may succeed.
    has_changed: bool,
    /// What the open transaction has applied: nothing, or changes that may be out of order.
    applied: Option<bool>,
    next_try: Instant,
    /// All were in force when the open transaction began, so changes that are in order must leave them so.
    were_in_force: bool,
}

impl DroppedConstraints {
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
            were_in_force: !are_dropped,
        })
    }

    pub fn is_retry_due(&self) -> bool {
        self.are_dropped && self.has_changed
    }

    pub fn note_changes(&mut self, is_unordered: bool) {
        self.has_changed = true;
        self.applied = self.applied.max(Some(is_unordered));
    }

    /// Drops a foreign key, a unique or exclusion constraint, or a unique index. Returns whether it
    /// could.
    pub fn drop(&mut self, connection: &mut Connection, constraint: &[String; 3]) -> Result<bool> {
        let [schema, table, name] = constraint;
        let (table, index) = (qualified(schema, table), qualified(schema, name));
        let [table_text, name_text] = [&table, name].map(|text| literal(text));
        let found = connection.query(&format!(
            "SELECT contype, pg_get_constraintdef(oid) FROM pg_constraint
             WHERE conrelid = {table_text}::regclass AND conname = {name_text}"
        ))?;
        let alter = |verb| format!("ALTER TABLE {table} {verb} CONSTRAINT {}", identifier(name));
        let (drop_sql, add_sql) = match &found.concat()[..] {
            [Some(kind), Some(definition)] if kind != "p" => {
                (alter("DROP"), literal(&format!("{} {definition}", alter("ADD"))))
            }
            [] => (
                format!("DROP INDEX {index}"),
                format!("pg_get_indexdef({}::regclass)", literal(&index)),
            ),
            _ => return Ok(false),
        };
        let sql = format!(
            "INSERT INTO waybill.dropped_constraints
             VALUES ({}, {table_text}, {name_text}, {add_sql}); {drop_sql}",
            self.pipeline
        );
        let is_dropped = attempt_sql(connection, &sql)?.is_ok();
        if is_dropped {
            tracing::warn!("constraint `{name}` of {table} is dropped until the rows satisfy it");
            self.are_dropped = true;
        }
        Ok(is_dropped)
    }

    /// Adds each constraint that the rows now satisfy, unless rows are still arriving out of order.
    /// Call it before each commit, which an inner error forbids.
    pub fn restore(&mut self, connection: &mut Connection) -> Result<Result<(), ServerError>> {
        let start = Instant::now();
        let applied = self.applied.take();
        let is_required = self.were_in_force && applied == Some(false);
        let is_time = applied.is_none_or(|is_unordered| !is_unordered && start >= self.next_try);
        self.were_in_force = !self.are_dropped;
        if !(self.is_retry_due() && (is_time || is_required)) {
            return Ok(Ok(()));
        }
        let own = format!("FROM waybill.dropped_constraints WHERE pipeline = {}", self.pipeline);
        (self.are_dropped, self.has_changed) = (false, false);
        for row in connection.query(&format!(
            "SELECT table_name, name, statement {own} ORDER BY statement LIKE '%FOREIGN KEY%'"
        ))? {
            let [Some(table), Some(name), Some(statement)] = &row[..] else {
                return Err(protocol_error());
            };
            let forget = format!(
                "DELETE {own} AND (table_name, name) = ({}, {})",
                literal(table),
                literal(name)
            );
            // Deferred checks must have run before a table can be altered.
            let sql = format!("SET CONSTRAINTS ALL IMMEDIATE; {statement}; {forget}");
            match attempt_sql(connection, &sql)? {
                Ok(()) => tracing::info!("constraint `{name}` of {table} is in force again"),
                // Someone has added it by hand.
                Err(error) if error.is_duplicate_name() => _ = connection.query(&forget)?,
                Err(error) if is_required => return Ok(Err(error)),
                Err(error) => {
                    tracing::warn!(
                        "constraint `{name}` of {table} stays dropped: {}",
                        error.message
                    );
                    self.are_dropped = true;
                }
            }
        }
        self.next_try = Instant::now() + MIN_PAUSE.max(start.elapsed() * PAUSE_FACTOR);
        self.were_in_force = !self.are_dropped;
        Ok(Ok(()))
    }
}
