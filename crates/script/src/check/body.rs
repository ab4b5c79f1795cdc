//! Checks statements and expressions.

use waybill_core::{Located, Span};

use super::names::{Found, Side};
use super::{Checker, MAX_NESTING, too_deep};
use crate::description::Kind;
use crate::functions::{self, Function, Type};
use crate::program::{Block, Expression, FieldRef, Statement};
use crate::syntax::{self, Literal, Operator, Reference, Term};
use crate::value::Val;

/// Stands in for an expression whose error has been reported.
pub const ERROR_PLACEHOLDER: (Expression, Type) = (Expression::Missing(String::new()), Type::Any);

impl Checker<'_> {
    /// Runs `check` one level deeper, or reports that the nesting limit is reached.
    fn nested<T>(&mut self, span: &Span, check: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth == MAX_NESTING {
            let is_reported =
                self.diagnostics.last().is_some_and(|last| last.message == too_deep(span).message);
            if !is_reported {
                self.diagnostics.push(too_deep(span));
            }
            return None;
        }
        self.depth += 1;
        self.usage.height = self.usage.height.max(self.depth);
        let checked = check(self);
        self.depth -= 1;
        Some(checked)
    }

    pub(super) fn block(&mut self, block: &syntax::Block) -> Block {
        let statement = |statement: &syntax::Statement| {
            let span = match statement {
                syntax::Statement::Assign(Reference { name, .. }, _)
                | syntax::Statement::Call(name, _)
                | syntax::Statement::For { variable: name, .. } => &name.span,
                syntax::Statement::Conditional { subject, branches, .. } => {
                    &subject.as_ref().or(branches.first().map(|(test, _)| test))?.span
                }
            };
            let value = self.nested(span, |checker| checker.statement(statement))??;
            Some(Located { value, span: span.clone() })
        };
        block.iter().filter_map(statement).collect()
    }

    fn statement(&mut self, statement: &syntax::Statement) -> Option<Statement> {
        Some(match statement {
            syntax::Statement::Assign(reference, value) => self.assignment(reference, value)?,
            syntax::Statement::Call(name, arguments) => {
                let (call, _) = self.call(name, arguments);
                if matches!(&call, Expression::Call(function, _) if function.is_pure()) {
                    self.diagnostics.push(
                        name.warning("this value is not used")
                            .fix("assign it to a variable or a field"),
                    );
                }
                Statement::Evaluate(call)
            }
            syntax::Statement::Conditional { subject, branches, otherwise } => {
                let checked = subject.as_ref().map(|subject| self.value(subject));
                let branch = |(test, block): &(_, _)| {
                    if let Some((subject, _)) = &checked {
                        self.warn_if_never_equal(subject, test);
                    }
                    let test = match checked.as_ref().map(|(_, ty)| *ty) {
                        None | Some(Type::Number) => self.number(test),
                        Some(_) => self.value(test).0,
                    };
                    (test, self.block(block))
                };
                let branches = branches.iter().map(branch).collect();
                Statement::Conditional {
                    subject: checked.map(|(subject, _)| subject),
                    branches,
                    otherwise: self.block(otherwise),
                }
            }
            syntax::Statement::For { variable, first, last, body } => {
                let first = self.number(first);
                let last = self.number(last);
                let body = self.block(body);
                Statement::For { variable: self.variable(variable)?, first, last, body }
            }
        })
    }

    fn assignment(
        &mut self,
        reference: &Reference,
        written: &syntax::Expression,
    ) -> Option<Statement> {
        let name = &reference.name;
        self.assigning = self.variable(name);
        let (value, ty) = self.value(written);
        self.assigning = None;
        if reference.is_before {
            self.diagnostics.push(name.error("`@BEFORE` is only for reading").fix("remove it"));
        }
        if let Some(variable) = self.bare_variable(reference) {
            return Some(Statement::SetVariable(variable, value));
        }
        let Found::Field { description, field, targets } = self.field(Side::Targets, reference)?
        else {
            return Some(Statement::SetMissing(name.value.clone()));
        };
        let kind = self.kind(description, field);
        if !self.descriptions[description].leaves(0).contains(&field) {
            let what = if kind == Kind::Group {
                "a group"
            } else {
                "in a `REDEFINES`, which messages do not carry"
            };
            self.diagnostics.push(
                name.error(format!("`{}` is {what}", name.value))
                    .fix("assign to the fields that messages carry"),
            );
        } else if (ty == Type::Bytes && kind.is_numeric())
            || is_unconvertible_constant(&value, kind)
        {
            self.diagnostics.push(written.error(format!(
                "`{}` holds {}, and cannot take this value",
                name.value,
                kind.noun()
            )));
        }
        Some(Statement::SetField {
            targets,
            field: self.field_ref(description, field, reference, 0),
            value,
        })
    }

    /// The variable that an unqualified reference names, if there is one.
    fn bare_variable(&mut self, reference: &Reference) -> Option<usize> {
        if !reference.qualifiers.is_empty() {
            return None;
        }
        let variable = self.variable(&reference.name)?;
        if !reference.subscripts.is_empty() || reference.is_before {
            self.diagnostics
                .push(reference.name.error("a variable has no subscripts, and no `@BEFORE` value"));
        }
        Some(variable)
    }

    /// Checks a field's subscripts. The innermost `open` dimensions take none.
    pub(super) fn field_ref(
        &mut self,
        description: usize,
        field: usize,
        reference: &Reference,
        open: usize,
    ) -> FieldRef {
        let described = &self.descriptions[description];
        let name = &reference.name;
        let dimensions = &described.fields[field].dimensions;
        let dimensions = &dimensions[..dimensions.len().saturating_sub(open)];
        let count = format!("`{}` takes {} subscript(s)", name.value, dimensions.len());
        let Some(outer) = dimensions.len().checked_sub(reference.subscripts.len()) else {
            self.diagnostics.push(name.error(count));
            return FieldRef { description, field, subscripts: Vec::new(), open, is_before: false };
        };
        for &array in &dimensions[..outer] {
            let fix = format!(
                "write {}[n], or run this under NORM for `{}`",
                name.value,
                described.name_of(array)
            );
            self.unsubscripted.push(((description, array), name.error(&count).fix(fix)));
        }
        let mut subscripts = Vec::new();
        for (written, &array) in reference.subscripts.iter().zip(&dimensions[outer..]) {
            let max = described.fields[array].occurs.map_or(0, |occurs| occurs.max as i64);
            let subscript = self.number(written);
            if let Expression::Constant(index) = &subscript
                && !index.int().is_ok_and(|index| (1..=max).contains(&index))
            {
                self.diagnostics
                    .push(written.error(format!("this subscript must be from 1 to {max}")));
            }
            subscripts.push(subscript);
        }
        FieldRef { description, field, subscripts, open, is_before: reference.is_before }
    }

    /// Checks an expression that must have a value.
    pub(super) fn value(&mut self, written: &syntax::Expression) -> (Expression, Type) {
        let checked = self
            .nested(&written.span, |checker| checker.term(written))
            .unwrap_or(ERROR_PLACEHOLDER);
        if checked.1 == Type::Nothing {
            self.diagnostics.push(
                written.error("this call gives no value").fix("make it a statement of its own"),
            );
            return ERROR_PLACEHOLDER;
        }
        checked
    }

    /// Checks an expression that must be a number. Text may hold a number, so unless it is a
    /// literal it is accepted here and tested when the script runs.
    pub(super) fn number(&mut self, written: &syntax::Expression) -> Expression {
        let checked = self.value(written);
        self.require_number(&checked, written);
        checked.0
    }

    fn require_number(&mut self, (value, ty): &(Expression, Type), written: &syntax::Expression) {
        if *ty == Type::Bytes
            || matches!(value, Expression::Constant(constant) if constant.decimal().is_err())
        {
            self.diagnostics.push(
                written
                    .error("expected a number here")
                    .fix("to join text, use STRING; to test it, compare it with text"),
            );
        }
    }

    /// Warns of comparing `CDCOP` or `RECNAME` with text that the function never returns. Such a
    /// test would drop records silently.
    fn warn_if_never_equal(&mut self, value: &Expression, written: &syntax::Expression) {
        let (Expression::Call(function, _), Term::Literal(Literal::Text(text))) =
            (value, &*written.value)
        else {
            return;
        };
        let possible: Vec<_> = match function.name() {
            "CDCOP" => self.letters.iter().collect(),
            "RECNAME" if !self.source.takes_any_table => self
                .source
                .descriptions
                .iter()
                .map(|&index| &self.descriptions[index].alias.value)
                .collect(),
            _ => return,
        };
        if possible.iter().all(|known| known.trim_end() != text.trim_end()) {
            let listed: Vec<_> =
                possible.iter().take(20).map(|known| format!("'{known}'")).collect();
            let warning = written.warning(format!("`{}` never gives this", function.name()));
            self.diagnostics
                .push(warning.fix(format!("compare it with one of: {}", listed.join(", "))));
        }
    }

    fn term(&mut self, written: &syntax::Expression) -> (Expression, Type) {
        let condition = match &*written.value {
            Term::Literal(literal) => {
                let constant = Val::from(literal.clone());
                let ty = Type::of(&constant);
                return (Expression::Constant(constant), ty);
            }
            Term::Reference(reference) => return self.read(reference),
            Term::Call(name, arguments) => return self.call(name, arguments),
            Term::Binary(Operator::Arithmetic(name), left, right) => {
                let operands = vec![self.number(left), self.number(right)];
                return functions::named(name).map_or(ERROR_PLACEHOLDER, |function| {
                    (Expression::Call(function, operands), Type::Number)
                });
            }
            Term::Not(operand) => Expression::Not(self.number(operand).into()),
            Term::Binary(Operator::Compare(outcomes), left, right) => {
                let operands = [self.value(left), self.value(right)];
                self.warn_if_never_equal(&operands[0].0, right);
                self.warn_if_never_equal(&operands[1].0, left);
                if operands.iter().any(|(_, ty)| *ty == Type::Number) {
                    for (checked, written) in operands.iter().zip([left, right]) {
                        self.require_number(checked, written);
                    }
                }
                Expression::Compare(*outcomes, operands.map(|(operand, _)| operand).into())
            }
            Term::Binary(operator, left, right) => Expression::Logical {
                decisive: *operator == Operator::Or,
                operands: [self.number(left), self.number(right)].into(),
            },
        };
        (condition, Type::Number)
    }

    fn read(&mut self, reference: &Reference) -> (Expression, Type) {
        if let Some(variable) = self.bare_variable(reference) {
            if self.assigning != Some(variable) {
                self.unread.remove(&variable);
            }
            return (Expression::Variable(variable), Type::Any);
        }
        let name = &reference.name;
        if reference.qualifiers.is_empty()
            && functions::named(&name.value).is_some_and(Function::may_be_bare)
        {
            return self.call(name, &[]);
        }
        let Some(Found::Field { description, field, .. }) = self.field(Side::Source, reference)
        else {
            return (Expression::Missing(reference.name.value.clone()), Type::Any);
        };
        let ty = match self.kind(description, field) {
            Kind::Bytes => Type::Bytes,
            kind if kind.is_numeric() => Type::Number,
            _ => Type::Any,
        };
        (Expression::Field(self.field_ref(description, field, reference, 0)), ty)
    }
}

/// Whether `value` is a constant that a field of this kind cannot hold.
fn is_unconvertible_constant(value: &Expression, kind: Kind) -> bool {
    matches!(value, Expression::Constant(constant) if constant.borrowed().into_kind(kind).is_none())
}
