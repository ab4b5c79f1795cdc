//! Scans one token at a time, because only the parser knows where a bare path or URL comes next.

use std::ops::Range;

use waybill_core::Decimal;

use super::Literal;
use super::parameters::ExpandedFile;

const SYMBOLS: [&str; 22] = [
    "<>", "!=", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "(", ")", "{", "}", "[", "]", ",",
    ";", ".", "@", "!",
];

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    Word(String),
    /// A name in double quotes, which is never a keyword.
    Quoted(String),
    Literal(Literal),
    /// Inline text, between `/+` and `+/`.
    Inline(String),
    Symbol(&'static str),
    /// Text that is not a token, with its error message.
    Invalid(&'static str),
    End,
}

pub struct Scanner {
    pub source: ExpandedFile,
    offset: usize,
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || "_#$".contains(character)
}

impl Scanner {
    pub fn new(source: ExpandedFile) -> Self {
        Self { source, offset: 0 }
    }

    pub fn next(&mut self) -> (Token, Range<usize>) {
        loop {
            let rest = self.source.text[self.offset..]
                .trim_start_matches(|c: char| c.is_whitespace() || c == '\x1A');
            let start = self.source.text.len() - rest.len();
            let (token, end) = if rest.starts_with("--") {
                (
                    None,
                    rest.find(['\r', '\n']).map_or(self.source.text.len(), |length| start + length),
                )
            } else if rest.starts_with("/*") {
                self.closed(start, 2, "*/")
                    .map_or(self.unclosed("this comment is not closed"), |end| (None, end))
            } else {
                self.token(start, rest)
            };
            self.offset = end;
            if let Some(token) = token {
                return (token, start..end);
            }
        }
    }

    /// Scans again from `start`, up to white space or one of `ends`.
    pub fn bare(&mut self, start: usize, ends: &[char]) -> Range<usize> {
        let mut characters =
            self.source.text[start..].char_indices().map(|(at, c)| (start + at, c));
        let ends = |&(at, c): &(usize, char)| {
            (c.is_whitespace() || ends.contains(&c))
                && !self.source.is_inert(at, start.saturating_sub(1))
        };
        self.offset = characters.find(ends).map_or(self.source.text.len(), |(at, _)| at);
        start..self.offset
    }

    /// The offset after the `close` that ends what opens at `start`. The opening delimiter is
    /// `skip` bytes long.
    fn closed(&self, start: usize, skip: usize, close: &str) -> Option<usize> {
        let mut ends =
            self.source.text[start + skip..].match_indices(close).map(|(at, _)| start + skip + at);
        ends.find(|&at| !self.source.is_inert(at, start)).map(|at| at + close.len())
    }

    fn unclosed(&self, message: &'static str) -> (Option<Token>, usize) {
        (Some(Token::Invalid(message)), self.source.text.len())
    }

    fn token(&self, start: usize, rest: &str) -> (Option<Token>, usize) {
        let (token, length) = match rest.chars().next() {
            None => (Token::End, 0),
            Some('\'') => self.quoted(start, '\'', |text| Token::Literal(Literal::Text(text))),
            Some('"') => self.quoted(start, '"', Token::Quoted),
            Some('x' | 'X') if rest[1..].starts_with('\'') => {
                let (token, length) =
                    self.quoted(start + 1, '\'', |digits| match crate::hex::from_hex(&digits) {
                        Some(bytes) if digits.len() % 2 == 0 => {
                            Token::Literal(Literal::Bytes(bytes))
                        }
                        _ => Token::Invalid("expected pairs of hexadecimal digits"),
                    });
                (token, length + 1)
            }
            Some('/') if rest.starts_with("/+") => match self.closed(start, 2, "+/") {
                Some(end) => {
                    (Token::Inline(self.source.text[start + 2..end - 2].into()), end - start)
                }
                None => return self.unclosed("this inline text is not closed by `+/`"),
            },
            Some(first) if is_word(first) => word(rest),
            Some(other) => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
                Some(symbol) => (Token::Symbol(symbol), symbol.len()),
                None if "‘’“”".contains(other) => {
                    (Token::Invalid("this is a typographic quote; write `'`"), other.len_utf8())
                }
                None => (Token::Invalid("this character has no meaning here"), other.len_utf8()),
            },
        };
        (Some(token), start + length)
    }

    /// Scans quoted text. The token ends at the end of its line at the latest, so that a forgotten
    /// quote affects only that line.
    fn quoted(
        &self,
        start: usize,
        quote: char,
        make: impl FnOnce(String) -> Token,
    ) -> (Token, usize) {
        let mut text = String::new();
        let mut characters = self.source.text[start..].char_indices().skip(1).peekable();
        while let Some((at, character)) = characters.next_if(|&(_, c)| c != '\r' && c != '\n') {
            let is_inert = |at| self.source.is_inert(start + at, start);
            if character == quote
                && !is_inert(at)
                && characters.next_if(|&(at, c)| c == quote && !is_inert(at)).is_none()
            {
                return (make(text), at + 1);
            }
            text.push(character);
        }
        let length = characters.next().map_or(self.source.text.len() - start, |(at, _)| at);
        (Token::Invalid("this quote is not closed on its line"), length)
    }
}

/// Scans the name or number that starts `text`, and returns it with its length.
fn word(text: &str) -> (Token, usize) {
    let span = |text: &str, test: fn(char) -> bool| text.find(|c| !test(c)).unwrap_or(text.len());
    let digits = |text| span(text, |c| c.is_ascii_digit());
    let mut length = span(text, is_word);
    let is_number = digits(text) == length;
    while let Some(rest) = text[length..].strip_prefix('-').filter(|rest| rest.starts_with(is_word))
    {
        // `1-2` is a subtraction, and `1-A` a name.
        if is_number && length == digits(text) && digits(rest) == span(rest, is_word) {
            break;
        }
        length += 1 + span(rest, is_word);
    }
    if length > digits(text) {
        return (Token::Word(text[..length].into()), length);
    }
    let fraction = text[length..].strip_prefix('.').map_or(0, digits);
    length += if fraction > 0 { 1 + fraction } else { 0 };
    let number =
        Decimal::parse(&text[..length]).map(|number| Token::Literal(Literal::Number(number)));
    (number.unwrap_or(Token::Invalid("a number has at most 38 digits")), length)
}
