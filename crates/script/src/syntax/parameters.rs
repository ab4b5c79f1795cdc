//! Substitutes `%(NAME)` and `%00`, in one pass before the text is scanned.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use waybill_core::{Diagnostic, SourceFile, Span};

/// A file with its parameters substituted. Spans still point into the file as it was written.
pub struct ExpandedFile {
    pub file: Arc<SourceFile>,
    pub text: String,
    parameters: Vec<Parameter>,
}

/// One use of a parameter, with its byte ranges before and after substitution.
struct Parameter {
    written: Range<usize>,
    expanded: Range<usize>,
    /// The error if the parameter has no value. The parser reports it only outside comments.
    error: Option<Diagnostic>,
}

impl ExpandedFile {
    /// Substitutes `values`. `None` if the text would exceed `limit` bytes.
    pub fn new(
        file: Arc<SourceFile>,
        values: &HashMap<String, String>,
        limit: usize,
    ) -> Option<Self> {
        let mut text = String::new();
        let mut parameters = Vec::new();
        let mut copied = 0;
        for (start, _) in file.text.match_indices('%') {
            let Some((name, length)) = parameter(&file.text[start..]) else { continue };
            let written = start..start + length;
            let loosely = || {
                values
                    .iter()
                    .find(|(known, _)| known.eq_ignore_ascii_case(name))
                    .map(|(_, value)| value)
            };
            let value =
                values.get(name).or_else(loosely).filter(|value| !value.contains(['\n', '\r']));
            let error = value.is_none().then(|| {
                Diagnostic::error(format!("parameter `{name}` has no value"))
                    .at(&Span::new(&file, written.clone()))
                    .fix(format!("pass --set {name}=… with a value of one line"))
            });
            text += &file.text[std::mem::replace(&mut copied, written.end)..start];
            let expanded_start = text.len();
            text += value.map_or("0", String::as_str);
            parameters.push(Parameter { written, expanded: expanded_start..text.len(), error });
            if text.len() > limit {
                return None;
            }
        }
        text += &file.text[copied..];
        (text.len() <= limit).then_some(Self { file, text, parameters })
    }

    fn at_or_before(&self, offset: usize) -> Option<&Parameter> {
        self.parameters[..self.parameters.partition_point(|found| found.expanded.start <= offset)]
            .last()
    }

    /// Whether the byte at `offset` came from a value that starts after `start`. Such a byte cannot
    /// end a literal or a comment that opened at `start`.
    pub fn is_inert(&self, offset: usize, start: usize) -> bool {
        self.at_or_before(offset)
            .is_some_and(|found| found.expanded.contains(&offset) && found.expanded.start > start)
    }

    /// Maps a range of the expanded text back to the file as it was written.
    pub fn span(&self, expanded: Range<usize>) -> Span {
        let written = |offset: usize, is_end: bool| match self
            .at_or_before(offset.saturating_sub(is_end.into()))
        {
            None => offset,
            Some(found) if offset >= found.expanded.end => {
                found.written.end + offset - found.expanded.end
            }
            Some(found) if is_end => found.written.end,
            Some(found) => found.written.start,
        };
        let start = written(expanded.start, false);
        Span::new(&self.file, start..written(expanded.end, true).max(start))
    }

    /// The errors of the parameters that start in this range of the expanded text.
    pub fn errors(&self, expanded: &Range<usize>) -> impl Iterator<Item = &Diagnostic> {
        let [first, last] = [expanded.start, expanded.end]
            .map(|at| self.parameters.partition_point(|found| found.expanded.start < at));
        self.parameters[first..last].iter().filter_map(|found| found.error.as_ref())
    }
}

/// The name and length of the parameter that starts the text.
fn parameter(text: &str) -> Option<(&str, usize)> {
    let Some(rest) = text.strip_prefix("%(") else {
        return text
            .get(1..3)
            .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
            .map(|name| (name, 3));
    };
    let length = rest.find(|c: char| !c.is_alphanumeric() && !"_-.#$".contains(c))?;
    (length > 0 && rest[length..].starts_with(')')).then(|| (&rest[..length], length + 3))
}
