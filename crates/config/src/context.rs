//! What a file is read against: the command line, and the pipeline as a whole.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use waybill_schema_registry::InMemoryRegistry;

use crate::address::Address;

/// The settings that the command line gives, which win over the file's.
#[derive(Default)]
pub struct Overrides {
    pub variables: HashMap<String, String>,
    pub brokers: Option<Vec<String>>,
    pub functions: Vec<FunctionOverride>,
    pub function_timeout: Option<Duration>,
    pub instance: Option<String>,
    pub listen: Option<Address>,
    pub secrets: Option<PathBuf>,
    pub purpose: Purpose,
    /// The schema registry of the sinks that only print.
    pub in_memory_registry: Arc<InMemoryRegistry>,
}

/// A `--function NAME=COMMAND` flag.
#[derive(Clone)]
pub struct FunctionOverride {
    /// The name of a vertex or of an image.
    pub name: String,
    pub command: String,
}

/// What the pipeline is loaded for.
#[derive(Default, Clone, Copy)]
pub struct Purpose {
    pub until_caught_up: bool,
    /// For `waybill check`, which reports some things that a running pipeline tolerates.
    pub is_check: bool,
    /// Every sink prints its messages, and sends none.
    pub dry_run: bool,
    /// For a command that starts no function, so a function may lack its command.
    pub is_admin: bool,
}

/// What every part of a pipeline needs to know of the whole.
pub struct Context<'a> {
    /// The pipeline's name.
    pub name: String,
    pub form: Form,
    pub overrides: &'a Overrides,
}

/// The form of a pipeline file: waybill's own, or one of Numaflow's two kinds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Short,
    Pipeline,
    MonoVertex,
}
