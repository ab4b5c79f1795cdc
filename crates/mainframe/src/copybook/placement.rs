//! Computes the offset and size of each item in a record.

use super::item::Item;

/// Where an item's first occurrence lies in a record.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Placement {
    pub offset: usize,
    /// The size of one occurrence in bytes, or of all if they differ in size.
    pub size: usize,
    /// The number of occurrences.
    pub count: usize,
    /// The `OCCURS` item, if any, whose invalid count makes this placement unknown.
    pub invalid_count: Option<usize>,
}

/// The placement of each item when every `OCCURS` has its maximum count.
pub(crate) fn max_placements(items: &[Item]) -> Vec<Placement> {
    let mut placements = vec![Placement::default(); items.len()];
    place(items, 0, (0, None), &mut placements, None);
    placements
}

/// An offset in the record, and the [`Placement::invalid_count`] that applies there.
type Cursor = (usize, Option<usize>);
/// Reads a `DEPENDING ON` count, given the item that holds it and that item's placement, and returns
/// `None` if the count is invalid. With no such function, every count is the maximum.
type ReadCount<'a> = Option<&'a dyn Fn(usize, Placement) -> Option<usize>>;

/// [`place`] or [`place_occurrence`].
pub(crate) type Place = fn(&[Item], usize, Cursor, &mut [Placement], ReadCount<'_>) -> Cursor;

/// Fills in the placements of an item and its descendants, and returns where the item ends.
pub(crate) fn place(
    items: &[Item],
    index: usize,
    start: Cursor,
    placements: &mut [Placement],
    read: ReadCount<'_>,
) -> Cursor {
    let item = &items[index];
    // The slack bytes before a group's first item lie before the group.
    let first_items = std::iter::successors(Some(item), |it| Some(&items[*it.children.first()?]));
    let offset = align(first_items.last().unwrap_or(item), start.0);
    let (count, invalid_count) = item.occurs.map_or((1, start.1), |occurs| {
        match read.zip(occurs.depending_on).map(|(read, item)| read(item, placements[item])) {
            None => (occurs.max, start.1),
            Some(Some(count)) if (occurs.min..=occurs.max).contains(&count) => (count, start.1),
            Some(_) => (occurs.max, start.1.or(Some(index))),
        }
    });
    if item.has_inner_count && read.is_some() {
        let mut end = (offset, invalid_count);
        for _ in 0..count {
            if end.1.is_none() {
                end = place_occurrence(items, index, end, placements, read);
            }
        }
        // The occurrences differ in size, so a reader places each again.
        placements[index] = Placement {
            offset,
            size: end.0 - offset,
            count,
            invalid_count: invalid_count.or(end.1),
        };
        return end;
    }
    let end = place_occurrence(items, index, (offset, invalid_count), placements, read);
    let size = end.0 - offset;
    placements[index] = Placement { offset, size, count, invalid_count };
    (offset.saturating_add(size.saturating_mul(count)), end.1)
}

/// Places the descendants of one occurrence of an item, and returns where that ends.
pub(crate) fn place_occurrence(
    items: &[Item],
    index: usize,
    start: Cursor,
    placements: &mut [Placement],
    read: ReadCount<'_>,
) -> Cursor {
    let item = &items[index];
    let mut end = (start.0.saturating_add(item.form.size()), start.1);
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
    if item.occurs.is_some() {
        end.0 = start.0.saturating_add(align(item, end.0 - start.0));
    }
    end
}

fn align(item: &Item, offset: usize) -> usize {
    offset.checked_next_multiple_of(item.alignment).unwrap_or(offset)
}
