//! Temporary copies of the source's tables in the target, for `waybill verify` to compare with.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use waybill_core::{MessageRef, Result, Stop};

use super::SinkSettings;
use super::apply::refusal;
use super::attempts::apply;
use super::target::Target;
use super::window::{Window, malformed};
use crate::wire::{Connection, protocol_error};

/// Bounds the differences that are listed for one table.
const MAX_DIFFERENCES: usize = 100_000;

/// A row that only one side has.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub table: String,
    /// The row's key, or its digest if it has none.
    pub key: String,
    /// The digest of the row in the source, and of the row in the target.
    pub sides: [Option<String>; 2],
}

pub struct Scratch {
    connection: Connection,
    settings: SinkSettings,
    /// Each temporary table, by the quoted name of the target's table.
    copies: BTreeMap<String, Arc<Target>>,
    by_shape: HashMap<i32, Arc<Target>>,
    window: Window,
}

impl Scratch {
    /// Makes an empty copy of each table in the settings' shapes.
    pub fn new(settings: &SinkSettings, stop: &Stop) -> Result<Self> {
        let mut scratch = Self {
            connection: settings.connect(stop)?,
            settings: settings.clone(),
            copies: BTreeMap::new(),
            by_shape: HashMap::new(),
            window: Window::default(),
        };
        for number in 0..settings.shapes.all().len() {
            scratch.copy_for(number as i32)?;
        }
        Ok(scratch)
    }

    pub fn table_count(&self) -> usize {
        self.copies.len()
    }

    fn copy_for(&mut self, number: i32) -> Result<Arc<Target>> {
        if let Some(known) = self.by_shape.get(&number) {
            return Ok(known.clone());
        }
        let shape = self.settings.shapes.get(number).ok_or_else(malformed)?;
        let mut target = Target::bind(&mut self.connection, shape, false)?;
        let name = std::mem::take(&mut target.name);
        if let Some(copy) = self.copies.get(&name) {
            target.name.clone_from(&copy.name);
        } else {
            target.name = format!("pg_temp.waybill_{}", self.copies.len());
            let key = Vec::from_iter(target.shape.key.iter().map(|&it| &*target.columns[it].name));
            let mut sql = format!("CREATE TABLE {} AS TABLE {name} WITH NO DATA;", target.name);
            if !key.is_empty() {
                sql += &format!("CREATE UNIQUE INDEX ON {} ({})", target.name, key.join(", "));
            }
            self.connection.query(&sql)?;
        }
        let target = Arc::new(target);
        self.copies.entry(name).or_insert(target.clone());
        self.by_shape.insert(number, target.clone());
        Ok(target)
    }

    /// Adds a row of the source, or a change.
    pub fn add(&mut self, message: &MessageRef<'_>) -> Result<()> {
        let target = self.copy_for(message.partition.ok_or_else(malformed)?)?;
        self.window.add(&target, message)?.map_or(Ok(()), |full| self.apply(&full))
    }

    fn apply(&mut self, window: &Window) -> Result<()> {
        if window.targets.is_empty() {
            return Ok(());
        }
        self.connection.query("BEGIN")?;
        apply(&mut self.connection, window)?.map_err(refusal)?;
        self.connection.query("COMMIT").map(drop)
    }

    fn flush(&mut self) -> Result<()> {
        let window = std::mem::take(&mut self.window);
        self.apply(&window)
    }

    pub fn row_count(&mut self) -> Result<u64> {
        self.flush()?;
        let count = |copy: &Arc<Target>| {
            self.connection.value::<u64>(&format!("SELECT count(*) FROM {}", copy.name))
        };
        self.copies.values().map(count).sum()
    }

    /// Compares each copy with the target's table as it is now.
    pub fn differences(&mut self) -> Result<Vec<Difference>> {
        self.flush()?;
        let mut differences = Vec::new();
        for (name, copy) in &self.copies {
            let row = |columns: Vec<&str>| format!("ROW({})::text", columns.join(", "));
            let written = copy.columns.iter().filter(|column| !column.is_generated);
            let digest = format!("md5({})", row(written.map(|it| &*it.name).collect()));
            let key = row(copy.shape.key.iter().map(|&it| &*copy.columns[it].name).collect());
            let key = if copy.shape.key.is_empty() { &digest } else { &key };
            let side = |table: &str| {
                format!(
                    "SELECT {key} AS key, min({digest}) || count(*) AS row FROM {table} GROUP BY 1"
                )
            };
            for found in self.connection.query(&format!(
                "SELECT key, s.row, t.row FROM ({}) s FULL JOIN ({}) t USING (key)
                 WHERE s.row IS DISTINCT FROM t.row ORDER BY key LIMIT {MAX_DIFFERENCES}",
                side(&copy.name),
                side(name)
            ))? {
                let Ok([Some(key), source, target]) = <[_; 3]>::try_from(found) else {
                    return Err(protocol_error());
                };
                differences.push(Difference {
                    table: copy.shape.to_string(),
                    key,
                    sides: [source, target],
                });
            }
        }
        Ok(differences)
    }
}
