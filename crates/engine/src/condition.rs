//! Conditions on the edges of a graph.

use waybill_core::Record;

/// What a record must have to take an edge. Every test in it must pass.
#[derive(Debug, Clone, Default)]
pub struct Condition {
    pub tags: Option<(TagTest, Vec<String>)>,
    /// Header names, matched in any letter case, each with its accepted values.
    pub headers: Vec<(String, Vec<String>)>,
}

/// How many of a condition's tags a message must have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TagTest {
    Any,
    All,
    None,
}

impl Condition {
    /// Whether every record passes this condition.
    pub fn matches_all(&self) -> bool {
        self.tags.is_none() && self.headers.is_empty()
    }

    #[inline]
    pub(crate) fn matches(&self, record: &Record) -> bool {
        let message = if let Record::Message(message) = record { Some(message) } else { None };
        let has_tag = |tag| message.is_some_and(|message| message.tags().contains(tag));
        let has_header = |(name, wanted): &(String, Vec<String>)| {
            let is_wanted = |(key, value): (&str, &[u8])| {
                key.eq_ignore_ascii_case(name) && wanted.iter().any(|text| text.as_bytes() == value)
            };
            let mut own = record
                .headers()
                .iter()
                .filter_map(|header| Some((&*header.key, header.value.as_deref()?)));
            own.any(is_wanted)
                || message.is_some_and(|message| message.added_headers().any(is_wanted))
        };
        self.headers.iter().all(has_header)
            && self.tags.as_ref().is_none_or(|(test, tags)| match test {
                TagTest::Any => tags.iter().any(has_tag),
                TagTest::All => tags.iter().all(has_tag),
                TagTest::None => !tags.iter().any(has_tag),
            })
    }
}
