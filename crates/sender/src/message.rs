//! The message types of the IBM Streams Kafka toolkit.

/// A message of text. Null is kept apart from empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StringMessage {
    /// The value. `None` is a tombstone.
    pub message: Option<String>,
    /// The key. A message with no key may go to any partition.
    pub key: Option<String>,
}

/// A message of bytes. Null is kept apart from empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct BlobMessage {
    /// The value. `None` is a tombstone.
    pub message: Option<Vec<u8>>,
    /// The key. A message with no key may go to any partition.
    pub key: Option<String>,
}

impl From<StringMessage> for BlobMessage {
    fn from(StringMessage { message, key }: StringMessage) -> Self {
        Self { message: message.map(String::into_bytes), key }
    }
}

impl TryFrom<BlobMessage> for StringMessage {
    type Error = std::string::FromUtf8Error;

    fn try_from(BlobMessage { message, key }: BlobMessage) -> Result<Self, Self::Error> {
        Ok(Self { message: message.map(String::from_utf8).transpose()?, key })
    }
}

/// Where a message was read. A user function finds the same values in the system metadata group
/// `kafka`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerMessageMetadata {
    /// The topic's name.
    pub topic: String,
    /// The partition number, from 0.
    pub partition: i32,
    /// The message's offset in its partition.
    pub offset: i64,
    /// The message's timestamp, in milliseconds since 1970.
    pub message_timestamp: i64,
}
