//! Which tables the pipeline captures now, and which it must reject.
//!
//! The scan runs every few seconds, so it reads catalog tables directly: the more convenient views
//! and functions take locks, and would stall the stream behind any migration.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Deserialize;
use waybill_core::{Diagnostic, Located, Result, TablePattern};

use waybill_database::tables::TableName;

use super::types::FIRST_USER_OID;
use crate::Settings;
use crate::wire::{Connection, identifier, qualified};

/// A row of `pg_publication`.
#[derive(Clone, Deserialize)]
pub struct Publication {
    pub oid: u32,
    pub name: String,
    pub all_tables: bool,
    /// The option `publish_via_partition_root`.
    pub via_root: bool,
    /// The operations that it publishes, as its `publish` option lists them.
    pub operations: String,
    /// The session's role has the privileges of the publication's owner.
    pub owned: bool,
    pub comment: Option<String>,
}

/// A table or a partition, as the catalog describes it. It need not be captured.
#[derive(Clone, Deserialize)]
pub struct CatalogTable {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub partitioned: bool,
    pub estimated_rows: u64,
    /// The session's role has the privileges of the table's owner.
    pub owned: bool,
    pub owner: String,
    pub schema_usable: bool,
    /// Row-level security applies to the session's role.
    pub row_security: bool,
    #[serde(skip)]
    pub insert_only: bool,
    /// The oids of the publication that lists the table, and of the entry that lists it.
    pub listed: Option<(u32, u32)>,
    /// For a partition, its parent's oid.
    parent: Option<u32>,
    /// The table is neither unlogged nor foreign.
    logged: bool,
    /// The table belongs to an extension, or is one of pg_repack's work tables, which hold copies
    /// of whole rows.
    of_extension: bool,
    logs_whole_rows: bool,
    has_identity_index: bool,
    /// The replica identity has a generated column, which the log would lack.
    generated_identity: bool,
    /// Only for a partitioned table or a partition: the columns of its identity index, or else of
    /// its best key.
    key: Option<Vec<String>>,
}

impl CatalogTable {
    pub fn table_name(&self) -> TableName {
        TableName::new(&self.schema, &self.name)
    }

    /// The table's quoted name, with its schema.
    pub fn qualified(&self) -> String {
        qualified(&self.schema, &self.name)
    }

    /// The table as `FROM` or `LOCK` must name it: with its partitions, whose changes are published
    /// as the root's, but without inheritance children, whose changes are published as their own.
    pub fn table_expression(&self) -> String {
        format!("{} {}", if self.partitioned { "" } else { "ONLY" }, self.qualified())
    }

    pub fn replica_identity_full_sql(&self) -> String {
        format!("ALTER TABLE {} REPLICA IDENTITY FULL;", self.qualified())
    }

    fn has_identity(&self) -> bool {
        self.logs_whole_rows || self.has_identity_index
    }

    /// Whether `pattern` selects the table. A wildcard never selects an extension's table.
    fn is_named_by(&self, pattern: &TablePattern) -> bool {
        pattern.matches(&self.schema, &self.name) && !(self.of_extension && pattern.has_wildcard())
    }
}

impl fmt::Display for CatalogTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// The database's tables, classified by what the pipeline must do with them.
#[derive(Default)]
pub struct CatalogScan {
    /// The tables to capture, sorted by schema and name.
    pub tables: Vec<CatalogTable>,
    /// Tables that the settings select, but that cannot be captured safely.
    pub rejected: Vec<(CatalogTable, Diagnostic)>,
    /// Tables that are in a publication, and must be removed from it.
    pub unwanted: Vec<CatalogTable>,
    /// An error for each name in the settings that matches no table that can be captured.
    pub unmatched: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// Warnings that DDL can cause for a table that is already captured.
    pub table_warnings: Vec<Diagnostic>,
    /// Partitions with no replica identity, under a published parent with `REPLICA IDENTITY FULL`.
    /// Their `UPDATE` and `DELETE` fail until they have that setting too, so waybill sets it.
    pub new_keyless_partitions: Vec<CatalogTable>,
    /// The oid of every table, captured or not.
    pub oids: HashSet<u32>,
    /// Published tables that are not captured, although a pattern matches their names.
    pub passed_over: HashSet<u32>,
    /// The highest oid of any table.
    pub max_oid: u32,
}

impl CatalogScan {
    /// Reads the catalog and classifies its tables. It changes nothing.
    pub fn take(
        control: &mut Connection,
        settings: &Settings,
        publication_oids: &[u32],
        user_publication: Option<&Publication>,
    ) -> Result<Self> {
        let mut all = all_tables(control, publication_oids)?;
        all.sort_by(|a, b| (&a.schema, &a.name).cmp(&(&b.schema, &b.name)));

        let tree = PartitionTree::new(&all, user_publication);
        let mut scan = Self {
            max_oid: all.iter().map(|table| table.oid).max().unwrap_or_default(),
            oids: all.iter().map(|table| table.oid).collect(),
            ..Self::default()
        };
        let mut chosen: HashMap<u32, bool> = HashMap::new();
        if settings.tables.is_none() {
            chosen.extend(
                all.iter()
                    .filter(|t| !t.of_extension && tree.is_publishable(t))
                    .map(|t| (t.oid, false)),
            );
        }
        let plain = settings.tables.iter().flatten().map(|pattern| (pattern, false));
        for (pattern, insert_only) in
            plain.chain(settings.insert_only.iter().map(|pattern| (pattern, true)))
        {
            chosen
                .extend(scan.matching(pattern, &tree).iter().map(|table| (table.oid, insert_only)));
        }

        let is_excluded =
            |table: &CatalogTable| settings.options.excludes(&table.schema, &table.name);
        chosen.retain(|oid, _| {
            let table = tree.by_oid[oid];
            !is_excluded(table) && !tree.ancestors(table).any(is_excluded)
        });
        let names = Vec::from_iter(all.iter().map(|table| (&*table.schema, &*table.name)));
        scan.unmatched.extend(settings.options.misspelt_exclusions(&names));
        for table in &all {
            // A partition's changes arrive as its captured ancestor's.
            let covered = tree.ancestors(table).any(|ancestor| chosen.contains_key(&ancestor.oid));
            if covered && is_excluded(table) {
                let message =
                    format!("`{table}` cannot be excluded: it is a partition of a captured table");
                scan.warnings.push(
                    Diagnostic::error(message).fix("leave its rows out with the sink's `where`"),
                );
            }
            if !covered && let Some(&insert_only) = chosen.get(&table.oid) {
                let lacks_identity = || {
                    user_publication.is_some()
                        && !tree.leaves(table).iter().all(|leaf| leaf.has_identity())
                };
                let table = CatalogTable {
                    insert_only: insert_only || lacks_identity(),
                    listed: tree.listing(table),
                    ..table.clone()
                };
                let repairs = tree.new_keyless_partitions(&table, settings);
                match tree.why_unpublishable(&table, &repairs, settings) {
                    None => {
                        scan.new_keyless_partitions.extend(repairs.into_iter().cloned());
                        scan.accept(table, &tree, settings);
                        continue;
                    }
                    Some(diagnostic) if diagnostic.is_error() => {
                        scan.rejected.push((table, diagnostic))
                    }
                    Some(warning) => scan.warnings.push(warning),
                }
            }
            if table.listed.is_some() {
                scan.unwanted.push(table.clone());
            }
            if !covered
                && tree.listing(table).is_some()
                && settings.selects(&table.schema, &table.name)
            {
                scan.passed_over.insert(table.oid);
            }
        }
        Ok(scan)
    }

    /// Adds a table that can be published. It stays published even if it is rejected here, so that
    /// no change is missed while the user fixes the cause.
    fn accept(&mut self, table: CatalogTable, tree: &PartitionTree<'_>, settings: &Settings) {
        if let Some(publication) = tree.user_publication
            && let Some(warning) = broken_writes(publication, &table)
        {
            self.warnings.push(warning);
        }
        if table.partitioned && settings.streams() && !table.insert_only {
            let leaves = tree.leaves(tree.by_oid[&table.oid]);
            let mut key_only =
                leaves.iter().filter(|it| it.has_identity_index && !it.logs_whole_rows);
            let lacks =
                |leaf: &CatalogTable, column| !leaf.key.iter().flatten().any(|it| it == column);
            let lacks_key =
                |leaf: &&&CatalogTable| table.key.iter().flatten().any(|it| lacks(leaf, it));
            if let Some(leaf) = key_only.clone().find(lacks_key) {
                let diagnostic = Diagnostic::error(format!(
                    "the replica identity of partition `{leaf}` lacks part of the key of \
                     `{table}`, so the log does not say which row a delete removed"
                ));
                self.passed_over.insert(table.oid);
                self.rejected.push((table, diagnostic.fix(leaf.replica_identity_full_sql())));
                return;
            }
            if table.logs_whole_rows
                && let Some(leaf) = key_only.next()
            {
                let warning = Diagnostic::warning(format!(
                    "partition `{leaf}` of `{table}` lacks its parent's REPLICA IDENTITY FULL, so \
                     the log holds only the keys of its old rows"
                ));
                self.table_warnings.push(warning.fix(leaf.replica_identity_full_sql()));
            }
        }
        self.tables.push(table);
    }

    /// The tables that `pattern` selects. If there are none, it adds a diagnostic that says why.
    fn matching<'a>(
        &mut self,
        pattern: &Located<TablePattern>,
        tree: &PartitionTree<'a>,
    ) -> Vec<&'a CatalogTable> {
        let mut found: Vec<_> =
            tree.all.iter().filter(|table| table.is_named_by(&pattern.value)).collect();
        if let Some(&exact) =
            found.iter().find(|table| pattern.value.is_exactly(&table.schema, &table.name))
        {
            found = vec![exact];
        }
        let unpublished: Vec<_> =
            found.extract_if(.., |table| !tree.is_publishable(table)).collect();
        if !found.is_empty() {
            return found;
        }
        let name = pattern.value.to_string();
        if pattern.value.has_wildcard() {
            self.warnings.push(pattern.warning(format!("no table matches `{name}` yet")));
        } else if let Some(table) = unpublished.first()
            && let Some(publication) = tree.user_publication
        {
            let change = match (tree.listing(table), table.partitioned) {
                (None, _) => format!("ADD TABLE {}", table.qualified()),
                (Some(_), is_root) => format!("SET (publish_via_partition_root = {is_root})"),
            };
            let diagnostic = pattern
                .error(format!("publication `{}` does not carry `{name}`", publication.name));
            self.unmatched.push(
                diagnostic
                    .fix(format!("ALTER PUBLICATION {} {change};", identifier(&publication.name))),
            );
        } else {
            let diagnostic = pattern.error(format!("table `{name}` does not exist"));
            self.unmatched
                .push(diagnostic.suggest(&name, tree.all.iter().map(ToString::to_string)));
        }
        found
    }
}

/// Warns if the user's own publication breaks writes to `table`. With such a publication,
/// `insert_only` marks a table that has no replica identity.
fn broken_writes(publication: &Publication, table: &CatalogTable) -> Option<Diagnostic> {
    if !(table.insert_only && publication.has_old_rows()) {
        return None;
    }
    let warning = Diagnostic::warning(format!(
        "`{table}` has no replica identity, so publication `{}` makes its UPDATE and DELETE fail",
        publication.name
    ));
    let fix = "give it a primary key or REPLICA IDENTITY FULL, or take it out of the publication";
    Some(warning.fix(fix))
}

/// The tables, with their partitions.
struct PartitionTree<'a> {
    all: &'a [CatalogTable],
    by_oid: HashMap<u32, &'a CatalogTable>,
    children: HashMap<u32, Vec<&'a CatalogTable>>,
    /// The user's publication, which limits what can be captured.
    user_publication: Option<&'a Publication>,
}

impl<'a> PartitionTree<'a> {
    fn new(all: &'a [CatalogTable], user_publication: Option<&'a Publication>) -> Self {
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        for (table, parent) in all.iter().filter_map(|table| Some((table, table.parent?))) {
            children.entry(parent).or_default().push(table);
        }
        Self {
            all,
            by_oid: all.iter().map(|table| (table.oid, table)).collect(),
            children,
            user_publication,
        }
    }

    fn ancestors(&self, table: &CatalogTable) -> impl Iterator<Item = &'a CatalogTable> {
        let parent = |table: &CatalogTable| self.by_oid.get(&table.parent?).copied();
        std::iter::successors(parent(table), move |table| parent(table))
    }

    /// The tables that hold `table`'s rows: its leaf partitions, or the table itself.
    fn leaves(&self, table: &'a CatalogTable) -> Vec<&'a CatalogTable> {
        if !table.partitioned {
            return vec![table];
        }
        let children = self.children.get(&table.oid).into_iter().flatten();
        children.flat_map(|child| self.leaves(child)).collect()
    }

    /// The publication and the entry that list `table`. In the user's publication, an ancestor's
    /// entry counts too, and `FOR ALL TABLES` counts as entry 0.
    fn listing(&self, table: &CatalogTable) -> Option<(u32, u32)> {
        let Some(publication) = self.user_publication else { return table.listed };
        if publication.all_tables {
            return Some((publication.oid, 0));
        }
        table.listed.or_else(|| self.ancestors(table).find_map(|ancestor| ancestor.listed))
    }

    /// Whether changes can arrive under this table's name.
    fn is_publishable(&self, table: &CatalogTable) -> bool {
        self.user_publication.is_none_or(|publication| {
            let has_listed_ancestor =
                self.ancestors(table).any(|ancestor| self.listing(ancestor).is_some());
            let named =
                if publication.via_root { !has_listed_ancestor } else { !table.partitioned };
            named && self.listing(table).is_some()
        })
    }

    /// The partitions of `table` that need `REPLICA IDENTITY FULL`, and that waybill may alter.
    fn new_keyless_partitions(
        &self,
        table: &CatalogTable,
        settings: &Settings,
    ) -> Vec<&'a CatalogTable> {
        let is_published =
            settings.manages_publications() && !settings.options.dry_run && table.listed.is_some();
        if !(is_published && table.partitioned && table.logs_whole_rows) || table.insert_only {
            return Vec::new();
        }
        let leaves = self.leaves(self.by_oid[&table.oid]).into_iter();
        leaves.filter(|leaf| leaf.owned && !leaf.has_identity()).collect()
    }

    /// Why the table must not be published, if there is a reason. `repairs` are the partitions that
    /// are about to get a replica identity.
    fn why_unpublishable(
        &self,
        table: &CatalogTable,
        repairs: &[&CatalogTable],
        settings: &Settings,
    ) -> Option<Diagnostic> {
        if !settings.streams() {
            return None;
        }
        let leaves = self.leaves(self.by_oid[&table.oid]);
        let subject = |leaf: &CatalogTable| {
            if leaf.oid == table.oid {
                format!("table `{leaf}`")
            } else {
                format!("partition `{leaf}` of `{table}`")
            }
        };

        if let Some(leaf) = leaves.iter().find(|leaf| !leaf.logged) {
            let message = format!(
                "{} is unlogged or foreign, so its changes are not in the log",
                subject(leaf)
            );
            let named =
                settings.patterns().any(|p| !p.value.has_wildcard() && table.is_named_by(&p.value));
            let diagnostic = if named || table.partitioned {
                Diagnostic::error(message)
            } else {
                Diagnostic::warning(message + "; it is not captured")
            };
            return Some(diagnostic.fix(format!(
                "ALTER TABLE {} SET LOGGED; or leave it out of `tables`",
                leaf.qualified()
            )));
        }
        if let Some(leaf) = leaves
            .iter()
            .find(|leaf| leaf.generated_identity && !(table.insert_only && leaf.logs_whole_rows))
        {
            let message = format!(
                "the replica identity of {} has a generated column, which the log would lack",
                subject(leaf)
            );
            let fix = if leaf.logs_whole_rows {
                "give it a primary key, and REPLICA IDENTITY DEFAULT".into()
            } else {
                leaf.replica_identity_full_sql()
            };
            return Some(Diagnostic::error(message).fix(fix));
        }
        if table.insert_only {
            return None;
        }
        let is_repaired = |leaf: &CatalogTable| repairs.iter().any(|it| it.oid == leaf.oid);
        let leaf = leaves.iter().find(|leaf| !leaf.has_identity() && !is_repaired(leaf))?;
        let message = format!(
            "{} has no replica identity: publishing it would make the application's UPDATE and \
             DELETE fail",
            subject(leaf)
        );
        Some(Diagnostic::error(message).fix(format!(
            "give it a primary key or run {} or, to capture only its inserts, set \
             `insert_only: [{table}]` on the source",
            leaf.replica_identity_full_sql()
        )))
    }
}

fn all_tables(control: &mut Connection, publication_oids: &[u32]) -> Result<Vec<CatalogTable>> {
    let publications = format!(
        "'{{{}}}'::oid[]",
        publication_oids.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
    );
    let by_schema = match control.version {
        ..15 => "NULL".into(),
        _ => format!(
            "(SELECT json_build_array(pnpubid::int8, oid::int8) FROM pg_publication_namespace
              WHERE pnnspid = n.oid AND pnpubid = ANY({publications}) LIMIT 1)"
        ),
    };
    // From version 18, stored generated columns can be published, and an unpublished generated
    // column in the replica identity makes writes fail.
    let generated_identity = match control.version {
        ..18 => "attgenerated <> '' AND attnum = ANY(i.indkey[0:i.indnkeyatts - 1])",
        _ => "attgenerated = 'v' AND c.relreplident = 'f'",
    };
    control.select(&format!(
        "SELECT c.oid::int8 AS oid, n.nspname AS schema, c.relname AS name,
            c.relkind = 'p' AS partitioned,
            greatest(c.reltuples, 0)::int8 AS estimated_rows,
            pg_has_role(c.relowner, 'USAGE') AS owned, pg_get_userbyid(c.relowner) AS owner,
            coalesce(has_schema_privilege(n.oid, 'USAGE'), false) AS schema_usable,
            c.relrowsecurity AND row_security_active(c.oid) AS row_security,
            coalesce((SELECT json_build_array(prpubid::int8, oid::int8) FROM pg_publication_rel
                      WHERE prrelid = c.oid
                        AND prpubid = ANY({publications}) LIMIT 1),
                {by_schema}) AS listed,
            (SELECT inhparent::int8 FROM pg_inherits
                WHERE c.relispartition AND inhrelid = c.oid) AS parent,
            c.relpersistence = 'p' AND c.relkind <> 'f' AS logged,
            EXISTS (SELECT FROM pg_depend
                    WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
                OR n.nspname = 'repack' AND EXISTS (SELECT FROM pg_depend
                    WHERE classid = 'pg_namespace'::regclass AND objid = n.oid AND deptype = 'e')
                        AS of_extension,
            c.relreplident = 'f' AS logs_whole_rows, i.indexrelid IS NOT NULL AS has_identity_index,
            EXISTS (SELECT FROM pg_attribute
                WHERE attrelid = c.oid AND NOT attisdropped AND {generated_identity})
                    AS generated_identity,
            CASE WHEN c.relkind = 'p' OR c.relispartition THEN (
                SELECT array_agg(attname) FROM pg_index k
                JOIN pg_attribute ON attrelid = c.oid
                    AND attnum = ANY(k.indkey[0:k.indnkeyatts - 1])
                WHERE k.indrelid = c.oid AND k.indisunique AND k.indisvalid AND k.indpred IS NULL
                    AND k.indexprs IS NULL AND k.indexrelid = coalesce(i.indexrelid, k.indexrelid)
                GROUP BY k.indexrelid, k.indisprimary HAVING bool_and(attnotnull)
                ORDER BY k.indisprimary DESC, k.indexrelid LIMIT 1) END AS key
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
                AND CASE c.relreplident WHEN 'd' THEN i.indisprimary
                    WHEN 'i' THEN i.indisreplident END
         WHERE c.oid >= {FIRST_USER_OID} AND c.relpersistence <> 't'
            AND n.nspname <> 'information_schema'
            AND (c.relkind IN ('r', 'p') OR c.relkind = 'f' AND c.relispartition)"
    ))
}
