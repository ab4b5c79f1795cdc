//! The `steps` section, and the files that a script names.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use waybill_core::{Place, Problem, SourceFile};
use waybill_script::{Files, Script, Surroundings};

use super::Overrides;
use super::files::{self, DESCRIPTION_MIB, Otherwise};
use super::reader::Reader;
use super::yaml::{Node, Yaml};

pub enum Steps {
    None,
    Script(Box<Script>),
    /// A mistake has been noted.
    Spoiled,
}

impl Steps {
    pub fn into_script(self) -> Option<Script> {
        if let Self::Script(script) = self { Some(*script) } else { None }
    }
}

pub fn read(reader: &mut Reader<'_>, node: Option<&Node>, overrides: &Overrides) -> Steps {
    let steps = match node.map(|node| (node, &*node.value)) {
        None => &[][..],
        Some((_, Yaml::List(steps))) => steps,
        Some((only, _)) => std::slice::from_ref(only),
    };
    let Some((first, others)) = steps.split_first() else { return Steps::None };
    reader.problems.extend(
        others
            .first()
            .map(|step| step.error("this release runs one step").fix("join the scripts into one")),
    );
    let path = reader.variant(first, &["script"]).and_then(|(_, path)| reader.text(&path));
    let script = path.and_then(|path| {
        script(reader, &reader.folder.join(&path.value), Some(&path.place), overrides)
    });
    script.map_or(Steps::Spoiled, |script| Steps::Script(script.into()))
}

pub fn script(
    reader: &mut Reader<'_>,
    path: &Path,
    named_at: Option<&Place>,
    overrides: &Overrides,
) -> Option<Script> {
    let file = reader.note(
        description(path).map_err(|problem| Problem { place: named_at.cloned(), ..problem }),
    )?;
    Script::load(
        &file,
        &Surroundings { parameters: &overrides.variables, files: &Disk },
        reader.problems,
    )
}

/// A script, or a file that describes data.
pub fn description(path: &Path) -> Result<Arc<SourceFile>, Problem> {
    let tidy: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    files::read(&tidy, Otherwise::Latin1, DESCRIPTION_MIB)
}

struct Disk;

impl Files for Disk {
    fn read(&self, path: &str, beside: &str) -> Result<Arc<SourceFile>, Problem> {
        description(&Path::new(beside).with_file_name("").join(path))
    }

    fn read_member(
        &self,
        folder: &str,
        member: &str,
        beside: &str,
    ) -> Result<Arc<SourceFile>, Problem> {
        let folder = Path::new(beside).with_file_name("").join(folder);
        let paths =
            std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut found = paths
            .filter(|path| path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(member)));
        match (found.next(), found.next()) {
            (Some(path), None) => description(&path),
            (found, _) => {
                let count = if found.is_some() { "several files" } else { "no file" };
                Err(Problem::error(format!(
                    "{} has {count} named `{member}`, with any extension",
                    folder.display()
                )))
            }
        }
    }
}
