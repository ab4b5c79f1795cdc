//! The `http` source.

use std::path::PathBuf;

use waybill_core::{Diagnostic, Located};
use waybill_http::{Listener, Settings, Tls, Token};

use super::decoding;
use crate::address::Address;
use crate::context::{Context, Overrides};
use crate::key::{Defaulted, Key, Shape, ValueType, key, keys};
use crate::pipeline::Source;
use crate::raw_graph::Part;
use crate::reader::{Reader, Section};
use crate::script::DownstreamScript;
use crate::secrets::{self, SECRET};
use crate::types::{
    ADDRESS, Boolean, Choice, FilePath, Integer, List, Object, STRING, Size, UNUSED,
};
use crate::yaml::Node;

keys! {
    pub KEYS: "The `http` source", "http.md", and decoding::MESSAGE_KEYS;
    /// `HOST:PORT`, or either alone. The default is `127.0.0.1:8443`; or `0.0.0.0:8443` if there is
    /// a token. `--listen` overrides it.
    LISTEN: Key<Address> = key("listen", &ADDRESS);
    /// The server's certificate. A `self-signed` one is made at each start; `off` serves plain
    /// HTTP.
    TLS: Defaulted<Tls> = key("tls", &Certificate).default("self-signed");
    /// The token that requests must give as `Authorization: Bearer …`. An empty one is an error.
    TOKEN: Key<String> = key("token", &STRING);
    /// The largest body that is accepted, up to `512MiB`.
    MAX_BODY: Defaulted<usize> = key("max_body", &Size { max_mib: 512 }).default("2MiB");
    /// How the names of request headers are written in Kafka: `canonical` as `X-My-Header`, or
    /// `lower` as current Numaflow writes them.
    LOWER_CASE: Defaulted<bool> =
        key("header_case", &Choice(&[("canonical", false), ("lower", true)])).default("canonical");
    /// Request headers that hold credentials, and are to be copied to Kafka all the same.
    CREDENTIAL_HEADERS: Key<Vec<String>> = key("credential_headers", &List(&STRING));
    /// Numaflow's way to give `token`.
    AUTH: Key<Section> = key("auth", &Object(&AUTH_KEYS));
    /// Numaflow's way to give the port.
    PORTS: Key<Section> = key("ports", &Object(&PORT_KEYS));
    /// Numaflow's key for a Kubernetes service. waybill ignores it.
    SERVICE: Key<Node> = key("service", &UNUSED);
}

keys! {
    CERTIFICATE_KEYS: "HTTP certificate", "http.md";
    /// The server's certificate chain, in PEM.
    CERT: Key<Located<PathBuf>> = key("cert", &FilePath).required("FILE.pem");
    /// The server's private key, in PEM.
    KEY: Key<Located<PathBuf>> = key("key", &FilePath).required("FILE.pem");
}

keys! {
    AUTH_KEYS: "HTTP authentication", "http.md";
    /// The secret that holds the token.
    TOKEN_SECRET: Key<Section> = key("token", &SECRET);
}

keys! {
    PORT_KEYS: "HTTP ports", "http.md";
    /// The port, unless `listen` has one.
    HTTPS_PORT: Defaulted<u16> = key("https", &Integer(0..=u16::MAX)).default("8443");
    /// A second port, which serves plain HTTP.
    HTTP_PORT: Key<u16> = key("http", &Integer(0..=u16::MAX));
}

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    downstream: DownstreamScript<'_>,
) -> Option<Source> {
    let section = reader.section(&part.kind.span, &part.node, &KEYS.names());
    let token = token(reader, &section, context.overrides);
    let settings = Settings {
        name: part.vertex.clone(),
        listeners: listeners(reader, &section, context.overrides, token.is_some()),
        token,
        credential_headers: reader.get(&section, CREDENTIAL_HEADERS).unwrap_or_default(),
        max_body: reader.value(&section, MAX_BODY),
        lower_case: reader.value(&section, LOWER_CASE),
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
    let ports = reader.get(section, PORTS).unwrap_or_else(|| Section::empty(&section.span));
    let default = Address {
        host: Some(if has_token { "0.0.0.0" } else { "127.0.0.1" }.into()),
        port: Some(reader.value(&ports, HTTPS_PORT)),
    };
    let in_file = reader.get(section, LISTEN).unwrap_or_default();
    let address = overrides.listen.clone().unwrap_or_default().or(&in_file).or(&default);
    let mut listeners =
        vec![Listener { address: address.to_string(), tls: reader.value(section, TLS) }];
    if let Some(port) = reader.get(&ports, HTTP_PORT) {
        let address = Address { port: Some(port), ..address };
        listeners.push(Listener { address: address.to_string(), tls: Tls::Off });
    }
    listeners
}

/// The value of `tls`.
struct Certificate;

impl ValueType for Certificate {
    type Value = Tls;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Tls> {
        if node.value.is_scalar() {
            let words = Choice(&[("self-signed", true), ("off", false), ("false", false)]);
            return Some(if words.read(reader, node)? { Tls::SelfSigned } else { Tls::Off });
        }
        let files = Object(&CERTIFICATE_KEYS).read(reader, node)?;
        let certificate = reader.get(&files, CERT);
        let key = reader.get(&files, KEY);
        let tls = Tls::Files { certificate: certificate?.value, key: key?.value };
        reader.note(tls.check().map_err(|error| error.diagnostic.at(&node.span)))?;
        Some(tls)
    }

    fn shape(&self) -> Shape {
        Shape::AnyOf(vec![
            Shape::Choice(vec!["self-signed", "off"]),
            Shape::Hidden(Boolean.shape().into()),
            Object(&CERTIFICATE_KEYS).shape(),
        ])
    }
}

/// An empty token is an error, since taking it for none would leave the source open.
fn token(reader: &mut Reader<'_>, section: &Section, overrides: &Overrides) -> Option<Token> {
    let (span, _) = section.entry(TOKEN).or(section.entry(AUTH))?;
    let noted = reader.diagnostics.len();
    let text = if section.has(TOKEN) {
        reader.get(section, TOKEN)
    } else {
        token_from_secret(reader, section, overrides)
    };
    let token = text.as_deref().map(str::trim).filter(|token| !token.is_empty());
    if token.is_none() && reader.diagnostics.len() == noted {
        reader.report(
            Diagnostic::error("the token is empty")
                .at(span)
                .fix("give it a value; or, to let anyone post, remove this key"),
        );
    }
    token.map(Token::new)
}

fn token_from_secret(
    reader: &mut Reader<'_>,
    section: &Section,
    overrides: &Overrides,
) -> Option<String> {
    let auth = reader.get(section, AUTH)?;
    secrets::value(reader, &auth, TOKEN_SECRET, overrides).map(|token| token.value)
}
