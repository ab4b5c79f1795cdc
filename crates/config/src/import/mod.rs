//! Writing a first pipeline file from what a user already has, for `waybill init`.

mod database;
mod debezium;
mod text;

pub use database::{database_at, from_tables};
pub use debezium::from_debezium;
pub use text::Options;
