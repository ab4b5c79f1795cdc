//! Errors and warnings for the user, as data: what is wrong, where, and how to fix it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A file that the user wrote, kept so that diagnostics can quote it.
pub struct SourceFile {
    pub path: String,
    pub text: String,
}

/// A range of bytes in a [`SourceFile`].
#[derive(Clone)]
pub struct Span {
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
}

impl Span {
    pub fn new(file: &Arc<SourceFile>, bytes: Range<usize>) -> Self {
        Self { file: file.clone(), bytes }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file)
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

// Written by hand because the file's text may hold passwords.
impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{:?}]", self.file.path, self.bytes)
    }
}

/// A setting that remembers where it was written.
#[derive(Debug, Clone)]
pub struct Located<T> {
    pub value: T,
    pub span: Span,
}

impl<T> Located<T> {
    /// Gives `value` the same span as this setting.
    pub fn with<U>(&self, value: U) -> Located<U> {
        Located { value, span: self.span.clone() }
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(&self.span)
    }

    pub fn warning(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::warning(message).at(&self.span)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Warning,
    Error,
}

/// One error or warning.
#[derive(Debug, Clone)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    /// What the user should do about it.
    pub fix: Option<String>,
    /// The statement with which a database's administrator mends it, if one is all that it takes.
    pub sql: Option<String>,
    pub span: Option<Span>,
    /// A running pipeline continues past this error, so a restart reports it only as a warning.
    pub is_survivable: bool,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            severity: Severity::Error,
            message,
            fix: None,
            sql: None,
            span: None,
            is_survivable: false,
        }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// Sets the statement for the administrator, and makes it the fix.
    pub fn sql(mut self, statement: impl Into<String>) -> Self {
        self.sql = Some(statement.into());
        self.fix.clone_from(&self.sql);
        self
    }

    pub fn survivable(mut self) -> Self {
        self.is_survivable = true;
        self
    }

    pub fn into_warning(mut self) -> Self {
        self.severity = Severity::Warning;
        self
    }

    pub fn at(mut self, span: &Span) -> Self {
        self.span = Some(span.clone());
        self
    }

    /// Sets the fix to the candidate of which `name` is a likely typo, or else to a list of the
    /// first candidates.
    pub fn suggest<S: AsRef<str>>(
        self,
        name: &str,
        candidates: impl IntoIterator<Item = S>,
    ) -> Self {
        const LISTED: usize = 24;
        let candidates: Vec<S> = candidates.into_iter().collect();
        let names = || candidates.iter().map(S::as_ref);
        match near_miss(name, names()) {
            Some(meant) => self.fix(format!("did you mean `{meant}`?")),
            None if candidates.is_empty() => self,
            None => {
                let listed = names().take(LISTED).collect::<Vec<_>>().join(", ");
                let more = if candidates.len() > LISTED { ", …" } else { "" };
                self.fix(format!("use one of: {listed}{more}"))
            }
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(fix) = &self.fix {
            write!(f, " (fix: {fix})")?;
        }
        Ok(())
    }
}

/// The candidate that `name` most resembles, if it is close enough to be a typo.
pub fn near_miss<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_NAME: usize = 300;
    if name.len() > MAX_NAME {
        return None;
    }
    let name = name.to_lowercase();
    let allowed = (name.chars().count() / 3).clamp(1, 4);
    candidates
        .into_iter()
        .filter(|candidate| !are_opposites(&name, &candidate.to_lowercase()))
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Whether one word is like "include" and the other like "exclude". They differ in few letters, but
/// suggesting one for the other would be the worst advice.
fn are_opposites(one: &str, other: &str) -> bool {
    let differ = |[a, b]: [&str; 2]| one.contains(a) && other.contains(b);
    [["inc", "exc"], ["exc", "inc"]].into_iter().any(differ)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_near_misses_are_offered() {
        let columns = ["id", "customer_id", "total"];
        assert_eq!(near_miss("custmer_id", columns), Some("customer_id"));
        assert_eq!(near_miss("ID", columns), Some("id"));
        assert_eq!(near_miss("region", columns), None);
        assert_eq!(near_miss("include", ["exclude"]), None);
    }
}
