//! Record files. Each record is an insert, and a transaction of its own.

use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{Batch, Error, Op, Record, RecordLocation, Result, Unit};
use waybill_decode::{Tables, autocommit_transaction};
use waybill_mainframe::{Frame, Framing};

use crate::checkpoint::FileCheckpoint;
use crate::input::Input;

/// The state of decoding a record file.
pub struct Records {
    pub framing: Framing,
    /// The number of bytes left in the current block, if the framing has blocks.
    pub block_left: u64,
    /// The file ended in the middle of a record, which became a bad record.
    pub is_cut: bool,
}

impl Records {
    /// Decodes the buffered records until the batch is full. With `is_final`, no more bytes will
    /// come.
    pub fn decode(
        &mut self,
        input: &mut Input,
        tables: &mut Tables,
        is_final: bool,
        batch: &mut Batch,
    ) -> Result<()> {
        let time = now_micros();
        while !batch.is_full() {
            let bytes = input.window.unread();
            let location = input.location(Unit::Record, input.window.at);
            if self.is_cut && !bytes.is_empty() {
                return Err(Error::stop(format!(
                    "{} ended within record {}, which was skipped, and has grown since",
                    location.name,
                    location.number - 1
                ))
                .fix(
                    "put the rest, from that record on, in a new file for a new pipeline; for a \
                     file that grows, set `follow: true`",
                ));
            }
            let (length, record) = match self.framing.next(bytes, self.block_left) {
                Frame::Record { skip, length, is_spanned, block_left }
                    if skip + length <= bytes.len() =>
                {
                    self.block_left = block_left;
                    let data = &bytes[skip..skip + length];
                    let location =
                        RecordLocation { offset: location.offset + skip as u64, ..location };
                    let images = if is_spanned {
                        Err(Error::bad_record("it is part of a spanned record")
                            .fix("copy the data set to one with RECFM=VB"))
                    } else {
                        tables.of_record(data, location.offset, &mut batch.values)
                    };

                    let record = match images {
                        Ok(images) => images.into_change(
                            Op::Insert,
                            autocommit_transaction(&location, time).into(),
                            1,
                            location,
                        ),
                        Err(error) => Record::bad(location, error, data, None),
                    };
                    (skip + length, record)
                }
                Frame::Broken(why) => {
                    return Err(Error::stop(format!("{location} cannot be found: {why}")).fix(
                        "check `framing`, and that the transfer was binary and kept the \
                         descriptor words",
                    ));
                }
                _ if !is_final || (bytes.is_empty() && self.block_left == 0) => return Ok(()),
                frame => {
                    let needed = match frame {
                        Frame::Record { skip, length, .. } => skip + length,
                        _ => bytes.len() + 1,
                    };
                    let message = format!(
                        "it is short: the file ends after {} of at least {needed} bytes",
                        bytes.len()
                    );
                    let error = Error::bad_record(message)
                        .fix("check the record length, and that the whole file has arrived");
                    self.block_left = 0;
                    self.is_cut = true;
                    (bytes.len(), Record::bad(location, error, bytes, None))
                }
            };
            batch.push(record);
            input.consume(length);
            batch.commit(Arc::new(FileCheckpoint {
                block_left: self.block_left,
                is_cut: self.is_cut,
                ..input.checkpoint()
            }));
        }
        Ok(())
    }
}
