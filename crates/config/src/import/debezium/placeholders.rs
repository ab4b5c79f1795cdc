//! Values with Kafka Connect's placeholders, such as `${env:NAME}` and `${file:PATH:KEY}`.

use super::document::Map;
use crate::import::text::quoted;

/// What a placeholder refers to.
enum Reference<'a> {
    Variable(&'a str),
    /// A file, and a property in it if it is not the whole value.
    File(String, Option<&'a str>),
    /// A secret in some other store, for which the user sets a variable.
    Other(&'a str),
}

impl<'a> Reference<'a> {
    fn parse(inside: &'a str) -> Self {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        };
        let parts =
            inside.split_once(':').map(|(provider, rest)| (provider, rest, rest.split_once(':')));
        match parts {
            None if is_name(inside) => Self::Variable(inside),
            Some(("env", rest, _)) if is_name(rest.trim_start_matches(':')) => {
                Self::Variable(rest.trim_start_matches(':'))
            }
            Some(("file", _, Some((path, key)))) => Self::File(path.into(), Some(key)),
            Some(("dir" | "directory", _, Some((folder, name)))) => {
                Self::File(format!("{folder}/{name}"), None)
            }
            _ => Self::Other(inside),
        }
    }

    /// The reference as a pipeline file writes it.
    fn spelling(&self) -> String {
        match self {
            Self::Variable(name) => format!("${{{name}}}"),
            Self::File(path, Some(key)) => format!("${{file:{path}:{key}}}"),
            Self::File(path, None) => format!("${{file:{path}}}"),
            Self::Other(inside) => {
                let name = inside.split_once(':').map_or(*inside, |(_, rest)| rest);
                let words =
                    name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
                format!("${{{}}}", Vec::from_iter(words).join("_").to_ascii_uppercase())
            }
        }
    }
}

/// Each stretch of plain text, with the placeholder that follows it.
fn pieces(mut text: &str) -> impl Iterator<Item = (&str, Option<Reference<'_>>)> {
    std::iter::from_fn(move || {
        let placeholder =
            text.split_once("${").and_then(|(plain, rest)| Some((plain, rest.split_once('}')?)));
        match placeholder {
            Some((plain, (inside, rest))) => {
                text = rest;
                Some((plain, Some(Reference::parse(inside))))
            }
            None => (!text.is_empty()).then(|| (std::mem::take(&mut text), None)),
        }
    })
}

pub fn has_placeholder(text: &str) -> bool {
    pieces(text).any(|(_, reference)| reference.is_some())
}

/// `text` with `escape` applied to all but its placeholders.
pub fn escape_around(text: &str, escape: impl Fn(&str) -> String) -> String {
    let mut rest = text;
    let mut escaped = String::new();
    while let Some((plain, after)) = rest.split_once("${")
        && let Some((inside, after)) = after.split_once('}')
    {
        escaped += &format!("{}${{{inside}}}", escape(plain));
        rest = after;
    }
    escaped + &escape(rest)
}

impl Map {
    /// Sets `key` to a text whose placeholders become waybill's.
    pub fn set_text(&mut self, key: &str, text: &str) {
        if !has_placeholder(text) {
            return self.set(key, quoted(text));
        }
        let mut filled = String::new();
        for (plain, reference) in pieces(text) {
            filled += plain;
            let Some(reference) = reference else { continue };
            filled += &reference.spelling();
            if let Reference::Other(inside) = reference {
                let name = reference.spelling();
                self.note(&format!(
                    "Set {} to the value of {}.",
                    name.trim_matches(['$', '{', '}']),
                    inside.escape_debug()
                ));
            }
        }
        self.set(key, serde_json::Value::from(filled).to_string());
    }

    /// Sets `key` to a password that is a placeholder, and returns false for one that is written out.
    pub fn set_password(&mut self, key: &str, text: &str) -> bool {
        match Vec::from_iter(pieces(text)).as_slice() {
            [("", Some(Reference::File(path, property)))] => {
                let source = self.map(key);
                source.set("file", quoted(path));
                source.set_if("key", property.map(quoted));
            }
            [("", Some(_))] => self.set_text(key, text),
            _ => return false,
        }
        true
    }
}

/// Whether `text` is one placeholder, and so reveals nothing.
pub fn is_placeholder(text: &str) -> bool {
    matches!(Vec::from_iter(pieces(text))[..], [("", Some(_))])
}
