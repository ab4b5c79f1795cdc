//! A function's environment variables, as a Kubernetes container declares them.

use crate::context::{Context, Form, Overrides};
use crate::key::{Key, ValueType, key, keys};
use crate::raw_graph::Part;
use crate::reader::{Reader, Section};
use crate::secrets::{self, SECRET, WHOLE_SECRET};
use crate::types::{Forms, List, Map, Object, STRING, UNUSED};
use crate::yaml::{Node, Yaml};

/// Names and values. A later variable wins over an earlier one of the same name.
pub type Variables = [(String, String)];

const VARIABLE_LIST: List<Section> = List(&Object(&VARIABLE_KEYS));
const VARIABLE_MAP: Map<String> = Map(&STRING);

keys! {
    pub KEYS: "Environment of a function", "user-functions.md";
    /// Variables that are added to waybill's own environment.
    ENV: Key<Node> = key("env", &Forms(|| vec![VARIABLE_MAP.shape(), VARIABLE_LIST.shape()]));
    /// Secrets and config maps whose every key becomes a variable.
    ENV_FROM: Key<Vec<Section>> = key("envFrom", &List(&Object(&ENV_FROM_KEYS)));
}

keys! {
    VARIABLE_KEYS: "Environment variable", "user-functions.md";
    /// The variable's name.
    NAME: Key<String> = key("name", &STRING).required("NAME");
    /// The variable's value, in which `$(NAME)` stands for an earlier variable.
    VALUE: Key<String> = key("value", &STRING);
    /// In place of `value`: where the value is kept.
    VALUE_FROM: Key<Section> = key("valueFrom", &Object(&VALUE_FROM_KEYS));
}

keys! {
    VALUE_FROM_KEYS: "Source of a variable", "user-functions.md";
    /// A value of a secret.
    SECRET_KEY_REF: Key<Section> = key("secretKeyRef", &SECRET);
    /// A value of a config map.
    CONFIG_MAP_KEY_REF: Key<Section> = key("configMapKeyRef", &SECRET);
    /// A field of the pod. There is no pod, so the variable is not set, with a warning.
    FIELD_REF: Key<Node> = key("fieldRef", &UNUSED);
    /// A resource of the container. There is none, so the variable is not set, with a warning.
    RESOURCE_FIELD_REF: Key<Node> = key("resourceFieldRef", &UNUSED);
}

keys! {
    ENV_FROM_KEYS: "Source of several variables", "user-functions.md";
    /// A secret.
    SECRET_REF: Key<Section> = key("secretRef", &WHOLE_SECRET);
    /// A config map.
    CONFIG_MAP_REF: Key<Section> = key("configMapRef", &WHOLE_SECRET);
    /// The start of each variable's name.
    PREFIX: Key<String> = key("prefix", &STRING);
}

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    section: &Section,
) -> Vec<(String, String)> {
    let vertex_variable = match context.form {
        Form::MonoVertex => "NUMAFLOW_MONO_VERTEX_NAME",
        Form::Short | Form::Pipeline => "NUMAFLOW_VERTEX_NAME",
    };
    let mut variables = vec![
        ("NUMAFLOW_NAMESPACE".into(), "default".into()),
        ("NUMAFLOW_PIPELINE_NAME".into(), context.name.clone()),
        (vertex_variable.into(), part.vertex.clone()),
    ];
    for source in reader.get(section, ENV_FROM).unwrap_or_default() {
        let prefix = reader.get(&source, PREFIX).unwrap_or_default();
        let key = if source.has(SECRET_REF) { SECRET_REF } else { CONFIG_MAP_REF };
        let Some(reference) = reader.get(&source, key) else { continue };
        let pairs = secrets::resolve_all(reader, &reference, context.overrides).unwrap_or_default();
        variables.extend(pairs.into_iter().map(|(name, value)| (format!("{prefix}{name}"), value)));
    }
    match reader.get(section, ENV) {
        Some(node) if matches!(*node.value, Yaml::List(_)) => {
            for entry in VARIABLE_LIST.read(reader, &node).unwrap_or_default() {
                let variable = variable(reader, &entry, context.overrides, &variables);
                variables.extend(variable);
            }
        }
        Some(node) => {
            let entries = VARIABLE_MAP.read(reader, &node).unwrap_or_default();
            variables.extend(entries.into_iter().map(|(name, value)| (name.value, value)));
        }
        None => {}
    }
    variables
}

/// Reads one entry of an `env` list.
fn variable(
    reader: &mut Reader<'_>,
    entry: &Section,
    overrides: &Overrides,
    earlier: &Variables,
) -> Option<(String, String)> {
    let name = reader.get(entry, NAME)?;
    let Some(source) = entry.get(VALUE_FROM) else {
        let value = reader.get(entry, VALUE).unwrap_or_default();
        return Some((name, expand(&value, earlier)));
    };
    let (kind, node) = reader.variant(source, &VALUE_FROM_KEYS.names())?;
    if [FIELD_REF.name(), RESOURCE_FIELD_REF.name()].contains(&kind.value) {
        reader.report(
            kind.warning(format!("`{name}` is not set, as there is no pod here")).fix("export it"),
        );
        return None;
    }
    let reference = SECRET.read(reader, &node)?;
    Some((name, secrets::resolve(reader, &reference, overrides)?.value))
}

/// Fills `$(NAME)` as Kubernetes does: an unknown name stays as it is, and `$$(` is `$(`.
pub fn expand(text: &str, environment: &Variables) -> String {
    /// Bounds the result, since each variable can hold earlier ones many times over.
    const MAX_BYTES: usize = 128 << 10;
    let mut pieces = text.split("$(");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let known = piece.split_once(')').and_then(|(name, rest)| {
            Some((&environment.iter().rfind(|(known, _)| known == name)?.1, rest))
        });
        match known {
            _ if filled.ends_with('$') => filled.extend(["(", piece]),
            Some((value, rest)) if filled.len() < MAX_BYTES => filled.extend([value, rest]),
            _ => filled.extend(["$(", piece]),
        }
    }
    filled
}

#[test]
fn variables_are_filled_as_in_kubernetes() {
    let environment = [("A".into(), "1".into()), ("A".into(), "2".into())];
    assert_eq!(expand("$(A)x$(B)$$(A)$(", &environment), "2x$(B)$(A)$(");
}
