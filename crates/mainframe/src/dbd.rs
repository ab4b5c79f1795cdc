//! IMS database descriptions: each segment's parent, length and key.

use std::sync::Arc;

use waybill_core::{Diagnostic, Located, SourceFile, Span};

use crate::columns::{Char, columns, lines};

/// IMS's limit for the segment types in one database.
const MAX_SEGMENTS: usize = 255;
/// The largest length or position that a DBD may give, in bytes.
const MAX_SEGMENT_BYTES: usize = 65_535;
/// The index of column 72, where any character continues the statement on the next line.
const CONTINUATION_INDEX: usize = 71;

/// An IMS database, as its DBD describes it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Dbd {
    pub name: String,
    pub segments: Vec<Segment>,
}

/// A segment type, from a `SEGM` statement.
#[derive(Debug, Clone, PartialEq)]
pub struct Segment {
    pub name: String,
    /// An index into [`Dbd::segments`], or `None` for the root.
    pub parent: Option<usize>,
    /// The maximum length in bytes, from `BYTES=`.
    pub max_bytes: Option<usize>,
    /// Whether the segment starts with a two-byte length, which includes those two bytes.
    pub is_variable: bool,
    pub key: Option<SequenceField>,
}

/// A segment's key, from a `FIELD NAME=(name,SEQ)` statement.
#[derive(Debug, Clone, PartialEq)]
pub struct SequenceField {
    pub name: String,
    /// The byte offset in the segment, from 0.
    pub offset: usize,
    pub length: usize,
    /// The field's `TYPE=`: `C` is text, and `P` is a packed decimal.
    pub ty: char,
}

impl Dbd {
    /// Parses a DBD's source. Returns `None` if an error was added to `diagnostics`.
    pub fn parse(file: &Arc<SourceFile>, diagnostics: &mut Vec<Diagnostic>) -> Option<Self> {
        let mut database = Self::default();
        let earlier_diagnostics = diagnostics.len();
        for statement in statements(file) {
            if let Err(diagnostic) = database.apply(&statement) {
                diagnostics.push(diagnostic);
            }
        }
        if database.name.is_empty() && diagnostics.len() == earlier_diagnostics {
            diagnostics.push(
                Diagnostic::error("this file has no `DBD NAME=` statement")
                    .at(&Span::new(file, 0..0))
                    .fix("give the DBD's source, with a blank before each macro"),
            );
        }
        (diagnostics.len() == earlier_diagnostics).then_some(database)
    }

    /// The index of the segment with this name, in any letter case.
    pub fn segment(&self, name: &str) -> Option<usize> {
        self.segments.iter().position(|segment| segment.name.eq_ignore_ascii_case(name))
    }

    /// The segments from the root down to `segment`.
    pub fn path(&self, segment: usize) -> Vec<&Segment> {
        let upwards = std::iter::successors(Some(segment), |&index| self.segments[index].parent);
        let mut path: Vec<_> = upwards.map(|index| &self.segments[index]).collect();
        path.reverse();
        path
    }

    fn apply(&mut self, statement: &Statement) -> Result<(), Diagnostic> {
        let operation = &statement.operation;
        match operation.value.to_ascii_uppercase().as_str() {
            "DBD" | "SEGM" | "FIELD" if statement.operands.ends_with(',') => {
                return Err(operation.error("this statement's operands end in a comma").fix(
                    "remove any blank after the comma; to continue on the next line, put a \
                     character in column 72",
                ));
            }
            _ if statement.runs_on => {
                return Err(operation
                    .error(
                        "this statement has a character in column 72, but the next line does \
                         not continue it",
                    )
                    .fix("shorten its remark, or start the next line in column 16"));
            }
            "DBD" if !self.name.is_empty() => {
                return Err(operation
                    .error("this is a second DBD")
                    .fix("put each DBD in its own file"));
            }
            "DBD" => self.name = statement.required("NAME")?.into(),
            "SEGM" if self.segments.len() == MAX_SEGMENTS => {
                return Err(
                    operation.error(format!("a database has at most {MAX_SEGMENTS} segments"))
                );
            }
            "SEGM" => {
                let parent = statement.values("PARENT").next().filter(|&name| name != "0");
                if parent.is_none() && !self.segments.is_empty() {
                    return Err(operation
                        .error("this is a second root segment")
                        .fix("give it `PARENT=`"));
                }
                let unknown = |name: &str| {
                    let names = self.segments.iter().map(|segment| &segment.name);
                    operation
                        .error(format!("the parent `{name}` is not an earlier segment"))
                        .suggest(name, names)
                };
                let has_length = statement.values("BYTES").next().is_some();
                self.segments.push(Segment {
                    name: statement.required("NAME")?.into(),
                    parent: parent
                        .map(|name| self.segment(name).ok_or_else(|| unknown(name)))
                        .transpose()?,
                    max_bytes: has_length.then(|| statement.number("BYTES")).transpose()?,
                    is_variable: statement.values("BYTES").count() > 1,
                    key: None,
                });
            }
            "FIELD"
                if statement
                    .values("NAME")
                    .nth(1)
                    .is_some_and(|word| word.eq_ignore_ascii_case("SEQ")) =>
            {
                let orphan = || operation.error("this field comes before any `SEGM`");
                let segment = self.segments.last_mut().ok_or_else(orphan)?;
                let ty =
                    match (statement.values("TYPE").next(), statement.values("DATATYPE").next()) {
                        (Some(letter), _) => {
                            letter.chars().next().unwrap_or('X').to_ascii_uppercase()
                        }
                        (None, None | Some("CHAR")) => 'C',
                        (None, Some("DECIMAL")) => 'P',
                        (None, Some(_)) => 'X',
                    };
                let name = statement.required("NAME")?.into();
                let offset = statement.number("START")? - 1;
                let length = statement.number("BYTES")?;
                segment.key.get_or_insert(SequenceField { name, offset, length, ty });
            }
            _ => {}
        }
        Ok(())
    }
}

/// An assembler macro statement, with its continuation lines joined.
struct Statement {
    operation: Located<String>,
    operands: String,
    /// Whether a continuation line looks like another statement, which happens when a remark
    /// reaches column 72.
    runs_on: bool,
}

impl Statement {
    /// The words of a keyword operand's value, ignoring parentheses.
    fn values(&self, keyword: &str) -> impl Iterator<Item = &str> {
        let mut depth = 0i32;
        let mut quoted = false;
        let mut operands = self.operands.split(move |c| {
            quoted ^= c == '\'';
            depth += if quoted { 0 } else { i32::from(c == '(') - i32::from(c == ')') };
            c == ',' && depth == 0 && !quoted
        });
        let value = operands.find_map(|operand| {
            operand.split_once('=').filter(|(key, _)| key.eq_ignore_ascii_case(keyword))
        });
        value.unwrap_or_default().1.split(['(', ')', ',']).filter(|word| !word.is_empty())
    }

    fn required(&self, keyword: &str) -> Result<&str, Diagnostic> {
        self.values(keyword).next().ok_or_else(|| {
            self.operation
                .error(format!("this statement lacks `{keyword}=`"))
                .fix("add the operand; to continue on the next line, put a character in column 72")
        })
    }

    fn number(&self, keyword: &str) -> Result<usize, Diagnostic> {
        let number =
            self.required(keyword)?.parse().ok().filter(|n| (1..=MAX_SEGMENT_BYTES).contains(n));
        number.ok_or_else(|| {
            self.operation.error(format!("`{keyword}=` must be from 1 to {MAX_SEGMENT_BYTES}"))
        })
    }
}

fn statements(file: &Arc<SourceFile>) -> Vec<Statement> {
    let mut statements: Vec<Statement> = Vec::new();
    // Whether the previous line had a continuation character.
    let mut is_continued = false;
    // Whether the current statement's operands continue on this line.
    let mut wants_operands = false;
    for (start, line) in lines(&file.text) {
        let line = columns(start, line);
        let mut text = &line[..line.len().min(CONTINUATION_INDEX)];
        if !is_continued {
            if matches!(text, [(_, '*'), ..] | [(_, '.'), (_, '*'), ..]) {
                continue;
            }
            let first = take_word(&mut text, false);
            // A macro that was typed in column 1 is not a label.
            let is_macro =
                ["DBD", "SEGM", "FIELD"].contains(&text_of(first).to_ascii_uppercase().as_str());
            skip_blanks(&mut text);
            let operation = if is_macro { first } else { take_word(&mut text, false) };
            let range = operation
                .first()
                .map_or(start..start, |&(at, _)| at..at + text_of(operation).len());
            let operation = Located { value: text_of(operation), span: Span::new(file, range) };
            statements.push(Statement { operation, operands: String::new(), runs_on: false });
            wants_operands = true;
        } else if let Some(statement) = statements.last_mut() {
            statement.runs_on |=
                matches!(text_of(text).split_whitespace().next(), Some("SEGM" | "FIELD"));
        }
        if wants_operands && let Some(Statement { operands, .. }) = statements.last_mut() {
            skip_blanks(&mut text);
            *operands += &text_of(take_word(&mut text, operands.matches('\'').count() % 2 == 1));
            wants_operands = operands.is_empty() || operands.ends_with(',') || text.is_empty();
        }
        is_continued = line.get(CONTINUATION_INDEX).is_some_and(|&(_, c)| c != ' ');
    }
    statements
}

fn skip_blanks(text: &mut &[Char]) {
    *text = &text[text.iter().take_while(|&&(_, c)| c == ' ').count()..];
}

/// Takes the text up to the first blank outside quotes.
fn take_word<'a>(text: &mut &'a [Char], mut quoted: bool) -> &'a [Char] {
    let length = text.iter().take_while(|&&(_, c)| {
        quoted ^= c == '\'';
        quoted || c != ' '
    });
    text.split_off(..length.count()).unwrap_or_default()
}

fn text_of(word: &[Char]) -> String {
    word.iter().map(|&(_, c)| c).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::testing::file;

    fn parse(lines: &[&str]) -> Result<Dbd, String> {
        let card = |line: &&str| match line.strip_suffix('+') {
            Some(text) => format!("{text:71}X00000010\r\n"),
            None => format!("{line}\r\n"),
        };
        let mut diagnostics = Vec::new();
        let database =
            Dbd::parse(&file(&lines.iter().map(card).collect::<String>()), &mut diagnostics);
        database.ok_or_else(|| diagnostics[0].to_string())
    }

    #[test]
    fn segments_have_their_parents_and_keys() {
        let database = parse(&[
            "         TITLE 'SEGM NAME=NO, X'",
            "* SEGM NAME=NO",
            "L1       DBD   ACCESS=(HDAM,VSAM),VERSION=,   a remark+",
            "               NAME=SHOP",
            "         SEGM  NAME=STORE,PARENT=0,BYTES=20 PARENT=NO",
            "         FIELD NAME=(STORENO,SEQ,U),+",
            "               START=3,BYTES=4,TYPE=P",
            "         FIELD EXTERNALNAME=CITY,START=7,BYTES=9",
            "         SEGM  NAME=NOTE,PARENT=((STORE,SNGL),(L,P,DB)),BYTES=(90,8)",
            "         DBDGEN",
        ])
        .unwrap();
        let path = database.path(database.segment("note").unwrap());
        let key = SequenceField { name: "STORENO".into(), offset: 2, length: 4, ty: 'P' };
        assert_eq!((database.name.as_str(), path.len(), &path[0].key), ("SHOP", 2, &Some(key)));
        assert_eq!((path[1].is_variable, path[1].max_bytes, &path[1].key), (true, Some(90), &None));
    }

    #[test]
    fn dbd_mistakes_are_reported() {
        let second = |line| parse(&[" DBD NAME=D", " SEGM NAME=ROOT", line]).unwrap_err();
        assert!(second(" SEGM NAME=B,PARENT=ROT").contains("did you mean `ROOT`?"));
        assert!(second(" SEGM NAME=B, PARENT=ROOT").contains("end in a comma"));
        assert!(second(" SEGM NAME=B").contains("second root"));
        assert!(
            parse(&[" DBD NAME=D a long remark+", " SEGM NAME=ROOT"])
                .unwrap_err()
                .contains("column 72")
        );
        assert!(second(" FIELD NAME=(K,SEQ),BYTES=2").contains("lacks `START=`"));
        assert!(second(" FIELD NAME=(K,SEQ),BYTES=2,START=0").contains("from 1 to"));
    }

    const PIECES: [&str; 10] = [
        " DBD NAME=D",
        " SEGM NAME=A",
        ",PARENT=((A",
        " FIELD NAME=(K,SEQ)",
        ",START=1,BYTES=1",
        "'",
        "é",
        "\t",
        "\n",
        "\n",
    ];

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn every_segment_of_any_text_leads_to_a_root(pieces in vec(select(&PIECES[..]), 0..16)) {
            if let Ok(database) = parse(&[&pieces.concat()]) {
                let starts_at_root = |index| database.path(index)[0].parent.is_none();
                prop_assert!((0..database.segments.len()).all(starts_at_root));
            }
        }
    }
}
