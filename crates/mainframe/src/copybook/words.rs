//! A copybook's words, without its comments, sequence numbers and remarks.

use std::sync::Arc;

use waybill_core::{Located, SourceFile, Span};

use super::entry::{is, is_keyword};
use crate::columns::{Char, columns, lines};

/// The word that ends an entry.
pub const PERIOD: &str = ".";

/// COBOL's source formats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Columns 1 to 6 hold a sequence number, 7 an indicator, and 8 to 72 the text.
    Fixed,
    /// As `Fixed`, but a clause that runs past column 72 is read to its end.
    Wide,
    Free,
}

pub struct Words {
    pub words: Vec<Located<String>>,
    pub ends_in_period: bool,
    /// The first text that was read past column 72.
    pub overflow: Option<Span>,
}

/// These only lay out the compiler's listing, and may stand between any two lines.
const LISTING_STATEMENTS: [&str; 4] = ["EJECT", "SKIP1", "SKIP2", "SKIP3"];

/// Splits the file into words. Returns `None` if the text cannot be in `format`.
pub fn read(file: &Arc<SourceFile>, format: Format) -> Option<Words> {
    let mut joined: Vec<Vec<Char>> = Vec::new();
    let mut overflow = None;
    for (start, line) in lines(&file.text) {
        let line = columns(start, line);
        let is_comment =
            |text: &[Char]| matches!(skip_blanks(text), [(_, '*'), ..] | [(_, '>'), (_, '>'), ..]);
        if format == Format::Free {
            if !is_comment(&line) {
                joined.push(line);
            }
            continue;
        }
        let (sequence, rest) = line.split_at(line.len().min(6));
        let mut text = rest.get(1..rest.len().min(66)).unwrap_or_default();
        // A tag such as `*CHG*` before a level number does not make the line a comment.
        let is_tagged = matches!((sequence, skip_blanks(text)), ([(_, '*'), (_, tag), ..], [(_, level), ..])
            if tag.is_alphabetic() && level.is_ascii_digit());
        let starts_comment = is_comment(sequence) && !(is_tagged && matches!(rest, [(_, ' '), ..]));
        let margin = rest.get(66..).unwrap_or_default();
        if matches!(rest.first(), Some((_, ' ' | '-')))
            && !is_comment(text)
            && !starts_comment
            && is_code(text, margin)
        {
            match format {
                Format::Wide => text = &rest[1..],
                _ if splits_a_word(text, margin) => return None,
                _ => {}
            }
            overflow = overflow.or(skip_blanks(margin)
                .first()
                .map(|&(at, c)| Span::new(file, at..at + c.len_utf8())));
        }
        match rest.first().map_or(' ', |&(_, indicator)| indicator) {
            _ if starts_an_entry(&line) => return None,
            _ if starts_comment || matches!(skip_blanks(text), [(_, '>'), (_, '>'), ..]) => {}
            '*' | '/' | 'D' | 'd' => {}
            ' ' if skip_blanks(text).is_empty() => {}
            ' ' => joined.push(text.into()),
            '-' => continue_line(joined.last_mut()?, skip_blanks(text)),
            _ => return None,
        }
    }
    let words: Vec<_> = joined
        .iter()
        .flat_map(|line| split(file, line))
        .filter(|word| !is(word, &LISTING_STATEMENTS))
        .collect();
    let ends_in_period = words.last().is_some_and(|word| word.value == PERIOD);
    Some(Words { ends_in_period, words, overflow: overflow.filter(|_| format == Format::Wide) })
}

/// Whether what follows column 72 goes on with `text`, and is no sequence number or tag.
fn is_code(text: &[Char], margin: &[Char]) -> bool {
    let [own, tail] = [text, margin].map(|part| String::from_iter(part.iter().map(|&(_, c)| c)));
    let (own, tail) = (own.trim(), tail.trim());
    let first = tail.split([' ', '.']).next().unwrap_or_default();
    let ends_entry = tail.ends_with('.') || tail.contains(". ");
    if own.contains("*>") || tail.is_empty() {
        false
    } else if splits_a_word(text, margin) {
        ends_entry || (!own.ends_with('.') && (tail.len() != 8 || tail.contains([' ', '(', ')'])))
    } else {
        !own.is_empty() && !own.ends_with('.') && (ends_entry || is_keyword(first))
    }
}

/// Whether a word lies on both sides of column 72. A literal may: it goes on in the next line.
fn splits_a_word(text: &[Char], margin: &[Char]) -> bool {
    let is_in_literal = text.iter().filter(|(_, c)| matches!(c, '\'' | '"')).count() % 2 == 1;
    let sides = text.last().zip(margin.first());
    !is_in_literal
        && sides
            .is_some_and(|((_, left), (_, right))| !left.is_whitespace() && !right.is_whitespace())
}

fn skip_blanks(text: &[Char]) -> &[Char] {
    &text[text.iter().take_while(|(_, c)| c.is_whitespace()).count()..]
}

/// Whether a level and the start of a name are where the sequence number and indicator should be.
fn starts_an_entry(line: &[Char]) -> bool {
    let column = |index: usize| line.get(index).map_or(' ', |&(_, c)| c);
    // A lone `D` marks a debugging line.
    let margin: String = (0..if column(7) == ' ' { 6 } else { 7 }).map(column).collect();
    margin.trim_start().split_once(' ').is_some_and(|(level, name)| {
        let is_level = level.parse::<u8>().is_ok() && (level.len() == 2 || column(6) != ' ');
        is_level && name.contains(char::is_alphabetic)
    })
}

/// Appends the text of a continuation line, which has `-` in column 7, to the previous line.
fn continue_line(line: &mut Vec<Char>, text: &[Char]) {
    while line.pop_if(|(_, c)| c.is_whitespace()).is_some() {}
    // A continued literal repeats its quote.
    line.extend(if let [(_, '\'' | '"'), rest @ ..] = text { rest } else { text });
}

/// Splits a line at blanks outside quotes. A period that ends a word becomes a word of its own.
fn split(file: &Arc<SourceFile>, mut line: &[Char]) -> Vec<Located<String>> {
    let mut words = Vec::new();
    let mut push = |chars: &[Char]| {
        if let Some((&(start, _), &(last, c))) = chars.first().zip(chars.last()) {
            let value = chars.iter().map(|&(_, c)| c).collect();
            words.push(Located { value, span: Span::new(file, start..last + c.len_utf8()) });
        }
    };
    loop {
        line = skip_blanks(line);
        if matches!(line, [] | [(_, '*'), (_, '>'), ..]) {
            return words;
        }
        let mut quote = None;
        let length = line.iter().position(|&(_, c)| {
            if matches!(c, '\'' | '"') && quote.take_if(|open| *open == c).is_none() {
                quote.get_or_insert(c);
            }
            quote.is_none() && c.is_whitespace()
        });
        let word;
        (word, line) = line.split_at(length.unwrap_or(line.len()));
        match word {
            [rest @ .., (_, ',' | ';')] => push(rest),
            [rest @ .., (_, '.')] => {
                push(rest);
                push(&word[rest.len()..]);
            }
            _ => push(word),
        }
    }
}
