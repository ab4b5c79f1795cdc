//! Connecting to a server, authenticating, and pinning the session's settings.

use std::io;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;
use waybill_core::{Error, Result, Stop};
use waybill_database::net::{Password, Socket, TlsMode, Transport, first_usable_host};

use super::server_error::{INVALID_AUTHORIZATION_SPECIFICATION, INVALID_PASSWORD, ServerError};
use super::{Bytes, Connection, Encoding, PEER, Purpose, protocol_error, tag};
use crate::url::ChannelBinding;
use crate::{Url, passfile};

/// The snapshot and the stream both read values as text, so every setting that affects that text is
/// pinned. So is every setting that could end or filter a long read.
const SESSION_SETTINGS: &str = "SET DateStyle = 'ISO, YMD'; SET IntervalStyle = iso_8601; \
    SET TimeZone = 'UTC'; SET extra_float_digits = 3; SET bytea_output = hex; \
    SET lc_monetary = 'C'; SET search_path = pg_catalog; SET quote_all_identifiers = off; \
    SET array_nulls = on; SET standard_conforming_strings = on; SET row_security = off; \
    SET client_min_messages = warning; SET statement_timeout = 0; SET lock_timeout = 0; \
    SET idle_in_transaction_session_timeout = 0; SET idle_session_timeout = 0; \
    SET default_transaction_read_only = off; SET default_transaction_isolation = 'read committed'; \
    SET jit = off; SET plan_cache_mode = force_generic_plan;";
const MIN_VERSION: u32 = 14;
/// The first version that decodes its log on a standby.
const MIN_STANDBY_VERSION: u32 = 16;

impl Connection {
    /// Connects to the URL's only host, or to the first of several that is a primary.
    pub fn open(url: &Url, purpose: Purpose, stop: &Stop) -> Result<Self> {
        first_usable_host(&url.hosts, |host, port| {
            Self::open_host(url, host, port, purpose, stop)
                .map(Some)
                .map_err(|error| error.context(format!("cannot use PostgreSQL at {host}:{port}")))
        })
    }

    /// As [`Connection::open`], for a login that comes every few seconds. It runs a password
    /// command only if the password that it printed last does not work.
    pub fn open_often(url: &Url, stop: &Stop) -> Result<Self> {
        if let Some(password) = url.password.as_ref().and_then(Password::last_printed) {
            let url = Url { password: Some(password), ..url.clone() };
            if let Ok(connection) = Self::open(&url, Purpose::Control, stop) {
                return Ok(connection);
            }
        }
        Self::open(url, Purpose::Control, stop)
    }

    fn open_host(url: &Url, host: &str, port: u16, purpose: Purpose, stop: &Stop) -> Result<Self> {
        let is_local = host.starts_with('/');
        let target = if is_local { format!("{host}/.s.PGSQL.{port}") } else { host.into() };
        let mut with_tls = url.tls.mode != TlsMode::Disable && !is_local;
        loop {
            let (transport, address) = Transport::open(&target, port, url.connect_timeout)
                .map_err(|error| {
                    Error::retry(error.to_string())
                        .fix("check the URL's host and port, and that the server is up")
                })?;
            let socket = Socket::new(transport, PEER);
            let socket = if with_tls { ask_for_tls(socket, url, host)? } else { socket };
            let may_fall_back = socket.is_tls() && url.tls.mode == TlsMode::Prefer;
            let mut connection = Self::new(socket, address, stop, url.connect_timeout);
            match connection.log_in(url, (host, port), purpose)? {
                None => return connection.set_up(url, purpose).map(|()| connection),
                Some(error)
                    if may_fall_back && error.code == INVALID_AUTHORIZATION_SPECIFICATION =>
                {
                    with_tls = false
                }
                // PAM, LDAP and RADIUS refuse a password with the second code.
                Some(error)
                    if [INVALID_PASSWORD, INVALID_AUTHORIZATION_SPECIFICATION]
                        .contains(&&*error.code)
                        && let Some(password) = &url.password =>
                {
                    return Err(password.refused(error.into()));
                }
                Some(error) => return Err(error.into()),
            }
        }
    }

    /// Checks the server's version and its role, and applies the session's settings.
    fn set_up(&mut self, url: &Url, purpose: Purpose) -> Result<()> {
        if self.version < MIN_VERSION {
            let message =
                format!("it is version {}, and waybill needs {MIN_VERSION} or later", self.version);
            return Err(Error::stop(message).fix("upgrade the server"));
        }
        self.query(SESSION_SETTINGS)?;
        if self.row_encoding.name == "SQL_ASCII" {
            // Otherwise one stray byte in a name or a label would fail a whole catalog query.
            self.query("SET client_encoding = SQL_ASCII")?;
        }
        if self.version >= 17 {
            self.query("SET transaction_timeout = 0")?;
        }
        self.is_standby = self.is_in_recovery()?;
        if self.is_standby && url.hosts.len() > 1 {
            return Err(Error::retry("it is a standby")
                .fix("to read from a standby, give it as the URL's only host"));
        } else if self.is_standby && self.version < MIN_STANDBY_VERSION {
            let message = format!(
                "it is a standby, which can be read only from version {MIN_STANDBY_VERSION}"
            );
            return Err(Error::retry(message).fix("connect to the primary"));
        }
        self.timeout = None;
        if purpose == Purpose::Control {
            // The stream stalls while this connection waits, so its waits are limited.
            self.query("SET lock_timeout = '1s'")?;
            self.timeout = Some(Duration::from_secs(120));
        }
        Ok(())
    }

    /// Handles a ParameterStatus message. Returns None if it is malformed.
    fn note_parameter(&mut self, mut fields: Bytes<'_>) -> Option<()> {
        match fields.c_str()? {
            "server_version" => {
                let mut numbers = fields.c_str()?.split(|c: char| !c.is_ascii_digit());
                self.version = numbers.next()?.parse().ok()?;
                self.minor_version = numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0);
            }
            "server_encoding" => self.row_encoding = Encoding::for_rows_of(fields.c_str()?),
            _ => {}
        }
        Some(())
    }

    /// Sends the startup message and authenticates. Returns the server's error if it refuses.
    fn log_in(
        &mut self,
        url: &Url,
        server: (&str, u16),
        purpose: Purpose,
    ) -> Result<Option<ServerError>> {
        let mut parameters = vec![
            ("user", url.user.as_str()),
            ("database", &url.database),
            ("application_name", &url.application_name),
            ("client_encoding", "UTF8"),
        ];
        if let Some(options) = &url.options {
            parameters.push(("options", options));
        }
        if purpose == Purpose::Replication {
            parameters.push(("replication", "database"));
        }
        self.send(|out| frontend::startup_message(parameters, out))?;

        let mut login = Login {
            url,
            server,
            stop: self.stop.clone(),
            scram: None,
            uses_channel_binding: false,
            is_authenticated: false,
        };
        loop {
            let (message_tag, body) = self.next()?;
            let body = body.to_vec();
            let mut fields = Bytes(&body);
            match message_tag {
                tag::AUTHENTICATION_REQUEST => {
                    let certificate_hash = self.socket().certificate_hash();
                    let mut answer = BytesMut::new();
                    login.answer(fields, certificate_hash, &mut answer)?;
                    self.socket().send(&answer)?;
                }
                tag::BACKEND_KEY_DATA => {
                    self.backend =
                        fields.i32_be().zip(fields.i32_be()).ok_or_else(protocol_error)?
                }
                tag::PARAMETER_STATUS => self.note_parameter(fields).ok_or_else(protocol_error)?,
                tag::NOTICE_RESPONSE => {}
                tag::ERROR_RESPONSE => return Ok(Some(ServerError::parse(&body))),
                tag::READY_FOR_QUERY if login.is_authenticated => return Ok(None),
                _ => return Err(protocol_error()),
            }
        }
    }
}

/// The state of an authentication exchange.
struct Login<'a> {
    url: &'a Url,
    /// The host and the port.
    server: (&'a str, u16),
    stop: Stop,
    /// An exchange in which the server has yet to prove that it knows the password too.
    scram: Option<sasl::ScramSha256>,
    uses_channel_binding: bool,
    is_authenticated: bool,
}

impl Login<'_> {
    /// Writes the response to an authentication request to `out`, if it needs one.
    fn answer(
        &mut self,
        mut request: Bytes<'_>,
        certificate_hash: Option<Vec<u8>>,
        out: &mut BytesMut,
    ) -> Result<()> {
        const AUTH_REQ_OK: i32 = 0;
        const AUTH_REQ_PASSWORD: i32 = 3;
        const AUTH_REQ_MD5: i32 = 5;
        const AUTH_REQ_SASL: i32 = 10;
        const AUTH_REQ_SASL_CONT: i32 = 11;
        const AUTH_REQ_SASL_FIN: i32 = 12;

        let url = self.url;
        let (server, stop) = (self.server, &self.stop);
        let password = || password(url, server, stop).map(String::into_bytes);
        let kind = request.i32_be().ok_or_else(protocol_error)?;
        let certificate_hash =
            if url.channel_binding == ChannelBinding::Disable { None } else { certificate_hash };
        if kind == AUTH_REQ_SASL {
            let mut offered = std::iter::from_fn(|| request.c_str());
            self.uses_channel_binding =
                certificate_hash.is_some() && offered.any(|name| name == sasl::SCRAM_SHA_256_PLUS);
        }
        if url.channel_binding == ChannelBinding::Require && !self.uses_channel_binding {
            return Err(Error::stop(
                "the server does not offer the channel binding that the URL requires",
            )
            .fix("use TLS, and scram-sha-256 in pg_hba.conf"));
        }
        let written: io::Result<()> = match (kind, &mut self.scram) {
            (AUTH_REQ_OK, None) => {
                self.is_authenticated = true;
                Ok(())
            }
            (AUTH_REQ_PASSWORD, None) => frontend::password_message(&password()?, out),
            (AUTH_REQ_MD5, None) => {
                let hash = md5_hash(
                    url.user.as_bytes(),
                    &password()?,
                    request.array().ok_or_else(protocol_error)?,
                );
                frontend::password_message(hash.as_bytes(), out)
            }
            (AUTH_REQ_SASL, None) => {
                let (mechanism, binding) = match certificate_hash {
                    Some(hash) if self.uses_channel_binding => {
                        (sasl::SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                    }
                    Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                    None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
                };
                let scram = self.scram.insert(sasl::ScramSha256::new(&password()?, binding));
                frontend::sasl_initial_response(mechanism, scram.message(), out)
            }
            (AUTH_REQ_SASL_CONT, Some(scram)) => {
                scram.update(request.0).and_then(|()| frontend::sasl_response(scram.message(), out))
            }
            (AUTH_REQ_SASL_FIN, Some(scram)) => scram.finish(request.0).map(|()| self.scram = None),
            _ => {
                return Err(Error::stop(
                    "the server asks for a kind of authentication that waybill does not support",
                )
                .fix("use scram-sha-256, md5, password or cert in pg_hba.conf"));
            }
        };
        written.map_err(|error| Error::stop(format!("authentication failed: {error}")))
    }
}

/// The password for a login, from the settings or else from the password file.
fn password(url: &Url, (host, port): (&str, u16), stop: &Stop) -> Result<String> {
    if let Some(password) = &url.password {
        return password.read(stop);
    }
    let host = if host.starts_with('/') { "localhost" } else { host };
    let wanted = [host, &port.to_string(), &url.database, &url.user];
    let found = url.passfile.as_ref().map(|path| passfile::look_up(path, wanted)).transpose()?;
    found.flatten().ok_or_else(|| {
        Error::stop(format!("user `{}` needs a password", url.user))
            .fix("set `password` on the source; or put it in the URL, PGPASSWORD or ~/.pgpass")
    })
}

/// Starts TLS, unless the server has none and the URL can do without.
fn ask_for_tls(mut socket: Socket, url: &Url, host: &str) -> Result<Socket> {
    const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
    const SSL_ACCEPTED: u8 = b'S';
    const SSL_REFUSED: u8 = b'N';
    socket.send(&SSL_REQUEST)?;
    let start = Instant::now();
    let mut answer = [0];
    while socket.receive(&mut answer)? == 0 {
        if start.elapsed() > url.connect_timeout {
            return Err(Error::retry("the connection to PostgreSQL failed: timed out"));
        }
    }
    match answer[0] {
        SSL_ACCEPTED => socket.start_tls(&url.tls, host, url.connect_timeout).map(|()| socket),
        SSL_REFUSED if url.tls.mode == TlsMode::Prefer => Ok(socket),
        SSL_REFUSED => Err(Error::stop("the server does not offer TLS, which `sslmode` requires")
            .fix("set `ssl = on` on the server; or lower `sslmode`, and remove any `sslrootcert`")),
        _ => Err(Error::retry("the server does not speak PostgreSQL's protocol")),
    }
}
