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
            let (name, length) = (&declaration.name, declaration.length);
            let initial = declaration.initial.clone().map_or(String::new().into(), Val::from);
            if length.is_some_and(|length| initial.length() > length) {
                self.diagnostics
                    .push(name.error(format!("`{}` starts longer than its length", name.value)));
            }
            self.variables.push(Variable { name: name.value.clone(), length, initial });
        }
        for body in self
            .syntax
            .procedures
            .iter()
            .map(|it| &it.body)
            .chain(self.syntax.processes.iter().map(|it| &it.body))
        {
            self.declare_implicitly(body);
        }
    }

    /// An assignment to an unknown bare name declares it.
    fn declare_implicitly(&mut self, block: &syntax::Block) {
        for statement in block {
            let name = match statement {
                syntax::Statement::Assign(Reference { qualifiers, name, .. }, _)
                    if qualifiers.is_empty() =>
                {
                    Some(name)
                        .filter(|name| self.variable(name).is_none() && self.may_be_variable(name))
                }
                syntax::Statement::For { variable, body, .. } => {
                    self.declare(variable, false);
                    self.declare_implicitly(body);
                    None
                }
                syntax::Statement::Conditional { branches, otherwise, .. } => {
                    branches
                        .iter()
                        .map(|(_, block)| block)
                        .chain([otherwise])
                        .for_each(|block| self.declare_implicitly(block));
                    None
                }
                _ => None,
            };
            name.into_iter().for_each(|name| self.declare(name, true));
        }
    }

    /// A column that has been renamed must not pass for one.
    fn may_be_variable(&self, name: &Name) -> bool {
        let was_field = |earlier: &[Variable]| {
            earlier.iter().all(|it| !it.name.eq_ignore_ascii_case(&name.value))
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
        // It may yet turn out to be a table's column.
        if warns
            && !layouts()
                .any(|description| matches!(description.shape, Shape::Table(None) | Shape::Invalid))
        {
            let known = layouts()
                .flat_map(|description| description.names())
                .chain(self.variables.iter().map(|it| it.name.as_str()));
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

    /// Where a target follows a table, such a name was more likely a column, meant to be hidden.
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
