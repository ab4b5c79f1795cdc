//! Debezium's regular expressions for names, as patterns with `*`.

/// Bounds what nested alternatives expand to.
const MAX_PATTERNS: usize = 10_000;

/// Translates a list of regular expressions. `None` if one uses any syntax beyond `.*`, `.+`, an
/// escaped character, `[.]`, anchors and groups of alternatives.
pub fn patterns(expressions: &str) -> Option<Vec<String>> {
    let each = expressions.split(',').map(str::trim).filter(|it| !it.is_empty());
    Some(each.map(translate).collect::<Option<Vec<_>>>()?.concat())
}

/// As [`patterns`], for the names of tables.
pub fn table_patterns(expressions: &str) -> Option<Vec<String>> {
    patterns(expressions)?.into_iter().map(table_pattern).collect()
}

/// As [`patterns`], for the names of columns: each table's pattern, and the column.
pub fn column_patterns(expressions: &str) -> Option<Vec<(String, String)>> {
    let split = |pattern: String| {
        let (table, column) = pattern.rsplit_once('.')?;
        Some((table_pattern(table.into())?, column.to_owned()))
    };
    let whole_tables = |pattern: String| match pattern.strip_suffix('*') {
        // `public.orders.*` has no dot left before its wildcard.
        Some(table) if table.matches('.').count() == 1 && !table.ends_with('.') => {
            table.to_owned() + ".*"
        }
        _ => pattern,
    };
    patterns(expressions)?.into_iter().map(whole_tables).map(split).collect()
}

/// Makes a translated expression into `schema.table`, if it can. In a regular expression `.*` also
/// matches the dot between the two, and in a pattern `*` does not.
pub fn table_pattern(pattern: String) -> Option<String> {
    match pattern.as_str() {
        // One of several dots stands for some other character.
        _ if pattern.matches('.').count() > 1 => None,
        _ if pattern.contains('.') || pattern == "*" => Some(pattern),
        _ if pattern.find('*').is_some_and(|at| at + 1 == pattern.len()) => Some(pattern + ".*"),
        _ => None,
    }
}

pub fn translate(expression: &str) -> Option<Vec<String>> {
    let mut rest = expression;
    alternatives(&mut rest, 0).filter(|_| rest.is_empty())
}

/// Reads up to the end, or to the `)` that ends the group.
fn alternatives(rest: &mut &str, depth: usize) -> Option<Vec<String>> {
    const MAX_DEPTH: usize = 8;
    let mut done = Vec::new();
    let mut open = vec![String::new()];
    while let Some(first) = rest.chars().next().filter(|&first| first != ')') {
        let fixed = [
            (".*", "*"),
            (".+", "*"),
            ("[.]", "."),
            ("^", ""),
            ("$", ""),
            (r"\.", "."),
            (r"\-", "-"),
            (r"\_", "_"),
            (r"\$", "$"),
        ];
        let choices =
            if let Some((from, to)) = fixed.into_iter().find(|(from, _)| rest.starts_with(from)) {
                *rest = &rest[from.len()..];
                vec![to.to_owned()]
            } else {
                *rest = &rest[first.len_utf8()..];
                match first {
                    '|' => {
                        done.append(&mut open);
                        open.push(String::new());
                        continue;
                    }
                    '(' if depth < MAX_DEPTH => {
                        *rest = rest.strip_prefix("?:").unwrap_or(rest);
                        let inner = alternatives(rest, depth + 1)?;
                        *rest = rest.strip_prefix(')')?;
                        inner
                    }
                    _ if first.is_alphanumeric() || "_.-".contains(first) => vec![first.into()],
                    _ => return None,
                }
            };
        if done.len() + open.len() * choices.len() > MAX_PATTERNS {
            return None;
        }
        open = open
            .iter()
            .flat_map(|head| choices.iter().map(move |tail| format!("{head}{tail}")))
            .collect();
    }
    done.append(&mut open);
    Some(done)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use waybill_core::glob;
    use waybill_format::route::whole_match;

    use super::*;

    #[test]
    fn common_expressions_are_translated_and_others_refused() {
        let translated = table_patterns(r"public.(.*), a[.](b|c)_(x|y),^s\..+$,stock.*");
        assert_eq!(
            translated.unwrap(),
            ["public.*", "a.b_x", "a.b_y", "a.c_x", "a.c_y", "s.*", "stock*.*"]
        );
        for refused in [r"a\.(?!b).+", "a.t[0-9]+", "a.(b)?", "a.b*", "${A}.b", "a.(b"] {
            assert_eq!(table_patterns(refused), None, "{refused}");
        }
    }

    proptest! {
        #[test]
        fn patterns_match_the_names_that_their_expression_does(
            expression in r"(a|b|\\\.|\.\*|\(|\)|\|){1,7}",
            name in "[ab.]{0,4}",
        ) {
            if let Some(patterns) = translate(&expression) {
                let expected = whole_match(&expression).unwrap().is_match(&name);
                prop_assert_eq!(patterns.iter().any(|pattern| glob(pattern, &name)), expected);
            }
        }
    }
}
