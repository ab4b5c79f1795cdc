//! Errors, each with what the pipeline should do about it.

use std::fmt;

use crate::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Chosen where the error arises, from its code and never from its text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// Reconnect and resume from the checkpoint.
    Retry,
    /// Another writer has taken over. Only an instance that holds a lease takes it back.
    Fenced,
    /// One record is at fault: `on_bad_record` decides.
    RejectRecord,
    /// It would recur, so a person must act.
    Stop,
    /// Not a fault: a wait was ended by a [`crate::Stop`].
    Interrupted,
}

#[derive(Debug, Clone)]
pub struct Error {
    pub recovery: Recovery,
    pub problem: Box<Problem>,
}

impl Error {
    pub fn retry(message: impl Into<String>) -> Self {
        Self::new(Recovery::Retry, message)
    }

    pub fn bad_record(message: impl Into<String>) -> Self {
        Self::new(Recovery::RejectRecord, message)
    }

    pub fn stop(message: impl Into<String>) -> Self {
        Self::new(Recovery::Stop, message)
    }

    /// A temporary file has failed.
    pub fn no_room(error: std::io::Error) -> Self {
        let folder = std::env::temp_dir();
        Self::stop(format!("a large transaction cannot be held in {}: {error}", folder.display()))
            .fix("make room there, or set TMPDIR to a writable folder with more")
    }

    /// The checkpoint was written by another kind of source than this `kind`.
    pub fn foreign_checkpoint(kind: impl fmt::Display) -> Self {
        Self::stop(format!("the checkpoint is not that of {kind}"))
            .fix("give this pipeline a `name` of its own")
    }

    pub fn interrupted() -> Self {
        Self::new(Recovery::Interrupted, "interrupted")
    }

    pub fn new(recovery: Recovery, message: impl Into<String>) -> Self {
        Self { recovery, problem: Box::new(Problem::error(message)) }
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.problem.fix = Some(fix.into());
        self
    }

    /// For a caller that knows more of what one kind of error means here.
    pub fn recast(mut self, from: Recovery, to: Recovery) -> Self {
        if self.recovery == from {
            self.recovery = to;
        }
        self
    }

    /// Says which object or action the error concerns.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.problem.message = format!("{context}: {}", self.problem.message);
        self
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self { recovery: Recovery::Stop, problem: Box::new(problem) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem.fmt(f)
    }
}

impl std::error::Error for Error {}
