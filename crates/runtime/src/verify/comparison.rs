//! Comparing more rows than memory holds: they go to files by the digest of their keys, and each
//! file is then compared by itself.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use waybill_core::{Error, Result};

use super::row::{Column, NULL, Row, UNCHANGED, digest};

const FILE_BITS: u32 = 6;
/// A larger file is split into further files before it is compared.
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_DEPTH: u32 = 3;
/// Stands in for the column count of a deleted row.
const DELETED: u32 = u32::MAX;

/// Where a row was seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    InTable,
    /// In the topic, before the tables were read.
    Earlier,
    /// In the topic, while or after the tables were read.
    Meanwhile,
}

#[derive(Default)]
pub struct Comparison {
    files: BTreeMap<u64, BufWriter<File>>,
    depth: u32,
}

#[derive(Default)]
pub struct Difference {
    key: Vec<u8>,
    in_table: Option<Vec<Column>>,
    /// The key's latest record.
    in_topic: Option<Vec<Column>>,
    /// The topic has differed from the table at every moment that counts so far.
    has_differed: bool,
    /// Several rows of the table have this key.
    pub is_shared: bool,
}

fn disk_error(error: io::Error) -> Error {
    Error::stop(format!("rows cannot be held in {}: {error}", std::env::temp_dir().display()))
        .fix("make room there, or set TMPDIR")
}

impl Comparison {
    /// Adds a row. A key's row in the table must come first, and then its records in order.
    pub fn add(&mut self, seen: Seen, row: &Row) -> Result<()> {
        let number = (digest(&row.key) >> (self.depth * FILE_BITS)) % (1 << FILE_BITS);
        let file = match self.files.entry(number) {
            std::collections::btree_map::Entry::Occupied(file) => file.into_mut(),
            vacant => vacant.or_insert(BufWriter::new(tempfile::tempfile().map_err(disk_error)?)),
        };
        let head = [
            seen as u32,
            row.key.len() as u32,
            row.columns.as_ref().map_or(DELETED, |columns| columns.len() as u32),
        ];
        let columns =
            row.columns.iter().flatten().flatten().flat_map(|number| number.to_le_bytes());
        file.write_all(&Vec::from_iter(
            head.into_iter()
                .flat_map(u32::to_le_bytes)
                .chain(row.key.iter().copied())
                .chain(columns),
        ))
        .map_err(disk_error)
    }

    /// Calls `report` for each key that differs, or that several rows share.
    pub fn finish(self, report: &mut dyn FnMut(Difference) -> Result<()>) -> Result<()> {
        for file in self.files.into_values() {
            let mut file = file.into_inner().map_err(|error| disk_error(error.into_error()))?;
            let length = file
                .stream_position()
                .and_then(|length| file.rewind().map(|()| length))
                .map_err(disk_error)?;
            let mut file = BufReader::new(file);
            let rows = std::iter::from_fn(|| next(&mut file).map_err(disk_error).transpose());
            if length > MAX_FILE_BYTES && self.depth < MAX_DEPTH {
                let mut finer = Self { files: BTreeMap::new(), depth: self.depth + 1 };
                rows.into_iter()
                    .try_for_each(|row| row.and_then(|(seen, row)| finer.add(seen, &row)))?;
                finer.finish(report)?;
            } else {
                differences(rows)?.into_iter().try_for_each(&mut *report)?;
            }
        }
        Ok(())
    }
}

fn next(file: &mut BufReader<File>) -> io::Result<Option<(Seen, Row)>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut head = [[0; 4]; 3];
    file.read_exact(head.as_flattened_mut())?;
    let [seen, key_length, count] = head.map(u32::from_le_bytes);
    let (mut key, mut columns) = (
        vec![0; key_length as usize],
        vec![[[0; 8]; 2]; if count == DELETED { 0 } else { count as usize }],
    );
    file.read_exact(&mut key)?;
    file.read_exact(columns.as_flattened_mut().as_flattened_mut())?;
    let columns = (count != DELETED)
        .then(|| columns.into_iter().map(|column| column.map(u64::from_le_bytes)).collect());
    Ok(Some(([Seen::InTable, Seen::Earlier, Seen::Meanwhile][seen as usize], Row { key, columns })))
}

fn differences(rows: impl Iterator<Item = Result<(Seen, Row)>>) -> Result<Vec<Difference>> {
    let mut keys = HashMap::<_, Difference>::new();
    for row in rows {
        let (seen, Row { key, columns }) = row?;
        let state = keys.entry(key).or_default();
        if seen == Seen::InTable {
            state.is_shared = std::mem::replace(&mut state.in_table, columns).is_some();
        } else {
            state.take_record(columns);
        }
        let differs = state.in_table.is_some() != state.in_topic.is_some()
            || state.columns().next().is_some();
        state.has_differed = differs && (state.has_differed || seen != Seen::Meanwhile);
    }
    Ok(keys
        .into_iter()
        .filter(|(_, state)| state.has_differed || state.is_shared)
        .map(|(key, state)| Difference { key, ..state })
        .collect())
}

fn value_of(record: &[Column], name: u64) -> Option<u64> {
    record.binary_search_by_key(&name, |column| column[0]).ok().map(|index| record[index][1])
}

impl Difference {
    /// A consumer keeps its old value of a column that a record leaves unchanged.
    fn take_record(&mut self, mut record: Option<Vec<Column>>) {
        for [name, value] in record.iter_mut().flatten().filter(|[_, value]| *value == UNCHANGED) {
            *value =
                self.in_topic.as_ref().and_then(|old| value_of(old, *name)).unwrap_or(UNCHANGED);
        }
        self.in_topic = record;
    }

    /// The names of the columns that differ.
    /// A record from before a column was added has null there.
    fn columns(&self) -> impl Iterator<Item = u64> {
        let pairs = self
            .in_table
            .iter()
            .zip(&self.in_topic)
            .flat_map(|(row, record)| row.iter().map(move |column| (column, record)));
        pairs.filter_map(|(&[name, value], record)| {
            let sent = value_of(record, name).unwrap_or(NULL);
            (sent != value && sent != UNCHANGED).then_some(name)
        })
    }

    pub fn describe(&self, names: &HashMap<u64, String>) -> String {
        let key = String::from_utf8_lossy(&self.key).replace(char::is_control, "\u{FFFD}");
        match (&self.in_table, &self.in_topic) {
            (None, _) => format!("extra      {key}\n"),
            (_, None) => format!("missing    {key}\n"),
            _ => format!(
                "different  {key}  in {}\n",
                Vec::from_iter(self.columns().filter_map(|name| {
                    names.get(&name).map(|name| name.escape_debug().to_string())
                }))
                .join(", ")
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Seen::{Earlier, InTable, Meanwhile};
    use super::*;

    /// The differences of one key, from the values of its one column. None is a tombstone.
    fn compare(history: &[(Seen, Option<u64>)]) -> Vec<String> {
        const NAME: u64 = 100;
        let mut comparison = Comparison::default();
        for &(seen, value) in history {
            let columns = value.map(|value| vec![[NAME, value]]);
            comparison.add(seen, &Row { key: b"t 1".into(), columns }).unwrap();
        }
        let names = HashMap::from([(NAME, "total".into())]);
        let mut lines = Vec::new();
        let mut report = |difference: Difference| {
            lines.push(if difference.is_shared {
                "shared".into()
            } else {
                difference.describe(&names)
            });
            Ok(())
        };
        comparison.finish(&mut report).unwrap();
        lines
    }

    #[test]
    fn a_key_is_missing_extra_or_different() {
        assert_eq!(compare(&[(InTable, Some(5))]), ["missing    t 1\n"]);
        assert_eq!(
            compare(&[(InTable, Some(5)), (Earlier, Some(5)), (Earlier, None)]),
            ["missing    t 1\n"]
        );
        assert_eq!(compare(&[(Earlier, Some(5))]), ["extra      t 1\n"]);
        assert_eq!(
            compare(&[(InTable, Some(5)), (Earlier, Some(5)), (Earlier, Some(6))]),
            ["different  t 1  in total\n"]
        );
    }

    #[test]
    fn a_row_is_right_if_the_topic_had_it_at_any_time_during_the_scan() {
        let right: [&[_]; 4] = [
            &[(InTable, Some(5)), (Earlier, Some(5)), (Meanwhile, Some(6))],
            &[(InTable, Some(6)), (Earlier, Some(5)), (Meanwhile, Some(6)), (Meanwhile, None)],
            &[(Earlier, Some(5)), (Meanwhile, None)],
            &[(Meanwhile, Some(5))],
        ];
        for history in right {
            assert_eq!(compare(history), [""; 0]);
        }
        assert_eq!(
            compare(&[(InTable, Some(7)), (Earlier, Some(5)), (Meanwhile, Some(6))]).len(),
            1
        );
    }

    #[test]
    fn an_unchanged_column_has_the_value_of_the_record_before() {
        assert_eq!(
            compare(&[(InTable, Some(5)), (Earlier, Some(5)), (Earlier, Some(UNCHANGED))]),
            [""; 0]
        );
        assert_eq!(
            compare(&[(InTable, Some(5)), (Earlier, Some(6)), (Earlier, Some(UNCHANGED))]).len(),
            1
        );
    }

    #[test]
    fn a_key_of_several_rows_is_not_compared() {
        assert_eq!(
            compare(&[(InTable, Some(5)), (InTable, Some(6)), (Earlier, Some(6))]),
            ["shared"]
        );
    }
}
