//! An outbox's payload, as Debezium's `table.expand.json.payload` writes it again.

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::json::JsonBuffer;

/// What a payload keeps when it is expanded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExpandJson {
    /// Members that are null or empty arrays are left out.
    WithoutNulls,
    /// Only members that are empty arrays are left out.
    WithNulls,
}

/// As deep as the JSON parser goes.
const MAX_DEPTH: usize = 128;

impl ExpandJson {
    /// The object in `text`, with no white space and its members in their order. `None` if `text`
    /// is not a JSON object.
    pub fn expand(self, text: &str) -> Option<Vec<u8>> {
        let mut out = Vec::with_capacity(text.len());
        let root: &RawValue = serde_json::from_str(text).ok()?;
        if !text.starts_with('{') {
            return None;
        }
        self.write(&mut out, root, 0)?;
        Some(out)
    }

    fn write(self, out: &mut Vec<u8>, value: &RawValue, depth: usize) -> Option<()> {
        let json = value.get();
        let mut written = Some(());
        match json.as_bytes().first()? {
            _ if depth > MAX_DEPTH => return None,
            b'{' => {
                let mut members =
                    serde_json::Deserializer::from_str(json).deserialize_map(Members).ok()?;
                members.retain(|(_, value)| self.keeps(value.get()));
                out.separated(*b"{}", members, |out, (name, value)| {
                    out.string(&name);
                    out.push(b':');
                    written = written.and(self.write(out, value, depth + 1));
                });
            }
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
                out.separated(*b"[]", items, |out, item| {
                    written = written.and(self.write(out, item, depth + 1))
                });
            }
            b'"' => out.string(&serde_json::from_str::<String>(json).ok()?),
            _ => out.raw(json),
        }
        written
    }

    fn keeps(self, member: &str) -> bool {
        let is_empty_array = member.strip_prefix('[').is_some_and(|rest| rest.trim_start() == "]");
        !is_empty_array && (member != "null" || self == Self::WithNulls)
    }
}

/// Reads an object's members in their order.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn nulls_and_empty_arrays_are_left_out() {
        let text = r#"{"b": 1.50, "n": null, "a": [ ], "o": {"x": null, "l": [1, null]}}"#;
        let expanded = |mode: ExpandJson| String::from_utf8(mode.expand(text).unwrap()).unwrap();
        assert_eq!(expanded(ExpandJson::WithoutNulls), r#"{"b":1.50,"o":{"l":[1,null]}}"#);
        assert_eq!(
            expanded(ExpandJson::WithNulls),
            r#"{"b":1.50,"n":null,"o":{"x":null,"l":[1,null]}}"#
        );
    }

    proptest! {
        #[test]
        fn whatever_is_expanded_is_json(text in r#"\{("a":|[\[\]{},1 ]|null|"\\n"){0,8}\}"#) {
            let expanded = ExpandJson::WithoutNulls.expand(&text);
            prop_assert_eq!(expanded.is_some(), serde_json::from_str::<&RawValue>(&text).is_ok());
            prop_assert!(expanded.is_none_or(|json| serde_json::from_slice::<&RawValue>(&json).is_ok()));
        }
    }
}
