//! Reading the catalog: which tables there are, and what the log does not say about them.

mod shape;
mod survey;
mod types;

pub use shape::{Definition, Order, Shape};
pub use survey::{Captured, Survey};
pub use types::Types;
