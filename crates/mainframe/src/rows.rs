//! Records as the rows of a table: groups become composites, and `OCCURS` arrays.

use waybill_core::{Column, Decimal, RowRef, Type, Value, Values};

use crate::{Copybook, InvalidData, Member, RawRecord, Scalar, Storage};

impl Copybook {
    /// One column for each top-level member of the record.
    pub fn columns(&self) -> Vec<Column> {
        let column = |(name, ty)| Column { nullable: false, ..Column::new(name, ty) };
        self.members_of(0).map(column).collect()
    }

    fn members_of(&self, group: usize) -> impl Iterator<Item = (String, Type)> {
        self.items[group].members.iter().map(move |Member { name, item }| {
            let ty = self.type_of(*item);
            let repeats = !self.dimensions_within(group, *item).is_empty();
            (name.clone(), if repeats { Type::Array(ty.into()) } else { ty })
        })
    }

    /// The `OCCURS` dimensions that `member` adds to those of `group`. There is more than one only
    /// under a `FILLER` that repeats.
    fn dimensions_within(&self, group: usize, member: usize) -> &[usize] {
        &self.items[member].dimensions[self.items[group].dimensions.len()..]
    }

    fn type_of(&self, item: usize) -> Type {
        let form = self.items[item].form;
        match (form, form.number()) {
            (Storage::Group, _) => Type::Composite(self.members_of(item).collect()),
            (Storage::Float(_), _) => Type::Float64,
            (_, None) => Type::Text,
            (_, Some(_)) if is_integer(form) => Type::Int64,
            (_, Some(number)) => {
                let precision = stored_digits(form).max(number.scale) - number.scale.min(0);
                let precision = Some(precision.min(Decimal::MAX_DIGITS.into()) as u32);
                Type::Decimal { precision, scale: Some(number.scale.max(0)) }
            }
        }
    }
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

impl RawRecord<'_> {
    /// Appends a value for each of [`Copybook::columns`], or nothing if the data is invalid.
    /// `buffer` is reused for text.
    pub fn push_row(
        &self,
        values: &mut Values,
        buffer: &mut Vec<u8>,
    ) -> Result<RowRef, InvalidData> {
        let pushed = self.push_members(0, 0, values, buffer);
        let row = values.end_row();
        pushed.map(|()| row)
    }

    fn push_members(
        &self,
        group: usize,
        shift: usize,
        values: &mut Values,
        buffer: &mut Vec<u8>,
    ) -> Result<(), InvalidData> {
        for member in &self.copybook.items[group].members {
            match (
                self.copybook.items[member.item].form,
                self.copybook.dimensions_within(group, member.item),
            ) {
                (Storage::Group, dimensions) | (_, dimensions @ [_, ..]) => {
                    self.push_list(member.item, dimensions, shift, values, buffer)?
                }
                _ => self.push_scalar(member.item, shift, values, buffer)?,
            }
        }
        Ok(())
    }

    /// Appends a group or a repeating item, as one list for each dimension and one for the group.
    fn push_list(
        &self,
        item: usize,
        dimensions: &[usize],
        shift: usize,
        values: &mut Values,
        buffer: &mut Vec<u8>,
    ) -> Result<(), InvalidData> {
        if dimensions.is_empty() && self.copybook.items[item].form != Storage::Group {
            return self.push_scalar(item, shift, values, buffer);
        }
        let list = values.begin_list();
        let pushed = match dimensions {
            [] => self.push_members(item, shift, values, buffer),
            [outer, inner @ ..] => self.count(*outer).and_then(|count| {
                (0..count).try_for_each(|index| {
                    self.push_list(item, inner, shift + index * self.stride(*outer), values, buffer)
                })
            }),
        };
        values.end_list(list);
        pushed
    }

    #[inline(always)]
    fn push_scalar(
        &self,
        item: usize,
        shift: usize,
        values: &mut Values,
        buffer: &mut Vec<u8>,
    ) -> Result<(), InvalidData> {
        match self.read(item, shift, buffer)? {
            Scalar::Null => values.push(Value::Null),
            Scalar::Text(text) => values.push(Value::Text(text)),
            Scalar::Float32(float) => values.push(Value::Float32(float)),
            Scalar::Float64(float) => values.push(Value::Float64(float)),
            Scalar::Number(number) if is_integer(self.copybook.items[item].form) => {
                values.push(Value::Int(number.unscaled() as i64))
            }
            Scalar::Number(number) => values.push_decimal(number),
        }
        Ok(())
    }
}
