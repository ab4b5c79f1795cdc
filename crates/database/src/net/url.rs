//! Parsing a database's URL. No error message quotes any part of the URL: a stray character in the
//! password can move the password into any other part.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use waybill_core::Diagnostic;

/// The URL syntax of one kind of database.
pub struct Grammar {
    pub schemes: &'static [&'static str],
    /// A valid URL, which error messages show.
    pub example: &'static str,
    pub default_port: u16,
    /// Each parameter's name, and the environment variable that supplies its default. The parts
    /// before the `?` are named `user`, `password`, `host`, `port` and `dbname`.
    pub parameters: &'static [(&'static str, Option<&'static str>)],
    /// Parameters that are accepted and ignored, so that one URL can serve other programs too.
    pub ignored: &'static [&'static str],
}

/// A URL's values, by parameter name. It is not `Debug`, because it holds passwords.
pub struct Parts<'a> {
    grammar: &'a Grammar,
    values: Vec<(&'static str, String)>,
}

impl Grammar {
    /// An error about the URL. `fault` completes the sentence "the database URL …".
    pub fn malformed(&self, fault: &str) -> Diagnostic {
        Diagnostic::error(format!("the database URL {fault}")).fix(format!(
            "write {}, with any of / ? # % in the password percent-encoded",
            self.example
        ))
    }

    /// Whether `text` starts with one of this database's schemes.
    pub fn matches_scheme(&self, text: &str) -> bool {
        text.trim()
            .split_once("://")
            .is_some_and(|(scheme, _)| self.schemes.contains(&&*scheme.to_lowercase()))
    }

    /// Parses a URL. The variables that `environment` looks up supply what the URL omits.
    pub fn split(
        &self,
        text: &str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Parts<'_>, Diagnostic> {
        let rest = match text.trim().split_once("://") {
            Some((_, rest)) if self.matches_scheme(text) => rest,
            _ => return Err(self.malformed(&format!("does not start with {}://", self.schemes[0]))),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        if database.contains('@') {
            return Err(self.malformed("has an @ after its first /"));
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
        let mut written = vec![
            ("user", user),
            ("password", password),
            ("dbname", database),
            ("host", &hosts),
            ("port", &ports),
        ];
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let known = self.parameters.iter().map(|&(known, _)| known);
            let found = known
                .clone()
                .chain(self.ignored.iter().copied())
                .find(|known| names_match(known, name));
            let Some(name) = found else {
                return Err(self
                    .malformed("has an unknown parameter after its ?")
                    .suggest(name, known));
            };
            written.push((name, value));
        }
        let mut values = Vec::from_iter(
            self.parameters
                .iter()
                .filter_map(|&(name, variable)| Some((name, environment(variable?)?))),
        );
        for (name, value) in written.into_iter().filter(|(_, value)| !value.is_empty()) {
            let value =
                percent_decode_str(value).decode_utf8().ok().filter(|value| !value.contains('\0'));
            let value = value.ok_or_else(|| self.malformed("holds an escape that is not text"))?;
            values.push((name, value.into()));
        }
        Ok(Parts { grammar: self, values })
    }
}

/// Compares names, ignoring case, `-` and `_`: drivers write `ssl-mode`, `ssl_mode` and `sslMode`.
pub fn names_match(one: &str, other: &str) -> bool {
    let bare = |word: &str| word.replace(['-', '_'], "").to_ascii_lowercase();
    bare(one) == bare(other)
}

impl Parts<'_> {
    /// A parameter's value. The query overrides the rest of the URL, which overrides the
    /// environment.
    pub fn get(&self, name: &str) -> Option<String> {
        self.values.iter().rfind(|(key, _)| *key == name).map(|(_, value)| value.clone())
    }

    /// Each host with its port. If there are fewer ports than hosts, the last port is repeated.
    pub fn hosts(&self) -> Result<Vec<(String, u16)>, Diagnostic> {
        let [hosts, ports] = ["host", "port"].map(|name| self.get(name).unwrap_or_default());
        let ports = Vec::from_iter(ports.split(','));
        let server = |(index, host): (usize, &str)| {
            let port = match ports[index.min(ports.len() - 1)] {
                "" => self.grammar.default_port,
                port => port
                    .parse()
                    .map_err(|_| self.grammar.malformed("has a port that is not a number"))?,
            };
            Ok((if host.is_empty() { "localhost" } else { host }.into(), port))
        };
        hosts.split(',').enumerate().map(server).collect()
    }

    /// Reads the parameter `name` as seconds. The default is 10, and 0 (no limit) becomes an hour.
    pub fn timeout(&self, name: &str) -> Result<Duration, Diagnostic> {
        match self.get(name).map_or(Ok(10), |seconds| seconds.parse::<u32>()) {
            Ok(0) => Ok(Duration::from_secs(3600)),
            Ok(seconds) => Ok(Duration::from_secs(seconds.into())),
            Err(_) => {
                Err(self.grammar.malformed(&format!("has a `{name}` that is not in seconds")))
            }
        }
    }
}
