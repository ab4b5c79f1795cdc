//! Encoded messages, packed into one buffer that can be written to disk and read back unchanged.
//!
//! ```text
//! message = length:u32  timestamp:i64  partition:i32  output:u16  topic  key  value  header*
//! header  = key  value
//! field   = length:u32  bytes
//! ```
//!
//! Topics, keys and values are fields. A length of `u32::MAX` is null, as is a partition of -1.

const NULL: u32 = u32::MAX;
const ANY_PARTITION: i32 = -1;
const LENGTH_BYTES: usize = size_of::<u32>();

/// A sequence of encoded messages.
#[derive(Debug, Default)]
pub struct MessageBuffer {
    bytes: Vec<u8>,
    /// Where the newest message starts.
    last: usize,
    /// Which of the pipeline's sinks the next messages are for.
    pub output: u16,
}

/// A point between two messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BufferMark {
    end: usize,
    last: usize,
}

impl BufferMark {
    /// The number of bytes before the mark.
    pub fn offset(self) -> usize {
        self.end
    }
}

impl MessageBuffer {
    /// Starts a message. Give it a key, then a value, then any headers.
    pub fn begin(&mut self, topic: &str, timestamp_millis: i64) -> MessageBuilder<'_> {
        self.last = self.bytes.len();
        self.bytes.extend_from_slice(&[0; LENGTH_BYTES]);
        self.bytes.extend_from_slice(&timestamp_millis.to_le_bytes());
        self.bytes.extend_from_slice(&ANY_PARTITION.to_le_bytes());
        self.bytes.extend_from_slice(&self.output.to_le_bytes());
        let mut builder = MessageBuilder { buffer: self };
        builder.field(Some(topic.as_bytes()));
        builder
    }

    /// Reopens the newest message, to add headers.
    pub fn amend_last(&mut self) -> Option<MessageBuilder<'_>> {
        (self.last < self.bytes.len()).then_some(MessageBuilder { buffer: self })
    }

    /// Copies a message from another buffer. The returned builder can add headers.
    pub fn push(&mut self, message: &MessageRef<'_>) -> MessageBuilder<'_> {
        self.output = message.output;
        let mut builder =
            self.begin(message.topic, message.timestamp_millis).in_partition(message.partition);
        builder.field(message.key);
        builder.field(message.value);
        builder.buffer.bytes.extend_from_slice(message.headers);
        builder
    }

    /// The current end of the buffer.
    pub fn mark(&self) -> BufferMark {
        BufferMark { end: self.bytes.len(), last: self.last }
    }

    /// Removes the messages after `mark`.
    pub fn rewind(&mut self, mark: BufferMark) {
        self.bytes.truncate(mark.end);
        self.last = mark.last;
    }

    /// Removes and returns the messages before `mark`, and keeps the rest. If they fill much of
    /// the buffer they take its memory along, and the rest moves to the buffer that `spare` gives.
    pub fn take_until(&mut self, mark: BufferMark, spare: impl FnOnce() -> Self) -> Self {
        let mut taken = Self { bytes: Vec::new(), last: mark.last, output: self.output };
        if mark.end < self.bytes.capacity() / 4 {
            taken.bytes.extend(self.bytes.drain(..mark.end));
        } else {
            let mut rest = spare().bytes;
            rest.clear();
            rest.reserve_exact(self.bytes.len().next_power_of_two().min(1 << 20));
            rest.extend_from_slice(&self.bytes[mark.end..]);
            taken.bytes = std::mem::replace(&mut self.bytes, rest);
            taken.bytes.truncate(mark.end);
        }
        self.last = self.last.saturating_sub(mark.end);
        taken
    }

    pub fn messages(&self) -> impl Iterator<Item = MessageRef<'_>> {
        self.messages_from(BufferMark::default())
    }

    pub fn messages_from(&self, mark: BufferMark) -> impl Iterator<Item = MessageRef<'_>> {
        let mut rest = &self.bytes[mark.end..];
        std::iter::from_fn(move || MessageRef::parse(take_field(&mut rest)??))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Rebuilds a buffer from the result of [`MessageBuffer::as_bytes`].
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { last: bytes.len(), bytes, output: 0 }
    }

    /// Bytes of memory held, used or not.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Fills in the length prefix at `at`, for the field that runs to the end of the buffer.
    #[inline]
    fn set_length(&mut self, at: usize) {
        let length = u32::try_from(self.bytes.len() - at - LENGTH_BYTES).unwrap_or(NULL);
        self.bytes[at..at + LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    }
}

/// A message being written. It is complete when dropped.
pub struct MessageBuilder<'a> {
    buffer: &'a mut MessageBuffer,
}

impl MessageBuilder<'_> {
    /// Sets the message's partition. With `None`, the key decides.
    pub fn in_partition(self, partition: Option<i32>) -> Self {
        let at = self.buffer.last + LENGTH_BYTES + size_of::<i64>();
        self.buffer.bytes[at..at + size_of::<i32>()]
            .copy_from_slice(&partition.unwrap_or(ANY_PARTITION).to_le_bytes());
        self
    }

    /// Appends the key or the value.
    #[inline]
    pub fn field(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.field_with(|out| out.extend_from_slice(bytes)),
            None => self.buffer.bytes.extend_from_slice(&NULL.to_le_bytes()),
        }
    }

    /// Appends the key or the value, which `write` appends to the buffer.
    #[inline]
    pub fn field_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let at = self.buffer.bytes.len();
        self.buffer.bytes.extend_from_slice(&[0; LENGTH_BYTES]);
        let result = write(&mut self.buffer.bytes);
        self.buffer.set_length(at);
        result
    }

    #[inline]
    pub fn header(&mut self, key: &str, value: Option<&[u8]>) {
        self.field(Some(key.as_bytes()));
        self.field(value);
    }

    #[inline]
    pub fn header_with(&mut self, key: &str, write: impl FnOnce(&mut Vec<u8>)) {
        self.field(Some(key.as_bytes()));
        self.field_with(write);
    }
}

impl Drop for MessageBuilder<'_> {
    fn drop(&mut self) {
        self.buffer.set_length(self.buffer.last);
    }
}

/// One message, borrowed from a [`MessageBuffer`].
#[derive(Debug, Clone, Copy)]
pub struct MessageRef<'a> {
    pub output: u16,
    pub topic: &'a str,
    pub timestamp_millis: i64,
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl<'a> MessageRef<'a> {
    #[inline]
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (timestamp, rest) = bytes.split_first_chunk()?;
        let (partition, rest) = rest.split_first_chunk()?;
        let (output, mut rest) = rest.split_first_chunk()?;
        Some(Self {
            output: u16::from_le_bytes(*output),
            timestamp_millis: i64::from_le_bytes(*timestamp),
            partition: Some(i32::from_le_bytes(*partition))
                .filter(|&partition| partition != ANY_PARTITION),
            topic: str::from_utf8(take_field(&mut rest)??).ok()?,
            key: take_field(&mut rest)?,
            value: take_field(&mut rest)?,
            headers: rest,
        })
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        self.raw_headers().map_while(|(key, value)| Some((str::from_utf8(key).ok()?, value)))
    }

    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.raw_headers().filter(|(key, _)| *key == name.as_bytes()).last()?.1
    }

    /// Like [`MessageRef::headers`], without checking that the keys are UTF-8.
    #[inline]
    pub fn raw_headers(
        &self,
    ) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || Some((take_field(&mut rest)??, take_field(&mut rest)?)))
    }

    /// Bytes of key, value and headers, with four for the length of each header key and value.
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + self.headers.len()
    }
}

/// Consumes one field. Returns `None` at the end of `bytes`, and `Some(None)` for a null field.
#[inline]
fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, rest) = bytes.split_first_chunk()?;
    let length = u32::from_le_bytes(*length);
    if length == NULL {
        *bytes = rest;
        return Some(None);
    }
    let (field, rest) = rest.split_at_checked(length as usize)?;
    *bytes = rest;
    Some(Some(field))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    type Field = Option<Vec<u8>>;
    type Owned = (String, i64, Field, Field, Vec<(String, Field)>);

    fn field() -> impl Strategy<Value = Field> {
        proptest::option::of(vec(any::<u8>(), 0..9))
    }

    fn read(buffer: &MessageBuffer) -> Vec<Owned> {
        let own = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
        let messages = buffer.messages().map(|m| {
            let headers = m.headers().map(|(key, value)| (key.into(), own(value))).collect();
            (m.topic.into(), m.timestamp_millis, own(m.key), own(m.value), headers)
        });
        messages.collect()
    }

    proptest! {
        #[test]
        fn messages_survive_cutting_amending_and_a_trip_through_bytes(
            mut messages in vec(
                (".{0,4}", any::<i64>(), field(), field(), vec((".{0,4}", field()), 0..3)),
                1..6,
            ),
            cut: proptest::sample::Index,
        ) {
            let cut = cut.index(messages.len());
            let mut buffer = MessageBuffer::default();
            let mut marks = Vec::new();
            for (topic, timestamp, key, value, headers) in &messages {
                marks.push(buffer.mark());
                let mut builder = buffer.begin(topic, *timestamp);
                builder.field(key.as_deref());
                builder.field(value.as_deref());
                for (key, value) in headers {
                    builder.header(key, value.as_deref());
                }
            }
            let used = || MessageBuffer::from_bytes(vec![1; 9]);
            let head = buffer.take_until(marks[cut], used);
            buffer.amend_last().unwrap().header("late", None);
            messages.last_mut().unwrap().4.push(("late".into(), None));

            let head = MessageBuffer::from_bytes(head.as_bytes().to_vec());
            prop_assert_eq!(read(&head), &messages[..cut]);
            prop_assert_eq!(read(&buffer), &messages[cut..]);
        }
    }
}
