//! Checking a record file against its settings, before anything is sent.

use waybill_core::{Error, Result, Stop};
use waybill_mainframe::{CodePage, Framing, Objection, Sample, Splitter};

use crate::checkpoint::FilePosition;
use crate::input::Input;
use crate::walk::Walk;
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
