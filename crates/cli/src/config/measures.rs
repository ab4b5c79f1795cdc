//! Durations, sizes, fractions and addresses.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::reader::Reader;
use super::yaml::Node;

const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let parsed =
        if text.trim() == "0" { Ok(jiff::SignedDuration::ZERO) } else { text.trim().parse() };
    let duration = parsed.ok().and_then(|signed| Duration::try_from(signed).ok());
    duration
        .filter(|&duration| duration <= MAX_DURATION)
        .ok_or("write a time of up to a year, such as 500ms or 1m30s")
}

fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units =
        [("", 1), ("b", 1), ("kb", 1000), ("mb", 1_000_000), ("kib", 1 << 10), ("mib", 1 << 20)];
    let (_, bytes) = units.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    number.parse::<usize>().ok()?.checked_mul(bytes)
}

/// A host, a port, or both.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Address {
    pub host: Option<String>,
    pub port: Option<u16>,
}

impl Address {
    /// What this one leaves out is taken from `other`.
    pub fn or(&self, other: &Self) -> Self {
        Self { host: self.host.clone().or(other.host.clone()), port: self.port.or(other.port) }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const RULE: &str = "write HOST:PORT, HOST or PORT, with an IPv6 address in brackets";
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port)),
            None if text.bytes().all(|byte| byte.is_ascii_digit()) => ("", Some(text)),
            None => (text, None),
        };
        let is_bracketed = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .is_some_and(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok());
        if !is_bracketed && !host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(RULE);
        }
        Ok(Self {
            host: Some(host.into()).filter(|_| !host.is_empty()),
            port: port.map(str::parse).transpose().map_err(|_| RULE)?,
        })
    }
}

/// With no host, it is on loopback.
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

impl Reader<'_> {
    fn parsed<T>(
        &mut self,
        node: Option<&Node>,
        what: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let text = self.text(node?)?;
        self.note(
            parse(text.value.trim())
                .map_err(|fix| text.error(format!("expected {what} here")).fix(fix)),
        )
    }

    pub fn duration(&mut self, node: Option<&Node>) -> Option<Duration> {
        self.parsed(node, "a duration", |text| Ok(parse_duration(text)?))
    }

    pub fn size(&mut self, node: Option<&Node>, max_mib: usize) -> Option<usize> {
        let size =
            |text: &str| parse_size(text).filter(|bytes| (1..=max_mib << 20).contains(bytes));
        self.parsed(node, "a size", |text| {
            size(text).ok_or(format!("write bytes, KiB or MiB, up to {max_mib} MiB"))
        })
    }

    pub fn fraction(&mut self, node: Option<&Node>, range: RangeInclusive<f64>) -> Option<f64> {
        let fix = format!("write one from {} to {}", range.start(), range.end());
        self.parsed(node, "a number", |text| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or(fix)
        })
    }

    pub fn address(&mut self, node: Option<&Node>) -> Option<Address> {
        self.parsed(node, "an address", |text| Ok(text.parse()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measures_are_read_as_people_write_them() {
        let millis = ["1m30s", "500ms", "1.5s", "0", "-1s", "5"]
            .map(|text| parse_duration(text).ok().map(|it| it.as_millis()));
        assert_eq!(millis, [Some(90_000), Some(500), Some(1500), Some(0), None, None]);
        assert_eq!(
            ["7", "2 MB", "2mib", "MB", "1.5MB"].map(parse_size),
            [Some(7), Some(2_000_000), Some(2 << 20), None, None]
        );
        let addresses = ["80", ":80", "[::1]:80", "[::1]", "h", "::1", "h:x", ""]
            .map(|text| text.parse().map_or("no".into(), |it: Address| it.to_string()));
        assert_eq!(
            addresses,
            ["127.0.0.1:80", "127.0.0.1:80", "[::1]:80", "[::1]:0", "h:0", "no", "no", "no"]
        );
    }
}
