//! The `--admin` port.

use std::net::ToSocketAddrs;
use std::sync::{Arc, OnceLock};

use serde_json::json;
use waybill_core::{Problem, Recovery, Result};
use waybill_http::admin::{Answer, Route};
use waybill_http::{Server, Token};
use waybill_kafka::source::Controller;

use crate::config::Address;

pub const TOKEN_VARIABLE: &str = "WAYBILL_ADMIN_TOKEN";

/// What the routes know of the pipeline.
#[derive(Default)]
pub struct State {
    /// Set once the pipeline has been put together.
    pub controller: OnceLock<Option<Controller>>,
}

pub fn token() -> Option<String> {
    std::env::var(TOKEN_VARIABLE)
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
}

pub fn address(text: &str) -> Result<Address, &'static str> {
    text.parse()
        .ok()
        .filter(|address: &Address| address.port.is_some())
        .ok_or("write HOST:PORT, or PORT for one on loopback")
}

/// Why the port may not be opened there.
pub fn objection(address: &Address) -> Option<Problem> {
    let is_open_to_others = address
        .to_string()
        .to_socket_addrs()
        .into_iter()
        .flatten()
        .any(|it| !it.ip().is_loopback());
    (is_open_to_others && token().is_none()).then(|| {
        Problem::error(format!("the admin port needs a token, as {address} is not on loopback"))
            .fix(format!("set {TOKEN_VARIABLE}, or pass only a port"))
    })
}

pub fn serve(address: &Address, state: &Arc<State>) -> Result<Server> {
    let state = state.clone();
    let health = |_: &[u8]| Answer { status: 200, content_type: "text/plain", body: "ok\n".into() };
    let routes = vec![
        Route { method: "GET", path: "/healthz", is_open: true, answer: Arc::new(health) },
        Route {
            method: "POST",
            path: "/control",
            is_open: false,
            answer: Arc::new(move |body| control(&state, body)),
        },
    ];
    let server = waybill_http::admin::serve(
        &address.to_string(),
        token().as_deref().map(Token::new),
        routes,
    )?;
    tracing::info!("admin port at http://{}", server.address);
    Ok(server)
}

fn control(state: &State, body: &[u8]) -> Answer {
    let (status, message) = match state.controller.get() {
        None => (503, "the pipeline is starting".into()),
        Some(None) => (400, "this pipeline has no Kafka source with `control: true`".into()),
        Some(Some(controller)) => match controller.submit(body) {
            Ok(()) => (200, "applied".into()),
            Err(error) if error.recovery == Recovery::RejectRecord => {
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
