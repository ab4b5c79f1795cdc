//! Read-only checks of the server. They report errors and warnings, with a fix where there is one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use waybill_core::{Diagnostic, Origin, Result, Severity, Stop};
use waybill_database::tables::TableName;
use waybill_database::{Preflight, SnapshotMode};

use crate::catalog::{self, TableDefinition};
use crate::foreign_keys::{Graph, hidden_warning};
use crate::wire::{Connection, identifier, qualified};
use crate::{Settings, Url, binlog, server, settings, snapshot};

const DAY_SECONDS: u64 = 86_400;
const LOG_FILTER_FIX: &str =
    "change `binlog_do_db` or `binlog_ignore_db` in the server's option file, and restart it";

/// Returns the tables that would be captured, as they are now, and every diagnostic.
pub fn preflight(settings: &Settings, stop: &Stop) -> Result<Preflight> {
    let (control, url) = &mut Connection::open_primary(&settings.url, stop)?;
    let account: String = control.value("SELECT CURRENT_USER()")?;
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    let grants =
        Grants { user: user.into(), account: format!("{}@{}", identifier(user), identifier(host)) };
    let all = catalog::list(control)?;
    let tables = catalog::captured(control, settings, &all)?;
    let mut diagnostics = Vec::new();
    if settings.streams() {
        diagnostics.extend(variables(control)?);
        diagnostics.extend(grants.check_binlog(control, url, &tables)?);
        diagnostics.extend(non_transactional(&tables));
        diagnostics.extend(unseen_cascades(control, settings, &tables)?);
    }
    let takes_snapshots = settings.options.snapshot != SnapshotMode::Never && tables.len() > 1;
    if takes_snapshots
        && control.is_mariadb()
        && control.try_query(snapshot::DISABLE_BINLOG)?.is_err()
    {
        let diagnostic = grants.lacks(
            "release the tables that a snapshot has read, so their DDL waits until the snapshot \
             ends",
            "BINLOG ADMIN ON *.*",
        );
        diagnostics.push(Diagnostic { severity: Severity::Warning, ..diagnostic });
    }
    let denied = grants.check_tables(control, settings, &tables)?;
    // The catalog hides tables that the user may not read, so they would be misreported as missing.
    if !denied.iter().any(Diagnostic::is_error) {
        let severity =
            if settings.missing_table_is_error { Severity::Error } else { Severity::Warning };
        diagnostics.extend(
            unmatched(settings, &all).map(|diagnostic| Diagnostic { severity, ..diagnostic }),
        );
    }
    diagnostics.extend(settings.options.misspelt_exclusions(&Vec::from_iter(
        all.iter().map(|table| (&*table.schema, &*table.name)),
    )));
    let uncapturable = tables.iter().filter_map(|table| table.kinds().err());
    diagnostics.extend(denied.into_iter().chain(uncapturable).map(Diagnostic::survivable));
    if tables.is_empty() {
        let warning = Diagnostic::warning("no table is captured yet");
        diagnostics.push(match control.value("SELECT @@lower_case_table_names")? {
            0u8 => warning,
            _ => warning.fix(
                "this server's log has names in lower case, so write them in lower case in \
                 `tables` and in the URL",
            ),
        });
    }
    let origin = Arc::new(Origin { product: control.product(), ..Origin::default() });
    let (tables, uncaptured): (Vec<_>, Vec<_>) =
        tables.iter().partition(|table| table.kinds().is_ok());
    let [tables, uncaptured] = [tables, uncaptured]
        .map(|list| list.iter().map(|table| table.table(&origin).into()).collect());
    Ok(Preflight { tables, uncaptured, diagnostics })
}

/// An error for each entry of `tables` that has no wildcard in its table name and matches no table.
pub fn unmatched<'a>(
    settings: &'a Settings,
    all: &'a [TableDefinition],
) -> impl Iterator<Item = Diagnostic> + 'a {
    let named = settings.tables.iter().filter(|pattern| !pattern.value.texts()[1].contains('*'));
    named
        .filter(|pattern| {
            !all.iter().any(|table| settings::matches(&pattern.value, &table.schema, &table.name))
        })
        .map(|pattern| {
            let name = pattern.value.to_string();
            pattern
                .error(format!("there is no table `{name}`"))
                .fix("create it, or correct `tables`")
                .suggest(&name, all.iter().map(ToString::to_string))
        })
}

/// Checks the server's global variables against what change capture needs.
pub fn variables(control: &mut Connection) -> Result<Vec<Diagnostic>> {
    let is_mariadb = control.is_mariadb();
    let values = HashMap::<String, String>::from_iter(
        control.select::<2>("SHOW GLOBAL VARIABLES")?.into_iter().map(<(_, _)>::from),
    );
    let value = |name: &str| values.get(name).map(String::as_str);
    let set = |name: &str, wanted: &str| {
        if is_mariadb {
            format!("SET GLOBAL {name} = {wanted}; and set it in the server's option file too")
        } else {
            format!("SET PERSIST {name} = {wanted};")
        }
    };
    let restart = |option: &str| {
        format!("add `{option}` under [mysqld] in the server's option file, and restart it")
    };
    let mut diagnostics = Vec::new();
    // A variable that the server lacks passes, such as `gtid_mode` on MariaDB.
    let mut require = |name: &str, wanted: &str, fix: String| {
        if let Some(found) = value(name)
            && !found.eq_ignore_ascii_case(wanted.trim_matches('\''))
        {
            let message = format!("`{name}` is {found}, and capturing changes needs {wanted}");
            diagnostics.push(Diagnostic::error(message).fix(fix));
        }
    };
    require("log_bin", "ON", restart("log_bin"));
    for (name, wanted) in
        [("binlog_format", "ROW"), ("binlog_row_image", "FULL"), ("binlog_row_value_options", "''")]
    {
        require(name, wanted, set(name, wanted) + " (sessions that are open keep the old value)");
    }
    require("binlog_row_metadata", "FULL", set("binlog_row_metadata", "FULL"));
    let steps = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"]
        .into_iter()
        .skip_while(|&mode| Some(mode) != value("gtid_mode"))
        .skip(1);
    let steps = String::from_iter(steps.map(|mode| format!(" {}", set("gtid_mode", mode))));
    require(
        "gtid_mode",
        "ON",
        format!(
            "{}{steps} (with replicas, take each step on all of them before the next)",
            set("enforce_gtid_consistency", "ON")
        ),
    );
    let is_replica = value("read_only") != Some("OFF")
        || control.try_query("SHOW REPLICA STATUS")?.is_ok_and(|sources| !sources.is_empty());
    let relaying = if value("log_replica_updates").is_some() {
        "log_replica_updates"
    } else {
        "log_slave_updates"
    };
    if is_replica {
        require(relaying, "ON", restart(relaying));
    }
    if let Some(seconds) = value("binlog_expire_logs_seconds")
        .and_then(|text| text.parse().ok())
        .filter(|seconds| (1..DAY_SECONDS).contains(seconds))
    {
        let message = format!(
            "the server purges its log after {seconds} seconds, and a pipeline that is stopped \
             for longer must start over"
        );
        diagnostics.push(
            Diagnostic::warning(message)
                .fix(set("binlog_expire_logs_seconds", &(7 * DAY_SECONDS).to_string())),
        );
    }
    if value("sync_binlog") != Some("1") {
        let message = "`sync_binlog` is not 1, so after a power cut the log may lack \
            transactions that were delivered or committed";
        diagnostics.push(Diagnostic::warning(message).fix(set("sync_binlog", "1")));
    }
    Ok(diagnostics)
}

/// Warns of tables whose changes the binlog would not hold as transactions.
fn non_transactional(tables: &[TableDefinition]) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for table in tables.iter().filter(|table| table.engine != "InnoDB") {
        let message = format!(
            "`{table}` uses {}, so a rollback may not undo its rows, and its snapshot may not be \
             consistent with the stream",
            table.engine
        );
        diagnostics.push(
            Diagnostic::warning(message)
                .fix(format!("ALTER TABLE {} ENGINE = InnoDB;", table.qualified())),
        );
    }
    diagnostics
}

/// Warns of the ancestors of captured tables whose foreign keys or changes waybill cannot see.
fn unseen_cascades(
    control: &mut Connection,
    settings: &Settings,
    tables: &[TableDefinition],
) -> Result<Vec<Diagnostic>> {
    let names = tables.iter().map(|table| TableName::new(&table.schema, &table.name)).collect();
    let is_captured = |name: &TableName| settings.selects(&name.schema, &name.table);
    let folds_case = catalog::folds_case(control)?;
    let mut graph = Graph::default();
    let mut diagnostics = Vec::new();
    for (table, message) in graph.load(control, names, &is_captured, folds_case)? {
        diagnostics.push(hidden_warning(&table, &message));
    }
    let status = server::log_status(control)?.unwrap_or_default();
    for parent in BTreeSet::from_iter(graph.parents.keys()) {
        if !is_captured(parent) && is_left_out(&status, &parent.schema) {
            let message = format!(
                "the server does not log changes to `{parent}`, so a cascade from it goes unnoticed"
            );
            diagnostics.push(Diagnostic::warning(message).fix(LOG_FILTER_FIX));
        }
    }
    Ok(diagnostics)
}

/// Whether the binlog's filters, as [`server::log_status`] gives them, leave out this schema.
fn is_left_out(status: &[Vec<String>], schema: &str) -> bool {
    let Some([_, _, do_db, ignore_db, ..]) = status.first().map(Vec::as_slice) else {
        return false;
    };
    let lists = |list: &str| list.split(',').any(|listed| listed == schema);
    if do_db.is_empty() { lists(ignore_db) } else { !lists(do_db) }
}

/// Checks the user's privileges by trying each operation, which takes roles and wildcards into
/// account.
struct Grants {
    user: String,
    /// The user and host, quoted for `GRANT`.
    account: String,
}

impl Grants {
    fn lacks(&self, what: &str, grant: &str) -> Diagnostic {
        Diagnostic::error(format!("user `{}` may not {what}", self.user))
            .sql(format!("GRANT {grant} TO {};", self.account))
    }

    fn check_binlog(
        &self,
        control: &mut Connection,
        url: &Url,
        tables: &[TableDefinition],
    ) -> Result<Vec<Diagnostic>> {
        let mut diagnostics = Vec::new();
        match server::log_status(control)?.as_deref() {
            Ok(status) => {
                for schema in BTreeSet::from_iter(tables.iter().map(|table| &table.schema)) {
                    if is_left_out(status, schema) {
                        let error = Diagnostic::error(format!(
                            "the server does not log changes to the database `{schema}`"
                        ));
                        diagnostics.push(error.survivable().fix(LOG_FILTER_FIX));
                    }
                }
            }
            Err(error) if error.is_access_denied() => {
                diagnostics.push(self.lacks("list the binary logs", "REPLICATION CLIENT ON *.*"))
            }
            _ => {}
        }
        let mut reader = Connection::open(url, control.stop())?;
        let end = server::executed(control)?;
        // A reader with server id 0 is not a replica, and stops at the log's end.
        let is_proxied = reader.value::<u32>("SELECT CONNECTION_ID()")? != reader.greeted_as;
        match binlog::request(&mut reader, &end, 0) {
            Ok(Err(error)) if error.is_access_denied() => {
                diagnostics.push(self.lacks("read the binary log", "REPLICATION SLAVE ON *.*"));
            }
            Ok(Err(_)) | Err(_) if is_proxied => {
                control.stop().check()?;
                let message = "the URL leads through a connection pooler, such as ProxySQL, and \
                               the binary log cannot be read there";
                diagnostics.push(
                    Diagnostic::error(message).fix("give the host and port of the server itself"),
                );
            }
            answer => _ = answer?,
        }
        Ok(diagnostics)
    }

    fn check_tables(
        &self,
        control: &mut Connection,
        settings: &Settings,
        tables: &[TableDefinition],
    ) -> Result<Vec<Diagnostic>> {
        // A wildcard is probed with a made-up name, which is denied unless a grant covers them all.
        let mut is_denied = |schema: &str, table: &str| {
            let probe = format!(
                "SELECT * FROM {} LIMIT 0",
                qualified(schema, table).replace('*', "waybill_probe")
            );
            control
                .try_query(&probe)
                .map(|answer| answer.is_err_and(|error| error.is_access_denied()))
        };
        let mut diagnostics = Vec::new();
        for pattern in &settings.tables {
            let [schema, table] = pattern.value.texts();
            let is_seen = tables
                .iter()
                .any(|seen| settings::matches(&pattern.value, &seen.schema, &seen.name));
            // A wildcard needs access to every table that it could match. Otherwise the stream
            // would carry tables that the user cannot see, with no snapshot before them.
            let is_probed = if table.contains('*') {
                settings.options.snapshot != SnapshotMode::Never
            } else {
                !is_seen && !schema.contains('*')
            };
            if is_probed && is_denied(schema, table)? {
                let name =
                    |part: &str| if part.contains('*') { "*".into() } else { identifier(part) };
                let mut diagnostic = self.lacks(
                    &format!("read all of `{}`", pattern.value),
                    &format!("SELECT ON {}.{}", name(schema), name(table)),
                );
                diagnostic.severity =
                    if schema.contains('*') { Severity::Warning } else { Severity::Error };
                diagnostics.push(diagnostic);
            }
        }
        if settings.options.snapshot == SnapshotMode::Never {
            return Ok(diagnostics);
        }
        for table in tables {
            if is_denied(&table.schema, &table.name)? {
                diagnostics.push(self.lacks(
                    &format!("read `{table}` for its snapshot"),
                    &format!("SELECT ON {}", table.qualified()),
                ));
            }
        }
        Ok(diagnostics)
    }
}
