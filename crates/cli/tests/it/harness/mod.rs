//! Gives each test its own database, pipeline file and topics, on servers that all tests share.

pub mod background;
pub mod bank;
mod browser;
mod connector;
pub mod database;
mod http;
mod pair;
mod process;
mod proxy;
pub mod registry;
mod relay;
mod servers;
mod shop;
pub mod sql;
mod text;
mod topics;

pub use self::browser::Browser;
pub use self::connector::Connector;
pub use self::database::{MARIADB, MYSQL, POSTGRES};
pub use self::http::{get, post};
pub use self::pair::Pair;
pub use self::process::{Ended, Running, program};
pub use self::proxy::Proxy;
pub use self::relay::Relay;
pub use self::servers::{KAFKA, REGISTRY, until};
pub use self::shop::{Shop, check, check_in, root};
pub use self::text::{assert_lines, encoding_variants, join_continued};
pub use self::topics::{
    Reader, Record, Writer, alter_topic, create_topic, delete_group, delete_records, delete_topic,
    in_source_order, producer, topic_names, topic_setting,
};
