//! libpq's connection URL. No message here repeats any part of one: a stray character in the
//! password can move it into any other part.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use waybill_core::Problem;

const DEFAULT_PORT: u16 = 5432;
const PARAMETERS: [(&str, Option<&str>); 14] = [
    ("host", Some("PGHOST")),
    ("port", Some("PGPORT")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("dbname", Some("PGDATABASE")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslpassword", None),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("application_name", None),
    ("options", None),
];
/// Accepted so that one URL serves other programs too. waybill makes these choices itself.
const IGNORED: [&str; 9] = [
    "target_session_attrs",
    "replication",
    "client_encoding",
    "gssencmode",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

/// Not `Debug`: it holds passwords.
#[derive(Clone)]
pub struct Url {
    /// Tried in order. A host that starts with `/` is the folder of a Unix socket.
    pub(crate) hosts: Vec<(String, u16)>,
    pub(crate) user: String,
    pub(crate) password: Option<String>,
    pub(crate) database: String,
    pub(crate) ssl_mode: SslMode,
    pub(crate) root_certificate: Option<PathBuf>,
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
    pub(crate) key_password: Option<String>,
    pub(crate) channel_binding: ChannelBinding,
    pub(crate) connect_timeout: Duration,
    pub(crate) application_name: String,
    pub(crate) options: Option<String>,
}

impl Url {
    /// What the URL leaves out comes from libpq's variables, which `environment` looks up.
    pub fn parse(
        text: &str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Problem> {
        let given = split(text.trim())?;
        let get = |name: &str| {
            let written = given.iter().rfind(|(key, value)| key == name && !value.is_empty());
            let variable = PARAMETERS.iter().find(|(key, _)| *key == name).and_then(|(_, v)| *v);
            written.map(|(_, value)| value.clone()).or_else(|| environment(variable?))
        };
        let user = get("user")
            .or_else(|| environment("USER"))
            .ok_or_else(|| malformed("names no user"))?;
        let timeout = get("connect_timeout").map_or(Ok(10), |seconds| seconds.parse::<u32>());
        Ok(Self {
            hosts: hosts(&get("host").unwrap_or_default(), &get("port").unwrap_or_default())?,
            password: get("password"),
            database: get("dbname").unwrap_or_else(|| user.clone()),
            user,
            ssl_mode: match get("sslmode").as_deref() {
                None if get("sslrootcert").as_deref() == Some("system") => SslMode::VerifyFull,
                Some("disable") => SslMode::Disable,
                None | Some("allow" | "prefer") => SslMode::Prefer,
                Some("require") => SslMode::Require,
                Some("verify-ca") => SslMode::VerifyCa,
                Some("verify-full") => SslMode::VerifyFull,
                Some(_) => {
                    return Err(malformed("has an unknown `sslmode`").fix(
                        "use one of: disable, allow, prefer, require, verify-ca, verify-full",
                    ));
                }
            },
            root_certificate: get("sslrootcert").filter(|path| path != "system").map(Into::into),
            certificate: get("sslcert").map(Into::into),
            key: get("sslkey").map(Into::into),
            key_password: get("sslpassword"),
            channel_binding: match get("channel_binding").as_deref() {
                Some("disable") => ChannelBinding::Disable,
                None | Some("prefer") => ChannelBinding::Prefer,
                Some("require") => ChannelBinding::Require,
                Some(_) => {
                    return Err(malformed("has an unknown `channel_binding`")
                        .fix("use one of: disable, prefer, require"));
                }
            },
            connect_timeout: match timeout {
                Ok(0) => Duration::from_secs(3600),
                Ok(seconds) => Duration::from_secs(seconds.into()),
                Err(_) => return Err(malformed("has a `connect_timeout` that is not in seconds")),
            },
            application_name: get("application_name").unwrap_or_else(|| "waybill".into()),
            options: get("options"),
        })
    }

    /// Makes the paths of certificates and keys relative to `folder`.
    pub fn relative_to(mut self, folder: &std::path::Path) -> Self {
        for path in [&mut self.root_certificate, &mut self.certificate, &mut self.key] {
            *path = path.take().map(|path| folder.join(path));
        }
        self
    }
}

fn malformed(fault: &str) -> Problem {
    Problem::error(format!("the database URL {fault}")).fix(
        "write postgres://user:password@host:5432/database?sslmode=require, \
         with any of / ? # % in the password percent-encoded",
    )
}

/// The URL's parts, under the names of libpq's parameters.
fn split(text: &str) -> Result<Vec<(String, String)>, Problem> {
    let rest = text
        .split_once("://")
        .filter(|(scheme, _)| matches!(&*scheme.to_lowercase(), "postgres" | "postgresql"))
        .ok_or_else(|| malformed("does not start with postgres://"))?
        .1;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    if database.contains('@') {
        return Err(malformed("has an @ after its first /"));
    }
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(|server| match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((address, port)) => (address, port.trim_start_matches(':')),
            None => server.split_once(':').unwrap_or((server, "")),
        })
        .unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut parts = vec![("user", user), ("password", password), ("dbname", database)];
    parts.extend([("host", hosts.as_str()), ("port", ports.as_str())]);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let known = PARAMETERS.map(|(known, _)| known);
        if !known.contains(&name) && !IGNORED.contains(&name) {
            return Err(malformed("has an unknown parameter after its ?").suggest(name, known));
        }
        parts.push((name, value));
    }
    let decode = |(name, value): (&str, &str)| match percent_decode_str(value).decode_utf8() {
        Ok(value) if !value.contains('\0') => Ok((name.to_owned(), value.into_owned())),
        _ => Err(malformed("holds an escape that is not text")),
    };
    parts.into_iter().map(decode).collect()
}

fn hosts(hosts: &str, ports: &str) -> Result<Vec<(String, u16)>, Problem> {
    let ports: Vec<_> = ports.split(',').collect();
    let server = |(index, host): (usize, &str)| {
        let port = match ports[index.min(ports.len() - 1)] {
            "" => DEFAULT_PORT,
            port => port.parse().map_err(|_| malformed("has a port that is not a number"))?,
        };
        Ok((if host.is_empty() { "localhost" } else { host }.into(), port))
    };
    hosts.split(',').enumerate().map(server).collect()
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn hosts_parameters_and_the_environment() {
        let environment = |name: &str| (name == "PGPASSWORD").then(|| "from-env".into());
        let url = Url::parse("postgresql://app@[::1]:6000,db/shop?sslmode=verify-ca", environment);
        let url = url.unwrap();
        assert_eq!(url.hosts, [("::1".into(), 6000), ("db".into(), 5432)]);
        assert_eq!((&*url.user, &*url.database), ("app", "shop"));
        assert_eq!(url.password.as_deref(), Some("from-env"));
        assert_eq!(url.ssl_mode, SslMode::VerifyCa);

        let url = Url::parse("postgres:///?host=/run/pg&user=app", |_| None).unwrap();
        assert_eq!((url.hosts, url.database), (vec![("/run/pg".into(), 5432)], "app".into()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_encoded_password_reads_back(password in "[^\0]{1,12}") {
            let text = format!("postgres://u:{}@h/d", utf8_percent_encode(&password, NON_ALPHANUMERIC));
            prop_assert_eq!(Url::parse(&text, |_| None).unwrap().password, Some(password));
        }

        #[test]
        fn a_raw_password_reaches_no_message(marks in "[/?@:&=,1]{0,5}") {
            let shown = match Url::parse(&format!("postgres://u:{marks}SECRET@h/d"), |_| None) {
                Ok(url) => format!("{:?} {} {}", url.hosts, url.user, url.database),
                Err(problem) => problem.to_string(),
            };
            prop_assert!(!shown.contains("SECRET"), "{}", shown);
        }
    }
}
