//! Excluded columns, followed through renames.
//!
//! A sink's `exclude` names columns, and DDL can change any name. So a database source notes in its
//! checkpoint which columns were excluded, and gives each table shape their former names.

use serde::{Deserialize, Serialize};

use crate::{ColumnName, Table, TablePattern};

/// One column name in a sink's `exclude`.
#[derive(Debug, Clone)]
pub struct Exclusion {
    pub table: TablePattern,
    /// The column's name as written, including any [`Exclusion::OPTIONAL`].
    pub column: String,
}

/// The columns that exclusions have matched, as part of a database source's checkpoint. This is
/// stored data: every later release must read it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExcludedColumns {
    /// The exclusions that the pipeline has run with. If one of them matches no column now, the
    /// cause is DDL and not a typo in the file.
    exclusions: Vec<String>,
    pub columns: Vec<ExcludedColumn>,
}

/// A column that an exclusion has matched, and that stays excluded if it is renamed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExcludedColumn {
    /// The table's [`Table::id`].
    pub table: u64,
    /// The column's number, if the database keeps one through renames.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u16>,
    /// For a column that has a `number`, the highest index that it can still have in the log's
    /// rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_index: Option<u16>,
    /// The name that the column was last seen with.
    pub name: String,
    /// The name that the column had when an exclusion matched it.
    pub excluded_as: ColumnName,
}

impl Exclusion {
    /// Ends the name of a column that only some tables, or some of a table's shapes, have.
    pub const OPTIONAL: char = '?';

    /// The name as written, and without [`Exclusion::OPTIONAL`]: a column's own name may end in it.
    pub fn column_names(&self) -> [&str; 2] {
        [&self.column, self.column.strip_suffix(Self::OPTIONAL).unwrap_or(&self.column)]
    }

    pub fn is_optional(&self) -> bool {
        self.column.ends_with(Self::OPTIONAL)
    }

    pub fn matches(&self, name: &ColumnName) -> bool {
        self.table.matches_in_any_case(&name.schema, &name.table)
            && self.column_names().iter().any(|own| own.eq_ignore_ascii_case(&name.column))
    }

    fn spelling(&self) -> String {
        format!("{}.{}", self.table.spelling(), self.column)
    }
}

impl ExcludedColumns {
    pub fn is_empty(&self) -> bool {
        self.exclusions.is_empty()
    }

    pub fn has_run_with(&self, exclusion: &Exclusion) -> bool {
        self.exclusions.contains(&exclusion.spelling())
    }

    /// Records the file's current exclusions, and forgets the columns that none of them matches.
    pub fn set_exclusions(&mut self, exclusions: &[Exclusion]) {
        self.exclusions = exclusions.iter().map(Exclusion::spelling).collect();
        self.columns.retain(|column| {
            exclusions.iter().any(|exclusion| exclusion.matches(&column.excluded_as))
        });
    }

    pub fn of_table(&self, id: u64) -> impl Iterator<Item = &ExcludedColumn> {
        self.columns.iter().filter(move |column| column.table == id)
    }

    /// Returns `table` with a former name for each column that has a withheld column's name.
    pub fn with_former_names(&self, mut table: Table) -> Table {
        for withheld in self.of_table(table.id) {
            let name = withheld.name.to_lowercase();
            let index = table.columns.iter().position(|column| column.name.to_lowercase() == name);
            if let Some(index) = index {
                table.former_names.push((index, withheld.excluded_as.clone()));
            }
        }
        table
    }
}
