//! The connection phase: the server's handshake, TLS, authentication and the session's settings.

use std::time::Duration;

use ed25519_dalek::VerifyingKey;
use ed25519_dalek::hazmat::{ExpandedSecretKey, raw_sign};
use openssl::rsa::{Padding, Rsa};
use openssl::sha::{sha1, sha256, sha512};
use waybill_core::{Error, Result, Stop};
use waybill_database::net::{Socket, TlsMode, Transport, first_usable_host};

use super::{Bytes, Connection, MysqlFields, OK_PACKET, protocol_error};
use crate::Url;

/// How long the server may be silent during a query, once the user has logged in.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

const PROTOCOL_VERSION: u8 = 10;

const CLIENT_LONG_PASSWORD: u32 = 0x1;
const CLIENT_LONG_FLAG: u32 = 0x4;
const CLIENT_PROTOCOL_41: u32 = 0x200;
const CLIENT_SSL: u32 = 0x800;
const CLIENT_TRANSACTIONS: u32 = 0x2000;
const CLIENT_SECURE_CONNECTION: u32 = 0x8000;
const CLIENT_MULTI_STATEMENTS: u32 = 0x1_0000;
const CLIENT_MULTI_RESULTS: u32 = 0x2_0000;
const CLIENT_PLUGIN_AUTH: u32 = 0x8_0000;
const CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA: u32 = 0x20_0000;

/// The capability flags that every connection sends.
const CAPABILITIES: u32 = CLIENT_LONG_PASSWORD
    | CLIENT_LONG_FLAG
    | CLIENT_PROTOCOL_41
    | CLIENT_TRANSACTIONS
    | CLIENT_SECURE_CONNECTION
    | CLIENT_MULTI_STATEMENTS
    | CLIENT_MULTI_RESULTS
    | CLIENT_PLUGIN_AUTH
    | CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA;
const UTF8MB4_GENERAL_CI: u8 = 45;

// The first bytes of the server's packets during authentication.
const AUTH_MORE_DATA: u8 = 1;
const AUTH_SWITCH_REQUEST: u8 = 0xFE;

// The messages of `caching_sha2_password`.
const REQUEST_PUBLIC_KEY: u8 = 2;
const FAST_AUTH_SUCCESS: u8 = 3;
const PERFORM_FULL_AUTHENTICATION: u8 = 4;

/// The message with which `sha256_password` asks for the server's public key.
const SHA256_REQUEST_PUBLIC_KEY: u8 = 1;

/// The client's side of MariaDB's `ed25519` plugin.
const ED25519: &str = "client_ed25519";

/// Session settings that override the server's defaults. The timeouts are long, so that a slow sink
/// does not make the server hang up.
const SESSION: &str = "SET NAMES utf8mb4; SET sql_mode = 'ALLOW_INVALID_DATES', \
    time_zone = '+00:00', autocommit = 1, sql_select_limit = 18446744073709551615, \
    sql_big_selects = 1, wait_timeout = 2147483, net_write_timeout = 86400";

/// Makes the catalog show generated invisible primary keys, which the binlog always has. MariaDB,
/// and MySQL before 8.0.30, treat this as a comment.
const SHOW_GENERATED_KEYS: &str =
    "/*!80030 , show_gipk_in_create_table_and_information_schema = ON */";

impl Connection {
    /// Connects to the URL's only host, or to the first of several that is not read-only. Also
    /// returns a URL that has only the chosen host.
    pub fn open_primary(url: &Url, stop: &Stop) -> Result<(Self, Url)> {
        first_usable_host(&url.hosts, |host, port| {
            let chosen = Url { hosts: vec![(host.into(), port)], ..url.clone() };
            let mut connection = Self::open(&chosen, stop)?;
            let is_usable = url.hosts.len() == 1
                || connection.value::<u8>("SELECT @@read_only IN ('0', 'OFF')")? == 1;
            Ok(is_usable.then_some((connection, chosen)))
        })
    }

    /// Connects to the URL's first host, and logs in.
    pub fn open(url: &Url, stop: &Stop) -> Result<Self> {
        // The server gives a login only seconds, so the password is read first.
        let password = url.password.read(stop)?;
        let (host, port) = &url.hosts[0];
        let (transport, _) =
            Transport::open(host, *port, url.connect_timeout).map_err(|error| {
                Error::retry(format!("the database at {host}:{port} cannot be reached: {error}"))
                    .fix("start it, or correct the host and port in the URL")
            })?;
        let mut connection =
            Self::new(Socket::new(transport, "the database"), stop, url.connect_timeout);
        let handshake = Handshake::parse(connection.read_response()??).ok_or_else(|| {
            Error::retry(format!("the server at {host}:{port} does not speak MySQL's protocol"))
        })?;
        connection.is_mariadb = handshake.is_mariadb;
        connection.version = handshake.version;
        connection.greeted_as = handshake.thread;
        connection.check_version()?;
        connection.log_in(url, &password, handshake)?;
        connection.timeout = Some(RESPONSE_TIMEOUT);
        let time_limit =
            if connection.is_mariadb() { "max_statement_time" } else { "max_execution_time" };
        connection.query(&format!("{SESSION}, {time_limit} = 0 {SHOW_GENERATED_KEYS}"))?;
        Ok(connection)
    }

    fn check_version(&self) -> Result<()> {
        let (name, oldest) =
            if self.is_mariadb() { ("MariaDB", [10, 11, 0]) } else { ("MySQL", [8, 0, 1]) };
        if self.version >= oldest {
            return Ok(());
        }
        let [major, minor, _] = self.version;
        Err(Error::stop(format!("the server is {name} {major}.{minor}"))
            .fix(format!("upgrade it to {}.{} or later", oldest[0], oldest[1])))
    }

    fn log_in(
        &mut self,
        url: &Url,
        password: &str,
        Handshake { capabilities, mut nonce, mut plugin, .. }: Handshake,
    ) -> Result<()> {
        let (host, _) = &url.hosts[0];
        let is_local = host.starts_with('/');
        let with_tls =
            !is_local && url.tls.mode != TlsMode::Disable && capabilities & CLIENT_SSL != 0;
        if !with_tls && !is_local && url.tls.mode >= TlsMode::Require {
            return Err(Error::stop("the server does not offer TLS, which `ssl-mode` requires")
                .fix("give the server `ssl_cert` and `ssl_key`, or lower `ssl-mode`"));
        }
        let capabilities = CAPABILITIES | if with_tls { CLIENT_SSL } else { 0 };
        let start = [
            &capabilities.to_le_bytes()[..],
            &(1u32 << 30).to_le_bytes(),
            &[UTF8MB4_GENERAL_CI],
            &[0; 23],
        ]
        .concat();
        if with_tls {
            self.send(&start)?;
            // Discard bytes that arrived before TLS, since anyone could have injected them.
            self.input = Default::default();
            self.socket.start_tls(&url.tls, host, url.connect_timeout)?;
        }
        let login = Login {
            url,
            password,
            with_tls,
            is_verified: is_local || url.tls.mode >= TlsMode::VerifyCa,
        };
        // The server's default plugin may not be the user's. The server then asks to switch.
        if plugin != "caching_sha2_password" {
            plugin = "mysql_native_password".into();
        }
        let auth_response = login.auth_response(&plugin, &nonce)?;
        self.send(
            &[
                &start,
                url.user.as_bytes(),
                &[0, auth_response.len() as u8],
                &auth_response,
                plugin.as_bytes(),
                &[0],
            ]
            .concat(),
        )?;
        loop {
            let mut packet = self.read_response()?.map_err(|error| {
                if error.is_access_denied() {
                    url.password.refused(error.into())
                } else {
                    error.into()
                }
            })?;
            let reply = match (packet.u8(), packet.0) {
                (Some(OK_PACKET), _) => return Ok(()),
                (Some(AUTH_SWITCH_REQUEST), _) => {
                    plugin = String::from_utf8_lossy(packet.terminated()).into();
                    nonce = match packet.0.strip_suffix(&[0]) {
                        // The nonce of `client_ed25519` has no terminator, and may end in a zero.
                        Some(terminated) if plugin != ED25519 => terminated.into(),
                        _ => packet.0.into(),
                    };
                    login.auth_response(&plugin, &nonce)?
                }
                (Some(AUTH_MORE_DATA), [FAST_AUTH_SUCCESS]) => continue,
                (Some(AUTH_MORE_DATA), [PERFORM_FULL_AUTHENTICATION]) if with_tls || is_local => {
                    login.cleartext()
                }
                (Some(AUTH_MORE_DATA), [PERFORM_FULL_AUTHENTICATION]) => vec![REQUEST_PUBLIC_KEY],
                (Some(AUTH_MORE_DATA), key) => {
                    login.encrypted(key, &nonce).ok_or_else(protocol_error)?
                }
                _ => return Err(protocol_error()),
            };
            self.send(&reply)?;
        }
    }
}

/// The server's initial handshake packet.
struct Handshake {
    is_mariadb: bool,
    version: [u32; 3],
    thread: u32,
    capabilities: u32,
    nonce: Vec<u8>,
    plugin: String,
}

impl Handshake {
    fn parse(mut packet: Bytes<'_>) -> Option<Self> {
        if packet.u8()? != PROTOCOL_VERSION {
            return None;
        }
        let version = str::from_utf8(packet.terminated()).ok()?;
        // MariaDB may put `5.5.5-` before its real version, for the sake of old replicas.
        let mut numbers = version
            .trim_start_matches("5.5.5-")
            .split(|c: char| !c.is_ascii_digit())
            .map(|digits| digits.parse().ok());
        let (thread, head, _) = (packet.u32_le()?, packet.take(8)?, packet.u8()?);
        let (capabilities, _, nonce_length, _) =
            (packet.u16_le()?, packet.take(5)?, packet.u8()?, packet.take(10)?);
        let tail = packet.take(usize::from(nonce_length.max(21)) - 8)?;
        Some(Self {
            is_mariadb: version.contains("MariaDB"),
            version: [numbers.next()??, numbers.next()??, numbers.next()??],
            thread,
            capabilities: capabilities.into(),
            nonce: [head, &tail[..12]].concat(),
            plugin: String::from_utf8_lossy(packet.terminated()).into(),
        })
    }
}

struct Login<'a> {
    url: &'a Url,
    password: &'a str,
    with_tls: bool,
    /// The server's identity is assured, by a verified certificate or a Unix socket.
    is_verified: bool,
}

impl Login<'_> {
    /// The authentication response with which `plugin` answers `nonce`.
    fn auth_response(&self, plugin: &str, nonce: &[u8]) -> Result<Vec<u8>> {
        let password = self.password.as_bytes();
        Ok(match plugin {
            "mysql_native_password" | "caching_sha2_password" if password.is_empty() => Vec::new(),
            "mysql_native_password" => {
                xor(&sha1(password), &sha1(&[nonce, &sha1(&sha1(password))].concat()))
            }
            "caching_sha2_password" => {
                xor(&sha256(password), &sha256(&[&sha256(&sha256(password)), nonce].concat()))
            }
            ED25519 => ed25519_signature(password, nonce),
            "sha256_password" if self.with_tls || password.is_empty() => self.cleartext(),
            "sha256_password" => vec![SHA256_REQUEST_PUBLIC_KEY],
            "mysql_clear_password" if self.is_verified => self.cleartext(),
            "mysql_clear_password" => {
                return Err(Error::stop(
                    "the server asks for the password in clear text, and its identity has not \
                     been verified",
                )
                .fix("set `ssl-ca` in the URL"));
            }
            _ => {
                return Err(Error::stop(format!(
                    "user `{}` logs in with `{}`, which waybill does not support",
                    self.url.user,
                    plugin.escape_debug()
                ))
                .fix(
                    "ALTER USER … IDENTIFIED WITH caching_sha2_password BY …; on MariaDB, \
                     IDENTIFIED BY …",
                ));
            }
        })
    }

    fn cleartext(&self) -> Vec<u8> {
        [self.password.as_bytes(), &[0]].concat()
    }

    /// The password, masked with `nonce` and encrypted with the server's RSA public key.
    fn encrypted(&self, pem: &[u8], nonce: &[u8]) -> Option<Vec<u8>> {
        let key = Rsa::public_key_from_pem(pem).ok()?;
        let mut secret = vec![0; key.size() as usize];
        key.public_encrypt(&xor(&self.cleartext(), nonce), &mut secret, Padding::PKCS1_OAEP)
            .ok()?;
        Some(secret)
    }
}

/// Signs `nonce`. MariaDB takes the password, of any length, as the seed of the key.
fn ed25519_signature(password: &[u8], nonce: &[u8]) -> Vec<u8> {
    let key = ExpandedSecretKey::from_bytes(&sha512(password));
    raw_sign::<sha2::Sha512>(&key, nonce, &VerifyingKey::from(&key)).to_bytes().into()
}

fn xor(bytes: &[u8], mask: &[u8]) -> Vec<u8> {
    bytes.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
}
