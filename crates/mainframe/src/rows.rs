//! Records as the rows of a table: groups become composites, and `OCCURS` arrays.

use waybill_core::{Column, Decimal, RowRef, Type, Value, Values};

use crate::layout::{Alternative, Expected, Field, Guard};
use crate::{BlankNumbers, InvalidData, Layout, RawRecord, Scalar, Storage};

impl Layout {
    /// One column for each top-level field of the record type with this index.
    pub fn columns(&self, record_type: usize) -> Vec<Column> {
        let column = |field: &Field| Column {
            nullable: !field.guards.is_empty(),
            ..Column::new(&field.name, self.type_of(field))
        };
        self.types[record_type].fields.iter().map(column).collect()
    }

    fn type_of(&self, field: &Field) -> Type {
        let form = self.copybook.items[field.item].form;
        let ty = match form.number() {
            _ if form == Storage::Group => Type::Composite(
                field.members.iter().map(|it| (it.name.clone(), self.type_of(it))).collect(),
            ),
            _ if form.is_float() => Type::Float64,
            None => Type::Text,
            Some(_) if is_integer(form) => Type::Int64,
            Some(number) => {
                let precision = stored_digits(form).max(number.scale) - number.scale.min(0);
                let precision = Some(precision.min(Decimal::MAX_DIGITS.into()) as u32);
                Type::Decimal { precision, scale: Some(number.scale.max(0)) }
            }
        };
        if field.dimensions.is_empty() { ty } else { Type::Array(ty.into()) }
    }

    /// The index of the record's type.
    #[inline]
    pub fn type_index(&self, record: &RawRecord<'_>) -> Result<usize, InvalidData> {
        let Some(Guard { choice, .. }) = self.types[0].guard.filter(|_| !self.is_lenient) else {
            return Ok(0);
        };
        let chosen = self.choose(record, choice, 0)?;
        Ok(self.types.iter().position(|it| it.item == chosen).unwrap_or_default())
    }

    /// The item of the alternative that the record's values choose.
    fn choose(
        &self,
        record: &RawRecord<'_>,
        choice: usize,
        shift: usize,
    ) -> Result<usize, InvalidData> {
        let shift_of =
            |field: usize| if self.copybook.items[field].dimensions.is_empty() { 0 } else { shift };
        let passes = |(field, values): &(usize, Vec<Expected>)| {
            let mut buffer = Vec::new();
            let found = record.read(*field, shift_of(*field), &mut buffer).ok();
            values.iter().any(|expected| match (expected, found) {
                (Expected::Bytes(bytes), _) => {
                    record.bytes_of(*field, shift_of(*field)).is_ok_and(|it| it == bytes)
                }
                (Expected::Text(text), Some(Scalar::Text(found))) => {
                    found.trim_end_matches([' ', '\0']) == text
                }
                (Expected::Number(number), Some(Scalar::Number(found))) => {
                    found.with_scale(0) == Some(*number)
                }
                _ => false,
            })
        };
        let alternatives = &self.choices[choice];
        let chosen = alternatives.iter().find(|Alternative { tests, .. }| tests.iter().all(passes));
        chosen.map(|alternative| alternative.item).ok_or_else(|| {
            let field =
                alternatives.iter().find_map(|it| it.tests.first()).map_or(0, |(field, _)| *field);
            let bytes = record.bytes_of(field, shift_of(field)).unwrap_or_default();
            let what = format!(
                "has a value that no entry of `redefines` lists: {}",
                literal(&bytes[..bytes.len().min(20)])
            );
            record.fault(field, shift_of(field), what)
        })
    }

    fn is_chosen(
        &self,
        record: &RawRecord<'_>,
        field: &Field,
        shift: usize,
    ) -> Result<bool, InvalidData> {
        for guard in field.guards.iter().filter(|_| !self.is_lenient) {
            if self.choose(record, guard.choice, shift)? != guard.item {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The length that the record's own counts and type give it.
    pub fn length_of(&self, record: &RawRecord<'_>) -> Result<usize, InvalidData> {
        record.end_of(self.types[self.type_index(record)?].item)
    }

    /// The least length of a record with these counts and choices: the end of its last field.
    pub fn least_length(&self, record: &RawRecord<'_>) -> Result<usize, InvalidData> {
        let record_type = &self.types[self.type_index(record)?];
        let is_open = self.is_lenient && record_type.guard.is_some();
        let needed = if is_open { 1 } else { self.end_of(record, &record_type.fields)? };
        Ok(needed.max(1))
    }

    fn end_of(&self, record: &RawRecord<'_>, fields: &[Field]) -> Result<usize, InvalidData> {
        for field in fields.iter().rev().filter(|it| !self.is_lenient || it.guards.is_empty()) {
            if self.is_chosen(record, field, 0)? {
                return match field.dimensions.first() {
                    Some(&outer) => record.end_of(outer),
                    None if field.members.is_empty() => record.end_of(field.item),
                    None => self.end_of(record, &field.members),
                };
            }
        }
        Ok(0)
    }

    /// Appends a value for each of [`Layout::columns`], or nothing if the data is invalid. `buffer` is
    /// reused for text.
    pub fn push_row(
        &self,
        record: &RawRecord<'_>,
        record_type: usize,
        values: &mut Values,
        buffer: &mut Vec<u8>,
    ) -> Result<RowRef, InvalidData> {
        let pushed = RowWriter { layout: self, values, buffer }.push_fields(
            record,
            &self.types[record_type].fields,
            0,
        );
        let row = values.end_row();
        pushed.map(|()| row)
    }
}

fn literal(bytes: &[u8]) -> String {
    format!("X'{}'", String::from_iter(bytes.iter().map(|byte| format!("{byte:02X}"))))
}

/// The number of digits that the bytes can hold, which may be more than the picture declares.
fn stored_digits(form: Storage) -> i32 {
    let size = form.size() as i32;
    match form {
        Storage::Packed(_) => size * 2 - 1,
        Storage::Binary(_) => size * 5 / 2,
        _ => form.number().map_or(0, |number| number.digits as i32),
    }
}

/// Whether every value of this form is a whole number that fits an `i64`.
#[inline]
fn is_integer(form: Storage) -> bool {
    let fits = |signed| {
        stored_digits(form) <= 18
            || (signed && matches!(form, Storage::Binary(_)) && form.size() == 8)
    };
    form.number().is_some_and(|number| number.scale == 0 && fits(number.signed))
}

struct RowWriter<'a> {
    layout: &'a Layout,
    values: &'a mut Values,
    buffer: &'a mut Vec<u8>,
}

impl RowWriter<'_> {
    fn push_fields(
        &mut self,
        record: &RawRecord<'_>,
        fields: &[Field],
        shift: usize,
    ) -> Result<(), InvalidData> {
        for field in fields {
            if !field.guards.is_empty() && !self.layout.is_chosen(record, field, shift)? {
                self.values.push(Value::Null);
            } else if field.dimensions.is_empty()
                && record.copybook.items[field.item].form != Storage::Group
            {
                self.push_scalar(record, field.item, shift)?;
            } else {
                self.push_list(record, field, &field.dimensions, shift)?;
            }
        }
        Ok(())
    }

    /// Appends a group or a repeating item, as one list for each dimension and one for the group.
    fn push_list(
        &mut self,
        record: &RawRecord<'_>,
        field: &Field,
        dimensions: &[usize],
        shift: usize,
    ) -> Result<(), InvalidData> {
        let items = &record.copybook.items;
        if dimensions.is_empty() && items[field.item].form != Storage::Group {
            return self.push_scalar(record, field.item, shift);
        }
        let list = self.values.begin_list();
        let pushed = match *dimensions {
            [] => self.push_fields(record, &field.members, shift),
            [outer, ref inner @ ..] if items[outer].has_inner_count => {
                record.each_occurrence(outer, |record| self.push_list(record, field, inner, 0))
            }
            [outer, ref inner @ ..] => record.count(outer).and_then(|count| {
                (0..count).try_for_each(|index| {
                    self.push_list(record, field, inner, shift + index * record.stride(outer))
                })
            }),
        };
        self.values.end_list(list);
        pushed.or_else(|error| if self.layout.is_lenient { Ok(()) } else { Err(error) })
    }

    #[inline(always)]
    fn push_scalar(
        &mut self,
        record: &RawRecord<'_>,
        item: usize,
        shift: usize,
    ) -> Result<(), InvalidData> {
        let values = &mut *self.values;
        match record.read(item, shift, self.buffer) {
            Ok(Scalar::Null) => values.push(Value::Null),
            Ok(Scalar::Text(text)) => values.push(Value::Text(text)),
            Ok(Scalar::Float32(float)) => values.push(Value::Float32(float)),
            Ok(Scalar::Float64(float)) => values.push(Value::Float64(float)),
            Ok(Scalar::Number(number)) => {
                push_number(values, record.copybook.items[item].form, number)
            }
            Err(error) => return self.push_invalid(record, item, shift).ok_or(error),
        }
        Ok(())
    }

    /// Appends what stands for an invalid value, if anything does.
    #[cold]
    fn push_invalid(&mut self, record: &RawRecord<'_>, item: usize, shift: usize) -> Option<()> {
        let form = record.copybook.items[item].form;
        let is_blank = (form.number().is_some() || form.is_float()) && record.is_blank(item, shift);
        match (self.layout.blank_numbers, form.number()) {
            _ if self.layout.is_lenient => {
                let text = record.bytes_of(item, shift).ok().map(literal);
                self.values.push(text.as_deref().map_or(Value::Null, Value::Text));
            }
            (BlankNumbers::Null, _) if is_blank => self.values.push(Value::Null),
            (BlankNumbers::Zero, None) if is_blank => self.values.push(Value::Float64(0.0)),
            (BlankNumbers::Zero, Some(number)) if is_blank => {
                push_number(self.values, form, Decimal::new(0, number.scale)?)
            }
            _ => return None,
        }
        Some(())
    }
}

#[inline(always)]
fn push_number(values: &mut Values, form: Storage, number: Decimal) {
    if is_integer(form) {
        values.push(Value::Int(number.unscaled() as i64))
    } else {
        values.push_decimal(number)
    }
}
