//! The `mysql` source.

use std::sync::Arc;

use waybill_core::{Diagnostic, Located, TablePattern};
use waybill_mysql::{Gtid, Mysql, Settings, Url};

use super::database::{self, OUTBOX, PASSWORD, parse_url};
use crate::context::Context;
use crate::key::{Key, key, keys};
use crate::pipeline::Source;
use crate::raw_graph::Part;
use crate::reader::Reader;
use crate::types::{List, Parsed, TableName};

keys! {
    pub KEYS: "The `mysql` source", "mysql.md", and database::KEYS;
    /// `mysql://user:password@host:3306/database`, or `mariadb://…`.
    URL: Key<Url> = key("url", &Parsed("URL", |text| parse_url(text, Url::parse)))
        .required("mysql://user:password@host/database");
    /// The tables to capture, as names or patterns: `orders`, `sales.*`, ``"`odd.name`"``. The
    /// default is every table of the URL's database; or, if the URL has none, of every database
    /// but the server's own.
    TABLES: Key<Vec<Located<TablePattern>>> = key("tables", &List(&TableName)).refusing_empty();
    /// The GTIDs of transactions to leave out, as the message that stopped the pipeline gives them.
    SKIP: Key<Vec<Gtid>> = key("skip", &List(&Parsed("GTID", parse_gtid)));
}

pub fn read(reader: &mut Reader<'_>, context: &Context<'_>, part: &Part) -> Option<Source> {
    let section = reader.section(&part.kind.span, &part.node, &KEYS.names());
    let url = reader.get(&section, URL);
    if let Some(url) = &url {
        reader.default_schema = url.default_schema().into();
    }
    let mut tables = reader
        .get(&section, TABLES)
        .unwrap_or_else(|| vec![part.node.with(TablePattern::all_in(&reader.default_schema))]);
    let outbox = reader.get(&section, OUTBOX);
    if let Some(outbox) = &outbox {
        tables.push(outbox.table.clone());
    }
    let skip = reader.get(&section, SKIP).unwrap_or_default();
    let options = database::options(reader, &section, context);
    let password = reader.get(&section, PASSWORD);
    let mut url = url?;
    url.password = password.unwrap_or(url.password);
    url.tls.resolve_paths(&reader.folder);
    let settings = Settings {
        options,
        url,
        tables,
        skip,
        missing_table_is_error: context.overrides.purpose.is_check,
    };
    Some(Source::Database(Arc::new(Mysql::new(settings)), outbox.map(Box::new)))
}

fn parse_gtid(text: Located<String>) -> Result<Gtid, Diagnostic> {
    Gtid::parse(&text.value).ok_or_else(|| {
        text.error("this is not one transaction's GTID")
            .fix("copy it from the message that stopped the pipeline")
    })
}
