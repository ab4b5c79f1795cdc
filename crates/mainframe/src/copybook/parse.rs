//! Parses a copybook in both source formats, and keeps the better result.

use std::sync::Arc;

use waybill_core::{Diagnostic, SourceFile, Span};

use super::words::{self, Format};
use super::{Copybook, entry, tree};

/// The result of parsing in one source format.
struct Attempt {
    copybook: Option<Copybook>,
    diagnostics: Vec<Diagnostic>,
    ends_in_period: bool,
}

impl Copybook {
    /// Parses a copybook. Returns `None` if an error was added to `diagnostics`.
    pub fn parse(file: &Arc<SourceFile>, diagnostics: &mut Vec<Diagnostic>) -> Option<Self> {
        let read = |format| {
            let mut found = Vec::new();
            let words = words::read(file, format)?;
            let entries = entry::parse(&words.words, &mut found);
            let copybook = if found.is_empty() {
                tree::build(entries, &Span::new(file, 0..0), &mut found)
            } else {
                None
            };
            Some(Attempt { copybook, diagnostics: found, ends_in_period: words.ends_in_period })
        };
        // Best first: parses and ends in a period; parses; fewest errors. With no final period, the
        // fixed format may have cut a clause off at column 72. A tie goes to the fixed format.
        // Any text can be read as free format, so there is always an attempt.
        let attempts = [read(Format::Fixed), read(Format::Free)].into_iter().flatten();
        let best = attempts.min_by_key(|attempt| match attempt.copybook {
            Some(_) => usize::from(!attempt.ends_in_period),
            None => 2 + attempt.diagnostics.len(),
        })?;
        diagnostics.extend(best.diagnostics);
        best.copybook
    }
}
