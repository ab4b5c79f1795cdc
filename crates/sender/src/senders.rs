//! The library's entry point.

use std::sync::Arc;

use crate::pool::Pool;
use crate::{Parent, Transaction};

/// The producer pool of a service. Create one, and clone it freely. It holds as many producers as
/// have been in use at once.
#[derive(Clone, Default)]
pub struct Senders(Arc<Pool>);

impl Senders {
    /// Creates an empty pool. Nothing connects until a sender is requested.
    pub fn new() -> Self {
        Self::default()
    }

    /// Wraps an open transaction as the parent of senders.
    pub fn begin<T: Transaction>(&self, transaction: T) -> Parent<T> {
        Parent::new(self.0.clone(), transaction)
    }
}

impl std::fmt::Debug for Senders {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Senders").finish_non_exhaustive()
    }
}
