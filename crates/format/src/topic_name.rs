//! Validation of the topic names that users write.

use waybill_core::topic::fault;
use waybill_core::{Diagnostic, Located};

/// A name that the user wrote is never repaired.
pub fn check_topic_name(name: &Located<String>) -> Result<(), Diagnostic> {
    fault(&name.value).map_or(Ok(()), |diagnostic| Err(diagnostic.at(&name.span)))
}
