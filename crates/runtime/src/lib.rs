//! What waybill does with a pipeline that `config` has loaded: assembling it into running parts,
//! and the commands that inspect or change it.
//!
//! This crate knows no arguments and no terminal. It returns results and diagnostics, and hands
//! what must be shown meanwhile to the caller's functions.

pub mod admin;
pub mod adopt;
pub mod assembly;
pub mod check;
pub mod checkpoint;
mod compaction;
mod consistent;
pub mod dead_letters;
mod generator;
mod mirror;
mod outbox;
pub mod preflight;
pub mod request;
pub mod reset;
mod sinks;

pub mod status;
pub mod target;
pub mod verify;
