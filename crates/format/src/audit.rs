//! The fields that the audit formats add to a row.

use crate::config::{EncodingConfig, Format};
use crate::field::Field;
use crate::headers::JournalField;

/// The extra fields of one table. Empty in a format that is not an audit format.
#[derive(Default)]
pub struct Audit {
    /// For `json-audit`, the columns with the prefix that marks their old values.
    pub old: Vec<Field>,
    /// The journal control fields, each with its `A_` name.
    pub journal: Vec<(String, JournalField)>,
}

impl Audit {
    pub fn new(config: &EncodingConfig, columns: &[Field]) -> Self {
        let prefix = config.kcop.before_prefix.as_deref().unwrap_or("B_");
        let renamed =
            |field: &Field| field.clone().renamed(&format!("{prefix}{}", field.column.name));
        let mut audit = Self::default();
        if config.format == Format::JsonAudit {
            audit.old = columns.iter().map(renamed).collect();
        }
        if config.format.is_audit() {
            let fields = config.kcop.audit_fields.as_deref().unwrap_or(&JournalField::AUDITED);
            audit.journal =
                fields.iter().map(|&(name, field)| (format!("A_{name}"), field)).collect();
        }
        audit
    }
}
