//! The `DESCRIPTION` and `DATASTORE` commands.

use super::commands::COMMANDS;
use super::parser::{Parsed, Parser};
use super::scanner::Token;
use super::{DatastoreCommand, DescribedBy, DescriptionCommand, Name, Origin, Reference};

const DATASTORE_CLAUSES: [&str; 8] =
    ["OF", "FORMAT", "AS", "DESCRIBED", "KEY", "FOR", "ACCEPT", "EXCEPTION"];
const DESCRIPTION_CLAUSES: [&str; 6] = ["NAMESPACE", "KEY", "FOR", "TOPIC", "SUBJECT", "ALIAS"];

impl Parser<'_> {
    fn key(&mut self) -> Parsed<Option<Vec<Reference>>> {
        self.expect("IS")?;
        self.list(|parser| parser.name("a field").and_then(|name| parser.reference(name))).map(Some)
    }

    pub fn word(&mut self) -> Parsed<Name> {
        self.bare("a name", &[';', ','])
    }

    pub fn description(&mut self, group: Option<usize>) -> Parsed<()> {
        let kind = self.name("a kind of description")?;
        let origin = match self.token.clone() {
            Token::Inline(text) => Origin::Inline(self.take(text)),
            Token::Invalid(_) if self.span().bytes.len() > 3 => {
                return Err(self.unexpected("a path"));
            }
            _ => Origin::Named(self.bare("a path", &[';'])?),
        };
        self.expect("AS")?;
        let alias = self.name("an alias")?;
        let mut command = DescriptionCommand {
            kind,
            origin,
            alias,
            group,
            key: None,
            segment: None,
            topic: None,
            message_alias: None,
            avro: Default::default(),
        };
        let clauses = self.description_clauses(&mut command);
        self.syntax.descriptions.push(command);
        clauses.map(|()| self.end(&DESCRIPTION_CLAUSES))
    }

    fn description_clauses(&mut self, command: &mut DescriptionCommand) -> Parsed<()> {
        loop {
            if self.skip("KEY") {
                command.key = self.key()?;
            } else if self.skip("FOR") {
                self.expect("SEGMENT")?;
                let segment = self.word()?;
                self.expect("IN DATABASE")?;
                command.segment = Some((segment, self.word()?));
            } else if self.skip("TOPIC") {
                command.topic = Some(self.word()?);
            } else if self.skip("ALIAS") {
                command.message_alias = Some(self.word()?);
            } else if self.skip("SUBJECT") {
                command.avro.subject = Some(self.word()?.value);
            } else if self.skip("NAMESPACE") {
                command.avro.namespace = Some(self.word()?.value);
            } else {
                return Ok(());
            }
        }
    }

    pub fn datastore(&mut self) -> Parsed<()> {
        let mut command = DatastoreCommand {
            url: self.bare("a URL", &[';'])?,
            kind: None,
            format: Vec::new(),
            alias: None,
            described_by: None,
            key: None,
            exception: None,
            descriptions_before: self.syntax.descriptions.len(),
        };
        let clauses = self.datastore_clauses(&mut command);
        let lacking = [
            ("`OF`", command.kind.is_none()),
            ("`AS`", command.alias.is_none()),
            ("`DESCRIBED BY`", command.described_by.is_none()),
        ];
        let lacking: Vec<_> =
            lacking.iter().filter(|(_, lacks)| *lacks).map(|(clause, _)| *clause).collect();
        if clauses.is_ok() && !lacking.is_empty() && (self.is(";") || self.is_at_command()) {
            let diagnostic =
                command.url.error(format!("this datastore lacks {}", lacking.join(", ")));
            self.diagnostics.push(
                diagnostic.fix("write DATASTORE url OF JSON AS alias DESCRIBED BY descriptions;"),
            );
        }
        self.syntax.datastores.push(command);
        clauses.map(|()| self.end(&DATASTORE_CLAUSES))
    }

    fn datastore_clauses(&mut self, command: &mut DatastoreCommand) -> Parsed<()> {
        loop {
            if self.skip("OF") {
                command.kind = Some(self.name("a type, such as JSON")?);
            } else if self.skip("FORMAT") {
                while command.format.is_empty() || self.is("TOMBSTONE") {
                    command.format.push(self.name("a format")?);
                }
            } else if self.skip("AS") {
                command.alias = Some(self.name("an alias")?);
            } else if self.skip("DESCRIBED") {
                self.expect("BY")?;
                command.described_by = Some(self.described_by()?);
            } else if self.skip("KEY") {
                command.key = self.key()?;
            } else if self.skip("FOR") {
                if !(self.skip("INSERT") || self.skip("CHANGE")) {
                    return Err(self.unexpected("`INSERT` or `CHANGE`"));
                }
            } else if self.skip("ACCEPT") {
                self.expect("ALL")?;
            } else if self.skip("EXCEPTION") {
                command.exception = Some(self.name("a datastore")?);
            } else {
                return Ok(());
            }
        }
    }

    fn described_by(&mut self) -> Parsed<DescribedBy> {
        if self.skip("GROUP") {
            return self.name("a group").map(DescribedBy::Group);
        } else if self.skip("DUMMY") {
            return Ok(DescribedBy::Dummy);
        }
        let mut aliases = vec![self.name("a description")?];
        while self.skip(",")
            || (matches!(self.token, Token::Word(_))
                && !self.is_any(&DATASTORE_CLAUSES)
                && !self.is_any(&COMMANDS))
        {
            aliases.push(self.name("a description")?);
        }
        Ok(DescribedBy::Aliases(aliases))
    }
}
