//! The `mysql` source, against MySQL and MariaDB.

mod operation;
mod snapshot;
mod stream;
mod types;

use waybill_testkit::{Flavour, Mysql};

use crate::harness::{MARIADB, MYSQL, Shop};

const FLAVOURS: [Flavour; 2] = [Flavour::Mysql, Flavour::Mariadb];

/// The shared MySQL and MariaDB servers.
fn both() -> [&'static Mysql; 2] {
    [&MYSQL, &MARIADB]
}

/// The values in a table's topic, in the order of its one partition.
fn values(shop: &Shop, table: &str) -> Vec<String> {
    let mut records = shop.records();
    records.retain(|record| record.topic == shop.topic(table));
    records.sort_by_key(|record| record.offset);
    records.into_iter().map(|record| record.value.unwrap_or("null".into())).collect()
}

/// The ids in the topic of the table `t`, whose only column is `id`, separated by spaces.
fn ids(shop: &Shop) -> String {
    values(shop, "t").join(" ").replace(r#"{"id":"#, "").replace('}', "")
}

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY)";
