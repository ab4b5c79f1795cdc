//! The fields that the audit formats add to a row.

use crate::config::{EncodingConfig, Format};
use crate::field::Field;
use crate::headers::JournalField;
use crate::json::label;

/// What the audit formats add to a row.
#[derive(Default)]
pub struct Audit {
    /// In `json-audit`, the columns under the names of their old values.
    pub old: Vec<Field>,
    pub journal: Vec<(String, JournalField)>,
}

impl Audit {
    pub fn new(config: &EncodingConfig, columns: &[Field]) -> Self {
        let prefix = config.kcop.before_prefix.as_deref().unwrap_or("B_");
        let renamed = |field: &Field| {
            let mut old = field.clone();
            old.column.name.insert_str(0, prefix);
            Field { label: label(&old.column.name), ..old }
        };
        let journal = config.kcop.audit_fields.as_deref().unwrap_or(&JournalField::AUDITED).iter();
        Self {
            old: columns
                .iter()
                .filter(|_| config.format == Format::JsonAudit)
                .map(renamed)
                .collect(),
            journal: journal
                .filter(|_| config.format.is_audit())
                .map(|&(name, field)| (format!("A_{name}"), field))
                .collect(),
        }
    }
}
