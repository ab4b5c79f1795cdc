//! The admin server: health checks, metrics, the status page and control messages.

mod diagram;
mod prometheus;
mod state;

use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use waybill_core::{Diagnostic, Recovery, Result};
use waybill_engine::Phase;
use waybill_http::admin::{Answer, Route};
use waybill_http::{Server, Token};

pub use self::diagram::Diagram;
pub use self::state::State;
use waybill_config::Address;

pub const TOKEN_VARIABLE: &str = "WAYBILL_ADMIN_TOKEN";

pub fn token() -> Option<String> {
    std::env::var(TOKEN_VARIABLE)
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
}

/// Parses the value of `--admin`. The error is the fix.
pub fn parse_address(text: &str) -> Result<Address, &'static str> {
    text.parse()
        .ok()
        .filter(|address: &Address| address.port.is_some())
        .ok_or("write HOST:PORT, or PORT for one on loopback")
}

/// Refuses an address that other machines can reach, unless there is a token.
pub fn check_address(address: &Address) -> Result<(), Diagnostic> {
    let mut resolved = address.to_string().to_socket_addrs().into_iter().flatten();
    if resolved.all(|it| it.ip().is_loopback()) || token().is_some() {
        return Ok(());
    }
    Err(Diagnostic::error(format!("the admin port needs a token, as {address} is not on loopback"))
        .fix(format!("set {TOKEN_VARIABLE}, or pass only a port")))
}

pub fn serve(address: &Address, state: &Arc<State>) -> Result<Server> {
    let route = |method, path, is_public, answer: fn(&State, &[u8]) -> Answer| {
        let state = state.clone();
        Route { method, path, is_public, answer: Arc::new(move |body| answer(&state, body)) }
    };
    let routes = vec![
        route("GET", "/healthz", true, |state, _| health(state)),
        route("GET", "/readyz", true, |state, _| readiness(state)),
        route("GET", "/metrics", false, |state, _| {
            ok("text/plain; version=0.0.4", prometheus::render(state))
        }),
        route("GET", "/status", false, |state, _| {
            ok("application/json", json!(state.status()).to_string())
        }),
        // The page needs no token, since all its data comes from /status.
        route("GET", "/", true, |_, _| {
            ok("text/html; charset=utf-8", include_str!("page.html").into())
        }),
        route("POST", "/control", false, control),
    ];
    let server = waybill_http::admin::serve(
        &address.to_string(),
        token().as_deref().map(Token::new),
        routes,
    )?;
    tracing::info!("admin port at http://{}", server.address);
    Ok(server)
}

fn ok(content_type: &'static str, body: String) -> Answer {
    Answer { status: 200, content_type, body }
}

fn probe_answer(is_good: bool, text: &str) -> Answer {
    Answer {
        status: if is_good { 200 } else { 503 },
        content_type: "text/plain",
        body: format!("{text}\n"),
    }
}

fn health(state: &State) -> Answer {
    let stall = Duration::from_secs(state.metrics.health.snapshot().stall().as_secs());
    if state.is_healthy() {
        probe_answer(true, "ok")
    } else {
        probe_answer(false, &format!("no progress for {stall:?}"))
    }
}

/// A standby counts as ready, or a rollout of two replicas could never finish.
fn readiness(state: &State) -> Answer {
    let phase = state.metrics.health.snapshot().phase;
    probe_answer(
        matches!(phase, Phase::Running | Phase::Standby) && state.is_healthy(),
        state::name_of(phase),
    )
}

fn control(state: &State, body: &[u8]) -> Answer {
    let (status, message) = match state.controller.get() {
        None => (503, "the pipeline is starting".into()),
        Some(None) => (400, "this pipeline has no Kafka source with `control: true`".into()),
        Some(Some(controller)) => match controller.submit(body) {
            Ok(()) => (200, "applied".into()),
            Err(error) if matches!(error.recovery(), Recovery::RejectRecord | Recovery::Stop) => {
                (400, format!("nothing was changed: {error}"))
            }
            Err(error) => (503, error.to_string()),
        },
    };
    Answer {
        status,
        content_type: "application/json",
        body: json!({if status == 200 { "message" } else { "error" }: message}).to_string(),
    }
}
