//! The parser's token stream, which has one token of look-ahead and runs through included files.

use std::ops::Range;
use std::sync::Arc;

use waybill_core::{Diagnostic, Located, SourceFile, Span};

use super::parameters::ExpandedFile;
use super::scanner::{Scanner, Token};
use super::{Literal, Name, Syntax};
use crate::load_context::LoadContext;

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 1000;
/// The largest size of a script, with its includes and parameters expanded.
const MAX_SCRIPT_BYTES: usize = 4 << 20;
const MAX_NESTING: usize = 64;
const MAX_DIAGNOSTICS: usize = 200;

pub type Parsed<T> = Result<T, Diagnostic>;

pub struct Parser<'a> {
    context: &'a LoadContext<'a>,
    /// The script, then each file that is being included.
    scanners: Vec<Scanner>,
    /// The current token.
    pub token: Token,
    range: Range<usize>,
    /// The span of the previous token.
    pub previous: Span,
    bytes_left: usize,
    includes: usize,
    depth: usize,
    pub syntax: Syntax,
    pub diagnostics: Vec<Diagnostic>,
}

/// Parses a script. The tree holds whatever could be parsed, even if there are errors.
pub fn parse(
    file: &Arc<SourceFile>,
    context: &LoadContext<'_>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Syntax {
    let mut parser = Parser {
        context,
        scanners: Vec::new(),
        token: Token::End,
        range: 0..0,
        previous: Span::new(file, 0..0),
        bytes_left: MAX_SCRIPT_BYTES,
        includes: 0,
        depth: 0,
        syntax: Syntax::default(),
        diagnostics: Vec::new(),
    };
    match parser.enter(file.clone()) {
        Ok(()) => parser.scan(),
        Err(diagnostic) => parser.diagnostics.push(diagnostic.at(&parser.previous)),
    }
    parser.commands();
    diagnostics.append(&mut parser.diagnostics);
    parser.syntax
}

impl Parser<'_> {
    fn enter(&mut self, file: Arc<SourceFile>) -> Parsed<()> {
        let source = ExpandedFile::new(file, self.context.parameters, self.bytes_left);
        let source = source.ok_or_else(|| {
            Diagnostic::error("with its includes, the script passes the limit of 4 MiB")
        })?;
        self.bytes_left -= source.text.len();
        self.scanners.push(Scanner::new(source));
        Ok(())
    }

    fn scan_here(&mut self) {
        if let Some(scanner) = self.scanners.last_mut() {
            (self.token, self.range) = scanner.next();
        }
    }

    /// Finds the next token, in whichever file has it.
    fn scan(&mut self) {
        self.scan_here();
        loop {
            if self.diagnostics.len() >= MAX_DIAGNOSTICS {
                self.token = Token::End;
                return;
            } else if self.token == Token::End && self.scanners.len() > 1 {
                self.scanners.pop();
            } else if self.is("#INCLUDE") {
                if let Err(diagnostic) = self.include() {
                    self.diagnostics.push(diagnostic);
                }
            } else {
                return;
            }
            self.scan_here();
        }
    }

    fn include(&mut self) -> Parsed<()> {
        self.scan_here();
        let path = self.take_bare("a path", &[';'])?;
        // A `;` after the path is read once the included file has ended, as an empty command.
        let including = self.scanners.last().map(|scanner| scanner.source.file.path.as_str());
        let file = self.context.read(&path, including.unwrap_or_default())?;
        self.includes += 1;
        if self.scanners.iter().any(|scanner| scanner.source.file.path == file.path) {
            return Err(path
                .error(format!("{} includes itself", file.path))
                .fix("remove this line"));
        } else if self.scanners.len() > MAX_INCLUDE_DEPTH || self.includes > MAX_INCLUDES {
            return Err(path.error(format!(
                "includes pass the limit of {MAX_INCLUDE_DEPTH} levels or {MAX_INCLUDES} files"
            )));
        }
        self.enter(file).map_err(|diagnostic| diagnostic.at(&path.span))
    }

    /// The span of the current token, or of the last token at the end of the script.
    pub fn span(&self) -> Span {
        match self.scanners.last() {
            Some(scanner) if self.token != Token::End => scanner.source.span(self.range.clone()),
            _ => self.previous.clone(),
        }
    }

    /// Makes the current token the previous one, and reports any unset parameters in it.
    fn consume(&mut self) {
        self.previous = self.span();
        let Some(scanner) = self.scanners.last() else { return };
        for error in scanner.source.errors(&self.range) {
            self.diagnostics.push(error.clone());
            self.syntax.unset_parameters.push(self.previous.clone());
        }
    }

    pub fn advance(&mut self) {
        if self.token != Token::End {
            self.consume();
            self.scan();
        }
    }

    /// Whether the current token is this keyword, in any letter case, or this symbol.
    pub fn is(&self, expected: &str) -> bool {
        match &self.token {
            Token::Word(word) => word.eq_ignore_ascii_case(expected),
            Token::Symbol(symbol) => *symbol == expected,
            _ => false,
        }
    }

    pub fn is_any(&self, choices: &[&str]) -> bool {
        choices.iter().any(|choice| self.is(choice))
    }

    /// Advances if the current token is `expected`, and returns whether it was.
    pub fn skip(&mut self, expected: &str) -> bool {
        let found = self.is(expected);
        if found {
            self.advance();
        }
        found
    }

    /// Consumes each of the words in `phrase`, or fails at the first that is missing.
    pub fn expect(&mut self, phrase: &str) -> Parsed<()> {
        for word in phrase.split(' ') {
            if !self.skip(word) {
                return Err(self.unexpected(&format!("`{word}`")));
            }
        }
        Ok(())
    }

    pub fn unexpected(&self, wanted: &str) -> Diagnostic {
        let message = match &self.token {
            Token::Invalid(message) => (*message).into(),
            Token::End => format!("expected {wanted}, but the script ends"),
            Token::Word(word) => format!("expected {wanted}, not `{word}`"),
            Token::Symbol(symbol) => format!("expected {wanted}, not `{symbol}`"),
            _ => format!("expected {wanted}"),
        };
        Diagnostic::error(message).at(&self.span())
    }

    /// Consumes the current token, and returns `value` with that token's span.
    pub fn take<T>(&mut self, value: T) -> Located<T> {
        self.advance();
        Located { value, span: self.previous.clone() }
    }

    pub fn name(&mut self, wanted: &str) -> Parsed<Name> {
        match self.token.clone() {
            Token::Word(name) | Token::Quoted(name) => Ok(self.take(name)),
            _ => Err(self.unexpected(wanted)),
        }
    }

    pub fn text(&mut self) -> Parsed<Name> {
        match self.token.clone() {
            Token::Literal(Literal::Text(text)) => Ok(self.take(text)),
            _ => Err(self.unexpected("text in single quotes")),
        }
    }

    pub fn count(&mut self) -> Parsed<Located<usize>> {
        let count = match &self.token {
            Token::Literal(Literal::Number(number)) => {
                number.to_int().and_then(|count| count.try_into().ok())
            }
            _ => None,
        };
        count.map(|count| self.take(count)).ok_or_else(|| self.unexpected("a whole number"))
    }

    /// Parses a path, a URL or a topic: in quotes, or up to white space or one of `ends`.
    pub fn bare(&mut self, wanted: &str, ends: &[char]) -> Parsed<Name> {
        self.take_bare(wanted, ends).inspect(|_| self.scan())
    }

    fn take_bare(&mut self, wanted: &str, ends: &[char]) -> Parsed<Name> {
        let value = match (&self.token, self.scanners.last_mut()) {
            (Token::Literal(Literal::Text(text)), _) => text.clone(),
            (Token::Quoted(text), Some(scanner))
                if !scanner.source.text[self.range.end..].starts_with('.') =>
            {
                text.clone()
            }
            (Token::End | Token::Symbol(";"), _) | (_, None) => return Err(self.unexpected(wanted)),
            (_, Some(scanner)) => {
                self.range = scanner.bare(self.range.start, ends);
                scanner.source.text[self.range.clone()].into()
            }
        };
        self.consume();
        Ok(Located { value, span: self.previous.clone() })
    }

    /// Parses one or more items, separated by commas.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.skip(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Runs `parse` one level deeper, or fails at the nesting limit.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_NESTING {
            let diagnostic = Diagnostic::error(format!(
                "this passes the limit of {MAX_NESTING} levels of nesting"
            ));
            return Err(diagnostic
                .at(&self.span())
                .fix("use a variable or a procedure for a part of it"));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// The span from `start` to the end of the previous token.
    pub fn since(&self, start: &Span) -> Span {
        let is_same_file = Arc::ptr_eq(&start.file, &self.previous.file);
        let end = if is_same_file {
            self.previous.bytes.end.max(start.bytes.end)
        } else {
            start.bytes.end
        };
        Span::new(&start.file, start.bytes.start..end)
    }

    /// Whether the token is the first on its line. Line ends have no meaning in the language, but
    /// they show where to resume after an error.
    pub fn starts_a_line(&self) -> bool {
        let Span { file, bytes } = self.span();
        let before = file.text.get(..bytes.start).unwrap_or_default().trim_end_matches([' ', '\t']);
        before.is_empty() || before.ends_with(['\n', '\r'])
    }
}
