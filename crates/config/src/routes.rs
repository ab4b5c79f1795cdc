//! A sink's topic templates and `routes`.

use waybill_core::{Diagnostic, Located};
use waybill_format::check_topic_name;
use waybill_format::route::{PLACEHOLDERS, Rewrite, Route, whole_match};

use crate::key::{Defaulted, Key, key, keys};
use crate::reader::{Reader, Section};
use crate::table_rules::NEW_NAME;
use crate::types::{Boolean, Parsed, TEXT};

/// A topic's name, which may hold placeholders.
pub const TOPIC_OR_TEMPLATE: Parsed<String> = Parsed("topic name", check_template);

const EXPRESSION: Parsed<Located<String>> = Parsed("regular expression", Ok);

keys! {
    pub KEYS: "Route", "shaping.md";
    /// A regular expression for a topic's whole name, with no look-around.
    MATCH: Key<Located<String>> = key("match", &EXPRESSION).required(r"'shop\.public\.(.*)'");
    /// The new name, in which `$1` is the expression's first group.
    TOPIC: Key<Located<String>> = key("topic", &TEXT).required("acme.$1");
    /// A field that is added to each key and holds the former name, so that tables which share the
    /// topic share no key.
    KEY_FIELD: Key<String> = key("key_field", &NEW_NAME);
    /// With `key_value`, a regular expression for the former name.
    KEY_MATCH: Key<Located<String>> = key("key_match", &EXPRESSION);
    /// The value of `key_field` if `key_match` matches, with its groups as in `topic`.
    KEY_VALUE: Key<Located<String>> = key("key_value", &TEXT);
    /// Whether the schemas are named after the new topic, and not after the table.
    RENAME_SCHEMAS: Defaulted<bool> = key("rename_schemas", &Boolean).default("false");
}

pub fn read(reader: &mut Reader<'_>, section: &Section) -> Option<Route> {
    let key_keys = [KEY_FIELD.name(), KEY_MATCH.name(), KEY_VALUE.name()];
    if section.has(KEY_MATCH) || section.has(KEY_VALUE) {
        for key in key_keys.into_iter().filter(|key| !section.has(key)) {
            reader.diagnostics.extend(section.missing(key, "…"));
        }
    }
    let (key_field, key_value) =
        (reader.get(section, KEY_FIELD), rewrite(reader, section, KEY_MATCH, KEY_VALUE));
    let renames_schemas = reader.value(section, RENAME_SCHEMAS);
    Some(Route {
        topic: rewrite(reader, section, MATCH, TOPIC)?,
        key_field,
        key_value,
        renames_schemas,
    })
}

fn rewrite(
    reader: &mut Reader<'_>,
    section: &Section,
    expression: Key<Located<String>>,
    replacement: Key<Located<String>>,
) -> Option<Rewrite> {
    let (expression, replacement) =
        (reader.get(section, expression), reader.get(section, replacement));
    let (expression, replacement) = expression.zip(replacement)?;
    let compiled = reader.note(whole_match(&expression.value).map_err(|error| {
        expression.error(format!("this regular expression cannot be used: {error}"))
    }))?;
    reader.note(
        Rewrite::new(compiled, &replacement.value)
            .map_err(|error| replacement.error(format!("this name cannot be made: {error}"))),
    )
}

fn check_template(template: Located<String>) -> Result<String, Diagnostic> {
    let filled = PLACEHOLDERS.iter().fold(template.value.clone(), |name, it| name.replace(it, "x"));
    if filled.contains(['{', '}']) {
        let error = template.error("this topic has an unknown placeholder");
        return Err(error.fix(format!("use {}", PLACEHOLDERS.join(", "))));
    }
    check_topic_name(&template.with(filled)).map(|()| template.value)
}
