//! What every handler needs: bodies, tokens and error responses.

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, EXPECT, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use openssl::sha::sha256;
use tokio::time::timeout;
use waybill_core::Result;

use crate::server::{DRAIN_TIMEOUT, READ_TIMEOUT, Response};

/// An error status, and the reason to give the client.
#[derive(Debug)]
pub(crate) struct ErrorResponse(pub StatusCode, pub String);

impl From<ErrorResponse> for Response {
    fn from(ErrorResponse(status, reason): ErrorResponse) -> Self {
        let mut response = build_response(
            status,
            "application/json",
            serde_json::json!({"error": reason}).to_string(),
        );
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some(("www-authenticate", "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some(("retry-after", "1")),
            _ => None,
        };
        if let Some((name, value)) = advice {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

pub(crate) fn build_response(
    status: StatusCode,
    content_type: &'static str,
    body: String,
) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Reads a body of at most `limit` bytes. `reserve` is called with the size of each piece, and can
/// reject the request.
pub(crate) async fn read_body(
    body: &mut Incoming,
    limit: usize,
    mut reserve: impl FnMut(usize) -> Result<(), ErrorResponse>,
) -> Result<Vec<u8>, ErrorResponse> {
    let too_large = || {
        ErrorResponse(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {limit} bytes"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let read = async {
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| {
                ErrorResponse(StatusCode::BAD_REQUEST, "the body is cut short".into())
            })?;
            let data = frame.into_data().unwrap_or_default();
            if bytes.len() + data.len() > limit {
                return Err(too_large());
            }
            reserve(data.len())?;
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    };
    timeout(READ_TIMEOUT, read).await.map_err(|_| {
        ErrorResponse(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into())
    })?
}

/// Discards the rest of the body, and then returns the error's response. A client that is cut off
/// while it is still sending would never see the response.
pub(crate) async fn drain_and_respond(
    error: ErrorResponse,
    headers: &HeaderMap,
    mut body: Incoming,
) -> Response {
    if !headers.contains_key(EXPECT) {
        _ = timeout(DRAIN_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    }
    error.into()
}

/// A bearer token. Only its digest is kept and compared, so that timing reveals nothing about it.
#[derive(Clone)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(secret: &str) -> Self {
        Self(sha256(secret.trim().as_bytes()))
    }

    /// Fails unless the `Authorization` header carries this token.
    pub(crate) fn check(&self, headers: &HeaderMap) -> Result<(), ErrorResponse> {
        let given = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
        match given {
            Some((scheme, secret))
                if scheme.eq_ignore_ascii_case(b"Bearer ")
                    && sha256(secret.trim_ascii()) == self.0 =>
            {
                Ok(())
            }
            _ => Err(ErrorResponse(
                StatusCode::UNAUTHORIZED,
                "the bearer token is missing or wrong".into(),
            )),
        }
    }
}
