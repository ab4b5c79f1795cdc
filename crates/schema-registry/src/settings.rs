//! A registry's addresses, credentials and TLS settings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use ureq::http::Uri;
use ureq::tls::{
    Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider, parse_pem,
};

/// How to reach a registry. This type is not `Debug`, because it holds secrets.
pub struct Settings {
    /// The URLs to try in turn, without credentials or a trailing slash.
    pub(crate) urls: Vec<String>,
    pub login: Option<Login>,
    roots: RootCerts,
    identity: Option<ClientCert>,
    /// Whether a schema that the registry lacks is registered.
    pub auto_register: bool,
}

/// The credentials for the `Authorization` header.
pub enum Login {
    Basic { user: String, password: String },
    Bearer(String),
}

impl Login {
    pub(crate) fn header(&self) -> String {
        match self {
            Self::Basic { user, password } => {
                format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
            }
            Self::Bearer(token) => format!("Bearer {token}"),
        }
    }
}

impl Settings {
    /// Parses comma-separated HTTP or HTTPS URLs, which may include a user and a password. Returns
    /// `None` if any is invalid.
    pub fn new(urls: &str) -> Option<Self> {
        let mut settings = Self {
            urls: Vec::new(),
            login: None,
            roots: RootCerts::PlatformVerifier,
            identity: None,
            auto_register: true,
        };
        for url in urls.split(',') {
            let (scheme, rest) = url.trim().split_once("://")?;
            let (login, rest) =
                rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
            if let Some((user, password)) =
                login.map(|login| login.split_once(':').unwrap_or((login, "")))
            {
                let [user, password] = [user, password]
                    .map(|part| percent_decode_str(part).decode_utf8_lossy().into());
                settings.login = Some(Login::Basic { user, password });
            }
            let url = format!("{}://{}", scheme.to_ascii_lowercase(), rest.trim_end_matches('/'));
            let uri: Uri = url.parse().ok()?;
            if !matches!(uri.scheme_str(), Some("http" | "https")) || uri.query().is_some() {
                return None;
            }
            settings.urls.push(url);
        }
        Some(settings)
    }

    /// Trusts the certificates in `pem` in place of the system's. Returns `None` if it has none.
    pub fn set_ca(&mut self, pem: &[u8]) -> Option<()> {
        self.roots = certificates(pem)?.into();
        Some(())
    }

    /// Sets the client certificate for mutual TLS. Returns `None` if either PEM is invalid.
    pub fn set_client_certificate(&mut self, certificate_pem: &[u8], key_pem: &[u8]) -> Option<()> {
        self.identity = Some(ClientCert::new_with_certs(
            &certificates(certificate_pem)?,
            PrivateKey::from_pem(key_pem).ok()?,
        ));
        Some(())
    }

    pub(crate) fn tls(&self) -> TlsConfig {
        TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(self.roots.clone())
            .client_cert(self.identity.clone())
            .build()
    }
}

fn certificates(pem: &[u8]) -> Option<Vec<Certificate<'static>>> {
    let found = parse_pem(pem)
        .flatten()
        .filter_map(|item| if let PemItem::Certificate(it) = item { Some(it) } else { None });
    let found = Vec::from_iter(found);
    if found.is_empty() { None } else { Some(found) }
}
