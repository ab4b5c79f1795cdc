//! Showing problems, with the line that they are on, and choosing the exit status.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use waybill_core::{Diagnostic, Error, Recovery};

use crate::redact::{without_passwords, without_secrets};
use crate::terminal;

const MAX_SHOWN: usize = 100;

pub enum Failure {
    /// Errors have been shown, and some are in the arguments or files.
    Mistakes,
    /// Errors have been shown, and all are in the servers' state.
    Unready,
    /// An error that is yet to be shown.
    Stopped(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Stopped(error)
    }
}

impl Failure {
    /// Prints the failure if that is still to do, and returns the exit status.
    pub fn report(self) -> u8 {
        match self {
            Self::Mistakes => 2,
            Self::Unready => 1,
            Self::Stopped(error) if error.recovery() == Recovery::Interrupted => 0,
            Self::Stopped(error) => {
                print_diagnostic(&error.diagnostic, "");
                1
            }
        }
    }
}

/// Shows the problems, and fails if any is an error.
pub fn show(diagnostics: &[Diagnostic]) -> Result<(), Failure> {
    let mut ordered: Vec<_> = diagnostics.iter().collect();
    ordered.sort_by_key(|diagnostic| {
        (
            !diagnostic.is_error(),
            diagnostic.span.as_ref().map(|span| (&span.file.path, span.bytes.start)),
        )
    });
    for diagnostic in ordered.iter().take(MAX_SHOWN) {
        print_diagnostic(diagnostic, "\n");
    }
    if diagnostics.len() > MAX_SHOWN {
        terminal::say(&format!("and {} more", diagnostics.len() - MAX_SHOWN));
    }
    match diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.is_error())
        .map(|error| error.span.is_some())
        .max()
    {
        None => Ok(()),
        Some(true) => Err(Failure::Mistakes),
        Some(false) => Err(Failure::Unready),
    }
}

/// Shows a mistake in the arguments.
pub fn mistake(diagnostic: Diagnostic) -> Failure {
    print_diagnostic(&diagnostic, "");
    Failure::Mistakes
}

fn print_diagnostic(diagnostic: &Diagnostic, gap: &str) {
    let (message, fix, file) = (
        without_passwords(&diagnostic.message),
        diagnostic.fix.as_deref(),
        diagnostic.span.as_ref().map(|span| &*span.file.path),
    );
    match (terminal::is_json(), diagnostic.is_error()) {
        (true, true) => tracing::error!(fix, file, "{message}"),
        (true, false) => tracing::warn!(fix, file, "{message}"),
        (false, _) => terminal::say(&(render(diagnostic) + gap)),
    }
}

fn render(diagnostic: &Diagnostic) -> String {
    let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARNING };
    let mut group = Group::with_title(level.primary_title(without_passwords(&diagnostic.message)));
    if let Some(span) = &diagnostic.span {
        let text = &span.file.text;
        let start = text.floor_char_boundary(span.bytes.start);
        let line_start = text[..start].rfind(['\n', '\r']).map_or(0, |end| end + 1);
        let line_end = text[start..].find(['\n', '\r']).map_or(text.len(), |length| start + length);
        let end = text.floor_char_boundary(span.bytes.end).clamp(start, line_end);
        let before = &text[..line_start];
        let number = 1 + before.matches(['\n', '\r']).count() - before.matches("\r\n").count();
        let snippet = Snippet::source(without_secrets(&text[line_start..line_end], before))
            .line_start(number)
            .path(&span.file.path)
            .annotation(AnnotationKind::Primary.span(start - line_start..end - line_start));
        group = group.element(snippet);
    }
    if let Some(fix) = &diagnostic.fix {
        group = group.element(Level::HELP.with_name("fix").message(fix));
    }
    let renderer = if terminal::has_colour() { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group])
}
