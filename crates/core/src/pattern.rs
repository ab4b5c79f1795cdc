//! Table names as users write them.

use std::fmt;

/// `schema.table`, where `*` stands for any text. [`TablePattern::or_schema`] supplies a missing
/// schema.
///
/// A part in double quotes or backticks is taken literally. Any other part matches as written or,
/// as in SQL, in lower case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TablePattern {
    schema: Part,
    table: Part,
    /// Whether the user wrote the schema.
    names_schema: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Part {
    text: String,
    quoted: bool,
}

impl TablePattern {
    pub fn parse(text: &str) -> Option<Self> {
        let unquoted = |text: &str| Part { text: text.into(), quoted: false };
        let text = text.trim();
        if text == "*" {
            return Some(Self { schema: unquoted("*"), table: unquoted("*"), names_schema: true });
        }
        let (first, rest) = Part::parse(text, true)?;
        if rest.is_empty() {
            return Some(Self { schema: unquoted(""), table: first, names_schema: false });
        }
        let (table, rest) = Part::parse(rest.strip_prefix('.')?, false)?;
        rest.is_empty().then_some(Self { schema: first, table, names_schema: true })
    }

    /// Matches every table in `schema`, where `*` stands for every schema.
    pub fn all_in(schema: &str) -> Self {
        let any = Part { text: "*".into(), quoted: false };
        Self { schema: any.clone(), table: any, names_schema: false }.or_schema(schema)
    }

    /// Sets the pattern's schema, unless the user wrote one.
    pub fn or_schema(mut self, schema: &str) -> Self {
        if !self.names_schema {
            self.schema = Part { text: schema.into(), quoted: schema != "*" };
        }
        self
    }

    /// Text from which `parse` makes a pattern that matches the same tables.
    pub fn spelling(&self) -> String {
        let spell = |Part { text, quoted }: &Part| {
            if *quoted { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.clone() }
        };
        format!("{}.{}", spell(&self.schema), spell(&self.table))
    }

    /// The schema and the table, as written or implied.
    pub fn texts(&self) -> [&str; 2] {
        [&self.schema.text, &self.table.text]
    }

    pub fn has_wildcard(&self) -> bool {
        [&self.schema, &self.table].iter().any(|part| !part.quoted && part.text.contains('*'))
    }

    pub fn matches(&self, schema: &str, table: &str) -> bool {
        self.table.matches(table)
            && (self.schema.matches(schema) || (schema.is_empty() && !self.names_schema))
    }

    /// As [`TablePattern::matches`], and also whatever the letter case of the table's own name.
    pub fn matches_in_any_case(&self, schema: &str, table: &str) -> bool {
        self.matches(schema, table) || self.matches(&schema.to_lowercase(), &table.to_lowercase())
    }

    /// Whether every table that `other` matches is certain to match this pattern too.
    pub fn includes(&self, other: &Self) -> bool {
        let includes = |own: &Part, other: &Part| {
            own.matches(&other.text) && (other.quoted || !own.quoted || !other.text.contains('*'))
        };
        includes(&self.schema, &other.schema) && includes(&self.table, &other.table)
    }

    /// False only if no table can match both patterns, in any letter case.
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.texts().into_iter().zip(other.texts()).all(|(own, other)| {
            let [own, other] = [own, other].map(str::to_lowercase);
            match (own.split_once('*'), other.split_once('*')) {
                (Some((own, _)), Some((other, _))) => {
                    own.starts_with(other) || other.starts_with(own)
                }
                _ => glob(&own, &other) || glob(&other, &own),
            }
        })
    }

    /// The schema, if one was written, and the table.
    pub fn parts(&self) -> (Option<&str>, &str) {
        (self.names_schema.then_some(&self.schema.text), &self.table.text)
    }

    /// Whether the pattern's text is exactly this table's name.
    pub fn is_exactly(&self, schema: &str, table: &str) -> bool {
        self.schema.text == schema && self.table.text == table
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema.text, self.table.text)
    }
}

impl Part {
    /// Parses a schema or table name, and returns it with the rest of `text`.
    fn parse(text: &str, ends_at_dot: bool) -> Option<(Self, &str)> {
        let Some(quote) = text.chars().next().filter(|first| ['"', '`'].contains(first)) else {
            let end = if ends_at_dot { text.find('.').unwrap_or(text.len()) } else { text.len() };
            return (end > 0)
                .then(|| (Self { text: text[..end].into(), quoted: false }, &text[end..]));
        };
        let mut rest = &text[1..];
        let mut name = String::new();
        loop {
            let (piece, after) = rest.split_once(quote)?;
            name.push_str(piece);
            match after.strip_prefix(quote) {
                Some(after) => rest = after,
                None => return Some((Self { text: name, quoted: true }, after)),
            }
            name.push(quote);
        }
    }

    fn matches(&self, name: &str) -> bool {
        if self.quoted {
            return self.text == name;
        }
        let has_capitals = || self.text.bytes().any(|byte| byte.is_ascii_uppercase());
        glob(&self.text, name) || has_capitals() && glob(&self.text.to_ascii_lowercase(), name)
    }
}

/// Whether `name` matches `pattern`, in which `*` stands for any text.
pub fn glob(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    name.strip_prefix(head)
        .and_then(|rest| rest.strip_suffix(last))
        .and_then(|rest| {
            middle.split('*').try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_by_case_quoting_and_wildcard() {
        for (pattern, schema, table, expected) in [
            ("orders", "public", "orders", true),
            ("orders", "sales", "orders", false),
            ("PUBLIC.Orders", "public", "orders", true),
            ("public.Orders", "public", "Orders", true),
            ("public.orders", "public", "Orders", false),
            (r#"public."Orders""#, "public", "orders", false),
            (r#""a.b"."say ""hi""""#, "a.b", r#"say "hi""#, true),
            ("public.dot.ted", "public", "dot.ted", true),
            ("public.order_*", "public", "order_lines", true),
            ("public.order_*", "public", "orders", false),
            ("*.a*b*a", "x", "aba", true),
            ("*.a*a", "x", "a", false),
            (r#"public."*""#, "public", "orders", false),
            ("*", "any", "thing", true),
            ("`a-b`.`c``d`", "a-b", "c`d", true),
        ] {
            let parsed = TablePattern::parse(pattern).unwrap().or_schema("public");
            assert_eq!(parsed.matches(schema, table), expected, "{pattern} on {schema}.{table}");
            assert_eq!(
                TablePattern::parse(&parsed.spelling()).unwrap().matches(schema, table),
                expected
            );
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        for text in ["", ".", "public.", ".orders", r#""open"#, r#""a"b"#] {
            assert_eq!(TablePattern::parse(text), None, "{text}");
        }
    }
}
