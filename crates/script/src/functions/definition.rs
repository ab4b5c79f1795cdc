//! What defines a built-in function: its signature, parameters, result type and body.

use waybill_core::Result;

use crate::program::Expression;
use crate::run::{Outcome, Run};
use crate::value::Val;

pub struct Function {
    /// Brackets enclose the arguments that may be left out.
    pub signature: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "for the reference page"))]
    pub about: &'static str,
    /// An expression and its value; or statements, and a part of the message that they write.
    #[cfg_attr(not(test), expect(dead_code, reason = "for the reference page"))]
    pub example: (&'static str, &'static str),
    pub parameters: &'static [Parameter],
    pub returns: Type,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    /// Not called if an argument is null: the result is null too.
    Pure(fn(&[Val<'_>]) -> Result<Val<'static>>),
    WithNulls(fn(&[Val<'_>]) -> Result<Val<'static>>),
    InContext(for<'a> fn(&mut Run<'a>, &'a [Expression]) -> Outcome<Val<'a>>),
}

#[derive(Clone, Copy)]
pub enum Parameter {
    Value,
    /// Any number of them.
    Values,
    Number,
    /// A value, which is put to this test at once if it is a literal.
    Checked(fn(&Val<'_>) -> Result<()>),
    Word(&'static [&'static str]),
    Field,
    /// A field with `OCCURS`.
    Repeating,
    Source,
    SourceCopybook,
    Target,
    /// One whose URL takes a key from the script.
    KeyTarget,
    UrlTarget,
    /// Of the target that is the first argument.
    TargetDescription,
    Procedure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Nothing,
    Number,
    Bytes,
    /// Text, which may hold a number; or not known until the script runs.
    Any,
}

impl Type {
    pub fn of(value: &Val<'_>) -> Self {
        match value {
            Val::Number(..) | Val::Float(_) => Self::Number,
            Val::Bytes(_) => Self::Bytes,
            _ => Self::Any,
        }
    }
}

impl Function {
    pub fn name(&self) -> &'static str {
        self.signature.split_once('(').map_or(self.signature, |(name, _)| name)
    }

    pub fn required(&self) -> usize {
        let arguments = self.signature[self.name().len()..].split('[').next().unwrap_or_default();
        arguments.split(',').filter(|argument| argument.contains(char::is_alphabetic)).count()
    }

    /// It may be written with no brackets.
    pub fn may_be_bare(&self) -> bool {
        self.required() == 0 && matches!(self.parameters, [Parameter::Source])
    }

    pub fn is_pure(&self) -> bool {
        !matches!(self.body, Body::InContext(_))
    }
}
