//! One entry of a copybook: a level, a name and clauses.

use waybill_core::{Diagnostic, Located, Span};

use super::picture::{self, Picture};
use super::words::PERIOD;
use super::{MAX_ITEMS, MAX_OCCURRENCES, MAX_RECORD_BYTES};
use crate::number::Sign;

type Word = Located<String>;

/// A `USAGE` clause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Display,
    National,
    DoubleByte,
    Utf8,
    Packed,
    Binary,
    Float(usize),
    /// An address or an index of this many bytes.
    Pointer(usize),
}

/// The keywords that start a clause, and so cannot be data names.
const CLAUSES: [&str; 25] = [
    "GROUP-USAGE",
    "VOLATILE",
    "DYNAMIC",
    "DEPENDING",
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
    /// The picture and the usage, as they were written.
    pub clauses: String,
    pub byte_length: Option<usize>,
    pub usage: Option<Usage>,
    pub sign: Option<Sign>,
    /// The minimum count, and the maximum unless it is `UNBOUNDED`.
    pub occurs: Option<(usize, Option<usize>)>,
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
        "DISPLAY-1" => Usage::DoubleByte,
        "UTF-8" => Usage::Utf8,
        "POINTER" | "POINTER-32" | "FUNCTION-POINTER" | "INDEX" | "OBJECT" => Usage::Pointer(4),
        "PROCEDURE-POINTER" => Usage::Pointer(8),
        _ => return None,
    })
}

pub fn is(word: &Word, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| word.value.eq_ignore_ascii_case(keyword))
}

/// Whether the word begins a clause.
pub fn is_keyword(word: &str) -> bool {
    usage(word).is_some() || CLAUSES.iter().any(|clause| clause.eq_ignore_ascii_case(word))
}

fn is_name(word: &Word) -> bool {
    let is_number = word.value.bytes().all(|byte| byte.is_ascii_digit());
    let is_legal = word.value.chars().all(|c| c.is_alphanumeric() || "-_#$@:".contains(c));
    is_legal && !is_number && !is_keyword(&word.value)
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
            // A level 77 item belongs to no record, and a level 78 item is a constant.
            Ok(77 | 78) => return Ok(None),
            Ok(66 | 88) => {
                let picture = self
                    .0
                    .iter()
                    .find(|word| is(word, &["PIC", "PICTURE"]) || usage(&word.value).is_some());
                // These levels have no picture or usage, so one here belongs to the next entry.
                return if picture.is_some() { Err(lacks_period(first)) } else { Ok(None) };
            }
            // A copybook may hold the headings around its record, and the statements that `copy` expands.
            _ if is(first, &["FD", "SD", "COPY", "REPLACE", "SPECIAL-NAMES", "DECIMAL-POINT"])
                || self.0.first().is_some_and(|next| is(next, &["SECTION", "DIVISION"])) =>
            {
                return Ok(None);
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
            clauses: String::new(),
            byte_length: None,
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
            "USAGE" | "GROUP-USAGE" | "SIGN" | "IS" | "GLOBAL" | "VOLATILE" | "NATIVE" => {}
            "EXTERNAL" if self.skip(&["AS"]) => _ = self.after(keyword, "a name")?,
            "EXTERNAL" => {}
            "DATE" if self.skip(&["FORMAT"]) => {
                self.skip(&["IS"]);
                self.after(keyword, "a pattern")?;
            }
            "PIC" | "PICTURE" => {
                let written = self.after(keyword, "a picture")?;
                entry.picture = Some(picture::parse(written)?);
                entry.clauses.insert_str(0, &written.value);
            }
            "BYTE-LENGTH" => {
                let length = self.after(keyword, "a length")?;
                let parsed =
                    length.value.parse().ok().filter(|it| (1..=MAX_RECORD_BYTES).contains(it));
                entry.byte_length =
                    Some(parsed.ok_or_else(|| length.error("this is not a length"))?);
            }
            "DYNAMIC" => {
                return Err(keyword
                    .error(
                        "an item of `DYNAMIC LENGTH` lies outside its record, so no file holds it",
                    )
                    .fix("describe what the program writes in its place"));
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
                entry.clauses += &format!(" {other}");
                if other == "OBJECT" && self.skip(&["REFERENCE"]) {
                    self.take_if(is_name);
                }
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
        let bound = |words: &mut Self| match words.skip(&["UNBOUNDED"]) {
            true => Ok(None),
            false => count(words.after(keyword, "a count")?).map(Some),
        };
        let first = bound(self)?;
        let second = if self.skip(&["TO"]) { Some(bound(self)?) } else { None };
        self.skip(&["TIMES"]);
        if self.skip(&["DEPENDING"]) {
            self.skip(&["ON"]);
            while entry.depending_on.is_empty() || self.skip(&["OF", "IN"]) {
                entry.depending_on.push(self.after(keyword, "the name of its count")?.clone());
            }
        }
        let (min, max) = match (first, second, entry.depending_on.is_empty()) {
            (Some(count), None, true) => (count, first),
            (_, None, false) => (0, first),
            (Some(min), Some(max), false) => (min, max),
            _ => return Err(keyword.error("a range of counts needs `DEPENDING ON`")),
        };
        if max.is_some_and(|max| max < min.max(1)) {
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
