//! One entry of a copybook: a level, a name and clauses.

use waybill_core::{Diagnostic, Located, Span};

use super::picture::{self, Picture};
use super::words::PERIOD;
use super::{MAX_ITEMS, MAX_OCCURRENCES};
use crate::number::Sign;

type Word = Located<String>;

/// A `USAGE` clause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Display,
    National,
    Packed,
    Binary,
    Float(usize),
    Pointer,
}

/// The keywords that start a clause, and so cannot be data names.
const CLAUSES: [&str; 21] = [
    "PIC",
    "PICTURE",
    "USAGE",
    "SIGN",
    "LEADING",
    "TRAILING",
    "OCCURS",
    "REDEFINES",
    "VALUE",
    "VALUES",
    "SYNC",
    "SYNCHRONIZED",
    "JUST",
    "JUSTIFIED",
    "BLANK",
    "INDEXED",
    "ASCENDING",
    "DESCENDING",
    "IS",
    "GLOBAL",
    "EXTERNAL",
];

pub struct Entry {
    pub level: u8,
    /// The span of the entry's name, or of its level number if it has no name.
    pub span: Span,
    pub name: Option<String>,
    pub picture: Option<Picture>,
    pub usage: Option<Usage>,
    pub sign: Option<Sign>,
    /// The minimum and maximum counts.
    pub occurs: Option<(usize, usize)>,
    /// The name after `DEPENDING ON`, then the groups that qualify it with `OF` or `IN`.
    pub depending_on: Vec<Word>,
    pub redefines: Option<Word>,
    pub synchronized: bool,
    pub blank_when_zero: bool,
}

pub fn parse(words: &[Word], diagnostics: &mut Vec<Diagnostic>) -> Vec<Entry> {
    let mut entries = Vec::new();
    for sentence in words.split(|word| word.value == PERIOD) {
        match Clauses(sentence).entry() {
            Ok(Some(entry)) => entries.push(entry),
            Ok(None) => {}
            Err(diagnostic) => diagnostics.push(diagnostic),
        }
        if let Some(extra) = entries.get(MAX_ITEMS) {
            let message = format!("the copybook passes the limit of {MAX_ITEMS} items");
            diagnostics.push(Diagnostic::error(message).at(&extra.span));
            break;
        }
    }
    entries
}

fn usage(word: &str) -> Option<Usage> {
    Some(match word.to_ascii_uppercase().replace("COMPUTATIONAL", "COMP").as_str() {
        "DISPLAY" => Usage::Display,
        "NATIONAL" => Usage::National,
        "COMP-3" | "PACKED-DECIMAL" => Usage::Packed,
        "COMP" | "COMP-0" | "COMP-4" | "COMP-5" | "BINARY" => Usage::Binary,
        "COMP-1" => Usage::Float(4),
        "COMP-2" => Usage::Float(8),
        "POINTER" | "INDEX" => Usage::Pointer,
        _ => return None,
    })
}

fn is(word: &Word, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| word.value.eq_ignore_ascii_case(keyword))
}

fn is_name(word: &Word) -> bool {
    let is_number = word.value.bytes().all(|byte| byte.is_ascii_digit());
    let is_legal = word.value.chars().all(|c| c.is_alphanumeric() || "-_#$@:".contains(c));
    is_legal && !is_number && !is(word, &CLAUSES) && usage(&word.value).is_none()
}

/// The words of an entry that are yet to be read.
struct Clauses<'a>(&'a [Word]);

impl<'a> Clauses<'a> {
    fn take_if(&mut self, test: impl Fn(&Word) -> bool) -> Option<&'a Word> {
        if !test(self.0.first()?) {
            return None;
        }
        self.0.split_off_first()
    }

    /// Takes the next word if it is one of `keywords`.
    fn skip(&mut self, keywords: &[&str]) -> bool {
        self.take_if(|word| is(word, keywords)).is_some()
    }

    /// Takes the operand of `keyword`. `wanted` describes the operand in the error.
    fn after(&mut self, keyword: &Word, wanted: &str) -> Result<&'a Word, Diagnostic> {
        let missing = || keyword.error(format!("`{}` must be followed by {wanted}", keyword.value));
        self.0.split_off_first().ok_or_else(missing)
    }

    /// Parses one entry. Returns `None` for an entry that takes no space in the record.
    fn entry(&mut self) -> Result<Option<Entry>, Diagnostic> {
        while self.skip(&["EJECT", "SKIP1", "SKIP2", "SKIP3"]) {}
        if self.skip(&["TITLE"]) {
            self.0.split_off_first();
        }
        if self.skip(&["EXEC"]) {
            // DCLGEN output declares the table in SQL before the host variables.
            while self.take_if(|word| !is(word, &["END-EXEC"])).is_some() {}
            self.skip(&["END-EXEC"]);
        }
        let Some(first) = self.0.split_off_first() else { return Ok(None) };
        let level = match first.value.parse::<u8>() {
            Ok(level @ 1..=49) => level,
            // A level 77 item belongs to no record.
            Ok(77) => return Ok(None),
            Ok(66 | 88) => {
                let picture = self
                    .0
                    .iter()
                    .find(|word| is(word, &["PIC", "PICTURE"]) || usage(&word.value).is_some());
                // These levels have no picture or usage, so one here belongs to the next entry.
                return if picture.is_some() { Err(lacks_period(first)) } else { Ok(None) };
            }
            _ if is(first, &["COPY"]) => {
                return Err(first
                    .error("`COPY` is not supported")
                    .fix("put that copybook's text here"));
            }
            _ => {
                return Err(first
                    .error(format!("expected a level number, not `{}`", first.value))
                    .fix("start each entry with a level from 01 to 49, and end it with a period"));
            }
        };
        let name = self.take_if(is_name);
        let mut entry = Entry {
            level,
            span: name.unwrap_or(first).span.clone(),
            name: name.filter(|name| !is(name, &["FILLER"])).map(|name| name.value.clone()),
            picture: None,
            usage: None,
            sign: None,
            occurs: None,
            depending_on: Vec::new(),
            redefines: None,
            synchronized: false,
            blank_when_zero: false,
        };
        while let Some(keyword) = self.0.split_off_first() {
            if keyword.value.parse::<u8>().is_ok() {
                return Err(lacks_period(name.unwrap_or(first)));
            }
            self.clause(keyword, &mut entry)?;
        }
        Ok(Some(entry))
    }

    fn clause(&mut self, keyword: &Word, entry: &mut Entry) -> Result<(), Diagnostic> {
        self.skip(&["IS", "ARE"]);
        match keyword.value.to_ascii_uppercase().as_str() {
            "USAGE" | "SIGN" | "IS" | "GLOBAL" | "EXTERNAL" => {}
            "PIC" | "PICTURE" => {
                entry.picture = Some(picture::parse(self.after(keyword, "a picture")?)?)
            }
            "REDEFINES" => entry.redefines = Some(self.after(keyword, "a name")?.clone()),
            "OCCURS" => self.occurs(keyword, entry)?,
            position @ ("LEADING" | "TRAILING") => {
                let separate = self.skip(&["SEPARATE"]);
                self.skip(&["CHARACTER"]);
                entry.sign = Some(Sign { leading: position == "LEADING", separate });
            }
            "VALUE" | "VALUES" => {
                self.skip(&["ALL"]);
                self.after(keyword, "a value")?;
            }
            "SYNC" | "SYNCHRONIZED" => {
                self.skip(&["LEFT", "RIGHT"]);
                entry.synchronized = true;
            }
            "JUST" | "JUSTIFIED" => _ = self.skip(&["RIGHT"]),
            "BLANK" => {
                self.skip(&["WHEN"]);
                entry.blank_when_zero = self.skip(&["ZERO", "ZEROS", "ZEROES"]);
            }
            "INDEXED" | "ASCENDING" | "DESCENDING" => {
                while self.skip(&["IS"]) || self.take_if(is_name).is_some() {}
            }
            other if other.starts_with("COMP-") && usage(other).is_none() => {
                return Err(keyword
                    .error(format!("`{other}` is not an IBM usage, and is not supported"))
                    .fix("describe these bytes with PIC X"));
            }
            other => {
                let unknown = || {
                    let known = CLAUSES.iter().chain(&["COMP", "COMP-3", "BINARY", "DISPLAY"]);
                    keyword
                        .error(format!("unknown clause `{}`", keyword.value))
                        .suggest(other, known)
                };
                entry.usage = Some(usage(other).ok_or_else(unknown)?);
            }
        }
        Ok(())
    }

    fn occurs(&mut self, keyword: &Word, entry: &mut Entry) -> Result<(), Diagnostic> {
        let count = |word: &Word| {
            let count = word.value.parse().ok().filter(|&count| count <= MAX_OCCURRENCES);
            count.ok_or_else(|| {
                word.error(format!("expected a count within the limit of {MAX_OCCURRENCES}"))
            })
        };
        let first = count(self.after(keyword, "a count")?)?;
        let second =
            if self.skip(&["TO"]) { Some(count(self.after(keyword, "a count")?)?) } else { None };
        self.skip(&["TIMES"]);
        if self.skip(&["DEPENDING"]) {
            self.skip(&["ON"]);
            while entry.depending_on.is_empty() || self.skip(&["OF", "IN"]) {
                entry.depending_on.push(self.after(keyword, "the name of its count")?.clone());
            }
        }
        let (min, max) = match (second, entry.depending_on.is_empty()) {
            (None, true) => (first, first),
            (None, false) => (0, first),
            (Some(max), false) => (first, max),
            (Some(_), true) => return Err(keyword.error("a range of counts needs `DEPENDING ON`")),
        };
        if max < min.max(1) {
            return Err(
                keyword.error("the largest count must be at least 1, and not below the smallest")
            );
        }
        entry.occurs = Some((min, max));
        Ok(())
    }
}

fn lacks_period(word: &Word) -> Diagnostic {
    word.error("this entry runs on into the next")
        .fix("end the entry with a period, at or before column 72")
}
