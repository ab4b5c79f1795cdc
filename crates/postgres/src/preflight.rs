//! Read-only checks of the server. They find everything that would stop the pipeline, and give the
//! statement that fixes each.

use std::sync::Arc;

use serde::Deserialize;
use waybill_core::{Diagnostic, ExcludedColumns, Origin, Result, Severity, Stop, Table};
use waybill_database::{Preflight, SnapshotMode};

use crate::catalog::{CatalogTable, TableDefinition, TypeCache};
use crate::publication::Publications;
use crate::slot::Slot;
use crate::wire::{Connection, Purpose, identifier, literal, protocol_error};
use crate::{Settings, pooler};

/// The server's settings, and the privileges of the session's role.
#[derive(Deserialize)]
struct Server {
    role: String,
    database: String,
    wal_level: String,
    can_replicate: bool,
    can_publish: bool,
    /// The server is Amazon's, where a role grants replication.
    is_rds: bool,
    has_standby_feedback: bool,
    max_slots: i64,
    slots: i64,
    max_senders: i64,
}

/// Lists the tables that would be captured now, and everything that would stop the pipeline.
pub fn preflight(settings: &Settings, stop: &Stop) -> Result<Preflight> {
    let control = &mut Connection::open(&settings.url, Purpose::Control, stop)?;
    let server = Server::query(control)?;
    pooler::check(control, settings, server.can_replicate)?;
    let publications = Publications::find(control, settings)?;
    let started =
        !settings.options.dry_run && Slot::find(control, &settings.slot_name())?.is_some();
    let mut diagnostics =
        if settings.streams() { server.diagnostics(settings, started) } else { Vec::new() };
    diagnostics.extend(publications.diagnostics());
    if !settings.manages_publications() && !publications.are_complete() {
        return Ok(Preflight { diagnostics, ..Preflight::default() });
    }

    let mut scan = publications.scan_catalog(control, settings)?;
    // Where the role cannot publish every table itself, the administrator keeps the publications.
    let is_self_published = publications.may_alter()
        && (publications.are_complete() || scan.tables.iter().all(|table| table.owned));
    if settings.manages_publications() {
        diagnostics.extend(server.publishing_diagnostics(&publications, is_self_published));
    }
    // A table that was dropped since the first start must not block the changes it left in the log.
    if started {
        for diagnostic in &mut scan.unmatched {
            diagnostic.severity = Severity::Warning;
        }
    }
    diagnostics.extend([scan.unmatched, scan.warnings, scan.table_warnings].concat());
    let mut found = Preflight { diagnostics, ..Preflight::default() };

    let origin = Arc::new(Origin { product: "postgresql", ..Origin::default() });
    let mut types = TypeCache::default();
    let rejected = scan.rejected.into_iter().map(|(table, diagnostic)| (table, Some(diagnostic)));
    for (table, rejection) in scan.tables.into_iter().map(|table| (table, None)).chain(rejected) {
        if !settings.is_in_scope(table.oid) {
            continue;
        }
        let published = publications.filter_of(control, &table)?.unwrap_or_default();
        let definition = TableDefinition::of(control, table.oid)?;
        let relation =
            definition.as_relation(&table, published.columns.as_deref(), control.version);
        let withheld = ExcludedColumns::default();
        let shape = definition.shape(
            &relation,
            table.insert_only,
            &origin,
            &withheld,
            &mut types,
            control,
        )?;
        let mut diagnostics = Vec::from_iter(rejection);
        // Publishing a table that is rejected would break the application's writes.
        if !publications.lists(&table)
            && diagnostics.is_empty()
            && !(is_self_published && table.owned)
        {
            diagnostics.push(publications.unpublished_diagnostic(&table, &server.role));
        }
        let is_captured = diagnostics.is_empty();
        if settings.options.snapshot != SnapshotMode::Never {
            diagnostics.extend(server.reading_diagnostics(control, &table, &shape.table)?);
        }
        diagnostics.extend(unsent_columns(
            &table,
            &definition.unsent_columns(&relation),
            control.version,
        ));
        found.diagnostics.extend(diagnostics.into_iter().map(Diagnostic::survivable));
        if is_captured {
            found.tables.push(shape.table);
        } else {
            found.uncaptured.push(shape.table);
        }
    }
    found
        .diagnostics
        .extend(publications.broken_writes(control)?.into_iter().map(Diagnostic::survivable));
    Ok(found)
}

/// Warns of generated columns that the log omits.
fn unsent_columns(table: &CatalogTable, names: &[&str], version: u32) -> Option<Diagnostic> {
    if names.is_empty() {
        return None;
    }
    let warning = Diagnostic::warning(format!(
        "the log does not hold these generated columns of `{table}`, so its records lack them: {}",
        names.join(", ")
    ));
    Some(warning.fix(if version >= 18 {
        "make them STORED, and give the publication `publish_generated_columns = stored`"
    } else {
        "have consumers compute them; PostgreSQL 18 is the first to log them"
    }))
}

impl Server {
    fn query(control: &mut Connection) -> Result<Self> {
        let server = control.select_one(
            "SELECT current_user AS role, current_database() AS database,
                current_setting('wal_level') AS wal_level,
                (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = session_user)
                    OR EXISTS (SELECT FROM pg_roles
                        WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')
                    ) AS can_replicate,
                has_database_privilege(current_database(), 'CREATE') AS can_publish,
                EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication') AS is_rds,
                NOT pg_is_in_recovery() OR current_setting('hot_standby_feedback')::bool
                    AS has_standby_feedback,
                current_setting('max_replication_slots')::int AS max_slots,
                (SELECT count(*) FROM pg_replication_slots) AS slots,
                current_setting('max_wal_senders')::int AS max_senders",
        )?;
        server.ok_or_else(protocol_error)
    }

    /// Checks what streaming needs. `started` means that the pipeline's slot exists already.
    fn diagnostics(&self, settings: &Settings, started: bool) -> Vec<Diagnostic> {
        let restart = |setting: String| {
            format!(
                "ALTER SYSTEM SET {setting}; then restart PostgreSQL. A managed service sets it in its own settings"
            )
        };
        let mut diagnostics = Vec::new();
        if self.wal_level != "logical" {
            let message = format!(
                "`wal_level` is `{}`, and capturing changes needs `logical`",
                self.wal_level
            );
            let fix = if self.is_rds {
                "set `rds.logical_replication` to 1 in the parameter group, and reboot".into()
            } else {
                restart("wal_level = logical".into())
            };
            diagnostics.push(Diagnostic::error(message).fix(fix));
        }
        if !self.can_replicate {
            let message = format!("role `{}` may not use replication", self.role);
            let role = identifier(&self.role);
            diagnostics.push(Diagnostic::error(message).sql(if self.is_rds {
                format!("GRANT rds_replication TO {role};")
            } else {
                format!("ALTER ROLE {role} REPLICATION;")
            }));
        }
        if !self.has_standby_feedback {
            let message = "the server is a standby with `hot_standby_feedback` off, so the primary would \
                   remove catalog rows that the slot needs";
            let fix = "ALTER SYSTEM SET hot_standby_feedback = on; SELECT pg_reload_conf(); and give the \
               standby a `primary_slot_name`";
            diagnostics.push(Diagnostic::error(message).fix(fix));
        }
        let free = self.max_slots - self.slots - i64::from(!started);
        let more_slots = restart(format!("max_replication_slots = {}", self.slots + 4));
        if free < 0 {
            let message = format!("all {} replication slots are taken", self.max_slots);
            diagnostics.push(Diagnostic::error(message).fix(more_slots));
        } else if free == 0 && settings.options.snapshot == SnapshotMode::Initial {
            let message = "no replication slot is spare, and one is needed to resume the \
                           first snapshot after a crash";
            diagnostics.push(Diagnostic::warning(message).fix(more_slots));
        }
        if self.max_senders < 2 {
            let message =
                format!("`max_wal_senders` is {}, and waybill needs two", self.max_senders);
            diagnostics
                .push(Diagnostic::error(message).fix(restart("max_wal_senders = 10".into())));
        }
        diagnostics
    }

    /// Checks that waybill's own publications exist, or that the role may create them.
    fn publishing_diagnostics(
        &self,
        publications: &Publications,
        is_self_published: bool,
    ) -> Vec<Diagnostic> {
        let name = &self.role;
        if !is_self_published {
            let missing = |(publication, statement)| {
                let message = format!(
                    "publication `{publication}` does not exist, and role `{name}` cannot keep it: {}",
                    if publications.may_alter() {
                        "it does not own every table"
                    } else {
                        "it may not write here"
                    }
                );
                Diagnostic::error(message).sql(statement)
            };
            return publications.missing().map(missing).collect();
        }
        if self.can_publish || publications.are_complete() {
            return Vec::new();
        }
        let grant = format!(
            "GRANT CREATE ON DATABASE {} TO {};",
            identifier(&self.database),
            identifier(name)
        );
        let fix = format!("{grant} or have a publication created, and name it in `publication`");
        vec![
            Diagnostic::error(format!("role `{name}` may not create a publication"))
                .sql(grant)
                .fix(fix),
        ]
    }

    /// Checks that the role may read all of `table` for a snapshot.
    fn reading_diagnostics(
        &self,
        control: &mut Connection,
        table: &CatalogTable,
        shape: &Table,
    ) -> Result<Vec<Diagnostic>> {
        let name = &self.role;
        let role = identifier(name);
        let columns: Vec<_> = shape.columns.iter().map(|column| literal(&column.name)).collect();
        let denied: i64 = control.value(&format!(
            "SELECT count(*) FROM pg_attribute
             WHERE attrelid = {} AND attname = ANY(ARRAY[{}]::name[])
                AND NOT has_column_privilege(attrelid, attnum, 'SELECT')",
            table.oid,
            columns.join(",")
        ))?;
        let mut diagnostics = Vec::new();
        if !table.schema_usable {
            let message = format!("role `{name}` may not use the schema of `{table}`");
            diagnostics.push(
                Diagnostic::error(message)
                    .sql(format!("GRANT USAGE ON SCHEMA {} TO {role};", identifier(&table.schema))),
            );
        }
        if denied > 0 {
            let message = format!("role `{name}` may not read `{table}` for its snapshot");
            diagnostics.push(
                Diagnostic::error(message)
                    .sql(format!("GRANT SELECT ON {} TO {role};", table.qualified())),
            );
        }
        if table.row_security {
            let message = format!(
                "row-level security on `{table}` would hide rows from the snapshot that the stream \
                 carries"
            );
            diagnostics
                .push(Diagnostic::error(message).sql(format!("ALTER ROLE {role} BYPASSRLS;")));
        }
        Ok(diagnostics)
    }
}
