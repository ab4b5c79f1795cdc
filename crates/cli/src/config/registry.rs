//! A sink's `schema_registry`.

use std::sync::Arc;

use waybill_core::text_file::{self, Otherwise};
use waybill_core::{Diagnostic, Located};
use waybill_format::EncodingConfig;
use waybill_format::avro::Subjects;
use waybill_schema_registry::{Client, Login, Settings};
use waybill_script::Script;

use super::Overrides;
use super::reader::{Reader, Section};
use super::yaml::{Node, Yaml};

pub const KEYS: [&str; 9] =
    ["url", "username", "password", "token", "ca", "cert", "key", "subjects", "auto_register"];

/// Gives the layout its registry: the one in `node`, or else that of its properties or its script.
/// What is only printed is registered in memory.
pub fn settle(
    reader: &mut Reader<'_>,
    config: &mut EncodingConfig,
    node: Option<&Node>,
    scripts: &[&Script],
    overrides: &Overrides,
    is_printed: bool,
) {
    let noted = reader.diagnostics.len();
    let elsewhere = config
        .kcop
        .registry_url
        .as_ref()
        .or(scripts.iter().find_map(|script| script.registry_url()));
    let settings = match (node, elsewhere) {
        (Some(node), _) => read(reader, node, &mut config.registration.subjects),
        (None, url) => url.and_then(|url| reader.note(parse(url))),
    };
    if is_printed {
        config.registration.registry = Some(overrides.in_memory_registry.clone());
    } else if let Some(settings) = settings {
        config.registration.registry = Some(Arc::new(Client::new(settings)));
    } else if reader.diagnostics.len() == noted {
        reader.diagnostics.extend(scripts.iter().find_map(|script| script.need_of_registry()));
    }
}

/// Avro that has neither could not be read by anyone.
pub fn require_for_avro(reader: &mut Reader<'_>, section: &Section, config: &EncodingConfig) {
    if config.format.is_avro()
        && config.registration.registry.is_none()
        && !config.kcop.schema_headers
        && section.get("schema_registry").is_none()
    {
        reader.refuse(section, &["format"], |_| {
            Diagnostic::error("consumers could not find the schemas of this format")
                .fix("add `schema_registry: URL`; or `headers.include.schema=true` to `kcop`")
        });
    }
}

fn parse(url: &Located<String>) -> Result<Settings, Diagnostic> {
    Settings::new(&url.value).ok_or_else(|| {
        url.error("this is not a registry's URL")
            .fix("write http://host:port or https://host:port, with any path")
    })
}

fn read(reader: &mut Reader<'_>, node: &Node, subjects: &mut Option<Subjects>) -> Option<Settings> {
    if matches!(*node.value, Yaml::Scalar(_)) {
        return reader.text(node).and_then(|url| reader.note(parse(&url)));
    }
    let section = reader.section(&node.span, node, &KEYS);
    let strategies = [
        ("topic", Subjects::Topic),
        ("record", Subjects::Record),
        ("topic-record", Subjects::TopicRecord),
        ("TopicNameStrategy", Subjects::Topic),
        ("RecordNameStrategy", Subjects::Record),
        ("TopicRecordNameStrategy", Subjects::TopicRecord),
    ];
    *subjects = reader.choice(section.get("subjects"), &strategies);
    let auto_register = reader.boolean(section.get("auto_register")).unwrap_or(true);
    let [user, password, token] =
        ["username", "password", "token"].map(|key| Some(reader.text(section.get(key)?)?.value));
    let [authority, certificate, key] = ["ca", "cert", "key"].map(|key| {
        let path = reader.text(section.get(key)?)?;
        let file = text_file::read(
            &reader.folder.join(&path.value),
            Otherwise::Refuse,
            text_file::SETTINGS_MIB,
        );
        reader
            .note(file.map_err(|diagnostic| diagnostic.at(&path.span)))
            .map(|file| path.with(file.text.clone()))
    });
    let url = reader
        .required(&section, "url", "http://localhost:8081")
        .and_then(|node| reader.text(node))?;
    let mut settings = reader.note(parse(&url))?;
    settings.auto_register = auto_register;
    match (user, password, token) {
        (None, None, None) => {}
        (Some(user), Some(password), None) => {
            settings.login = Some(Login::Basic { user, password })
        }
        (None, None, Some(token)) => settings.login = Some(Login::Bearer(token.trim().into())),
        _ => reader
            .diagnostics
            .push(url.error("a registry takes `username` with `password`, or else `token`")),
    }
    if let Some(pem) = authority
        && settings.trust(pem.value.as_bytes()).is_none()
    {
        reader.diagnostics.push(pem.error("this file holds no certificate in PEM"));
    }
    if let Some(named) = certificate.as_ref().or(key.as_ref()) {
        let identified = certificate.as_ref().zip(key.as_ref()).and_then(|(certificate, key)| {
            settings.identify(certificate.value.as_bytes(), key.value.as_bytes())
        });
        reader.diagnostics.extend(identified.is_none().then(|| {
            named.error(
                "`cert` and `key` go together, in PEM, and the key as PKCS #8 with no password",
            )
        }));
    }
    Some(settings)
}
