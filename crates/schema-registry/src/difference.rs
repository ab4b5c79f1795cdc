//! Compares two versions of an Avro schema, column by column.

use std::collections::BTreeMap;

use serde_json::Value;

const MAX_LISTED: usize = 10;

/// Lists the columns that were added, changed or removed. Returns `None` if there are none.
pub fn between(old: &str, new: &str) -> Option<String> {
    let [old, new] = [old, new].map(|text| {
        let mut fields = BTreeMap::new();
        flatten(&serde_json::from_str(text).unwrap_or_default(), &mut fields);
        fields
    });
    let changed = new.iter().filter_map(|(name, now)| match old.get(name) {
        None => Some(format!("column `{name}` is new, as {now}")),
        Some(before) => {
            (before != now).then(|| format!("column `{name}` was {before} and is {now}"))
        }
    });
    let gone = old
        .keys()
        .filter(|name| !new.contains_key(*name))
        .map(|name| format!("column `{name}` is gone"));
    let text = Vec::from_iter(changed.chain(gone).take(MAX_LISTED)).join("; ");
    if text.is_empty() { None } else { Some(text) }
}

/// Whether the `stored` schema's field names differ from the `sent` one's, in order.
pub fn is_reordered(stored: &str, sent: &str) -> bool {
    let [stored, sent] =
        [stored, sent].map(|text| field_names(&serde_json::from_str(text).unwrap_or_default()));
    !stored.is_empty() && stored != sent
}

/// The names of the fields of every record in `schema`, in the order of their data.
fn field_names(schema: &Value) -> Vec<String> {
    if let Value::Array(branches) = schema {
        return branches.iter().flat_map(field_names).collect();
    }
    let mut names = schema.get("items").map(field_names).unwrap_or_default();
    for field in schema["fields"].as_array().into_iter().flatten() {
        names.push(field["name"].to_string());
        names.extend(field_names(&field["type"]));
    }
    names
}

/// Adds the fields of every record in `schema` to `fields`, and returns the schema's own type in
/// words.
fn flatten(schema: &Value, fields: &mut BTreeMap<String, String>) -> String {
    for field in schema["fields"].as_array().into_iter().flatten() {
        let ty = flatten(&field["type"], fields);
        fields.insert(field["name"].as_str().unwrap_or_default().into(), ty);
    }
    match schema {
        Value::Array(branches) => {
            Vec::from_iter(branches.iter().map(|branch| flatten(branch, fields))).join(" or ")
        }
        Value::Object(_) if !schema["items"].is_null() => {
            format!("array of {}", flatten(&schema["items"], fields))
        }
        Value::Object(_) if schema["logicalType"] == "decimal" => {
            format!("decimal({},{})", schema["precision"], schema["scale"])
        }
        Value::Object(_) => flatten(schema.get("logicalType").unwrap_or(&schema["type"]), fields),
        other => other.as_str().unwrap_or_default().into(),
    }
}

#[test]
fn reordered_columns_are_found_inside_an_envelope() {
    let envelope = |[first, second]: [&str; 2]| {
        let row = serde_json::json!({"fields": [{"name": first}, {"name": second}]});
        serde_json::json!({"fields": [{"name": "after", "type": ["null", row]}]}).to_string()
    };
    assert!(is_reordered(&envelope(["a", "b"]), &envelope(["b", "a"])));
    assert!(!is_reordered(&envelope(["b", "a"]), &envelope(["b", "a"])));
}
