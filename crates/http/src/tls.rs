//! A listener's certificate.

use std::path::PathBuf;

use openssl::asn1::Asn1Time;
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{SslAcceptor, SslAcceptorBuilder, SslMethod};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};
use waybill_core::{Error, Result};

const X509_VERSION_3: i32 = 2;

/// Whether a listener uses TLS, and with which certificate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tls {
    /// A self-signed certificate, generated at each start.
    SelfSigned,
    Off,
    Files {
        certificate: PathBuf,
        key: PathBuf,
    },
}

impl Tls {
    /// Fails if the certificate or its key cannot be used.
    pub fn check(&self) -> Result<()> {
        self.acceptor().map(drop)
    }

    pub(crate) fn acceptor(&self) -> Result<Option<SslAcceptor>> {
        let failed = |error| Error::stop(format!("TLS cannot be set up: {error}"));
        let mut builder =
            SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).map_err(failed)?;
        match self {
            Self::Off => return Ok(None),
            Self::SelfSigned => set_self_signed_certificate(&mut builder).map_err(failed)?,
            Self::Files { certificate, key } => {
                let unusable = |path: &PathBuf, what: &str| {
                    Error::stop(format!("{} cannot be read as {what}", path.display()))
                        .fix("name a PEM file, with no password")
                };
                builder
                    .set_certificate_chain_file(certificate)
                    .map_err(|_| unusable(certificate, "a certificate"))?;
                // With no password given, OpenSSL would ask the terminal for one.
                let private = std::fs::read(key)
                    .ok()
                    .and_then(|pem| PKey::private_key_from_pem_passphrase(&pem, b"").ok());
                private
                    .and_then(|private| {
                        builder
                            .set_private_key(&private)
                            .and_then(|()| builder.check_private_key())
                            .ok()
                    })
                    .ok_or_else(|| unusable(key, "the certificate's key"))?;
            }
        }
        Ok(Some(builder.build()))
    }
}

fn set_self_signed_certificate(acceptor: &mut SslAcceptorBuilder) -> Result<(), ErrorStack> {
    let key =
        PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let mut name = X509Name::builder()?;
    name.append_entry_by_nid(Nid::COMMONNAME, "waybill")?;
    let name = name.build();
    let mut serial = BigNum::new()?;
    serial.rand(127, MsbOption::MAYBE_ZERO, false)?;
    let mut certificate = X509::builder()?;
    certificate.set_version(X509_VERSION_3)?;
    certificate.set_serial_number(&*serial.to_asn1_integer()?)?;
    certificate.set_subject_name(&name)?;
    certificate.set_issuer_name(&name)?;
    certificate.set_not_before(&*Asn1Time::days_from_now(0)?)?;
    certificate.set_not_after(&*Asn1Time::days_from_now(3650)?)?;
    certificate.set_pubkey(&key)?;
    let hosts = SubjectAlternativeName::new()
        .dns("localhost")
        .ip("127.0.0.1")
        .build(&certificate.x509v3_context(None, None))?;
    certificate.append_extension(hosts)?;
    certificate.sign(&key, MessageDigest::sha256())?;
    acceptor.set_certificate(&certificate.build())?;
    acceptor.set_private_key(&key)
}
