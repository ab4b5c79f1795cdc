//! Reads a copybook in each source format, and keeps the best result.

use std::sync::Arc;

use waybill_core::{Diagnostic, Located, SourceFile, Span};

use super::copy::{self, Library};
use super::words::{self, Format};
use super::{Copybook, entry, tree};

impl Copybook {
    /// Parses a copybook, whose `COPY` statements are read from `library`. Returns `None` if an error
    /// was added to `diagnostics`.
    pub fn parse(
        file: &Arc<SourceFile>,
        library: Library<'_>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<Self> {
        let mut found = Vec::new();
        let words = copy::expand(file, library, &mut found).map_err(|error| found.push(error));
        let words = words.unwrap_or_default();
        let entries = entry::parse(&words, &mut found);
        let declares_comma = words.iter().any(|word| entry::is(word, &["DECIMAL-POINT"]));
        let is_sound = !found.iter().any(Diagnostic::is_error);
        let copybook = is_sound
            .then(|| tree::build(entries, declares_comma, &Span::new(file, 0..0), &mut found));
        diagnostics.append(&mut found);
        copybook.flatten()
    }
}

/// One file's words, in the format that suits it best.
pub fn words_of(file: &Arc<SourceFile>, diagnostics: &mut Vec<Diagnostic>) -> Vec<Located<String>> {
    let formats = [Format::Wide, Format::Fixed, Format::Free];
    let attempts = formats.into_iter().filter_map(|format| words::read(file, format));
    // Best first: parses and ends in a period; parses; fewest errors. A tie goes to the earlier
    // format. Any text can be read as free format, so there is always an attempt.
    let best = attempts.min_by_key(|attempt| {
        let mut errors = Vec::new();
        let entries = entry::parse(&attempt.words, &mut errors);
        match errors.len() {
            0 if entries.is_empty() => 2,
            0 => usize::from(!attempt.ends_in_period),
            count => 2 + count,
        }
    });
    let Some(best) = best else { return Vec::new() };
    diagnostics.extend(best.overflow.map(|span| {
        Diagnostic::warning("this is past column 72, and is read although a compiler would cut it")
            .at(&span)
            .fix("move it to a new line")
    }));
    best.words
}
