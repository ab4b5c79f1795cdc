//! How a source or a sink reaches its Kafka cluster.

use std::path::Path;

use waybill_core::Located;
use waybill_core::properties::Property;
use waybill_kafka::{Client, SettingsOrigin};

use crate::context::Overrides;
use crate::key::{Defaulted, Key, key, keys};
use crate::reader::{Reader, Section};
use crate::secrets::{self, SECRET};
use crate::types::{Boolean, Choice, List, Object, Properties, TEXT, UNUSED};
use crate::yaml::Node;

keys! {
    pub KEYS: "Kafka connection", "security.md";
    /// The cluster's addresses, as `host:port`. It is required, unless `client` has
    /// `bootstrap.servers` or `--brokers` is passed.
    BROKERS: Key<Vec<Located<String>>> = key("brokers", &List(&TEXT));
    /// Kafka client settings, under Java's names or librdkafka's: a `.properties` file, or a map.
    CLIENT: Key<Vec<Property>> = key("client", &Properties);
    /// Numaflow's client settings, as lines of `name: value`.
    CONFIG: Key<Located<String>> = key("config", &TEXT);
    /// Numaflow's way to turn on TLS.
    TLS: Key<Section> = key("tls", &Object(&TLS_KEYS)).refusing_empty();
    /// Numaflow's way to log in.
    SASL: Key<Section> = key("sasl", &Object(&SASL_KEYS));
    /// Numaflow's key for the protocol version. waybill ignores it, and asks the brokers.
    KAFKA_VERSION: Key<Node> = key("kafkaVersion", &UNUSED);
}

keys! {
    TLS_KEYS: "Kafka TLS", "numaflow.md";
    /// Whether to accept any certificate from a broker.
    INSECURE_SKIP_VERIFY: Defaulted<bool> = key("insecureSkipVerify", &Boolean).default("false");
    /// The certificates to trust, in PEM.
    CA_CERT: Key<Section> = key("caCertSecret", &SECRET);
    /// The client's certificate, in PEM.
    CERT: Key<Section> = key("certSecret", &SECRET);
    /// The client's private key, in PEM.
    KEY: Key<Section> = key("keySecret", &SECRET);
}

#[derive(Clone, Copy)]
enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OauthBearer,
    Gssapi,
}

const MECHANISMS: Choice<Mechanism> = Choice(&[
    ("PLAIN", Mechanism::Plain),
    ("SCRAM-SHA-256", Mechanism::ScramSha256),
    ("SCRAM-SHA-512", Mechanism::ScramSha512),
    ("OAUTHBEARER", Mechanism::OauthBearer),
    ("GSSAPI", Mechanism::Gssapi),
]);

keys! {
    SASL_KEYS: "Kafka SASL", "numaflow.md";
    /// The SASL mechanism. For `OAUTHBEARER` and `GSSAPI`, use `client` in place of `sasl`.
    MECHANISM: Key<Mechanism> = key("mechanism", &MECHANISMS).required("SCRAM-SHA-512");
    /// The login for `PLAIN`.
    PLAIN: Key<Section> = key("plain", &Object(&LOGIN_KEYS));
    /// The login for `SCRAM-SHA-256`.
    SCRAM_SHA_256: Key<Section> = key("scramsha256", &Object(&LOGIN_KEYS));
    /// The login for `SCRAM-SHA-512`.
    SCRAM_SHA_512: Key<Section> = key("scramsha512", &Object(&LOGIN_KEYS));
    /// Numaflow's settings for `OAUTHBEARER`, which waybill does not read.
    OAUTH: Key<Node> = key("oauth", &UNUSED);
    /// Numaflow's settings for `GSSAPI`, which waybill does not read.
    GSSAPI: Key<Node> = key("gssapi", &UNUSED);
}

keys! {
    LOGIN_KEYS: "Kafka SASL login", "numaflow.md";
    /// The user's name.
    USER: Key<Section> = key("userSecret", &SECRET).required("{name: …, key: …}");
    /// The password.
    PASSWORD: Key<Section> = key("passwordSecret", &SECRET).required("{name: …, key: …}");
    /// Numaflow's key for the SASL handshake. waybill ignores it, and always sends one.
    HANDSHAKE: Key<Node> = key("handshake", &UNUSED);
}

/// Reads the keys of [`KEYS`]. A dry run's sink reaches no cluster, so it does not need brokers.
pub fn read(
    reader: &mut Reader<'_>,
    section: &Section,
    overrides: &Overrides,
    needs_brokers: bool,
) -> Client {
    let mut properties = reader.get(section, CLIENT).unwrap_or_default();
    if let Some(block) = reader.get(section, CONFIG) {
        properties.extend(config_lines(&block));
    }
    let protocol = match (section.get(SASL), section.get(TLS)) {
        (Some(sasl), Some(_)) => Some(sasl.with("sasl_ssl".into())),
        (Some(sasl), None) => Some(sasl.with("sasl_plaintext".into())),
        (None, Some(tls)) => Some(tls.with("ssl".into())),
        (None, None) => None,
    };
    properties.extend(protocol.map(|protocol| property("security.protocol", protocol)));
    if let Some(tls) = reader.get(section, TLS) {
        properties.extend(tls_properties(reader, &tls, overrides));
    }
    if let Some(sasl) = reader.get(section, SASL) {
        properties.extend(sasl_properties(reader, &sasl, overrides).unwrap_or_default());
    }

    let is_file = section.get(CLIENT).is_some_and(|node| node.value.is_scalar());
    let origin = if is_file { SettingsOrigin::SharedFile } else { SettingsOrigin::Inline };
    let mut client = Client::new(&properties, origin, &reader.folder, reader.diagnostics);
    if let Some(brokers) = &overrides.brokers {
        client.set_brokers(brokers);
    } else if needs_brokers && let Some(brokers) = brokers(reader, section) {
        client.set_brokers(&brokers);
    } else if needs_brokers && client.brokers().is_empty() {
        reader.diagnostics.extend(section.missing(BROKERS, "[localhost:9092]"));
    }
    client
}

pub fn from_file(reader: &mut Reader<'_>, path: &Path) -> Client {
    let properties = reader.properties_file(path, None);
    Client::new(&properties, SettingsOrigin::SharedFile, &reader.folder, reader.diagnostics)
}

fn property(key: &str, value: Located<String>) -> Property {
    Property { key: value.with(key.into()), value }
}

fn config_lines(block: &Located<String>) -> impl Iterator<Item = Property> {
    let lines = block.value.lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        // The line itself is not quoted as the key, since it may hold a password.
        let (key, value) = line.split_once(':').unwrap_or(("a line with no colon", ""));
        property(key.trim(), block.with(value.trim().trim_matches(['"', '\'']).into()))
    })
}

fn tls_properties(reader: &mut Reader<'_>, tls: &Section, overrides: &Overrides) -> Vec<Property> {
    let mut properties = Vec::new();
    if reader.value(tls, INSECURE_SKIP_VERIFY) {
        let text = |value: &str| Located { value: value.into(), span: tls.span.clone() };
        properties.push(property("enable.ssl.certificate.verification", text("false")));
        properties.push(property("ssl.endpoint.identification.algorithm", text("none")));
    }
    for (key, name) in
        [(CA_CERT, "ssl.ca.pem"), (CERT, "ssl.certificate.pem"), (KEY, "ssl.key.pem")]
    {
        if let Some(pem) = secrets::value(reader, tls, key, overrides) {
            properties.push(property(name, pem));
        }
    }
    properties
}

fn sasl_properties(
    reader: &mut Reader<'_>,
    sasl: &Section,
    overrides: &Overrides,
) -> Option<Vec<Property>> {
    let mechanism = reader.get(sasl, MECHANISM)?;
    let written = reader.text(sasl.get(MECHANISM)?)?;
    let unsupported = |key: &str| {
        written
            .error(format!("waybill does not read `sasl.{key}`"))
            .fix("write the Kafka client's own properties under `client`")
    };
    let login_key = reader.note(match mechanism {
        Mechanism::Plain => Ok(PLAIN),
        Mechanism::ScramSha256 => Ok(SCRAM_SHA_256),
        Mechanism::ScramSha512 => Ok(SCRAM_SHA_512),
        Mechanism::OauthBearer => Err(unsupported(OAUTH.name())),
        Mechanism::Gssapi => Err(unsupported(GSSAPI.name())),
    })?;
    let login = reader.get(sasl, login_key.required("{userSecret: …, passwordSecret: …}"))?;
    let mut properties =
        vec![property("sasl.mechanism", written.with(written.value.trim().to_uppercase()))];
    for (key, name) in [(USER, "sasl.username"), (PASSWORD, "sasl.password")] {
        if let Some(value) = secrets::value(reader, &login, key, overrides) {
            properties.push(property(name, value));
        }
    }
    Some(properties)
}

/// The addresses in `brokers`, if it is there. An item can hold several, separated by commas.
fn brokers(reader: &mut Reader<'_>, section: &Section) -> Option<Vec<String>> {
    let node = section.get(BROKERS)?;
    if Reader::items(node).is_empty() {
        reader.report(node.error("the list of brokers is empty").fix("write [host:port]"));
    }
    let mut brokers = Vec::new();
    for item in reader.get(section, BROKERS)? {
        let addresses = item.value.split(',').map(str::trim);
        if !addresses.clone().all(is_broker) {
            reader.report(item.error("this is not a broker's address").fix("write host:port"));
        }
        brokers.extend(addresses.map(String::from));
    }
    Some(brokers)
}

/// Whether `address` is a host, with or without a port and a protocol.
pub fn is_broker(address: &str) -> bool {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (host, port) = address.rsplit_once(':').unwrap_or((address, "9092"));
    !host.is_empty() && !host.contains([' ', '@', '/']) && port.parse::<u16>().is_ok()
}
