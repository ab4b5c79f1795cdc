//! Parses a copybook in both source formats, and keeps the better result.

use std::sync::Arc;

use waybill_core::{Diagnostic, SourceFile, Span};

use super::words::{self, Format};
use super::{Copybook, entry, tree};

struct Reading {
    copybook: Option<Copybook>,
    diagnostics: Vec<Diagnostic>,
    ends_in_period: bool,
}

impl Copybook {
    /// Nothing is returned if an error was added to `problems`.
    pub fn parse(file: &Arc<SourceFile>, diagnostics: &mut Vec<Diagnostic>) -> Option<Self> {
        let read = |format| {
            let mut found = Vec::new();
            let words = words::read(file, format)?;
            let entries = entry::parse(&words.words, &mut found);
            let copybook = match found.is_empty() {
                true => tree::build(entries, &Span::new(file, 0..0), &mut found),
                false => None,
            };
            Some(Reading { copybook, diagnostics: found, ends_in_period: words.ends_in_period })
        };
        // With no last period, the fixed format may have cut a clause off at column 72.
        let readings = [read(Format::Fixed), read(Format::Free)].into_iter().flatten();
        let best = readings.min_by_key(|reading| match reading.copybook {
            Some(_) => usize::from(!reading.ends_in_period),
            None => 2 + reading.diagnostics.len(),
        })?;
        diagnostics.extend(best.diagnostics);
        best.copybook
    }
}
