//! From a raw graph to a pipeline: reading each part's settings, checking that the parts go
//! together, and deciding where row changes become messages. A part is one source, script,
//! function or sink.
//!
//! Rows are encoded at the first part after the source, since a function sees only bytes and a
//! script only rows. The settings for that are those of the first Kafka sink that the part
//! leads to, or else of its first sink.

mod build;
mod checks;
mod nodes;

use waybill_core::Diagnostic;

use self::nodes::Nodes;
use crate::context::Context;
use crate::pipeline::Pipeline;
use crate::raw_graph::RawGraph;
use crate::reader::Reader;

/// Returns the pipeline, unless any error has been reported, here or before.
pub fn wire(reader: &mut Reader<'_>, context: &Context<'_>, graph: &RawGraph) -> Option<Pipeline> {
    let nodes = Nodes::read(reader, context, graph);
    nodes.check(reader);
    if reader.diagnostics.iter().any(Diagnostic::is_error) {
        return None;
    }
    Some(nodes.into_pipeline(context.overrides.purpose.dry_run))
}
