//! Publications: either the user's, which waybill only reads, or waybill's own two, which it keeps
//! in step with the settings.
//!
//! waybill's publications list their tables and are never `FOR ALL TABLES`, which would break
//! writes to any table without a replica identity. Both are created before the slot, even if empty:
//! decoding stops for good at a change that is older than a publication it is asked to use.

use serde::Deserialize;
use waybill_core::{Diagnostic, Error, Result};

use crate::Settings;
use crate::catalog::{CatalogScan, CatalogTable, Publication};
use crate::publication_filter::PublicationFilter;
use crate::slot::SKIP_GAP;
use crate::wire::server_error::LOCK_NOT_AVAILABLE;
use crate::wire::{Connection, identifier, literal};

/// The prefix of a dry run's publications. The process id of its connection follows.
const DRY_RUN_STEM: &str = "waybill_dry_run_";

/// Precedes a request for a lock that blocks the application's writes while it waits.
const SHORT_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '200ms';";

/// The publications that the pipeline reads.
#[derive(Clone)]
pub struct Publications {
    /// The user's publication, or waybill's two: one for all changes, then one for `insert_only`.
    pub names: Vec<String>,
    /// The publications that exist, in the order of `names`.
    pub found: Vec<Publication>,
    /// The publications are waybill's own.
    own: bool,
    /// The server is a standby, where nothing can be altered.
    is_read_only: bool,
    /// The server's major version.
    version: u32,
}

impl Publications {
    const OWN_OPERATIONS: [&str; 2] = ["insert, update, delete, truncate", "insert, truncate"];

    pub fn find(control: &mut Connection, settings: &Settings) -> Result<Self> {
        let own = settings.manages_publications();
        let dry_run_stem = format!("{DRY_RUN_STEM}{}", control.backend_pid());
        let mut named = |stem: String| {
            let names = if own {
                vec![stem.clone(), stem + "_inserts"]
            } else {
                settings.publication.iter().cloned().collect()
            };
            let (is_read_only, version) = (control.is_standby, control.version);
            let mut publications = Self { names, found: Vec::new(), own, is_read_only, version };
            publications.refresh(control).map(|()| publications)
        };
        let publications = named(settings.publication_stem())?;
        // A dry run leaves the pipeline's publications as they are, so it needs two of its own.
        if settings.options.dry_run && own && publications.may_alter() {
            return named(dry_run_stem);
        }
        Ok(publications)
    }

    /// Whether the role may create the publications that are missing, and alter the others. If not,
    /// the database's administrator keeps them.
    pub fn may_alter(&self) -> bool {
        !self.is_read_only && self.found.iter().all(|found| found.owned)
    }

    /// Reads `found` from the catalog again.
    pub fn refresh(&mut self, control: &mut Connection) -> Result<()> {
        let names = format!(
            "ARRAY[{}]::name[]",
            self.names.iter().map(|name| literal(name)).collect::<Vec<_>>().join(",")
        );
        self.found = control.select(&format!(
            "SELECT oid::int8 AS oid, pubname AS name, puballtables AS all_tables,
                pubviaroot AS via_root,
                concat_ws(', ', CASE WHEN pubinsert THEN 'insert' END,
                    CASE WHEN pubupdate THEN 'update' END,
                    CASE WHEN pubdelete THEN 'delete' END,
                    CASE WHEN pubtruncate THEN 'truncate' END) AS operations,
                pg_has_role(pubowner, 'USAGE') AS owned,
                obj_description(oid, 'pg_publication') AS comment
             FROM pg_publication WHERE pubname = ANY({names})
             ORDER BY array_position({names}, pubname)"
        ))?;
        Ok(())
    }

    pub fn oids(&self) -> Vec<u32> {
        self.found.iter().map(|publication| publication.oid).collect()
    }

    /// Fails unless the publications are those that a checkpoint has these `oids` for.
    pub fn check_unchanged(&self, oids: &[u32]) -> Result<()> {
        if self.oids() == oids {
            return Ok(());
        }
        let names = self.names.join("`, `");
        Err(Error::stop(format!(
            "the publications that the checkpoint was made with are gone or replaced (now: \
             `{names}`), so changes may have been missed"
        ))
        .fix(format!("if `publication` was changed in the file, change it back; {SKIP_GAP}")))
    }

    /// Scans the catalog, and notes which tables these publications list.
    pub fn scan_catalog(
        &self,
        control: &mut Connection,
        settings: &Settings,
    ) -> Result<CatalogScan> {
        CatalogScan::take(control, settings, &self.oids(), self.user_publication())
    }

    /// The user's publication, if the settings name one and it exists.
    pub fn user_publication(&self) -> Option<&Publication> {
        if self.own { None } else { self.found.first() }
    }

    /// Whether the user's publication leaves out updates or deletes.
    pub fn omits_changes(&self) -> bool {
        self.user_publication()
            .is_some_and(|it| !it.operations.starts_with("insert, update, delete"))
    }

    /// Whether all of the publications exist.
    pub fn are_complete(&self) -> bool {
        self.found.len() == self.names.len()
    }

    /// The reasons why these publications would not stream all that a snapshot holds.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        for (name, wanted) in self.names.iter().zip(Self::OWN_OPERATIONS) {
            let alter = |options: String| {
                format!("ALTER PUBLICATION {} SET ({options});", identifier(name))
            };
            let Some(found) = self.found.iter().find(|found| found.name == *name) else {
                if !self.own {
                    let message = format!("publication `{name}` does not exist");
                    let fix = format!(
                        "CREATE PUBLICATION {} FOR TABLE …; or remove `publication`, and waybill \
                         keeps its own",
                        identifier(name)
                    );
                    diagnostics.push(Diagnostic::error(message).fix(fix));
                }
                continue;
            };
            let operations = &found.operations;
            if self.own && (operations != wanted || !found.via_root || found.all_tables) {
                let message = format!(
                    "waybill's publication `{name}` has been altered, so changes may have been \
                     missed"
                );
                let options = format!("publish = '{wanted}', publish_via_partition_root = true");
                let fix = alter(options) + " or start over with `waybill reset`";
                diagnostics.push(Diagnostic::error(message).fix(fix));
            } else if !self.own && !operations.starts_with("insert, update, delete") {
                let message = format!("publication `{name}` publishes only: {operations}");
                let diagnostic = if operations.starts_with("insert") {
                    Diagnostic::warning(message)
                } else {
                    Diagnostic::error(
                        message + "; the stream would lack rows that a snapshot holds",
                    )
                };
                diagnostics.push(diagnostic.fix(alter(format!("publish = '{wanted}'"))));
            }
        }
        diagnostics
    }

    /// Each of waybill's own publications that does not exist, and the statement that creates it.
    pub fn missing(&self) -> impl Iterator<Item = (&String, String)> {
        let generated =
            if self.version >= 18 { ", publish_generated_columns = stored" } else { "" };
        let all = self.names.iter().zip(Self::OWN_OPERATIONS);
        let missing =
            all.filter(|(name, _)| self.own && self.found.iter().all(|it| it.name != **name));
        missing.map(move |(name, operations)| {
            let options =
                format!("publish = '{operations}', publish_via_partition_root = true{generated}");
            (name, format!("CREATE PUBLICATION {} WITH ({options});", identifier(name)))
        })
    }

    pub fn create_missing(&mut self, control: &mut Connection) -> Result<()> {
        for (_, statement) in self.missing() {
            control.query(&statement)?;
        }
        self.refresh(control)
    }

    /// The statement that takes `table` out of the publication that lists it, if one does.
    fn removal(&self, table: &CatalogTable) -> String {
        let found = self.found.iter().find(|it| table.listed.is_some_and(|(oid, _)| oid == it.oid));
        found.map(|found| alter(&found.name, "DROP", table)).unwrap_or_default()
    }

    /// The statements that put `table` in the publication that it belongs in.
    fn addition(&self, table: &CatalogTable) -> String {
        self.removal(table) + &alter(&self.names[usize::from(table.insert_only)], "ADD", table)
    }

    /// The error for a table that the administrator must publish.
    pub fn unpublished_diagnostic(&self, table: &CatalogTable, role: &str) -> Diagnostic {
        let reason = match table.owned {
            _ if self.is_read_only => "the server is a standby".into(),
            true => "the administrator keeps the publications".into(),
            false => format!("it belongs to `{}`", table.owner),
        };
        Diagnostic::error(format!("role `{role}` may not publish `{table}`: {reason}"))
            .sql(self.addition(table))
    }

    /// Whether the table is in the publication that it belongs in.
    pub fn lists(&self, table: &CatalogTable) -> bool {
        let belongs_in = self.found.get(usize::from(table.insert_only)).map(|found| found.oid);
        !self.own || table.listed.is_some_and(|(publication, _)| Some(publication) == belongs_in)
    }

    /// Alters waybill's own publications to list exactly the scan's tables. Returns whether
    /// anything changed, and an error for each table that could not be changed. If `has_slot` is
    /// false, there is no need to wait for writers here, because creating the slot will.
    pub fn reconcile(
        &self,
        control: &mut Connection,
        scan: &CatalogScan,
        has_slot: bool,
    ) -> Result<(bool, Vec<(CatalogTable, Error)>)> {
        let unwanted = if self.own { &scan.unwanted[..] } else { &[] };
        let removals = unwanted.iter().map(|table| (table, self.removal(table)));
        let must_wait_for_writers =
            has_slot && self.may_alter() && control.misses_published_tables();
        let additions = scan.tables.iter().filter(|table| !self.lists(table)).map(|table| {
            let mut statements = String::new();
            if must_wait_for_writers {
                statements = format!(
                    "{SHORT_LOCK_TIMEOUT} LOCK TABLE {} IN SHARE MODE;",
                    table.table_expression()
                );
            }
            (table, statements + &self.addition(table))
        });
        let identities = scan.new_keyless_partitions.iter().map(|partition| {
            (partition, format!("{SHORT_LOCK_TIMEOUT} {}", partition.replica_identity_full_sql()))
        });
        let mut changed = false;
        let mut failed = Vec::new();
        // Each table gets its own transaction, so that no lock is held while waiting for another.
        for (table, statements) in removals.chain(identities).chain(additions) {
            if !self.may_alter() {
                let message =
                    format!("table `{table}` cannot be published or unpublished by waybill");
                failed.push((
                    table.clone(),
                    Error::stop(message).fix(format!("have the administrator run {statements}")),
                ));
                continue;
            }
            match control.try_query(&statements)? {
                Ok(_) => changed = true,
                Err(error) if error.is_undefined_name() => changed = true,
                Err(error) => {
                    let busy = error.code == LOCK_NOT_AVAILABLE;
                    let mut error = Error::from(error)
                        .context(format!("table `{table}` cannot be published or unpublished"));
                    if busy {
                        error =
                            error.fix("none: waybill tries again until the table's lock is free");
                    } else if !table.owned {
                        error = error
                            .fix(format!("have the administrator run {}", self.addition(table)));
                    }
                    failed.push((table.clone(), error));
                }
            }
        }
        Ok((changed, failed))
    }

    /// The filter of the publication that lists the table. waybill's own publications have none,
    /// except that from version 18 one may omit generated columns. None if the table has just been
    /// taken out of its publication, so that none of it may be read.
    pub fn filter_of(
        &self,
        control: &mut Connection,
        table: &CatalogTable,
    ) -> Result<Option<PublicationFilter>> {
        let listing =
            self.found.iter().find(|it| table.listed.is_some_and(|(oid, _)| oid == it.oid));
        match listing {
            Some(publication) if control.version >= if self.own { 18 } else { 15 } => {
                PublicationFilter::of(control, &publication.name, table.oid)
            }
            _ => Ok(Some(PublicationFilter::default())),
        }
    }

    /// An error for each table whose `UPDATE` and `DELETE` fail because the user's publication
    /// filters on a column outside the replica identity, or omits a column inside it.
    pub fn broken_writes(&self, control: &mut Connection) -> Result<Vec<Diagnostic>> {
        #[derive(Deserialize)]
        struct Entry {
            name: String,
            filtered: Vec<String>,
            unpublished: Vec<String>,
        }
        let Some(publication) = self.user_publication() else { return Ok(Vec::new()) };
        if !publication.has_old_rows() || control.version < 15 {
            return Ok(Vec::new());
        }
        // Before version 18 a generated column is left out of old rows with no error.
        let is_omitted = match control.version {
            ..18 => "false",
            _ => "a.attgenerated <> '' AND (a.attgenerated = 'v' OR p.pubgencols = 'n')",
        };
        let entries: Vec<Entry> = control.select(&format!(
            r"SELECT leaf.oid::regclass::text AS name,
                coalesce(array_agg(a.attname) FILTER (WHERE NOT in_identity
                    AND r.prqual::text LIKE '%:varattno ' || a.attnum || ' %'), '{{}}') AS filtered,
                coalesce(array_agg(a.attname) FILTER (WHERE in_identity
                    AND coalesce(a.attnum <> ALL(r.prattrs), {is_omitted})), '{{}}') AS unpublished
            FROM pg_publication p
            JOIN pg_publication_rel r ON r.prpubid = p.oid
            CROSS JOIN LATERAL (SELECT r.prrelid AS oid
                UNION SELECT relid FROM pg_partition_tree(r.prrelid)) tree
            JOIN pg_class leaf ON leaf.oid = tree.oid AND leaf.relkind = 'r'
            JOIN pg_attribute a ON a.attrelid = r.prrelid AND a.attnum > 0 AND NOT a.attisdropped
            CROSS JOIN LATERAL (SELECT leaf.relreplident = 'f' OR EXISTS (
                SELECT FROM pg_index i JOIN pg_attribute k
                    ON k.attrelid = i.indrelid AND k.attnum = ANY(i.indkey[0:i.indnkeyatts - 1])
                WHERE i.indrelid = leaf.oid AND k.attname = a.attname
                    AND CASE leaf.relreplident WHEN 'd' THEN indisprimary
                        WHEN 'i' THEN indisreplident END
            ) AS in_identity) identity
            WHERE p.oid = {} GROUP BY leaf.oid",
            publication.oid
        ))?;
        let diagnostic = |Entry { name, filtered, unpublished }| {
            let (cause, fix) = if let Some(column) = filtered.first() {
                (
                    format!(
                        "its row filter reads `{column}`, which is not in the replica identity"
                    ),
                    format!("ALTER TABLE {name} REPLICA IDENTITY FULL; or filter on the key alone"),
                )
            } else {
                (
                    format!(
                        "it leaves out `{}`, which is in the replica identity",
                        unpublished.first()?
                    ),
                    "publish that column, or give the table a replica identity without it".into(),
                )
            };
            let message = format!(
                "publication `{}` makes UPDATE and DELETE on `{name}` fail: {cause}",
                publication.name
            );
            Some(Diagnostic::error(message).fix(fix))
        };
        Ok(entries.into_iter().filter_map(diagnostic).collect())
    }

    /// The names of waybill's own publications that exist.
    pub fn own_names(&self) -> Vec<String> {
        if !self.own {
            return Vec::new();
        }
        self.found.iter().map(|found| found.name.clone()).collect()
    }
}

impl Publication {
    /// Whether it publishes an operation that needs a replica identity.
    pub fn has_old_rows(&self) -> bool {
        ["update", "delete"].iter().any(|operation| self.operations.contains(operation))
    }
}

fn alter(publication: &str, verb: &str, table: &CatalogTable) -> String {
    format!(
        "ALTER PUBLICATION {} {verb} TABLE ONLY {};",
        identifier(publication),
        table.qualified()
    )
}

/// Drops the publications of dry runs whose connection is gone, or has the process id `ended`.
pub fn drop_dry_runs(control: &mut Connection, ended: Option<i32>) -> Result<()> {
    if control.is_standby {
        return Ok(());
    }
    let rows = control.query(&format!(
        "SELECT pubname
         FROM pg_publication, substring(pubname FROM '^{DRY_RUN_STEM}([0-9]+)(?:_inserts)?$') owner
         WHERE pg_has_role(pubowner, 'USAGE') AND owner IS NOT NULL
            AND owner NOT IN (SELECT pid::text FROM pg_stat_activity WHERE pid <> {})",
        ended.unwrap_or_default()
    ))?;
    drop_all(control, &rows.into_iter().flatten().flatten().collect::<Vec<_>>())
}

pub fn drop_all(control: &mut Connection, names: &[String]) -> Result<()> {
    for name in names {
        control.query(&format!("DROP PUBLICATION IF EXISTS {}", identifier(name)))?;
    }
    Ok(())
}
