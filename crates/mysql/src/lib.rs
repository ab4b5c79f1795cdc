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
mod checkpoint;
mod connector;
mod database;
mod gtid;
mod lease;
mod preflight;
mod server;
mod session;
mod settings;
mod shape;
mod snapshot;
mod url;
mod value;
mod wire;
mod withheld;

pub use database::Mysql;
pub use gtid::Gtid;

pub use settings::Settings;

pub use url::Url;
