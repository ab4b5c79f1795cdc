//! The routes of HTTP sources. Those with the same address share a listener.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde_json::json;
use waybill_core::{Decoder, Result};

use crate::handling::{ErrorResponse, build_response, drain_and_respond, read_body};
use crate::inbox::{Inbox, Verdict, outcome_unknown};
use crate::request::Head;
use crate::server::{Handler, Request, Response};
use crate::{HttpSource, Listener, Server, Settings, Tls};

/// How long a request waits for its commit before the client hears that the outcome is unknown.
const MAX_WAIT: Duration = Duration::from_secs(120);

/// The addresses that a pipeline's HTTP sources listen on, collected before any is bound.
#[derive(Default)]
pub struct Listeners(Vec<(Listener, Router)>);

impl Listeners {
    /// Creates a source, and adds its route to each of its listeners.
    pub fn add(&mut self, settings: Settings, decoder: Option<Box<dyn Decoder>>) -> HttpSource {
        let source = HttpSource::new(settings, decoder);
        for listener in &source.inbox.settings.listeners {
            match self.0.iter_mut().find(|(known, _)| known == listener) {
                Some((_, router)) => router.0.push(source.inbox.clone()),
                None => self.0.push((listener.clone(), Router(vec![source.inbox.clone()]))),
            }
        }
        source
    }

    /// Binds every address, and serves it until the returned servers are dropped.
    pub fn open(self) -> Result<Vec<Server>> {
        let open = |(listener, router): (Listener, Router)| {
            let names = Vec::from_iter(router.0.iter().map(|inbox| inbox.settings.name.clone()));
            let server = Server::start(&listener, router)?;
            let scheme = if listener.tls == Tls::Off { "http" } else { "https" };
            for name in names {
                tracing::info!("listening at {scheme}://{}/vertices/{name}", server.address);
            }
            Ok(server)
        };
        self.0.into_iter().map(open).collect()
    }
}

/// Dispatches one listener's requests to the inboxes of its sources.
struct Router(Vec<Arc<Inbox>>);

impl Handler for Router {
    async fn handle(&self, request: Request) -> Response {
        let (head, mut body) = request.into_parts();
        if head.uri.path() == "/health" {
            return build_response(StatusCode::OK, "text/plain", "ok\n".into());
        }
        match self.deliver(&head, &mut body).await {
            Ok(response) => response,
            Err(error) => drain_and_respond(error, &head.headers, body).await,
        }
    }
}

impl Router {
    /// Submits a request to its source, and waits until it is committed or refused.
    async fn deliver(&self, head: &Parts, body: &mut Incoming) -> Result<Response, ErrorResponse> {
        let name = head.uri.path().strip_prefix("/vertices/");
        let inbox = self.0.iter().find(|inbox| Some(&*inbox.settings.name) == name);
        let inbox = inbox.ok_or_else(|| {
            ErrorResponse(StatusCode::NOT_FOUND, "there is no source at this path".into())
        })?;
        let settings = &inbox.settings;
        if let Some(token) = &settings.token {
            token.check(&head.headers)?;
        }
        if head.method != Method::POST {
            return Err(ErrorResponse(StatusCode::METHOD_NOT_ALLOWED, "use POST".into()));
        }
        let Head { mut message, id, idempotency_key } = Head::read(&head.headers, settings)?;
        let mut permit = inbox.admit(idempotency_key)?;
        permit.reserve(message.size())?;
        message.value =
            Some(read_body(body, settings.max_body, |bytes| permit.reserve(bytes)).await?);
        let verdict =
            tokio::time::timeout(MAX_WAIT, inbox.submit(message, id.clone(), permit)?).await;
        let body = match verdict.map_err(|_| outcome_unknown())?.map_err(|_| outcome_unknown())? {
            Verdict::Committed => json!({"message": "committed", "id": id}),
            Verdict::Duplicate => {
                json!({"message": "committed earlier", "id": id, "duplicate": true})
            }
            Verdict::Refused(reason) => return Err(ErrorResponse(StatusCode::BAD_REQUEST, reason)),
        };
        Ok(build_response(StatusCode::OK, "application/json", body.to_string()))
    }
}
