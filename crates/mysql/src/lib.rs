//! The MySQL and MariaDB source: a snapshot, and the row binlog that meets it.
//!
//! ```text
//!  binlog ─► events ─► groups ─────────────► changes ─► batch
//!            checked   held until committed  decoded by the log's own table maps
//! ```
//!
//! The server keeps nothing for a reader, so the checkpoint's GTIDs are all the state there is.

mod binlog;
mod catalog;
mod changes;
mod gtid;
mod inspect;
mod lease;
mod ledger;
mod server;
mod session;
mod settings;
mod shape;
mod snapshot;
mod source;
mod upkeep;
mod url;
mod value;
mod wire;
mod withheld;

pub use gtid::Gtid;
pub use inspect::inspect;
pub use settings::Settings;
pub use source::MysqlSource;
pub use upkeep::{milestone, reset, standing, withheld};
pub use url::Url;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}
