//! The parameters and files that a script can refer to.

use std::collections::HashMap;
use std::sync::Arc;

use waybill_core::{Diagnostic, Located, SourceFile};

/// What a script can use besides its own text.
pub struct LoadContext<'a> {
    /// The values for `%(NAME)`. A key `DD:name` gives the folder or file that stands for the z/OS
    /// data set of that name.
    pub parameters: &'a HashMap<String, String>,
    pub files: &'a dyn FileReader,
}

/// Reads the files that a script names: includes and descriptions.
pub trait FileReader {
    /// Reads `path`, which is relative to the folder of the file `beside`. A file must always come
    /// back with the same path, because that is how circular includes are detected.
    fn read(&self, path: &str, beside: &str) -> Result<Arc<SourceFile>, Diagnostic>;

    /// Reads the file in `folder` that is named `member`, with any extension. `folder` is relative
    /// to the folder of the file `beside`.
    fn read_member(
        &self,
        folder: &str,
        member: &str,
        beside: &str,
    ) -> Result<Arc<SourceFile>, Diagnostic>;
}

impl LoadContext<'_> {
    /// Reads a path, a `DD:name` or a `DD:name(member)`. An error points at `path`.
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
