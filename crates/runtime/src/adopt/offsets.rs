//! Finding a Debezium connector's offset, in Kafka Connect's topic or in its REST API's answer.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value as Json;
use waybill_core::text_file::{self, NonUtf8};
use waybill_core::{Error, Recovery, Result, Stop};
use waybill_database::DebeziumOffset;
use waybill_kafka::TopicScanner;

/// Where to look for a connector's offset.
pub struct Search<'a> {
    /// A file or a topic. With `None`, each topic that has `offset` in its name is searched.
    pub place: Option<&'a str>,
    /// The connector's name.
    pub connector: &'a str,
    /// The connector's `topic.prefix`, by which its offset is stored.
    pub server: &'a str,
}

/// An offset, and a description of where it was.
pub type Found = (DebeziumOffset, String);

impl Search<'_> {
    /// `None` if no place was named, and no topic has an offset for the server.
    pub fn run(&self, scanner: &TopicScanner, stop: &Stop) -> Result<Option<Found>> {
        let topics = match self.place {
            Some(file) if Path::new(file).exists() => return self.in_file(file).map(Some),
            Some(topic) => vec![topic.into()],
            None => {
                let mut names = scanner.topic_names()?;
                names.retain(|name| {
                    name.to_lowercase().contains("offset") && !name.starts_with("__")
                });
                names
            }
        };
        let mut offsets = BTreeMap::new();
        for topic in &topics {
            match self.in_topic(scanner, topic, stop, &mut offsets) {
                Err(error) if self.place.is_none() && error.recovery() == Recovery::Stop => {
                    tracing::warn!("a topic is not searched for offsets: {error}");
                }
                other => other?,
            }
        }
        self.choose(offsets)
    }

    /// Picks the connector's offset from those of its server, which are by connector and topic.
    fn choose(&self, offsets: BTreeMap<(String, String), Json>) -> Result<Option<Found>> {
        let Self { connector, server, .. } = *self;
        let (own, others): (Vec<_>, Vec<_>) =
            offsets.into_iter().partition(|((name, _), _)| name == connector);
        let list = |found: &[((String, String), Json)]| {
            let described = found.iter().map(|((name, topic), _)| format!("`{name}` in `{topic}`"));
            Vec::from_iter(described).join(", ")
        };
        match &own[..] {
            [((_, topic), offset), rest @ ..] if rest.iter().all(|(_, other)| other == offset) => {
                Ok(Some((DebeziumOffset(offset.clone()), format!("topic `{topic}`"))))
            }
            [_, ..] => {
                Err(Error::stop(format!("the connector has several offsets: {}", list(&own)))
                    .fix("name the topic that its worker uses, with --offsets"))
            }
            [] if !others.is_empty() => Err(Error::stop(format!(
                "connector `{connector}` has no offset for `{server}`, and these do: {}",
                list(&others)
            ))
            .fix("name the connector with --connector")),
            [] => self.place.map_or(Ok(None), |place| {
                Err(Error::stop(format!(
                    "`{place}` is no file, and no topic with an offset for `{server}`"
                ))
                .fix("correct --offsets, or the sink's `topic_prefix`"))
            }),
        }
    }

    fn in_topic(
        &self,
        scanner: &TopicScanner,
        topic: &str,
        stop: &Stop,
        offsets: &mut BTreeMap<(String, String), Json>,
    ) -> Result<()> {
        scanner.read(&scanner.extents(&[topic.into()])?, stop, &mut |_, record| {
            let key = parse(record.key);
            if let Some(connector) = key[0].as_str()
                && key[1]["server"] == self.server
            {
                let key = (connector.to_owned(), topic.to_owned());
                match parse(record.value) {
                    Json::Null => offsets.remove(&key),
                    offset => offsets.insert(key, offset),
                };
            }
            Ok(())
        })
    }

    fn in_file(&self, path: &str) -> Result<Found> {
        let file = text_file::read(Path::new(path), NonUtf8::Refuse, text_file::SETTINGS_MIB)?;
        let answer = parse(Some(file.text.as_bytes()));
        let mut offsets = answer["offsets"].as_array().into_iter().flatten();
        match offsets.find(|entry| entry["partition"]["server"] == self.server) {
            Some(entry) => Ok((DebeziumOffset(entry["offset"].clone()), path.into())),
            None => Err(Error::stop(format!("{path} has no offset for `{}`", self.server)).fix(
                "save the answer to GET /connectors/NAME/offsets, and check the sink's `topic_prefix`",
            )),
        }
    }
}

/// JSON without the wrapper that old workers put around it. Anything else is null.
fn parse(bytes: Option<&[u8]>) -> Json {
    let json: Json = serde_json::from_slice(bytes.unwrap_or_default()).unwrap_or_default();
    json.get("payload").cloned().unwrap_or(json)
}
