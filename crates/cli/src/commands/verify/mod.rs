//! `waybill verify`
//!
//! Writes go on meanwhile, so there is no one moment at which tables and topics can be read. But the
//! tables are read between two moments of the topics: their ends beforehand, and their ends once the
//! pipeline has caught up afterwards. A row is right if its key had that value at any time in between.

mod row;
mod tally;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use waybill_core::{
    Batch, Change, Diagnostic, Encoder, Entry, Error, Flow, MessageBuffer, OldRow, Record, Result,
    Resume, Stop, Table,
};
use waybill_format::avro::AvroToJson;
use waybill_format::{EncodingConfig, RecordEncoder};
use waybill_kafka::Tail;
use waybill_schema_registry::InMemoryRegistry;

use self::row::Rows;
use self::tally::{Seen, Tally};
use super::{FileArguments, stored};
use crate::config::Pipeline;
use crate::inspection::inspect;
use crate::report::{self, Failure};
use crate::terminal::print;
use crate::terminal::{self, ProgressDisplay};
use waybill_database::Database;

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
}

pub fn verify(arguments: &Arguments) -> Result<(), Failure> {
    let (mut pipeline, stop) = (arguments.file.load_for_admin()?, Stop::default());
    let (index, database, _) = stored::ends(&pipeline)?;
    let inspection = inspect(&mut pipeline, &stop)?;
    let config = layout_of(&pipeline).map_err(report::mistake)?;
    report::show(&inspection.diagnostics)?;
    let (tables, topics) = comparable(&config, inspection.tables)?;
    let client = pipeline.kafka.as_ref().map(|kafka| kafka.client.clone()).unwrap_or_default();
    let mut tail = Tail { client, topics, from_beginning: true, until_caught_up: true };

    let (earlier_ends, mut tally) = (tail.ends()?, Tally::default());
    let rows = read_tables(&database, &config, &tables, &mut tally, &stop)?;
    catch_up(&pipeline, index, &database, &stop)?;
    tail.topics = Vec::from_iter(HashSet::<String>::from_iter(
        tail.ends()?.into_keys().map(|(topic, _)| topic),
    ));
    let mut reader = Rows {
        format: config.format,
        avro_to_json: AvroToJson::new(config.registration.registry.clone()),
    };
    if !tail.topics.is_empty() {
        tail.run(&stop, |record| {
            let Some(record) = record else { return Ok(()) };
            let is_earlier = earlier_ends
                .get(&(record.topic.into(), record.partition))
                .is_some_and(|&end| record.offset < end);
            let row = reader.read(record.topic, [record.key, record.value], &record.headers)?;
            row.map_or(Ok(()), |row| {
                tally.add(if is_earlier { Seen::Earlier } else { Seen::Meanwhile }, &row)
            })
        })?;
    }

    let names = HashMap::from_iter(
        tables
            .iter()
            .flat_map(|table| &table.columns)
            .flat_map(|column| row::names_of(&column.name)),
    );
    let (mut count, mut shared) = (0, 0);
    tally.compare(&mut |difference| {
        if difference.is_shared {
            shared += 1;
            return Ok(());
        }
        count += 1;
        print(difference.describe(&names).as_bytes())
    })?;
    if shared > 0 {
        tracing::warn!("{shared} key(s) are not compared: each is that of several rows");
    }
    if count > 0 {
        return Err(Error::stop(format!("{count} key(s) differ between {rows} rows and their topics")).fix("`waybill snapshot FILE TABLE` sends missing and different rows again; an extra key needs a tombstone from any producer").into());
    }
    terminal::say(&format!("ok: {rows} rows of {} table(s) match their topics", tables.len()));
    Ok(())
}

/// That of the first Kafka sink that takes the rows as they are.
fn layout_of(pipeline: &Pipeline) -> Result<EncodingConfig, Diagnostic> {
    let plain = pipeline
        .outputs
        .iter()
        .map(|output| &output.encoder)
        .filter(|it| it.takes_rows && it.is_for_kafka && it.script.is_none());
    let mut states = plain.filter(|it| !it.config.format.is_audit());
    states.next().map(|it| it.config.clone()).ok_or_else(|| {
        Diagnostic::error(
            "topics cannot be compared with tables through a script, a function or an audit format",
        )
    })
}

/// The tables whose topics tell their rows by key, and those topics.
fn comparable(
    config: &EncodingConfig,
    mut tables: Vec<Arc<Table>>,
) -> Result<(Vec<Arc<Table>>, Vec<String>)> {
    let topic_of = |table: &Arc<Table>| config.topics(std::slice::from_ref(table)).concat();
    let mut users = HashMap::<_, usize>::new();
    tables.iter().for_each(|table| *users.entry(topic_of(table)).or_default() += 1);
    tables.retain(|table| {
        let reason = if !config.gives_keys(table) {
            "it has no key"
        } else if table.old_row == OldRow::Never {
            "only its inserts are captured"
        } else if users[&topic_of(table)] > 1 {
            "it shares its topic"
        } else {
            return true;
        };
        tracing::warn!("`{table}` is not compared: {reason}");
        false
    });
    let topics = config.topics(&tables);
    if tables.is_empty() {
        Err(Error::stop("no table can be compared"))
    } else {
        Ok((tables, topics))
    }
}

/// Writes each row as the pipeline would, and returns how many there are.
fn read_tables(
    database: &Arc<dyn Database>,
    config: &EncodingConfig,
    tables: &[Arc<Table>],
    tally: &mut Tally,
    stop: &Stop,
) -> Result<u64> {
    let (mut config, registry) = (config.clone(), Arc::new(InMemoryRegistry::default()));
    config.registration.registry = Some(registry.clone());
    let mut reader = Rows { format: config.format, avro_to_json: AvroToJson::new(Some(registry)) };
    let withheld = config.withheld.clone();
    let mut encoder = RecordEncoder::new(config, tables);
    let mut source = database.narrowed_to(tables.iter().map(|table| table.id).collect()).scan();
    let (mut batch, mut display) = (Batch::default(), ProgressDisplay::default());
    // The scan has no checkpoint, so it does not know the former names of withheld columns.
    let mut shapes = HashMap::<u64, Arc<Table>>::new();
    let mut count = 0;
    source.lease(stop)?;
    source.open(Resume::Untracked)?;
    loop {
        batch.clear();
        let (flow, mut buffer) = (source.read(&mut batch)?, MessageBuffer::default());
        batch.progress.iter().for_each(|progress| display.show(progress));
        for entry in &mut batch.entries {
            match entry {
                Entry::Record(record) => {
                    if let Record::Change(Change { table, .. }) = record {
                        let with_names = || withheld.with_former_names(Table::clone(table)).into();
                        *table = shapes.entry(table.id).or_insert_with(with_names).clone();
                    }
                    encoder
                        .encode(record, &batch.values, 0, &mut buffer)
                        .map_err(|error| error.context(record))?;
                }
                Entry::Commit(position) => position.clone().confirm(),
            }
        }
        for message in buffer.messages() {
            count += 1;
            let row = reader.read(
                message.topic,
                [message.key, message.value],
                &Vec::from_iter(message.headers()),
            )?;
            row.map_or(Ok(()), |row| tally.add(Seen::InTable, &row))?;
        }
        if flow == Flow::Finished {
            source.close();
            return Ok(count);
        }
    }
}

fn catch_up(
    pipeline: &Pipeline,
    index: usize,
    database: &Arc<dyn Database>,
    stop: &Stop,
) -> Result<()> {
    let is_reached = database.catch_up_target(stop)?;
    // It gives up its lease for a moment whenever it recovers.
    let mut absences = 0;
    for round in 0_u64.. {
        if stored::position(pipeline, index, stop)?
            .is_some_and(|(_, position)| is_reached(&position))
        {
            break;
        }
        absences = if database.status(None, stop)?.is_running { 0 } else { absences + 1 };
        if absences > 10 {
            tracing::warn!(
                "the pipeline is not running, so changes since it stopped show as differences"
            );
            break;
        } else if round == 10 {
            tracing::info!("waiting for the pipeline to catch up");
        }
        stop.sleep(POLL)?;
    }
    Ok(())
}
