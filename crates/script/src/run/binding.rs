//! The link from a source table to the description that its records are read under.

use std::sync::Arc;

use waybill_core::Table;

pub struct Binding {
    pub table: Arc<Table>,
    /// None if its records are skipped.
    pub description: Option<usize>,
    /// By field.
    pub columns: Vec<Option<usize>>,
    pub object_name: String,
}
