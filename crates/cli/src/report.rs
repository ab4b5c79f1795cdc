//! Showing problems, with the line that they are on, and choosing the exit status.

use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use waybill_core::{Error, Problem, Recovery};

use crate::redact::{without_passwords, without_secrets};
use crate::terminal;

const MOST_SHOWN: usize = 100;

pub enum Failure {
    /// Problems that have been shown, of which some are in the files.
    Mistakes,
    /// Problems that have been shown, all in the servers.
    Unready,
    Stopped(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Stopped(error)
    }
}

impl Failure {
    pub fn report(self) -> ExitCode {
        match self {
            Self::Mistakes => ExitCode::from(2),
            Self::Unready => ExitCode::FAILURE,
            Self::Stopped(error) if error.recovery() == Recovery::Interrupted => ExitCode::SUCCESS,
            Self::Stopped(error) => {
                tell(&error.problem, "");
                ExitCode::FAILURE
            }
        }
    }
}

/// Shows the problems, and fails if any is an error.
pub fn show(problems: &[Problem]) -> Result<(), Failure> {
    let mut ordered: Vec<_> = problems.iter().collect();
    ordered.sort_by_key(|problem| {
        (
            !problem.is_error(),
            problem.place.as_ref().map(|place| (&place.file.path, place.bytes.start)),
        )
    });
    for problem in ordered.iter().take(MOST_SHOWN) {
        tell(problem, "\n");
    }
    if problems.len() > MOST_SHOWN {
        terminal::say(&format!("and {} more", problems.len() - MOST_SHOWN));
    }
    match problems
        .iter()
        .filter(|problem| problem.is_error())
        .map(|error| error.place.is_some())
        .max()
    {
        None => Ok(()),
        Some(true) => Err(Failure::Mistakes),
        Some(false) => Err(Failure::Unready),
    }
}

/// Shows a mistake in the arguments.
pub fn mistake(problem: Problem) -> Failure {
    tell(&problem, "");
    Failure::Mistakes
}

fn tell(problem: &Problem, gap: &str) {
    let (message, fix, file) = (
        without_passwords(&problem.message),
        problem.fix.as_deref(),
        problem.place.as_ref().map(|place| &*place.file.path),
    );
    match (terminal::is_json(), problem.is_error()) {
        (true, true) => tracing::error!(fix, file, "{message}"),
        (true, false) => tracing::warn!(fix, file, "{message}"),
        (false, _) => terminal::say(&(render(problem) + gap)),
    }
}

fn render(problem: &Problem) -> String {
    let level = if problem.is_error() { Level::ERROR } else { Level::WARNING };
    let mut group = Group::with_title(level.primary_title(without_passwords(&problem.message)));
    if let Some(place) = &problem.place {
        let text = &place.file.text;
        let start = text.floor_char_boundary(place.bytes.start);
        let line_start = text[..start].rfind(['\n', '\r']).map_or(0, |end| end + 1);
        let line_end = text[start..].find(['\n', '\r']).map_or(text.len(), |length| start + length);
        let end = text.floor_char_boundary(place.bytes.end).clamp(start, line_end);
        let before = &text[..line_start];
        let number = 1 + before.matches(['\n', '\r']).count() - before.matches("\r\n").count();
        let snippet = Snippet::source(without_secrets(&text[line_start..line_end], before))
            .line_start(number)
            .path(&place.file.path)
            .annotation(AnnotationKind::Primary.span(start - line_start..end - line_start));
        group = group.element(snippet);
    }
    if let Some(fix) = &problem.fix {
        group = group.element(Level::HELP.with_name("fix").message(fix));
    }
    let renderer = if terminal::has_colour() { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group])
}
