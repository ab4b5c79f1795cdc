//! The MySQL and MariaDB source: a consistent snapshot, then the row binlog from its position.
//!
//! ```text
//!  binlog ─► events ─► groups ─────────────► changes ─► batch
//!            checked   held until committed  decoded by the log's own table maps
//! ```
//!
//! The server keeps no state for a binlog reader, so the checkpoint's GTIDs alone say where to
//! resume.

mod adopt;
mod backfill;
mod binlog;
mod catalog;
mod changes;
mod checkpoint;
mod connector;
mod database;
mod exclusions;
mod field_type;
mod foreign_keys;
mod gtid;
mod lease;
mod preflight;
mod server;
mod session;
mod settings;
mod snapshot;
mod table_event;
mod table_map;
mod tracking;
mod url;
mod value;
mod wire;

pub use database::Mysql;
pub use gtid::Gtid;
pub use settings::Settings;
pub use url::Url;
