//! Checks calls of built-in functions against their parameters.

use super::Checker;
use super::body::ERROR_PLACEHOLDER;
use super::names::{Found, Side, same_name};
use crate::description::Shape;
use crate::functions::{self, Parameter, Type};
use crate::program::Expression;
use crate::syntax::{self, Literal, Name, Term};
use crate::url::Suffix;

impl Checker<'_> {
    pub(super) fn call(
        &mut self,
        name: &Name,
        arguments: &[syntax::Expression],
    ) -> (Expression, Type) {
        let Some(function) = functions::named(&name.value) else {
            let diagnostic = name.error(format!("there is no function named `{}`", name.value));
            let is_procedure =
                self.syntax.procedures.iter().any(|procedure| same_name(&procedure.name, name));
            self.diagnostics.push(if is_procedure {
                diagnostic.fix(format!("write CALLPROC({})", name.value))
            } else {
                diagnostic.suggest(&name.value, functions::all().map(|function| function.name()))
            });
            return ERROR_PLACEHOLDER;
        };
        self.writes |= matches!(function.name(), "REPLICATE" | "APPLY");
        let parameters = function.parameters;
        let max = if matches!(parameters, [.., Parameter::Values]) {
            usize::MAX
        } else {
            parameters.len()
        };
        if !(function.required()..=max).contains(&arguments.len()) {
            let message =
                format!("`{}` cannot take {} argument(s)", function.name(), arguments.len());
            self.diagnostics.push(name.error(message).fix(format!("write {}", function.signature)));
            return ERROR_PLACEHOLDER;
        }

        let mut checked = Vec::new();
        let mut are_all_valid = true;
        for (position, written) in arguments.iter().enumerate() {
            let target = if are_all_valid { checked.first().map(Expression::index) } else { None };
            let argument =
                self.argument(parameters[position.min(parameters.len() - 1)], written, target);
            match argument {
                Some(argument) => checked.push(argument),
                None => are_all_valid = false,
            }
        }
        (
            if are_all_valid { Expression::Call(function, checked) } else { ERROR_PLACEHOLDER.0 },
            function.returns,
        )
    }

    /// Checks one argument. `target` is the index that the call's first argument resolved to, if no
    /// earlier argument has an error.
    fn argument(
        &mut self,
        parameter: Parameter,
        written: &syntax::Expression,
        target: Option<usize>,
    ) -> Option<Expression> {
        Some(Expression::Index(match parameter {
            Parameter::Value | Parameter::Values => return Some(self.value(written).0),
            Parameter::Number => return Some(self.number(written)),
            Parameter::Checked(check) => {
                let (value, _) = self.value(written);
                if let Expression::Constant(constant) = &value {
                    self.report(
                        check(constant).map_err(|error| error.diagnostic.at(&written.span)),
                    );
                }
                return Some(value);
            }
            Parameter::Field => match self.value(written).0 {
                Expression::Field(field) => return Some(Expression::Field(field)),
                missing @ Expression::Missing(_) => return Some(missing),
                _ => self.report(Err(written.error("expected a field here")))?,
            },
            Parameter::Repeating => return self.repeating(written),
            Parameter::Word(words) => {
                let word = self.word(written, "a word")?;
                let found = words.iter().position(|known| known.eq_ignore_ascii_case(&word.value));
                self.report(found.ok_or_else(|| {
                    word.error(format!("`{}` is not one of the choices here", word.value))
                        .suggest(&word.value, words)
                }))?
            }
            Parameter::Source => {
                let name = self.word(written, "the source's alias")?;
                self.check_source_alias(&name);
                0
            }
            Parameter::Target => self.written_target(written)?,
            Parameter::UrlTarget => {
                let target = self.written_target(written)?;
                self.keyed.insert(target);
                target
            }
            Parameter::KeyTarget => {
                let target = self.written_target(written)?;
                self.check_takes_key(target, written);
                target
            }
            Parameter::TargetDescription => {
                let name = self.word(written, "a description's alias")?;
                let layouts = target.map(|target| &self.targets[target].layouts);
                let among = layouts.map_or((0..self.descriptions.len()).collect(), |all| {
                    Vec::from_iter(all.iter().map(|layout| layout.description))
                });
                let found = self.description(&name, &among, "this target")?;
                among.iter().position(|&index| index == found)?
            }
            Parameter::SourceCopybook => {
                let name = self.word(written, "a description's alias")?;
                let found =
                    self.description(&name, &self.source.descriptions.clone(), "the source")?;
                let is_layout =
                    matches!(self.descriptions[found].shape, Shape::Copybook(_) | Shape::Invalid);
                if !is_layout {
                    return self.report(Err(name.error("only a COBOL description can read bytes")));
                }
                found
            }
            Parameter::Procedure => {
                let name = self.word(written, "a procedure's name")?;
                let procedures = &self.syntax.procedures;
                let Some(found) =
                    procedures.iter().position(|procedure| same_name(&procedure.name, &name))
                else {
                    self.report_unknown(
                        &name,
                        "procedure",
                        procedures.iter().map(|procedure| &*procedure.name.value).collect(),
                    );
                    return None;
                };
                self.usage.calls.push((found, name.span));
                found
            }
        }))
    }

    /// An argument that is a bare name, or a name in single quotes.
    fn word(&mut self, written: &syntax::Expression, wanted: &str) -> Option<Name> {
        self.report(match &*written.value {
            Term::Literal(Literal::Text(text)) => Ok(written.with(text.clone())),
            Term::Reference(reference)
                if reference.qualifiers.is_empty()
                    && reference.subscripts.is_empty()
                    && !reference.is_before =>
            {
                Ok(reference.name.clone())
            }
            _ => Err(written.error(format!("expected {wanted} here"))),
        })
    }

    fn written_target(&mut self, written: &syntax::Expression) -> Option<usize> {
        let name = self.word(written, "a target's alias")?;
        let target = self.target(&name)?;
        if self.targets[target].is_binary {
            let message = "a binary datastore takes only records with invalid data";
            return self.report(Err(name.error(message)));
        }
        Some(target)
    }

    /// Checks that a target's URL allows `SETURLKEY`.
    fn check_takes_key(&mut self, index: usize, written: &syntax::Expression) {
        let target = &self.targets[index];
        let url = &target.url.value;
        let alias = &target.alias;
        let is_first = self.keyed.insert(index);
        if url.is_generic() {
            let diagnostic = written.error(format!(
                "SETURLKEY cannot be used on `{alias}`, whose URL is generic: it has `*` or no \
                 topic"
            ));
            self.diagnostics.push(
                diagnostic
                    .fix("give each topic a datastore of its own, with a URL that ends in `/`"),
            );
        } else if url.suffix != Suffix::SetKey {
            let diagnostic = written.error(format!(
                "SETURLKEY cannot be used on `{alias}`, whose URL does not end in `/`"
            ));
            self.diagnostics.push(diagnostic.fix(format!("end the URL with `/{}/`", url.topic)));
        } else if is_first && !target.layouts.iter().any(|layout| layout.is_key_declared) {
            let warning = written.warning(format!(
                "`{alias}` has no `KEY IS`; waybill sends this key, but the vendor's engine \
                 would not"
            ));
            self.diagnostics.push(warning.fix("add `KEY IS` to the description or the target"));
        }
    }

    /// Checks the argument that names the array for `NORM`.
    fn repeating(&mut self, written: &syntax::Expression) -> Option<Expression> {
        let error = || written.error("expected a field with `OCCURS` here");
        let Term::Reference(reference) = &*written.value else { return self.report(Err(error())) };
        match self.field(Side::Source, reference)? {
            Found::Field { description, field, .. }
                if self.descriptions[description].fields[field].occurs.is_some() =>
            {
                self.norm_arrays.insert((description, field));
                Some(Expression::Field(self.field_ref(description, field, reference, 1)))
            }
            _ => self.report(Err(error())),
        }
    }
}
