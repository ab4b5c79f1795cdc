//! `snapshot.select.statement.overrides`, where a statement only compares columns with constants.

use regex_lite::Regex;

use super::Translation;
use super::document::Map;
use crate::import::text::quoted;

const KEY: &str = "snapshot.select.statement.overrides";
const NAME: &str = r#"(?:\w+|"[^"]+"|`[^`]+`)"#;
const CONSTANT: &str = r"(?:-?[0-9]+(?:\.[0-9]+)?|'(?:[^'\\]|'')*'|true\b|false\b)";

impl Translation {
    pub(super) fn translate_overrides(&mut self) {
        for table in self.settings.list(KEY) {
            let key = format!("{KEY}.{table}");
            let Some(statement) = self.settings.take(&key) else {
                self.settings.refuse(KEY, "a table in it has no statement");
                continue;
            };
            if translate(&statement, &table, self.tables.entry(&table)).is_none() {
                let reason = "`snapshot_where` takes only comparisons of columns with constants, joined by AND";
                self.settings.refuse(&key, reason);
            }
        }
    }
}

fn regex(expression: &str) -> Option<Regex> {
    Regex::new(&format!("(?is)^{expression}")).ok()
}

/// Adds the statement's conditions to the table's `entry`, or returns `None` and adds nothing.
fn translate(statement: &str, table: &str, entry: &mut Map) -> Option<()> {
    let order = format!(r"{NAME}(?:\s+(?:asc|desc))?");
    let select = regex(&format!(
        concat!(
            r"select\s+\*\s+from\s+((?:{0}\.)*{0})(?:\s+where\s+(.*?))?",
            r"(?:\s+order\s+by\s+{1}(?:\s*,\s*{1})*)?\s*;?$"
        ),
        NAME, order
    ))?;
    let parts = select.captures(statement)?;
    let parts_of = |name: &str| name.replace(['"', '`'], "").to_lowercase();
    if !format!(".{}", parts_of(table)).ends_with(&format!(".{}", parts_of(&parts[1]))) {
        return None;
    }
    let Some(mut rest) = parts.get(2).map(|clause| clause.as_str()) else { return Some(()) };
    if regex(r"(?:false|1\s*=\s*[02]|0\s*=\s*1)$")?.is_match(rest) {
        entry.extend("skip", ["read".into()]);
        return Some(());
    }
    let comparison = regex(&format!(
        concat!(
            r"({0})\s*(?:(<>|!=|<=|>=|=|<|>)\s*({1})|\s(not\s+)?in\s*\(((?:\s*{1}\s*,?)+)\)",
            r"|\sis\s+(not\s+)?null)\s*(?:and\s+|$)"
        ),
        NAME, CONSTANT
    ))?;
    let constants = Regex::new(&format!("(?i){CONSTANT}")).ok()?;
    let mut conditions = Map::default();
    while !rest.is_empty() {
        let found = comparison.captures(rest)?;
        let listed = found.get(3).or(found.get(5)).map_or("", |it| it.as_str());
        let values =
            Vec::from_iter(constants.find_iter(listed).map(|it| constant(it.as_str()))).join(", ");
        let is_negated = found.get(4).or(found.get(6)).is_some();
        let (test, value) = match found.get(2).map_or("", |it| it.as_str()) {
            "<" => ("below", values),
            "<=" => ("max", values),
            ">" => ("above", values),
            ">=" => ("min", values),
            _ if values.is_empty() => (if is_negated { "not" } else { "is" }, "[null]".into()),
            // In SQL, a null is not unequal to anything.
            "<>" | "!=" => ("not", format!("[{values}, null]")),
            _ if is_negated => ("not", format!("[{values}, null]")),
            _ => ("is", format!("[{values}]")),
        };
        let tests = conditions.map(unquoted(&found[1]));
        if tests.has(test) {
            return None;
        }
        tests.set(test, value);
        rest = &rest[found[0].len()..];
    }
    entry.nest("snapshot_where", conditions);
    Some(())
}

fn unquoted(name: &str) -> &str {
    name.trim_matches(['"', '`'])
}

/// An SQL constant as YAML.
fn constant(sql: &str) -> String {
    match sql.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(text) => quoted(&text.replace("''", "'")),
        None => sql.to_ascii_lowercase(),
    }
}

#[test]
fn only_plain_comparisons_are_translated() {
    let translated = |clause: &str| {
        let mut entry = Map::default();
        translate(&format!("SELECT * FROM public.t {clause}"), "public.t", &mut entry)?;
        Some(entry.render().split_whitespace().collect::<Vec<_>>().join(" "))
    };
    let clause = r#"where a>=1.5 AND a<3 and "b" NOT IN ('x and y', 'it''s')
        AND c is null ORDER BY a DESC, b;"#;
    assert_eq!(
        translated(clause).unwrap(),
        r#"snapshot_where: a: min: 1.5 below: 3 b: not: ["x and y", "it's", null] c: is: [null]"#
    );
    assert_eq!(translated("WHERE 1 = 0").unwrap(), "skip: [read]");
    for refused in
        ["WHERE a = 1 OR b = 2", "WHERE a = b", "WHERE a > now()", "ORDER BY a LIMIT 5", "JOIN u"]
    {
        assert_eq!(translated(refused), None, "{refused}");
    }
}
