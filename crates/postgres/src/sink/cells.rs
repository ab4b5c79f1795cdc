//! The cells of a row in the text format of `COPY`.

use std::borrow::Cow;

use waybill_core::row_messages::{NULL_CELL, UNKNOWN_CELL};

/// One cell, still escaped.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cell<'a>(pub &'a str);

pub fn cells(row: &str) -> impl Iterator<Item = Cell<'_>> {
    row.split('\t').map(Cell)
}

impl<'a> Cell<'a> {
    pub fn is_known(self) -> bool {
        self.0 != UNKNOWN_CELL
    }

    /// The value's text, or `None` if it is null or unknown.
    pub fn text(self) -> Option<Cow<'a, str>> {
        if !self.0.contains('\\') {
            return Some(self.0.into());
        } else if self.0 == NULL_CELL || !self.is_known() {
            return None;
        }
        let mut characters = self.0.chars();
        let unescaped = std::iter::from_fn(|| match characters.next()? {
            '\\' => characters.next().map(|letter| match letter {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                other => other,
            }),
            other => Some(other),
        });
        Some(unescaped.collect())
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn escaped_cells_read_back(texts in proptest::collection::vec("[\\\\\t\n\rNUté]{0,5}", 1..4)) {
        let escape = |text: &String| {
            text.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n").replace('\r', r"\r")
        };
        let row = Vec::from_iter(texts.iter().map(escape)).join("\t");
        let read = Vec::from_iter(cells(&row).map(|cell| cell.text().unwrap().into_owned()));
        proptest::prop_assert_eq!(read, texts);
    }
}
