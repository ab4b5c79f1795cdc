//! Where each field of a target record gets its value: an assignment, or a source image.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use std::sync::Arc;

use waybill_core::Error;

use super::image::{Image, Subscripts};
use super::outcome::Outcome;
use crate::description::{Description, Kind, names_match};
use crate::value::Val;

/// For each field of a target's description, the source field that supplies it.
pub type Pairing = Vec<Option<usize>>;

/// An image, and how it pairs with the target.
#[derive(Clone)]
pub struct PairedImage<'a> {
    pub image: Image<'a>,
    pub(super) pairing: Arc<Pairing>,
    /// The occurrences that `NORM` had reached, for a source field with more dimensions than the
    /// target's.
    pub(super) occurrences: Vec<(usize, usize, u32)>,
}

/// The values assigned to target fields, by target, description, field and occurrence.
pub type Assigned<'a> = BTreeMap<(usize, usize, usize, Subscripts), Val<'a>>;

/// Pairs fields by name; or, with `by_position`, by position if no name matches. `None` if pairing
/// by position would join fields with different numbers of dimensions.
pub(super) fn pair(
    source: &Description,
    target: &Description,
    by_position: bool,
) -> Option<Pairing> {
    let (from, to) = (source.leaves(0), target.leaves(0));
    let depth =
        |description: &Description, field: usize| description.fields[field].dimensions.len();
    let match_by_name = |field: usize| {
        let is_candidate = |&other: &usize| {
            source.fields[other].kind != Kind::Group
                && source.fields[other]
                    .name
                    .as_ref()
                    .is_some_and(|name| names_match(name, target.name_of(field)))
                && depth(source, other) >= depth(target, field)
        };
        let rank = |&other: &usize| {
            let groups = source.groups_around(other).zip(target.groups_around(field));
            let shared = groups.take_while(|(a, b)| names_match(a, b)).count();
            (depth(source, other), Reverse(shared), source.name_of(other) != target.name_of(field))
        };
        (0..source.fields.len()).filter(is_candidate).min_by_key(rank)
    };
    let mut pairs: Vec<_> =
        to.iter().filter_map(|&field| Some((match_by_name(field)?, field))).collect();
    if pairs.is_empty() && by_position {
        pairs.extend(from.into_iter().zip(to));
        if pairs.iter().any(|&(other, field)| depth(source, other) != depth(target, field)) {
            return None;
        }
    }
    let mut pairing = vec![None; target.fields.len()];
    for (other, field) in pairs {
        let dimensions = source.fields[other]
            .dimensions
            .iter()
            .rev()
            .zip(target.fields[field].dimensions.iter().rev());
        for (&other, &field) in dimensions {
            pairing[field].get_or_insert(other);
        }
        pairing[field] = Some(other);
    }
    Some(pairing)
}

/// One image of a target record.
pub struct MappedImage<'r, 'a> {
    pub target: usize,
    /// The index of `description` in the script.
    pub index: usize,
    pub description: &'a Description,
    pub assigned: &'r Assigned<'a>,
    /// The source images. The first that is paired with a field supplies its value.
    pub sources: &'r [PairedImage<'a>],
}

impl<'r, 'a> MappedImage<'r, 'a> {
    /// The image and field that supply a value that was not assigned.
    #[inline]
    pub fn supplier(&self, field: usize, at: &Subscripts) -> Option<(&'r PairedImage<'a>, usize)> {
        let supplier =
            self.sources.iter().find_map(|source| Some((source, source.pairing[field]?)))?;
        let is_assigned = !self.assigned.is_empty()
            && self.assigned.contains_key(&(self.target, self.index, field, *at));
        if is_assigned { None } else { Some(supplier) }
    }

    /// A target field's value: the assigned one, or else the source's, or else null.
    pub fn value(&self, field: usize, at: &Subscripts) -> Outcome<Val<'r>> {
        let kind = self.description.fields[field].kind;
        if kind == Kind::Group {
            return self
                .description
                .join(field, at, &|array| self.count(array), &|field, at| self.value(field, at));
        }
        let Some((PairedImage { image, occurrences, .. }, other)) = self.supplier(field, at) else {
            return Ok(self
                .assigned
                .get(&(self.target, self.index, field, *at))
                .map_or(Val::Null, Val::borrowed));
        };
        let dimensions = &image.description.fields[other].dimensions;
        let mut source_at = Subscripts::default();
        let implied = dimensions.len() - self.description.fields[field].dimensions.len();
        for (depth, &array) in dimensions.iter().enumerate() {
            let norm_index = || {
                occurrences
                    .iter()
                    .rfind(|&&(description, field, _)| (description, field) == (image.index, array))
                    .map(|&(.., index)| index)
            };
            let count = image.count(array)?.unwrap_or(usize::MAX);
            match depth.checked_sub(implied).map(|own| at[own]).or_else(norm_index) {
                Some(index) if (index as usize) < count => source_at[depth] = index,
                _ => return Ok(Val::Null),
            }
        }
        let value = image.read(other, &source_at)?;
        if image.index == self.index { Ok(value) } else { Ok(fit(value, self.description, field)?) }
    }

    /// How often a repeating field occurs. `None` if nothing was assigned to the field and its
    /// source is a row of columns.
    pub fn count(&self, array: usize) -> Outcome<Option<usize>> {
        let fields = &self.description.fields;
        let depth = fields[array].dimensions.len() - 1;
        let own = self.assigned.range(
            (self.target, self.index, 0, Subscripts::default())
                ..(self.target, self.index + 1, 0, Subscripts::default()),
        );
        let within =
            own.filter(|((.., field, _), _)| fields[*field].dimensions.get(depth) == Some(&array));
        let assigned = within.map(|((.., at), _)| at[depth] as usize + 1).max();
        let supplied = match self
            .sources
            .iter()
            .find_map(|source| Some((&source.image, source.pairing[array]?)))
        {
            Some((image, other)) => image.count(other)?,
            None => Some(0),
        };
        let Some((count, occurs)) = supplied.max(assigned).zip(fields[array].occurs) else {
            return Ok(None);
        };
        if count > occurs.max {
            let name = self.description.name_of(array);
            return Err(Error::bad_record(format!(
                "the target's `{name}` has room for {} of {count} occurrences",
                occurs.max
            ))
            .into());
        }
        Ok(Some(if occurs.depending_on.is_some() { count } else { occurs.max }))
    }
}

/// Converts a value to the kind of a target's field.
pub fn fit<'a>(value: Val<'a>, description: &Description, field: usize) -> Result<Val<'a>, Error> {
    let kind = description.fields[field].kind;
    value.into_kind(kind).ok_or_else(|| {
        Error::bad_record(format!(
            "the value for the target's field `{}` is not {}",
            description.name_of(field),
            kind.noun()
        ))
    })
}
