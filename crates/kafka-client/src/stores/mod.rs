//! Converts Java's trust stores and key stores to PEM in memory. A store's type is detected from
//! its content.

mod jks;

use std::io::Read;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::x509::{X509, X509VerifyResult};
use waybill_core::{Diagnostic, Located};

use crate::pending::PendingProperties;

const MAX_STORE_BYTES: u64 = 16 << 20;
const WRONG_PASSWORD: &str = "its password is wrong, or it is damaged";

#[derive(Default)]
struct Store {
    /// A private key and its certificate chain, leaf first.
    identity: Option<(PKey<Private>, Vec<X509>)>,
    trusted: Vec<X509>,
}

/// Replaces Java's trust store and key store properties with librdkafka's PEM properties.
pub(crate) fn apply(pending: &mut PendingProperties) -> Vec<Diagnostic> {
    for (java, native) in [
        ("ssl.truststore.certificates", "ssl.ca.pem"),
        ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
        ("ssl.keystore.key", "ssl.key.pem"),
    ] {
        if let Some(text) = pending.take(java) {
            pending.put(native, text.with(rewrap(&text.value)));
        }
    }
    let mut diagnostics = Vec::new();
    for (store, native) in [
        ("ssl.truststore", "ssl.ca.pem"),
        ("https.ca", "https.ca.pem"),
        ("ssl.keystore", "ssl.certificate.pem"),
    ] {
        let [path, password, _] =
            ["location", "password", "type"].map(|part| pending.take(&format!("{store}.{part}")));
        let Some(path) = path else { continue };
        let password = password.map(|it| it.value);
        let converted = if native == "ssl.certificate.pem" {
            load_keystore(pending, &path, password)
        } else {
            load_truststore(pending, &path, password, native)
        };
        if let Err(reason) = converted {
            diagnostics.push(path.error(format!("{} cannot be used: {reason}", path.value)));
        }
    }
    diagnostics
}

/// Sets `property` to the certificates in the store at `path`.
fn load_truststore(
    pending: &mut PendingProperties,
    path: &Located<String>,
    password: Option<String>,
    property: &str,
) -> Result<(), String> {
    let Store { identity, mut trusted } = open(&path.value, password.as_deref(), None)?;
    trusted.extend(identity.and_then(|(_, chain)| chain.into_iter().next()));
    pending.put(property, path.with(pem(&trusted).ok_or("it holds no certificate")?));
    Ok(())
}

/// Sets the client's key and certificate chain from the store at `path`.
fn load_keystore(
    pending: &mut PendingProperties,
    path: &Located<String>,
    password: Option<String>,
) -> Result<(), String> {
    let key_password = pending
        .take("ssl.key.password")
        .map(|it| it.value)
        .or(password.clone())
        .unwrap_or_default();
    let (key, chain) = open(&path.value, password.as_deref(), Some(&key_password))?
        .identity
        .ok_or("it holds no private key that its passwords open")?;
    let key = key.private_key_to_pem_pkcs8().map_err(|error| error.to_string())?;
    pending.put("ssl.key.pem", path.with(String::from_utf8_lossy(&key).into()));
    pending.put("ssl.certificate.pem", path.with(pem(&chain).ok_or("it holds no certificate")?));
    Ok(())
}

/// Reads a JKS, PKCS12 or PEM file. `key_password` is `None` if the caller needs no private key.
fn open(path: &str, password: Option<&str>, key_password: Option<&str>) -> Result<Store, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_STORE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    match bytes[..] {
        // JKS's magic number.
        [0xFE, 0xED, 0xFE, 0xED, ..] => {
            jks::open(&bytes, password, key_password).ok_or(WRONG_PASSWORD.into())
        }
        // An ASN.1 sequence, which starts a PKCS12 file.
        [0x30, 0x80..=0x84, ..] => {
            pkcs12(&bytes, password.unwrap_or_default()).ok_or(WRONG_PASSWORD.into())
        }
        _ => {
            let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
            let certificates = X509::stack_from_pem(text)
                .ok()
                .filter(|found| !found.is_empty())
                .ok_or("it is none of JKS, PKCS12 and PEM")?;
            let key = key_password.and_then(|password| {
                PKey::private_key_from_pem_passphrase(text, password.as_bytes()).ok()
            });
            Ok(match key {
                Some(key) => Store { identity: Some((key, certificates)), trusted: Vec::new() },
                None => Store { identity: None, trusted: certificates },
            })
        }
    }
}

fn pkcs12(bytes: &[u8], password: &str) -> Option<Store> {
    let store = Pkcs12::from_der(bytes).ok()?;
    // The password is passed to OpenSSL as a C string.
    if password.contains('\0') {
        return None;
    }
    let parsed = store.parse2(password).or_else(|_| {
        // Java 8 encrypts with RC2, which needs OpenSSL's legacy provider.
        let _legacy = openssl::provider::Provider::try_load(None, "legacy", true)?;
        store.parse2(password)
    });
    let parsed = parsed.ok()?;
    let trusted = Vec::from_iter(parsed.ca.into_iter().flatten());
    let identity = parsed.pkey.zip(parsed.cert).map(|(key, leaf)| {
        let mut chain = vec![leaf];
        while let Some(issuer) = trusted.iter().find(|it| {
            !chain.contains(it)
                && chain.last().is_some_and(|last| it.issued(last) == X509VerifyResult::OK)
        }) {
            chain.push(issuer.clone());
        }
        (key, chain)
    });
    Some(Store { identity, trusted })
}

/// The certificates as PEM text, or `None` if there are none.
fn pem(certificates: &[X509]) -> Option<String> {
    let blocks = certificates.iter().map(|it| String::from_utf8(it.to_pem().ok()?).ok());
    blocks.collect::<Option<String>>().filter(|text| !text.is_empty())
}

/// Restores the line breaks that PEM text loses in a properties file.
fn rewrap(text: &str) -> String {
    let piece = |(index, piece): (usize, &str)| match index % 4 {
        1 | 3 => format!("-----{piece}-----\n"),
        2 => Vec::from_iter(piece.chars().filter(|c| !c.is_whitespace()))
            .chunks(64)
            .map(|line| String::from_iter(line) + "\n")
            .collect(),
        _ => String::new(),
    };
    text.split("-----").enumerate().map(piece).collect()
}

/// The subject of the client's certificate, as the distinguished name that Java would print.
pub(crate) fn subject<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let text = setting("ssl.certificate.pem")
        .map(Vec::from)
        .or_else(|| std::fs::read(setting("ssl.certificate.location")?).ok())?;
    let certificate = X509::from_pem(&text).ok()?;
    let part = |entry: &openssl::x509::X509NameEntryRef| {
        let value = String::from_utf8_lossy(entry.data().as_slice());
        let mut escaped = String::new();
        for c in value.chars() {
            if ",+\"\\<>;=".contains(c) {
                escaped.push('\\');
            }
            escaped.push(c);
        }
        let kind = entry.object().nid();
        Some(format!("{}={escaped}", kind.short_name().ok()?.to_ascii_uppercase()))
    };
    let mut parts = certificate.subject_name().entries().map(part).collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}
