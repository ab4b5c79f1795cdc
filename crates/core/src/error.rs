//! Errors, each with what the pipeline should do about it.
//!
//! An error gets its [`Recovery`] where it arises. A caller may change that, but never to
//! [`Recovery::RejectRecord`]: only an error that began as [`Error::bad_record`] can become a
//! [`Rejection`], and a dead letter needs one. So a fault of the machine or of a server cannot cost
//! a record.

use std::fmt;

use crate::Diagnostic;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the pipeline does about an error. It is chosen where the error arises, from an error code,
/// or from a library's text where it gives no distinct code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// Reconnect and resume from the checkpoint.
    Retry,
    /// The producer was fenced, by another writer or by a transaction timeout. It is retried after
    /// a timeout, or by an instance that holds a lease.
    Fenced,
    /// One record is at fault. If a client is waiting for an answer, as with HTTP, the record is
    /// refused; otherwise `on_bad_record` decides.
    RejectRecord,
    /// The settings do not fit a record. If a client is waiting for an answer, the record is
    /// refused; otherwise the pipeline stops.
    Mismatch,
    /// The error would recur, so a person must act.
    Stop,
    /// Not a fault: a wait was ended by a [`crate::Stop`].
    Interrupted,
}

/// A [`Diagnostic`], and the [`Recovery`] that it calls for.
#[derive(Debug, Clone)]
pub struct Error {
    recovery: Recovery,
    pub diagnostic: Box<Diagnostic>,
}

/// An error for which one record alone is at fault.
#[derive(Debug, Clone)]
pub struct Rejection(Box<Diagnostic>);

impl Rejection {
    pub fn diagnostic(&self) -> &Diagnostic {
        &self.0
    }
}

impl Error {
    pub fn retry(message: impl Into<String>) -> Self {
        Self::new(Recovery::Retry, message)
    }

    pub fn bad_record(message: impl Into<String>) -> Self {
        Self::new(Recovery::RejectRecord, message)
    }

    pub fn mismatch(diagnostic: Diagnostic) -> Self {
        Self { recovery: Recovery::Mismatch, diagnostic: Box::new(diagnostic) }
    }

    pub fn fenced(message: impl Into<String>) -> Self {
        Self::new(Recovery::Fenced, message)
    }

    pub fn stop(message: impl Into<String>) -> Self {
        Self::new(Recovery::Stop, message)
    }

    /// The error for a failed read or write of a large transaction's temporary file.
    pub fn temp_file(error: std::io::Error) -> Self {
        let folder = std::env::temp_dir();
        Self::stop(format!("a large transaction cannot be held in {}: {error}", folder.display()))
            .fix("make room there, or set TMPDIR to a writable folder with more space")
    }

    /// The error for a checkpoint that this source did not write. `source` is a phrase such as
    /// "a MySQL source", which may be followed by the parse error.
    pub fn foreign_checkpoint(source: impl fmt::Display) -> Self {
        Self::stop(format!("the checkpoint was not written by {source}"))
            .fix("give this pipeline a `name` of its own")
    }

    pub fn interrupted() -> Self {
        Self::new(Recovery::Interrupted, "interrupted")
    }

    fn new(recovery: Recovery, message: impl Into<String>) -> Self {
        Self { recovery, diagnostic: Box::new(Diagnostic::error(message)) }
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.diagnostic.fix = Some(fix.into());
        self
    }

    pub fn recovery(&self) -> Recovery {
        self.recovery
    }

    /// Returns a [`Rejection`] if one record is at fault, and otherwise the error itself.
    pub fn into_rejection(self) -> Result<Rejection> {
        match self.recovery {
            Recovery::RejectRecord => Ok(Rejection(self.diagnostic)),
            _ => Err(self),
        }
    }

    /// Turns [`Recovery::Fenced`] into [`Recovery::Retry`], for a caller that is entitled to fence
    /// the other writer in turn.
    pub fn retry_if_fenced(mut self) -> Self {
        if self.recovery == Recovery::Fenced {
            self.recovery = Recovery::Retry;
        }
        self
    }

    /// Prefixes the message with the object or action that the error concerns.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.diagnostic.message = format!("{context}: {}", self.diagnostic.message);
        self
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { recovery: Recovery::Stop, diagnostic: Box::new(diagnostic) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostic.fmt(f)
    }
}

impl std::error::Error for Error {}
