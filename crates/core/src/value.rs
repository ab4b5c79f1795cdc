//! Values, and the arena that holds a batch's worth of them without an allocation for each.

use std::fmt;
use std::ops::Range;

use crate::Decimal;

/// One cell of a row, borrowed from a [`Values`].
#[derive(Debug, Clone, Copy, PartialEq)]
// With a tag of one byte, the rest is copied in unaligned pieces, on which the processor stalls.
#[repr(u64)]
pub enum Value<'a> {
    Null,
    /// The log does not hold this column of an old row.
    Absent,
    /// A large value that an update did not change, and that the log therefore omits.
    Unchanged,
    Bool(bool),
    Int(i64),
    Float32(f32),
    Float64(f64),
    /// Digits with an optional sign and point, or `NaN`, `Infinity` or `-Infinity`.
    Decimal(&'a str),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Days since 1970-01-01.
    Date(i32),
    /// Microseconds since midnight, up to and including 24:00. MySQL's times reach ±839 hours.
    Time(i64),
    /// A time, and its offset east of UTC in seconds.
    TimeTz {
        micros: i64,
        offset: i32,
    },
    /// A date and a time, in UTC if the type is zoned. One `i64` cannot reach year 294,276.
    Timestamp {
        days: i32,
        micros: i64,
    },
    Interval(Interval),
    /// An infinite date, timestamp or interval.
    Infinite {
        negative: bool,
    },
    List(List<'a>),
}

impl Value<'_> {
    /// Whether the source sent this value. A null counts as sent.
    #[inline]
    pub fn is_known(&self) -> bool {
        !matches!(self, Value::Absent | Value::Unchanged)
    }
}

/// A length of time. Months and days are kept apart because their lengths vary.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

/// How a [`Value`] is stored. Its ranges index the buffers of [`Values`].
#[derive(Clone)]
enum Slot {
    /// A value that borrows nothing.
    Plain(Value<'static>),
    /// The commonest plain value, which is quicker to read from a variant of its own.
    Int(i64),
    Decimal(Range<usize>),
    Text(Range<usize>),
    Bytes(Range<usize>),
    /// The range of all the list's descendants in `nested`, where each inner list precedes its
    /// elements.
    List(Range<usize>),
}

/// Storage for rows. A source appends the cells of a row, then calls [`Values::end_row`].
#[derive(Clone, Default)]
pub struct Values {
    cells: Vec<Slot>,
    nested: Vec<Slot>,
    text: String,
    bytes: Vec<u8>,
    row_start: usize,
    open_lists: usize,
}

/// Names a row in the [`Values`] that returned it.
#[derive(Debug, Clone, Copy)]
pub struct RowRef {
    start: usize,
    end: usize,
}

/// A list that was begun and must be ended or abandoned.
#[must_use]
pub struct ListMark {
    cells: usize,
    nested: usize,
    depth: usize,
}

impl Values {
    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) {
        let slot = match value {
            Value::Decimal(text) => Slot::Decimal(self.store_text(text)),
            Value::Text(text) => Slot::Text(self.store_text(text)),
            Value::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                Slot::Bytes(self.bytes.len() - bytes.len()..self.bytes.len())
            }
            Value::List(list) => return self.push_list(list),
            Value::Null => Slot::Plain(Value::Null),
            Value::Absent => Slot::Plain(Value::Absent),
            Value::Unchanged => Slot::Plain(Value::Unchanged),
            Value::Bool(value) => Slot::Plain(Value::Bool(value)),
            Value::Int(value) => Slot::Int(value),
            Value::Float32(value) => Slot::Plain(Value::Float32(value)),
            Value::Float64(value) => Slot::Plain(Value::Float64(value)),
            Value::Date(days) => Slot::Plain(Value::Date(days)),
            Value::Time(micros) => Slot::Plain(Value::Time(micros)),
            Value::TimeTz { micros, offset } => Slot::Plain(Value::TimeTz { micros, offset }),
            Value::Timestamp { days, micros } => Slot::Plain(Value::Timestamp { days, micros }),
            Value::Interval(interval) => Slot::Plain(Value::Interval(interval)),
            Value::Infinite { negative } => Slot::Plain(Value::Infinite { negative }),
        };
        self.push_slot(slot);
    }

    fn push_list(&mut self, list: List<'_>) {
        let mark = self.begin_list();
        for element in list {
            self.push(element);
        }
        self.end_list(mark);
    }

    #[inline]
    pub fn push_decimal(&mut self, number: Decimal) {
        let start = self.text.len();
        number.write(|piece| self.text.push_str(piece));
        self.push_slot(Slot::Decimal(start..self.text.len()));
    }

    /// Appends a cell of an earlier row again, without copying its contents.
    pub fn push_again(&mut self, row: RowRef, column: usize) {
        let slot = self.cells[row.start..row.end].get(column).cloned();
        self.cells.push(slot.unwrap_or(Slot::Plain(Value::Absent)));
    }

    /// Begins a list. Every value pushed until the list is ended becomes one of its elements.
    pub fn begin_list(&mut self) -> ListMark {
        let mark =
            ListMark { cells: self.cells.len(), nested: self.nested.len(), depth: self.open_lists };
        self.push_slot(Slot::List(0..0));
        self.open_lists += 1;
        mark
    }

    pub fn end_list(&mut self, mark: ListMark) {
        self.open_lists = mark.depth;
        let end = self.nested.len();
        if mark.depth == 0 {
            self.cells[mark.cells] = Slot::List(mark.nested..end);
        } else {
            self.nested[mark.nested] = Slot::List(mark.nested + 1..end);
        }
    }

    /// Forgets the list and everything in it.
    pub fn abandon_list(&mut self, mark: ListMark) {
        self.open_lists = mark.depth;
        self.cells.truncate(mark.cells);
        self.nested.truncate(mark.nested);
    }

    /// Makes a row of the cells pushed since the previous row.
    pub fn end_row(&mut self) -> RowRef {
        let start = std::mem::replace(&mut self.row_start, self.cells.len());
        RowRef { start, end: self.cells.len() }
    }

    pub fn row(&self, row: RowRef) -> Row<'_> {
        Row { values: self, cells: &self.cells[row.start..row.end] }
    }

    /// Bytes of memory in use.
    pub fn size(&self) -> usize {
        (self.cells.len() + self.nested.len()) * size_of::<Slot>()
            + self.text.len()
            + self.bytes.len()
    }

    pub fn clear(&mut self) {
        // One huge row must not keep its memory allocated forever.
        const KEEP_BYTES: usize = 4 << 20;
        if self.size() > KEEP_BYTES {
            *self = Self::default();
        }
        self.cells.clear();
        self.nested.clear();
        self.text.clear();
        self.bytes.clear();
        self.row_start = 0;
        self.open_lists = 0;
    }

    #[inline]
    fn store_text(&mut self, text: &str) -> Range<usize> {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }

    #[inline(always)]
    fn push_slot(&mut self, slot: Slot) {
        if self.open_lists == 0 { self.cells.push(slot) } else { self.nested.push(slot) }
    }

    #[inline(always)]
    fn view(&self, slot: &Slot) -> Value<'_> {
        match slot {
            Slot::Int(number) => Value::Int(*number),
            Slot::Plain(value) => *value,
            Slot::Decimal(range) => Value::Decimal(&self.text[range.clone()]),
            Slot::Text(range) => Value::Text(&self.text[range.clone()]),
            Slot::Bytes(range) => Value::Bytes(&self.bytes[range.clone()]),
            Slot::List(range) => {
                Value::List(List { values: self, next: range.start, end: range.end })
            }
        }
    }
}

/// One image of a row: a value for each column of its table.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    values: &'a Values,
    cells: &'a [Slot],
}

impl<'a> Row<'a> {
    /// The value in `column`, or [`Value::Absent`] if the row has no such column.
    #[inline(always)]
    pub fn get(&self, column: usize) -> Value<'a> {
        match self.cells.get(column) {
            Some(slot) => self.values.view(slot),
            None => Value::Absent,
        }
    }

    /// Whether any value is [`Value::Unchanged`].
    #[inline]
    pub fn has_unchanged(&self) -> bool {
        self.cells.iter().any(|slot| matches!(slot, Slot::Plain(Value::Unchanged)))
    }
}

/// The elements of an array, a map or a composite.
#[derive(Clone, Copy)]
pub struct List<'a> {
    values: &'a Values,
    next: usize,
    end: usize,
}

impl<'a> Iterator for List<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        let slot = self.values.nested[self.next..self.end].first()?;
        self.next = match slot {
            Slot::List(descendants) => descendants.end,
            _ => self.next + 1,
        };
        Some(self.values.view(slot))
    }
}

impl PartialEq for List<'_> {
    fn eq(&self, other: &Self) -> bool {
        Iterator::eq(*self, *other)
    }
}

impl fmt::Debug for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(*self).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_lists_read_back_and_copy() {
        let mut values = Values::default();
        values.push(Value::Int(1));
        let outer = values.begin_list();
        let empty = values.begin_list();
        values.end_list(empty);
        let abandoned = values.begin_list();
        values.push(Value::Text("gone"));
        values.abandon_list(abandoned);
        let inner = values.begin_list();
        values.push(Value::Text("a"));
        values.end_list(inner);
        values.push(Value::Null);
        values.end_list(outer);
        values.push(Value::Bytes(b"z"));
        let row = values.end_row();
        let row = values.row(row);

        assert_eq!(format!("{:?}", row.get(1)), r#"List([List([]), List([Text("a")]), Null])"#);
        assert_eq!(row.get(2), Value::Bytes(b"z"));

        let mut copy = Values::default();
        copy.push(row.get(1));
        let copied = copy.end_row();
        assert_eq!(copy.row(copied).get(0), row.get(1));
    }
}
