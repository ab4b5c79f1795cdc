//! The client side of TLS, for a database connection.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use openssl::pkey::PKey;
use openssl::ssl::{HandshakeError, SslConnector, SslMethod, SslStream, SslVerifyMode};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use waybill_core::{Error, Result};

use super::Transport;

/// How strictly TLS is required, from weakest to strongest. The modes are libpq's `sslmode`s.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// A connection's TLS settings. It is not `Debug`, because it holds a password.
#[derive(Clone)]
pub struct Tls {
    pub mode: TlsMode,
    /// The CA certificates to trust. With None, the system's are trusted, which only
    /// [`TlsMode::VerifyFull`] may do.
    pub authority: Option<PathBuf>,
    /// The client's certificate chain.
    pub certificate: Option<PathBuf>,
    /// The client's private key. With None, it is read from the `certificate` file.
    pub key: Option<PathBuf>,
    pub key_password: Option<String>,
    /// The URL parameters that set `authority`, `certificate` and `key`, for error messages.
    pub names: [&'static str; 3],
}

impl Tls {
    /// Resolves relative paths of certificates and keys against `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        for path in [&mut self.authority, &mut self.certificate, &mut self.key] {
            *path = path.take().map(|path| folder.join(path));
        }
    }

    pub(crate) fn handshake(
        &self,
        transport: Transport,
        host: &str,
        timeout: Duration,
    ) -> Result<SslStream<Transport>> {
        let start = Instant::now();
        let session =
            self.connector()?.configure().map_err(|error| Error::stop(error.to_string()))?;
        let mut attempt =
            session.verify_hostname(self.mode == TlsMode::VerifyFull).connect(host, transport);
        loop {
            attempt = match attempt {
                Ok(stream) => return Ok(stream),
                Err(HandshakeError::WouldBlock(stream)) if start.elapsed() < timeout => {
                    stream.handshake()
                }
                Err(HandshakeError::Failure(stream))
                    if self.verifies() && stream.ssl().verify_result() != X509VerifyResult::OK =>
                {
                    let reason = stream.ssl().verify_result();
                    let [setting, ..] = self.names;
                    let fix = format!(
                        "name its authority's certificate in `{setting}`, and connect by the host \
                         name in the server's certificate"
                    );
                    return Err(Error::stop(format!(
                        "the server's certificate is not trusted: {reason}"
                    ))
                    .fix(fix));
                }
                Err(error) => return Err(Error::retry(format!("TLS failed: {error}"))),
            };
        }
    }

    fn verifies(&self) -> bool {
        self.mode >= TlsMode::VerifyCa
    }

    fn connector(&self) -> Result<SslConnector> {
        let [authority, certificate, key] = self.names;
        let broken = |error| Error::stop(format!("OpenSSL cannot start: {error}"));
        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(broken)?;
        builder.set_read_ahead(true);
        if !self.verifies() {
            builder.set_verify(SslVerifyMode::NONE);
        }
        if let Some(path) = &self.authority {
            // An empty store makes the file replace the system's authorities, not add to them.
            builder.set_cert_store(X509StoreBuilder::new().map_err(broken)?.build());
            load(authority, path, builder.set_ca_file(path))?;
        }
        if let Some(path) = &self.certificate {
            load(certificate, path, builder.set_certificate_chain_file(path))?;
            let path = self.key.as_ref().unwrap_or(path);
            let password = self.key_password.as_deref().unwrap_or_default();
            let loaded = std::fs::read(path).and_then(|pem| {
                let key = PKey::private_key_from_pem_passphrase(&pem, password.as_bytes())?;
                Ok(builder.set_private_key(&key)?)
            });
            load(key, path, loaded)?;
        }
        Ok(builder.build())
    }
}

/// Turns a failure to load a PEM file into an error that names its URL parameter.
fn load<E: std::fmt::Display>(name: &str, path: &Path, loaded: Result<(), E>) -> Result<()> {
    loaded.map_err(|error| {
        Error::stop(format!("`{name}` {} cannot be used: {error}", path.display()))
            .fix("name a readable PEM file; a relative path starts at the pipeline file")
    })
}
