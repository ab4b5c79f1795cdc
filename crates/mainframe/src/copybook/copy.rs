//! The statements that change a copybook's text: `COPY … REPLACING`, `REPLACE` and `EXEC SQL INCLUDE`.

use std::sync::Arc;

use waybill_core::{Diagnostic, Located, SourceFile};

use super::entry::is;
use super::parse::words_of;
use super::words::PERIOD;

const MAX_DEPTH: usize = 16;
const MAX_COPIES: usize = 1000;
const MAX_WORDS: usize = 1_000_000;
const MAX_WORD_BYTES: usize = 4096;
const SEPARATORS: [char; 3] = [':', '(', ')'];

type Word = Located<String>;

/// Reads the copybook of this name, given the path of the file that copies it.
pub type Library<'a> = &'a dyn Fn(&str, &str) -> Result<Arc<SourceFile>, Diagnostic>;

/// Which part of a word a replacement of one word matches.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    Leading,
    Trailing,
    /// The word, or a part that colons and parentheses separate, as in `:TAG:-ID` and `X(LEN)`.
    Inner,
}

struct Replacement {
    part: Part,
    from: Vec<Word>,
    to: Vec<Word>,
}

/// The words of `file`, with those of the copybooks that it names.
pub fn expand(
    file: &Arc<SourceFile>,
    library: Library<'_>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Vec<Word>, Diagnostic> {
    let copied = Copier { library, diagnostics, copies: 0 }.copy(file, 0)?;
    let (mut words, mut replacements) = (Vec::new(), Vec::new());
    let mut rest = &copied[..];
    loop {
        let text =
            rest.split_off(..rest.iter().position(|it| is(it, &["REPLACE"])).unwrap_or(rest.len()));
        replace(text.unwrap_or_default(), &replacements, &mut words)?;
        let Some(keyword) = rest.split_off_first() else { return Ok(words) };
        skip(&mut rest, "OFF");
        replacements = read_replacements(keyword, &mut rest)?;
    }
}

struct Copier<'a> {
    library: Library<'a>,
    diagnostics: &'a mut Vec<Diagnostic>,
    copies: usize,
}

impl Copier<'_> {
    fn copy(&mut self, file: &Arc<SourceFile>, depth: usize) -> Result<Vec<Word>, Diagnostic> {
        let own = words_of(file, self.diagnostics);
        let (mut words, mut rest) = (Vec::new(), &own[..]);
        while let Some(word) = rest.split_off_first() {
            let (name, replacements) = match rest {
                [sql, include, name, end, ..]
                    if is(word, &["EXEC"])
                        && is(sql, &["SQL"])
                        && is(include, &["INCLUDE"])
                        && is(end, &["END-EXEC"])
                        && !is(name, &["SQLCA", "SQLDA"]) =>
                {
                    rest = &rest[4..];
                    (name, Vec::new())
                }
                [name, after @ ..] if is(word, &["COPY"]) => {
                    rest = after;
                    if skip(&mut rest, "OF") || skip(&mut rest, "IN") {
                        rest.split_off_first();
                    }
                    skip(&mut rest, "SUPPRESS");
                    skip(&mut rest, "REPLACING");
                    (name, read_replacements(word, &mut rest)?)
                }
                _ => {
                    words.push(word.clone());
                    continue;
                }
            };
            self.copies += 1;
            if depth == MAX_DEPTH || self.copies > MAX_COPIES {
                let limits = format!("{MAX_DEPTH} levels and {MAX_COPIES} copybooks");
                return Err(name
                    .error(format!("`COPY` passes the limit of {limits}"))
                    .fix("check that no copybook copies itself"));
            }
            let member = (self.library)(name.value.trim_matches(['\'', '"']), &file.path);
            let member = member.map_err(|error| error.at(&name.span))?;
            replace(&self.copy(&member, depth + 1)?, &replacements, &mut words)?;
        }
        Ok(words)
    }
}

fn skip(words: &mut &[Word], keyword: &str) -> bool {
    words.first().is_some_and(|word| is(word, &[keyword])) && words.split_off_first().is_some()
}

/// Reads pairs of operands, up to and including the statement's period.
fn read_replacements(keyword: &Word, words: &mut &[Word]) -> Result<Vec<Replacement>, Diagnostic> {
    let mut replacements = Vec::new();
    while !words.is_empty() && !skip(words, PERIOD) {
        let sides = [("LEADING", Part::Leading), ("TRAILING", Part::Trailing)];
        let side = sides.into_iter().find(|(name, _)| skip(words, name));
        let from = operand(words).filter(|from| !from.is_empty() && skip(words, "BY"));
        let Some((from, to)) = from.and_then(|from| Some((from, operand(words)?))) else {
            let error = keyword.error("this statement's replacements cannot be read");
            return Err(error.fix("write each as ==old== BY ==new==, and end with a period"));
        };
        let part = match (side, &from[..]) {
            (Some((_, part)), [_]) => part,
            (_, [_]) => Part::Inner,
            _ => Part::Whole,
        };
        replacements.push(Replacement { part, from, to });
    }
    Ok(replacements)
}

/// Takes one word, or the words between two `==`.
fn operand(words: &mut &[Word]) -> Option<Vec<Word>> {
    let mut word = words.split_off_first()?;
    let Some(mut text) = word.value.strip_prefix("==") else { return Some(vec![word.clone()]) };
    let mut inner = Vec::new();
    loop {
        let last = text.strip_suffix("==");
        // A period before the closing `==` is a word of its own.
        let own = last.unwrap_or(text);
        let (own, period) =
            own.split_at(last.and(own.strip_suffix(PERIOD)).map_or(own.len(), str::len));
        inner.extend(
            [own, period]
                .into_iter()
                .filter(|it| !it.is_empty())
                .map(|it| word.with(it.to_owned())),
        );
        if last.is_some() {
            return Some(inner);
        }
        word = words.split_off_first()?;
        text = &word.value;
    }
}

/// Appends `text` to `out`, with the replacements made. What one has put in is not replaced again.
fn replace(
    mut text: &[Word],
    replacements: &[Replacement],
    out: &mut Vec<Word>,
) -> Result<(), Diagnostic> {
    while let Some(word) = text.first() {
        let is_next = |from: &[Word]| {
            from.len() <= text.len() && from.iter().zip(text).all(|(a, b)| is(a, &[&b.value]))
        };
        match replacements
            .iter()
            .find(|it| matches!(it.part, Part::Whole | Part::Inner) && is_next(&it.from))
        {
            Some(Replacement { from, to, .. }) => {
                out.extend_from_slice(to);
                text = &text[from.len()..];
            }
            None => {
                let value = replace_parts(&word.value, replacements);
                if value.len() > MAX_WORD_BYTES.max(word.value.len()) {
                    return Err(
                        word.error(format!("this word passes the limit of {MAX_WORD_BYTES} bytes"))
                    );
                }
                let is_literal = value.contains(['\'', '"']);
                let parts = value.split(|c| c == ' ' && !is_literal).filter(|it| !it.is_empty());
                out.extend(parts.map(|part| word.with(part.to_owned())));
                text = &text[1..];
            }
        }
        if out.len() > MAX_WORDS {
            return Err(word.error(format!("the copybook passes the limit of {MAX_WORDS} words")));
        }
    }
    Ok(())
}

fn replace_parts(word: &str, replacements: &[Replacement]) -> String {
    let (mut replaced, mut rest) = (String::new(), word);
    while let Some(character) =
        rest.chars().next().filter(|_| replaced.len() <= MAX_WORD_BYTES.max(word.len()))
    {
        let found = replacements.iter().find(|Replacement { part, from, .. }| {
            let from = &from[0].value;
            let is_placed = match part {
                Part::Whole => false,
                Part::Leading => rest.len() == word.len(),
                Part::Trailing => rest.len() == from.len(),
                Part::Inner => {
                    let (before, after) = (
                        &word[..word.len() - rest.len()],
                        rest.get(from.len()..).unwrap_or_default(),
                    );
                    (before.is_empty()
                        || before.ends_with(SEPARATORS)
                        || from.starts_with(SEPARATORS))
                        && (after.is_empty()
                            || after.starts_with(SEPARATORS)
                            || from.ends_with(SEPARATORS))
                }
            };
            is_placed
                && rest.get(..from.len()).is_some_and(|start| start.eq_ignore_ascii_case(from))
        });
        match found {
            Some(Replacement { from, to, .. }) => {
                replaced += &Vec::from_iter(to.iter().map(|word| &*word.value)).join(" ");
                rest = &rest[from[0].value.len()..];
            }
            None => {
                replaced.push(character);
                rest = &rest[character.len_utf8()..];
            }
        }
    }
    replaced
}
