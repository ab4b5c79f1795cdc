//! The outbox `EventRouter`.

use waybill_format::route::whole_match;

use super::Translation;
use super::converters::Kind;
use super::document::Map;
use super::predicates::Scope;
use super::settings::Settings;
use super::transforms::Refusal;
use crate::import::text::quoted;

impl Translation {
    /// The one table that an `EventRouter` with this scope applies to.
    pub(super) fn outbox_of(&self, scope: &Scope) -> Option<String> {
        let tables = match scope {
            Scope::Everything | Scope::AllRows => self.captured.as_ref()?,
            Scope::Tables(tables) => tables,
            Scope::AllBut(_) | Scope::Tombstones => return None,
        };
        match &tables[..] {
            [table] if !table.rsplit('.').next()?.contains('*') => Some(table.clone()),
            _ => None,
        }
    }

    pub(super) fn event_router(&mut self, options: &mut Settings) -> Result<(), Refusal> {
        let table = self.outbox_table.as_ref().filter(|_| !self.source.has("outbox"));
        let table = table.ok_or(
            "it is not clear which one table is the outbox; name it in the source's `outbox`",
        )?;
        if self.tables.0.iter().any(|(pattern, _)| super::columns::includes(pattern, table)) {
            return Err("the settings for columns do not apply to waybill's `outbox`");
        }
        let mut outbox = Map::default();
        outbox.set("table", quoted(table));
        translate_topic(options, &mut outbox)?;
        for (ours, theirs) in [
            ("key", "table.field.event.key"),
            ("value", "table.field.event.payload"),
            ("timestamp", "table.field.event.timestamp"),
        ] {
            outbox.set_if(ours, options.take(theirs).as_deref().map(quoted));
        }
        if let Some(column) = options.take("table.field.event.id").filter(|column| column != "id") {
            outbox.extend("headers", []);
            outbox.map("named_headers").set(&column, "id");
        }
        for placement in options.list("table.fields.additional.placement") {
            let (column, place, alias) = match Vec::from_iter(placement.split(':'))[..] {
                [column, place] => (column, place, column),
                [column, place, alias] => (column, place, alias),
                _ => return Err("an entry of `table.fields.additional.placement` is malformed"),
            };
            match &*place.to_ascii_lowercase() {
                "header" if !outbox.map("named_headers").has(column) => {
                    outbox.map("named_headers").set(column, quoted(alias))
                }
                "envelope" if !outbox.map("fields").has(column) => {
                    outbox.map("fields").set(column, quoted(alias))
                }
                "partition" => outbox.set("partition", quoted(column)),
                _ => return Err("a column has an unknown placement, or the same one twice"),
            }
        }
        self.translate_outbox_converters(options, &mut outbox)?;
        if options.flag("route.tombstone.on.empty.payload") == Some(true) {
            outbox.set("blank_as_tombstone", "true");
        }
        // The router reads no type, and waybill ignores updates as the router does by default.
        options.take("table.field.event.type");
        options.word("table.op.invalid.behavior", &["warn", "error"]);
        options.word("debezium.op.invalid.behavior", &["warn", "error"]);

        self.source.nest("outbox", outbox);
        Ok(())
    }

    fn translate_outbox_converters(
        &self,
        options: &mut Settings,
        outbox: &mut Map,
    ) -> Result<(), Refusal> {
        let (key, value) = (self.converters.key, self.converters.value);
        let expands = options.flag("table.expand.json.payload") == Some(true);
        let nulls = options.choose(
            "table.json.payload.null.behavior",
            &[("ignore", "without-nulls"), ("optional_bytes", "with-nulls")],
        );
        if [key, value].contains(&Kind::Avro) {
            return Err("waybill's `outbox` writes no Avro, unless the payload is Avro already");
        } else if (expands || outbox.has("fields")) && value != Kind::Json {
            return Err(
                "an expanded payload and an envelope need the JSON converter with no schemas",
            );
        }
        outbox.set_if("key_converter", key.name());
        outbox.set_if("value_converter", value.name());
        if expands {
            outbox.set("expand_json", nulls.unwrap_or("without-nulls"));
        }
        if key.name().or(value.name()).is_some() {
            outbox.append(self.value_modes());
        }
        Ok(())
    }
}

/// Translates the route, if its expression takes the whole of the column's value.
fn translate_topic(options: &mut Settings, outbox: &mut Map) -> Result<(), Refusal> {
    const REFUSAL: Refusal = "`route.topic.regex` must be one group that takes the whole value";
    let expression = options.take("route.topic.regex").unwrap_or("(?<routedByValue>.*)".into());
    let whole = whole_match(r"\^?\((?:\?<(\w+)>)?\.[*+]\)\$?").map_err(|_| REFUSAL)?;
    let name = whole.captures(&expression).ok_or(REFUSAL)?.get(1).map_or("", |name| name.as_str());
    let replacement =
        options.take("route.topic.replacement").unwrap_or("outbox.event.${routedByValue}".into());
    let column = options.take("route.by.field");
    let replacement = replacement.replace(&format!("${{{name}}}"), "$1");
    match replacement.split_once("$1") {
        None => outbox.set_text("topic_name", &replacement),
        Some((prefix, suffix)) if !suffix.contains("$1") => {
            outbox.set_if("topic", column.as_deref().map(quoted));
            outbox.set_text("topic_prefix", prefix);
            if !suffix.is_empty() {
                outbox.set_text("topic_suffix", suffix);
            }
        }
        Some(_) => return Err("`route.topic.replacement` has the column's value twice"),
    }
    Ok(())
}
