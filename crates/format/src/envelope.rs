//! A value that holds row images among other members, as Debezium's and scripts' values do: reading
//! its members, and turning it into a delete.

use std::borrow::Cow;
use std::ops::Range;

use serde_json::value::RawValue;

use crate::json::JsonBuffer;

/// The members of a JSON object, each parsed only when it is reached. The iterator ends at the
/// first malformed member.
struct Members<'a> {
    json: &'a [u8],
    at: usize,
}

impl<'a> Members<'a> {
    fn of(json: &'a [u8]) -> Self {
        Self { json, at: 0 }
    }

    /// Consumes `separator` and the JSON value after it.
    fn token(&mut self, separator: u8) -> Option<&'a str> {
        let rest = self.json[self.at..].trim_ascii_start().strip_prefix(&[separator])?;
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<&RawValue>();
        let value = values.next()?.ok()?;
        self.at = self.json.len() - rest.len() + values.byte_offset();
        Some(value.get())
    }
}

impl<'a> Iterator for Members<'a> {
    /// A member's name, and where its value is.
    type Item = (Cow<'a, str>, Range<usize>);

    fn next(&mut self) -> Option<Self::Item> {
        let quoted = self.token(if self.at == 0 { b'{' } else { b',' })?;
        let name = if quoted.contains('\\') {
            Cow::Owned(serde_json::from_str(quoted).ok()?)
        } else {
            Cow::Borrowed(quoted.strip_prefix('"')?.strip_suffix('"')?)
        };
        let length = self.token(b':')?.len();
        Some((name, self.at - length..self.at))
    }
}

/// An envelope as JSON, which is borrowed from the record unless the record is Avro.
pub struct JsonEnvelope<'a>(pub Cow<'a, [u8]>);

impl<'a> JsonEnvelope<'a> {
    /// A member's value. The members after it are not parsed.
    pub fn member(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        let (_, range) = Members::of(&self.0).find(|(other, _)| other == name)?;
        Some(match &self.0 {
            Cow::Borrowed(json) => Cow::Borrowed(&json[range]),
            Cow::Owned(json) => Cow::Owned(json[range].to_vec()),
        })
    }

    /// A member's value, if it is an object.
    pub fn object(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        self.member(name).filter(|value| value.starts_with(b"{"))
    }

    /// A member's text, if it is a string.
    pub fn text(&self, name: &str) -> Option<String> {
        serde_json::from_slice(&self.member(name)?).ok()
    }
}

/// Whether `row` has a value other than null in a member that `is_withheld` names.
pub fn holds_withheld(row: &[u8], is_withheld: &dyn Fn(&str) -> bool) -> bool {
    Members::of(row).any(|(name, value)| &row[value] != b"null" && is_withheld(&name))
}

/// A member's new value.
pub enum Edit {
    Null,
    Int(i64),
    Text(String),
    /// Changes some members of an object, and keeps the rest.
    Members(Vec<(String, Edit)>),
}

impl Edit {
    pub(crate) fn of<'e>(edits: &'e [(String, Edit)], name: &str) -> Option<&'e Edit> {
        edits.iter().find(|(other, _)| other == name).map(|(_, edit)| edit)
    }
}

/// How the envelope of an insert or an update becomes that of a delete.
pub struct DeleteRewrite {
    /// The name of the old row's member, which takes the new row's value.
    pub before: &'static str,
    /// The name of the new row's member, which becomes null.
    pub after: &'static str,
    /// Whether JSON leaves the new row's member out, and does not write a null.
    pub omits_after: bool,
    /// Whether the old row must be null too.
    pub withholds_row: bool,
    /// The other members that change. An edit of a member that the envelope lacks is ignored.
    pub edits: Vec<(String, Edit)>,
}

impl DeleteRewrite {
    /// The rewrite of a value that is the row itself, in which only some members change.
    pub fn of_flat_row(edits: Vec<(String, Edit)>) -> Self {
        Self { before: "", after: "", omits_after: false, withholds_row: false, edits }
    }

    pub(crate) fn has_images(&self) -> bool {
        !self.after.is_empty()
    }

    /// Rewrites a JSON envelope.
    pub fn json(&self, envelope: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(envelope.len());
        let members = Members::of(envelope).filter(|(name, _)| name != self.before);
        out.separated(*b"{}", members, |out, (name, value)| {
            if name != self.after {
                return write_member(out, &name, &envelope[value], &self.edits);
            }
            let row = if self.withholds_row { b"null" } else { &envelope[value] };
            write_member(out, self.before, row, &[]);
            if !self.omits_after {
                out.push(b',');
                write_member(out, self.after, b"null", &[]);
            }
        });
        out
    }
}

fn write_member(out: &mut Vec<u8>, name: &str, value: &[u8], edits: &[(String, Edit)]) {
    out.string(name);
    out.push(b':');
    match Edit::of(edits, name) {
        None => out.extend_from_slice(value),
        Some(Edit::Null) => out.raw("null"),
        Some(Edit::Int(number)) => out.int(*number),
        Some(Edit::Text(text)) => out.string(text),
        Some(Edit::Members(edits)) => {
            out.separated(*b"{}", Members::of(value), |out, (name, inner)| {
                write_member(out, &name, &value[inner], edits);
            });
        }
    }
}
