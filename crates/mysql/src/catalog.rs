//! Current table definitions from `information_schema`, for snapshots and preflight checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use waybill_core::{Column, Diagnostic, OldRow, Origin, Result, Table};

use crate::binlog::statement::strings;
use crate::settings::{Settings, table_id};
use crate::value::{Charset, Kind};
use crate::wire::{Connection, literal, qualified};

/// SQL for a table's schema and name as the binlog spells them. With `lower_case_table_names = 2`,
/// as on macOS, the catalog keeps capitals and the binlog does not.
const SCHEMA: &str = "IF(@@lower_case_table_names = 2, LOWER(TABLE_SCHEMA), TABLE_SCHEMA)";
const NAME: &str = "IF(@@lower_case_table_names = 2, LOWER(TABLE_NAME), TABLE_NAME)";

/// A table as the catalog describes it.
#[derive(Debug, Clone, Default)]
pub struct TableDefinition {
    pub schema: String,
    pub name: String,
    pub engine: String,
    /// The table's `CREATE_TIME`, which distinguishes it from a later table of the same name.
    pub created: String,
    pub estimated_rows: u64,
    /// The table is one of MariaDB's system-versioned tables.
    pub is_versioned: bool,
    pub columns: Vec<ColumnDefinition>,
    /// The column indexes of the primary key, or of the unique key that the server uses in its
    /// place.
    pub key: Vec<usize>,
    /// The name of the key's index, if that index can serve an `ORDER BY` on the key: it has no
    /// column prefixes, and all its parts have one direction.
    pub ordered_index: Option<String>,
}

/// A column as the catalog describes it.
#[derive(Debug, Clone)]
pub struct ColumnDefinition {
    pub name: String,
    /// The column's type in SQL, such as `int unsigned`.
    pub ty: String,
    /// `None` if waybill does not know the type.
    pub kind: Option<Kind>,
    pub charset: String,
    pub collation: String,
    nullable: bool,
    is_in_key: bool,
}

impl ColumnDefinition {
    /// The length of a `CHAR` or `VARCHAR` column, in characters.
    fn declared_length(&self) -> Option<u32> {
        let length = self.ty.trim_start_matches("var").strip_prefix("char(")?;
        length.split_once(')')?.0.parse().ok()
    }

    /// The width in bytes of MariaDB's UUID and address types, which the binlog describes as
    /// `BINARY`.
    pub fn stored_width(&self) -> Option<usize> {
        match &*self.ty {
            "uuid" | "inet6" => Some(16),
            "inet4" => Some(4),
            _ => None,
        }
    }
}

/// Whether the server ignores the case of table names, and has them in lower case in table maps.
pub fn folds_case(control: &mut Connection) -> Result<bool> {
    Ok(control.value::<u8>("SELECT @@lower_case_table_names")? > 0)
}

/// Lists every table that the user may see. Only the schemas and names are filled in.
pub fn list(control: &mut Connection) -> Result<Vec<TableDefinition>> {
    let names = control.select(&format!(
        "SELECT {SCHEMA}, {NAME} FROM information_schema.TABLES WHERE TABLE_TYPE IN ('BASE \
         TABLE', 'SYSTEM VERSIONED')"
    ))?;
    let mut all = Vec::from_iter(names.into_iter().map(|[schema, name]| TableDefinition {
        schema,
        name,
        ..TableDefinition::default()
    }));
    all.sort_by(|one, other| one.names().cmp(&other.names()));
    Ok(all)
}

/// Reads the definitions of the tables with these schemas and names, omitting any that do not
/// exist.
pub fn describe<'a>(
    control: &mut Connection,
    names: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<Vec<TableDefinition>> {
    let mut by_schema = BTreeMap::<_, Vec<_>>::new();
    for (schema, name) in names {
        by_schema.entry(schema).or_default().push(name);
    }
    let mut all = Vec::new();
    for (schema, names) in by_schema {
        all.extend(describe_in_schema(control, schema, &names)?);
    }
    Ok(all)
}

/// Reads the definitions of the tables in `all` that the pipeline captures.
pub fn captured(
    control: &mut Connection,
    settings: &Settings,
    all: &[TableDefinition],
) -> Result<Vec<TableDefinition>> {
    describe(
        control,
        all.iter()
            .map(TableDefinition::names)
            .filter(|(schema, name)| settings.selects(schema, name)),
    )
}

fn describe_in_schema(
    control: &mut Connection,
    schema: &str,
    names: &[&str],
) -> Result<Vec<TableDefinition>> {
    let name_filter = match names {
        [only] => format!("= {}", literal(only)),
        _ => format!("IN ({})", Vec::from_iter(names.iter().map(|name| literal(name))).join(", ")),
    };
    // The catalog's collation may match other spellings, so the results are compared exactly below.
    let from = |view| {
        format!(
            "FROM information_schema.{view} WHERE TABLE_SCHEMA = {} AND TABLE_NAME {name_filter}",
            literal(schema)
        )
    };
    let mut tables = BTreeMap::new();
    for [found, name, ty, engine, created, rows] in control.select(&format!(
        "SELECT {SCHEMA}, {NAME}, TABLE_TYPE, ENGINE, CREATE_TIME, TABLE_ROWS {}",
        from("TABLES")
    ))? {
        if found == schema && names.contains(&&*name) && ty != "VIEW" {
            let table = TableDefinition {
                schema: found,
                name,
                engine,
                created,
                estimated_rows: rows.parse().unwrap_or_default(),
                is_versioned: ty == "SYSTEM VERSIONED",
                ..TableDefinition::default()
            };
            tables.insert(table.name.clone(), (table, Vec::new()));
        }
    }
    let columns = format!(
        "SELECT {NAME}, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, coalesce(NUMERIC_PRECISION, \
         DATETIME_PRECISION), NUMERIC_SCALE, CHARACTER_SET_NAME, COLLATION_NAME, IS_NULLABLE, \
         COLUMN_KEY {} ORDER BY ORDINAL_POSITION",
        from("COLUMNS")
    );
    for [table, name, family, ty, precision, scale, charset, collation, nullable, key] in
        control.select(&columns)?
    {
        let kind = kind(
            &family,
            &ty,
            [precision, scale].map(|digits| digits.parse().unwrap_or_default()),
            &charset,
        );
        let column = ColumnDefinition {
            name,
            ty,
            kind,
            charset,
            collation,
            nullable: nullable == "YES",
            is_in_key: key == "PRI",
        };
        if let Some((table, _)) = tables.get_mut(&table) {
            table.columns.push(column);
        }
    }
    let parts = format!(
        "SELECT {NAME}, INDEX_NAME, COLUMN_NAME, SUB_PART, COLLATION {} AND NON_UNIQUE = 0 ORDER \
         BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX",
        from("STATISTICS")
    );
    for [table, index, column, prefix, direction] in control.select(&parts)? {
        if let Some((_, parts)) = tables.get_mut(&table) {
            parts.push([index, column, prefix, direction]);
        }
    }
    Ok(tables.into_values().map(|(table, parts)| table.with_key(&parts)).collect())
}

/// Interprets a column's `DATA_TYPE` (`family`) and `COLUMN_TYPE` (`ty`).
fn kind(family: &str, ty: &str, [precision, scale]: [u8; 2], charset: &str) -> Option<Kind> {
    let int = |width| Kind::Int { width, is_unsigned: ty.contains("unsigned") };
    Some(match family {
        "tinyint" => int(1),
        "smallint" => int(2),
        "mediumint" => int(3),
        "int" => int(4),
        "bigint" => int(8),
        "float" => Kind::Float,
        "double" => Kind::Double,
        "decimal" => Kind::Decimal { precision, scale },
        "bit" => Kind::Bits(precision.into()),
        "year" => Kind::Year,
        "date" => Kind::Date,
        "time" => Kind::Time(precision),
        "datetime" => Kind::DateTime(precision),
        "timestamp" => Kind::Timestamp(precision),
        "enum" => Kind::Enum(strings(ty), Charset::named(charset)?),
        "set" => Kind::Set(strings(ty), Charset::named(charset)?),
        "json" => Kind::Json,
        "uuid" => Kind::Uuid,
        "inet4" | "inet6" => Kind::Address,
        _ if ["char", "text", "binary", "blob", "vector"]
            .iter()
            .any(|end| family.ends_with(end)) =>
        {
            Kind::string(Charset::named(charset)?)
        }
        _ if ["geometry", "point", "linestring", "polygon", "collection"]
            .iter()
            .any(|end| family.ends_with(end)) =>
        {
            Kind::Geometry { is_point: family == "point" }
        }
        _ => return None,
    })
}

impl TableDefinition {
    /// Reads one table's definition, if the table exists.
    pub fn of(control: &mut Connection, schema: &str, name: &str) -> Result<Option<Self>> {
        Ok(describe_in_schema(control, schema, &[name])?.pop())
    }

    pub fn names(&self) -> (&str, &str) {
        (&self.schema, &self.name)
    }

    /// The table's name, qualified and quoted for SQL.
    pub fn qualified(&self) -> String {
        qualified(&self.schema, &self.name)
    }

    /// Sets `key` and `ordered_index`. `parts` has a row for each part of each unique index: the
    /// index's name, the column, any prefix length, and the direction.
    fn with_key(mut self, parts: &[[String; 4]]) -> Self {
        let count = self.columns.iter().filter(|column| column.is_in_key).count();
        let found = parts
            .chunk_by(|one, other| one[0] == other[0])
            .filter(|index| index.len() == count)
            .find_map(|index| {
                let position = |[_, name, ..]: &[String; 4]| {
                    self.columns.iter().position(|column| column.is_in_key && column.name == *name)
                };
                let [name, .., first_direction] = &index[0];
                let is_ordered = index.iter().all(|[.., prefix, direction]| {
                    prefix.is_empty() && direction == first_direction
                });
                Some((
                    index.iter().map(position).collect::<Option<_>>()?,
                    is_ordered.then(|| name.clone()),
                ))
            });
        (self.key, self.ordered_index) = found.unwrap_or_default();
        self
    }

    /// Returns each column's kind, or the reason why the table cannot be captured.
    pub fn kinds(&self) -> Result<Vec<Kind>, Diagnostic> {
        if self.is_versioned {
            return Err(versioned(&self.schema, &self.name));
        }
        let kind = |ColumnDefinition { name, ty, kind, charset, .. }: &ColumnDefinition| {
            kind.clone().ok_or_else(|| {
                Diagnostic::error(format!(
                    "column `{name}` of `{self}` is `{}`, which waybill does not know",
                    format!("{ty} {charset}").trim()
                ))
                .fix(OMIT_TABLE_FIX)
            })
        };
        self.columns.iter().map(kind).collect()
    }

    pub fn table(&self, origin: &Arc<Origin>) -> Table {
        let column = |column: &ColumnDefinition| Column {
            nullable: column.nullable,
            max_length: column.declared_length(),
            declared_type: column.kind.as_ref().and_then(Kind::declared_type),
            ..Column::new(&column.name, column.kind.as_ref().unwrap_or(&Kind::Bytes).ty())
        };
        table(
            origin,
            &self.schema,
            &self.name,
            self.columns.iter().map(column).collect(),
            self.key.clone(),
        )
    }
}

impl std::fmt::Display for TableDefinition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

const OMIT_TABLE_FIX: &str = "list the other tables in `tables`";

/// The error for a system-versioned table, which cannot be captured.
pub fn versioned(schema: &str, name: &str) -> Diagnostic {
    Diagnostic::error(format!(
        "`{schema}.{name}` is system-versioned, so the log mixes its history with its rows"
    ))
    .fix(OMIT_TABLE_FIX)
}

pub fn table(
    origin: &Arc<Origin>,
    schema: &str,
    name: &str,
    columns: Vec<Column>,
    key: Vec<usize>,
) -> Table {
    Table {
        id: table_id(schema, name),
        origin: origin.clone(),
        schema: schema.into(),
        name: name.into(),
        columns,
        key,
        old_row: OldRow::Whole,
        holds_records: false,
        former_names: Vec::new(),
    }
}
