//! The databases that the tests run against, reached with none of waybill's code.
//!
//! To add one, implement [`Database`] in a new file here and list it in [`ALL`]. To run the torture
//! test on it, also implement [`Deployment`].

mod mysql;
mod postgres;
mod traits;

use self::mysql::MysqlDatabase;
pub use self::mysql::{MARIADB, MYSQL};
pub use self::postgres::POSTGRES;
use self::postgres::PostgresDatabase;
pub use self::traits::{Database, Deployment, Session};

/// Every kind of database. The first is the default.
pub const ALL: [&dyn Database; 2] = [&PostgresDatabase, &MysqlDatabase];

/// The kind of database that the scheme of `url` names.
pub fn of_url(url: &str) -> &'static dyn Database {
    let (scheme, _) = url.split_once("://").expect("the URL has no scheme");
    let found = ALL.into_iter().find(|database| database.source_key() == scheme);
    found.expect("no database has this URL scheme")
}

/// The kind of database that an example in the manual reads, given the text of its files.
pub fn of_example(text: &str) -> &'static dyn Database {
    let [default, others @ ..] = ALL;
    let is_named =
        |database: &&dyn Database| text.contains(&format!("${{{}}}", database.url_variable()));
    others.into_iter().find(is_named).unwrap_or(default)
}
