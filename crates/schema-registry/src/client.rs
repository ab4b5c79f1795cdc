//! The calls. Registries differ in their error codes and texts, so only the HTTP status decides.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use ureq::Agent;
use waybill_core::{Diagnostic, Error, Registry, Result, lock};

use crate::{Settings, difference};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);
const MAX_CACHE_BYTES: usize = 64 << 20;
const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

pub struct Client {
    settings: Settings,
    agent: Agent,
    cache: Mutex<IdCache>,
}

/// The ids that were found. A pipeline asks for all again after each error, and without these a
/// registry that limits its rate could refuse the same request for ever.
#[derive(Default)]
struct IdCache {
    /// By subject and schema.
    ids: HashMap<(String, String), u32>,
    bytes: usize,
}

struct Response {
    status: u16,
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

    /// With a schema it is a POST. `{}` in the path stands for the subject.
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
        let request = ureq::http::Request::builder()
            .uri(url)
            .header("Accept", format!("{CONTENT_TYPE}, application/json"));
        let request = self
            .settings
            .login
            .iter()
            .fold(request, |request, login| request.header("Authorization", login.header()));
        let unsendable =
            |_| Error::stop("its token cannot be sent in a header").fix("remove line ends from it");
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
        if let (429, Some(seconds)) = (response.status().as_u16(), retry_after) {
            std::thread::sleep(Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
        }
        let body = serde_json::from_str(&response.body_mut().read_to_string().map_err(failed)?)
            .unwrap_or_default();
        match response.status().as_u16() {
            status @ (401 | 403) => Err(Error::stop(format!("it refuses this client, with HTTP status {status}"))
                .fix("check `username` and `password`, or `token`, under `schema_registry`, and their rights to the subject")),
            status @ (408 | 429 | 500..) => Err(Error::retry(format!("it answers with HTTP status {status}"))),
            status => Ok(Response { status, body }),
        }
    }

    fn find(&self, subject: &str, schema: &str) -> Result<Option<u32>> {
        let response = self.call("subjects/{}", subject, Some(schema))?;
        match response.status {
            404 if self.settings.auto_register => Ok(None),
            404 => {
                let message = format!(
                    "subject `{subject}` lacks the schema that is needed{}, \
                     and `auto_register` is false",
                    self.changes(subject, schema)
                );
                Err(Error::mismatch(Diagnostic::error(message).fix(format!("register this: {schema}"))))
            }
            // A datum has no names in it, so readers would take one column's value for another's.
_ if response.body["schema"].as_str().is_some_and(|stored| difference::is_reordered(stored, schema)) => {
    Err(Error::stop(format!("the registry keeps the schema of `{subject}` with its fields in another order, so consumers would misread it"))
        .fix("in Apicurio, turn `registry.ccompat.use-canonical-hash` off, and delete the subject"))
}
_ => response.id(subject).map(Some),
        }
    }

    fn find_or_register(&self, subject: &str, schema: &str) -> Result<u32> {
        // Looking first needs no right to write.
        if let Some(id) = self.find(subject, schema)? {
            return Ok(id);
        }
        let response = self.call("subjects/{}/versions", subject, Some(schema))?;
        if response.status == 409 {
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

    /// In brackets. Not every registry gives its reasons.
    fn changes(&self, subject: &str, schema: &str) -> String {
        let latest = self.call("subjects/{}/versions/latest", subject, None).ok();
        let changes =
            latest.and_then(|latest| difference::between(latest.body["schema"].as_str()?, schema));
        changes.map(|changes| format!(" ({changes})")).unwrap_or_default()
    }
}

impl Response {
    fn id(&self, subject: &str) -> Result<u32> {
        self.body["id"]
            .as_u64()
            .and_then(|id| id.try_into().ok())
            .filter(|_| self.status == 200)
            .ok_or_else(|| self.unexpected(subject))
    }

    fn unexpected(&self, subject: &str) -> Error {
        let detail = self.body["message"]
            .as_str()
            .map(|message| format!(": {:.300}", message.escape_debug().to_string()))
            .unwrap_or_default();
        Error::stop(format!("the schema registry answers for `{subject}` with HTTP status {}{detail}", self.status))
            .fix("check that its URL is that of its Confluent-compatible API, and that it takes new schemas")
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
            (200, Some(true)) => Ok(()),
            (200, Some(false)) => Err(self.incompatible(subject, schema, &response)),
            // A new subject; or a URL at which nothing is found.
            (404, _) if self.call("subjects", "", None)?.body.is_array() => Ok(()),
            _ => Err(response.unexpected(subject)),
        }
    }

    fn schema(&self, id: u32) -> Result<Option<String>> {
        let response = self.call("schemas/ids/{}", &id.to_string(), None)?;
        Ok(response.body["schema"].as_str().map(String::from))
    }
}
