//! Splits DDL into statements and tokens.

use std::sync::Arc;

use waybill_core::{Diagnostic, SourceFile, Span};

use crate::columns::lines;

#[derive(Debug, Clone)]
pub struct Token {
    pub text: String,
    pub is_quoted: bool,
    pub span: Span,
}

impl Token {
    pub fn is(&self, word: &str) -> bool {
        !self.is_quoted && self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub fn is_name(&self) -> bool {
        self.is_quoted || self.text.starts_with(is_word) || self.is_placeholder()
    }

    fn is_placeholder(&self) -> bool {
        !self.is_quoted && placeholder_length(&self.text).is_some()
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(&self.span)
    }
}

/// The tokens of a statement that are yet to be read.
#[derive(Clone, Copy)]
pub struct Tokens<'a>(pub &'a [Token]);

impl<'a> Tokens<'a> {
    /// Takes all of these words, or none.
    pub fn skip(&mut self, words: &[&str]) -> bool {
        let next = self.0.get(..words.len());
        let found =
            next.is_some_and(|next| next.iter().zip(words).all(|(token, word)| token.is(word)));
        found && self.0.split_off(..words.len()).is_some()
    }

    /// Takes a possibly qualified name, and returns its schema and its last part.
    pub fn name(&mut self) -> Option<(Option<String>, String)> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.skip(&["."]) || self.skip(&["/"]) {
            parts.push(self.0.split_off_first().filter(|token| token.is_name())?);
        }
        let name = parts.pop()?.text.clone();
        // A schema that is filled in later may be any.
        Some((
            parts.pop().filter(|schema| !schema.is_placeholder()).map(|it| it.text.clone()),
            name,
        ))
    }

    /// Takes a parenthesised list, and returns its non-empty comma-separated parts.
    pub fn list(&mut self) -> Option<Vec<Tokens<'a>>> {
        if !self.0.first()?.is("(") {
            return None;
        }
        let mut parts = Vec::new();
        let mut start = 1;
        let mut depth = 0;
        for (index, token) in self.0.iter().enumerate() {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            if depth == 0 || (depth == 1 && token.is(",")) {
                if start < index {
                    parts.push(Tokens(&self.0[start..index]));
                }
                start = index + 1;
            }
            if depth == 0 {
                self.0 = &self.0[start..];
                return Some(parts);
            }
        }
        None
    }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || "_#$@".contains(character)
}

/// Splits the file at each terminator, which is `;` until `--#SET TERMINATOR` changes it.
pub fn statements(file: &Arc<SourceFile>) -> Result<Vec<Vec<Token>>, Diagnostic> {
    let text = without_margins(&without_jcl(&file.text));
    let mut statements = Vec::new();
    let mut tokens = Vec::new();
    let mut rest = text.as_str();
    let mut terminator = ';';
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\x1A');
        let start = text.len() - rest.len();
        let unclosed = |what| {
            Diagnostic::error(format!("this {what} is not closed"))
                .at(&Span::new(file, start..start + 1))
        };
        let Some(first) = rest.chars().next() else { break };
        let length = match first {
            '-' if rest.starts_with("--") => {
                let comment;
                (comment, rest) =
                    rest.split_at(rest.find(['\r', '\n', '\u{85}']).unwrap_or(rest.len()));
                let words: Vec<_> = comment[2..].split_whitespace().collect();
                if let [set, name, value] = words[..]
                    && format!("{set} {name}").eq_ignore_ascii_case("#SET TERMINATOR")
                {
                    terminator = value.chars().next().unwrap_or(terminator);
                }
                continue;
            }
            // A final `/*` is JCL's end of input, and not a comment.
            '/' if rest.trim_end() == "/*" => break,
            '/' if rest.starts_with("/*") => {
                rest = rest[2..].split_once("*/").ok_or_else(|| unclosed("comment"))?.1;
                continue;
            }
            '\'' | '"' | '`' => quoted_length(rest, first).ok_or_else(|| unclosed("quote"))?,
            '[' => quoted_length(rest, ']').ok_or_else(|| unclosed("bracket"))?,
            '<' | '&' | '$' if let Some(length) = placeholder_length(rest) => length,
            _ if is_word(first) && first != terminator => {
                rest.find(|c| !is_word(c) || c == terminator).unwrap_or(rest.len())
            }
            _ => first.len_utf8(),
        };
        let written;
        (written, rest) = rest.split_at(length);
        if first == terminator {
            statements.push(std::mem::take(&mut tokens));
            continue;
        }
        let is_quoted = matches!(first, '"' | '`' | '[');
        // db2look pads a schema's name inside its quotes.
        let text = if is_quoted {
            written[1..length - 1].trim_end().replace("\"\"", "\"")
        } else {
            written.into()
        };
        tokens.push(Token { text, is_quoted, span: Span::new(file, start..start + length) });
    }
    statements.push(tokens);
    Ok(statements)
}

/// The length of a name that is filled in when a job is installed or run: `<NAME>`, `${NAME}`, or
/// JCL's `&NAME.`.
fn placeholder_length(text: &str) -> Option<usize> {
    let forms = [("<", ">"), ("${", "}"), ("&", ".."), ("&", "")];
    forms.into_iter().find_map(|(open, close)| {
        let name = text.strip_prefix(open)?;
        let length = name.find(|c| !is_word(c)).unwrap_or(name.len());
        // Of two periods, the second separates the schema from the table.
        (length > 0 && name[length..].starts_with(close))
            .then_some(open.len() + length + close.len().min(1))
    })
}

/// Blanks the statements of a job, and its in-stream data that defines no table or index. Byte
/// offsets do not change.
fn without_jcl(text: &str) -> String {
    let mut blanked = text.to_owned();
    if !lines(text).next().is_some_and(|(_, line)| line.starts_with("//")) {
        return blanked;
    }
    let all = Vec::from_iter(lines(text));
    let is_jcl =
        |line: &str| line.starts_with("//") || (line.starts_with("/*") && !line.contains("*/"));
    for part in all.chunk_by(|(_, a), (_, b)| is_jcl(a) == is_jcl(b)) {
        let mentions = |word| part.iter().any(|(_, line)| line.to_ascii_uppercase().contains(word));
        if is_jcl(part[0].1) || !(mentions("TABLE") || mentions("INDEX")) {
            for &(start, line) in part {
                // The end of the data ends its last statement.
                blanked.replace_range(
                    start..start + line.len(),
                    &(";".to_owned() + &" ".repeat(line.len() - 1)),
                );
            }
        }
    }
    blanked
}

/// The length of the quoted token that starts `text`. A doubled `close` does not end the token.
fn quoted_length(text: &str, close: char) -> Option<usize> {
    let mut length = 1;
    loop {
        length += text[length..].find(close)? + 1;
        if !text[length..].starts_with(close) {
            return Some(length);
        }
        length += 1;
    }
}

/// Blanks sequence numbers, and the comments of a DCLGEN's COBOL. Byte offsets do not change.
fn without_margins(text: &str) -> String {
    let column = |line: &str, index| line.char_indices().nth(index).map(|(at, _)| at);
    let tail = |line| {
        column(line, 72).map(|at| line[at..].trim_end()).filter(|tail: &&str| !tail.is_empty())
    };
    let is_sequence = |tail: &str| {
        tail.len() == 8
            && tail.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && tail[4..].parse::<u16>().is_ok()
    };
    let are_all_numbered = lines(text).filter_map(|(_, line)| tail(line)).all(is_sequence);
    let is_cobol = text.to_ascii_uppercase().contains("END-EXEC");

    let mut blanked = text.to_owned();
    for (start, line) in lines(text) {
        let mut blank = |from: usize, to: usize| {
            blanked.replace_range(start + from..start + to, &" ".repeat(to - from))
        };
        let is_numbered = |&at: &usize| {
            are_all_numbered || (line[..at].ends_with("  ") && tail(line).is_some_and(is_sequence))
        };
        if let Some(at) = column(line, 72).filter(is_numbered) {
            blank(at, line.len());
        }
        if !is_cobol {
            continue;
        }
        match line.as_bytes().split_at_checked(6) {
            Some((_, [b'*', ..])) => blank(0, line.len()),
            Some((sequence, _)) if sequence.iter().all(u8::is_ascii_digit) => blank(0, 6),
            _ => {}
        }
    }
    blanked
}
