//! Checking names and types, and turning the syntax tree into a program.

mod body;
mod calls;
mod datastores;
mod keys;
mod names;
mod options;
mod remedies;
mod variables;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use waybill_core::{Diagnostic, Span};

use crate::description::{Description, Kind};
use crate::program::{Block, Program, Source, Target, Variable};
use crate::syntax::{Name, Syntax};
use crate::url::Suffix;

/// The deepest nesting of blocks, operations and calls together, which bounds the stack of a run.
const MAX_NESTING: usize = 200;
/// The most datastores, procedures or variables that a script may have.
const MAX_NAMES: usize = 2000;

struct Checker<'a> {
    syntax: &'a Syntax,
    descriptions: &'a [Arc<Description>],
    diagnostics: &'a mut Vec<Diagnostic>,
    mode: CheckMode<'a>,
    source_alias: Option<&'a Name>,
    source: Source,
    targets: Vec<Target>,
    variables: Vec<Variable>,
    /// What `CDCOP` returns for an insert, an update and a delete.
    letters: [String; 3],
    /// Whether any call writes a message.
    writes: bool,
    /// The undeclared variables that have not been read, except in assignments to themselves.
    unread: BTreeMap<usize, Name>,
    /// The variable whose assignment is being checked.
    assigning: Option<usize>,
    /// The nesting and calls of the procedure being checked.
    usage: CallUsage,
    depth: usize,
    /// The targets that `SETURLKEY` or `SETURL` is called for.
    keyed: HashSet<usize>,
    /// The repeating fields that `NORM` iterates over, by description and field.
    norm_arrays: HashSet<(usize, usize)>,
    /// The repeating fields that a reference leaves without a subscript, each with the error to
    /// report unless `NORM` iterates over it.
    unsubscripted: Vec<((usize, usize), Diagnostic)>,
}

/// Why the script is being checked, which decides whether a missing column is an error.
#[derive(Clone, Copy)]
pub enum CheckMode<'a> {
    /// A column that a table lacks is a mistake in the script.
    Startup,
    /// A table's schema has changed, and may be older or newer than the script. A column that the
    /// table lacks then matters only to the records that need it. Holds the previous variables.
    SchemaChange(&'a [Variable]),
}

#[derive(Default)]
struct CallUsage {
    /// The deepest nesting in the procedure itself.
    height: usize,
    /// The procedures that it calls, each with the span of the call.
    calls: Vec<(usize, Span)>,
}

/// Checks a script and builds its program, which must not be run if an error was added to
/// `diagnostics`. `start` is where errors with no better position are reported.
pub fn program(
    syntax: &Syntax,
    descriptions: &[Arc<Description>],
    start: &Span,
    mode: CheckMode<'_>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Program {
    let url = Name { value: String::new(), span: start.clone() };
    let mut checker = Checker {
        syntax,
        descriptions,
        diagnostics,
        mode,
        source_alias: None,
        source: Source {
            url,
            descriptions: Vec::new(),
            takes_any_table: false,
            is_record_file: false,
            exception: None,
        },
        targets: Vec::new(),
        variables: Vec::new(),
        letters: Default::default(),
        writes: false,
        unread: BTreeMap::new(),
        assigning: None,
        usage: CallUsage::default(),
        depth: 0,
        keyed: HashSet::new(),
        norm_arrays: HashSet::new(),
        unsubscripted: Vec::new(),
    };
    let options = checker.options();
    checker.letters.clone_from(&options.letters);
    let mut remedies = HashMap::new();
    let mut bodies = Vec::new();
    if [syntax.datastores.len(), syntax.procedures.len(), syntax.variables.len()]
        .iter()
        .any(|&count| count > MAX_NAMES)
    {
        let message = format!(
            "the script passes the limit of {MAX_NAMES} datastores, procedures or variables"
        );
        checker.diagnostics.push(Diagnostic::error(message).at(start));
    } else {
        checker.datastores(start);
        checker.declare_variables();
        remedies = checker.remedies();
        bodies = checker.bodies();
    }
    let labels = checker.labels(&options);
    let Checker { source, targets, variables, .. } = checker;
    let main = bodies.pop().unwrap_or_default();
    Program { options, source, targets, variables, remedies, labels, procedures: bodies, main }
}

impl Checker<'_> {
    /// Reports the error, if there is one, and otherwise returns the value.
    fn report<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.diagnostics.push(diagnostic)).ok()
    }

    /// Reports a column that a table lacks, but only at startup. See `CheckMode`.
    fn report_absent_column(&mut self, diagnostic: Diagnostic) {
        if matches!(self.mode, CheckMode::Startup) {
            self.diagnostics.push(diagnostic);
        }
    }

    fn report_duplicates<'n>(&mut self, what: &str, names: impl Iterator<Item = &'n Name>) {
        let mut seen = HashSet::new();
        for name in names.filter(|name| !seen.insert(name.value.to_ascii_uppercase())) {
            self.diagnostics.push(
                name.error(format!("there is already {what} named `{}`", name.value))
                    .fix("rename one"),
            );
        }
    }

    fn kind(&self, description: usize, field: usize) -> Kind {
        self.descriptions[description].fields[field].kind
    }

    /// Checks the body of each procedure, and last the body of `PROCESS INTO`.
    fn bodies(&mut self) -> Vec<Block> {
        let Syntax { procedures, processes, .. } = self.syntax;
        self.report_duplicates("a procedure", procedures.iter().map(|procedure| &procedure.name));
        for process in processes.iter().skip(1) {
            self.diagnostics.push(
                Diagnostic::error("a script has one `PROCESS INTO`")
                    .at(&process.span)
                    .fix("merge them into one"),
            );
        }
        for name in processes.iter().flat_map(|process| &process.targets) {
            self.target(name);
        }

        let (mut bodies, mut usages) = (Vec::new(), Vec::new());
        let parts = procedures
            .iter()
            .map(|procedure| (&procedure.body, &procedure.source))
            .chain(processes.iter().map(|process| (&process.body, &process.source)));
        for (body, source) in parts {
            if let Some(name) = source {
                self.check_source_alias(name);
            }
            bodies.push(self.block(body));
            usages.push(std::mem::take(&mut self.usage));
        }
        let mut heights = vec![None; usages.len()];
        for caller in 0..usages.len() {
            if let Err(diagnostic) = height(caller, &usages, &mut heights, &mut Vec::new()) {
                self.diagnostics.push(diagnostic);
                break;
            }
        }

        self.report_unread_variables();
        if let Some(process) = processes.first()
            && !self.writes
            && !self.diagnostics.iter().any(Diagnostic::is_error)
        {
            self.diagnostics.push(
                Diagnostic::warning("the script writes nothing")
                    .at(&process.span)
                    .fix("call REPLICATE or APPLY"),
            );
        }
        let lacking = std::mem::take(&mut self.unsubscripted)
            .into_iter()
            .filter(|(array, _)| !self.norm_arrays.contains(array));
        self.diagnostics.extend(lacking.map(|(_, diagnostic)| diagnostic));
        for (index, Target { url, .. }) in self.targets.iter().enumerate() {
            if url.value.suffix == Suffix::SetKey
                && !self.keyed.contains(&index)
                && self.source.exception != Some(index)
            {
                let warning = url.warning("this URL ends in `/`, but no SETURLKEY gives it a key");
                self.diagnostics.push(
                    warning.fix("call SETURLKEY ahead of each write, or end the URL with /key"),
                );
            }
        }
        bodies
    }
}

/// How deeply a procedure nests, including the procedures that it calls. `callers` is the call
/// stack that led to it, and `known` caches the results.
fn height(
    procedure: usize,
    usages: &[CallUsage],
    known: &mut [Option<usize>],
    callers: &mut Vec<usize>,
) -> Result<usize, Diagnostic> {
    if let Some(height) = known[procedure] {
        return Ok(height);
    }
    callers.push(procedure);
    let mut total = usages[procedure].height;
    for (callee, span) in &usages[procedure].calls {
        if callers.contains(callee) {
            return Err(Diagnostic::error("this call makes a procedure call itself")
                .at(span)
                .fix("repeat with FOR or NORM"));
        } else if callers.len() <= MAX_NESTING {
            total = total.max(usages[procedure].height + height(*callee, usages, known, callers)?);
        }
        if callers.len().max(total) > MAX_NESTING {
            return Err(too_deep(span));
        }
    }
    callers.pop();
    Ok(*known[procedure].insert(total))
}

fn too_deep(span: &Span) -> Diagnostic {
    Diagnostic::error(format!(
        "blocks, operations and calls here pass the limit of {MAX_NESTING} levels"
    ))
    .at(span)
}
