//! Control messages, in the JSON of the IBM Streams Kafka toolkit.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use serde_json::Value;
use waybill_core::{Error, Result};
use waybill_kafka_client::OFFSET_NO_SEEK;

use super::checkpoint::{Partition, Subscription};

/// The most topics or partitions that one control message may list.
const MAX_ENTRIES: usize = 10_000;
const MAX_QUEUED_COMMANDS: usize = 16;
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// One parsed message, which adds or removes topics or partitions.
#[derive(Debug, Clone, PartialEq, Eq)]
enum ControlMessage {
    Topics { add: bool, topics: Vec<String> },
    Partitions { add: bool, offsets: Vec<(Partition, i64)> },
}

/// The messages of one request, which take effect together or not at all.
pub struct ControlCommand {
    messages: Vec<ControlMessage>,
    /// Receives the outcome, once the change is committed or rejected.
    pub reply: Sender<Result<()>>,
}

/// A handle for sending control messages to a running source.
#[derive(Clone)]
pub struct Controller(SyncSender<ControlCommand>);

impl Controller {
    pub(crate) fn new() -> (Self, Receiver<ControlCommand>) {
        let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_COMMANDS);
        (Self(sender), receiver)
    }

    /// Applies the control messages in `json`, and returns once the change is stored. After a
    /// retriable error the change may still take effect; after any other error, nothing has
    /// changed.
    pub fn submit(&self, json: &[u8]) -> Result<()> {
        let (reply, answer) = mpsc::channel();
        let command = ControlCommand { messages: parse(json).map_err(Error::bad_record)?, reply };
        self.0
            .try_send(command)
            .map_err(|_| Error::retry("the source is not taking control messages now"))?;
        answer
            .recv_timeout(REPLY_TIMEOUT)
            .map_err(|_| Error::retry("the change is not confirmed, and may yet take effect"))?
    }
}

impl ControlCommand {
    /// Returns the subscription that results from these messages, and the offsets to seek to.
    pub fn apply(
        &self,
        mut subscription: Subscription,
    ) -> Result<(Subscription, BTreeMap<Partition, i64>)> {
        let mut seeks = BTreeMap::new();
        for message in &self.messages {
            subscription = match (subscription, message) {
                (Subscription::Nothing, ControlMessage::Topics { .. }) => {
                    Subscription::Topics([].into())
                }
                (Subscription::Nothing, ControlMessage::Partitions { .. }) => {
                    Subscription::Partitions([].into())
                }
                (subscription, _) => subscription,
            };
            let is_empty = match (&mut subscription, message) {
                (Subscription::Topics(current), ControlMessage::Topics { add, topics }) => {
                    for topic in topics {
                        if *add {
                            current.insert(topic.clone());
                        } else {
                            current.remove(topic);
                        }
                    }
                    current.is_empty()
                }
                (
                    Subscription::Partitions(current),
                    ControlMessage::Partitions { add, offsets },
                ) => {
                    for (partition, offset) in offsets.iter().cloned().collect::<BTreeMap<_, _>>() {
                        if !add {
                            current.remove(&partition);
                            seeks.remove(&partition);
                            continue;
                        }
                        if offset != OFFSET_NO_SEEK {
                            seeks.insert(partition.clone(), offset);
                        }
                        current.insert(partition);
                    }
                    current.is_empty()
                }
                (current, _) => {
                    let (now, asked) = if matches!(current, Subscription::Topics(_)) {
                        ("whole topics", "partitions")
                    } else {
                        ("single partitions", "topics")
                    };
                    return Err(Error::bad_record(format!(
                        "the source reads {now}, and this message names {asked}"
                    ))
                    .fix("first remove everything that the source reads"));
                }
            };
            if is_empty {
                subscription = Subscription::Nothing;
            }
        }
        Ok((subscription, seeks))
    }
}

/// Parses a stream of JSON values. It does not split on lines, because the toolkit's messages span
/// several.
fn parse(json: &[u8]) -> Result<Vec<ControlMessage>, String> {
    let json = json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(json);
    let messages = serde_json::Deserializer::from_slice(json)
        .into_iter()
        .map(|value| {
            parse_message(&value.map_err(|error| format!("it is not valid JSON: {error}"))?)
        })
        .collect::<Result<Vec<_>, _>>()?;
    if messages.is_empty() { Err("it is empty".into()) } else { Ok(messages) }
}

fn parse_message(message: &Value) -> Result<ControlMessage, String> {
    let add = match message["action"].as_str().map(str::to_ascii_uppercase).as_deref() {
        Some("ADD") => true,
        Some("REMOVE") => false,
        _ => return Err("`action` must be ADD or REMOVE".into()),
    };
    let list = |name: &str| match &message[name] {
        Value::Array(entries) if entries.len() <= MAX_ENTRIES => Ok(entries.iter()),
        _ => Err(format!("`{name}` must be a list of up to {MAX_ENTRIES} objects")),
    };
    match (message["topics"].is_null(), message["topicPartitionOffsets"].is_null()) {
        (false, true) => Ok(ControlMessage::Topics {
            add,
            topics: list("topics")?.map(parse_topic).collect::<Result<_, _>>()?,
        }),
        (true, false) => Ok(ControlMessage::Partitions {
            add,
            offsets: list("topicPartitionOffsets")?
                .map(parse_partition)
                .collect::<Result<_, _>>()?,
        }),
        _ => Err("it must have either `topics` or `topicPartitionOffsets`".into()),
    }
}

fn parse_topic(entry: &Value) -> Result<String, String> {
    let name =
        entry["topic"].as_str().filter(|name| waybill_core::topic::name_error(name).is_none());
    name.map(String::from)
        .ok_or("each entry must be an object whose `topic` is a topic's name".into())
}

fn parse_partition(entry: &Value) -> Result<(Partition, i64), String> {
    let integer = |value: &Value| value.as_i64().or_else(|| value.as_str()?.trim().parse().ok());
    let topic = parse_topic(entry)?;
    let number = integer(&entry["partition"])
        .and_then(|number| i32::try_from(number).ok())
        .filter(|&number| number >= 0);
    let offset =
        if entry["offset"].is_null() { Some(OFFSET_NO_SEEK) } else { integer(&entry["offset"]) };
    Ok((
        (topic, number.ok_or("`partition` must be a whole number from 0 up")?),
        offset.filter(|&offset| offset >= OFFSET_NO_SEEK).ok_or(
            "`offset` must be a whole number from 0 up, -1 for the end, or -2 for the beginning",
        )?,
    ))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use waybill_sender::*;

    use super::*;

    const PIECES: [&str; 14] = [
        r#"{"action":"add","#,
        r#""topics":"#,
        r#""topicPartitionOffsets":"#,
        r#"[{"topic":"t""#,
        r#","partition":"#,
        r#","offset":"#,
        "0",
        "-4",
        "1.5",
        r#""7""#,
        "}]}",
        "}]}",
        "[",
        "null",
    ];

    proptest! {
        #[test]
        fn control_messages_from_the_sender_library_parse(
            offsets in vec((("[a-z][a-z._-]{0,5}", 0..i32::MAX), -3..5i64), 0..4),
        ) {
            let topics = Vec::from_iter(offsets.iter().map(|((topic, _), _)| topic.clone()));
            let entries = offsets.iter().cloned().map(|((topic, partition), offset)| {
                TopicPartitionOffset { topic, partition, offset }
            });
            let json = create_message_add_topic_partitions(entries)
                + "\r\n"
                + &create_message_remove_topics(&topics);
            let expected = vec![
                ControlMessage::Partitions { add: true, offsets },
                ControlMessage::Topics { add: false, topics },
            ];
            prop_assert_eq!(parse(json.as_bytes()), Ok(expected));
        }

        #[test]
        fn negative_partitions_and_unknown_offsets_are_rejected(
            pieces in vec(select(&PIECES[..]), 0..9),
        ) {
            let json = [PIECES[0], PIECES[2], PIECES[3], &pieces.concat()].concat();
            for message in parse(json.as_bytes()).unwrap_or_default() {
                if let ControlMessage::Partitions { offsets, .. } = message {
                    for ((_, partition), offset) in offsets {
                        prop_assert!(partition >= 0 && offset >= -3);
                    }
                }
            }
        }
    }
}
