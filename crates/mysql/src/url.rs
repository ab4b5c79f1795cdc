//! The connection URL, with the parameter names of MySQL's own clients.

use std::time::Duration;

use waybill_core::Diagnostic;
use waybill_database::net::url::{Grammar, names_match};
use waybill_database::net::{Password, Tls, TlsMode};

const GRAMMAR: Grammar = Grammar {
    schemes: &["mysql", "mariadb"],
    example: "mysql://user:password@host:3306/database?ssl-mode=REQUIRED",
    default_port: 3306,
    parameters: &[
        ("user", None),
        ("password", Some("MYSQL_PWD")),
        ("socket", None),
        ("ssl-mode", None),
        ("ssl-ca", None),
        ("ssl-cert", None),
        ("ssl-key", None),
        ("ssl-key-password", None),
        ("connect-timeout", None),
    ],
    ignored: &[
        "charset",
        "characterEncoding",
        "parseTime",
        "serverTimezone",
        "allowPublicKeyRetrieval",
    ],
};

/// Each `ssl-mode`, as MySQL's clients spell it and as MariaDB's do.
const TLS_MODES: [(&str, &str, TlsMode); 5] = [
    ("DISABLED", "disable", TlsMode::Disable),
    ("PREFERRED", "prefer", TlsMode::Prefer),
    ("REQUIRED", "trust", TlsMode::Require),
    ("VERIFY_CA", "verify-ca", TlsMode::VerifyCa),
    ("VERIFY_IDENTITY", "verify-full", TlsMode::VerifyFull),
];

/// A parsed connection URL. It does not implement `Debug`, because it holds passwords.
#[derive(Clone)]
pub struct Url {
    /// A host that starts with `/` is a Unix socket.
    pub(crate) hosts: Vec<(String, u16)>,
    pub(crate) user: String,
    pub password: Password,
    pub(crate) database: Option<String>,
    pub tls: Tls,
    pub(crate) connect_timeout: Duration,
}

impl Url {
    /// Whether `text` starts with a MySQL or MariaDB URL scheme.
    pub fn matches_scheme(text: &str) -> bool {
        GRAMMAR.matches_scheme(text)
    }

    /// Parses a URL. `environment` looks up variables, such as `MYSQL_PWD`, that supply what it
    /// omits.
    pub fn parse(
        text: &str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Diagnostic> {
        let parts = GRAMMAR.split(text, environment)?;
        let word = parts.get("ssl-mode").unwrap_or("PREFERRED".into());
        let mode = TLS_MODES
            .iter()
            .find(|(one, other, _)| names_match(one, &word) || names_match(other, &word));
        let &(.., mode) = mode.ok_or_else(|| {
            let words = TLS_MODES.map(|(word, ..)| word).join(", ");
            GRAMMAR.malformed("has an unknown `ssl-mode`").fix(format!("use one of: {words}"))
        })?;
        let names = ["ssl-ca", "ssl-cert", "ssl-key"];
        let [authority, certificate, key] = names.map(|name| parts.get(name).map(Into::into));
        // `ssl-ca` implies verification. Otherwise an impostor could evade the check by offering no
        // TLS.
        let mode = if mode != TlsMode::Disable && authority.is_some() {
            mode.max(TlsMode::VerifyCa)
        } else {
            mode
        };
        if mode == TlsMode::VerifyCa && authority.is_none() {
            return Err(GRAMMAR
                .malformed(
                    "has VERIFY_CA and names no authority, though anyone can get a public \
                     certificate",
                )
                .fix(
                    "add ssl-ca=FILE; or, for a public authority, write ssl-mode=VERIFY_IDENTITY",
                ));
        }
        Ok(Self {
            hosts: match parts.get("socket") {
                Some(path) if path.starts_with('/') => vec![(path, 0)],
                Some(_) => {
                    return Err(GRAMMAR.malformed("has a `socket` that does not start with /"));
                }
                None => parts.hosts()?,
            },
            user: parts.get("user").ok_or_else(|| GRAMMAR.malformed("names no user"))?,
            password: Password::Text(parts.get("password").unwrap_or_default()),
            database: parts.get("dbname"),
            tls: Tls {
                mode,
                authority,
                certificate,
                key,
                key_password: parts.get("ssl-key-password"),
                names,
            },
            connect_timeout: parts.timeout("connect-timeout")?,
        })
    }

    /// The database of an unqualified table name: the URL's, or `*` if the URL names none.
    pub fn default_schema(&self) -> &str {
        self.database.as_deref().unwrap_or("*")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_drivers_spelling_is_understood() {
        let environment = |name: &str| (name == "MYSQL_PWD").then(|| "from-env".into());
        for parameter in
            ["ssl-mode=VERIFY_IDENTITY", "sslMode=verify-full", "ssl_mode=verify_identity"]
        {
            let url = Url::parse(
                &format!("mariadb://app@a,b:3307/shop?{parameter}&charset=x"),
                environment,
            )
            .unwrap();
            assert_eq!(url.hosts, [("a".into(), 3306), ("b".into(), 3307)]);
            assert_eq!(
                (
                    url.tls.mode,
                    &*url.password.read(&Default::default()).unwrap(),
                    url.default_schema()
                ),
                (TlsMode::VerifyFull, "from-env", "shop")
            );
        }
        assert_eq!(
            Url::parse("mysql://u@h?ssl-ca=ca.pem", environment).unwrap().tls.mode,
            TlsMode::VerifyCa
        );
        assert!(Url::parse("mysql://u@h?useSSL=true", environment).is_err());
    }
}
