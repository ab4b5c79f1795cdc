//! A `retryStrategy`: what happens to a message on which a function or a sink fails.

use std::time::Duration;

use waybill_core::{Diagnostic, Span};
use waybill_function::{OnFailure, Retry};

use crate::key::{Defaulted, Key, ValueType, key, keys};
use crate::reader::{Reader, Section};
use crate::types::{Choice, Integer, Number, Object, TimeSpan};
use crate::yaml::Node;

const FAILURE_ACTIONS: Choice<OnFailure> = Choice(&[
    ("retry", OnFailure::Retry),
    ("fallback", OnFailure::Fallback),
    ("drop", OnFailure::Drop),
]);

keys! {
    pub KEYS: "Retries", "graphs.md";
    /// What happens to a message that a function fails on, or that a sink rejects.
    pub STRATEGY: Key<Section> = key("retryStrategy", &Object(&STRATEGY_KEYS));
}

keys! {
    STRATEGY_KEYS: "Retry strategy", "graphs.md";
    /// The pauses between attempts, and their number.
    BACKOFF: Key<Section> = key("backoff", &Object(&BACKOFF_KEYS));
    /// What happens after the last attempt: `retry` goes on trying, `fallback` passes the message
    /// to the sink's `fallback`, and `drop` discards it.
    ON_FAILURE: Defaulted<OnFailure> = key("onFailure", &FAILURE_ACTIONS).default("retry");
}

keys! {
    BACKOFF_KEYS: "Backoff", "graphs.md";
    /// The first pause.
    INTERVAL: Defaulted<Duration> = key("interval", &TimeSpan).default("1ms");
    /// The number of retries before `onFailure` applies.
    STEPS: Key<u32> = key("steps", &Integer(0..=u32::MAX));
    /// Each pause is this many times the one before.
    FACTOR: Defaulted<f64> = key("factor", &Number(1.0..=1000.0)).default("1");
    /// The longest pause.
    CAP: Key<Duration> = key("cap", &TimeSpan);
    /// The fraction by which a pause varies at random.
    JITTER: Defaulted<f64> = key("jitter", &Number(0.0..=1.0)).default("0");
}

/// Reads the `retryStrategy` in `node`, which belongs to the part at `span`.
pub fn read(
    reader: &mut Reader<'_>,
    span: &Span,
    node: Option<&Node>,
    has_fallback: bool,
) -> Retry {
    let strategy = node.and_then(|node| Object(&STRATEGY_KEYS).read(reader, node));
    let strategy = strategy.unwrap_or_else(|| Section::empty(span));
    let on_failure = reader.value(&strategy, ON_FAILURE);
    if on_failure == OnFailure::Fallback && !has_fallback {
        reader.refuse(&strategy, &[ON_FAILURE.name()], |_| {
            Diagnostic::error("`onFailure: fallback` needs a sink with a `fallback`")
                .fix("add one, or write `retry` or `drop`")
        });
    }
    let backoff = reader.get(&strategy, BACKOFF).unwrap_or_else(|| Section::empty(span));
    Retry {
        interval: reader.value(&backoff, INTERVAL),
        steps: reader.get(&backoff, STEPS),
        factor: reader.value(&backoff, FACTOR),
        cap: reader.get(&backoff, CAP),
        jitter: reader.value(&backoff, JITTER),
        on_failure,
    }
}
