//! Scripts, and the files that they name.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use waybill_core::text_file::{self, DESCRIPTION_MIB, NonUtf8};
use waybill_core::{Diagnostic, SourceFile, Span};
use waybill_script::{FileReader, LoadContext, Script};

use crate::context::Overrides;
use crate::key::ValueType;
use crate::reader::Reader;
use crate::types::FilePath;
use crate::yaml::Node;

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
    text_file::read(&tidy, NonUtf8::Latin1, DESCRIPTION_MIB)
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
        let folder = Path::new(beside).with_file_name("").join(folder);
        let paths =
            std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut found = paths
            .filter(|path| path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(member)));
        match (found.next(), found.next()) {
            (Some(path), None) => read_source_file(&path),
            (found, _) => {
                let count = if found.is_some() { "several files" } else { "no file" };
                Err(Diagnostic::error(format!(
                    "{} has {count} named `{member}`, with any extension",
                    folder.display()
                )))
            }
        }
    }
}
