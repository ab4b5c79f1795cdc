//! The `sink` section: where messages go.

use std::time::Duration;

use waybill_format::Layout;
use waybill_format::properties::Property;
use waybill_kafka::{Client, SinkSettings};
use waybill_script::Script;

use super::reader::{Reader, Section};
use super::steps::Steps;
use super::yaml::Node;
use super::{Overrides, layout};

const KAFKA_KEYS: [&str; 4] = ["brokers", "client", "partitions", "max_transaction_timeout_ms"];
/// What brokers allow by default.
const DEFAULT_MAX_TRANSACTION_TIMEOUT_MILLIS: u64 = 900_000;

pub enum Destination {
    Kafka(SinkSettings),
    Log,
    Blackhole,
}

pub fn read(
    reader: &mut Reader<'_>,
    node: &Node,
    pipeline: &str,
    overrides: &Overrides,
    steps: &Steps,
) -> Option<(Layout, Destination)> {
    let (kind, node) = reader.variant(node, &["kafka", "log", "blackhole"])?;
    let own_keys = if kind.value == "kafka" { &KAFKA_KEYS[..] } else { &[] };
    let section = reader.section(&kind.place, &node, &[own_keys, &layout::KEYS].concat());
    let mut destination = match kind.value {
        "kafka" => Destination::Kafka(kafka(reader, &section, pipeline, overrides)),
        "log" => Destination::Log,
        _ => Destination::Blackhole,
    };
    if let (Destination::Kafka(settings), Steps::Script(script)) = (&mut destination, steps) {
        suit_script(settings, script);
    }
    Some((layout::read(reader, &section, pipeline, !matches!(steps, Steps::None)), destination))
}

pub fn defaults(pipeline: &str, client: Client) -> SinkSettings {
    let max_transaction_timeout = Duration::from_millis(DEFAULT_MAX_TRANSACTION_TIMEOUT_MILLIS);
    SinkSettings { pipeline: pipeline.into(), client, partitions: None, max_transaction_timeout }
}

/// Takes what the script's URLs say, where the settings are silent.
pub fn suit_script(settings: &mut SinkSettings, script: &Script) {
    let highest = script.target_urls().filter_map(|url| url.value.partition()).max();
    settings.partitions =
        settings.partitions.or(highest.filter(|&highest| highest > 0).map(|highest| highest + 1));
    script
        .target_urls()
        .filter_map(|url| url.value.client_id.as_ref())
        .for_each(|id| settings.client.default_id(id));
}

fn kafka(
    reader: &mut Reader<'_>,
    section: &Section,
    pipeline: &str,
    overrides: &Overrides,
) -> SinkSettings {
    let properties = reader.properties(section.get("client"));
    let mut client = client(reader, &properties);
    match (&overrides.brokers, section.get("brokers")) {
        (Some(brokers), _) => client.set_brokers(brokers),
        _ if !overrides.needs_brokers => {}
        (None, Some(node)) => client.set_brokers(&brokers(reader, node)),
        (None, None) => reader.problems.extend(
            section.missing("brokers", "[localhost:9092]").filter(|_| client.brokers().is_empty()),
        ),
    }
    let longest = reader.number(section.get("max_transaction_timeout_ms"), 1000..=i32::MAX);
    let mut settings = defaults(pipeline, client);
    settings.partitions = reader.number(section.get("partitions"), 1..=100_000);
    longest
        .into_iter()
        .for_each(|millis| settings.max_transaction_timeout = Duration::from_millis(millis as u64));
    settings
}

fn brokers(reader: &mut Reader<'_>, node: &Node) -> Vec<String> {
    let noted = reader.problems.len();
    let mut brokers = Vec::new();
    for list in reader.texts(node) {
        brokers.extend(list.value.split(',').map(|broker| broker.trim().to_owned()));
        if !list.value.split(',').all(|broker| is_broker(broker.trim())) {
            reader
                .problems
                .push(list.error("this is not a broker's address").fix("write host:port"));
        }
    }
    if brokers.is_empty() && reader.problems.len() == noted {
        reader.problems.push(node.error("the list of brokers is empty").fix("write [host:port]"));
    }
    brokers
}

pub fn is_broker(address: &str) -> bool {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (host, port) = address.rsplit_once(':').unwrap_or((address, "9092"));
    !host.is_empty() && !host.contains([' ', '@', '/']) && port.parse::<u16>().is_ok()
}

pub fn client(reader: &mut Reader<'_>, properties: &[Property]) -> Client {
    let mut client = Client::default();
    for Property { key, value } in properties {
        let is_path = key.value.starts_with("ssl.")
            && key.value.ends_with(".location")
            && value.value != "probe";
        let path = || value.with(reader.folder.join(value.value.trim()).display().to_string());
        let value = if is_path { path() } else { value.clone() };
        reader.note(client.set(key, &value));
    }
    client
}
