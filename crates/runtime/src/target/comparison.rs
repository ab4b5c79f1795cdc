//! Comparing some of the source's tables with the target's.

use std::sync::Arc;

use waybill_core::{
    Batch, Change, Encoder, Entry, MessageBuffer, Record, Recovery, Result, Stop, Table,
};
use waybill_format::{EncodingConfig, RecordEncoder};
use waybill_postgres::sink::{Difference, Scratch, SinkSettings};

/// Writes the source's rows to temporary tables in the target, as the sink would write them.
pub struct Comparison<'a> {
    tables: &'a [Arc<Table>],
    encoder: RecordEncoder,
    pub scratch: Scratch,

    /// The rows that the sink cannot encode.
    pub bad_rows: u64,
}

impl<'a> Comparison<'a> {
    pub fn new(
        sink: &SinkSettings,
        config: &EncodingConfig,
        tables: &'a [Arc<Table>],
        stop: &Stop,
    ) -> Result<Self> {
        let sink = SinkSettings { shapes: <_>::default(), ..sink.clone() };
        let mut config = config.clone();
        if let Some(target) = &mut config.target {
            target.shapes = sink.shapes.clone();
        }
        let encoder = RecordEncoder::new(config, tables);
        Ok(Self { tables, encoder, scratch: Scratch::new(&sink, stop)?, bad_rows: 0 })
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        let mut buffer = MessageBuffer::default();
        for entry in &batch.entries {
            let change = match entry {
                Entry::Record(Record::Change(change)) => change,
                Entry::Record(_) => {
                    self.bad_rows += 1;
                    continue;
                }
                Entry::Commit(_) => continue,
            };
            // The shapes in `tables` know the former names of hidden columns, and a scan's may not.
            let is_same =
                |it: &&Arc<Table>| it.id == change.table.id && it.columns == change.table.columns;
            let table = self.tables.iter().find(is_same).unwrap_or(&change.table).clone();
            let record = Record::Change(Change { table, ..change.clone() });
            let start = buffer.mark();
            match self.encoder.encode(&record, &batch.values, 0, &mut buffer) {
                Err(error) if error.recovery() == Recovery::RejectRecord => {
                    buffer.rewind(start);
                    self.bad_rows += 1;
                }
                other => other?,
            }
        }
        for message in buffer.messages() {
            self.scratch.add(&message)?;
        }
        Ok(())
    }
}

/// A row that is written meanwhile can differ for a moment, so a difference counts only if a second
/// comparison finds the same two rows. Returns those, and how many others differed both times.
pub fn lasting_differences(
    mut compare: impl FnMut() -> Result<Vec<Difference>>,
) -> Result<(Vec<Difference>, u64)> {
    let mut differences = compare()?;
    let mut again = if differences.is_empty() { Vec::new() } else { compare()? };
    again.sort();
    let mut changing = 0;
    differences.retain(|difference| {
        let place = (&difference.table, &difference.key);
        let Ok(index) = again.binary_search_by_key(&place, |it| (&it.table, &it.key)) else {
            return false;
        };
        changing += u64::from(again[index] != *difference);
        again[index] == *difference
    });
    Ok((differences, changing))
}
