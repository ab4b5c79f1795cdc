//! Reading a connector's settings from JSON, a `.properties` file or Strimzi's `KafkaConnector`.

use std::sync::Arc;

use serde_json::Value;
use waybill_core::{Diagnostic, SourceFile, properties};

use super::settings::Settings;
use crate::yaml::{self, Node, Yaml};

pub fn read(file: &Arc<SourceFile>) -> Result<Settings, Diagnostic> {
    let text = file.text.trim_start();
    let read = if text.starts_with(['{', '[']) {
        from_json(text)
    } else if text.lines().any(|line| line.trim_start_matches([' ', '-']).starts_with("kind:")) {
        from_yaml(file)
    } else {
        let mut diagnostics = Vec::new();
        let found = properties::parse(file, &mut diagnostics).into_iter();
        let settings = found.map(|it| (it.key.value, it.value.value)).collect();
        diagnostics.pop().map_or(Ok(settings), Err)
    };
    // A message quotes no line of the file, which may hold a password or a salt.
    read.map_err(|mut diagnostic| {
        let line = diagnostic
            .span
            .take()
            .map(|span| file.text[..span.bytes.start].matches('\n').count() + 1);
        let place = line.map_or(String::new(), |line| format!(", line {line}"));
        Diagnostic {
            message: format!("{}{place}: {}", file.path, diagnostic.message),
            ..diagnostic
        }
    })
}

fn from_json(text: &str) -> Result<Settings, Diagnostic> {
    let json: Value = serde_json::from_str(text)
        .map_err(|error| Diagnostic::error(format!("it is not JSON: {error}")))?;
    let name = json["name"].as_str().map(|name| ("name".into(), name.into()));
    // A `KafkaConnector` can be JSON too.
    let spec = &json["spec"];
    let of_resource = [("name", &json["metadata"]["name"]), ("connector.class", &spec["class"])];
    let of_resource =
        of_resource.into_iter().filter_map(|(key, it)| Some((key.into(), it.as_str()?.into())));
    let config = json.get("config").or(spec.get("config")).unwrap_or(&json).as_object();
    let pairs =
        config.into_iter().flatten().filter(|(_, value)| !value.is_null()).map(|(key, value)| {
            (key.clone(), value.as_str().map_or_else(|| value.to_string(), String::from))
        });
    Ok(name.into_iter().chain(of_resource).chain(pairs).collect())
}

fn from_yaml(file: &Arc<SourceFile>) -> Result<Settings, Diagnostic> {
    let documents = yaml::parse_documents(file)?;
    let is_connector =
        |node: &&Node| member(node, "kind").is_some_and(|it| it.value.is_word("KafkaConnector"));
    let [connector] = Vec::from_iter(documents.iter().filter(is_connector))[..] else {
        return Err(Diagnostic::error("it does not hold exactly one `KafkaConnector`")
            .fix("give each connector a file of its own"));
    };
    let at = |path: [&str; 2]| path.into_iter().try_fold(connector, member);
    let mut pairs = Vec::new();
    for (key, path) in [("name", ["metadata", "name"]), ("connector.class", ["spec", "class"])] {
        pairs.extend(at(path).and_then(text).map(|value| (key.into(), value)));
    }
    if let Some(Yaml::Map(config)) = at(["spec", "config"]).map(|node| &*node.value) {
        for (key, value) in config.iter().filter(|(_, value)| !matches!(*value.value, Yaml::Null)) {
            pairs.push(
                text(key).zip(text(value)).ok_or_else(|| value.error("expected a single value"))?,
            );
        }
    }
    Ok(pairs.into_iter().collect())
}

fn member<'a>(node: &'a Node, name: &str) -> Option<&'a Node> {
    let Yaml::Map(pairs) = &*node.value else { return None };
    pairs.iter().find(|(key, _)| key.value.is_word(name)).map(|(_, value)| value)
}

fn text(node: &Node) -> Option<String> {
    if let Yaml::Scalar(text) = &*node.value { text.clone().ok() } else { None }
}
