//! The connector's chain of transforms, as the keys that give the same records.

use waybill_format::Metadata;
use waybill_format::route::{Rewrite, whole_match};

use super::Translation;
use super::converters::Kind;
use super::document::{EVERY_TABLE, Map, column_of};
use super::placeholders::has_placeholder;
use super::predicates::Scope;
use super::settings::Settings;
use crate::import::text::quoted;

/// Why a transform has no equivalent.
pub type Refusal = &'static str;

const NEEDS_ALL: Refusal =
    "its predicate leaves out some tables; give those a pipeline of their own";
const UNCLEAR_SCOPE: Refusal = "its predicate cannot be written as table patterns";

/// What the chain has done to the fields so far.
#[derive(Default)]
struct Fields {
    /// For each entry of `tables`, a column and its present name.
    renamed: Vec<(String, String, String)>,
    /// The names of the fields that are no columns.
    added: Vec<String>,
    /// The transform that made the key an object with no schema name, unless one has undone that.
    unnamed_key: Option<String>,
    /// A router has added a field to the key.
    has_routed_key: bool,
    /// A field holds the topic's name, which a later router would change in waybill alone.
    has_topic_field: bool,
}

impl Fields {
    /// Every column that may have this name now, as `entry` must spell it.
    fn columns(&self, entry: &str, name: &str) -> Result<Vec<String>, Refusal> {
        self.column(entry, name)?;
        let renamed = self.renamed.iter().filter(|(.., now)| now == name);
        let mut columns = Vec::from_iter(renamed.map(|(_, column, _)| column_of(entry, column)));
        let is_renamed_away = |(scope, column, _): &(String, String, String)| {
            column == name && (scope == entry || scope == EVERY_TABLE)
        };
        if !self.renamed.iter().any(is_renamed_away) {
            columns.push(column_of(if columns.is_empty() { entry } else { EVERY_TABLE }, name));
        }
        Ok(columns)
    }

    /// The column that has this name now, in the tables of `entry`.
    fn column<'a>(&'a self, entry: &str, name: &'a str) -> Result<&'a str, Refusal> {
        if has_placeholder(name) {
            return Err("a placeholder stands for its fields; write them out");
        }
        if self.added.iter().any(|added| added == name) {
            return Err("it names a field that an earlier transform adds");
        }
        let mut renamed = self.renamed.iter().filter(|(.., now)| now == name);
        match renamed.next() {
            None => Ok(name),
            Some((scope, column, _)) if scope == entry || scope == EVERY_TABLE => Ok(column),
            Some(_) => Err("it names a field that is renamed in only some tables"),
        }
    }
}

impl Translation {
    pub(super) fn translate_transforms(&mut self) {
        let names = self.settings.list("transforms");
        self.settings.take("predicates");
        let predicates = self.settings.split_off("predicates.");
        let mut chain = Vec::new();
        for name in names {
            let mut options = self.settings.split_off(&format!("transforms.{name}."));
            let class = options.take("type").unwrap_or_default();
            chain.push((name, class.rsplit('.').next().unwrap_or_default().to_owned(), options));
        }
        // Kafka Connect ignores a transform that is not in the list.
        self.settings.split_off("transforms.");
        if let Some((.., options)) = chain.iter().find(|(_, class, _)| class == "EventRouter") {
            let scope = self.scope(&mut options.clone(), &predicates);
            self.outbox_table = scope.and_then(|scope| self.outbox_of(&scope));
        }
        let mut fields = Fields::default();
        for (name, class, mut options) in chain {
            let scope = self.scope(&mut options, &predicates).ok_or(UNCLEAR_SCOPE);
            let key = format!("transforms.{name}");
            match scope
                .and_then(|scope| self.transform(&key, &class, &scope, &mut options, &mut fields))
            {
                Ok(()) => self.settings.put_back(&format!("{key}."), options),
                Err(reason) => self.settings.refuse(&format!("{key} ({class})"), reason),
            }
        }
        if let Some(key) = fields.unnamed_key
            && matches!(self.converters.key, Kind::JsonWithSchema | Kind::Avro)
        {
            self.settings.refuse(
                &format!("{key} (ValueToKey)"),
                "waybill names the key's schema, so keys would differ",
            );
        }
    }

    fn transform(
        &mut self,
        key: &str,
        class: &str,
        scope: &Scope,
        options: &mut Settings,
        fields: &mut Fields,
    ) -> Result<(), Refusal> {
        let reaches_outbox = *scope == Scope::Everything && self.outbox_table.is_some();
        options.flag("replace.null.with.default");
        match class {
            "EventRouter" => return self.event_router(options),
            "Filter" | "MaskField$Value" | "ReplaceField$Value"
                if *scope == Scope::Tables(Vec::new()) =>
            {
                return Err("it hides data, and its predicate seems to match no table");
            }
            _ if *scope == Scope::Tables(Vec::new()) && self.outbox_table.is_none() => {
                *options = Settings::default();
                return Ok(());
            }
            "ExtractNewRecordState" | "UnwrapFromEnvelope" => {
                return self.flatten(class, scope, options, fields);
            }
            _ if reaches_outbox || *scope == Scope::Tables(Vec::new()) => {
                return Err(
                    "it may apply to the outbox's messages, which waybill does not transform",
                );
            }
            "RegexRouter" | "ByLogicalTableRouter" | "ToLogicalTopicRouter" => {
                return self.route(class, scope, options, fields);
            }
            "Filter" if options.get("condition").is_some() => {
                return Err("write its condition as `where`, under the sink's `tables`");
            }
            "Filter" => return self.filter(scope),
            _ => {}
        }
        let needs_row = ["ValueToKey", "ReplaceField$Value", "MaskField$Value"].contains(&class);
        if needs_row && !self.is_flat {
            return Err("it applies to the envelope, and waybill's keys apply to the row");
        }
        let given = options.clone();
        for entry in scope.entries().ok_or(NEEDS_ALL)? {
            *options = given.clone();
            match class {
                "ValueToKey" if fields.has_routed_key => {
                    return Err("it replaces a key that a router has added to");
                }
                "ValueToKey" => {
                    self.set_key(&entry, &options.list("fields"), fields)?;
                    fields.unnamed_key = Some(key.into());
                }
                "ExtractField$Key" => {
                    let field = options.take("field").ok_or("it names no field")?;
                    // The key has renamed columns only if it was made from the value.
                    let of_value = fields.unnamed_key.take().map(|_| &*fields);
                    self.set_key(&entry, &[field], of_value.unwrap_or(&Fields::default()))?;
                    self.tables.entry(&entry).set("bare_key", "true");
                }
                "ReplaceField$Value" => self.replace_fields(&entry, options, fields)?,
                "ReplaceField$Key" => {
                    for (old, new) in renames(options)? {
                        self.tables
                            .entry(&entry)
                            .map("rename_key")
                            .set(&column_of(&entry, &old), quoted(&new));
                    }
                }
                "MaskField$Value" => self.mask_fields(&entry, options, fields)?,
                "InsertField$Value" => self.insert_fields(&entry, options, fields)?,
                "InsertHeader" => {
                    let (name, text) = options
                        .take("header")
                        .zip(options.take("value.literal"))
                        .ok_or("it names no header")?;
                    self.tables
                        .entry(&entry)
                        .map("add_headers")
                        .set_text(&name, &fixed_text(&text));
                }
                _ => return Err("a script or a function can do this"),
            }
        }
        Ok(())
    }

    fn flatten(
        &mut self,
        class: &str,
        scope: &Scope,
        options: &mut Settings,
        fields: &mut Fields,
    ) -> Result<(), Refusal> {
        if !scope.has_all_rows() {
            return Err(NEEDS_ALL);
        } else if !fields.added.is_empty() || self.is_flat {
            return Err("an earlier transform changes the envelope");
        }
        let has_tombstones = self.deletes[1];
        let modes =
            ["drop", "tombstone", "delete-to-tombstone", "rewrite", "rewrite-with-tombstone"];
        let mode = options.word("delete.tombstone.handling.mode", &modes);
        let old_mode = options.word("delete.handling.mode", &["drop", "rewrite", "none"]);
        let keeps_tombstones =
            options.flag("drop.tombstones").map(|drops| !drops && has_tombstones);
        let is_old = self.version.map(|version| version < (3, 2));
        let is_old = is_old.or((class == "UnwrapFromEnvelope").then_some(true));
        let (record, tombstone) = match (mode, is_old) {
            (Some("rewrite-with-tombstone"), _) => ("rewrite", has_tombstones),
            (Some("delete-to-tombstone"), _) => ("drop", true),
            (Some(mode), _) => (mode, false),
            (None, Some(true)) => (old_mode.unwrap_or("drop"), keeps_tombstones == Some(true)),
            // From 3.2 on, the older options are ignored, and the default is another.
            (None, Some(false)) => ("tombstone", false),
            (None, None) => {
                return Err(
                    "what it sends for a delete changed in Debezium 3.2; run `waybill init` \
                            again with --debezium VERSION",
                );
            }
        };
        // Where a null row is followed by a tombstone, the tombstone says all that there is to say.
        self.has_null_rows = matches!(record, "tombstone" | "none") && !tombstone;
        self.deletes = [record == "rewrite" || self.has_null_rows, tombstone];
        self.is_flat = true;
        self.sink.set("deletes", "");
        self.sink.set("flatten", "true");
        fields.added.extend((record == "rewrite").then(|| "__deleted".into()));
        for (ours, theirs) in [("add_fields", "add.fields"), ("add_headers", "add.headers")] {
            let prefix = options.take(&format!("{theirs}.prefix")).unwrap_or("__".into());
            for item in options.list(theirs) {
                let (path, alias) =
                    item.split_once(':').map_or((&*item, None), |(path, it)| (path, Some(it)));
                let (placeholder, _) =
                    Metadata::named(path).ok_or("it adds a field that waybill does not know")?;
                let name =
                    format!("{prefix}{}", alias.map_or(path.replace('.', "_"), String::from));
                self.tables
                    .entry(EVERY_TABLE)
                    .map(ours)
                    .set(&name, quoted(&format!("{{{placeholder}}}")));
                fields.added.extend((ours == "add_fields").then_some(name));
            }
        }
        Ok(())
    }

    fn route(
        &mut self,
        class: &str,
        scope: &Scope,
        options: &mut Settings,
        fields: &mut Fields,
    ) -> Result<(), Refusal> {
        const MALFORMED: Refusal = "its expression has look-around, or a placeholder";
        if fields.has_topic_field {
            return Err(
                "an earlier transform puts the former topic in a field, and `{topic}` is the final one",
            );
        }
        let is_logical = class != "RegexRouter";
        let keys = if is_logical {
            ["topic.regex", "topic.replacement"]
        } else {
            ["regex", "replacement"]
        };
        let [Some(expression), Some(replacement)] = keys.map(|key| options.take(key)) else {
            return Err("it lacks its expression or its replacement");
        };
        let rewrite = whole_match(&expression)
            .and_then(|it| Rewrite::new(it, &replacement))
            .map_err(|_| MALFORMED)?;
        let is_unrouted =
            |table: &String| rewrite.apply(&self.routed(self.first_topic(table))).is_none();
        match (scope, &self.captured) {
            _ if scope.has_all_rows() => {}
            // The predicate changes nothing if the expression matches no table outside it.
            (Scope::Tables(tables), Some(all))
                if all
                    .iter()
                    .all(|it| tables.contains(it) || (!it.contains('*') && is_unrouted(it))) => {}
            _ => {
                return Err(
                    "its predicate narrows its expression; join the two in the sink's `routes`",
                );
            }
        }
        let mut route = Map::default();
        route.set("match", quoted(&expression));
        route.set("topic", quoted(&replacement));
        if is_logical {
            let usual = if class == "ByLogicalTableRouter" {
                "__dbz__physicalTableIdentifier"
            } else {
                "__dbz__sourceIdentifier"
            };
            let field = options.take("key.field.name").unwrap_or(usual.into());
            let [from, to] =
                ["key.field.regex", "key.field.replacement"].map(|key| options.take(key));
            if options.flag("key.enforce.uniqueness") != Some(false) {
                route.set("key_field", quoted(&field));
                fields.has_routed_key = true;
                if let Some((from, to)) = from.zip(to) {
                    route.set("key_match", quoted(&from));
                    route.set("key_value", quoted(&to));
                }
            }
            if self.is_flat && matches!(self.converters.value, Kind::JsonWithSchema | Kind::Avro) {
                self.sink.note(
                    "Debezium renames only the keys' schemas here, and waybill the rows' too.",
                );
            }
            route.set("rename_schemas", "true");
            options.take("logical.table.cache.size");
        }
        self.sink.push("routes", route);
        self.routes.push(rewrite);
        Ok(())
    }

    /// Kafka Connect's own `Filter`, which drops all that its predicate matches.
    fn filter(&mut self, scope: &Scope) -> Result<(), Refusal> {
        match scope {
            Scope::Tombstones => self.deletes = [self.deletes[0] && !self.has_null_rows, false],
            Scope::Tables(tables) => self.excluded.extend(tables.clone()),
            Scope::AllBut(tables) if self.captured.is_none() => {
                self.captured = Some(tables.clone())
            }
            _ => return Err("list the tables that it lets through in the source's `tables`"),
        }
        Ok(())
    }

    fn set_key(&mut self, entry: &str, names: &[String], fields: &Fields) -> Result<(), Refusal> {
        let columns = names.iter().map(|name| fields.column(entry, name).map(String::from));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for (_, other) in
            self.tables.0.iter_mut().filter(|(it, _)| entry == EVERY_TABLE || it == entry)
        {
            other.remove("key");
        }
        let settings = self.tables.entry(entry);
        for (column, name) in columns.iter().zip(names).filter(|(column, name)| column != name) {
            settings.map("rename_key").set(&column_of(entry, column), quoted(name));
        }
        settings.extend("key", columns);
        Ok(())
    }

    fn replace_fields(
        &mut self,
        entry: &str,
        options: &mut Settings,
        fields: &mut Fields,
    ) -> Result<(), Refusal> {
        let mut listed = |keys: [&str; 2]| keys.map(|key| options.list(key)).concat();
        let (excluded, mut included) =
            (listed(["exclude", "blacklist"]), listed(["include", "whitelist"]));
        let columns = |names: &[String]| {
            let columns = names.iter().map(|name| fields.columns(entry, name));
            columns.collect::<Result<Vec<_>, _>>().map(|columns| columns.concat())
        };
        if !excluded.is_empty() {
            self.tables.entry(entry).extend("exclude", columns(&excluded)?);
        }
        if !included.is_empty() {
            if self.tables.has("columns")
                || !fields.added.iter().all(|added| included.contains(added))
            {
                return Err(
                    "its list must be joined with another list of columns, or with the added fields",
                );
            }
            included.retain(|name| !fields.added.contains(name));
            self.tables.entry(entry).extend("columns", columns(&included)?);
        }
        let renames = renames(options)?;
        let renamed = renames.iter().map(|(old, new)| {
            Ok((entry.to_owned(), fields.column(entry, old)?.to_owned(), new.clone()))
        });
        for (scope, column, name) in renamed.collect::<Result<Vec<_>, Refusal>>()? {
            let settings = self.tables.entry(entry);
            settings.map("rename").set(&column_of(entry, &column), quoted(&name));
            // The transform leaves the key as it is.
            settings.map("rename_key");
            fields.renamed.push((scope, column, name));
        }
        Ok(())
    }

    fn mask_fields(
        &mut self,
        entry: &str,
        options: &mut Settings,
        fields: &Fields,
    ) -> Result<(), Refusal> {
        let replacement = options.take("replacement");
        let names = options.list("fields");
        let columns = names.iter().map(|name| fields.columns(entry, name));
        for column in columns.collect::<Result<Vec<_>, _>>()?.concat() {
            // Of two masks on one column, waybill applies only the more specific.
            for (pattern, other) in self.tables.0.iter_mut().filter(|(_, it)| it.has("mask")) {
                let masks = other.map("mask");
                if masks.has_column(&column) && !(pattern == entry && masks.has(&column)) {
                    return Err("an earlier setting masks the same column; keep the stronger");
                }
            }
            let masks = self.tables.entry(entry).map("mask");
            masks.remove(&column);
            match &replacement {
                None => masks.set(&column, "blank"),
                Some(text) => {
                    masks.map(&column).set_text("with", text);
                    masks.map(&column).set("nulls", "keep");
                }
            }
        }
        Ok(())
    }

    fn insert_fields(
        &mut self,
        entry: &str,
        options: &mut Settings,
        fields: &mut Fields,
    ) -> Result<(), Refusal> {
        let mut added = Vec::new();
        if let Some(name) = options.take("topic.field") {
            added.push((name, Some("{topic}".to_owned())));
            fields.has_topic_field = true;
        }
        // A source's records have no partition and no timestamp yet, so these fields are null.
        if self.converters.value == Kind::Json {
            added.extend(
                ["partition.field", "timestamp.field"]
                    .into_iter()
                    .filter_map(|key| Some((options.take(key)?, None))),
            );
        }
        if let Some((name, text)) = options.take("static.field").zip(options.take("static.value")) {
            added.push((name, Some(fixed_text(&text))));
        }
        for (name, value) in added {
            let name = name.trim_end_matches(['?', '!']);
            let target = self.tables.entry(entry).map("add_fields");
            match value {
                Some(text) => target.set_text(name, &text),
                None => target.set(name, "null"),
            }
            fields.added.push(name.into());
        }
        Ok(())
    }
}

/// Takes the `renames` of a `ReplaceField`.
fn renames(options: &mut Settings) -> Result<Vec<(String, String)>, Refusal> {
    let pair = |item: &String| {
        item.split_once(':').map(|(old, new)| (old.trim().into(), new.trim().into()))
    };
    options
        .list("renames")
        .iter()
        .map(pair)
        .collect::<Option<_>>()
        .ok_or("its `renames` are malformed")
}

/// A text as `add_fields` takes it, so that it is not read as a placeholder.
fn fixed_text(text: &str) -> String {
    if text.starts_with('{') { format!("{{{text}") } else { text.into() }
}
