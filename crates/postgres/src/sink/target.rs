//! A table of the target, matched with one shape of the rows that go to it.

use std::sync::Arc;

use serde::Deserialize;
use waybill_core::{Column, Diagnostic, Error, Result, Table, Type};

use super::cells::cells;
use super::column_type;
use super::fit::Fit;
use crate::wire::{Connection, identifier, literal, qualified};

/// PostgreSQL cuts a longer name.
const MAX_NAME_BYTES: usize = 63;

pub struct Target {
    pub shape: Arc<Table>,
    /// The table's quoted name.
    pub name: String,
    /// One for each column of `shape`.
    pub columns: Vec<TargetColumn>,
    /// `COPY` can take the rows as they are.
    pub takes_copy: bool,
}

pub struct TargetColumn {
    /// The column's quoted name.
    pub name: String,
    /// What follows a text to make it a value of the column, such as `::numeric`.
    pub cast: String,
    /// The column's type, with its length or precision.
    pub declared: String,
    /// The target computes the column, so it is not written.
    pub is_generated: bool,
    fit: Fit,
    is_array: bool,
}

#[derive(Deserialize)]
struct FoundTable {
    columns: Vec<FoundColumn>,
    /// The columns of each unique index that can decide an upsert.
    keys: Vec<Vec<String>>,
    may_write: bool,
    is_owned: bool,
    money_scale: i32,
}

#[derive(Deserialize)]
struct FoundColumn {
    name: String,
    declared: String,
    /// The type with no length or precision, to which a cast cuts nothing.
    unlimited: String,
    /// The name and the modifier of the type under any domains and arrays.
    base: (String, i32),
    is_array: bool,
    is_generated: bool,
}

/// The statements that make the target ready for a shape.
pub struct Preparation {
    pub sql: String,
    pub creates_table: bool,
}

impl Target {
    /// Creates or extends the table as `shape` needs, in the open transaction.
    pub fn bind(connection: &mut Connection, shape: Arc<Table>, may_alter: bool) -> Result<Self> {
        let statements = Self::plan(connection, &shape, may_alter)??.sql;
        if !statements.is_empty() {
            tracing::info!("altering the target: {statements}");
            connection.query(&statements)?;
        }
        let table = find(connection, &shape)?
            .ok_or_else(|| Error::retry(format!("the target's table `{shape}` was dropped")))?;
        let column = |column: &Column| {
            let found = table.column(&column.name).ok_or_else(|| {
                Error::retry(format!("the target's column `{}` was dropped", column.name))
            })?;
            let (base, modifier) = &found.base;
            // A currency's text depends on the locale, and a number's does not.
            let via = if base == "money" && !found.is_array { "::numeric" } else { "" };
            let is_same_type = found.declared == column_type::of(&shape, column);
            let may_round = !is_same_type || shape.origin.product.is_empty();
            Ok(TargetColumn {
                name: identifier(&found.name),
                cast: format!("{via}::{}", found.unlimited),
                declared: found.declared.clone(),
                is_generated: found.is_generated,
                fit: if may_round {
                    Fit::of(base, *modifier, table.money_scale)
                } else {
                    Fit::Always
                },
                is_array: found.is_array,
            })
        };
        let columns = shape.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        let takes_copy = columns.iter().all(|it| !it.is_generated && !it.cast.ends_with("money"));
        Ok(Self { name: qualified(&shape.schema, &shape.name), shape, columns, takes_copy })
    }

    /// What makes the target ready for `shape`, or why waybill cannot do that.
    pub fn plan(
        connection: &mut Connection,
        shape: &Table,
        may_alter: bool,
    ) -> Result<Result<Preparation, Diagnostic>> {
        let columns = shape.columns.iter().map(|column| &column.name);
        let mut names = [&shape.schema, &shape.name].into_iter().chain(columns);
        if let Some(name) = names.find(|name| name.len() > MAX_NAME_BYTES) {
            let message = format!("`{name}` is longer than PostgreSQL's {MAX_NAME_BYTES} bytes");
            return Ok(Err(Diagnostic::error(message).fix("rename it in the sink's `tables`")));
        }
        let name = qualified(&shape.schema, &shape.name);
        let definition = |column: &Column| {
            format!("{} {}", identifier(&column.name), column_type::of(shape, column))
        };
        let key = Vec::from_iter(shape.key.iter().map(|&index| &shape.columns[index].name));
        let key_list = Vec::from_iter(key.iter().map(|name| identifier(name))).join(", ");
        let Some(found) = find(connection, shape)? else {
            let mut parts = Vec::from_iter(shape.columns.iter().map(definition));
            parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({key_list})")));
            let mut sql = format!("CREATE TABLE {name} ({});", parts.join(", "));
            let has_schema_and_grant = connection.query(&format!(
                "SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = {}",
                literal(&shape.schema)
            ))?;
            let may_create = match has_schema_and_grant.concat().pop().flatten() {
                Some(answer) => answer,
                None => {
                    sql = format!("CREATE SCHEMA {}; {sql}", identifier(&shape.schema));
                    connection
                        .value("SELECT has_database_privilege(current_database(), 'CREATE')")?
                }
            };
            let missing = format!("the target has no table `{shape}`");
            let allowed = if_allowed(sql, may_alter, may_create == "t", &missing);
            return Ok(allowed.map(|sql| Preparation { sql, creates_table: true }));
        };
        let refusal = |fault: &str, sql: String| {
            Ok(Err(Diagnostic::error(format!("the target's table `{shape}` {fault}")).sql(sql)))
        };
        if !found.may_write {
            let role = identifier(&connection.value::<String>("SELECT current_user")?);
            let grant = format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO {role};");
            return refusal("may not be written", grant);
        }
        let is_key = |names: &Vec<String>| {
            let is_listed =
                |name: &&String| found.column(name).is_some_and(|it| names.contains(&it.name));
            names.len() == key.len() && key.iter().all(is_listed)
        };
        if !key.is_empty() && !found.keys.iter().any(is_key) {
            let index = format!("CREATE UNIQUE INDEX ON {name} ({key_list});");
            return refusal("has no immediate unique index on the rows' key", index);
        }
        let mut sql = Vec::new();
        for column in &shape.columns {
            match found.column(&column.name) {
                None => sql.push(format!("ALTER TABLE {name} ADD {};", definition(column))),
                // Bytes and text would each be read as a spelling of the other.
                Some(it) if (it.base.0 == "bytea") != is_binary(&column.ty) => {
                    let fault = format!("has `{}` as {}", it.name, it.declared);
                    return refusal(&fault, retype(shape, column, &identifier(&it.name), false));
                }
                Some(_) => {}
            }
        }
        let missing = format!("the target's table `{shape}` lacks columns");
        let allowed = if_allowed(sql.join(" "), may_alter, found.is_owned, &missing);
        Ok(allowed.map(|sql| Preparation { sql, creates_table: false }))
    }

    /// Fails if a value of `row` would be rounded or cut.
    pub fn check_fit(&self, row: &str) -> Result<()> {
        if self.columns.iter().all(|column| column.fit == Fit::Always) {
            return Ok(());
        }
        for ((column, source), cell) in self.columns.iter().zip(&self.shape.columns).zip(cells(row))
        {
            let holds = if column.is_array { Fit::holds_each } else { Fit::holds };
            if !column.is_generated && cell.text().is_some_and(|text| !holds(column.fit, &text)) {
                let Self { shape, .. } = self;
                let message = format!(
                    "a value would be rounded or cut to fit `{}` of the target's `{shape}`, which is {}",
                    source.name, column.declared
                );
                let is_too_narrow = column.declared == column_type::of(shape, source);
                return Err(Error::stop(message).fix(retype(
                    shape,
                    source,
                    &column.name,
                    is_too_narrow,
                )));
            }
        }
        Ok(())
    }
}

fn if_allowed(
    sql: String,
    may_alter: bool,
    has_right: bool,
    fault: &str,
) -> Result<String, Diagnostic> {
    if sql.is_empty() || (may_alter && has_right) {
        return Ok(sql);
    }
    let reason =
        if may_alter { "the role may not change that" } else { "the sink has `create: false`" };
    Err(Diagnostic::error(format!("{fault}, and {reason}")).sql(sql))
}

/// The statement that gives the target's column the type that waybill would have, or else `text`.
fn retype(shape: &Table, source: &Column, name: &str, as_text: bool) -> String {
    let ty = if as_text { "text".into() } else { column_type::of(shape, source) };
    let table = qualified(&shape.schema, &shape.name);
    format!("ALTER TABLE {table} ALTER {name} TYPE {ty} USING {name}::{ty};")
}

fn is_binary(ty: &Type) -> bool {
    match ty {
        Type::Array(element) => is_binary(element),
        _ => matches!(ty, Type::Bytes | Type::Geometry { .. }),
    }
}

impl FoundTable {
    /// The column of this name, or else the one that the name gives without quotes.
    fn column(&self, name: &str) -> Option<&FoundColumn> {
        let named = |name: &str| self.columns.iter().find(|column| column.name == name);
        named(name).or_else(|| named(&name.to_ascii_lowercase()))
    }
}

fn find(connection: &mut Connection, shape: &Table) -> Result<Option<FoundTable>> {
    const QUERY: &str = "
        SELECT pg_has_role(relowner, 'USAGE') AS is_owned, scale(1::money::numeric) AS money_scale,
            (SELECT bool_and(has_table_privilege(c.oid, it))
             FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) it) AS may_write,
            ARRAY(SELECT (SELECT json_agg(attname) FROM pg_attribute
                          WHERE attrelid = c.oid AND attnum = ANY (indkey[0:indnkeyatts - 1]))
                  FROM pg_index WHERE indrelid = c.oid AND indisunique AND indimmediate
                      AND indisvalid AND indpred IS NULL AND indexprs IS NULL) AS keys,
            ARRAY(SELECT json_build_object('name', attname, 'is_generated', attgenerated <> '',
                      'declared', format_type(atttypid, atttypmod),
                      'unlimited', format_type(atttypid, -1),
                      'base', json_build_array(typname, modifier), 'is_array', is_array)
                  FROM pg_attribute, LATERAL (
                      WITH RECURSIVE under(oid, modifier, is_array, depth) AS (
                          SELECT atttypid, atttypmod, false, 0 UNION ALL
                          SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                              greatest(modifier, typtypmod), is_array OR typtype <> 'd', depth + 1
                          FROM under JOIN pg_type USING (oid)
                          WHERE typtype = 'd' OR typcategory = 'A')
                      SELECT * FROM under JOIN pg_type USING (oid) ORDER BY depth DESC LIMIT 1) base
                  WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = $1 AND relname = $2 AND relkind IN ('r', 'p')";
    connection.select_prepared(QUERY, &[&shape.schema, &shape.name])
}
