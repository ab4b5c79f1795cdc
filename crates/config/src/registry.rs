//! A sink's `schema_registry`.

use std::path::PathBuf;
use std::sync::Arc;

use waybill_core::text_file::{self, NonUtf8};
use waybill_core::{Diagnostic, Located, Registry};
use waybill_format::EncodingConfig;
use waybill_format::avro::Subjects;
use waybill_schema_registry::{Client, Login, Settings};
use waybill_script::Script;

use crate::context::Overrides;
use crate::key::{Defaulted, Key, Shape, ValueType, key, keys};
use crate::reader::{Reader, Section};
use crate::types::{Boolean, Choice, FilePath, Forms, Object, Parsed, STRING};
use crate::yaml::Node;

/// The value of `schema_registry`: a URL, or a map of settings.
pub const URL_OR_SETTINGS: Forms = Forms(|| vec![Shape::Text("URL"), Object(&KEYS).shape()]);

const SUBJECT_STRATEGIES: Choice<Subjects> = Choice(&[
    ("topic", Subjects::Topic),
    ("record", Subjects::Record),
    ("topic-record", Subjects::TopicRecord),
    ("TopicNameStrategy", Subjects::Topic),
    ("RecordNameStrategy", Subjects::Record),
    ("TopicRecordNameStrategy", Subjects::TopicRecord),
]);

keys! {
    KEYS: "Schema registry", "avro.md";
    /// The registry's URL, or several with commas between. A URL may have a path, and a user and
    /// password.
    URL: Key<Located<String>> = key("url", &Parsed("URL", Ok)).required("http://localhost:8081");
    /// The user for basic authentication.
    USERNAME: Key<String> = key("username", &STRING);
    /// The password for basic authentication.
    PASSWORD: Key<String> = key("password", &STRING);
    /// A bearer token, in place of `username` and `password`.
    TOKEN: Key<String> = key("token", &STRING);
    /// The certificates to trust in place of the system's, in PEM.
    CA: Key<Located<PathBuf>> = key("ca", &FilePath);
    /// The client's certificate, in PEM.
    CERT: Key<Located<PathBuf>> = key("cert", &FilePath);
    /// The client's private key, in PEM, as PKCS #8 with no password.
    KEY: Key<Located<PathBuf>> = key("key", &FilePath);
    /// How subjects are named. The default is `topic` (`<topic>-value`); or `topic-record` where
    /// tables share a topic.
    SUBJECTS: Key<Subjects> = key("subjects", &SUBJECT_STRATEGIES);
    /// Whether waybill registers schemas. If not, a schema that the registry lacks stops the
    /// pipeline, which prints it.
    AUTO_REGISTER: Defaulted<bool> = key("auto_register", &Boolean).default("true");
}

/// Gives `config` its registry: the one in `node`, or else the one that its `kcop` properties or a
/// script name. Messages that are only printed have their schemas registered in memory.
pub fn configure(
    reader: &mut Reader<'_>,
    config: &mut EncodingConfig,
    node: Option<&Node>,
    scripts: &[&Script],
    overrides: &Overrides,
    is_printed: bool,
) {
    let noted = reader.diagnostics.len();
    let settings = match node {
        Some(node) => read(reader, node, &mut config.registration.subjects),
        None => {
            let of_script = scripts.iter().find_map(|script| script.registry_url());
            config
                .kcop
                .registry_url
                .as_ref()
                .or(of_script)
                .and_then(|url| reader.note(parse_url(url)))
        }
    };
    if is_printed {
        config.registration.registry = Some(overrides.in_memory_registry.clone());
    } else if let Some(settings) = settings {
        config.registration.registry = Some(Arc::new(Client::new(settings)));
    } else if reader.diagnostics.len() == noted {
        reader
            .diagnostics
            .extend(scripts.iter().find_map(|script| script.missing_registry_error()));
    }
}

/// The registry from which a source reads schemas.
pub fn for_reading(reader: &mut Reader<'_>, node: &Node) -> Option<Arc<dyn Registry>> {
    Some(Arc::new(Client::new(read(reader, node, &mut None)?)))
}

fn parse_url(url: &Located<String>) -> Result<Settings, Diagnostic> {
    Settings::new(&url.value).ok_or_else(|| {
        url.error("this is not a registry's URL")
            .fix("write http://host:port or https://host:port, with any path")
    })
}

fn read(reader: &mut Reader<'_>, node: &Node, subjects: &mut Option<Subjects>) -> Option<Settings> {
    if node.value.is_scalar() {
        let url = reader.text(node)?;
        return reader.note(parse_url(&url));
    }
    let section = Object(&KEYS).read(reader, node)?;
    *subjects = reader.get(&section, SUBJECTS);
    let auto_register = reader.value(&section, AUTO_REGISTER);
    let [user, password, token] = [USERNAME, PASSWORD, TOKEN].map(|key| reader.get(&section, key));
    let [authority, certificate, key] = [CA, CERT, KEY].map(|key| pem_file(reader, &section, key));
    let url = reader.get(&section, URL)?;
    let mut settings = reader.note(parse_url(&url))?;
    settings.auto_register = auto_register;
    match (user, password, token) {
        (None, None, None) => {}
        (Some(user), Some(password), None) => {
            settings.login = Some(Login::Basic { user, password })
        }
        (None, None, Some(token)) => settings.login = Some(Login::Bearer(token.trim().into())),
        _ => {
            reader.report(url.error("a registry takes `username` with `password`, or else `token`"))
        }
    }
    if let Some(pem) = authority
        && settings.set_ca(pem.value.as_bytes()).is_none()
    {
        reader.report(pem.error("this file holds no certificate in PEM"));
    }
    let is_identified = match (&certificate, &key) {
        (Some(certificate), Some(key)) => settings
            .set_client_certificate(certificate.value.as_bytes(), key.value.as_bytes())
            .is_some(),
        _ => false,
    };
    if !is_identified && let Some(file) = certificate.or(key) {
        reader.report(file.error(
            "`cert` and `key` go together, in PEM, and the key as PKCS #8 with no password",
        ));
    }
    Some(settings)
}

/// The text of the file that `key` names.
fn pem_file(
    reader: &mut Reader<'_>,
    section: &Section,
    key: Key<Located<PathBuf>>,
) -> Option<Located<String>> {
    let path = reader.get(section, key)?;
    let file = text_file::read(&path.value, NonUtf8::Refuse, text_file::SETTINGS_MIB);
    let file = reader.note(file.map_err(|diagnostic| diagnostic.at(&path.span)))?;
    Some(path.with(file.text.clone()))
}
