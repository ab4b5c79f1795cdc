//! The [`Source`] for a file: it reads from the checkpoint, and then finishes or waits for more.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use waybill_core::calendar::now_micros;
use waybill_core::{
    Batch, Error, Flow, Lease, Message, ReadProgress, Reading, Record, RecordLocation, Result,
    Resume, Source, Stop, Table, Unit,
};
use waybill_decode::{DebeziumDecoder, Tables, is_whole_object, not_text};

use crate::checkpoint::FileCheckpoint;
use crate::input::Input;
use crate::journal::Journal;
use crate::lines::{Line, Lines, MAX_LINE};
use crate::records::Records;
use crate::survey::{self, Misfits};
use crate::{Decode, Settings};

/// How often a followed file is polled at its end.
const FOLLOW_POLL: Duration = Duration::from_millis(20);

/// A source that reads one file.
pub struct FileSource {
    settings: Settings,
    stop: Stop,
    run: Option<Run>,
    /// Where `--until-caught-up` ends. Recovery does not move it.
    finish_at: Option<u64>,
}

/// The state of one run, from `open` to `close`.
struct Run {
    input: Input,
    tables: Tables,
    decoder: Decoder,
    /// The last line was taken before its ending.
    is_cut: bool,
    /// The last read found no new bytes.
    is_at_end: bool,
    /// The end of the file has been reached once, so progress is no longer reported.
    has_caught_up: bool,
}

enum Decoder {
    Messages,
    Journal(Box<Journal>),
    Debezium(DebeziumDecoder),
    Records(Box<Records>),
}

impl FileSource {
    pub fn new(settings: Settings) -> Self {
        Self { settings, stop: Stop::default(), run: None, finish_at: None }
    }

    /// Fails if the file cannot be read, or its records do not fit their layout. Otherwise returns its
    /// tables, if they are known beforehand. With `skips_bad_records`, only some records must fit.
    pub fn preflight(
        settings: &Settings,
        skips_bad_records: bool,
        stop: &Stop,
    ) -> Result<Option<Vec<Arc<Table>>>> {
        let input = Input::open(&settings.path, &FileCheckpoint::default(), false, stop)?;
        let Decode::Records(file) = settings.decode else { return Ok(None) };
        let misfits = if skips_bad_records { Misfits::SomeAllowed } else { Misfits::Refused };
        survey::of(&input, settings, file, misfits, stop)?;
        let mut tables = Tables::new(&input.name, settings.layout.clone(), settings.encoding);
        settings.layout.copybook().map(|_| tables.of_record_types().map(Vec::from)).transpose()
    }
}

impl Source for FileSource {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.stop = stop.clone();
        Ok(Lease::NotOffered)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        let checkpoint = match resume {
            Resume::From(json) => FileCheckpoint::parse(json)?,
            Resume::Fresh | Resume::Untracked => FileCheckpoint::default(),
        };
        let has_lines = !matches!(self.settings.decode, Decode::Records(_));
        let mut input = Input::open(&self.settings.path, &checkpoint, has_lines, &self.stop)?;
        if self.settings.until_caught_up && self.settings.follow {
            let size = input.size()?;
            input.end_at(*self.finish_at.get_or_insert(size));
        }
        match resume {
            Resume::Untracked => {
                tracing::info!("reading {} from its start, as no checkpoint is kept", input.name)
            }
            _ => tracing::info!(
                "reading {} from byte {}",
                input.name,
                checkpoint.end.offset - checkpoint.start.min(checkpoint.end.offset)
            ),
        }
        let name = input.name.clone();
        let tables = || Tables::new(&name, self.settings.layout.clone(), self.settings.encoding);
        let decoder = match self.settings.decode {
            Decode::None => Decoder::Messages,
            Decode::Journal => Decoder::Journal(Journal::new(tables()).into()),
            Decode::Debezium => Decoder::Debezium(DebeziumDecoder::default()),
            Decode::Records(file) => Decoder::Records(
                Records::open(&mut input, &self.settings, file, &checkpoint, &self.stop)?.into(),
            ),
        };
        self.run = Some(Run {
            tables: tables(),
            input,
            decoder,
            is_cut: checkpoint.is_cut && checkpoint.oldest_open.is_none(),
            is_at_end: false,
            has_caught_up: false,
        });
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        let run = self.run.as_mut().ok_or_else(|| Error::retry("the file is not open"))?;
        let is_final = run.is_at_end && !self.settings.follow;
        run.decode(is_final, batch, &self.stop)?;
        let is_drained = run.is_at_end && !batch.is_full();
        if !run.has_caught_up {
            run.has_caught_up = is_drained;
            let name = run.input.name.to_string();
            let done = run.input.window.at.offset;
            let total = run.input.size()?;
            batch.progress = Some(ReadProgress {
                reading: Reading::File,
                name,
                done,
                total,
                finished: is_drained,
            });
        }
        if batch.is_full() {
            return Ok(Flow::Backlog);
        } else if is_drained && (is_final || self.settings.until_caught_up) {
            if is_final && let Decoder::Journal(journal) = &run.decoder {
                journal.check_finished(&run.input)?;
            }
            return Ok(Flow::Finished);
        } else if is_drained && batch.entries.is_empty() {
            self.stop.sleep(FOLLOW_POLL)?;
            run.input.follow_path(&self.stop)?;
        }
        run.is_at_end = !run.input.fill(&self.stop)?;
        Ok(if run.is_at_end { Flow::Live } else { Flow::Backlog })
    }

    fn close(&mut self) {
        self.run = None;
    }
}

impl Run {
    /// Decodes what has been read, until the batch is full. With `is_final`, no more will come.
    fn decode(&mut self, is_final: bool, batch: &mut Batch, stop: &Stop) -> Result<()> {
        let Self { input, tables, decoder, is_cut, is_at_end, .. } = self;
        if let Decoder::Records(records) = decoder {
            return records.decode(input, tables, is_final, batch, stop);
        }
        let is_json = !matches!(decoder, Decoder::Messages);
        let lines = Lines::of(input, input.window.at.offset, is_json)?;
        *is_cut &= input.window.at.offset > lines.offsets.start;
        loop {
            if let Decoder::Journal(journal) = decoder {
                journal.deliver(input, &lines, tables, batch)?;
            }
            let line = lines.next(&input.window);
            let location = input.location(Unit::Line, input.window.at);
            if line.length > MAX_LINE {
                return Err(Error::stop(format!("{location} is longer than the limit of 16 MiB"))
                    .fix("shorten the line; if the file holds records, set `decode: records`"));
            }
            // A writer may omit the last line's ending, but a JSON object shows by itself that it
            // is complete.
            let is_whole = line.has_ending
                || is_final
                || (*is_at_end && is_json && is_whole_object(line.bytes()));
            if batch.is_full() || !is_whole || line.length == 0 {
                return Ok(());
            }

            let Line { length, has_ending, .. } = line;
            let was_cut = std::mem::replace(is_cut, !has_ending);
            if was_cut && line.is_blank() {
                input.skip(length);
                continue;
            }
            let entries_before = batch.entries.len();
            match decoder {
                Decoder::Messages => {
                    if was_cut {
                        return Err(Error::stop(format!(
                            "line {} of {} was delivered when it had no line end, and has grown \
                             since",
                            location.number - 1,
                            location.name
                        ))
                        .fix(
                            "put a line end after what was delivered; for a file that grows, set \
                             `follow: true`",
                        ));
                    }
                    if let Some(record) = message(line, location) {
                        batch.push(record);
                    }
                }
                _ if line.is_blank() => {}
                Decoder::Debezium(envelopes) => {
                    let record =
                        envelopes.decode(None, line.bytes(), location, tables, &mut batch.values);
                    if let Some(record) = record {
                        batch.push(record);
                    }
                }
                Decoder::Journal(journal) => journal.scan(&line, input, tables, batch)?,
                Decoder::Records(_) => {}
            }
            input.consume(length);
            let is_mid_transaction =
                matches!(decoder, Decoder::Journal(journal) if journal.is_delivering());
            if batch.entries.len() > entries_before && !is_mid_transaction {
                let oldest_open = if let Decoder::Journal(journal) = decoder {
                    journal.oldest_open()
                } else {
                    None
                };
                input.release_before(oldest_open.map_or(u64::MAX, |it| it.offset));
                batch.commit(Arc::new(FileCheckpoint {
                    oldest_open,
                    is_cut: !has_ending,
                    ..input.checkpoint()
                }));
            }
        }
    }
}

/// The record for an unparsed line, or `None` if the line is blank.
fn message(line: Line<'_>, location: RecordLocation) -> Option<Record> {
    if line.is_blank() {
        return None;
    }
    Some(match line.text {
        Some(text) => Record::Message(Message {
            value: Some(text.into()),
            time: now_micros(),
            location: Some(location),
            ..Message::default()
        }),
        None => Record::bad(location, not_text(), &[], None),
    })
}
