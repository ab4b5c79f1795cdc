//! Messages, and where they were read.

/// A message of text. Null is kept apart from empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StringMessage {
    /// None is a tombstone.
    pub message: Option<String>,
    /// With none, any partition may be chosen.
    pub key: Option<String>,
}

/// A message of bytes. Null is kept apart from empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct BlobMessage {
    /// None is a tombstone.
    pub message: Option<Vec<u8>>,
    /// With none, any partition may be chosen.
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

/// Where a message was read. A function finds the same in the system metadata group `kafka`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerMessageMetadata {
    /// The topic's name.
    pub topic: String,
    /// From 0.
    pub partition: i32,
    /// Of the message itself.
    pub offset: i64,
    /// In milliseconds since 1970.
    pub message_timestamp: i64,
}
