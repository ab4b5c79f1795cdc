//! Repairing one table's topics in one sink: a comparison, then deletes, then rows.
//!
//! The comparison only says which keys to look at again, so it needs no progress to be stored.
//! After a crash it is made afresh, and finds the differences that are left.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use waybill_core::{BloomFilter, KeyWatch, MessageBuffer, Result, Table};
use waybill_database::tables::{Cause, TableName};
use waybill_database::{RepairJob, RepairOutcome, RepairSource};
use waybill_format::EncodingConfig;
use waybill_format::replay::Deletion;
use waybill_kafka::{Extent, TopicScanner};

use super::comparison::{Comparison, Purpose, stored};
use super::dead_letter_keys::DeadLetterKeys;
use super::digest::Owner;
use super::offset_set::{OffsetSet, locator};
use super::policy::Policy;
use super::{Difference, MirroredOutput};

/// One round deletes at most this many keys, which bounds its memory.
const MAX_DELETES: u64 = 12_000_000;
const DELETE_BATCH_BYTES: usize = 256 << 10;

/// The drift of a table whose sink does not repair truncates.
pub fn kept_truncated_rows(table: &TableName) -> String {
    format!(
        "its topic keeps the old rows, as the sink's `truncate` says (fix: to delete them, run \
         `waybill repair FILE {table}`)"
    )
}

pub struct Repair<'a> {
    pub job: &'a RepairJob,
    pub output: MirroredOutput,
    /// The output's index in the pipeline.
    pub index: usize,
    pub scanner: &'a TopicScanner,
    pub source: &'a mut dyn RepairSource,
    pub policy: Policy,
    /// The source fetches large values, so every record should be whole.
    pub needs_whole_records: bool,
    /// The settings of the sink that gets the dead letters.
    pub dead_letter_sink: &'a EncodingConfig,
}

/// What a comparison has found.
#[derive(Default)]
struct Findings {
    /// The hashes of the rows to send.
    rows: BloomFilter,
    row_count: u64,
    /// The last record of each key to delete, and the hashes of those keys.
    extras: OffsetSet,
    extra_keys: BloomFilter,
    has_more_extras: bool,
    /// Extra keys that are not to be deleted: the table's own, and those with no origin header.
    kept: u64,
    unmarked: u64,
    /// Rows with no key that the topic has too many or too few copies of.
    keyless: u64,
    /// Missing rows that the policy does not send.
    withheld: u64,
    /// Keys that several rows have.
    shared: u64,
    /// Rows and deletes that the sink has rejected.
    rejected: u64,
}

impl Repair<'_> {
    pub fn run(&mut self) -> Result<RepairOutcome> {
        loop {
            if let Some(outcome) = self.run_round()? {
                return Ok(outcome);
            }
        }
    }

    /// Returns None if extra keys are left for another round.
    fn run_round(&mut self) -> Result<Option<RepairOutcome>> {
        let refusal = |reason: &str| {
            Ok(Some(RepairOutcome { drift: Some(reason.into()), skipped_rows: true }))
        };
        // Every record from before the cause must count as earlier than the comparison.
        self.source.await_stream(None)?;
        let table = self.source.describe(&self.job.table)?;
        match self.output.fitted_to(&table) {
            Ok(output) => self.output = output,
            Err(reason) => return refusal(&format!("it cannot be repaired: {reason}")),
        }
        let dead_letters_since = self.job.repair.dead_letters_since;
        if let Some(reason) = self.output.config.why_incomplete(&table)
            && dead_letters_since.is_none()
        {
            return refusal(&format!("it cannot be repaired: {reason}"));
        }
        let topics = self.output.topics_of(&table);
        if topics.is_empty() {
            return Ok(Some(RepairOutcome::default()));
        }
        let has_keys = self.output.has_keys(&table);
        if !has_keys && (self.output.is_scripted() || !table.key.is_empty()) {
            return refusal("its records have no keys");
        }
        let mut comparison = Comparison::begin(
            &self.output,
            std::slice::from_ref(&table),
            Purpose::Repair,
            self.scanner,
        )?;
        if comparison.earlier.iter().any(|extent| extent.is_cut) && !self.job.repair.is_requested {
            return refusal(
                "retention has cut its topic, so a repair would send most of the table again \
                 (fix: compact the topic, and run `waybill repair`)",
            );
        }
        if let Some(since) = dead_letters_since {
            let keys = DeadLetterKeys::read(
                self.dead_letter_sink,
                &table,
                since,
                self.scanner,
                self.source.stop(),
            );
            comparison.dead_letters = Some(keys?);
        }
        self.compare(&mut comparison)?;
        let mut found = self.findings(&mut comparison)?;
        if !has_keys {
            return match topics.iter().find_map(|topic| comparison.why_uncountable(topic)) {
                Some(reason) => refusal(&format!("it has no key, and {reason}")),
                None if found.keyless > 0 => refusal("it has no key by which to mend its topic"),
                None => Ok(Some(RepairOutcome::default())),
            };
        }
        // Only a change of key makes keys extra in an alter. Their rows cannot be told from those that
        // were never sent.
        if self.job.repair.cause == Cause::Alter && found.withheld > 0 && found.extras.len() > 0 {
            return refusal(&format!(
                "its key has changed, and `snapshot: never` keeps its old rows from being sent \
                 (fix: to send them, run `waybill repair FILE {table}`)"
            ));
        }
        if found.extras.len() > 0 {
            self.send_deletes(&table, &mut comparison, &mut found)?;
        }
        let deleted = std::mem::take(&mut found.extras).len();
        if !found.rows.is_empty() {
            found.rejected += self.source.send_rows(&found.rows, self.index)?;
        }
        if deleted + found.row_count > 0 {
            tracing::info!(
                "repaired `{table}`: {} row(s) sent, and {deleted} key(s) deleted",
                found.row_count
            );
        }
        if found.has_more_extras {
            return Ok(None);
        }
        Ok(Some(RepairOutcome { drift: self.drift(&comparison, &found), skipped_rows: false }))
    }

    fn compare(&mut self, comparison: &mut Comparison) -> Result<()> {
        self.source.scan(&self.job.table, &mut |batch| comparison.add_rows(batch))?;
        for other in &self.job.other_tables {
            let topics = self.output.topics_of(&self.source.describe(other)?);
            if topics.iter().any(|topic| comparison.has_topic(topic)) {
                self.source.scan(other, &mut |batch| comparison.add_other_rows(batch))?;
            }
        }
        self.source.await_stream(None)?;
        comparison.add_topics(self.scanner, self.source.stop())
    }

    fn findings(&self, comparison: &mut Comparison) -> Result<Findings> {
        let mut found = Findings::default();
        let Self { job, policy, .. } = *self;
        // The key of a row that cannot be encoded looks extra.
        let deletes = policy.deletes && comparison.bad_rows == 0;
        comparison.for_each_key(self.source.stop(), |_, _, _, history| {
            if history.is_keyless() {
                let difference = history.difference();
                let is_excused = difference == Some(Difference::Missing) && !policy.sends_missing;
                found.keyless += u64::from(difference.is_some() && !is_excused);
                return Ok(());
            }
            let is_missing = history.difference() == Some(Difference::Missing);
            let is_allowed = if is_missing { policy.sends_missing } else { policy.sends_different };
            let mut is_sent = is_allowed && history.needs_row(self.needs_whole_records);
            found.withheld += u64::from(is_missing && !is_allowed);
            found.shared += u64::from(history.is_shared());
            for record in history.extra_records() {
                match record.owner {
                    Owner::Foreign => {}
                    Owner::Unmarked if !job.has_claimed => found.unmarked += 1,
                    _ if !deletes => found.kept += 1,
                    // An old spelling's delete must be followed by the row, which the next round will find.
                    _ if found.extras.len() >= MAX_DELETES || history.is_newly_inserted() => {
                        found.has_more_extras = true
                    }
                    _ => {
                        found.extras.insert(record.locator);
                        found.extra_keys.insert(record.raw_key);
                        // To a consumer that decodes keys, deleting an old spelling deletes the row.
                        is_sent = true;
                    }
                }
            }
            if is_sent && let Some(row) = history.row() {
                found.rows.insert(row);
                found.row_count += 1;
            }
            Ok(())
        })?;
        found.extras.sort();
        Ok(found)
    }

    /// Reads the extra keys' last records again, and sends a delete for each.
    fn send_deletes(
        &mut self,
        table: &Arc<Table>,
        comparison: &mut Comparison,
        found: &mut Findings,
    ) -> Result<()> {
        let stop = self.source.stop().clone();
        let watch = Arc::new(KeyWatch::new(std::mem::take(&mut found.extra_keys)));
        self.source.await_stream(Some(watch.clone()))?;
        // The watch must also know the keys that were written between the comparison and its start.
        let mut since = self.scanner.extents(&self.output.topics_of(table))?;
        for extent in &mut since {
            let mut read = comparison.extents.iter();
            let read =
                read.find(|it| (&it.topic, it.partition) == (&extent.topic, extent.partition));
            extent.offsets.start = read.map_or(0, |read| read.offsets.end);
        }
        self.scanner.read(&since, &stop, &mut |_, record| {
            watch.note(record.topic, record.key);
            Ok(())
        })?;

        let config = &self.output.config;
        let origin = config.origin(table);
        let deletion = Deletion {
            output: self.index as u16,
            cause: self.job.repair.cause.name(),
            transaction: &self.source.now()?,
            origin: if config.owns_topic(table) { None } else { Some(&origin) },
            is_withheld: &|name| config.withholds(table, name),
        };
        let with_extras = |(index, extent): (usize, &Extent)| Extent {
            offsets: found.extras.span(index).unwrap_or_default(),
            ..extent.clone()
        };
        let extents = Vec::from_iter(comparison.extents.iter().enumerate().map(with_extras));
        let mut deletes = MessageBuffer::default();
        self.scanner.read(&extents, &stop, &mut |extent, record| {
            if found.extras.contains(locator(extent, record.offset)) {
                comparison.record_codec.write_delete(&stored(record), &deletion, &mut deletes)?;
            }
            if deletes.as_bytes().len() >= DELETE_BATCH_BYTES {
                self.source.send_deletes(std::mem::take(&mut deletes), &watch)?;
            }
            Ok(())
        })?;
        self.source.send_deletes(deletes, &watch)?;
        self.source.await_stream(None)?;
        found.has_more_extras |= watch.has_overflowed();
        found.rejected += watch.rejected.load(Ordering::Relaxed);
        Ok(())
    }

    /// Why the topic still differs from the table, if it does and is not meant to.
    fn drift(&self, comparison: &Comparison, found: &Findings) -> Option<String> {
        let table = &self.job.table;
        if comparison.bad_rows > 0 {
            return Some(format!(
                "{} of its rows cannot be encoded, so no key was deleted (fix: correct those rows, \
                 and run `waybill repair FILE {table}`)",
                comparison.bad_rows
            ));
        }
        if found.rejected > 0 {
            return Some(format!(
                "{} of its repair's records were rejected (fix: see the log, and then run \
                 `waybill repair FILE {table}`)",
                found.rejected
            ));
        }
        if !self.policy.is_mirrored && !self.policy.deletes {
            return None;
        }
        if found.shared > 0 {
            return Some(format!(
                "{} key(s) in its topic are each that of several rows (fix: choose a unique key, \
                 or set `mirror: false`)",
                found.shared
            ));
        }
        if comparison.unkeyed_messages > 0 {
            return Some("its script writes messages with no key".into());
        }
        if self.policy.deletes && found.unmarked > 0 {
            return Some(format!(
                "its topic has {} other key(s) with no `waybill.origin` header (fix: if no other \
                 producer wrote them, run `waybill repair FILE {table} --claim`)",
                found.unmarked
            ));
        }
        (found.kept + found.unmarked > 0).then(|| kept_truncated_rows(table))
    }
}
