//! The address that a server listens on.

use std::fmt;
use std::str::FromStr;

/// A host, a port, or both.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Address {
    pub host: Option<String>,
    pub port: Option<u16>,
}

impl Address {
    /// This address, with its missing host or port taken from `other`.
    pub fn or(&self, other: &Self) -> Self {
        Self { host: self.host.clone().or(other.host.clone()), port: self.port.or(other.port) }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const RULE: &str = "write HOST:PORT, HOST or PORT, with an IPv6 address in brackets";
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
            None if text.bytes().all(|byte| byte.is_ascii_digit()) => ("", Some(text)),
            _ => (text, None),
        };
        let is_bracketed = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .is_some_and(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok());
        if !is_bracketed && !host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(RULE);
        }
        Ok(Self {
            host: (!host.is_empty()).then(|| host.into()),
            port: port.map(str::parse).transpose().map_err(|_| RULE)?,
        })
    }
}

/// An address with no host is on loopback.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}",
            self.host.as_deref().unwrap_or("127.0.0.1"),
            self.port.unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_a_port_or_both() {
        let addresses = ["80", ":80", "[::1]:80", "[::1]", "h", "::1", "h:x", ""]
            .map(|text| text.parse().map_or("no".into(), |it: Address| it.to_string()));
        assert_eq!(
            addresses,
            ["127.0.0.1:80", "127.0.0.1:80", "[::1]:80", "[::1]:0", "h:0", "no", "no", "no"]
        );
    }
}
