//! The library's errors, grouped by what became of the transaction.

use std::fmt;

/// An error from a sender or its parent. Its text never holds a password.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The settings cannot be used.
    Config(String),
    /// Kafka cannot be reached, or did not accept a message. From
    /// [`Parent::commit`](crate::Parent::commit), it means that the parent was rolled back, and
    /// that nothing which depends on the parent is published.
    Kafka(String),
    /// The parent's own commit or rollback failed, and Kafka's transactions were aborted. If the
    /// connection was lost during the commit, the parent may have committed all the same.
    Parent(Box<dyn std::error::Error + Send + Sync>),
    /// **The parent has committed**, but Kafka's commit failed or was not confirmed. The messages
    /// may be lost.
    OnlyParentCommitted(String),
    /// The sender's parent has ended.
    Ended,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Config(reason) | Self::Kafka(reason) => f.write_str(reason),
            Self::Parent(_) => f.write_str("the parent transaction failed"),
            Self::OnlyParentCommitted(reason) => {
                write!(f, "the parent has committed, but its messages may be lost: {reason}")
            }
            Self::Ended => f.write_str("the sender's parent transaction has ended"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Self::Parent(error) = self { Some(&**error) } else { None }
    }
}

pub(crate) fn kafka(error: impl fmt::Display) -> Error {
    Error::Kafka(error.to_string())
}
