//! Requests to send a table again, which `waybill snapshot` stores as state entries.

use std::sync::atomic::{AtomicBool, Ordering};

use waybill_core::{Commit, Result, SNAPSHOT_REQUEST_PREFIX, StateReader};

/// The requests that were open when the source started.
///
/// The source must list their tables as pending in its first position. The commit of that position
/// also empties the requests, so a crash can neither lose a request nor repeat it.
#[derive(Default)]
pub struct SnapshotRequests {
    tables: Vec<String>,
    /// A commit that emptied the requests has succeeded.
    is_acknowledged: AtomicBool,
}

impl SnapshotRequests {
    pub(crate) fn restore(read: StateReader<'_>) -> Result<Self> {
        let open = read(SNAPSHOT_REQUEST_PREFIX)?.into_iter().filter(|name| !name.is_empty());
        let tables = open.map(|name| String::from_utf8_lossy(&name).into()).collect();
        Ok(Self { tables, ..Self::default() })
    }

    /// Whether `schema.table` is to be sent again.
    pub fn contains(&self, table: &str) -> bool {
        self.tables.iter().any(|requested| requested == table)
    }

    /// Has `commit` empty the requests, unless an earlier commit did. Call it from
    /// [`Position::attach`](waybill_core::Position::attach).
    pub fn attach(&self, commit: &mut Commit) {
        if self.is_acknowledged.load(Ordering::Relaxed) {
            return;
        }
        for table in &self.tables {
            commit.state_entries.push((format!("{SNAPSHOT_REQUEST_PREFIX}{table}"), Vec::new()));
        }
    }

    /// Records that the requests were emptied. Call it from
    /// [`Position::confirm`](waybill_core::Position::confirm).
    pub fn confirm(&self) {
        self.is_acknowledged.store(true, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_requests_are_emptied_by_every_commit_until_one_succeeds() {
        let stored = || vec![b"shop.orders".to_vec(), Vec::new()];
        let requests = SnapshotRequests::restore(&mut |_| Ok(stored())).unwrap();
        assert!(requests.contains("shop.orders") && !requests.contains(""));
        let attached = || {
            let mut commit = Commit::default();
            requests.attach(&mut commit);
            commit.state_entries
        };
        let emptied = [("snapshots/shop.orders".to_owned(), Vec::new())];
        assert_eq!(attached(), emptied);
        assert_eq!(attached(), emptied);
        requests.confirm();
        assert_eq!(attached(), []);
    }
}
