//! Reading a pipeline's records as whole transactions, in order.

mod copy;
mod source;
mod tail;
mod torture;
