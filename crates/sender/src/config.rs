//! Where messages go.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use waybill_core::properties::{self, Property};
use waybill_core::text_file::{self, NonUtf8};
use waybill_core::{Diagnostic, Located, SourceFile, Span};
use waybill_kafka_client::{Client, SettingsOrigin};

use crate::Error;

/// Client settings, under Java's names or librdkafka's. Within one parent, senders with equal
/// settings share a Kafka transaction.
///
/// Setting `transactional.id` is an error. `transaction.timeout.ms` defaults to 10 seconds: after a
/// crash, `read_committed` consumers wait that long.
///
/// ```
/// use waybill_sender::Config;
///
/// let config = Config::new([("bootstrap.servers", "localhost:9092")])?;
/// let with_id = [("bootstrap.servers", "localhost:9092"), ("transactional.id", "mine")];
/// assert!(Config::new(with_id).is_err());
/// # Ok::<(), waybill_sender::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Config(pub(crate) Option<Arc<Client>>);

impl Config {
    /// Builds a configuration from names and values, which must include `bootstrap.servers`.
    pub fn new(
        settings: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self, Error> {
        let span =
            Span::new(&Arc::new(SourceFile { path: String::new(), text: String::new() }), 0..0);
        let located = |value| Located { value, span: span.clone() };
        let properties = Vec::from_iter(settings.into_iter().map(|(key, value)| Property {
            key: located(key.into()),
            value: located(value.into()),
        }));
        Self::checked(&properties, SettingsOrigin::Inline, Path::new(""), Vec::new())
    }

    /// Reads a Java client's `.properties` file. Relative paths in the file start at its folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut diagnostics = Vec::new();
        let file = text_file::read(path, NonUtf8::Latin1, text_file::SETTINGS_MIB)
            .map_err(|diagnostic| Error::Config(diagnostic.to_string()))?;
        let properties = properties::parse(&file, &mut diagnostics);
        Self::checked(
            &properties,
            SettingsOrigin::SharedFile,
            path.parent().unwrap_or(path),
            diagnostics,
        )
    }

    /// Sends messages through the parent, which must be a PostgreSQL transaction, as calls of
    /// `waybill.send` just before its commit. This needs the function that `waybill sql` prints,
    /// and a pipeline with `messages`.
    pub fn through_database() -> Self {
        Self(None)
    }

    fn checked(
        properties: &[Property],
        origin: SettingsOrigin,
        folder: &Path,
        mut diagnostics: Vec<Diagnostic>,
    ) -> Result<Self, Error> {
        let client = Client::new(properties, origin, folder, &mut diagnostics);
        if client.brokers().is_empty() {
            diagnostics.push(Diagnostic::error("`bootstrap.servers` is missing"));
        }
        let mut errors = Vec::new();
        for diagnostic in &diagnostics {
            if diagnostic.is_error() {
                errors.push(diagnostic.to_string());
            } else {
                tracing::warn!("{diagnostic}");
            }
        }
        if !errors.is_empty() {
            return Err(Error::Config(errors.join("; ")));
        }
        Ok(Self(Some(client.into())))
    }
}

/// Shows only the brokers.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Config")
            .field(&self.0.as_ref().map_or("through the database", |client| client.brokers()))
            .finish()
    }
}
