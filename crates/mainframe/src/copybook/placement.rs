//! Computes the offset and size of each item in a record.

use super::item::{Item, Storage};

/// Where an item's first occurrence lies in a record.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Placement {
    pub offset: usize,
    /// The size of one occurrence, in bytes.
    pub size: usize,
    /// The number of occurrences.
    pub count: usize,
    /// The `OCCURS` item, if any, whose invalid count makes this placement unknown.
    pub invalid_count: Option<usize>,
}

/// The placement of each item when every `OCCURS` has its maximum count.
pub(crate) fn max_placements(items: &[Item]) -> Vec<Placement> {
    let mut placements = vec![Placement::default(); items.len()];
    place(items, 0, (0, None), &mut placements, &|_, _| None);
    placements
}

/// An offset in the record, and the [`Placement::invalid_count`] that applies there.
type Cursor = (usize, Option<usize>);
/// Reads a `DEPENDING ON` count, given the item that holds it and that item's placement. Returns
/// `None` to use the maximum, and an error if the count is invalid.
type ReadCount<'a> = &'a dyn Fn(usize, Placement) -> Option<Result<usize, ()>>;

/// Fills in the placements of an item and its descendants, and returns where the item ends.
pub(crate) fn place(
    items: &[Item],
    index: usize,
    start: Cursor,
    placements: &mut [Placement],
    read: ReadCount<'_>,
) -> Cursor {
    let item = &items[index];
    let align = |offset: usize| offset.checked_next_multiple_of(item.alignment).unwrap_or(offset);
    let offset = if item.form == Storage::Group { start.0 } else { align(start.0) };
    let (count, invalid_count) = item.occurs.map_or((1, start.1), |occurs| {
        match occurs.depending_on.and_then(|count_item| read(count_item, placements[count_item])) {
            None => (occurs.max, start.1),
            Some(Ok(count)) if (occurs.min..=occurs.max).contains(&count) => (count, start.1),
            Some(_) => (occurs.max, start.1.or(Some(index))),
        }
    });

    let mut end = (offset.saturating_add(item.form.size()), invalid_count);
    let mut redefined = end;
    for &child in &item.children {
        if items[child].redefines {
            end.0 = end.0.max(place(items, child, redefined, placements, read).0);
        } else {
            end = place(items, child, end, placements, read);
            redefined = (
                placements[child].offset,
                placements[child].invalid_count.filter(|&lost| lost != child),
            );
        }
    }
    let size = if item.occurs.is_some() { align(end.0 - offset) } else { end.0 - offset };
    placements[index] = Placement { offset, size, count, invalid_count };
    (offset.saturating_add(size.saturating_mul(count)), end.1)
}
