//! `waybill verify`: comparing a pipeline's topics with its tables, by the method of `mirror`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use waybill_config::Pipeline;
use waybill_core::{
    Batch, Change, Diagnostic, Entry, Flow, OldRow, ReadProgress, Record, Result, Resume, Stop,
    Table,
};
use waybill_database::Database;
use waybill_database::tables::TableName;
use waybill_kafka::TopicScanner;

use crate::checkpoint::{self, Endpoints};
use crate::mirror::{Comparison, Difference, MirroredOutput, Purpose};

const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// A pipeline gives up its lease for a moment whenever it recovers, so it counts as stopped only
/// after this many polls in a row without one.
const MAX_POLLS_WITHOUT_LEASE: u32 = 12;
/// After this many polls the user is told what the command is waiting for.
const SILENT_POLLS: u64 = 15;

/// The comparison of one pipeline.
pub struct Verifier<'a> {
    /// The pipeline, after its preflight.
    pub pipeline: &'a Pipeline,
    pub endpoints: Endpoints,
    pub stop: &'a Stop,
    pub on_progress: &'a mut dyn FnMut(&ReadProgress),
    /// Called with a line of text for each key that differs.
    pub on_difference: &'a mut dyn FnMut(String) -> Result<()>,
}

/// The result of a finished comparison.
#[derive(Default)]
pub struct Summary {
    pub tables: BTreeSet<TableName>,
    pub rows: u64,
    /// The number of keys that are missing, extra or different.
    pub differences: u64,
    /// The tables whose topics have those keys, apart from those with `mirror: false`.
    pub differing_tables: BTreeSet<TableName>,
    /// Some extra key has no origin header, so that a repair needs `--claim` to delete it.
    pub needs_claim: bool,
    /// What was not compared, and why.
    pub skipped: Vec<String>,
}

/// Fails if no sink's topics can be compared with the tables.
pub fn check_comparable(pipeline: &Pipeline) -> Result<(), Diagnostic> {
    let outputs = MirroredOutput::all(pipeline, &[]);
    if outputs.iter().any(|output| output.index.is_ok()) {
        return Ok(());
    }
    let reason = outputs.into_iter().find_map(|output| output.index.err());
    let reason = reason.unwrap_or("no row goes to Kafka".into());
    Err(Diagnostic::error(format!("no table can be compared with its topic: {reason}")))
}

impl Verifier<'_> {
    /// Compares those of `tables` that can be compared, in each Kafka sink.
    pub fn run(&mut self, tables: &[Arc<Table>]) -> Result<Summary> {
        let mut summary = Summary::default();
        for output in MirroredOutput::all(self.pipeline, tables) {
            if let Err(reason) = &output.index {
                summary
                    .skipped
                    .push(format!("no table's topic in `{}` is compared: {reason}", output.name));
                continue;
            }
            let mut tables = tables.to_vec();
            tables.retain(|table| match why_incomparable(&output, table) {
                Some(reason) => {
                    summary.skipped.push(format!("`{table}` is not compared: {reason}"));
                    false
                }
                None => true,
            });
            if !tables.is_empty() {
                self.compare(&output, &tables, &mut summary)?;
            }
        }
        Ok(summary)
    }

    fn compare(
        &mut self,
        output: &MirroredOutput,
        tables: &[Arc<Table>],
        summary: &mut Summary,
    ) -> Result<()> {
        let scanner = TopicScanner::new(&self.endpoints.kafka.client)?;
        let mut comparison = Comparison::begin(output, tables, Purpose::Verify, &scanner)?;
        let rows = self.read_tables(output, tables, &mut comparison)?;
        let Endpoints { source, database, .. } = &self.endpoints;
        wait_until_caught_up(self.pipeline, *source, &**database, self.stop)?;
        comparison.add_topics(&scanner, self.stop)?;

        let mut tables_by_topic = HashMap::<_, Vec<_>>::new();
        for table in tables {
            let topics = output.topics_of(table);
            let uncountable = topics.iter().find_map(|topic| comparison.why_uncountable(topic));
            match uncountable {
                Some(reason) if !output.has_keys(table) => {
                    summary
                        .skipped
                        .push(format!("`{table}` is not compared: it has no key, and {reason}"));
                }
                _ => {
                    summary.tables.insert(TableName::of(table));
                    summary.rows += rows.get(&table.id).unwrap_or(&0);
                }
            }
            for topic in topics {
                if output.mirrors(&TableName::of(table)) {
                    tables_by_topic.entry(topic).or_default().push(TableName::of(table));
                }
            }
        }
        let (mut shared, mut partial) = (0, 0);
        comparison.for_each_key(self.stop, |comparison, topic, key, history| {
            if history.is_shared() {
                shared += 1;
                return Ok(());
            }
            let Some(difference) = history.difference() else {
                partial += u64::from(history.lacks_large_value());
                return Ok(());
            };
            summary.differences += 1;
            summary.needs_claim |= history.has_unmarked_extra();
            summary
                .differing_tables
                .extend(tables_by_topic.get(topic).into_iter().flatten().cloned());
            (self.on_difference)(describe(&difference, topic, key, &comparison.names))
        })?;
        for (count, what) in [
            (shared, "key(s) are not compared: each is that of several rows"),
            (
                partial,
                "key(s) have a large value that is not compared: no record in the topic holds it",
            ),
            (comparison.bad_rows, "row(s) are not compared: the sink cannot encode them"),
            (
                comparison.unkeyed_messages,
                "message(s) are not compared: the script gives them no key",
            ),
        ] {
            if count > 0 {
                summary.skipped.push(format!("{count} {what}"));
            }
        }
        Ok(())
    }

    /// Adds the tables' rows to the comparison, and returns their number by table id.
    fn read_tables(
        &mut self,
        output: &MirroredOutput,
        tables: &[Arc<Table>],
        comparison: &mut Comparison,
    ) -> Result<HashMap<u64, u64>> {
        let ids = tables.iter().map(|table| table.id).collect();
        let mut source = self.endpoints.database.narrowed_to(ids).scan();
        let mut batch = Batch::default();
        // The scan has no checkpoint, so its tables lack the former names of excluded columns.
        let mut shapes = HashMap::<u64, (Arc<Table>, u64)>::new();
        source.lease(self.stop)?;
        source.open(Resume::Untracked)?;
        loop {
            batch.clear();
            let flow = source.read(&mut batch)?;
            if let Some(progress) = &batch.progress {
                (self.on_progress)(progress);
            }
            for entry in &mut batch.entries {
                match entry {
                    Entry::Record(Record::Change(Change { table, .. })) => {
                        let add_names = || {
                            (
                                output
                                    .config
                                    .withheld
                                    .with_former_names(Table::clone(table))
                                    .into(),
                                0,
                            )
                        };
                        let (shape, rows) = shapes.entry(table.id).or_insert_with(add_names);
                        *table = shape.clone();
                        *rows += 1;
                    }
                    Entry::Record(_) => {}
                    Entry::Commit(position) => position.clone().confirm(),
                }
            }
            comparison.add_rows(&batch)?;
            if flow == Flow::Finished {
                source.close();
                return Ok(shapes.into_iter().map(|(id, (_, rows))| (id, rows)).collect());
            }
        }
    }
}

/// Waits until the pipeline has delivered everything so far, with the backfills and repairs
/// that follow from it; or until it turns out not to be running.
pub(crate) fn wait_until_caught_up(
    pipeline: &Pipeline,
    source: usize,
    database: &dyn Database,
    stop: &Stop,
) -> Result<()> {
    let is_reached = database.catch_up_target(stop)?;
    let mut polls_without_lease = 0;
    let mut repairs = HashMap::new();
    for poll in 0_u64.. {
        if let Some(stored) = checkpoint::read(pipeline, source, stop)?
            && is_reached(&stored.position)
            && !stored.state.has_requests()
        {
            let mut is_settled = true;
            for table in stored.state.summaries()? {
                let earlier = repairs.entry(table.name.clone()).or_insert(table.repairs);
                is_settled &= table.has_settled_since(*earlier);
            }
            if is_settled {
                break;
            }
        }
        let is_running = database.status(None, stop)?.is_running;
        polls_without_lease = if is_running { 0 } else { polls_without_lease + 1 };
        if polls_without_lease > MAX_POLLS_WITHOUT_LEASE {
            tracing::warn!(
                "the pipeline is not running, so changes since it stopped show as differences"
            );
            break;
        }
        if poll == SILENT_POLLS {
            tracing::info!("waiting for the pipeline to catch up");
        }
        stop.sleep(POLL_INTERVAL)?;
    }
    Ok(())
}

fn why_incomparable(output: &MirroredOutput, table: &Arc<Table>) -> Option<&'static str> {
    if table.old_row == OldRow::Never {
        Some("only its inserts are captured")
    } else if let Some(reason) = output.config.why_incomplete(table) {
        Some(reason)
    } else if output.topics_of(table).is_empty() {
        Some("the script skips it")
    } else if !output.has_keys(table) && (output.is_scripted() || !table.key.is_empty()) {
        Some("its records have neither keys nor old rows")
    } else {
        None
    }
}

fn describe(
    difference: &Difference,
    topic: &str,
    key: &[u8],
    names: &HashMap<u64, String>,
) -> String {
    let key = String::from_utf8_lossy(key).replace(char::is_control, "\u{FFFD}");
    match difference {
        Difference::Extra => format!("extra      {topic} {key}\n"),
        Difference::Missing => format!("missing    {topic} {key}\n"),
        Difference::Different(columns) => {
            let names = columns.iter().filter_map(|digest| names.get(digest));
            let names = BTreeSet::from_iter(names.map(|name| name.escape_debug().to_string()));
            format!("different  {topic} {key}  in {}\n", Vec::from_iter(names).join(", "))
        }
    }
}
