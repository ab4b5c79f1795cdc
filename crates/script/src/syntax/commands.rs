//! The commands that a script is made of.

use waybill_core::{Decimal, Diagnostic, Located, near_miss};

use super::parser::{Parsed, Parser};
use super::scanner::Token;
use super::{Declaration, Literal, Mapping, Name, Procedure, Process, Remedy, Replicator};

/// The first word of each command.
pub const COMMANDS: [&str; 14] = [
    "JOBNAME",
    "REPORT",
    "COMMIT",
    "OPTIONS",
    "BEGIN",
    "END",
    "DESCRIPTION",
    "DATASTORE",
    "DECLARE",
    "INVALID",
    "CREATE",
    "PROCESS",
    "REPLICATE",
    "MAPPINGS",
];
const UNSUPPORTED: [&str; 7] =
    ["UNION", "CURSOR", "DATEFORMAT", "EXTTYPE", "INITIALIZE", "LABEL", "RETYPE"];

pub fn unsupported(what: &Located<impl Sized>, name: &str) -> Diagnostic {
    what.error(format!("{name} is not supported")).fix("remove it")
}

impl Parser<'_> {
    pub fn commands(&mut self) {
        let mut group = None;
        while self.token != Token::End {
            if self.skip(";") {
                continue;
            }
            if let Err(diagnostic) = self.command(&mut group) {
                self.diagnostics.push(diagnostic);
                self.skip_command();
            }
        }
        if let Some(index) = group {
            let name = &self.syntax.groups[index];
            self.diagnostics.push(name.error("this group is not closed").fix("add `END GROUP;`"));
        }
    }

    pub fn is_at_command(&self) -> bool {
        self.token == Token::End || (self.is_any(&COMMANDS) && self.starts_a_line())
    }

    /// Skips the rest of a command that has an error, and records the aliases that it defines.
    fn skip_command(&mut self) {
        let mut depth = 0usize;
        while self.token != Token::End && !(depth == 0 && (self.is(";") || self.is_at_command())) {
            depth = (depth + usize::from(self.is("{"))).saturating_sub(self.is("}").into());
            let is_alias_next = self.is("AS");
            self.advance();
            if is_alias_next && let Token::Word(alias) = &self.token {
                self.syntax.invalid_names.push(alias.clone());
            }
        }
    }

    /// Ends a command. One that lacks only its `;` is reported, but kept. `clauses` are the
    /// suggestions for an unknown word.
    pub fn end(&mut self, clauses: &[&str]) {
        if self.skip(";") {
            return;
        }
        let diagnostic = match &self.token {
            _ if self.is_at_command() || self.is_any(&COMMANDS) => {
                self.diagnostics.push(
                    Diagnostic::error("expected `;` after this")
                        .at(&self.previous)
                        .fix("end each command with `;`"),
                );
                return;
            }
            Token::Word(word) if self.is_any(&UNSUPPORTED) => {
                Diagnostic::error(format!("`{word}` is not supported")).fix("remove it")
            }
            Token::Word(word) if !clauses.is_empty() => {
                Diagnostic::error(format!("unknown clause `{word}`")).suggest(word, clauses)
            }
            _ => self.unexpected("`;`"),
        };
        self.diagnostics.push(diagnostic.at(&self.span()));
        self.skip_command();
    }

    fn command(&mut self, group: &mut Option<usize>) -> Parsed<()> {
        let keyword = self.name("a command").inspect_err(|_| self.advance())?;
        match keyword.value.to_ascii_uppercase().as_str() {
            "JOBNAME" => self.syntax.job_name = Some(self.bare("a name", &[';'])?),
            "REPORT" | "COMMIT" => {
                self.skip("EVERY");
                self.count()?;
            }
            "OPTIONS" => self.options()?,
            "BEGIN" => {
                self.expect("GROUP")?;
                let name = self.name("a name")?;
                if group.replace(self.syntax.groups.len()).is_some() {
                    self.diagnostics.push(
                        name.error("the group before this is not closed").fix("add `END GROUP;`"),
                    );
                }
                self.syntax.groups.push(name);
            }
            "END" => {
                self.expect("GROUP")?;
                group.take().ok_or_else(|| keyword.error("no group is open"))?;
            }
            "DESCRIPTION" => return self.description(*group),
            "DATASTORE" => return self.datastore(),
            "DECLARE" => self.declaration()?,
            "INVALID" => self.remedy()?,
            "CREATE" => return self.procedure(),
            "PROCESS" => self.process(&keyword)?,
            "REPLICATE" => self.replicator(&keyword)?,
            "MAPPINGS" => self.mappings(&keyword)?,
            word if UNSUPPORTED.contains(&word) => {
                return Err(unsupported(&keyword, &format!("`{word}`")));
            }
            word => {
                let diagnostic = keyword.error(format!("unknown command `{}`", keyword.value));
                return Err(match near_miss(word, COMMANDS) {
                    Some(_) => diagnostic.suggest(word, COMMANDS),
                    None => diagnostic.fix(format!(
                        "use one of: {}; or if this is the rest of a comment, start its line with \
                         `--`",
                        COMMANDS.join(", ")
                    )),
                });
            }
        }
        self.end(&[]);
        Ok(())
    }

    fn declaration(&mut self) -> Parsed<()> {
        let name = self.name("a variable")?;
        if self.is("CURSOR") {
            return Err(unsupported(&name, "a cursor"));
        }
        let length = self.count().ok().map(|length| length.value);
        let is_negative = self.skip("-");
        let initial = match self.token.clone() {
            Token::Literal(Literal::Number(number)) if is_negative => {
                Decimal::new(-number.unscaled(), number.scale().into())
                    .map(|number| self.take(Literal::Number(number)).value)
            }
            _ if is_negative => return Err(self.unexpected("a number")),
            Token::Literal(literal) => Some(self.take(literal).value),
            _ => None,
        };
        if length == Some(0) {
            self.diagnostics.push(
                name.error("a variable's length cannot be 0")
                    .fix(format!("to start at 0, write DECLARE {} 38 0;", name.value)),
            );
        }
        self.syntax.variables.push(Declaration { name, length, initial });
        Ok(())
    }

    fn remedy(&mut self) -> Parsed<()> {
        let field = self.name("a field").and_then(|name| self.reference(name))?;
        let word = self.name("a remedy")?;
        let remedy = match word.value.to_ascii_uppercase().as_str() {
            "SETNULL" => Remedy::Null,
            "SETSPACE" => Remedy::Space,
            "SETZERO" | "SETFZERO" => Remedy::Zero,
            "SET" => Remedy::Text(self.text()?.value),
            "EXCEPTION" => Remedy::Exception,
            name @ ("SETEXP" | "KEEP") => {
                return Err(unsupported(&word, &format!("`{name}`")));
            }
            other => {
                let known = ["SETNULL", "SETSPACE", "SETZERO", "SETFZERO", "SET", "EXCEPTION"];
                return Err(word
                    .error(format!("unknown remedy `{}`", word.value))
                    .suggest(other, known));
            }
        };
        self.syntax.remedies.push((field, word.with(remedy)));
        Ok(())
    }

    fn procedure(&mut self) -> Parsed<()> {
        if self.is("CURSOR") {
            return Err(unsupported(&self.take(()), "a cursor"));
        } else if !self.skip("PROCEDURE") {
            self.expect("PROC")?;
        }
        let name = self.name("a name")?;
        let body = if self.is("(") {
            Err(unsupported(&name, "a procedure with parameters"))
        } else {
            self.expect("AS SELECT").and_then(|()| self.block())
        };
        let body = body.inspect_err(|_| self.syntax.invalid_names.push(name.value.clone()))?;
        let source =
            if self.skip("FROM") { Some(self.name("the source datastore")?) } else { None };
        let lacks_end = !self.is(";") && (self.is_at_command() || self.is_any(&COMMANDS));
        if source.is_none() || lacks_end {
            let lacking = [("`FROM`", source.is_none()), ("`;`", lacks_end)]
                .into_iter()
                .filter(|&(_, lacks)| lacks);
            let lacking: Vec<_> = lacking.map(|(part, _)| part).collect();
            let warning =
                name.warning(format!("procedure `{}` lacks {}", name.value, lacking.join(" and ")));
            self.diagnostics.push(warning.fix("end it with `} FROM source;`"));
        }
        self.syntax.procedures.push(Procedure { name, body, source });
        if !lacks_end {
            self.end(&[]);
        }
        Ok(())
    }

    fn process(&mut self, keyword: &Name) -> Parsed<()> {
        let mut process = Process {
            span: keyword.span.clone(),
            targets: Vec::new(),
            body: Vec::new(),
            source: None,
        };
        let mut parse = || {
            self.expect("INTO")?;
            process.targets = self.list(|parser| parser.name("a target datastore"))?;
            self.expect("SELECT")?;
            process.body = if self.is("{") { self.block()? } else { self.statements() };
            self.expect("FROM")?;
            self.name("the source datastore").map(|source| process.source = Some(source))
        };
        let parsed = parse();
        self.syntax.processes.push(process);
        parsed
    }

    fn replicator(&mut self, keyword: &Name) -> Parsed<()> {
        if self.syntax.replicator.is_some() || self.is("(") {
            return Err(keyword
                .error("`REPLICATE` is not allowed here")
                .fix("call it within a procedure or PROCESS INTO"));
        }
        self.name("the source's type, such as DB2")?;
        let source = self.bare("a URL", &[';'])?;
        self.expect("TO")?;
        let kind = self.name("`JSON` or `AVRO`")?;
        let mut format = Vec::new();
        while self.is_any(&["CONFLUENT", "TOMBSTONE"]) {
            format.push(self.name("a format")?);
        }
        let target = self.bare("a URL", &[';'])?;
        self.syntax.replicator =
            Some(Replicator { source, kind, format, target, mappings: Vec::new() });
        if self.skip("WITH") {
            self.count()?;
            if !self.skip("WORKER") {
                self.expect("WORKERS")?;
            }
        }
        Ok(())
    }

    fn mappings(&mut self, keyword: &Name) -> Parsed<()> {
        if self.is("EXIT") {
            return Err(unsupported(keyword, "`MAPPINGS EXIT`, which runs a program,"));
        }
        let mappings = self.list(Self::mapping)?;
        let misplaced =
            || keyword.error("`MAPPINGS` belongs in a script that starts with `REPLICATE`");
        self.syntax.replicator.as_mut().ok_or_else(misplaced)?.mappings.extend(mappings);
        Ok(())
    }

    fn mapping(&mut self) -> Parsed<Mapping> {
        self.expect("SOURCE")?;
        let mut mapping = Mapping {
            table: self.word()?,
            topic: None,
            alias: None,
            root_key_length: None,
            avro: Default::default(),
        };
        loop {
            if self.skip("TOPIC") {
                mapping.topic = Some(self.word()?);
            } else if self.skip("ALIAS") {
                mapping.alias = Some(self.word()?);
            } else if self.skip("ROOTKEYLEN") {
                mapping.root_key_length = Some(self.count()?.value);
            } else if self.skip("SUBJECT") {
                mapping.avro.subject = Some(self.word()?.value);
            } else if self.skip("NAMESPACE") {
                mapping.avro.namespace = Some(self.word()?.value);
            } else {
                return Ok(mapping);
            }
        }
    }
}
