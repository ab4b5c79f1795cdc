//! The admin port's server: plain HTTP, with ordinary blocking functions as its routes.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::ORIGIN;
use hyper::http::request::Parts;
use waybill_core::Result;

use crate::handling::{ErrorResponse, build_response, drain_and_respond, read_body};
use crate::server::{Handler, Request, Response};
use crate::{Listener, Server, Tls, Token};

const MAX_BODY: usize = 1 << 20;

/// One endpoint of the admin port.
pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    /// Whether the route can be used without the token.
    pub is_public: bool,
    pub answer: Arc<RouteFn>,
}

/// Computes a route's response from the request's body. It may block.
pub type RouteFn = dyn Fn(&[u8]) -> Answer + Send + Sync;

/// A route's response.
pub struct Answer {
    pub status: u16,
    pub content_type: &'static str,
    pub body: String,
}

/// Serves `routes` on `address` until the returned server is dropped.
pub fn serve(address: &str, token: Option<Token>, routes: Vec<Route>) -> Result<Server> {
    Server::start(&Listener { address: address.into(), tls: Tls::Off }, Admin { token, routes })
}

struct Admin {
    token: Option<Token>,
    routes: Vec<Route>,
}

impl Handler for Admin {
    async fn handle(&self, request: Request) -> Response {
        let (head, mut body) = request.into_parts();
        match self.answer(&head, &mut body).await {
            Ok(response) => response,
            Err(error) => drain_and_respond(error, &head.headers, body).await,
        }
    }
}

impl Admin {
    async fn answer(&self, head: &Parts, body: &mut Incoming) -> Result<Response, ErrorResponse> {
        let route = self.routes.iter().find(|route| route.path == head.uri.path());
        let route = route.ok_or_else(|| {
            ErrorResponse(StatusCode::NOT_FOUND, "there is nothing at this path".into())
        })?;
        if head.method != route.method && (route.method, head.method.as_str()) != ("GET", "HEAD") {
            return Err(ErrorResponse(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("use {}", route.method),
            ));
        }
        // Browsers send `Origin`. Without this check, any page open in a browser on this machine
        // could post to loopback.
        if route.method == "POST" && head.headers.contains_key(ORIGIN) {
            return Err(ErrorResponse(
                StatusCode::FORBIDDEN,
                "requests from web pages are refused".into(),
            ));
        }
        if !route.is_public
            && let Some(token) = &self.token
        {
            token.check(&head.headers)?;
        }
        let body = read_body(body, MAX_BODY, |_| Ok(())).await?;
        let function = route.answer.clone();
        let answered = tokio::task::spawn_blocking(move || function(&body)).await;
        let Answer { status, content_type, body } = answered.map_err(|_| {
            ErrorResponse(StatusCode::SERVICE_UNAVAILABLE, "waybill is stopping".into())
        })?;
        Ok(build_response(StatusCode::from_u16(status).unwrap_or_default(), content_type, body))
    }
}
