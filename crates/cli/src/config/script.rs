//! Scripts, and the files that they name.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use waybill_core::text_file::{self, DESCRIPTION_MIB, Otherwise};
use waybill_core::{Diagnostic, SourceFile, Span};
use waybill_script::{Files, Script, Surroundings};

use super::Overrides;
use super::reader::Reader;
use super::yaml::Node;

/// The script that a source feeds.
#[derive(Clone, Copy)]
pub enum DownstreamScript<'a> {
    None,
    Script(&'a Script),
    /// A mistake has been noted.
    Spoiled,
}

pub fn read(reader: &mut Reader<'_>, node: &Node, overrides: &Overrides) -> Option<Script> {
    let path = reader.text(node)?;
    load(reader, &reader.folder.join(&path.value), Some(&path.span), overrides)
}

pub fn load(
    reader: &mut Reader<'_>,
    path: &Path,
    named_at: Option<&Span>,
    overrides: &Overrides,
) -> Option<Script> {
    let file = reader.note(
        description(path)
            .map_err(|diagnostic| Diagnostic { span: named_at.cloned(), ..diagnostic }),
    )?;
    Script::load(
        &file,
        &Surroundings { parameters: &overrides.variables, files: &Disk },
        reader.diagnostics,
    )
}

/// A script, or a file that describes data.
pub fn description(path: &Path) -> Result<Arc<SourceFile>, Diagnostic> {
    let tidy: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    text_file::read(&tidy, Otherwise::Latin1, DESCRIPTION_MIB)
}

struct Disk;

impl Files for Disk {
    fn read(&self, path: &str, beside: &str) -> Result<Arc<SourceFile>, Diagnostic> {
        description(&Path::new(beside).with_file_name("").join(path))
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
            (Some(path), None) => description(&path),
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
