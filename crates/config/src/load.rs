//! Loading a file of any form.

use std::path::Path;
use std::sync::Arc;

use waybill_core::text_file::{self, NonUtf8};
use waybill_core::{Diagnostic, SourceFile, Span};
use waybill_kafka::Client;

use crate::context::{Context, Overrides};
use crate::pipeline::{Loaded, Pipeline};
use crate::reader::Reader;
use crate::{client, function, graph_form, short_form, standalone, wiring, yaml};

const SCRIPT_EXTENSIONS: [&str; 2] = ["sqd", "rpl"];

/// Loads a pipeline file or a script, and adds every mistake in it to `diagnostics`. The pipeline
/// must not be run if one of them is an error.
pub fn load(
    path: &Path,
    overrides: &Overrides,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<Loaded> {
    let mut reader = Reader::for_file(path, diagnostics);
    let extension = path.extension().unwrap_or_default();
    if SCRIPT_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        return standalone::load(&mut reader, path, overrides);
    }
    let file = reader.note(text_file::read(path, NonUtf8::Refuse, text_file::SETTINGS_MIB))?;
    read(&mut reader, &file, overrides).map(|pipeline| Loaded::Pipeline(pipeline.into()))
}

/// Loads a pipeline that is in no file. Its paths start at the working directory.
pub fn load_text(
    text: &str,
    overrides: &Overrides,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<Pipeline> {
    let file = Arc::new(SourceFile { path: String::new(), text: text.into() });
    read(&mut Reader::for_file(Path::new(""), diagnostics), &file, overrides)
}

/// Loads a `.properties` file of Kafka client settings.
pub fn load_client(path: &Path, diagnostics: &mut Vec<Diagnostic>) -> Client {
    client::from_file(&mut Reader::for_file(path, diagnostics), path)
}

fn read(
    reader: &mut Reader<'_>,
    file: &Arc<SourceFile>,
    overrides: &Overrides,
) -> Option<Pipeline> {
    let root = reader.note(yaml::parse(file, &overrides.variables))?;
    let start = Span::new(file, 0..0);
    let graph = if graph_form::is_graph_form(&root) {
        graph_form::read(reader, &start, &root)?
    } else {
        short_form::read(reader, &start, &root)
    };
    let context = Context { name: graph.name.clone(), form: graph.form, overrides };
    let graph = graph.in_order(reader);
    let pipeline = wiring::wire(reader, &context, &graph);
    function::report_unused_overrides(reader, &graph, overrides);
    pipeline
}
