//! `${NAME}`, `${NAME:-default}` and `${file:PATH:KEY}`.
//!
//! References are masked while the YAML is parsed, and filled into the finished scalars. So one can
//! stand inside `[…]`, where its braces would be syntax, and no value can change the structure.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use waybill_core::{Diagnostic, SourceFile, Span, text_file};

/// Starts a masked reference, which underscores pad to its length in bytes. A noncharacter, so
/// that no text has a use for it.
const MASK: char = '\u{FDD0}';

pub struct Variables<'a> {
    file: &'a Arc<SourceFile>,
    set: &'a HashMap<String, String>,
    references: Vec<Range<usize>>,
}

impl<'a> Variables<'a> {
    /// For a file in which `${…}` is only text.
    pub fn none(file: &'a Arc<SourceFile>, set: &'a HashMap<String, String>) -> Self {
        Self { file, set, references: Vec::new() }
    }

    pub fn find(file: &'a Arc<SourceFile>, set: &'a HashMap<String, String>) -> Self {
        let text = &file.text;
        let mut references: Vec<Range<usize>> = Vec::new();
        let mut searched = 0;
        for (start, _) in text.match_indices("${") {
            if start < searched {
                continue;
            }
            searched =
                text[start..].find(['}', '\n', '\r']).map_or(text.len(), |length| start + length);
            if text[searched..].starts_with('}') {
                references.push(start - usize::from(text[..start].ends_with('$'))..searched + 1);
            }
        }
        Self { file, set, references }
    }

    /// The file's text with its references masked, and every other byte at its own offset.
    pub fn masked(&self) -> String {
        let mut text = self.file.text.clone();
        for reference in &self.references {
            text.replace_range(reference.clone(), &mask(reference));
        }
        text
    }

    /// Fills the references of a scalar that was read from the bytes `range`.
    pub fn fill(&self, mut scalar: &str, range: &Range<usize>) -> Result<String, Diagnostic> {
        let first = self.references.partition_point(|reference| reference.start < range.start);
        let mut filled = String::new();
        for reference in
            self.references[first..].iter().take_while(|reference| reference.end <= range.end)
        {
            let Some((before, after)) = scalar.split_once(&mask(reference)) else { break };
            filled += before;
            filled += &self.value(reference)?;
            scalar = after;
        }
        Ok(filled + scalar)
    }

    fn value(&self, reference: &Range<usize>) -> Result<String, Diagnostic> {
        let written = &self.file.text[reference.clone()];
        if written.starts_with("$$") {
            return Ok(written[1..].into());
        }
        let span = Span::new(self.file, reference.clone());
        let inside = &written[2..written.len() - 1];
        if let Some(reference) = inside.strip_prefix("file:").filter(|rest| !rest.starts_with('-'))
        {
            let (path, key) = reference
                .split_once(':')
                .map_or((reference, None), |(path, key)| (path, Some(key)));
            let path = Path::new(&self.file.path).with_file_name("").join(path);
            return text_file::read_value(&path, key).map_err(|diagnostic| diagnostic.at(&span));
        }
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty()
            || inside.contains("${")
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        {
            return Err(Diagnostic::error("this is not a variable").at(&span).fix(
                "write ${NAME}, ${NAME:-default} or ${file:PATH}; for the text itself, $${…}",
            ));
        }
        let value = self.set.get(name).cloned().or_else(|| std::env::var(name).ok());
        value
            .filter(|value| !value.is_empty() || default.is_none())
            .or(default.map(String::from))
            .ok_or_else(|| {
                Diagnostic::error(format!("variable `{name}` is not set"))
                    .at(&span)
                    .fix(format!("export it, or pass --set {name}=…"))
            })
    }
}

fn mask(reference: &Range<usize>) -> String {
    format!("{MASK}{}", "_".repeat(reference.len() - MASK.len_utf8()))
}
