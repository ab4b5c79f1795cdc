//! One record's way through the program.

use waybill_core::{Change, Error, MessageBuffer, Op, RowRef, Value, Values};

use super::binding::Binding;
use super::image::{Data, Image, RowImage, Subscripts};
use super::key_change::{Address, Mode};
use super::mapping::{Assigned, Paired, fit};
use super::{Outcome, State, Trouble};
use crate::Script;
use crate::description::Shape;
use crate::functions::Body;
use crate::program::{Block, Expression, FieldRef, Statement};
use crate::url::KafkaUrl;
use crate::value::{MAX_VALUE, Val};

/// Blocks run for one record, so that every script ends.
const MAX_STEPS: usize = 1_000_000;
/// What one record may assign and write, together.
const MAX_BYTES: usize = 256 << 20;

/// Everything here starts afresh with each record.
pub struct Run<'a> {
    pub script: &'a Script,
    pub state: &'a mut State,
    pub binding: &'a Binding,
    pub change: &'a Change,
    pub values: &'a Values,
    pub buffer: &'a mut MessageBuffer,
    /// Messages of the transaction so far.
    pub written: u64,
    pub(super) mode: Mode<'a>,
    /// Of the messages with keys, if `mode` asks for them.
    pub(super) addresses: Vec<Address>,
    pub before: Option<Image<'a>>,
    /// For a delete, the old row.
    pub current: Image<'a>,
    pub reads_before: bool,
    /// The occurrences that `NORM` is at: description, field and index.
    pub occurrences: Vec<(usize, usize, u32)>,
    pub routes: Vec<Route<'a>>,
    pub assigned: Assigned<'a>,
    /// What `AUTOMAP` has filled, by target and description.
    pub automapped: Vec<((usize, usize), Vec<Paired<'a>>)>,
    steps: usize,
    bytes: usize,
}

/// What the script has set for one target.
#[derive(Default)]
pub struct Route<'a> {
    pub target: usize,
    pub url: Option<KafkaUrl>,
    pub key: Option<Val<'a>>,
    pub headers: Vec<(std::borrow::Cow<'a, str>, Val<'a>)>,
}

impl<'a> Run<'a> {
    #[expect(clippy::too_many_arguments)]
    pub(super) fn new(
        script: &'a Script,
        state: &'a mut State,
        binding: &'a Binding,
        index: usize,
        change: &'a Change,
        values: &'a Values,
        buffer: &'a mut MessageBuffer,
        mode: Mode<'a>,
    ) -> Outcome<Self> {
        let (description, input) = (&*script.descriptions[index], state.input);
        let is_raw = change.table.holds_records && !matches!(description.form, Shape::Table(_));
        let image = |row: RowRef, is_key_only| {
            let row = values.row(row);
            let data = match row.get(0) {
                Value::Bytes(bytes) if is_raw => {
                    let offset = change
                        .location
                        .as_ref()
                        .filter(|_| script.program.source.is_record_file)
                        .map(|location| location.offset);
                    Data::of_bytes(description, bytes.into(), input.encoding, offset)?
                }
                _ => {
                    let is_whole = input.is_json && !matches!(change.op, Op::Update | Op::Delete);
                    Data::Row(RowImage {
                        row,
                        binding,
                        is_json: input.is_json,
                        is_whole,
                        is_key_only,
                    })
                }
            };
            Outcome::Ok(Image { index, description, remedies: &script.program.remedies, data })
        };
        let row =
            change.after.or(change.before).ok_or_else(|| Error::bad_record("it has no image"))?;
        let before = match (change.op, change.before) {
            (Op::Update, Some(before)) => Some(image(before, false)?),
            (Op::Update, None) if !is_raw => Some(image(row, true)?),
            _ => None,
        };
        let (current, reads_before, steps, bytes) = (image(row, false)?, false, 0, 0);
        let (occurrences, routes, assigned, automapped) = Default::default();
        Ok(Self {
            script,
            state,
            binding,
            change,
            values,
            buffer,
            written: 0,
            mode,
            addresses: Vec::new(),
            before,
            current,
            reads_before,
            occurrences,
            routes,
            assigned,
            automapped,
            steps,
            bytes,
        })
    }

    pub fn block(&mut self, block: &'a Block) -> Outcome<()> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(Error::bad_record(format!(
                "the script passes the limit of {MAX_STEPS} loops and calls for a record"
            ))
            .into());
        }
        block.iter().try_for_each(|statement| {
            self.statement(&statement.value).map_err(|mut trouble| {
                if let Trouble::Other(error) = &mut trouble {
                    error.diagnostic.span.get_or_insert_with(|| statement.span.clone());
                }
                trouble
            })
        })
    }

    /// False in a run that is made beside the record's own, which would log each text again.
    pub fn may_log(&self) -> bool {
        matches!(self.mode, Mode::All | Mode::Traced)
    }

    pub fn spend(&mut self, bytes: usize) -> Outcome<()> {
        self.bytes += bytes + size_of::<(Subscripts, Val<'_>)>();
        if self.bytes > MAX_BYTES {
            return Err(Error::bad_record(
                "the script passes the limit of 256 MiB set and written for a record",
            )
            .into());
        }
        Ok(())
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
                self.spend(value.size() * targets.len())?;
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
            .fix("bring the script up to date with the table")
            .into()),
            Statement::Evaluate(call) => self.evaluate(call).map(drop),
            Statement::Choice { subject, branches, otherwise } => {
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

    pub fn known(&mut self, expression: &'a Expression) -> Outcome<Val<'a>> {
        Ok(self.evaluate(expression)?.known()?)
    }

    pub fn evaluate(&mut self, expression: &'a Expression) -> Outcome<Val<'a>> {
        Ok(match expression {
            Expression::Constant(constant) => constant.borrowed(),
            Expression::Variable(index) => self.state.variables[*index].clone(),
            Expression::Index(index) => (*index as i64).into(),
            Expression::Field(field) => self.read(field, field.is_before)?,
            Expression::Missing(_)
                if matches!(self.current.data, Data::Row(RowImage { is_whole: true, .. })) =>
            {
                Val::Null
            }
            Expression::Missing(name) => Val::Unknown(name.into()),
            Expression::Not(operand) => (!self.evaluate(operand)?.into_truth()?).into(),
            Expression::Either { decisive, operands } => {
                let is_decided = self.evaluate(&operands[0])?.into_truth()? == *decisive;
                if is_decided { *decisive } else { self.evaluate(&operands[1])?.into_truth()? }
                    .into()
            }
            Expression::Compare(outcomes, operands) => {
                let [left, right] = &**operands;
                let order = self.operand(left, right)?.compare(&self.operand(right, left)?)?;
                order.is_some_and(|order| outcomes[(order as i8 + 1) as usize]).into()
            }
            Expression::Call(function, arguments) => {
                let value = match function.body {
                    Body::InContext(body) => body(self, arguments),
                    Body::Pure(body) | Body::WithNulls(body) => {
                        let mut values = Vec::with_capacity(arguments.len());
                        for argument in arguments {
                            values.push(self.evaluate(argument)?);
                        }
                        let is_null = |value: &Val<'_>| {
                            matches!(value, Val::Null) && matches!(function.body, Body::Pure(_))
                        };
                        let unknown =
                            values.iter().position(|value| matches!(value, Val::Unknown(_)));
                        match unknown.or_else(|| values.iter().position(is_null)) {
                            Some(spreading) => Ok(values.swap_remove(spreading)),
                            None => {
                                body(&values).map_err(|error| error.context(function.name()).into())
                            }
                        }
                    }
                }?;
                if value.size() > MAX_VALUE {
                    return Err(Error::bad_record("a value passes the limit of 16 MiB")
                        .context(function.name())
                        .into());
                }
                value
            }
        })
    }

    /// Beside a hexadecimal literal, a record's field is its raw bytes.
    fn operand(&mut self, own: &'a Expression, other: &Expression) -> Outcome<Val<'a>> {
        let raw = matches!(other, Expression::Constant(Val::Bytes(_))).then(|| self.raw_bytes(own));
        raw.transpose()?.flatten().map_or_else(|| self.known(own), Ok)
    }

    /// None unless it is a field of a record's bytes.
    pub fn raw_bytes(&mut self, expression: &'a Expression) -> Outcome<Option<Val<'a>>> {
        let Expression::Field(field) = expression else { return Ok(None) };
        let Some((image, at)) = self.locate(field, field.is_before)? else { return Ok(None) };
        Ok(image.bytes(field.field, &at)?.map(|bytes| Val::Bytes(bytes.to_vec().into())))
    }

    /// The image that reads of this field use, and the occurrence.
    pub fn locate(
        &mut self,
        field: &'a FieldRef,
        is_before: bool,
    ) -> Outcome<Option<(Image<'a>, Subscripts)>> {
        if field.description != self.current.index {
            let (description, current) = (
                &self.script.descriptions[field.description],
                &self.current.description.alias.value,
            );
            let (alias, name) = (&description.alias.value, description.name_of(field.field));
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

    /// In an image, each must be within its count; in a target, within its most.
    fn subscripts(
        &mut self,
        field: &'a FieldRef,
        image: Option<&Image<'a>>,
    ) -> Outcome<Subscripts> {
        let description = &self.script.descriptions[field.description];
        let dimensions = &description.fields[field.field].dimensions;
        let dimensions = &dimensions[..dimensions.len() - field.open];
        let (mut at, implied) = (Subscripts::default(), dimensions.len() - field.subscripts.len());
        for (depth, &table) in dimensions.iter().enumerate() {
            let name = description.name_of(table);
            let index = match depth.checked_sub(implied) {
                Some(position) => self.known(&field.subscripts[position])?.int()?,
                None => {
                    let found = self.occurrences.iter().rfind(|&&(index, repeating, _)| {
                        (index, repeating) == (field.description, table)
                    });
                    let outside = || {
                        Error::bad_record(format!(
                            "`{name}` has no subscript, and NORM is not running through it"
                        ))
                    };
                    i64::from(found.ok_or_else(outside)?.2) + 1
                }
            };
            let most = description.fields[table].occurs.map_or(0, |occurs| occurs.most);
            let count =
                image.map(|image| image.count(table)).transpose()?.flatten().unwrap_or(most);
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

    pub fn route(&mut self, target: usize) -> &mut Route<'a> {
        let index =
            self.routes.iter().position(|route| route.target == target).unwrap_or_else(|| {
                self.routes.push(Route { target, ..Route::default() });
                self.routes.len() - 1
            });
        &mut self.routes[index]
    }
}
