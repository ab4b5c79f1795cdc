//! Reading the descriptions that a script names.

use std::collections::BTreeSet;
use std::sync::Arc;

use waybill_core::{Diagnostic, Located, SourceFile};
use waybill_mainframe::{Copybook, Dbd, SqlTable, parse_ddl};

use crate::description::{Description, KeyPart, Object, Segment, Shape};
use crate::load_context::LoadContext;
use crate::replicator::describe_mapping;
use crate::syntax::{DescriptionCommand, Name, Origin, Syntax};

const KINDS: [&str; 7] = ["DB2SQL", "SQLDDL", "ORASQL", "MSSQL", "COBOL", "IMSDBD", "TABLE"];
const MAX_DESCRIPTIONS: usize = 2000;

/// Loads a description for each `DESCRIPTION` command, and then one for each valid mapping.
pub fn descriptions(
    syntax: &Syntax,
    context: &LoadContext<'_>,
    script: &str,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Arc<Description>> {
    let mut loader = Loader { context, script, databases: Vec::new(), last_ddl: None, diagnostics };
    let mut descriptions = Vec::new();
    for (index, command) in syntax.descriptions.iter().enumerate() {
        let loaded = match index {
            ..MAX_DESCRIPTIONS => loader.description(command),
            MAX_DESCRIPTIONS => Err(command
                .alias
                .error(format!("the script passes the limit of {MAX_DESCRIPTIONS} descriptions"))),
            _ => Ok(None),
        };
        let loaded = loaded.unwrap_or_else(|diagnostic| {
            loader.diagnostics.push(diagnostic);
            None
        });
        let mut description =
            loaded.unwrap_or_else(|| Description::new(command.alias.clone(), Shape::Invalid));
        if let Some((segment, database)) = &command.segment {
            description.object =
                Some(Object { schema: Some(database.value.clone()), name: segment.value.clone() });
        }
        description.topic = command.topic.as_ref().unwrap_or(&command.alias).value.clone();
        description.message_alias =
            Some(command.message_alias.as_ref().unwrap_or(&command.alias).value.clone());
        description.avro = command.avro.clone();
        descriptions.push(description);
    }
    for (index, command) in syntax.descriptions.iter().enumerate() {
        if let Some((segment, database)) = &command.segment {
            let found = loader.segment(segment, database, &descriptions[index], &descriptions);
            descriptions[index].segment = found.unwrap_or_else(|diagnostic| {
                loader.diagnostics.push(diagnostic);
                None
            });
        }
    }
    let mappings = syntax.replicator.iter().flat_map(|replicator| &replicator.mappings);
    for mapping in mappings {
        match describe_mapping(mapping) {
            Ok(description) => descriptions.push(description),
            Err(diagnostic) => diagnostics.push(diagnostic),
        }
    }
    descriptions.into_iter().map(Arc::new).collect()
}

struct Loader<'a> {
    context: &'a LoadContext<'a>,
    /// The script's path, which the paths of descriptions are relative to.
    script: &'a str,
    /// The IMS databases, with their aliases. `None` for a DBD that has an error.
    databases: Vec<(String, Option<Dbd>)>,
    /// The DDL file parsed last, kept because one export often describes every table.
    last_ddl: Option<(Arc<SourceFile>, Vec<SqlTable>)>,
    diagnostics: &'a mut Vec<Diagnostic>,
}

impl Loader<'_> {
    /// Loads one description. `Ok(None)` if its copybook has errors, which have been reported.
    fn description(
        &mut self,
        command: &DescriptionCommand,
    ) -> Result<Option<Description>, Diagnostic> {
        let alias = command.alias.clone();
        let kind = &command.kind;
        match (kind.value.to_ascii_uppercase().as_str(), &command.origin) {
            ("DB2SQL" | "SQLDDL" | "ORASQL" | "MSSQL", origin) => {
                self.ddl(alias, &self.text(origin)?).map(Some)
            }
            ("COBOL", origin) => self.copybook(alias, &self.text(origin)?),
            ("IMSDBD", origin) => {
                self.databases.push((alias.value.clone(), None));
                let database = Dbd::parse(&self.text(origin)?, self.diagnostics);
                if let Some((_, slot)) = self.databases.last_mut() {
                    *slot = database;
                }
                Ok(Some(Description::new(alias, Shape::Database)))
            }
            ("TABLE", Origin::Named(name) | Origin::Inline(name)) => Ok(Some(Description {
                object: Some(Object::parse(name)?),
                ..Description::new(alias, Shape::Table(None))
            })),
            (name @ ("CSTRUCT" | "PL1" | "XMLDTD"), _) => Err(kind
                .error(format!("`{name}` descriptions are not supported"))
                .fix("describe the record in COBOL")),
            (other, _) => Err(kind
                .error(format!("unknown kind of description `{}`", kind.value))
                .suggest(other, KINDS)),
        }
    }

    fn text(&self, origin: &Origin) -> Result<Arc<SourceFile>, Diagnostic> {
        match origin {
            Origin::Named(path) => self.context.read(path, self.script),
            Origin::Inline(Located { value, span }) => {
                // Leading blank lines make the line numbers of the inline text match the script's.
                let lines = span.file.text[..span.bytes.start].matches('\n').count();
                Ok(Arc::new(SourceFile {
                    path: span.file.path.clone(),
                    text: "\n".repeat(lines) + value,
                }))
            }
        }
    }

    fn copybook(
        &mut self,
        alias: Name,
        file: &Arc<SourceFile>,
    ) -> Result<Option<Description>, Diagnostic> {
        let library =
            |member: &str, beside: &str| self.context.files.read_member("", member, beside);
        let Some(copybook) = Copybook::parse(file, &library, self.diagnostics) else {
            return Ok(None);
        };
        if copybook.items.iter().any(|item| item.has_inner_count) {
            return Err(alias
                .error("a script cannot read a `DEPENDING ON` count that lies within an `OCCURS`")
                .fix("name the copybook in the source's `copybook`, with no script"));
        }
        for names in copybook.open_choices() {
            let listed = Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ");
            let message =
                format!("{listed} are the same bytes, and a message carries only the first");
            let warning = Diagnostic::warning(message).at(&alias.span);
            self.diagnostics.push(
                warning.fix("where another applies, `REMAP` the record or assign its fields"),
            );
        }
        Ok(Some(Description::of_copybook(alias, copybook)))
    }

    /// Describes the file's only table, or else the table that `alias` names, with or without its schema.
    fn ddl(&mut self, alias: Name, file: &Arc<SourceFile>) -> Result<Description, Diagnostic> {
        let known = self
            .last_ddl
            .take()
            .filter(|(last, _)| (&last.path, &last.text) == (&file.path, &file.text));
        let (_, tables) = &*self.last_ddl.insert(
            known.map_or_else(|| parse_ddl(file).map(|tables| (file.clone(), tables)), Ok)?,
        );
        let is_named = |table: &&SqlTable| {
            tables.len() == 1
                || [&table.name, &table.full_name()]
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(&alias.value))
        };
        let mut named = Vec::from_iter(tables.iter().filter(is_named));
        let is_exact =
            |table: &&SqlTable| [&table.name, &table.full_name()].contains(&&alias.value);
        if named.iter().any(is_exact) {
            named.retain(is_exact);
        }
        named.dedup_by(|a, b| {
            (a.full_name(), &a.columns, a.key()) == (b.full_name(), &b.columns, b.key())
        });
        let names =
            Vec::from_iter(named.iter().map(|table| format!("AS \"{}\"", table.full_name())));
        let mut named = named.into_iter();
        let table = match (named.next(), named.next()) {
            (Some(table), None) => table,
            (None, _) if tables.is_empty() => {
                return Err(
                    alias.error(format!("{} has no `CREATE TABLE` with columns", file.path))
                );
            }
            (None, _) => {
                let message = format!(
                    "{} has several tables, and none is named `{}`",
                    file.path, alias.value
                );
                let name = |table: &SqlTable| {
                    if alias.value.contains('.') { table.full_name() } else { table.name.clone() }
                };
                return Err(alias
                    .error(message)
                    .suggest(&alias.value, BTreeSet::from_iter(tables.iter().map(name))));
            }
            (Some(_), Some(_)) => {
                return Err(alias
                    .error(format!("{} has more than one table named `{}`", file.path, alias.value))
                    .fix(match names[0] == names[1] {
                        true => "put the intended table in a file of its own".into(),
                        false => format!("write {}", names.join(" or ")),
                    }));
            }
        };
        self.diagnostics.extend(table.diagnostics.iter().cloned());
        let is_invalid = table.diagnostics.iter().any(Diagnostic::is_error);
        Ok(if is_invalid {
            Description::new(alias, Shape::Invalid)
        } else {
            Description::of_ddl(alias, table)
        })
    }

    /// Resolves `FOR SEGMENT … IN DATABASE …` for the description `own`. `Ok(None)` if an error in
    /// a DBD, already reported, prevents that.
    fn segment(
        &self,
        segment: &Name,
        database: &Name,
        own: &Description,
        all: &[Description],
    ) -> Result<Option<Segment>, Diagnostic> {
        let names = |(alias, found): &(String, Option<Dbd>)| {
            [Some(alias.clone()), found.as_ref().map(|found| found.name.clone())]
        };
        let is_named = |entry: &&_| {
            names(entry).iter().flatten().any(|name| name.eq_ignore_ascii_case(&database.value))
        };
        let Some(entry @ (_, found)) = self.databases.iter().find(is_named) else {
            let diagnostic = database
                .error(format!("no `IMSDBD` description defines database `{}`", database.value));
            return if self.databases.iter().any(|(_, found)| found.is_none()) {
                Ok(None)
            } else if self.databases.is_empty() {
                Err(diagnostic.fix("add DESCRIPTION IMSDBD path AS alias;"))
            } else {
                Err(diagnostic
                    .suggest(&database.value, self.databases.iter().flat_map(names).flatten()))
            };
        };
        let Some(found) = found else { return Ok(None) };
        let index = found.segment(&segment.value).ok_or_else(|| {
            let diagnostic = segment
                .error(format!("database `{}` has no segment `{}`", found.name, segment.value));
            diagnostic.suggest(&segment.value, found.segments.iter().map(|segment| &segment.name))
        })?;

        // A copybook may omit the two-byte length prefix of a variable-length segment.
        let skip = |segment: &waybill_mainframe::Segment, copybook: &Copybook| {
            2 * usize::from(segment.is_variable && segment.max_bytes == Some(copybook.size() + 2))
        };
        let part = |segment: &waybill_mainframe::Segment| {
            let field = segment.key.clone()?;
            let describes = |description: &&Description| {
                description.object.as_ref().is_some_and(|Object { schema, name }| {
                    let is_here = names(entry)
                        .iter()
                        .flatten()
                        .any(|own| schema.as_ref().is_some_and(|s| s.eq_ignore_ascii_case(own)));
                    is_here && name.eq_ignore_ascii_case(&segment.name)
                })
            };
            let layout = all.iter().filter(describes).find_map(|description| {
                let copybook = description.copybook()?;
                let offset = field.offset.checked_sub(skip(segment, copybook))?;
                Some((copybook.clone(), offset, copybook.items_at(offset, field.length)?))
            });
            Some(KeyPart { field, layout })
        };
        let mut path = found.path(index);
        let last = path.pop().unwrap_or(&found.segments[index]);
        Ok(Some(Segment {
            database: found.name.clone(),
            ancestors: path.into_iter().filter_map(part).collect(),
            own: part(last),
            is_variable: last.is_variable,
            skip: own.copybook().map_or(0, |copybook| skip(last, copybook)),
        }))
    }
}
