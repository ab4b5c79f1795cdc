//! Reads table definitions from exported DDL, and ignores everything else in the file.

mod column;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

use waybill_core::{Diagnostic, SourceFile};

pub use self::column::{SqlColumn, SqlType};
use self::tokens::{Token, Tokens};

/// The keywords that start a table element other than a column.
const CONSTRAINTS: [&str; 6] = ["CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "LIKE"];

/// A table, with the `ALTER TABLE` and `CREATE UNIQUE INDEX` statements that follow it applied.
#[derive(Debug, Clone, Default)]
pub struct SqlTable {
    pub schema: Option<String>,
    pub name: String,
    pub columns: Vec<SqlColumn>,
    primary_key: Vec<usize>,
    unique_index: Vec<usize>,
    is_dropped: bool,
    /// Errors and warnings about this table's statements. They matter only if the table is used.
    pub diagnostics: Vec<Diagnostic>,
}

/// Returns the tables that the file defines. Fails only if the text cannot be split into
/// statements.
pub fn parse_ddl(file: &Arc<SourceFile>) -> Result<Vec<SqlTable>, Diagnostic> {
    let mut tables = Vec::new();
    for statement in tokens::statements(file)? {
        let starts = |token: &Token| token.is_any(&["CREATE", "ALTER", "DECLARE", "DROP"]);
        let is_routine = statement
            .iter()
            .take(4)
            .any(|token| token.is_any(&["PROCEDURE", "FUNCTION", "TRIGGER"]));
        // Searching the whole statement finds DDL after `EXEC SQL`, `GO` or a missing terminator.
        for start in (0..statement.len()).filter(|&index| !is_routine && starts(&statement[index]))
        {
            apply(Tokens(&statement[start..]), &mut tables);
        }
    }
    Ok(tables)
}

/// Applies one statement to `tables`. Returns `None` if the statement is ignored.
fn apply(mut tokens: Tokens<'_>, tables: &mut Vec<SqlTable>) -> Option<()> {
    let first = tokens.0.first()?;
    let (schema, name) = if tokens.skip(&["CREATE", "TABLE"])
        || tokens.skip(&["CREATE", "OR", "REPLACE", "TABLE"])
    {
        tokens.skip(&["IF", "NOT", "EXISTS"]);
        let name = tokens.name()?;
        if tokens.skip(&["FOR", "SYSTEM", "NAME"]) {
            tokens.name();
        }
        name
    } else if tokens.skip(&["DECLARE"]) {
        let name = tokens.name()?;
        if !tokens.skip(&["TABLE"]) {
            return None;
        }
        name
    } else if tokens.skip(&["DROP", "TABLE"]) {
        // A script that drops a table to create it anew has only the later definition.
        find(tables, tokens.name()?)?.is_dropped = true;
        return Some(());
    } else if tokens.skip(&["ALTER", "TABLE"]) {
        tokens.skip(&["ONLY"]);
        find(tables, tokens.name()?)?.alter(tokens);
        return Some(());
    } else if tokens.skip(&["CREATE", "UNIQUE"]) {
        tokens.0 = &tokens.0[tokens.0.iter().take(10).position(|token| token.is("ON"))? + 1..];
        let table = find(tables, tokens.name()?)?;
        // An index on an expression names no column, so it cannot be the key.
        let key = table.key_columns(&mut tokens).ok()?;
        if !table.unique_index.is_empty() {
            return None;
        }
        table.unique_index = key;
        return Some(());
    } else {
        return None;
    };

    let is_replaced = |it: &SqlTable| it.is_dropped && (&it.schema, &it.name) == (&schema, &name);
    tables.retain(|table| !is_replaced(table));
    let mut table = SqlTable { schema, name, ..SqlTable::default() };
    if tokens.skip(&["LIKE"]) {
        table.columns.clone_from(&find(tables, tokens.name()?)?.columns);
        tables.push(table);
        return Some(());
    } else if !tokens.0.first()?.is("(")
        || tokens
            .0
            .iter()
            .skip(1)
            .skip_while(|it| !it.is_any(&["(", ")"]))
            .take(2)
            .map(|it| it.text.to_ascii_uppercase())
            .eq([")", "AS"])
    {
        // A table that a query defines has no types here.
        return None;
    }
    match tokens.list() {
        Some(mut elements) => {
            // A constraint may precede its columns, so add the columns first.
            elements.sort_by_key(|element| element.0[0].is_any(&CONSTRAINTS));
            for element in elements {
                table.add(element);
            }
        }
        None => table
            .diagnostics
            .push(first.error("this table's list of columns is not closed").fix("add `)`")),
    }
    tables.push(table);
    Some(())
}

/// The most recently defined table with this name. Schemas are compared only if both are given.
fn find(
    tables: &mut [SqlTable],
    (schema, name): (Option<String>, String),
) -> Option<&mut SqlTable> {
    tables.iter_mut().rfind(|table| {
        let schemas = table.schema.as_ref().zip(schema.as_ref());
        table.name.eq_ignore_ascii_case(&name)
            && schemas.is_none_or(|(a, b)| a.eq_ignore_ascii_case(b))
    })
}

impl SqlTable {
    const MAX_COLUMNS: usize = 4096;

    /// The name with its schema, if it has one.
    pub fn full_name(&self) -> String {
        self.schema.as_ref().map_or(self.name.clone(), |schema| format!("{schema}.{}", self.name))
    }

    /// Indexes into `columns`: the primary key, or else the first unique index.
    pub fn key(&self) -> &[usize] {
        if self.primary_key.is_empty() { &self.unique_index } else { &self.primary_key }
    }

    fn position(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| {
            self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
        })
    }

    fn alter(&mut self, mut tokens: Tokens<'_>) {
        while let Some(verb) = tokens.0.split_off_first() {
            let next = tokens.0.first();
            if verb.is("CREATE") || (verb.is("ALTER") && next.is_some_and(|next| next.is("TABLE")))
            {
                return;
            } else if verb.is("ADD") {
                let is_column = tokens.skip(&["COLUMN"]);
                let others = [
                    "PARTITION",
                    "RESTRICT",
                    "VERSIONING",
                    "MATERIALIZED",
                    "CLONE",
                    "ORGANIZE",
                    "SYSTEM",
                    "SUPPLEMENTAL",
                    "SECURITY",
                    "DISTRIBUTE",
                    "DEFAULT",
                    "OVERFLOW",
                ];
                let is_other = !is_column && next.is_none_or(|next| next.is_any(&others));
                let length =
                    tokens.0.iter().position(|token| token.is_any(&["ADD", "ALTER", "CREATE"]));
                let mut element = Tokens(&tokens.0[..length.unwrap_or(tokens.0.len())]);
                let elements = element.list().unwrap_or(vec![element]);
                if !is_other {
                    for element in elements {
                        self.add(element);
                    }
                }
            } else if verb.is("PRIMARY") && self.primary_key.is_empty() && tokens.skip(&["KEY"]) {
                self.set_primary_key(tokens);
            } else if (verb.is_any(&["DROP", "RENAME", "MODIFY"])
                && next.is_some_and(|next| {
                    next.is_any(&["COLUMN", "("]) || self.position(&next.text).is_some()
                }))
                || (verb.is("DATA") && next.is_some_and(|next| next.is("TYPE")))
            {
                let warning =
                    Diagnostic::warning("this change to a column is not applied").at(&verb.span);
                self.diagnostics.push(warning.fix("make the change in the `CREATE TABLE`"));
            }
        }
    }

    /// Adds a column or a constraint.
    fn add(&mut self, mut element: Tokens<'_>) {
        let Some(first) = element.0.first() else { return };
        if element.skip(&["CONSTRAINT"]) {
            element.0.split_off_first();
        }
        let is_period = first.is("PERIOD")
            && element.0.get(2).is_some_and(|token| token.is("("))
            && element.0[1].is_any(&["SYSTEM_TIME", "BUSINESS_TIME"]);
        // MySQL's inline index. A column named `KEY` or `INDEX` would have a number in the
        // parentheses.
        let is_index = first.is_any(&["KEY", "INDEX"])
            && element
                .0
                .windows(2)
                .take(3)
                .any(|pair| pair[0].is("(") && pair[1].text.parse::<u32>().is_err());
        if element.skip(&["PRIMARY", "KEY"]) {
            return self.set_primary_key(element);
        } else if first.is("LIKE") {
            return self
                .diagnostics
                .push(first.error("`LIKE` is not supported").fix("list the columns"));
        } else if first.is_any(&CONSTRAINTS) || is_period || is_index {
            return;
        }
        match column::parse(element, &mut self.diagnostics) {
            Some(_) if self.columns.len() == Self::MAX_COLUMNS => {
                self.diagnostics.push(
                    first.error(format!(
                        "the table passes the limit of {} columns",
                        Self::MAX_COLUMNS
                    )),
                );
            }
            Some((column, _)) if self.columns.iter().any(|other| other.name == column.name) => {
                self.diagnostics
                    .push(first.error(format!("column `{}` is declared twice", column.name)));
            }
            Some((column, is_key)) => {
                if is_key {
                    self.primary_key.push(self.columns.len());
                }
                self.columns.push(column);
            }
            None => {}
        }
    }

    fn set_primary_key(&mut self, mut tokens: Tokens<'_>) {
        if !tokens.skip(&["CLUSTERED"]) {
            tokens.skip(&["NONCLUSTERED"]);
        }
        match self.key_columns(&mut tokens) {
            Ok(key) => self.primary_key = key,
            Err(diagnostic) => self.diagnostics.push(diagnostic),
        }
    }

    /// Takes a parenthesised list of column names, and returns their indexes in `columns`.
    fn key_columns(&self, tokens: &mut Tokens<'_>) -> Result<Vec<usize>, Diagnostic> {
        let names = tokens.list().unwrap_or_default().into_iter().map(|part| &part.0[0]);
        let index = |name: &Token| {
            self.position(&name.text).ok_or_else(|| {
                name.error(format!("table `{}` has no column `{}`", self.name, name.text))
                    .suggest(&name.text, self.columns.iter().map(|column| &column.name))
            })
        };
        names.filter(|name| !name.is("BUSINESS_TIME")).map(index).collect()
    }
}
