//! The pipeline file's JSON Schema, with which an editor completes and checks a file.
//!
//! The schema checks keys and values one at a time. Only the loader knows which go together.

use serde_json::{Map, Value, json};

use crate::key::{AnyKey, Declaration, IfAbsent, KeySet, Shape};
use crate::{graph_form, short_form};

/// The JSON Schema of the pipeline file, in all its forms.
pub fn json_schema() -> Value {
    let mut definitions = Definitions::default();
    let graph_form = definitions.reference_to(&graph_form::KEYS, false);
    let short_form = definitions.reference_to(&short_form::KEYS, false);
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A waybill pipeline",
        "type": "object",
        "if": {"required": ["kind"]},
        "then": graph_form,
        "else": short_form,
        "$defs": definitions.0,
    })
}

/// The schemas of the key sets met so far, by name.
#[derive(Default)]
struct Definitions(Map<String, Value>);

impl Definitions {
    fn reference_to(&mut self, set: &KeySet, is_open: bool) -> Value {
        let mut name = set.title.to_lowercase().replace(' ', "-").replace('`', "");
        if is_open {
            name += "-open";
        }
        if !self.0.contains_key(&name) {
            let definition = self.object(set, is_open);
            self.0.insert(name.clone(), definition);
        }
        json!({"$ref": format!("#/$defs/{name}")})
    }

    fn object(&mut self, set: &KeySet, is_open: bool) -> Value {
        let mut properties = Map::new();
        let mut required = Vec::new();
        for key in set.keys() {
            let Declaration { name, if_absent, .. } = key.declaration();
            properties.insert(name.into(), self.property(key));
            if matches!(if_absent, IfAbsent::Required { .. }) {
                required.push(name);
            }
        }
        json!({
            "type": ["object", "null"],
            "properties": properties,
            "required": required,
            "additionalProperties": is_open,
        })
    }

    fn property(&mut self, key: &dyn AnyKey) -> Value {
        let Declaration { description, if_absent, refuses_empty, .. } = key.declaration();
        let shape = key.shape();
        let mut schema = self.value(&shape);
        if refuses_empty || matches!(if_absent, IfAbsent::Required { .. }) {
            schema["not"] = json!({"type": "null"});
        }
        schema["description"] = description.into();
        if let IfAbsent::Default(text) = if_absent {
            schema["default"] = match shape {
                Shape::Boolean | Shape::Integer { .. } | Shape::Number { .. } => {
                    text.parse().unwrap_or_default()
                }
                _ => text.into(),
            };
        }
        schema
    }

    /// Every value can be null, which counts as absent; and every scalar can hold a variable.
    fn value(&mut self, shape: &Shape) -> Value {
        let or_variable = |schema: Value| {
            let variable = json!({"type": ["string", "null"], "pattern": r"\$\{"});
            json!({"anyOf": [schema, variable]})
        };
        let bound = |number: &i128| serde_json::Number::from_i128(*number);
        match shape {
            Shape::Text(name) => {
                json!({"title": name, "type": ["string", "number", "boolean", "null"]})
            }
            Shape::Pattern { name, regex } => {
                or_variable(json!({"title": name, "type": "string", "pattern": regex}))
            }
            // A quoted scalar is read like a plain one. `pattern` applies only to strings.
            Shape::Boolean => or_variable(json!({"enum": [true, false, "true", "false"]})),
            Shape::Integer { min, max } => or_variable(json!({
                "type": ["integer", "string"],
                "pattern": r"^-?\d+$",
                "minimum": bound(min),
                "maximum": bound(max),
            })),
            Shape::Number { min, max } => or_variable(json!({
                "type": ["number", "string"],
                "pattern": r"^[\d.]+$",
                "minimum": min,
                "maximum": max,
            })),
            Shape::Choice(words) => or_variable(json!({"enum": words})),
            Shape::List(item) => {
                let item = self.value(item);
                json!({"if": {"type": "array"}, "then": {"items": item}, "else": item})
            }
            Shape::Map(value) => {
                json!({"type": ["object", "null"], "additionalProperties": self.value(value)})
            }
            Shape::Object { keys, is_open } => self.reference_to(keys, *is_open),
            Shape::AnyOf(shapes) => self.any_of(shapes),
            Shape::Nullable(shape) => json!({"if": {"type": "null"}, "else": self.value(shape)}),
            Shape::Hidden(shape) => self.value(shape),
            Shape::Any => json!({}),
        }
    }

    /// A map is checked against the form that is a map, if there is just one. A validator then
    /// names the wrong key, where `anyOf` would only say that no form fits.
    fn any_of(&mut self, shapes: &[Shape]) -> Value {
        let is_map = |shape: &&Shape| matches!(shape, Shape::Object { .. } | Shape::Map(_));
        let (maps, others): (Vec<_>, Vec<_>) = shapes.iter().partition(is_map);
        let others: Vec<Value> = others.into_iter().map(|shape| self.value(shape)).collect();
        let maps: Vec<Value> = maps.into_iter().map(|shape| self.value(shape)).collect();
        match &maps[..] {
            [map] if !others.is_empty() => {
                json!({"if": {"type": "object"}, "then": map, "else": {"anyOf": others}})
            }
            _ => json!({"anyOf": ([maps, others].concat())}),
        }
    }
}
