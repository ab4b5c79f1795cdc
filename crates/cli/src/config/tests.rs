//! The loader on arbitrary text. Its messages are tested through the binary.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use waybill_engine::Target;

use super::*;

fn load_text(text: &str, value: &str) -> (Option<Pipeline>, Vec<Diagnostic>) {
    let variables = HashMap::from([("V".into(), value.into())]);
    let overrides = Overrides { variables, ..Overrides::default() };
    let mut diagnostics = Vec::new();
    let pipeline = super::load_text(text, &overrides, &mut diagnostics);
    (pipeline, diagnostics)
}

const PIECES: [&str; 28] = [
    "name", "source", "postgres", "url", "sink", "kafka", "log", "tables", "kcop", ": ", ": ",
    "\n", "\n  ", "\r\n    ", "[", "]", "{", "}", ", ", "${V}", "${", "$", "&a ", "*a", "é", "\"",
    "- ", "---",
];

const VERTICES: [&str; 6] = [
    "source: {http: {decode: journal}, transformer: {function: t}}",
    "source: generator",
    "function: f",
    "udf: {container: {command: [g]}}",
    "sink: {log: {}, fallback: {udsink: {function: h}}}",
    "function: i",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_file_that_does_not_load_has_an_error_in_it(pieces in vec(select(&PIECES[..]), 0..16)) {
        let text = pieces.concat();
        let (pipeline, diagnostics) = load_text(&text, "x");
        prop_assert!(pipeline.is_some() || diagnostics.iter().any(Diagnostic::is_error));
        for span in diagnostics.iter().filter_map(|diagnostic| diagnostic.span.as_ref()) {
            prop_assert!(text.is_char_boundary(span.bytes.start));
        }
    }

    #[test]
    fn a_graph_that_loads_has_its_sources_first_and_no_edge_to_nowhere(
        kinds in vec(select(&VERTICES[..]), 0..4),
        edges in vec((0..6usize, 0..6usize), 0..3),
    ) {
        let kinds = [&VERTICES[..1], &kinds, &["sink: log"]].concat();
        let vertices = kinds.iter().enumerate().map(|(name, kind)| format!("{{name: {name}, {kind}}},"));
        let edges = (1..kinds.len()).map(|to| (to - 1, to)).chain(edges).map(|(from, to)| format!("{{from: {from}, to: {to}}},"));
        let (vertices, edges) = (String::from_iter(vertices), String::from_iter(edges));
        let text = format!("{{kind: Pipeline, metadata: {{name: p}}, spec: {{vertices: [{vertices}], edges: [{edges}]}}}}");
        let (pipeline, diagnostics) = load_text(&text, "x");
        prop_assert_eq!(pipeline.is_none(), diagnostics.iter().any(Diagnostic::is_error));
        let Some(pipeline) = pipeline else { return Ok(()) };
        prop_assert_eq!(pipeline.sources().count(), kinds.iter().filter(|kind| kind.starts_with("source")).count());
        for (_, target) in pipeline.vertices.iter().flat_map(|vertex| &vertex.edges) {
            let exists = match *target {
                Target::Vertex(index) => (pipeline.sources().count()..pipeline.vertices.len()).contains(&index),
                Target::Output(index) => index < pipeline.outputs.len(),
            };
            prop_assert!(exists);
        }
    }

    #[test]
    fn a_variable_stays_text(value in r#"[a:#,'"${}\[\]\n é]{1,8}"#) {
        let text = "name: a # ${UNSET}\nsource: {postgres: {url: 'postgres://u@h'}}\nsink: {log: {source_id: é${V}_${W:-w}$${V}}}";
        let (pipeline, diagnostics) = load_text(text, &value);
        prop_assert!(diagnostics.is_empty(), "{diagnostics:?}");
        prop_assert_eq!(&pipeline.unwrap().outputs[0].encoder.config.source_id, &format!("é{value}_w${{V}}"));
    }
}
