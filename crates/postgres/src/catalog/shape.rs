//! Table shapes: names and types from the log, and from the catalog only what the log lacks.

use std::sync::Arc;

use serde::Deserialize;
use waybill_core::{Column, OldRow, Origin, Result, Table};

use super::{Captured, Types};
use crate::pgoutput::{Attribute, Relation};
use crate::value::Codec;
use crate::wire::{Connection, identifier, literal};

/// A table shape, and how to read each of its columns.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub table: Arc<Table>,
    pub codecs: Vec<Codec>,
}

/// A table as the catalog has it now. Empty if it has been dropped.
#[derive(Default, Deserialize)]
pub struct Definition {
    logs_whole_rows: bool,
    columns: Vec<ColumnEntry>,
    /// The unique indexes on `NOT NULL` columns, the primary key first.
    keys: Vec<KeyEntry>,
}

#[derive(Deserialize)]
struct ColumnEntry {
    name: String,
    type_oid: u32,
    modifier: i32,
    collation: u32,
    not_null: bool,
    generated: bool,
    computed_default: bool,
}

#[derive(Deserialize)]
struct KeyEntry {
    is_identity: bool,
    columns: Vec<String>,
    /// For each column, the schema of its comparison operators; none if the index does not order
    /// it the way `ORDER BY` does.
    operator_schemas: Vec<Option<String>>,
}

impl Definition {
    pub fn of(control: &mut Connection, oid: u32) -> Result<Self> {
        let definition = control.select_one(&format!(
            "SELECT c.relreplident = 'f' AS logs_whole_rows,
                ARRAY(SELECT json_build_object('name', attname, 'type_oid', atttypid::int8, 'modifier', atttypmod,
                        'collation', attcollation::int8, 'not_null', attnotnull, 'generated', attgenerated <> '',
                        'computed_default', coalesce(d.adbin::text LIKE '%:funcformat 0%', false))
                      FROM pg_attribute LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (attrelid, attnum)
                      WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS columns,
                ARRAY(SELECT json_build_object(
                        'is_identity', i.indimmediate AND (i.indisreplident OR i.indisprimary AND c.relreplident = 'd'),
                        'columns', array_agg(a.attname ORDER BY k),
                        'operator_schemas', array_agg(CASE WHEN o.opcdefault AND i.indcollation[k] = a.attcollation
                                                           THEN n.nspname END ORDER BY k))
                      FROM pg_index i CROSS JOIN generate_series(0, i.indnkeyatts - 1) k
                        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.oid, i.indkey[k])
                        JOIN pg_opclass o ON o.oid = i.indclass[k] JOIN pg_namespace n ON n.oid = o.opcnamespace
                      WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid
                        AND i.indpred IS NULL AND i.indexprs IS NULL
                      GROUP BY i.indexrelid, i.indisprimary, i.indisreplident, i.indimmediate
                      HAVING bool_and(a.attnotnull) ORDER BY i.indisprimary DESC, i.indexrelid) AS keys
             FROM pg_class c WHERE c.oid = {oid}"
        ))?;
        Ok(definition.unwrap_or_default())
    }

    /// The table as the stream would describe it now. `published` names the columns that its
    /// publication carries, where the server says.
    pub fn as_relation(
        &self,
        table: &Captured,
        published: Option<&[String]>,
        version: u32,
    ) -> Relation {
        let identity = self.keys.iter().find(|key| key.is_identity);
        let carried = |column: &&ColumnEntry| match published {
            Some(names) => names.contains(&column.name) && (!column.generated || version >= 18),
            None => !column.generated,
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
            columns: self.columns.iter().filter(carried).map(attribute).collect(),
        }
    }

    pub fn shape(
        &self,
        relation: &Relation,
        insert_only: bool,
        origin: &Arc<Origin>,
        types: &mut Types,
        control: &mut Connection,
    ) -> Result<Shape> {
        let (mut columns, mut codecs) = (Vec::new(), Vec::new());
        for attribute in &relation.columns {
            let (ty, codec) = types.resolve(control, attribute.type_oid, attribute.modifier)?;
            let entry = self.columns.iter().find(|column| column.name == attribute.name);
            let in_key = attribute.in_identity && !relation.logs_whole_rows;
            columns.push(Column {
                name: attribute.name.clone(),
                ty,
                nullable: !in_key && !entry.is_some_and(|column| column.not_null),
                computed_default: entry.is_some_and(|column| column.computed_default),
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
        };
        Ok(Shape { table: Arc::new(table), codecs })
    }

    /// The replica identity, since a delete carries nothing else; where the log names none, the
    /// catalog's best key.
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

    /// An order in which a snapshot can stop and go on.
    pub fn order(&self, relation: &Relation) -> Option<Order> {
        self.keys.iter().find_map(|key| {
            let describe = |name: &String| {
                let column = self.columns.iter().find(|column| column.name == *name)?;
                Some(format!("{name}:{}:{}", column.type_oid, column.collation))
            };
            Some(Order {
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
    fn indexes(&self, relation: &Relation) -> Option<Vec<usize>> {
        let index = |name: &String| relation.columns.iter().position(|column| column.name == *name);
        self.columns.iter().map(index).collect()
    }
}

pub struct Order {
    /// Changes with anything that would change the order.
    pub signature: String,
    pub indexes: Vec<usize>,
    names: Vec<String>,
    operator_schemas: Vec<String>,
}

impl Order {
    pub fn by(&self) -> String {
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
