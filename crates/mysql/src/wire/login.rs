//! From a socket to a session: the greeting, TLS, the password and the session's settings.

use std::time::Duration;

use openssl::rsa::{Padding, Rsa};
use openssl::sha::{sha1, sha256};
use waybill_core::{Error, Result, Stop};
use waybill_database::net::{Socket, TlsMode, Transport, first_usable_host};

use super::{Bytes, Connection, END, MysqlFields, OK, protocol_error};
use crate::Url;

const PATIENCE: Duration = Duration::from_secs(60);
const TLS: u32 = 0x800;
/// Protocol 4.1 with its logins, several statements at once, and plugins with long answers.
const CAPABILITIES: u32 =
    0x1 | 0x4 | 0x200 | 0x2000 | 0x8000 | 0x1_0000 | 0x2_0000 | 0x8_0000 | 0x20_0000;
const UTF8MB4: u8 = 45;
const MORE: u8 = 1;

/// Whatever the server's defaults are. A slow sink must not make the server hang up.
const SESSION: &str = "SET NAMES utf8mb4; SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00', autocommit = 1,
    sql_select_limit = 18446744073709551615, sql_big_selects = 1, wait_timeout = 2147483, net_write_timeout = 86400";

/// The log has them either way. Other servers take this for a comment.
const SHOW_GENERATED_KEYS: &str =
    "/*!80030 , show_gipk_in_create_table_and_information_schema = ON */";

impl Connection {
    /// Of several hosts, to the first that takes writes. Returns a URL with that one alone.
    pub fn choose(url: &Url, stop: &Stop) -> Result<(Self, Url)> {
        first_usable_host(&url.hosts, |host, port| {
            let chosen = Url { hosts: vec![(host.into(), port)], ..url.clone() };
            let mut connection = Self::open(&chosen, stop)?;
            let is_usable = url.hosts.len() == 1
                || connection.value::<u8>("SELECT @@read_only IN ('0', 'OFF')")? == 1;
            Ok(is_usable.then_some((connection, chosen)))
        })
    }

    /// To the URL's first host.
    pub fn open(url: &Url, stop: &Stop) -> Result<Self> {
        let (host, port) = &url.hosts[0];
        let (transport, _) =
            Transport::open(host, *port, url.connect_timeout).map_err(|error| {
                Error::retry(format!("the database at {host}:{port} cannot be reached: {error}"))
                    .fix("start it, or correct the host and port in the URL")
            })?;
        let mut connection =
            Self::new(Socket::new(transport, "the database"), stop, url.connect_timeout);
        let greeting = Greeting::parse(connection.answer()??).ok_or_else(|| {
            Error::retry(format!("what answers at {host}:{port} does not speak MySQL's protocol"))
        })?;
        connection.is_mariadb = greeting.is_mariadb;
        connection.version = greeting.version;
        connection.check_version()?;
        connection.log_in(url, greeting)?;
        connection.timeout = Some(PATIENCE);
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
        Greeting { capabilities, mut nonce, mut plugin, .. }: Greeting,
    ) -> Result<()> {
        let (host, _) = &url.hosts[0];
        let is_local = host.starts_with('/');
        let with_tls = !is_local && url.tls.mode != TlsMode::Disable && capabilities & TLS != 0;
        if !with_tls && !is_local && url.tls.mode >= TlsMode::Require {
            return Err(Error::stop("the server does not offer TLS, which `ssl-mode` requires")
                .fix("give the server `ssl_cert` and `ssl_key`, or lower `ssl-mode`"));
        }
        let capabilities = CAPABILITIES | if with_tls { TLS } else { 0 };
        let start =
            [&capabilities.to_le_bytes()[..], &(1u32 << 30).to_le_bytes(), &[UTF8MB4], &[0; 23]]
                .concat();
        if with_tls {
            self.send(&start)?;
            // Whatever came ahead of TLS could be anybody's.
            self.input = Default::default();
            self.socket.start_tls(&url.tls, host, url.connect_timeout)?;
        }
        let login =
            Login { url, with_tls, is_verified: is_local || url.tls.mode >= TlsMode::VerifyCa };
        // The server's default plugin need not be the user's; if not, it says so.
        if plugin != "caching_sha2_password" {
            plugin = "mysql_native_password".into();
        }
        let proof = login.proof(&plugin, &nonce)?;
        self.send(
            &[
                &start,
                url.user.as_bytes(),
                &[0, proof.len() as u8],
                &proof,
                plugin.as_bytes(),
                &[0],
            ]
            .concat(),
        )?;
        loop {
            let mut packet = self.answer()??;
            let reply = match (packet.u8(), packet.0) {
                (Some(OK), _) => return Ok(()),
                (Some(END), _) => {
                    plugin = String::from_utf8_lossy(packet.terminated()).into();
                    nonce = packet.0.strip_suffix(&[0]).unwrap_or(packet.0).into();
                    login.proof(&plugin, &nonce)?
                }
                // The server has the password cached, or has not.
                (Some(MORE), [3]) => continue,
                (Some(MORE), [4]) if with_tls || is_local => login.in_clear(),
                (Some(MORE), [4]) => vec![2],
                (Some(MORE), key) => login.encrypted(key, &nonce).ok_or_else(protocol_error)?,
                _ => return Err(protocol_error()),
            };
            self.send(&reply)?;
        }
    }
}

struct Greeting {
    is_mariadb: bool,
    version: [u32; 3],
    capabilities: u32,
    nonce: Vec<u8>,
    plugin: String,
}

impl Greeting {
    fn parse(mut packet: Bytes<'_>) -> Option<Self> {
        packet.u8().filter(|&protocol| protocol == 10)?;
        let version = str::from_utf8(packet.terminated()).ok()?;
        let mut numbers = version
            .trim_start_matches("5.5.5-")
            .split(|c: char| !c.is_ascii_digit())
            .map(|digits| digits.parse().ok());
        let (_thread, head, _) = (packet.u32_le()?, packet.take(8)?, packet.u8()?);
        let (capabilities, _, nonce_length, _) =
            (packet.u16_le()?, packet.take(5)?, packet.u8()?, packet.take(10)?);
        let tail = packet.take(usize::from(nonce_length.max(21)) - 8)?;
        Some(Self {
            is_mariadb: version.contains("MariaDB"),
            version: [numbers.next()??, numbers.next()??, numbers.next()??],
            capabilities: capabilities.into(),
            nonce: [head, &tail[..12]].concat(),
            plugin: String::from_utf8_lossy(packet.terminated()).into(),
        })
    }
}

struct Login<'a> {
    url: &'a Url,
    with_tls: bool,
    /// Nobody can stand in for the server.
    is_verified: bool,
}

impl Login<'_> {
    fn proof(&self, plugin: &str, nonce: &[u8]) -> Result<Vec<u8>> {
        let password = self.url.password.as_bytes();
        Ok(match plugin {
            "mysql_native_password" | "caching_sha2_password" if password.is_empty() => Vec::new(),
            "mysql_native_password" => {
                xor(&sha1(password), &sha1(&[nonce, &sha1(&sha1(password))].concat()))
            }
            "caching_sha2_password" => {
                xor(&sha256(password), &sha256(&[&sha256(&sha256(password)), nonce].concat()))
            }
            "sha256_password" if self.with_tls || password.is_empty() => self.in_clear(),
            // Asks for the server's key.
            "sha256_password" => vec![1],
            "mysql_clear_password" if self.is_verified => self.in_clear(),
            "mysql_clear_password" => {
                return Err(Error::stop(
                    "the server asks for the password in clear, and has not shown who it is",
                )
                .fix("set `ssl-ca` in the URL"));
            }
            _ => {
                return Err(Error::stop(format!("user `{}` logs in with `{}`, which waybill lacks", self.url.user, plugin.escape_debug()))
                    .fix("ALTER USER … IDENTIFIED WITH caching_sha2_password BY …; on MariaDB, IDENTIFIED BY …"));
            }
        })
    }

    fn in_clear(&self) -> Vec<u8> {
        [self.url.password.as_bytes(), &[0]].concat()
    }

    fn encrypted(&self, pem: &[u8], nonce: &[u8]) -> Option<Vec<u8>> {
        let key = Rsa::public_key_from_pem(pem).ok()?;
        let mut secret = vec![0; key.size() as usize];
        key.public_encrypt(&xor(&self.in_clear(), nonce), &mut secret, Padding::PKCS1_OAEP).ok()?;
        Some(secret)
    }
}

fn xor(bytes: &[u8], mask: &[u8]) -> Vec<u8> {
    bytes.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
}
