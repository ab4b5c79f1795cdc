//! Choosing among the hosts of a URL.

use waybill_core::{Error, Recovery, Result};

/// Calls `connect` for each host in turn, until it returns a connection. `connect` returns None for
/// a read-only host. A host that fails is skipped too, unless waybill is stopping.
///
/// If no host is usable, the error is the last failure.
pub fn first_usable_host<T>(
    hosts: &[(String, u16)],
    mut connect: impl FnMut(&str, u16) -> Result<Option<T>>,
) -> Result<T> {
    let mut failure = Error::retry("every server in the URL is read-only");
    for (host, port) in hosts {
        match connect(host, *port) {
            Ok(Some(connection)) => return Ok(connection),
            Ok(None) => {}
            Err(error) if error.recovery() == Recovery::Interrupted => return Err(error),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(names: &[&str]) -> Result<String, String> {
        let hosts = Vec::from_iter(names.iter().map(|&name| (name.to_owned(), 1)));
        let connect = |host: &str, _| match host {
            "down" => Err(Error::retry("down")),
            "denied" => Err(Error::stop("denied")),
            "stopping" => Err(Error::interrupted()),
            "replica" => Ok(None),
            _ => Ok(Some(host.to_owned())),
        };
        first_usable_host(&hosts, connect).map_err(|error| error.to_string())
    }

    #[test]
    fn hosts_that_fail_or_are_read_only_are_skipped() {
        assert_eq!(choose(&["down", "denied", "replica", "a", "b"]), Ok("a".into()));
        assert_eq!(choose(&["down", "denied", "replica"]), Err("denied".into()));
        assert_eq!(choose(&["replica"]), Err("every server in the URL is read-only".into()));
    }

    #[test]
    fn a_stop_ends_the_search_for_a_host() {
        assert_eq!(choose(&["stopping", "a"]), Err("interrupted".into()));
    }
}
