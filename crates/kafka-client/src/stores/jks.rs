//! The JKS format. As in Java, a trust store can be read with no password.

use openssl::pkey::PKey;
use openssl::sha::sha1;
use openssl::x509::X509;

use super::Store;

const PRIVATE_KEY_TAG: usize = 1;
const DIGEST_BYTES: usize = 20;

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
    let (rest, mut store) = (&mut body.get(4..)?, Store::default());
    let has_certificate_types = number(rest, 4)? > 1;
    let certificate = |rest: &mut &[u8]| {
        let _type = if has_certificate_types { field(rest, 2)? } else { &[] };
        X509::from_der(field(rest, 4)?).ok()
    };
    for _ in 0..number(rest, 4)? {
        let (tag, _alias, _time) = (number(rest, 4)?, field(rest, 2)?, rest.split_off(..8)?);
        if tag != PRIVATE_KEY_TAG {
            store.trusted.push(certificate(rest)?);
            continue;
        }
        let protected = field(rest, 4)?;
        let chain: Vec<_> =
            (0..number(rest, 4)?).map(|_| certificate(rest)).collect::<Option<_>>()?;
        match key_password
            .filter(|_| store.identity.is_none())
            .and_then(|password| decrypt_key(protected, &utf16(password)))
        {
            Some(key) => store.identity = Some((PKey::private_key_from_pkcs8(&key).ok()?, chain)),
            None => store.trusted.extend(chain.into_iter().next()),
        }
    }
    Some(store)
}

/// The key stream is SHA-1, chained from a salt.
fn decrypt_key(mut protected: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let mut inside = der(&mut protected)?;
    let (_algorithm, data) = (der(&mut inside)?, der(&mut inside)?);
    let (salt, rest) = data.split_first_chunk::<DIGEST_BYTES>()?;
    let (encrypted, check) = rest.split_last_chunk::<DIGEST_BYTES>()?;
    let stream = std::iter::successors(Some(*salt), |last| Some(sha1(&[password, last].concat())))
        .skip(1)
        .flatten();
    let key = Vec::from_iter(encrypted.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    (sha1(&[password, &key].concat()) == *check).then_some(key)
}

/// The content of the next DER element.
fn der<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    match (number(rest, 1)?, number(rest, 1)?) {
        (_, width @ 0x81..=0x84) => field(rest, width - 0x80),
        (_, length) => rest.split_off(..length),
    }
}

fn number(rest: &mut &[u8], width: usize) -> Option<usize> {
    Some(rest.split_off(..width)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

fn field<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    number(rest, width).and_then(|length| rest.split_off(..length))
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn noise_yields_no_key_or_certificate(noise in proptest::collection::vec(proptest::sample::select(&[0u8, 0, 0, 1, 2, 0x82][..]), 0..90)) {
        let store = open(&[&[0xFE, 0xED, 0xFE, 0xED, 0, 0, 0, 2, 0, 0, 0, 1], &noise[..]].concat(), None, Some("x"));
        proptest::prop_assert!(store.is_none_or(|store| store.identity.is_none() && store.trusted.is_empty()));
    }
}
