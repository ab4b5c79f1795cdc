//! The library's entry point.

use std::sync::Arc;

use crate::pool::Pool;
use crate::{Parent, Transaction};

/// The producers of a service. Make one, and clone it freely. It holds as many as there have been
/// parents at once.
#[derive(Clone, Default)]
pub struct Senders(Arc<Pool>);

impl Senders {
    /// Connects to nothing until a sender is asked for.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a transaction that has begun the parent of senders.
    pub fn begin<T: Transaction>(&self, transaction: T) -> Parent<T> {
        Parent::new(self.0.clone(), transaction)
    }
}

impl std::fmt::Debug for Senders {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Senders").finish_non_exhaustive()
    }
}
