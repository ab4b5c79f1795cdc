//! The settings of the `http` source.

use waybill_http::{Listener, Settings, Tls, Token};

use super::{Source, decoding};
use crate::config::raw_graph::Part;
use crate::config::reader::{Reader, Section};
use crate::config::script::DownstreamScript;
use crate::config::yaml::{Node, Yaml};
use crate::config::{Address, Context, Overrides, secrets};

/// The last three are Numaflow's.
pub const KEYS: [&str; 9] = [
    "listen",
    "tls",
    "token",
    "max_body",
    "header_case",
    "credential_headers",
    "auth",
    "ports",
    "service",
];
const DEFAULT_PORT: u16 = 8443;
const DEFAULT_MAX_BODY: usize = 2 << 20;
const MAX_BODY_MIB: usize = 512;

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    downstream: DownstreamScript<'_>,
) -> Option<Source> {
    let section =
        reader.section(&part.kind.span, &part.node, &[&KEYS[..], &decoding::KEYS].concat());
    let token = token(reader, &section, context.overrides);
    let credential_headers = section.get("credential_headers").map(|node| reader.texts(node));
    let settings = Settings {
        name: part.vertex.clone(),
        listeners: listeners(reader, &section, context.overrides, token.is_some()),
        token,
        credential_headers: credential_headers
            .into_iter()
            .flatten()
            .map(|name| name.value)
            .collect(),
        max_body: reader.size(section.get("max_body"), MAX_BODY_MIB).unwrap_or(DEFAULT_MAX_BODY),
        lower_case: reader
            .choice(section.get("header_case"), &[("canonical", false), ("lower", true)])
            .unwrap_or_default(),
        until_caught_up: context.overrides.purpose.until_caught_up,
    };
    Some(Source::Http(settings, decoding::of_messages(reader, &section, downstream)?))
}

fn listeners(
    reader: &mut Reader<'_>,
    section: &Section,
    overrides: &Overrides,
    has_token: bool,
) -> Vec<Listener> {
    let ports =
        section.get("ports").map(|node| reader.section(&node.span, node, &["https", "http"]));
    let [secure, plain] =
        ["https", "http"].map(|key| reader.number(ports.as_ref()?.get(key), 0..=u16::MAX));
    let host = if has_token { "0.0.0.0" } else { "127.0.0.1" };
    let default = Address { host: Some(host.into()), port: secure.or(Some(DEFAULT_PORT)) };
    let written = reader.address(section.get("listen")).unwrap_or_default().or(&default);
    let address = overrides.listen.as_ref().map_or(written.clone(), |given| given.or(&written));
    let tls = section.get("tls").and_then(|node| tls(reader, node)).unwrap_or(Tls::SelfSigned);
    let plain = plain.map(|port| Listener {
        address: Address { port: Some(port), ..address.clone() }.to_string(),
        tls: Tls::Off,
    });
    std::iter::once(Listener { address: address.to_string(), tls }).chain(plain).collect()
}

fn tls(reader: &mut Reader<'_>, node: &Node) -> Option<Tls> {
    if matches!(*node.value, Yaml::Scalar(_)) {
        let is_on = reader
            .choice(Some(node), &[("self-signed", true), ("off", false), ("false", false)])?;
        return Some(if is_on { Tls::SelfSigned } else { Tls::Off });
    }
    let files = reader.section(&node.span, node, &["cert", "key"]);
    let [certificate, key] = ["cert", "key"].map(|key| {
        let path = reader.required(&files, key, "FILE.pem").and_then(|node| reader.text(node))?;
        Some(reader.folder.join(path.value))
    });
    let tls = Tls::Files { certificate: certificate?, key: key? };
    reader.note(tls.check().map_err(|error| error.diagnostic.at(&node.span))).map(|()| tls)
}

/// A token that is asked for and is empty must not leave the source open.
fn token(reader: &mut Reader<'_>, section: &Section, overrides: &Overrides) -> Option<Token> {
    let noted = reader.diagnostics.len();
    let (span, _) = section.entry("token").or(section.entry("auth"))?;
    let text = match (section.get("token"), section.get("auth")) {
        (Some(node), _) => reader.text(node),
        (None, Some(node)) => reader
            .section(&node.span, node, &["token"])
            .get("token")
            .and_then(|node| secrets::value(reader, node, overrides)),
        (None, None) => None,
    };
    let token = text.map(|text| text.value.trim().to_owned()).filter(|token| !token.is_empty());
    if token.is_none() && reader.diagnostics.len() == noted {
        reader.diagnostics.push(
            waybill_core::Diagnostic::error("the token is empty")
                .at(span)
                .fix("give it a value; or, to let anyone post, remove this key"),
        );
    }
    token.as_deref().map(Token::new)
}
