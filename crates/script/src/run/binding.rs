//! The link from a source table to the description that its records are read under.

use std::cell::RefCell;
use std::sync::Arc;

use waybill_core::Table;

use super::mapping::Pairing;
use super::template::Template;

/// A source table, matched with a description.
pub struct Binding {
    pub table: Arc<Table>,
    /// The description's index, or `None` if the table's records are skipped.
    pub description: Option<usize>,
    /// The table's column for each field of the description.
    pub columns: Vec<Option<usize>>,
    /// The value of the `object_name` member in messages.
    pub object_name: String,
    pub(super) templates: RefCell<Vec<(TemplateUse, Option<Template>)>>,
}

/// A target's index, and the pairing with one of its descriptions.
type TemplateUse = (usize, Arc<Pairing>);
