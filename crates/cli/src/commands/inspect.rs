//! `waybill inspect`

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use waybill_core::{Diagnostic, Error, Result, Values};
use waybill_format::json::JsonBuffer;
use waybill_format::plain;
use waybill_mainframe::{
    CodePage, Copybook, Encoding, Frame, Framing, Layout, RawRecord, Sample, Splitter,
};

use crate::report::{self, Failure};
use crate::terminal::print;

/// How much of the data file is read, besides room for two records.
const SAMPLE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The COBOL copybook
    copybook: PathBuf,
    /// The data file, whose framing is guessed
    data: Option<PathBuf>,
    /// The code page of the text [default: 1047, or 819 for a file in ASCII]
    #[arg(long)]
    ccsid: Option<i64>,
    /// The length of a record [default: the layout's largest size]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(1..=16 << 20))]
    record_length: Option<u32>,
    /// Skip this many bytes at the start of the file
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    header_bytes: u32,
    /// How many records to show
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    records: usize,
}

pub fn inspect(arguments: &Arguments) -> Result<(), Failure> {
    let mut diagnostics = Vec::new();
    let copybook = waybill_config::read_copybook(&arguments.copybook, &mut diagnostics)
        .map_err(report::mistake)?;
    let copybook = report::show(&diagnostics).ok().and(copybook).ok_or(Failure::Mistakes)?;
    let unknown = || {
        report::mistake(Diagnostic::error("this code page is not known").fix(CodePage::choices()))
    };
    let code_page =
        arguments.ccsid.map(|ccsid| CodePage::of(ccsid).ok_or_else(unknown)).transpose()?;
    let mut text = describe(&copybook).into_bytes();
    if let Some(path) = &arguments.data {
        show_records(arguments, path, &Layout::lenient(copybook), code_page, &mut text)?;
    }
    Ok(print(&text)?)
}

/// A line for each item.
fn describe(copybook: &Copybook) -> String {
    let items = &copybook.items;
    let name_of = |item: usize| items[item].name.as_deref().unwrap_or("FILLER");
    let label = |index: usize| {
        let depth = std::iter::successors(items[index].parent, |&it| items[it].parent).count();
        format!("{}{:02} {}", "  ".repeat(depth - 1), items[index].level, name_of(index))
    };
    let width = (1..items.len()).map(|index| label(index).len()).max().unwrap_or_default();
    let mut text = "offset  size  item\n".to_owned();
    for (index, item) in items.iter().enumerate().skip(1) {
        let occurs = item.occurs.map(|occurs| match occurs.depending_on {
            Some(count) => {
                format!("OCCURS {} TO {} DEPENDING ON {}", occurs.min, occurs.max, name_of(count))
            }
            None => format!("OCCURS {}", occurs.max),
        });
        let notes =
            [Some(&*item.clauses), occurs.as_deref(), item.redefines.then_some("REDEFINES")];
        let notes =
            Vec::from_iter(notes.into_iter().flatten().filter(|it| !it.is_empty())).join(" ");
        let (offset, size) = (copybook.offset_of(index), copybook.size_of(index));
        text += format!("{offset:6} {size:5}  {:width$}  {notes}", label(index)).trim_end();
        text.push('\n');
    }
    text += &format!("\nA record has at most {} bytes.\n", copybook.size());
    for names in copybook.open_choices() {
        text += &format!("`redefines` must choose among {}.\n", names.join(", "));
    }
    text
}

fn show_records(
    arguments: &Arguments,
    path: &Path,
    layout: &Layout,
    code_page: Option<CodePage>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let length = arguments.record_length.map_or(layout.copybook.size(), |it| it as usize);
    let (bytes, size) = read_start(path, arguments.header_bytes.into(), SAMPLE_BYTES + 2 * length)
        .map_err(|error| Error::stop(format!("{} cannot be read: {error}", path.display())))?;
    let sample = Sample { bytes: &bytes, size: Some(size), spare_records: 0 };
    let code_page = code_page.or(sample.ascii_code_page()).unwrap_or_default();
    let encoding = Encoding { code_page, ..Encoding::default() };
    let mut splitter = Splitter { framing: Framing::Fixed, length, layout: Some(layout), encoding };
    splitter.framing = splitter.guess_framing(sample).unwrap_or(Framing::Fixed);
    let settings = splitter.framing.settings();
    out.raw(&format!(
        "The file has {size} bytes, and is read with `{settings}, ccsid: {}`.\n",
        code_page.ccsid()
    ));
    let rest = size % length as u64;
    if splitter.framing == Framing::Fixed && rest > 0 {
        out.raw(&format!(
            "That is {rest} more than {} records of {length}, so a length is wrong.\n",
            size / length as u64
        ));
    }
    let (mut rest, mut left, mut number) = (&bytes[..], 0, 0);
    while number < arguments.records {
        match splitter.next(rest, left, size == bytes.len() as u64) {
            Frame::Record { data, length, block_left, .. } => {
                number += 1;
                let misfit = splitter.misfit(&data).map(|why| format!(", which {why}"));
                out.raw(&format!("\nrecord {number}{}\n", misfit.unwrap_or_default()));
                write_record(layout, &RawRecord::new(&layout.copybook, data, encoding), out);
                (rest, left) = (&rest[length..], block_left);
            }
            Frame::Blank(length) | Frame::Nothing(length) => rest = &rest[length..],
            Frame::Needs(_) | Frame::Broken(_) => break,
        }
    }
    Ok(())
}

/// Up to `length` bytes after the first `skip`, and the size of the file without those.
fn read_start(path: &Path, skip: u64, length: usize) -> std::io::Result<(Vec<u8>, u64)> {
    let size = std::fs::metadata(path)?.len().saturating_sub(skip);
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(skip))?;
    file.take(length as u64).read_to_end(&mut bytes)?;
    Ok((bytes, size))
}

/// Writes the record as JSON, once for each 01 level. An invalid value is shown as its bytes.
fn write_record(layout: &Layout, record: &RawRecord<'_>, out: &mut Vec<u8>) {
    for (index, record_type) in layout.types.iter().enumerate() {
        if let Some(name) = record_type.name.as_ref().filter(|_| layout.types.len() > 1) {
            out.raw(&format!("as {name}: "));
        }
        let mut values = Values::default();
        match layout.push_row(record, index, &mut values, &mut Vec::new()) {
            Ok(row) => out.separated(
                *b"{}",
                layout.columns(index).iter().enumerate(),
                |out, (index, column)| {
                    out.string(&column.name);
                    out.push(b':');
                    plain::write_value(out, &column.ty, values.row(row).get(index));
                },
            ),
            Err(invalid) => out.raw(&invalid.to_string()),
        }
        out.push(b'\n');
    }
}
