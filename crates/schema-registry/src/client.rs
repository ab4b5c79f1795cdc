//! The HTTP client. Registries differ in their error codes and messages, so only the HTTP status
//! decides how a response is handled.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::StatusCode;
use waybill_core::{Diagnostic, Error, Registry, Result, lock};

use crate::{Settings, difference};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);
/// The id cache is cleared once its keys are larger than this.
const MAX_CACHE_BYTES: usize = 64 << 20;
const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// A client of a Confluent-compatible schema registry.
pub struct Client {
    settings: Settings,
    agent: Agent,
    cache: Mutex<IdCache>,
}

/// The schema ids found so far. A pipeline looks all of them up again after each error, so without
/// this cache a rate-limited registry could refuse the same request forever.
#[derive(Default)]
struct IdCache {
    /// Ids, by subject and schema.
    ids: HashMap<(String, String), u32>,
    bytes: usize,
}

struct Response {
    status: StatusCode,
    body: Value,
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT));
        Self {
            agent: config.tls_config(settings.tls()).build().new_agent(),
            settings,
            cache: Mutex::default(),
        }
    }

    /// Sends a request to each URL in turn, until one responds without an error. With a `schema` it
    /// is a POST, and otherwise a GET. `{}` in `path` stands for the subject.
    fn call(&self, path: &str, subject: &str, schema: Option<&str>) -> Result<Response> {
        const ESCAPED: &percent_encoding::AsciiSet =
            &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
        let path = path.replace("{}", &utf8_percent_encode(subject, ESCAPED).to_string());
        let mut outcome = Err(Error::retry("it has no URL"));
        for url in &self.settings.urls {
            outcome = self
                .call_at(&format!("{url}/{path}"), schema)
                .map_err(|error| error.context(format!("the schema registry at {url}")));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn call_at(&self, url: &str, schema: Option<&str>) -> Result<Response> {
        let mut request = ureq::http::Request::builder()
            .uri(url)
            .header("Accept", format!("{CONTENT_TYPE}, application/json"));
        if let Some(login) = &self.settings.login {
            request = request.header("Authorization", login.header());
        }
        let unsendable = |_| {
            Error::stop("its token cannot be sent in a header")
                .fix("remove line breaks from the token")
        };
        let sent = match schema {
            Some(schema) => self.agent.run(
                request
                    .method("POST")
                    .header("Content-Type", CONTENT_TYPE)
                    .body(json!({"schema": schema}).to_string())
                    .map_err(unsendable)?,
            ),
            None => self.agent.run(request.body(()).map_err(unsendable)?),
        };
        let failed = |error: ureq::Error| match error {
            ureq::Error::NativeTls(error)
                if error.to_string().contains("certificate verify failed") =>
            {
                Error::stop(format!("its certificate is not trusted: {error}"))
                    .fix("name its authority's PEM file in `schema_registry.ca`")
            }
            error => Error::retry(error.to_string()),
        };
        let mut response = sent.map_err(failed)?;
        let retry_after =
            response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
        let status = response.status();
        if status == StatusCode::TOO_MANY_REQUESTS
            && let Some(seconds) = retry_after
        {
            std::thread::sleep(Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
        }
        let body = serde_json::from_str(&response.body_mut().read_to_string().map_err(failed)?)
            .unwrap_or_default();
        let code = status.as_u16();
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(Error::stop(format!("it refuses this client, with HTTP status {code}"))
                .fix(
                    "check `username` and `password`, or `token`, under `schema_registry`, \
                 and their rights to the subject",
                ));
        }
        if matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
            || status >= StatusCode::INTERNAL_SERVER_ERROR
        {
            return Err(Error::retry(format!("it answers with HTTP status {code}")));
        }
        Ok(Response { status, body })
    }

    /// Looks up the schema's id. Returns `None` if the schema is missing and may be registered.
    fn find(&self, subject: &str, schema: &str) -> Result<Option<u32>> {
        let response = self.call("subjects/{}", subject, Some(schema))?;
        if response.status == StatusCode::NOT_FOUND {
            if self.settings.auto_register {
                return Ok(None);
            }
            let message = format!(
                "subject `{subject}` lacks the schema that is needed{}, \
                 and `auto_register` is false",
                self.changes(subject, schema)
            );
            let fix = format!("register this: {schema}");
            return Err(Error::mismatch(Diagnostic::error(message).fix(fix)));
        }
        // Avro data carry no field names, so readers would take one column's value for
        // another's.
        if let Some(stored) = response.body["schema"].as_str()
            && difference::is_reordered(stored, schema)
        {
            return Err(Error::stop(format!(
                "the registry keeps the schema of `{subject}` with its fields in another order, \
                 so consumers would misread it"
            ))
            .fix(
                "in Apicurio, turn `registry.ccompat.use-canonical-hash` off, \
                 and delete the subject",
            ));
        }
        response.id(subject).map(Some)
    }

    fn find_or_register(&self, subject: &str, schema: &str) -> Result<u32> {
        // The lookup comes first, because it needs no write permission.
        if let Some(id) = self.find(subject, schema)? {
            return Ok(id);
        }
        let response = self.call("subjects/{}/versions", subject, Some(schema))?;
        if response.status == StatusCode::CONFLICT {
            return Err(self.incompatible(subject, schema, &response));
        }
        let id = response.id(subject)?;
        tracing::info!("registered schema {id} under subject `{subject}`");
        self.find(subject, schema).map(|_| id)
    }

    fn incompatible(&self, subject: &str, schema: &str, response: &Response) -> Error {
        tracing::debug!("the registry says of `{subject}`: {}", response.body);
        let changes = self.changes(subject, schema);
        let message =
            format!("subject `{subject}` refuses the new schema as incompatible{changes}");
        Error::mismatch(Diagnostic::error(message).fix(
            "relax the subject's compatibility rule, or keep the old form with `as_nullable`, \
             `as_string` or `exclude` in the sink's `tables`; then start again",
        ))
    }

    /// Describes in parentheses how `schema` differs from the subject's latest version, since not
    /// every registry gives its reasons. Empty if no difference is found.
    fn changes(&self, subject: &str, schema: &str) -> String {
        let latest = self.call("subjects/{}/versions/latest", subject, None).ok();
        let changes =
            latest.and_then(|latest| difference::between(latest.body["schema"].as_str()?, schema));
        changes.map(|changes| format!(" ({changes})")).unwrap_or_default()
    }
}

impl Response {
    fn id(&self, subject: &str) -> Result<u32> {
        match self.body["id"].as_u64().and_then(|id| id.try_into().ok()) {
            Some(id) if self.status == StatusCode::OK => Ok(id),
            _ => Err(self.unexpected(subject)),
        }
    }

    fn unexpected(&self, subject: &str) -> Error {
        let detail = self.body["message"]
            .as_str()
            .map(|message| format!(": {:.300}", message.escape_debug().to_string()))
            .unwrap_or_default();
        let code = self.status.as_u16();
        Error::stop(format!(
            "the schema registry answers for `{subject}` with HTTP status {code}{detail}"
        ))
        .fix(
            "check that the URL points to the registry's Confluent-compatible API, \
             and that the registry accepts new schemas",
        )
    }
}

impl Registry for Client {
    fn id_of(&self, subject: &str, schema: &str) -> Result<u32> {
        let key = (subject.to_owned(), schema.to_owned());
        if let Some(&id) = lock(&self.cache).ids.get(&key) {
            return Ok(id);
        }
        let id = self.find_or_register(subject, schema)?;
        let mut cache = lock(&self.cache);
        if cache.bytes > MAX_CACHE_BYTES {
            *cache = IdCache::default();
        }
        cache.bytes += subject.len() + schema.len();
        cache.ids.insert(key, id);
        Ok(id)
    }

    fn check(&self, subject: &str, schema: &str) -> Result<()> {
        if self.find(subject, schema)?.is_some() {
            return Ok(());
        }
        let response =
            self.call("compatibility/subjects/{}/versions/latest", subject, Some(schema))?;
        match (response.status, response.body["is_compatible"].as_bool()) {
            (StatusCode::OK, Some(true)) => Ok(()),
            (StatusCode::OK, Some(false)) => Err(self.incompatible(subject, schema, &response)),
            // A 404 means a new subject, or a wrong URL. Listing the subjects tells them apart.
            (StatusCode::NOT_FOUND, _) if self.call("subjects", "", None)?.body.is_array() => {
                Ok(())
            }
            _ => Err(response.unexpected(subject)),
        }
    }

    fn schema(&self, id: u32) -> Result<Option<String>> {
        let response = self.call("schemas/ids/{}", &id.to_string(), None)?;
        Ok(response.body["schema"].as_str().map(String::from))
    }
}
