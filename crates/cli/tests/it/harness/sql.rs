//! SQL on any kind of database, which the URL's scheme selects.

use anyhow::Result;

use super::database::{self, Session};

/// Opens a session that stays connected between scripts.
pub fn connect(url: &str) -> Result<Box<dyn Session>> {
    database::of_url(url).connect(url)
}

/// Runs a script in a new session. Returns one line per row, with `|` between the columns.
pub fn run(url: &str, script: &str) -> Result<String> {
    database::of_url(url).run(url, script)
}

/// A subquery `s` whose column `n` counts from 1 to `count`, valid in every database.
pub fn series(count: u64) -> String {
    format!(
        "(WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}) \
         SELECT n FROM s) s"
    )
}
