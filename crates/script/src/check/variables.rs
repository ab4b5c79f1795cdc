//! Variables: those that are declared, and those that an assignment implies.

use waybill_core::near_miss;

use super::{CheckMode, Checker, MAX_NAMES};
use crate::description::Shape;
use crate::program::Variable;
use crate::syntax::{self, Name, Reference};
use crate::value::Val;

impl Checker<'_> {
    pub(super) fn declare_variables(&mut self) {
        self.report_duplicates(
            "a variable",
            self.syntax.variables.iter().map(|declaration| &declaration.name),
        );
        for declaration in &self.syntax.variables {
            let name = &declaration.name;
            let length = declaration.length;
            let initial = declaration.initial.clone().map_or(String::new().into(), Val::from);
            if length.is_some_and(|length| initial.length() > length) {
                self.diagnostics.push(
                    name.error(format!("the initial value of `{}` is too long for it", name.value)),
                );
            }
            self.variables.push(Variable { name: name.value.clone(), length, initial });
        }
        for body in self
            .syntax
            .procedures
            .iter()
            .map(|procedure| &procedure.body)
            .chain(self.syntax.processes.iter().map(|process| &process.body))
        {
            self.declare_implicitly(body);
        }
    }

    /// An assignment to an unknown bare name declares it.
    fn declare_implicitly(&mut self, block: &syntax::Block) {
        for statement in block {
            match statement {
                syntax::Statement::Assign(Reference { qualifiers, name, .. }, _) => {
                    if qualifiers.is_empty()
                        && self.variable(name).is_none()
                        && self.may_be_variable(name)
                    {
                        self.declare(name, true);
                    }
                }
                syntax::Statement::For { variable, body, .. } => {
                    self.declare(variable, false);
                    self.declare_implicitly(body);
                }
                syntax::Statement::Conditional { branches, otherwise, .. } => {
                    for (_, block) in branches {
                        self.declare_implicitly(block);
                    }
                    self.declare_implicitly(otherwise);
                }
                syntax::Statement::Call(..) => {}
            }
        }
    }

    /// Whether an assignment to this name can declare a variable. After a schema change only the
    /// earlier variables can, so that a renamed column is not mistaken for one.
    fn may_be_variable(&self, name: &Name) -> bool {
        let was_field = |earlier: &[Variable]| {
            earlier.iter().all(|variable| !variable.name.eq_ignore_ascii_case(&name.value))
        };
        !self.is_target_field(name)
            && !matches!(self.mode, CheckMode::SchemaChange(earlier) if was_field(earlier))
    }

    fn declare(&mut self, name: &Name, warns: bool) {
        if self.variable(name).is_some() || self.variables.len() > MAX_NAMES {
            return;
        } else if self.variables.len() == MAX_NAMES {
            self.diagnostics
                .push(name.error(format!("the script passes the limit of {MAX_NAMES} variables")));
        }
        let layouts = || {
            self.targets
                .iter()
                .flat_map(|target| &target.layouts)
                .map(|layout| &self.descriptions[layout.description])
        };
        // While a target's columns are unknown, the name may still turn out to be one of them.
        if warns
            && !layouts()
                .any(|description| matches!(description.shape, Shape::Table(None) | Shape::Invalid))
        {
            let known = layouts()
                .flat_map(|description| description.names())
                .chain(self.variables.iter().map(|variable| variable.name.as_str()));
            let meant = near_miss(&name.value, known)
                .map(|meant| format!("did you mean `{meant}`? If not, "))
                .unwrap_or_default();
            let warning = name.warning(format!(
                "`{}` is not declared, so it is taken to be a variable",
                name.value
            ));
            self.diagnostics.push(warning.fix(format!("{meant}add DECLARE {};", name.value)));
            self.unread.insert(self.variables.len(), name.clone());
        }
        self.variables.push(Variable {
            name: name.value.clone(),
            length: None,
            initial: String::new().into(),
        });
    }

    /// Reports undeclared variables that are never read, if a target follows a table. Such a name
    /// was more likely a column that the script meant to mask.
    pub(super) fn report_unread_variables(&mut self) {
        let mut layouts = self.targets.iter().flat_map(|target| &target.layouts);
        if layouts
            .any(|layout| matches!(self.descriptions[layout.description].shape, Shape::Table(_)))
        {
            for name in std::mem::take(&mut self.unread).into_values() {
                let diagnostic = name.error(format!(
                    "`{}` is no column of a target, and as a variable it has no use",
                    name.value
                ));
                self.report_absent_column(
                    diagnostic.fix("if the column was renamed, use its new name"),
                );
            }
        }
    }
}
