//! A client of the shared schema registry.

use serde_json::{Value, json};

use super::{REGISTRY, Shop};

/// An HTTP client that ignores any proxy in the environment.
pub fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().new_agent()
}

pub fn get(path: &str) -> Value {
    serde_json::from_reader(
        agent().get(format!("{}/{path}", REGISTRY.url)).call().unwrap().into_body().into_reader(),
    )
    .unwrap()
}

/// Sets a subject's compatibility level.
pub fn set_rule(subject: &str, rule: &str) {
    let request =
        agent().put(format!("{}/config/{subject}", REGISTRY.url)).content_type("application/json");
    request.send(json!({"compatibility": rule}).to_string()).unwrap();
}

/// The shop's subjects, sorted, with `NAME` for its name.
pub fn subjects(shop: &Shop) -> Vec<String> {
    let all: Vec<String> = serde_json::from_value(get("subjects")).unwrap();
    let mut own = Vec::from_iter(
        all.iter().filter(|it| it.contains(&shop.name)).map(|it| it.replace(&shop.name, "NAME")),
    );
    own.sort();
    own
}
