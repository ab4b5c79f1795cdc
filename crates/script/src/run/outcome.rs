//! How a script's run on one record can fail.

use waybill_core::Error;
use waybill_mainframe::InvalidData;

/// Why a record cannot be processed.
pub enum Failure {
    /// The source's data is invalid, for this reason. An exception datastore takes such records.
    InvalidData(String),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<InvalidData> for Failure {
    fn from(fault: InvalidData) -> Self {
        Self::InvalidData(fault.to_string())
    }
}

pub type Outcome<T> = Result<T, Failure>;
