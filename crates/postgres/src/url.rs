//! libpq's connection URL.

use std::path::{Path, PathBuf};
use std::time::Duration;

use waybill_core::Diagnostic;
use waybill_database::net::url::{Grammar, Parts};
use waybill_database::net::{Password, Tls, TlsMode};

const GRAMMAR: Grammar = Grammar {
    schemes: &["postgres", "postgresql"],
    example: "postgres://user:password@host:5432/database?sslmode=require",
    default_port: 5432,
    parameters: &PARAMETERS,
    ignored: &IGNORED,
};

/// Each supported parameter, with its environment variable.
const PARAMETERS: [(&str, Option<&str>); 15] = [
    ("host", Some("PGHOST")),
    ("port", Some("PGPORT")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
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
/// libpq parameters that are accepted and ignored, because waybill makes these choices itself.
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

/// libpq's `channel_binding`: whether SCRAM authentication is tied to the TLS session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

/// A parsed connection URL. It is not `Debug`, because it holds passwords.
#[derive(Clone)]
pub struct Url {
    /// The hosts and ports, in the order to try them. A host that starts with `/` is the directory
    /// of a Unix socket.
    pub hosts: Vec<(String, u16)>,
    pub(crate) user: String,
    pub password: Option<Password>,
    /// The file that is searched if there is no `password`.
    pub(crate) passfile: Option<PathBuf>,
    pub database: String,
    pub tls: Tls,
    pub(crate) channel_binding: ChannelBinding,
    pub(crate) connect_timeout: Duration,
    pub(crate) application_name: String,
    pub(crate) options: Option<String>,
}

impl Url {
    /// Parses a URL. libpq's variables, which `environment` looks up, supply what the URL omits.
    pub fn parse(
        text: &str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Diagnostic> {
        let parts = GRAMMAR.split(text, &environment)?;
        let get = |name| parts.get(name);
        let malformed = |fault| GRAMMAR.malformed(fault);
        let user = get("user")
            .or_else(|| environment("USER"))
            .ok_or_else(|| malformed("names no user"))?;
        Ok(Self {
            hosts: parts.hosts()?,
            password: get("password").map(Password::Text),
            passfile: get("passfile")
                .map(PathBuf::from)
                .or_else(|| Some(Path::new(&environment("HOME")?).join(".pgpass"))),
            database: get("dbname").unwrap_or_else(|| user.clone()),
            user,
            tls: tls(&parts, environment("HOME"))?,
            channel_binding: match get("channel_binding").as_deref() {
                Some("disable") => ChannelBinding::Disable,
                None | Some("prefer") => ChannelBinding::Prefer,
                Some("require") => ChannelBinding::Require,
                Some(_) => {
                    return Err(malformed("has an unknown `channel_binding`")
                        .fix("use one of: disable, prefer, require"));
                }
            },
            connect_timeout: parts.timeout("connect_timeout")?,
            application_name: get("application_name").unwrap_or_else(|| "waybill".into()),
            options: get("options"),
        })
    }
}

/// Reads the TLS parameters as libpq does, with one exception: naming an authority makes TLS
/// mandatory, since a server could otherwise avoid verification by offering no TLS.
fn tls(parts: &Parts<'_>, home: Option<String>) -> Result<Tls, Diagnostic> {
    let named = parts.get("sslrootcert");
    let trusts_system = named.as_deref() == Some("system");
    let mut mode = match parts.get("sslmode").as_deref() {
        None if trusts_system => TlsMode::VerifyFull,
        Some("disable") => TlsMode::Disable,
        None | Some("allow" | "prefer") => TlsMode::Prefer,
        Some("require") => TlsMode::Require,
        Some("verify-ca") => TlsMode::VerifyCa,
        Some("verify-full") => TlsMode::VerifyFull,
        Some(_) => {
            return Err(GRAMMAR
                .malformed("has an unknown `sslmode`")
                .fix("use one of: disable, allow, prefer, require, verify-ca, verify-full"));
        }
    };
    let mut authority = named.filter(|path| path != "system").map(PathBuf::from);
    if trusts_system {
        if mode != TlsMode::VerifyFull {
            return Err(GRAMMAR
                .malformed(
                    "has `sslrootcert=system` with a weak `sslmode`, though anyone can get a \
                     public certificate",
                )
                .fix("write sslmode=verify-full"));
        }
    } else if authority.is_none() && mode >= TlsMode::Require {
        authority =
            home.map(|home| Path::new(&home).join(".postgresql/root.crt")).filter(|it| it.exists());
        if authority.is_none() && mode >= TlsMode::VerifyCa {
            return Err(GRAMMAR
                .malformed("has an `sslmode` that verifies the server, and names no authority")
                .fix(
                    "add sslrootcert=FILE; or, for a public authority, \
                     sslrootcert=system&sslmode=verify-full",
                ));
        }
    }
    if authority.is_some() && mode != TlsMode::Disable {
        mode = mode.max(TlsMode::VerifyCa);
    }
    Ok(Tls {
        mode,
        authority,
        certificate: parts.get("sslcert").map(Into::into),
        key: parts.get("sslkey").map(Into::into),
        key_password: parts.get("sslpassword"),
        names: ["sslrootcert", "sslcert", "sslkey"],
    })
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_url_combines_hosts_parameters_and_the_environment() {
        let environment = |name: &str| (name == "PGPASSWORD").then(|| "from-env".into());
        let url = Url::parse("postgresql://app@[::1]:6000,db/shop?sslrootcert=ca.pem", environment);
        let url = url.unwrap();
        assert_eq!(url.hosts, [("::1".into(), 6000), ("db".into(), 5432)]);
        assert_eq!((&*url.user, &*url.database), ("app", "shop"));
        assert!(matches!(url.password, Some(Password::Text(text)) if text == "from-env"));
        assert_eq!(url.tls.mode, TlsMode::VerifyCa);

        let url = Url::parse("postgres:///?host=/run/pg&user=app", |_| None).unwrap();
        assert_eq!((url.hosts, url.database), (vec![("/run/pg".into(), 5432)], "app".into()));
    }

    proptest! {
        #[test]
        fn a_percent_encoded_password_round_trips(password in "[^\0]{1,12}") {
            let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
            let text = format!("postgres://u:{encoded}@h/d");
            let parsed = Url::parse(&text, |_| None).unwrap().password;
            prop_assert!(matches!(parsed, Some(Password::Text(text)) if text == password));
        }

        #[test]
        fn an_unencoded_password_appears_in_no_message(marks in "[/?@:&=,1]{0,5}") {
            let shown = match Url::parse(&format!("postgres://u:{marks}SECRET@h/d"), |_| None) {
                Ok(url) => format!("{:?} {} {}", url.hosts, url.user, url.database),
                Err(diagnostic) => diagnostic.to_string(),
            };
            prop_assert!(!shown.contains("SECRET"), "{}", shown);
        }
    }
}
