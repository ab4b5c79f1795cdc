//! The interpreter: runs statements and evaluates expressions for one record.

use waybill_core::{Error, Op};

use super::context::Run;
use super::image::{Image, ImageData, RowImage, Subscripts};
use super::mapping::fit;
use super::outcome::{Failure, Outcome};
use crate::functions::{Body, Function};
use crate::program::{Block, Expression, FieldRef, Statement};

use crate::value::{MAX_VALUE_BYTES, Val};

/// The most blocks that may run for one record, so that every script ends.
const MAX_STEPS: usize = 1_000_000;

impl<'a> Run<'a> {
    /// Runs a block. An error with no span gets that of the statement that failed.
    pub fn block(&mut self, block: &'a Block) -> Outcome<()> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(Error::bad_record(format!(
                "the script passes the limit of {MAX_STEPS} loops and calls for a record"
            ))
            .into());
        }
        block.iter().try_for_each(|statement| {
            self.statement(&statement.value).map_err(|mut failure| {
                if let Failure::Other(error) = &mut failure {
                    error.diagnostic.span.get_or_insert_with(|| statement.span.clone());
                }
                failure
            })
        })
    }

    fn statement(&mut self, statement: &'a Statement) -> Outcome<()> {
        match statement {
            Statement::SetVariable(variable, value) => {
                let value = self.evaluate(value)?;
                self.set_variable(*variable, value)
            }
            Statement::SetField { targets, field, value } => {
                let value = fit(
                    self.evaluate(value)?,
                    &self.script.descriptions[field.description],
                    field.field,
                )?;
                let at = self.subscripts(field, None)?;
                self.charge_bytes(value.size() * targets.len())?;
                self.assigned.extend(
                    targets.iter().map(|&target| {
                        ((target, field.description, field.field, at), value.clone())
                    }),
                );
                Ok(())
            }
            Statement::SetMissing(name) => Err(Error::bad_record(format!(
                "the script sets field `{name}`, which its table lacks"
            ))
            .fix("update the script to match the table")
            .into()),
            Statement::Evaluate(Expression::Call(
                Function { body: Body::InContext(body), .. },
                arguments,
            )) => body(self, arguments).map(drop),
            Statement::Evaluate(call) => self.evaluate(call).map(drop),
            Statement::Conditional { subject, branches, otherwise } => {
                let subject = subject.as_ref().map(|subject| self.known(subject)).transpose()?;
                for (test, block) in branches {
                    let is_chosen = match (&subject, self.known(test)?) {
                        (Some(subject), test) => {
                            subject.compare(&test)?.is_some_and(|order| order.is_eq())
                        }
                        (None, test) => test.into_truth()?,
                    };
                    if is_chosen {
                        return self.block(block);
                    }
                }
                self.block(otherwise)
            }
            Statement::For { variable, first, last, body } => {
                match [self.known(first)?, self.known(last)?] {
                    [Val::Null, _] | [_, Val::Null] => Ok(()),
                    [first, last] => (first.int()?..=last.int()?).try_for_each(|index| {
                        self.set_variable(*variable, index.into())?;
                        self.block(body)
                    }),
                }
            }
        }
    }

    fn set_variable(&mut self, index: usize, value: Val<'_>) -> Outcome<()> {
        let variable = &self.script.program.variables[index];
        if let Some(length) = variable.length.filter(|&length| value.length() > length) {
            let message = format!(
                "a value of length {} does not fit variable `{}`, of {length}",
                value.length(),
                variable.name
            );
            return Err(Error::bad_record(message)
                .fix("declare it longer, or with no length")
                .into());
        }
        self.state.variables[index] = value.into_owned();
        Ok(())
    }

    /// Evaluates an expression, and fails if it needs a field that the source did not send.
    #[inline]
    pub fn known(&mut self, expression: &'a Expression) -> Outcome<Val<'a>> {
        match self.evaluate(expression) {
            Ok(unknown @ Val::Unknown(_)) => Ok(unknown.known()?),
            result => result,
        }
    }

    /// Each arm gives its result as it is, since copying values was most of the interpreter's time.
    #[inline]
    pub fn evaluate(&mut self, expression: &'a Expression) -> Outcome<Val<'a>> {
        match expression {
            Expression::Constant(constant) => Ok(constant.borrowed()),
            Expression::Variable(index) => Ok(self.state.variables[*index].clone()),
            Expression::Index(index) => Ok((*index as i64).into()),
            Expression::Field(field) => self.read(field, field.is_before),
            Expression::Missing(name) => Ok(match self.current.data {
                ImageData::Row(RowImage { absent_is_null: true, .. }) => Val::Null,
                _ => Val::Unknown(name.into()),
            }),
            Expression::Not(operand) => Ok((!self.is_true(operand)?).into()),
            Expression::Logical { decisive, operands } => {
                let is_decided = self.is_true(&operands[0])? == *decisive;
                Ok(if is_decided { *decisive } else { self.is_true(&operands[1])? }.into())
            }
            Expression::Compare(outcomes, operands) => self.compare(outcomes, operands),
            Expression::Call(function, arguments) => self.call(function, arguments),
        }
    }

    fn is_true(&mut self, expression: &'a Expression) -> Outcome<bool> {
        Ok(self.evaluate(expression)?.into_truth()?)
    }

    /// `outcomes` has the result for less, equal and greater.
    fn compare(
        &mut self,
        outcomes: &[bool; 3],
        [left, right]: &'a [Expression; 2],
    ) -> Outcome<Val<'a>> {
        let order = self.operand(left, right)?.compare(&self.operand(right, left)?)?;
        Ok(order.is_some_and(|order| outcomes[(order as i8 + 1) as usize]).into())
    }

    fn call(&mut self, function: &Function, arguments: &'a [Expression]) -> Outcome<Val<'a>> {
        let result = match function.body {
            Body::InContext(body) => body(self, arguments),
            Body::Pure(body) | Body::WithNulls(body) => {
                let mut values = Vec::with_capacity(arguments.len());
                for argument in arguments {
                    // Constants skip `evaluate`, whose result is slow to copy.
                    match argument {
                        Expression::Constant(constant) => values.push(constant.borrowed()),
                        _ => values.push(self.evaluate(argument)?),
                    }
                }
                let is_null = |value: &Val<'_>| {
                    matches!(value, Val::Null) && matches!(function.body, Body::Pure(_))
                };
                let unknown = values.iter().position(|value| matches!(value, Val::Unknown(_)));
                match unknown.or_else(|| values.iter().position(is_null)) {
                    Some(spreading) => Ok(values.swap_remove(spreading)),
                    None => body(&values).map_err(|error| error.context(function.name()).into()),
                }
            }
        };
        if result.as_ref().is_ok_and(|value| value.size() > MAX_VALUE_BYTES) {
            let error = Error::bad_record("a value passes the limit of 16 MiB");
            return Err(error.context(function.name()).into());
        }
        result
    }

    /// Evaluates one side of a comparison. A raw record's field is compared with a hexadecimal
    /// literal as its raw bytes.
    fn operand(&mut self, own: &'a Expression, other: &Expression) -> Outcome<Val<'a>> {
        if matches!(other, Expression::Constant(Val::Bytes(_)))
            && let Some(raw) = self.raw_bytes(own)?
        {
            return Ok(raw);
        }
        self.known(own)
    }

    /// The undecoded bytes of a raw record's field, and `None` for any other expression.
    pub fn raw_bytes(&mut self, expression: &'a Expression) -> Outcome<Option<Val<'a>>> {
        let Expression::Field(field) = expression else { return Ok(None) };
        let Some((image, at)) = self.locate(field, field.is_before)? else { return Ok(None) };
        Ok(image.bytes(field.field, &at)?.map(|bytes| Val::Bytes(bytes.to_vec().into())))
    }

    /// The image that a read of this field uses, and the field's subscripts. `None` if the read is
    /// of an old row that the source did not send.
    pub fn locate(
        &mut self,
        field: &'a FieldRef,
        is_before: bool,
    ) -> Outcome<Option<(Image<'a>, Subscripts)>> {
        if field.description != self.current.index {
            let description = &self.script.descriptions[field.description];
            let current = &self.current.description.alias.value;
            let alias = &description.alias.value;
            let name = description.name_of(field.field);
            let error = Error::bad_record(format!(
                "the script reads `{alias}.{name}`, but the record is one of `{current}`"
            ));
            return Err(error.fix("choose by record with CASE RECNAME(source)").into());
        }
        let image = match (is_before || self.reads_before, self.change.op) {
            (true, Op::Update) => self.before.clone(),
            _ => Some(self.current.clone()),
        };
        image.map(|image| self.subscripts(field, Some(&image)).map(|at| (image, at))).transpose()
    }

    pub fn read(&mut self, field: &'a FieldRef, is_before: bool) -> Outcome<Val<'a>> {
        let is_plain = field.description == self.current.index
            && self.current.description.fields[field.field].dimensions.is_empty();
        if is_plain && !is_before && !self.reads_before {
            return self.current.read(field.field, &Subscripts::default());
        }
        match self.locate(field, is_before)? {
            Some((image, at)) => image.read(field.field, &at),
            None => Ok(Val::Unknown(self.current.description.name_of(field.field).into())),
        }
    }

    /// Evaluates a field's subscripts. Each must be within the array's count in `image`, or, with
    /// no image, within the maximum of its `OCCURS`.
    fn subscripts(
        &mut self,
        field: &'a FieldRef,
        image: Option<&Image<'a>>,
    ) -> Outcome<Subscripts> {
        let description = &self.script.descriptions[field.description];
        let dimensions = &description.fields[field.field].dimensions;
        let dimensions = &dimensions[..dimensions.len() - field.open];
        let mut at = Subscripts::default();
        let implied = dimensions.len() - field.subscripts.len();
        for (depth, &array) in dimensions.iter().enumerate() {
            let name = description.name_of(array);
            let index = match depth.checked_sub(implied) {
                Some(position) => self.known(&field.subscripts[position])?.int()?,
                None => {
                    let found = self.occurrences.iter().rfind(|&&(index, repeating, _)| {
                        (index, repeating) == (field.description, array)
                    });
                    let outside = || {
                        Error::bad_record(format!(
                            "`{name}` has no subscript, and NORM is not iterating over it"
                        ))
                    };
                    i64::from(found.ok_or_else(outside)?.2) + 1
                }
            };
            let max = description.fields[array].occurs.map_or(0, |occurs| occurs.max);
            let count = image.map(|image| image.count(array)).transpose()?.flatten().unwrap_or(max);
            if !(1..=count as i64).contains(&index) {
                return Err(Error::bad_record(format!(
                    "subscript {index} is outside `{name}`, which occurs {count} times"
                ))
                .into());
            }
            at[depth] = index as u32 - 1;
        }
        Ok(at)
    }
}
