//! Table shapes: names and types from the log, and from the catalog only what the log lacks.

use std::sync::Arc;

use serde::Deserialize;
use waybill_core::{Column, ColumnName, ExcludedColumns, OldRow, Origin, Result, Table};

use super::type_oid;
use super::{CatalogTable, TypeCache};
use crate::pgoutput::{Attribute, Relation};
use crate::value::Codec;
use crate::wire::{Connection, identifier, literal};

/// The oid of the B-tree access method.
const BTREE_AM_OID: u32 = 403;
/// The values of `indoption` for `ASC NULLS LAST` and `DESC NULLS FIRST`. An index with any other
/// value, or with a mix of the two, cannot give the order of a plain `ORDER BY`.
const ASCENDING: u8 = 0;
const DESCENDING: u8 = 3;

/// A table shape, and how to read each of its columns.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub table: Arc<Table>,
    pub codecs: Vec<Codec>,
}

/// A table as the catalog has it now. Empty if it has been dropped.
#[derive(Default, Deserialize)]
pub struct TableDefinition {
    logs_whole_rows: bool,
    /// Some publication has a column list for the table.
    has_column_list: bool,
    columns: Vec<ColumnEntry>,
    /// The unique indexes on `NOT NULL` columns, the primary key first.
    keys: Vec<KeyEntry>,
}

#[derive(Deserialize)]
struct ColumnEntry {
    number: u16,
    name: String,
    type_oid: u32,
    modifier: i32,
    collation: u32,
    not_null: bool,
    generated: bool,
    is_virtual: bool,
    computed_default: bool,
}

#[derive(Deserialize)]
struct KeyEntry {
    is_identity: bool,
    is_deferrable: bool,
    columns: Vec<String>,
    /// For each column, the schema of its comparison operators, or None if the index does not order
    /// the column the way `ORDER BY` does.
    operator_schemas: Vec<Option<String>>,
}

impl TableDefinition {
    pub fn of(control: &mut Connection, oid: u32) -> Result<Self> {
        let sql = format!(
            "SELECT c.relreplident = 'f' AS logs_whole_rows,
                EXISTS (SELECT FROM pg_publication_rel r
                    WHERE prrelid = c.oid AND to_json(r)->>'prattrs' IS NOT NULL
                ) AS has_column_list,
                ARRAY(
                    SELECT json_build_object(
                        'number', attnum, 'name', attname, 'is_virtual', attgenerated = 'v',
                        'type_oid', atttypid::int8, 'modifier', atttypmod,
                        'collation', attcollation::int8, 'not_null', attnotnull,
                        'generated', attgenerated <> '',
                        'computed_default', coalesce(d.adbin::text LIKE '%:funcformat 0%', false))
                    FROM pg_attribute
                        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (attrelid, attnum)
                    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
                ) AS columns,
                ARRAY(
                    SELECT json_build_object(
                        'is_identity', i.indimmediate
                            AND (i.indisreplident OR i.indisprimary AND c.relreplident = 'd'),
                        'is_deferrable', NOT i.indimmediate,
                        'columns', array_agg(a.attname ORDER BY k),
                        'operator_schemas', array_agg(
                            CASE WHEN o.opcdefault AND i.indcollation[k] = a.attcollation
                                AND o.opcmethod = {BTREE_AM_OID} AND i.indoption[k] = i.indoption[0]
                                AND i.indoption[k] IN ({ASCENDING}, {DESCENDING})
                            THEN n.nspname END ORDER BY k))
                    FROM pg_index i CROSS JOIN generate_series(0, i.indnkeyatts - 1) k
                        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.oid, i.indkey[k])
                        JOIN pg_opclass o ON o.oid = i.indclass[k]
                        JOIN pg_namespace n ON n.oid = o.opcnamespace
                    WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid
                        AND i.indpred IS NULL AND i.indexprs IS NULL
                    GROUP BY i.indexrelid, i.indisprimary, i.indisreplident, i.indimmediate
                    HAVING bool_and(a.attnotnull) ORDER BY i.indisprimary DESC, i.indexrelid
                ) AS keys
             FROM pg_class c WHERE c.oid = $1::oid"
        );
        Ok(control.select_prepared(&sql, &[&oid.to_string()])?.unwrap_or_default())
    }

    /// The table as the stream would describe it now. `published` names the columns that its
    /// publication includes, if the server reports them.
    pub fn as_relation(
        &self,
        table: &CatalogTable,
        published: Option<&[String]>,
        version: u32,
    ) -> Relation {
        let identity = self.keys.iter().find(|key| key.is_identity);
        let is_published = |column: &&ColumnEntry| {
            let can_be_logged = !column.generated || (version >= 18 && !column.is_virtual);
            can_be_logged && published.is_none_or(|names| names.contains(&column.name))
        };
        let attribute = |column: &ColumnEntry| Attribute {
            name: column.name.clone(),
            type_oid: column.type_oid,
            modifier: column.modifier,
            in_identity: identity.is_some_and(|key| key.columns.contains(&column.name)),
        };
        Relation {
            oid: table.oid,
            schema: table.schema.clone(),
            name: table.name.clone(),
            logs_whole_rows: self.logs_whole_rows,
            columns: self.columns.iter().filter(is_published).map(attribute).collect(),
        }
    }

    /// Combines the log's description of a table with this definition.
    pub fn shape(
        &self,
        relation: &Relation,
        insert_only: bool,
        origin: &Arc<Origin>,
        withheld: &ExcludedColumns,
        types: &mut TypeCache,
        control: &mut Connection,
    ) -> Result<Shape> {
        let (mut columns, mut codecs) = (Vec::new(), Vec::new());
        for attribute in &relation.columns {
            let (ty, codec) = types.resolve(control, attribute.type_oid, attribute.modifier)?;
            let declared_type =
                types.declared_name(control, &ty, attribute.type_oid, attribute.modifier)?;
            let entry = self.columns.iter().find(|column| column.name == attribute.name);
            let in_key = attribute.in_identity && !relation.logs_whole_rows;
            columns.push(Column {
                name: attribute.name.clone(),
                ty,
                nullable: !in_key && !entry.is_some_and(|column| column.not_null),
                computed_default: entry.is_some_and(|column| column.computed_default),
                max_length: declared_length(attribute),
                declared_type,
            });
            codecs.push(codec);
        }
        let table = Table {
            id: relation.oid.into(),
            origin: origin.clone(),
            schema: relation.schema.clone(),
            name: relation.name.clone(),
            columns,
            key: self.key(relation),
            old_row: match (insert_only, relation.logs_whole_rows) {
                (true, _) => OldRow::Never,
                (false, true) => OldRow::Whole,
                (false, false) => OldRow::Key,
            },
            holds_records: false,
            former_names: self.former_names(relation, withheld),
        };
        Ok(Shape { table: Arc::new(table), codecs })
    }

    /// The key's column indexes. The key is the replica identity, since a delete has no other
    /// columns. If the log has whole rows or names no identity, it is the catalog's best key.
    fn key(&self, relation: &Relation) -> Vec<usize> {
        let mut candidates = self.keys.iter().filter_map(|key| key.indexes(relation));
        let logged: Vec<_> =
            (0..relation.columns.len()).filter(|&i| relation.columns[i].in_identity).collect();
        if relation.logs_whole_rows || logged.is_empty() {
            return candidates.next().unwrap_or_default();
        }
        let same_columns =
            |key: &Vec<usize>| key.len() == logged.len() && key.iter().all(|i| logged.contains(i));
        candidates.find(same_columns).unwrap_or(logged)
    }

    /// The table's key, if two rows can share it until their transaction ends.
    pub fn deferrable_key(&self, relation: &Relation) -> Option<Vec<usize>> {
        let (key, indexes) =
            self.keys.iter().find_map(|key| Some((key, key.indexes(relation)?)))?;
        key.is_deferrable.then_some(indexes)
    }

    /// The generated columns that `relation` lacks.
    pub fn unsent_columns(&self, relation: &Relation) -> Vec<&str> {
        let is_sent = |name: &str| relation.columns.iter().any(|column| column.name == name);
        let unsent = self.columns.iter().filter(|it| it.generated && !is_sent(&it.name));
        unsent.map(|column| &*column.name).collect()
    }

    /// Finds the withheld columns among the logged ones. The log has the names that columns had at
    /// the time, and not their numbers. If later DDL makes the match ambiguous, every candidate is
    /// withheld.
    fn former_names(
        &self,
        relation: &Relation,
        withheld: &ExcludedColumns,
    ) -> Vec<(usize, ColumnName)> {
        let mut found = Vec::new();
        for column in withheld.of_table(relation.oid.into()) {
            let number = column.number.unwrap_or_default();
            let logged = relation.columns.iter().enumerate();
            let candidates = logged
                .take(usize::from(column.max_index.unwrap_or(number)) + 1)
                .filter(|&(index, _)| self.may_be_logged_at(number, index));
            let owner = |index: usize, name: &str| {
                let now = self.columns.iter().find(|it| it.name == name)?;
                self.may_be_logged_at(now.number, index).then_some(now.number)
            };
            let certain =
                candidates.clone().find(|(index, it)| owner(*index, &it.name) == Some(number));
            for (index, Attribute { name, .. }) in candidates {
                let is_withheld = match certain {
                    Some((certain, _)) => index == certain,
                    // The table is dropped, so names are all there is to go by.
                    None if self.columns.is_empty() => *name == column.name,
                    None => owner(index, name).is_none(),
                };
                if is_withheld {
                    found.push((index, column.excluded_as.clone()));
                }
            }
        }
        found
    }

    /// Whether the column with this `number` can be at `index` in the log. The log has columns in
    /// the order of their numbers, and omits some, such as dropped ones.
    fn may_be_logged_at(&self, number: u16, index: usize) -> bool {
        let is_always_ahead =
            |it: &&ColumnEntry| it.number < number && !it.generated && !self.has_column_list;
        (self.columns.iter().filter(is_always_ahead).count()..number.into()).contains(&index)
    }

    /// An index order in which a snapshot can stop and resume, if the table has one.
    pub fn order(&self, relation: &Relation) -> Option<KeyOrder> {
        self.keys.iter().find_map(|key| {
            let describe = |name: &String| {
                let column = self.columns.iter().find(|column| column.name == *name)?;
                Some(format!("{name}:{}:{}", column.type_oid, column.collation))
            };
            Some(KeyOrder {
                signature: key.columns.iter().map(describe).collect::<Option<Vec<_>>>()?.join(","),
                indexes: key.indexes(relation)?,
                names: key.columns.iter().map(|name| identifier(name)).collect(),
                operator_schemas: key
                    .operator_schemas
                    .iter()
                    .map(|name| name.as_deref().map(identifier))
                    .collect::<Option<_>>()?,
            })
        })
    }
}

impl KeyEntry {
    /// The indexes of the key's columns in `relation`, or None if it lacks one of them.
    fn indexes(&self, relation: &Relation) -> Option<Vec<usize>> {
        let index = |name: &String| relation.columns.iter().position(|column| column.name == *name);
        self.columns.iter().map(index).collect()
    }
}

/// The unique key by which a snapshot sorts a table.
pub struct KeyOrder {
    /// The key's columns, types and collations. It changes with anything that would change the
    /// order.
    pub signature: String,
    /// The indexes of the key's columns in a row.
    pub indexes: Vec<usize>,
    names: Vec<String>,
    operator_schemas: Vec<String>,
}

impl KeyOrder {
    pub fn order_by_list(&self) -> String {
        self.names.join(", ")
    }

    /// The condition for rows that sort after this key. Operators are named with their schema: a
    /// bare `>` would compare a `citext` as text, while `ORDER BY` ignores its case.
    pub fn after(&self, key: &[String]) -> String {
        let parts: Vec<_> = self.names.iter().zip(&self.operator_schemas).zip(key).collect();
        let mut condition = "false".to_owned();
        for ((name, schema), value) in parts.into_iter().rev() {
            let compare =
                |operator| format!("{name} OPERATOR({schema}.{operator}) {}", literal(value));
            condition = format!("({} AND ({} OR {condition}))", compare(">="), compare(">"));
        }
        condition
    }
}

/// The length of a `char` or `varchar` column, whose type modifier also counts a header's 4 bytes.
fn declared_length(attribute: &Attribute) -> Option<u32> {
    match attribute.type_oid {
        type_oid::BPCHAR | type_oid::VARCHAR => {
            u32::try_from(attribute.modifier).ok()?.checked_sub(4)
        }
        _ => None,
    }
}
