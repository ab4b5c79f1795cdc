//! Computes the offset and size of each item in a record.

use super::item::{Form, Item};

/// Where an item's first occurrence is.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Placement {
    pub offset: usize,
    /// Of one occurrence.
    pub size: usize,
    pub count: usize,
    /// The repeating item whose invalid count leaves this place unknown.
    pub lost_after: Option<usize>,
}

pub(crate) fn place_longest(items: &[Item]) -> Vec<Placement> {
    let mut places = vec![Placement::default(); items.len()];
    place(items, 0, (0, None), &mut places, &|_, _| None);
    places
}

/// An offset, and [`Placement::lost_after`].
type Cursor = (usize, Option<usize>);
/// Reads a count, given its item and place: none to take the most, and an error if it is invalid.
type ReadCount<'a> = &'a dyn Fn(usize, Placement) -> Option<Result<usize, ()>>;

/// Places an item and all within it, and returns where it ends.
pub(crate) fn place(
    items: &[Item],
    index: usize,
    start: Cursor,
    places: &mut [Placement],
    read: ReadCount<'_>,
) -> Cursor {
    let item = &items[index];
    let align = |offset: usize| offset.checked_next_multiple_of(item.alignment).unwrap_or(offset);
    let offset = if item.form == Form::Group { start.0 } else { align(start.0) };
    let (count, lost_after) = item.occurs.map_or((1, start.1), |occurs| {
        match occurs.depending_on.and_then(|holder| read(holder, places[holder])) {
            None => (occurs.most, start.1),
            Some(Ok(count)) if (occurs.least..=occurs.most).contains(&count) => (count, start.1),
            Some(_) => (occurs.most, start.1.or(Some(index))),
        }
    });

    let mut end = (offset.saturating_add(item.form.size()), lost_after);
    let mut redefined = end;
    for &child in &item.children {
        if items[child].redefines {
            end.0 = end.0.max(place(items, child, redefined, places, read).0);
        } else {
            end = place(items, child, end, places, read);
            redefined =
                (places[child].offset, places[child].lost_after.filter(|&lost| lost != child));
        }
    }
    let size = if item.occurs.is_some() { align(end.0 - offset) } else { end.0 - offset };
    places[index] = Placement { offset, size, count, lost_after };
    (offset.saturating_add(size.saturating_mul(count)), end.1)
}
