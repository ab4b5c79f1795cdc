//! The error for a value that its Avro type cannot hold.

use super::schema::Field;

/// A value that does not fit its type.
#[derive(Debug)]
pub struct EncodeError {
    /// The names of the fields that lead to the value, outermost first.
    pub path: Vec<String>,
    /// Completes a sentence whose subject is the field, such as "column `a` ...".
    pub reason: &'static str,
}

impl From<&'static str> for EncodeError {
    fn from(reason: &'static str) -> Self {
        Self { path: Vec::new(), reason }
    }
}

impl EncodeError {
    pub(super) fn within(mut self, field: &Field) -> Self {
        self.path.insert(0, field.source.clone());
        self
    }
}

pub(crate) const IS_NULL: &str = "is null, and its Avro type is not nullable";
pub(crate) const IS_UNCHANGED: &str = "is a large value that the update left alone, \
    which the log omits and its Avro type has no placeholder for";
pub(crate) const IS_UNREPRESENTABLE: &str = "has a value that its Avro type cannot hold";
