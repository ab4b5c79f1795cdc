//! Validation of the topic names that users write.

use waybill_core::topic::name_error;
use waybill_core::{Diagnostic, Located};

/// Checks that Kafka allows the name. Unlike a generated name, one that the user wrote is never
/// sanitized.
pub fn check_topic_name(name: &Located<String>) -> Result<(), Diagnostic> {
    name_error(&name.value).map_or(Ok(()), |diagnostic| Err(diagnostic.at(&name.span)))
}
