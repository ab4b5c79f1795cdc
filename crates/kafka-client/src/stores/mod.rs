//! Java's trust stores and key stores, turned into PEM in memory. Their content tells their type.

mod jks;

use std::io::Read;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use waybill_core::{Diagnostic, Located};

use crate::pending::PendingProperties;

const MAX_STORE_BYTES: u64 = 16 << 20;
const WRONG_PASSWORD: &str = "its password is wrong, or it is damaged";

#[derive(Default)]
struct Store {
    /// With its chain, own certificate first.
    identity: Option<(PKey<Private>, Vec<X509>)>,
    trusted: Vec<X509>,
}

/// Replaces Java's properties with librdkafka's.
pub(crate) fn apply(pending: &mut PendingProperties) -> Vec<Diagnostic> {
    for (java, own) in [
        ("ssl.truststore.certificates", "ssl.ca.pem"),
        ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
        ("ssl.keystore.key", "ssl.key.pem"),
    ] {
        pending
            .take(java)
            .into_iter()
            .for_each(|text| pending.put(own, text.with(rewrap(&text.value))));
    }
    let mut diagnostics = Vec::new();
    for (store, own) in [
        ("ssl.truststore", "ssl.ca.pem"),
        ("https.ca", "https.ca.pem"),
        ("ssl.keystore", "ssl.certificate.pem"),
    ] {
        let [path, password, _] =
            ["location", "password", "type"].map(|part| pending.take(&format!("{store}.{part}")));
        let Some(path) = path else { continue };
        let password = password.map(|it| it.value);
        let converted = if own == "ssl.certificate.pem" {
            load_keystore(pending, &path, password)
        } else {
            load_truststore(pending, &path, password, own)
        };
        diagnostics.extend(
            converted
                .err()
                .map(|reason| path.error(format!("{} cannot be used: {reason}", path.value))),
        );
    }
    diagnostics
}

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

/// With no `key_password`, no key is wanted.
fn open(path: &str, password: Option<&str>, key_password: Option<&str>) -> Result<Store, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_STORE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    match bytes[..] {
        [0xFE, 0xED, 0xFE, 0xED, ..] => {
            jks::open(&bytes, password, key_password).ok_or(WRONG_PASSWORD.into())
        }
        [0x30, 0x80..=0x84, ..] => {
            pkcs12(&bytes, password.unwrap_or_default()).ok_or(WRONG_PASSWORD.into())
        }
        _ => {
            let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
            let certificates = X509::stack_from_pem(text)
                .ok()
                .filter(|found| !found.is_empty())
                .ok_or("it is none of JKS, PKCS12 and PEM")?;
            Ok(
                match key_password.and_then(|password| {
                    PKey::private_key_from_pem_passphrase(text, password.as_bytes()).ok()
                }) {
                    Some(key) => Store { identity: Some((key, certificates)), trusted: Vec::new() },
                    None => Store { identity: None, trusted: certificates },
                },
            )
        }
    }
}

fn pkcs12(bytes: &[u8], password: &str) -> Option<Store> {
    let store = Pkcs12::from_der(bytes).ok().filter(|_| !password.contains('\0'))?;
    let parsed = store.parse2(password).or_else(|_| {
        // Java 8 encrypts with RC2.
        let _legacy = openssl::provider::Provider::try_load(None, "legacy", true)?;
        store.parse2(password)
    });
    let parsed = parsed.ok()?;
    let trusted = Vec::from_iter(parsed.ca.into_iter().flatten());
    let identity = parsed.pkey.zip(parsed.cert).map(|(key, own)| {
        let mut chain = vec![own];
        while let Some(issuer) = trusted.iter().find(|it| {
            !chain.contains(it) && chain.last().is_some_and(|last| it.issued(last).as_raw() == 0)
        }) {
            chain.push(issuer.clone());
        }
        (key, chain)
    });
    Some(Store { identity, trusted })
}

fn pem(certificates: &[X509]) -> Option<String> {
    let blocks = certificates.iter().map(|it| String::from_utf8(it.to_pem().ok()?).ok());
    blocks.collect::<Option<String>>().filter(|text| !text.is_empty())
}

/// In a properties file, PEM has lost its line ends.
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

/// The name in the client's certificate, as Java spells it.
pub(crate) fn subject<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let text = setting("ssl.certificate.pem")
        .map(Vec::from)
        .or_else(|| std::fs::read(setting("ssl.certificate.location")?).ok())?;
    let certificate = X509::from_pem(&text).ok()?;
    let part = |entry: &openssl::x509::X509NameEntryRef| {
        let value = String::from_utf8_lossy(entry.data().as_slice());
        let escaped: String = value
            .chars()
            .flat_map(|c| ",+\"\\<>;=".contains(c).then_some('\\').into_iter().chain([c]))
            .collect();
        let kind = entry.object().nid();
        Some(format!("{}={escaped}", kind.short_name().ok()?.to_ascii_uppercase()))
    };
    let mut parts = certificate.subject_name().entries().map(part).collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}
