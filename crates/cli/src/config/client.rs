//! How a source or a sink reaches its Kafka cluster.

use std::path::Path;

use waybill_core::properties::Property;
use waybill_core::{Diagnostic, Located};
use waybill_kafka::{Client, Origin};

use super::reader::{Reader, Section};
use super::yaml::{Node, Yaml};
use super::{Overrides, secrets};

/// All but the first two are Numaflow's.
pub const KEYS: [&str; 6] = ["brokers", "client", "config", "tls", "sasl", "kafkaVersion"];

/// Each mechanism, and the key of its settings.
const MECHANISMS: [(&str, &str); 5] = [
    ("PLAIN", "plain"),
    ("SCRAM-SHA-256", "scramsha256"),
    ("SCRAM-SHA-512", "scramsha512"),
    ("OAUTHBEARER", "oauth"),
    ("GSSAPI", "gssapi"),
];

pub fn read(
    reader: &mut Reader<'_>,
    section: &Section,
    overrides: &Overrides,
    is_needed: bool,
) -> Client {
    let mut properties = reader.properties(section.get("client"));
    properties.extend(
        section.get("config").and_then(|node| reader.text(node)).iter().flat_map(config_lines),
    );
    let (tls_node, sasl_node) = (reader.unless_empty(section, "tls"), section.get("sasl"));
    if let Some(node) = sasl_node.or(tls_node) {
        let protocol = if sasl_node.is_none() {
            "ssl"
        } else if tls_node.is_some() {
            "sasl_ssl"
        } else {
            "sasl_plaintext"
        };
        properties.push(property("security.protocol", node.with(protocol.into())));
    }
    properties.extend(tls_node.map(|node| tls(reader, node, overrides)).unwrap_or_default());
    properties.extend(sasl_node.and_then(|node| sasl(reader, node, overrides)).unwrap_or_default());
    let is_file = section.get("client").is_some_and(|node| matches!(*node.value, Yaml::Scalar(_)));
    let mut client = Client::new(
        &properties,
        if is_file { Origin::Shared } else { Origin::Own },
        &reader.folder,
        reader.diagnostics,
    );
    match (&overrides.brokers, section.get("brokers")) {
        (Some(brokers), _) => client.set_brokers(brokers),
        _ if !is_needed => {}
        (None, Some(node)) => client.set_brokers(&brokers(reader, node)),
        (None, None) => reader.diagnostics.extend(
            section.missing("brokers", "[localhost:9092]").filter(|_| client.brokers().is_empty()),
        ),
    }
    client
}

fn property(key: &str, value: Located<String>) -> Property {
    Property { key: value.with(key.into()), value }
}

fn config_lines(block: &Located<String>) -> impl Iterator<Item = Property> {
    block
        .value
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| {
            let (key, value) = line.split_once(':').unwrap_or(("a line with no colon", ""));
            property(key.trim(), block.with(value.trim().trim_matches(['"', '\'']).into()))
        })
}

fn tls(reader: &mut Reader<'_>, node: &Node, overrides: &Overrides) -> Vec<Property> {
    let section = reader.section(
        &node.span,
        node,
        &["insecureSkipVerify", "caCertSecret", "certSecret", "keySecret"],
    );
    let mut properties = Vec::new();
    if reader.boolean(section.get("insecureSkipVerify")) == Some(true) {
        properties.push(property("enable.ssl.certificate.verification", node.with("false".into())));
        properties
            .push(property("ssl.endpoint.identification.algorithm", node.with("none".into())));
    }
    for (key, name) in [
        ("caCertSecret", "ssl.ca.pem"),
        ("certSecret", "ssl.certificate.pem"),
        ("keySecret", "ssl.key.pem"),
    ] {
        properties.extend(
            section
                .get(key)
                .and_then(|node| secrets::value(reader, node, overrides))
                .map(|pem| property(name, pem)),
        );
    }
    properties
}

fn sasl(reader: &mut Reader<'_>, node: &Node, overrides: &Overrides) -> Option<Vec<Property>> {
    let section = reader.section(
        &node.span,
        node,
        &[&["mechanism"][..], &MECHANISMS.map(|(_, key)| key)].concat(),
    );
    let named = reader.required(&section, "mechanism", "SCRAM-SHA-512")?;
    let (mechanism, key) = reader.choice(Some(named), &MECHANISMS.map(|pair| (pair.0, pair)))?;
    if matches!(key, "oauth" | "gssapi") {
        let refusal =
            Diagnostic::error(format!("waybill does not read `sasl.{key}`")).at(&named.span);
        reader
            .diagnostics
            .push(refusal.fix("write the Kafka client's own properties under `client`"));
        return None;
    }
    let login = reader.required(&section, key, "{userSecret: …, passwordSecret: …}")?;
    let login = reader.section(&login.span, login, &["userSecret", "passwordSecret", "handshake"]);
    let mut properties = vec![property("sasl.mechanism", named.with(mechanism.into()))];
    for (key, name) in [("userSecret", "sasl.username"), ("passwordSecret", "sasl.password")] {
        let secret = reader
            .required(&login, key, "{name: …, key: …}")
            .and_then(|node| secrets::value(reader, node, overrides));
        properties.extend(secret.map(|value| property(name, value)));
    }
    Some(properties)
}

fn brokers(reader: &mut Reader<'_>, node: &Node) -> Vec<String> {
    let noted = reader.diagnostics.len();
    let mut brokers = Vec::new();
    for list in reader.texts(node) {
        brokers.extend(list.value.split(',').map(|broker| broker.trim().to_owned()));
        if !list.value.split(',').all(|broker| is_broker(broker.trim())) {
            reader
                .diagnostics
                .push(list.error("this is not a broker's address").fix("write host:port"));
        }
    }
    if brokers.is_empty() && reader.diagnostics.len() == noted {
        reader
            .diagnostics
            .push(node.error("the list of brokers is empty").fix("write [host:port]"));
    }
    brokers
}

pub fn is_broker(address: &str) -> bool {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (host, port) = address.rsplit_once(':').unwrap_or((address, "9092"));
    !host.is_empty() && !host.contains([' ', '@', '/']) && port.parse::<u16>().is_ok()
}

pub fn from_file(reader: &mut Reader<'_>, path: &Path) -> Client {
    let properties = reader.properties_file(path, None);
    Client::new(&properties, Origin::Shared, &reader.folder, reader.diagnostics)
}
