//! The settings of the `mysql` source.

use waybill_core::TablePattern;
use waybill_mysql::{Gtid, Mysql, Settings, Url};

use super::{Source, database, outbox};
use crate::config::Context;
use crate::config::raw_graph::Part;
use crate::config::reader::Reader;
use crate::config::script::DownstreamScript;

pub const KEYS: [&str; 5] = ["url", "tables", "snapshot", "outbox", "skip"];

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    Part { kind, node, .. }: &Part,
    _: DownstreamScript<'_>,
) -> Option<Source> {
    let span = &kind.span;
    let section = reader.section(span, node, &KEYS);
    let url = database::url(reader, &section, "mysql://user:password@host/database", Url::parse);
    reader.default_schema = url.as_ref().map(|url| url.default_schema().into());
    let tables = database::patterns(reader, &section, "tables");
    let all = TablePattern::all_in(reader.default_schema.as_deref().unwrap_or_default());
    let mut tables = tables.unwrap_or_else(|| vec![node.with(all)]);
    let outbox = section.get("outbox").and_then(|node| outbox::read(reader, node));
    tables.extend(outbox.iter().map(|outbox| outbox.table.clone()));
    let skipped = section.get("skip").map(|node| reader.texts(node)).unwrap_or_default();
    let skip = skipped
        .iter()
        .filter_map(|text| {
            reader.note(Gtid::parse(&text.value).ok_or_else(|| {
                text.error("this is not one transaction's GTID")
                    .fix("copy it from the message that stopped the pipeline")
            }))
        })
        .collect();
    let (snapshot, purpose) = (database::snapshot(reader, &section), context.overrides.purpose);
    let mut url = url?;
    url.tls.start_paths_at(&reader.folder);
    let settings = Settings {
        options: database::options(context, snapshot),
        url,
        tables,
        skip,
        is_strict: purpose.is_check,
    };
    Some(Source::Database(std::sync::Arc::new(Mysql::new(settings)), outbox.map(Box::new)))
}
