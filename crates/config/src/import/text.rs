//! Writing values into the text of a pipeline file.

use crate::names::is_name;

/// What the command line says of the pipeline to write.
pub struct Options {
    pub name: Option<String>,
    pub brokers: Vec<String>,
}

impl Options {
    /// The value of `name`: the user's choice, or else `default` made into a legal name.
    pub(super) fn name_or(&self, default: &str) -> String {
        let legal =
            default.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
        let default = if is_name(&legal) { &legal } else { "pipeline" };
        quoted(self.name.as_deref().unwrap_or(default))
    }
}

/// A YAML list on one line.
pub fn list(items: &[String]) -> String {
    let items: Vec<_> = items.iter().map(|item| quoted(item)).collect();
    format!("[{}]", items.join(", "))
}

/// A YAML scalar that the loader reads as exactly `text`, with nothing taken for a variable.
pub fn quoted(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && !text.ends_with(':')
        && !text.eq_ignore_ascii_case("null")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@".contains(c));
    if is_plain {
        text.into()
    } else {
        serde_json::Value::from(text).to_string().replace("${", "$${")
    }
}

/// The URL without the password in its login, or in its parameters.
pub fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (authority, query) = rest.split_once('?').unwrap_or((rest, ""));
    let authority = authority.rsplit_once('@').map_or(authority.into(), |(login, hosts)| {
        format!("{}@{hosts}", login.split(':').next().unwrap_or_default())
    });
    let kept = Vec::from_iter(query.split('&').filter(|pair| {
        !pair.is_empty() && !pair.split('=').next().is_some_and(|name| name.ends_with("password"))
    }));
    format!("{scheme}://{authority}{}{}", if kept.is_empty() { "" } else { "?" }, kept.join("&"))
}
