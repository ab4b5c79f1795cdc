//! Reads Java's JKS key store format. As in Java, a trust store can be read with no password.

use openssl::pkey::PKey;
use openssl::sha::sha1;
use openssl::x509::X509;

use super::Store;

const PRIVATE_KEY_TAG: usize = 1;
const DIGEST_BYTES: usize = 20;

/// Parses a store. Returns `None` if it is damaged, or if `password` is given and is wrong.
pub(super) fn open(
    bytes: &[u8],
    password: Option<&str>,
    key_password: Option<&str>,
) -> Option<Store> {
    let (body, digest) = bytes.split_last_chunk::<DIGEST_BYTES>()?;
    if password.is_some_and(|password| {
        sha1(&[&utf16(password)[..], b"Mighty Aphrodite", body].concat()) != *digest
    }) {
        return None;
    }
    let rest = &mut body.get(4..)?;
    let mut store = Store::default();
    let has_certificate_types = number(rest, 4)? > 1;
    let certificate = |rest: &mut &[u8]| {
        let _type = if has_certificate_types { field(rest, 2)? } else { &[] };
        X509::from_der(field(rest, 4)?).ok()
    };
    for _ in 0..number(rest, 4)? {
        let tag = number(rest, 4)?;
        let _alias = field(rest, 2)?;
        let _created = rest.split_off(..8)?;
        if tag != PRIVATE_KEY_TAG {
            store.trusted.push(certificate(rest)?);
            continue;
        }
        let protected = field(rest, 4)?;
        let chain: Vec<_> =
            (0..number(rest, 4)?).map(|_| certificate(rest)).collect::<Option<_>>()?;
        let key = match key_password {
            Some(password) if store.identity.is_none() => decrypt_key(protected, &utf16(password)),
            _ => None,
        };
        match key {
            Some(key) => store.identity = Some((PKey::private_key_from_pkcs8(&key).ok()?, chain)),
            None => store.trusted.extend(chain.into_iter().next()),
        }
    }
    Some(store)
}

/// Decrypts a private key entry. The key stream is SHA-1, chained from a salt.
fn decrypt_key(mut protected: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let mut inside = der(&mut protected)?;
    let _algorithm = der(&mut inside)?;
    let data = der(&mut inside)?;
    let (salt, rest) = data.split_first_chunk::<DIGEST_BYTES>()?;
    let (encrypted, check) = rest.split_last_chunk::<DIGEST_BYTES>()?;
    let stream = std::iter::successors(Some(*salt), |last| Some(sha1(&[password, last].concat())))
        .skip(1)
        .flatten();
    let key = Vec::from_iter(encrypted.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    (sha1(&[password, &key].concat()) == *check).then_some(key)
}

/// Reads the next DER element, and returns its content.
fn der<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    match (number(rest, 1)?, number(rest, 1)?) {
        (_, width @ 0x81..=0x84) => field(rest, width - 0x80),
        (_, length) => rest.split_off(..length),
    }
}

/// Reads a big-endian integer of `width` bytes.
fn number(rest: &mut &[u8], width: usize) -> Option<usize> {
    Some(rest.split_off(..width)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

/// Reads a byte string that is prefixed by a length of `width` bytes.
fn field<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    number(rest, width).and_then(|length| rest.split_off(..length))
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn random_jks_bytes_yield_no_key_or_certificate(
        noise in proptest::collection::vec(
            proptest::sample::select(&[0u8, 0, 0, 1, 2, 0x82][..]),
            0..90,
        ),
    ) {
        // The magic number, version 2, and a count of one entry.
        let header = [0xFE, 0xED, 0xFE, 0xED, 0, 0, 0, 2, 0, 0, 0, 1];
        let store = open(&[&header[..], &noise[..]].concat(), None, Some("x"));
        proptest::prop_assert!(
            store.is_none_or(|store| store.identity.is_none() && store.trusted.is_empty())
        );
    }
}
