//! Java's `.properties` syntax.

use std::sync::Arc;

use crate::{Diagnostic, Located, SourceFile, Span};

#[derive(Debug, Clone)]
pub struct Property {
    pub key: Located<String>,
    pub value: Located<String>,
}

/// A character of a logical line, and its offset in the file.
type Char = (usize, char);

/// Returns the file's properties in the order written. A repeated key keeps its last value.
pub fn parse(file: &Arc<SourceFile>, diagnostics: &mut Vec<Diagnostic>) -> Vec<Property> {
    let mut properties = Vec::new();
    for line in logical_lines(&file.text) {
        let (key, value) = split(&line);
        match (unescape(file, key, &line), unescape(file, value, &line)) {
            (Ok(key), Ok(value)) => properties.push(Property { key, value }),
            (Err(diagnostic), _) | (_, Err(diagnostic)) => diagnostics.push(diagnostic),
        }
    }
    let mut seen = std::collections::HashSet::new();
    properties.reverse();
    properties.retain(|property| seen.insert(property.key.value.clone()));
    properties.reverse();
    properties
}

fn is_blank(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\x0C')
}

/// Joins continued lines, and drops comments and blank lines.
fn logical_lines(text: &str) -> Vec<Vec<Char>> {
    let mut lines = Vec::new();
    let mut line: Vec<Char> = Vec::new();
    let mut start = 0;
    while start < text.len() {
        let end = text[start..].find(['\r', '\n']).map_or(text.len(), |length| start + length);
        let content = text[start..end].trim_start_matches(is_blank);
        start = end + if text[end..].starts_with("\r\n") { 2 } else { 1 };
        if line.is_empty() && content.starts_with(['#', '!']) {
            continue;
        }
        line.extend(content.char_indices().map(|(at, c)| (end - content.len() + at, c)));
        let continues = content.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
        if continues {
            line.pop();
        }
        if !line.is_empty() && (!continues || start >= text.len()) {
            lines.push(std::mem::take(&mut line));
        }
    }
    lines
}

/// Splits a logical line into its key and its value, both still escaped.
fn split(line: &[Char]) -> (&[Char], &[Char]) {
    fn skip_blanks(chars: &[Char]) -> &[Char] {
        &chars[chars.iter().take_while(|&&(_, c)| is_blank(c)).count()..]
    }
    let mut escaped = false;
    let end = line.iter().position(|&(_, c)| {
        let ends = !escaped && (c == '=' || c == ':' || is_blank(c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    match skip_blanks(rest) {
        [(_, '=' | ':'), value @ ..] => (key, skip_blanks(value)),
        value => (key, value),
    }
}

/// Resolves the escapes in `chars`. If `chars` is empty, the result has the span of the whole
/// `line`.
fn unescape(
    file: &Arc<SourceFile>,
    chars: &[Char],
    line: &[Char],
) -> Result<Located<String>, Diagnostic> {
    let range_of = |chars: &[Char]| {
        let (first, last) = chars.first().zip(chars.last())?;
        Some(first.0..last.0 + last.1.len_utf8())
    };
    let span = Span::new(file, range_of(chars).or(range_of(line)).unwrap_or_default());
    let mut units = Vec::new();
    let mut rest = chars.iter();
    while let Some(&(at, mut character)) = rest.next() {
        if character == '\\' {
            character = match rest.next().map(|&(_, c)| c) {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0C',
                Some('u') => {
                    let unit = (0..4)
                        .try_fold(0, |unit, _| Some(unit << 4 | rest.next()?.1.to_digit(16)?));
                    units.push(unit.ok_or_else(|| {
                        Diagnostic::error(r"`\u` must be followed by four hexadecimal digits")
                            .fix(r"for a backslash, write `\\`")
                            .at(&Span::new(file, at..at + 1))
                    })? as u16);
                    continue;
                }
                Some(other) => other,
                None => break,
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    match String::from_utf16(&units) {
        Ok(value) => Ok(Located { value, span }),
        Err(_) => Err(Diagnostic::error("this text holds half of a surrogate pair")
            .fix(r"follow `\uD800` to `\uDBFF` with one of `\uDC00` to `\uDFFF`")
            .at(&span)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> (Vec<(String, String)>, Vec<Diagnostic>) {
        let file = Arc::new(SourceFile { path: "p".into(), text: text.into() });
        let mut diagnostics = Vec::new();
        let properties = parse(&file, &mut diagnostics);
        (properties.into_iter().map(|p| (p.key.value, p.value.value)).collect(), diagnostics)
    }

    #[test]
    fn separators_escapes_and_continuations_parse_as_in_java() {
        for (text, key, value) in [
            ("one two = three", "one", "two = three"),
            ("k:=v", "k", "=v"),
            (r"x\ y\=z : v # no comment ", "x y=z", "v # no comment "),
            (r"dir=D:\new\q\\", "dir", "D:\newq\\"),
            ("bare", "bare", ""),
            ("# a comment \\\n! another\r\r\n  k=1,\\\r\n   #2", "k", "1,#2"),
            ("k=old\rk=new\\", "k", "new"),
            (r"\u00a7=\uD83D\uDE00", "§", "😀"),
        ] {
            let (properties, diagnostics) = read(text);
            assert!(diagnostics.is_empty(), "{text}");
            assert_eq!(properties, [(key.into(), value.into())], "{text}");
        }
    }

    #[test]
    fn bad_escapes_are_each_reported_in_place() {
        let (properties, diagnostics) = read("a=\\u12\nb=\\uD83D\nc=1");
        let spans: Vec<_> = diagnostics.iter().map(|p| p.span.clone().unwrap().bytes).collect();
        assert_eq!(spans, [2..3, 9..15]);
        assert_eq!(properties, [("c".into(), "1".into())]);
    }

    proptest! {
        #[test]
        fn any_escaped_pair_reads_back(key in "(?s).{1,8}", value in "(?s).{0,8}") {
            let escape = |text: &str| -> String {
                text.encode_utf16().map(|unit| format!("\\u{unit:04x}\\\n  ")).collect()
            };
            let (properties, _) = read(&format!("{}={}", escape(&key), escape(&value)));
            prop_assert_eq!(properties, [(key, value)]);
        }

        #[test]
        fn diagnostic_spans_lie_within_the_text(text in r"[\\u=: \r\n#éD80a]{0,24}") {
            for diagnostic in read(&text).1 {
                prop_assert!(text.get(diagnostic.span.unwrap().bytes).is_some());
            }
        }
    }
}
