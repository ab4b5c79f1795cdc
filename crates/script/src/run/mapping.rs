//! Where each field of a target record gets its value: an assignment, or a source image.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use waybill_core::Error;

use super::image::{Image, Subscripts};
use super::{Outcome, Run};
use crate::description::{Description, Kind, are_alike};
use crate::value::Val;

/// For each field of a target description, the source's.
pub type Pairing = Vec<Option<usize>>;

/// An image, and how it pairs with the target.
#[derive(Clone)]
pub struct Paired<'a> {
    pub image: Image<'a>,
    pairing: Arc<Pairing>,
    /// Where `NORM` was, for a source field that repeats more deeply than the target's.
    occurrences: Vec<(usize, usize, u32)>,
}

/// By target, description, field and occurrence.
pub type Assigned<'a> = BTreeMap<(usize, usize, usize, Subscripts), Val<'a>>;

/// None if position decides, and puts a field that repeats beside one that does not.
fn pair(source: &Description, target: &Description, by_position: bool) -> Option<Pairing> {
    let (from, to) = (source.leaves(0), target.leaves(0));
    let depth =
        |description: &Description, field: usize| description.fields[field].dimensions.len();
    let namesake = |field: usize| {
        let is_alike = |&other: &usize| {
            source.fields[other].kind != Kind::Group
                && source.fields[other]
                    .name
                    .as_ref()
                    .is_some_and(|name| are_alike(name, target.name_of(field)))
                && depth(source, other) >= depth(target, field)
        };
        let likeness = |&other: &usize| {
            let groups = source.groups_around(other).zip(target.groups_around(field));
            let shared = groups.take_while(|(a, b)| are_alike(a, b)).count();
            (depth(source, other), Reverse(shared), source.name_of(other) != target.name_of(field))
        };
        (0..source.fields.len()).filter(is_alike).min_by_key(likeness)
    };
    let mut pairs: Vec<_> =
        to.iter().filter_map(|&field| Some((namesake(field)?, field))).collect();
    if pairs.is_empty() && by_position {
        pairs.extend(from.into_iter().zip(to));
        pairs
            .iter()
            .all(|&(other, field)| depth(source, other) == depth(target, field))
            .then_some(())?;
    }
    let mut pairing = vec![None; target.fields.len()];
    for (other, field) in pairs {
        let dimensions = source.fields[other]
            .dimensions
            .iter()
            .rev()
            .zip(target.fields[field].dimensions.iter().rev());
        dimensions.for_each(|(&other, &field)| _ = pairing[field].get_or_insert(other));
        pairing[field] = Some(other);
    }
    Some(pairing)
}

impl<'a> Run<'a> {
    pub fn paired(
        &mut self,
        image: &Image<'a>,
        target: usize,
        by_position: bool,
    ) -> Outcome<Paired<'a>> {
        let description = &self.script.descriptions[target];
        let pairing = match self.state.pairings.entry((image.index, target, by_position)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) if image.index == target => {
                new.insert(Arc::new((0..description.fields.len()).map(Some).collect())).clone()
            }
            Entry::Vacant(new) => {
                let pairing = pair(image.description, description, by_position).ok_or_else(|| {
let (from, to) = (&image.description.alias.value, &description.alias.value);
Error::bad_record(format!("`{from}` and `{to}` share no name, and their `OCCURS` do not pair up by position")).fix("assign the fields, and use APPLY") })?;
                new.insert(pairing.into()).clone()
            }
        };
        Ok(Paired { image: image.clone(), pairing, occurrences: self.occurrences.clone() })
    }
}

/// One image of a target record.
pub struct Mapped<'r, 'a> {
    pub target: usize,
    /// Of its description.
    pub index: usize,
    pub description: &'a Description,
    pub assigned: &'r Assigned<'a>,
    /// The first that has a field supplies it.
    pub sources: &'r [Paired<'a>],
}

impl<'r, 'a> Mapped<'r, 'a> {
    /// The image and field that supply a value that was not assigned.
    #[inline]
    pub fn supplier(&self, field: usize, at: &Subscripts) -> Option<(&'r Paired<'a>, usize)> {
        let supplier =
            self.sources.iter().find_map(|source| Some((source, source.pairing[field]?)));
        supplier.filter(|_| {
            self.assigned.is_empty()
                || !self.assigned.contains_key(&(self.target, self.index, field, *at))
        })
    }

    pub fn value(&self, field: usize, at: &Subscripts) -> Outcome<Val<'r>> {
        let kind = self.description.fields[field].kind;
        if kind == Kind::Group {
            return self
                .description
                .join(field, at, &|table| self.count(table), &|field, at| self.value(field, at));
        }
        let Some((Paired { image, occurrences, .. }, other)) = self.supplier(field, at) else {
            return Ok(self
                .assigned
                .get(&(self.target, self.index, field, *at))
                .map_or(Val::Null, Val::borrowed));
        };
        let dimensions = &image.description.fields[other].dimensions;
        let (mut there, implied) = (
            Subscripts::default(),
            dimensions.len() - self.description.fields[field].dimensions.len(),
        );
        for (depth, &table) in dimensions.iter().enumerate() {
            let normalised = || {
                occurrences.iter().rfind(|it| (it.0, it.1) == (image.index, table)).map(|it| it.2)
            };
            let count = image.count(table)?.unwrap_or(usize::MAX);
            match depth.checked_sub(implied).map(|own| at[own]).or_else(normalised) {
                Some(index) if (index as usize) < count => there[depth] = index,
                _ => return Ok(Val::Null),
            }
        }
        let value = image.read(other, &there)?;
        if image.index == self.index { Ok(value) } else { Ok(fit(value, self.description, field)?) }
    }

    /// How often a repeating field occurs. None if the source has nothing of the kind to give.
    pub fn count(&self, table: usize) -> Outcome<Option<usize>> {
        let fields = &self.description.fields;
        let depth = fields[table].dimensions.len() - 1;
        let own = self.assigned.range(
            (self.target, self.index, 0, Subscripts::default())
                ..(self.target, self.index + 1, 0, Subscripts::default()),
        );
        let within =
            own.filter(|((.., field, _), _)| fields[*field].dimensions.get(depth) == Some(&table));
        let assigned = within.map(|((.., at), _)| at[depth] as usize + 1).max();
        let supplied = match self
            .sources
            .iter()
            .find_map(|source| Some((&source.image, source.pairing[table]?)))
        {
            Some((image, other)) => image.count(other)?,
            None => Some(0),
        };
        let Some((count, occurs)) = supplied.max(assigned).zip(fields[table].occurs) else {
            return Ok(None);
        };
        if count > occurs.most {
            let name = self.description.name_of(table);
            return Err(Error::bad_record(format!(
                "the target's `{name}` has room for {} of {count} occurrences",
                occurs.most
            ))
            .into());
        }
        Ok(Some(if occurs.depending_on.is_some() { count } else { occurs.most }))
    }
}

/// The value as a target's field holds it.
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
