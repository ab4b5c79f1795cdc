//! Record files. Each record is an insert, and a transaction of its own.

use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{Batch, Error, Op, Record, RecordLocation, Result, Stop, Unit};
use waybill_decode::{Tables, autocommit_transaction};
use waybill_mainframe::{Frame, Framing};

use crate::checkpoint::FileCheckpoint;
use crate::input::Input;
use crate::survey::{self, Misfits, SAMPLE_BYTES};
use crate::{RecordFile, Settings};

/// The state of decoding a record file.
pub struct Records {
    settings: Settings,
    file: RecordFile,
    /// The framing that is read, which the file may have corrected.
    framing: Framing,
    /// The offset at which the trailer begins.
    end: u64,
    /// The file's size when its framing was judged.
    surveyed: u64,
    /// The number of bytes left in the current block, if the framing has blocks.
    block_left: u64,
    /// The file ended in the middle of a record, or before a line's end.
    is_cut: bool,
}

impl Records {
    pub fn open(
        input: &mut Input,
        settings: &Settings,
        file: RecordFile,
        checkpoint: &FileCheckpoint,
        stop: &Stop,
    ) -> Result<Self> {
        let framing = match file.framing {
            Framing::Fixed if checkpoint.is_framing_corrected && !file.is_framing_stated => {
                Framing::Lines
            }
            Framing::Rdw(format) if checkpoint.is_framing_corrected => Framing::Blocked(format),
            framing => framing,
        };
        let FileCheckpoint { block_left, is_cut, .. } = *checkpoint;
        let mut records = Self {
            settings: settings.clone(),
            file,
            framing,
            end: u64::MAX,
            surveyed: 0,
            block_left,
            is_cut,
        };
        records.survey(input, stop)?;
        if records.end < u64::MAX {
            input.end_at(records.end);
        }
        Ok(records)
    }

    fn survey(&mut self, input: &Input, stop: &Stop) -> Result<()> {
        self.surveyed = input.size()?;
        let file = RecordFile { framing: self.framing, ..self.file };
        let found = survey::of(input, &self.settings, file, Misfits::Ignored, stop)?;
        if found.framing != self.framing {
            let settings = found.framing.settings();
            if input.window.at.count > 0 {
                return Err(Error::stop(format!(
                    "{} needs `{settings}`, and its first records were read without that",
                    input.name
                ))
                .fix("set it; if those records came out wrong, run `waybill reset` too"));
            }
            tracing::info!("{} is read with `{settings}`, as its contents require", input.name);
        }
        (self.framing, self.end) = (found.framing, found.end);
        Ok(())
    }

    /// Decodes the buffered records until the batch is full. With `is_final`, no more bytes will
    /// come.
    pub fn decode(
        &mut self,
        input: &mut Input,
        tables: &mut Tables,
        is_final: bool,
        batch: &mut Batch,
        stop: &Stop,
    ) -> Result<()> {
        let header = self.file.header;
        if self.surveyed < header.bytes + SAMPLE_BYTES && input.window.read_to() > self.surveyed {
            self.survey(input, stop)?;
        }
        let in_header = header.bytes.saturating_sub(input.window.at.offset);
        input.skip(in_header.min(input.window.unread().len() as u64) as usize);
        let splitter = self.settings.splitter(RecordFile { framing: self.framing, ..self.file });
        let time = now_micros();
        while !batch.is_full() && (header.bytes..self.end).contains(&input.window.at.offset) {
            let bytes = input.window.unread();
            let location = input.location(Unit::Record, input.window.at);
            let frame = splitter.next(bytes, self.block_left, is_final);
            if self.is_cut && !bytes.is_empty() {
                let Frame::Blank(length) = frame else {
                    let (name, number) = (&location.name, location.number - 1);
                    let message =
                        format!("{name} ended within record {number}, and has grown since");
                    return Err(Error::stop(message).fix(
                        "put the rest, from that record on, in a new file for a new pipeline; for a \
                         file that grows, set `follow: true`",
                    ));
                };
                self.is_cut = false;
                input.skip(length);
                continue;
            }
            let (data, skip, length) = match frame {
                Frame::Blank(length) => {
                    input.consume(length);
                    continue;
                }
                Frame::Record { data, skip, length, block_left } => {
                    self.block_left = block_left;
                    (data, skip, length)
                }
                Frame::Nothing(length) => {
                    input.skip(length);
                    continue;
                }
                Frame::Broken(why) => {
                    return Err(Error::stop(format!("{location} cannot be found: {why}")).fix(
                        "check `framing`, and that the transfer was binary and kept the \
                         descriptor words",
                    ));
                }
                Frame::Needs(_) if !is_final || (bytes.is_empty() && self.block_left == 0) => break,
                Frame::Needs(_) => {
                    return Err(Error::stop(format!("{location} is cut off by the file's end"))
                        .fix("for a file that grows, set `follow: true`"));
                }
            };
            if location.number <= header.records {
                input.consume(length);
                continue;
            }
            let location = RecordLocation { offset: location.offset + skip as u64, ..location };
            let images = match splitter.misfit(&data) {
                Some(why) => Err(Error::bad_record(format!("it {why}"))
                    .fix("check the copybook, `framing` and `record_length`")),
                None => tables.of_record(&data, location.offset, &mut batch.values),
            };
            batch.push(match images {
                Ok(images) => {
                    let transaction = autocommit_transaction(&location, time);
                    images.into_change(Op::Insert, transaction.into(), 1, location)
                }
                Err(error) => Record::bad(location, error, &data, None),
            });
            self.is_cut = self.framing == Framing::Lines
                && !splitter.is_end_of_file(&bytes[length - 1..length]);
            input.consume(length);
            batch.commit(Arc::new(FileCheckpoint {
                block_left: self.block_left,
                is_cut: self.is_cut,
                is_framing_corrected: self.framing != self.file.framing,
                ..input.checkpoint()
            }));
        }
        Ok(())
    }
}
