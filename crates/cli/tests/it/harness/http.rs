//! An HTTP client for the ports that waybill listens on.

use super::Running;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub body: String,
}

fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.user_agent("").accept("").build().new_agent()
}

pub fn get(url: &str) -> Response {
    read_response(agent().get(url).call())
}

pub fn post(url: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Response {
    let request = headers
        .iter()
        .fold(agent().post(url), |request, &(name, value)| request.header(name, value));
    read_response(request.send(body.as_ref()))
}

/// A request that got no response has status 0, and the error as its body.
fn read_response(outcome: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Response {
    match outcome {
        Ok(mut response) => Response {
            status: response.status().as_u16(),
            body: response.body_mut().read_to_string().unwrap_or_default(),
        },
        Err(error) => Response { status: 0, body: error.to_string() },
    }
}

impl Response {
    /// Asserts the status, and that the body contains `text`.
    #[track_caller]
    pub fn is(&self, status: u16, text: &str) {
        assert!(self.status == status && self.body.contains(text), "{self:?}");
    }
}

impl Running {
    /// Waits for the first HTTP source to listen, and returns its URL.
    pub fn url(&mut self) -> String {
        self.logged_after("listening at ")
    }

    /// Waits for the admin port to open, and returns its URL.
    pub fn admin(&mut self) -> String {
        self.logged_after("admin port at ")
    }

    fn logged_after(&mut self, text: &str) -> String {
        self.await_log(text);
        self.log().split_once(text).unwrap().1.lines().next().unwrap().into()
    }
}
