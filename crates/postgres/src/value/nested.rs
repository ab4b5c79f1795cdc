//! Parsing arrays, composites and `hstore`s. Each public function parses all of its text, or fails.

use std::borrow::Cow;

use waybill_core::{Value, Values};

use super::Codec;

/// PostgreSQL's `MAXDIM`.
const MAX_DIMENSIONS: usize = 6;

pub fn array(text: &str, element: &Codec, delimiter: char, values: &mut Values) -> Option<()> {
    // Lower bounds other than 1 come first, as in `[0:1]={7,8}`.
    let mut rest = if text.starts_with('[') { text.split_once('=')?.1 } else { text };
    dimension(&mut rest, element, delimiter, MAX_DIMENSIONS, values)?;
    rest.is_empty().then_some(())
}

/// Appends one `{…}` as a list. `depth` is the number of dimensions still allowed, with this one.
fn dimension(
    rest: &mut &str,
    element: &Codec,
    delimiter: char,
    depth: usize,
    values: &mut Values,
) -> Option<()> {
    *rest = rest.strip_prefix('{')?;
    let list = values.begin_list();
    while !rest.starts_with('}') {
        if rest.starts_with('{') {
            if depth <= 1 {
                return None;
            }
            dimension(rest, element, delimiter, depth - 1, values)?;
        } else if rest.starts_with('"') {
            element.push(&quoted(rest)?, values)?;
        } else {
            match bare(rest, [delimiter, '}'])? {
                "NULL" => values.push(Value::Null),
                text => element.push(text, values)?,
            }
        }
        if !rest.starts_with('}') {
            *rest = rest.strip_prefix(delimiter)?;
        }
    }
    *rest = &rest[1..];
    values.end_list(list);
    Some(())
}

/// Appends a composite's members to the open list.
pub fn members(text: &str, members: &[Codec], values: &mut Values) -> Option<()> {
    let rest = &mut text.strip_prefix('(')?;
    for (index, member) in members.iter().enumerate() {
        if index > 0 {
            *rest = rest.strip_prefix(',')?;
        }
        if rest.starts_with('"') {
            member.push(&quoted(rest)?, values)?;
        } else {
            match bare(rest, [',', ')'])? {
                "" => values.push(Value::Null),
                text => member.push(text, values)?,
            }
        }
    }
    (*rest == ")").then_some(())
}

/// Appends an `hstore` as a list of alternating keys and values.
pub fn hstore(mut text: &str, values: &mut Values) -> Option<()> {
    let rest = &mut text;
    let list = values.begin_list();
    while !rest.is_empty() {
        values.push(Value::Text(&quoted(rest)?));
        *rest = rest.strip_prefix("=>")?;
        match rest.strip_prefix("NULL") {
            Some(after) => {
                *rest = after;
                values.push(Value::Null);
            }
            None => values.push(Value::Text(&quoted(rest)?)),
        }
        *rest = rest.strip_prefix(", ").unwrap_or(rest);
    }
    values.end_list(list);
    Some(())
}

/// Takes the text before the first of `ends`.
fn bare<'a>(rest: &mut &'a str, ends: [char; 2]) -> Option<&'a str> {
    let (text, after) = rest.split_at(rest.find(ends)?);
    *rest = after;
    Some(text)
}

/// Takes a quoted string. In it, a backslash escapes the next character, and `""` is one quote.
fn quoted<'a>(rest: &mut &'a str) -> Option<Cow<'a, str>> {
    *rest = rest.strip_prefix('"')?;
    let mut text = Cow::Borrowed("");
    loop {
        text += bare(rest, ['"', '\\'])?;
        let mut following = rest[1..].chars();
        if rest.starts_with('"') && !rest[1..].starts_with('"') {
            *rest = following.as_str();
            return Some(text);
        }
        text.to_mut().push(following.next()?);
        *rest = following.as_str();
    }
}
