//! `waybill control`

use std::io::Read;
use std::time::Duration;

use serde_json::Value;
use waybill_core::{Diagnostic, Error};
use waybill_sender::{
    self as sender, OFFSET_BEGINNING, OFFSET_END, OFFSET_NO_SEEK, TopicPartition,
    TopicPartitionOffset,
};

use crate::report::{self, Failure};
use crate::terminal;
use waybill_config::Address;
use waybill_runtime::admin;

const MAX_INPUT: u64 = 1 << 20;
/// Longer than the pipeline tries to apply a change, so that its own answer arrives.
const TIMEOUT: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Arguments {
    action: Action,
    /// TOPIC, TOPIC:PARTITION or TOPIC:PARTITION:OFFSET, where the offset can be `beginning` (-2)
    /// or `end` (-1); or the JSON of a control message, or `-` to read that from standard input
    #[arg(required = true, value_name = "WHAT")]
    targets: Vec<String>,
    /// The pipeline's admin port. A token is taken from WAYBILL_ADMIN_TOKEN
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    admin: Address,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Action {
    Add,
    Remove,
}

fn address(text: &str) -> Result<Address, &'static str> {
    admin::parse_address(text.trim_start_matches("http://").trim_end_matches('/'))
}

pub fn control(Arguments { action, targets, admin }: &Arguments) -> Result<(), Failure> {
    let body = message(*action, targets).map_err(report::mistake)?;
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT))
        .build()
        .new_agent();
    let mut request =
        agent.post(format!("http://{admin}/control")).content_type("application/json");
    if let Some(token) = admin::token() {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let unreached = |error| {
        Error::stop(format!("no pipeline answers at {admin}: {error}"))
            .fix("start it with --admin at that address")
    };
    let mut response = request.send(body).map_err(unreached)?;
    let answer: Value =
        serde_json::from_str(&response.body_mut().read_to_string().map_err(unreached)?)
            .unwrap_or_default();
    let reason = answer["error"]
        .as_str()
        .map_or_else(|| format!("{admin} answers {}", response.status()), String::from);
    match response.status().as_u16() {
        200 if answer["message"] == "applied" => terminal::say("ok: the change is applied"),
        400 => return Err(report::mistake(Diagnostic::error(reason))),
        401 => {
            return Err(Error::stop(reason)
                .fix(format!("set {} to the pipeline's token", admin::TOKEN_VARIABLE))
                .into());
        }
        _ => return Err(Error::stop(reason).into()),
    }
    Ok(())
}

fn message(action: Action, targets: &[String]) -> Result<String, Diagnostic> {
    match targets {
        [dash] if dash == "-" => {
            let mut json = String::new();
            let read = std::io::stdin().take(MAX_INPUT + 1).read_to_string(&mut json);
            read.map_err(|error| {
                Diagnostic::error(format!("standard input cannot be read: {error}"))
            })?;
            if json.len() as u64 > MAX_INPUT {
                return Err(Diagnostic::error("standard input passes the limit of 1 MiB"));
            }
            with_action(action, &json)
        }
        [json] if json.trim_start().starts_with('{') => with_action(action, json),
        _ if targets.iter().all(|target| !target.contains(':')) => Ok(match action {
            Action::Add => sender::create_message_add_topics(targets),
            Action::Remove => sender::create_message_remove_topics(targets),
        }),
        _ => {
            let partitions = targets.iter().map(|target| {
                partition(target).ok_or_else(|| {
                    Diagnostic::error(format!("`{target}` names no partition"))
                        .fix("write TOPIC:PARTITION[:OFFSET] for all, or TOPIC for all")
                })
            });
            let partitions = partitions.collect::<Result<Vec<_>, _>>()?.into_iter();
            Ok(match action {
                Action::Add => sender::create_message_add_topic_partitions(partitions),
                Action::Remove => sender::create_message_remove_topic_partitions(
                    partitions
                        .map(|it| TopicPartition { topic: it.topic, partition: it.partition }),
                ),
            })
        }
    }
}

fn partition(target: &str) -> Option<TopicPartitionOffset> {
    let mut fields = target.splitn(3, ':');
    let (topic, partition) = (fields.next()?.into(), fields.next()?.parse().ok()?);
    let offset = match fields.next() {
        None => OFFSET_NO_SEEK,
        Some("beginning") => OFFSET_BEGINNING,
        Some("end") => OFFSET_END,
        Some(number) => number.parse().ok()?,
    };
    Some(TopicPartitionOffset { topic, partition, offset })
}

/// Gives each message in `json` the command's action. A message must not name the other action.
fn with_action(action: Action, json: &str) -> Result<String, Diagnostic> {
    let word = if action == Action::Add { "ADD" } else { "REMOVE" };
    let messages = serde_json::Deserializer::from_str(json.trim_start_matches('\u{FEFF}'))
        .into_iter()
        .map(|message| {
            let mut message: serde_json::Map<_, _> = message.map_err(|error| {
                Diagnostic::error(format!("this is no control message: {error}"))
            })?;
            if !message
                .entry("action")
                .or_insert(word.into())
                .as_str()
                .is_some_and(|named| named.eq_ignore_ascii_case(word))
            {
                return Err(Diagnostic::error(format!("a message's `action` is not {word}"))
                    .fix("use the other command, or leave `action` out"));
            }
            Ok(Value::from(message).to_string())
        });
    messages.collect()
}
