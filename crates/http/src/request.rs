//! Builds a message's key, time, id and headers from a request's headers.

use hyper::{HeaderMap, StatusCode};
use waybill_core::calendar::{ParsedDateTime, now_micros};
use waybill_core::{Header, Message};

use crate::Settings;
use crate::handling::ErrorResponse;
use crate::window::{self, Key};

const ID: &str = "x-numaflow-id";
const EVENT_TIME: &str = "x-numaflow-event-time";
/// A header holds a credential if its name, without hyphens and underscores, contains one of these.
const CREDENTIAL_WORDS: [&str; 14] = [
    "authorization",
    "authentication",
    "authkey",
    "cookie",
    "token",
    "apikey",
    "accesskey",
    "subscriptionkey",
    "secret",
    "password",
    "credential",
    "jwt",
    "sessionid",
    "oidcdata",
];
const MAX_ID: usize = 1024;

/// Everything that a request's headers determine.
pub struct Head {
    /// The message, without its value.
    pub message: Message,
    /// The client's `X-Numaflow-Id`, or else a new UUID.
    pub id: String,
    pub idempotency_key: Option<Key>,
}

impl Head {
    pub fn read(headers: &HeaderMap, settings: &Settings) -> Result<Self, ErrorResponse> {
        let lower_case = settings.lower_case;
        let bad = |name, fault: &str| {
            ErrorResponse(StatusCode::BAD_REQUEST, format!("header `{name}` {fault}"))
        };
        let text = |name| {
            let value = headers.get(name).filter(|value| !value.is_empty());
            value.map(|value| value.to_str().map_err(|_| bad(name, "must be ASCII"))).transpose()
        };
        let time = text(EVENT_TIME)?.map(|text| {
            let micros = text.parse().ok().and_then(|millis: i64| millis.checked_mul(1000));
            micros
                .filter(|micros| (0..ParsedDateTime::YEAR_10000_MICROS).contains(micros))
                .ok_or_else(|| bad(EVENT_TIME, "must be milliseconds since 1970"))
        });
        let mut message =
            Message { time: time.transpose()?.unwrap_or_else(now_micros), ..Message::default() };
        let keys = text("x-numaflow-keys")?.unwrap_or_default().split(',').map(str::trim);
        message.set_keys(keys.filter(|key| !key.is_empty()).map(String::from).collect());
        for name in headers.keys().filter(|name| is_copied(name.as_str(), settings)) {
            let values = Vec::from_iter(headers.get_all(name).iter().map(|value| value.as_bytes()));
            let name = if lower_case { name.to_string() } else { canonical(name.as_str()) };
            message.headers.push(Header::new(name, values.join(&b',')));
        }
        let given = text(ID)?;
        if given.is_some_and(|id| id.len() > MAX_ID) {
            return Err(bad(ID, &format!("is over the limit of {MAX_ID} bytes")));
        }
        let id = given.map_or_else(|| uuid::Uuid::now_v7().to_string(), String::from);
        if given.is_none() || lower_case {
            let name = canonical(ID);
            message.headers.retain(|header| header.key != name);
            message.headers.push(Header::new(name, &*id));
        }
        Ok(Self {
            message,
            id,
            idempotency_key: text("idempotency-key")?.or(given).map(window::key_of),
        })
    }
}

/// Whether to copy the header `name`, which is in lower case, into the message.
fn is_copied(name: &str, settings: &Settings) -> bool {
    let bare = name.replace(['-', '_'], "");
    if bare == "xauth" || CREDENTIAL_WORDS.iter().any(|word| bare.contains(word)) {
        return settings.credential_headers.iter().any(|listed| listed.eq_ignore_ascii_case(name));
    }
    name != EVENT_TIME
}

/// Capitalises each word of a header's name, as in `Content-Type`.
fn canonical(name: &str) -> String {
    let starts_word = std::iter::once(true).chain(name.chars().map(|character| character == '-'));
    name.chars()
        .zip(starts_word)
        .map(
            |(character, is_first)| {
                if is_first { character.to_ascii_uppercase() } else { character }
            },
        )
        .collect()
}
