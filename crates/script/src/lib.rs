//! Apply scripts, in the language of Precisely Connect CDC (SQData). Nothing here opens a file.
//!
//! ```text
//! text ─► syntax ─► descriptions ─► check ─► program ─► run
//!                        ▲                               │
//!                        └── a table changes its shape ──┘
//! ```
//!
//! The program holds indexes and no names. A description that follows a table is part of what it
//! was checked against, so when that table's shape changes the script is checked again.

mod avro;
mod check;
mod description;
mod functions;
mod load;
mod program;
mod replicator;
mod run;
mod syntax;
#[cfg(test)]
mod tests;
mod url;
mod value;

use std::collections::HashMap;
use std::sync::Arc;

use waybill_core::{Diagnostic, Located, SourceFile, Table};

use self::check::Occasion;
use self::description::Description;
use self::program::Program;
pub use self::run::{Input, ScriptEncoder};
use self::syntax::{Name, Syntax};
pub use self::url::KafkaUrl;

/// What a script draws on besides its own text.
pub struct Surroundings<'a> {
    /// For `%(NAME)`; and under `DD:name`, the folder or file of that name.
    pub parameters: &'a HashMap<String, String>,
    pub files: &'a dyn Files,
}

pub trait Files {
    /// `path` is relative to the folder of the file `beside`. Each file must have one path.
    fn read(&self, path: &str, beside: &str) -> Result<Arc<SourceFile>, Diagnostic>;

    /// The same, for the file in `folder` that has this name with any extension.
    fn read_member(
        &self,
        folder: &str,
        member: &str,
        beside: &str,
    ) -> Result<Arc<SourceFile>, Diagnostic>;
}

impl Surroundings<'_> {
    fn read(&self, path: &Name, beside: &str) -> Result<Arc<SourceFile>, Diagnostic> {
        let read = match path
            .value
            .split_at_checked(3)
            .filter(|(start, _)| start.eq_ignore_ascii_case("DD:"))
        {
            None => self.files.read(&path.value, beside),
            Some((_, name)) => {
                let (name, member) =
                    name.trim_end_matches(')').split_once('(').unwrap_or((name, ""));
                let key = format!("DD:{name}");
                match self.parameters.iter().find(|(known, _)| known.eq_ignore_ascii_case(&key)) {
                    Some((_, file)) if member.is_empty() => self.files.read(file, beside),
                    Some((_, folder)) => self.files.read_member(folder, member, beside),
                    None => Err(Diagnostic::error(format!("`{key}` names a z/OS data set"))
                        .fix(format!("pass --set {key}=… with the folder that holds its members"))),
                }
            }
        };
        read.map_err(|diagnostic| diagnostic.at(&path.span))
    }
}

/// A script that has no errors.
pub struct Script {
    syntax: Syntax,
    /// Those of the script's commands, in order; then tables that are taken as they come.
    descriptions: Vec<Arc<Description>>,
    program: Program,
}

impl Script {
    /// Nothing is returned if an error was added to `problems`.
    pub fn load(
        file: &Arc<SourceFile>,
        surroundings: &Surroundings<'_>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<Self> {
        let mut found = Vec::new();
        let mut syntax = syntax::parse(file, surroundings, &mut found);
        let descriptions = load::descriptions(&syntax, surroundings, &file.path, &mut found);
        replicator::expand_replicator(&mut syntax, &mut found);
        let start = waybill_core::Span::new(file, 0..0);
        let program = check::program(&syntax, &descriptions, &start, Occasion::Start, &mut found);

        found.retain(|diagnostic| {
            let is_about =
                |span: &_| diagnostic.span.as_ref().is_some_and(|own| own.overlaps(span));
            diagnostic.message.starts_with("parameter `") || !syntax.unfilled.iter().any(is_about)
        });
        let is_sound = !found.iter().any(Diagnostic::is_error);
        diagnostics.append(&mut found);
        is_sound.then_some(Self { syntax, descriptions, program })
    }

    pub fn job_name(&self) -> Option<&Located<String>> {
        self.syntax.job_name.as_ref()
    }

    /// The source datastore's URL.
    pub fn source_url(&self) -> &Located<String> {
        &self.program.source.url
    }

    /// If the source is a record file, the size of its largest layout.
    pub fn record_size(&self) -> Option<usize> {
        let source = &self.program.source;
        let sizes = source
            .descriptions
            .iter()
            .filter_map(|&index| Some(self.descriptions[index].copybook()?.size()));
        sizes.max().filter(|_| source.is_record_file)
    }

    pub fn target_urls(&self) -> impl Iterator<Item = &Located<KafkaUrl>> {
        self.program.targets.iter().map(|target| &target.url)
    }

    /// The topics that its URLs name. `SETURL` can name others.
    pub fn topics(&self) -> Vec<String> {
        let mut topics = Vec::new();
        for target in &self.program.targets {
            topics.extend(target.layouts.iter().map(|layout| layout.topic.clone()));
        }
        topics.sort();
        topics.dedup();
        topics
    }

    /// Gives the script the source's tables as they are now, and returns all that is amiss
    /// between the two.
    pub fn adopt(&mut self, tables: &[Arc<Table>]) -> Vec<Diagnostic> {
        run::binding::adopt(self, tables)
    }

    /// Checks the script against its descriptions as they now stand.
    fn check_again(&mut self, occasion: Occasion<'_>) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        let start = self.program.source.url.span.clone();
        self.program =
            check::program(&self.syntax, &self.descriptions, &start, occasion, &mut diagnostics);
        diagnostics
    }
}
