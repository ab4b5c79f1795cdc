//! The parameters and files that a script can refer to.

use std::collections::HashMap;
use std::sync::Arc;

use waybill_core::{Diagnostic, Located, SourceFile};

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
    pub(crate) fn read(
        &self,
        path: &Located<String>,
        beside: &str,
    ) -> Result<Arc<SourceFile>, Diagnostic> {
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
