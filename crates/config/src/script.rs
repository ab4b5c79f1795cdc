//! Scripts, and the files that they name.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use waybill_core::text_file::{self, DESCRIPTION_MIB, NonUtf8};
use waybill_core::{Diagnostic, SourceFile, Span};
use waybill_mainframe::Copybook;
use waybill_script::{FileReader, LoadContext, Script};

use crate::context::Overrides;
use crate::key::ValueType;
use crate::reader::Reader;
use crate::types::FilePath;
use crate::yaml::Node;

/// What EBCDIC's line end becomes in a transfer.
const NEXT_LINE: char = '\u{85}';
/// The length of a line in a data set of source text, which has no line ends.
const CARD_COLUMNS: usize = 80;

/// The script that a source feeds.
#[derive(Clone, Copy)]
pub enum DownstreamScript<'a> {
    None,
    Script(&'a Script),
    /// The script has a mistake, which has been reported.
    Invalid,
}

pub fn read(reader: &mut Reader<'_>, node: &Node, overrides: &Overrides) -> Option<Script> {
    let path = FilePath.read(reader, node)?;
    load(reader, &path.value, Some(&path.span), overrides)
}

pub fn load(
    reader: &mut Reader<'_>,
    path: &Path,
    named_at: Option<&Span>,
    overrides: &Overrides,
) -> Option<Script> {
    let file = reader.note(
        read_source_file(path)
            .map_err(|diagnostic| Diagnostic { span: named_at.cloned(), ..diagnostic }),
    )?;
    Script::load(
        &file,
        &LoadContext { parameters: &overrides.variables, files: &Disk },
        reader.diagnostics,
    )
}

/// Reads a script, or a file that describes data, such as a copybook.
pub fn read_source_file(path: &Path) -> Result<Arc<SourceFile>, Diagnostic> {
    let tidy: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    let file = text_file::read(&tidy, NonUtf8::Latin1, DESCRIPTION_MIB)?;
    let SourceFile { path, text } = &*file;
    // EBCDIC's space is ASCII's `@`, and its letters lie above ASCII.
    let ebcdic = text.chars().filter(|c| *c == '@' || !c.is_ascii()).count();
    if !text.contains(' ') && text.contains('@') && ebcdic * 2 > text.chars().count() {
        return Err(Diagnostic::error(format!("{path} is still in EBCDIC"))
            .fix("transfer it as text, or convert it with `iconv -f IBM1047 -t UTF-8`"));
    } else if text.trim_end().contains(['\n', '\r']) {
        return Ok(file);
    }
    let characters = Vec::from_iter(text.trim_end_matches(['\n', '\r']).chars());
    let text = if text.contains(NEXT_LINE) {
        text.replace(NEXT_LINE, "\n")
    } else if characters.len() > CARD_COLUMNS
        && characters.len().is_multiple_of(CARD_COLUMNS)
        && text.starts_with([' ', '0', '/'])
    {
        characters.chunks(CARD_COLUMNS).flat_map(|card| card.iter().chain(&['\n'])).collect()
    } else {
        return Ok(file);
    };
    Ok(Arc::new(SourceFile { path: path.clone(), text }))
}

/// Reads a copybook, and those that it copies from its folder.
pub fn read_copybook(
    path: &Path,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Option<Copybook>, Diagnostic> {
    let library = |member: &str, beside: &str| Disk.read_member("", member, beside);
    Ok(Copybook::parse(&read_source_file(path)?, &library, diagnostics))
}

struct Disk;

impl FileReader for Disk {
    fn read(&self, path: &str, beside: &str) -> Result<Arc<SourceFile>, Diagnostic> {
        read_source_file(&Path::new(beside).with_file_name("").join(path))
    }

    fn read_member(
        &self,
        folder: &str,
        member: &str,
        beside: &str,
    ) -> Result<Arc<SourceFile>, Diagnostic> {
        let folder = Path::new(".").join(beside).with_file_name("").join(folder);
        let paths =
            std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut found = paths.filter(|path| {
            [path.file_stem(), path.file_name()]
                .iter()
                .flatten()
                .any(|it| it.eq_ignore_ascii_case(member))
        });
        match (found.next(), found.next()) {
            (Some(path), None) => read_source_file(&path),
            (found, _) => {
                let count = if found.is_some() { "several files" } else { "no file" };
                Err(Diagnostic::error(format!(
                    "{} has {count} named `{member}`, with any extension",
                    folder
                        .strip_prefix(".")
                        .ok()
                        .filter(|it| *it != Path::new(""))
                        .unwrap_or(Path::new("."))
                        .display()
                )))
            }
        }
    }
}
