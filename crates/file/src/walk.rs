//! A pass over the frame of every record of a file, which checks their lengths and finds the trailer.

use std::collections::VecDeque;

use waybill_core::{Error, Result, Stop, Unit};
use waybill_mainframe::{Frame, Framing, Sample, Splitter};

use crate::RecordFile;
use crate::checkpoint::FilePosition;
use crate::input::Input;
use crate::survey::Misfits;
use crate::window::Window;

pub struct Walk<'a> {
    pub input: &'a Input,
    pub splitter: Splitter<'a>,
    pub file: RecordFile,
    pub sample: Sample<'a>,
    pub misfits: Misfits,
}

impl Walk<'_> {
    /// Returns the offset of the first trailer record, if there are any.
    pub fn run(&self, start: FilePosition, end: u64, stop: &Stop) -> Result<Option<u64>> {
        let Self { input, splitter, file: RecordFile { header, trailer, length, .. }, .. } = *self;
        let mut window = Window::default();
        window.seek(start, end);
        // The last records, which may be the trailer, each with what is wrong with its length.
        let mut last = VecDeque::new();
        // Empty lines count toward the trailer, unless they end the file.
        let mut blanks = VecDeque::new();
        let (mut left, mut has_fit, mut first_misfit) = (0, false, None);
        loop {
            let (at, is_final) = (window.at, window.is_done() && self.sample.size.is_some());
            match splitter.next(window.unread(), left, is_final) {
                Frame::Record { data, length, block_left, .. } => {
                    last.extend(blanks.drain(..).map(|at| (at, None)));
                    last.extend((at.count >= header.records).then(|| (at, splitter.misfit(&data))));
                    left = block_left;
                    window.consume(length);
                }
                Frame::Blank(length) => {
                    blanks.extend((at.count >= header.records).then_some(at));
                    blanks.drain(..blanks.len().saturating_sub(trailer.records as usize));
                    window.consume(length);
                }
                Frame::Nothing(length) => window.skip(length),
                Frame::Broken(why) => return Err(self.broken(at, &why)),
                Frame::Needs(_) if !window.is_done() => {
                    stop.check()?;
                    // Fixed records up to the last few are like the first.
                    let count =
                        ((end - at.offset) / length as u64).saturating_sub(trailer.records + 1);
                    if splitter.framing == Framing::Fixed && has_fit && count > 0 {
                        window.seek(
                            FilePosition {
                                offset: at.offset + count * length as u64,
                                count: at.count + count,
                            },
                            end,
                        );
                    }
                    if !input.fill_other(&mut window)? {
                        return Err(input.changed_at(end));
                    }
                }
                Frame::Needs(needed) if is_final && (at.offset < end || left > 0) => {
                    return Err(self.cut_off(at, end - at.offset, needed));
                }
                Frame::Needs(_) => break,
            }
            while last.len() as u64 > trailer.records {
                match last.pop_front() {
                    Some((at, Some(why))) if self.misfits == Misfits::Refused => {
                        return Err(self.misfit(at, &why));
                    }
                    Some((at, Some(why))) => _ = first_misfit.get_or_insert((at, why)),
                    _ => has_fit = true,
                }
            }
        }
        match first_misfit {
            Some((at, why)) if !has_fit && self.misfits != Misfits::Ignored => {
                Err(self.misfit(at, &why))
            }
            _ if self.sample.size.is_some()
                && window.at.count < header.records + trailer.records =>
            {
                Err(Error::stop(format!(
                    "{} has fewer records than its header and trailer",
                    input.name
                ))
                .fix("check that the whole file has arrived"))
            }
            _ => Ok(last.front().map(|(at, _)| at.offset)),
        }
    }

    /// The fix, if the sample has another framing.
    fn other_framing(&self) -> Option<String> {
        let guess =
            self.splitter.guess_framing(self.sample).filter(|it| *it != self.splitter.framing)?;
        Some(format!("the file looks as if it needs `{}`", guess.settings()))
    }

    fn refusal(&self, at: FilePosition, why: &str, usual_fix: &str) -> Error {
        Error::stop(format!("{} {why}", self.input.location(Unit::Record, at)))
            .fix(self.other_framing().unwrap_or(usual_fix.into()))
    }

    fn misfit(&self, at: FilePosition, why: &str) -> Error {
        let fix = if at.count == 0 {
            "check that the copybook is this file's; for a header set `header_records: 1`, and for \
             bytes that the copybook leaves out, `record_length`"
        } else {
            "for a trailer set `trailer_records: 1`; for bytes that the copybook leaves out, \
             `record_length`; or set `on_bad_record: dead-letter`"
        };
        self.refusal(at, why, fix)
    }

    fn broken(&self, at: FilePosition, why: &str) -> Error {
        let fix = match self.splitter.framing {
            Framing::Rdw(_) | Framing::Blocked(_) => {
                "check `framing`, and that the transfer was binary and kept the descriptor words"
            }
            _ => "check the copybook and `framing` with `waybill inspect`",
        };
        self.refusal(at, &format!("cannot be found: {why}"), fix)
    }

    fn cut_off(&self, at: FilePosition, rest: u64, needed: usize) -> Error {
        let (length, size) = (self.splitter.length as u64, self.sample.size.unwrap_or_default());
        let mut causes = Vec::from_iter(self.other_framing());
        let message = if self.splitter.framing == Framing::Fixed {
            let divisors = (length.div_ceil(2)..=length * 2).filter(|it| size % it == 0);
            if let Some(near) =
                divisors.min_by_key(|it| it.abs_diff(length)).filter(|_| causes.is_empty())
            {
                causes.push(format!(
                    "records of {near} bytes would fill it, so check the \
                     copybook and `record_length`"
                ));
            }
            format!(
                "{} has {size} bytes of data, which is {rest} more than {} records of {length}",
                self.input.name, at.count
            )
        } else {
            let location = self.input.location(Unit::Record, at);
            format!("{location} is short: the file ends after {rest} of at least {needed} bytes")
        };
        causes.push(if self.splitter.framing != Framing::Fixed {
            format!("check that the whole file has arrived; `trailer_bytes: {rest}` skips this record")
        } else if at.count == 0 && self.splitter.is_text() {
            "for a line that lacks its trailing spaces, set `framing: lines`".into()
        } else {
            format!("if the file is whole, `header_bytes: {rest}` or `trailer_bytes: {rest}` skips what is no record")
        });
        Error::stop(message).fix(causes.join("; or, "))
    }
}
