//! Debezium's connectors, whose records differ in small ways.

use waybill_core::Origin;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Connector {
    Postgres,
    Mysql,
    Mariadb,
}

impl Connector {
    /// The connector to imitate. Changes from files and messages look like PostgreSQL's.
    pub fn of(origin: &Origin) -> Self {
        match origin.product {
            "mysql" => Self::Mysql,
            "mariadb" => Self::Mariadb,
            _ => Self::Postgres,
        }
    }

    /// The name in an envelope's `source.connector`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgresql",
            Self::Mysql => "mysql",
            Self::Mariadb => "mariadb",
        }
    }
}
