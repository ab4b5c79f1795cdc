//! Checking a record file against its settings, before anything is sent.

use std::collections::VecDeque;

use waybill_core::{Error, Result, Stop, Unit};
use waybill_mainframe::{CodePage, Frame, Framing, Objection, Sample, Splitter};

use crate::checkpoint::FilePosition;
use crate::input::Input;
use crate::window::Window;
use crate::{RecordFile, Settings};

/// The framing and the code page are judged by this many bytes.
pub const SAMPLE_BYTES: u64 = 128 << 10;

/// What is done about records whose length does not fit the layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Misfits {
    Refused,
    /// They are refused if no record fits.
    SomeAllowed,
    Ignored,
}

pub struct Survey {
    pub framing: Framing,
    /// The offset at which the trailer begins, or else `u64::MAX`.
    pub end: u64,
}

impl Settings {
    pub(crate) fn splitter(&self, file: RecordFile) -> Splitter<'_> {
        let RecordFile { framing, length, .. } = file;
        Splitter { framing, length, layout: self.layout.copybook(), encoding: self.encoding }
    }
}

pub fn of(
    input: &Input,
    settings: &Settings,
    file: RecordFile,
    misfits: Misfits,
    stop: &Stop,
) -> Result<Survey> {
    let RecordFile { header, trailer, .. } = file;
    let (name, size) = (&input.name, input.size()?);
    if !settings.follow && size < header.bytes + trailer.bytes {
        return Err(Error::stop(format!(
            "{name} has {size} bytes, fewer than its header and trailer"
        ))
        .fix("check `header_bytes` and `trailer_bytes`, and that the whole file has arrived"));
    }
    let start = FilePosition { offset: header.bytes, count: 0 };
    let end = (size - trailer.bytes).max(start.offset);
    let mut first = Window::default();
    first.seek(start, end.min(start.offset + SAMPLE_BYTES));
    while input.fill_other(&mut first)? {}
    let sample = Sample {
        bytes: first.unread(),
        size: (!settings.follow).then_some(end - start.offset),
        spare_records: header.records + trailer.records,
    };
    if let Some(page) = sample.ascii_code_page().filter(|_| !file.is_ccsid_stated) {
        return Err(Error::stop(format!(
            "{name} looks like ASCII text, and would be read as EBCDIC"
        ))
        .fix(format!("set `ccsid: {}`; or, if it is EBCDIC, `ccsid: 1047`", page.ccsid())));
    }
    let mut splitter = settings.splitter(file);
    match splitter.objection(sample, file.is_framing_stated) {
        Some(Objection::Is(framing)) => splitter.framing = framing,
        Some(Objection::MayBe(framing)) => {
            let marks = match framing {
                Framing::Lines => "line ends",
                Framing::Layout => "records of several lengths",
                _ => "descriptor words",
            };
            return Err(Error::stop(format!(
                "{name} seems to have {marks}, and would be read as fixed records"
            ))
            .fix(format!("set `{}`; or, if it has not, `framing: fixed`", framing.settings())));
        }
        None => {}
    }
    if splitter.framing == Framing::Lines && settings.encoding.code_page == CodePage::UTF_16 {
        return Err(Error::stop(format!("{name} has lines, which cannot be read in UTF-16"))
            .fix("convert it to UTF-8 or another code page, and set `ccsid`"));
    }
    let mut survey =
        Survey { framing: splitter.framing, end: if trailer.bytes > 0 { end } else { u64::MAX } };
    if misfits != Misfits::Ignored || trailer.records > 0 {
        let walk = Walk { input, splitter, file, sample, misfits };
        survey.end = walk.run(start, end, stop)?.unwrap_or(survey.end);
    }
    Ok(survey)
}

/// A pass over every record's frame.
struct Walk<'a> {
    input: &'a Input,
    splitter: Splitter<'a>,
    file: RecordFile,
    sample: Sample<'a>,
    misfits: Misfits,
}

impl Walk<'_> {
    /// Returns the offset of the first trailer record, if there are any.
    fn run(&self, start: FilePosition, end: u64, stop: &Stop) -> Result<Option<u64>> {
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
                Frame::Broken(why) => {
                    return Err(self.refusal(at, &format!("cannot be found: {why}")));
                }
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
                        return Err(self.refusal(at, &why));
                    }
                    Some((at, Some(why))) => _ = first_misfit.get_or_insert((at, why)),
                    _ => has_fit = true,
                }
            }
        }
        match first_misfit {
            Some((at, why)) if !has_fit && self.misfits != Misfits::Ignored => {
                Err(self.refusal(at, &why))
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

    fn refusal(&self, at: FilePosition, why: &str) -> Error {
        let usual = match self.splitter.framing {
            _ if at.count == 0 && why.starts_with("has") => {
                "check that the copybook is this file's; for a header set `header_records: 1`, \
                 and for bytes that the copybook leaves out, `record_length`"
            }
            _ if why.starts_with("has") => {
                "for a trailer set `trailer_records: 1`; for bytes that the copybook leaves \
                 out, `record_length`; or set `on_bad_record: dead-letter`"
            }
            Framing::Rdw(_) | Framing::Blocked(_) => {
                "check `framing`, and that the transfer was binary and kept the descriptor words"
            }
            _ => "check the copybook and `framing` with `waybill inspect`",
        };
        Error::stop(format!("{} {why}", self.input.location(Unit::Record, at)))
            .fix(self.other_framing().unwrap_or(usual.into()))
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
