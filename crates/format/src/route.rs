//! Topic names made from templates and regular expressions.

use regex_lite::Regex;
use waybill_core::Table;

/// In a pattern of topic names, stands for any text. A single `*` stands for `schema.table`.
pub const ANY_TEXT: &str = "**";

/// The placeholders of a topic's template.
pub const PLACEHOLDERS: [&str; 3] = ["{database}", "{schema}", "{table}"];

/// Whether a sink's topic name is a template.
pub fn is_template(topic: &str) -> bool {
    topic.contains('{')
}

/// The template's name for `table`. In MySQL, the schema is the database.
pub(crate) fn fill(template: &str, table: &Table) -> String {
    let database =
        if table.origin.database.is_empty() { &table.schema } else { &table.origin.database };
    fill_with(template, [database, &table.schema, &table.name])
}

/// The pattern of all names that a topic's name or template can give.
pub(crate) fn pattern_of(template: &str) -> String {
    fill_with(template, [ANY_TEXT; 3])
}

/// Fills the placeholders in one pass, so that a table's name is never taken for one.
fn fill_with(template: &str, values: [&str; 3]) -> String {
    let mut name = String::new();
    for piece in template.split_inclusive('}') {
        let mut pairs = PLACEHOLDERS.iter().zip(values);
        match pairs.find_map(|(placeholder, value)| Some([piece.strip_suffix(placeholder)?, value]))
        {
            Some(parts) => name.extend(parts),
            None => name += piece,
        }
    }
    name
}

/// A regular expression for a whole name, and what replaces a name that matches.
#[derive(Debug, Clone)]
pub struct Rewrite {
    expression: Regex,
    replacement: Vec<Piece>,
}

#[derive(Debug, Clone)]
enum Piece {
    Text(char),
    Group(usize),
}

/// Compiles an expression that must match the whole of a name.
pub fn whole_match(expression: &str) -> Result<Regex, String> {
    let compiled = Regex::new(expression).and_then(|_| Regex::new(&format!("^(?:{expression})$")));
    compiled.map_err(|error| error.to_string())
}

impl Rewrite {
    /// `replacement` is in Java's syntax: `$1` or `${name}` for a group, and `\` to escape.
    pub fn new(expression: Regex, replacement: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut rest = replacement.chars();
        while let Some(character) = rest.next() {
            pieces.push(match character {
                '\\' => Piece::Text(rest.next().ok_or("it ends with a backslash")?),
                '$' => {
                    let (group, after) = group_at(rest.as_str(), &expression)
                        .ok_or("a `$` is not followed by one of the expression's groups")?;
                    rest = after.chars();
                    Piece::Group(group)
                }
                _ => Piece::Text(character),
            });
        }
        Ok(Self { expression, replacement: pieces })
    }

    /// The new name, or `None` if `name` does not match.
    pub fn apply(&self, name: &str) -> Option<String> {
        let groups = self.expression.captures(name)?;
        Some(self.render(|index| groups.get(index).map_or("", |group| group.as_str())))
    }

    /// The pattern of all names that [`Rewrite::apply`] can give.
    pub fn pattern(&self) -> String {
        self.render(|_| ANY_TEXT)
    }

    fn render<'a>(&self, group: impl Fn(usize) -> &'a str) -> String {
        let mut name = String::new();
        for piece in &self.replacement {
            match *piece {
                Piece::Text(character) => name.push(character),
                Piece::Group(index) => name += group(index),
            }
        }
        name
    }
}

/// The index of the group that `text` starts with, and the rest of `text`. As in Java, a number has
/// as many digits as still name a group.
fn group_at<'a>(text: &'a str, expression: &Regex) -> Option<(usize, &'a str)> {
    if let Some(braced) = text.strip_prefix('{') {
        let (name, rest) = braced.split_once('}')?;
        return Some((expression.capture_names().position(|it| it == Some(name))?, rest));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    (1..=digits).rev().find_map(|length| {
        let index = text[..length].parse().ok()?;
        (index < expression.captures_len()).then(|| (index, &text[length..]))
    })
}

/// One entry of a sink's `routes`.
#[derive(Debug, Clone)]
pub struct Route {
    pub topic: Rewrite,
    /// A field that is added to each key, and holds the topic's former name.
    pub key_field: Option<String>,
    /// Turns the former name into the value of `key_field`.
    pub key_value: Option<Rewrite>,
    /// Whether the schemas of Debezium's formats are named after the new topic.
    pub renames_schemas: bool,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rewrite(expression: &str, replacement: &str, name: &str) -> Result<Option<String>, String> {
        Ok(Rewrite::new(whole_match(expression)?, replacement)?.apply(name))
    }

    #[test]
    fn replacements_are_read_as_in_java() {
        assert_eq!(rewrite("(a)(b)?", "$1_$2$10", "a"), Ok(Some("a_a0".into())));
        assert_eq!(rewrite("(?<x>.*)", r"${x}\$$0", "a"), Ok(Some("a$a".into())));
        assert_eq!(rewrite("a|b", "c", "ab"), Ok(None));
        assert!(rewrite("(a)", "$2", "a").is_err() && rewrite("a)(b", "", "ab").is_err());
    }

    proptest! {
        #[test]
        fn a_rewritten_name_is_within_the_pattern(replacement in r"[$\\{}x01é]{0,8}") {
            if let Ok(rewrite) = Rewrite::new(whole_match("(?<x>a)b").unwrap(), &replacement) {
                prop_assert!(waybill_core::glob(&rewrite.pattern(), &rewrite.apply("ab").unwrap()));
            }
        }
    }
}
