//! The loader's messages, and the loader on arbitrary text.

use std::collections::HashMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use waybill_core::Diagnostic;
use waybill_engine::Target;

use crate::{Overrides, Pipeline};

fn load_text(text: &str, value: &str) -> (Option<Pipeline>, Vec<Diagnostic>) {
    let variables = HashMap::from([("V".into(), value.into())]);
    let overrides = Overrides { variables, ..Overrides::default() };
    let mut diagnostics = Vec::new();
    let pipeline = crate::load::load_text(text, &overrides, &mut diagnostics);
    (pipeline, diagnostics)
}

/// Each diagnostic for `text`: the text that it points at, its message and its fix.
fn messages(text: &str) -> Vec<String> {
    let (_, mut diagnostics) = load_text(text, "x");
    diagnostics.sort_by_key(|diagnostic| diagnostic.span.as_ref().unwrap().bytes.start);
    let show = |diagnostic: Diagnostic| {
        format!("{}: {diagnostic}", &text[diagnostic.span.clone().unwrap().bytes])
    };
    diagnostics.into_iter().map(show).collect()
}

fn with_source(source: &str) -> Vec<String> {
    messages(&format!("{{name: a, source: {source}, sink: {{log: {{topic: t}}}}}}"))
}

fn with_sink(sink: &str) -> Vec<String> {
    messages(&format!("{{name: a, source: {{postgres: {{url: 'postgres://u@h'}}}}, sink: {sink}}}"))
}

#[test]
fn a_misspelt_key_is_reported_once_and_not_also_as_missing() {
    assert_eq!(
        with_source("{postgres: {ulr: 'postgres://u@h'}}"),
        ["ulr: unknown key `ulr` (fix: did you mean `url`?)"]
    );
}

#[test]
fn a_required_key_is_reported_with_an_example() {
    assert_eq!(
        with_source("{file: {follow: true}}"),
        ["file: `path` is missing (fix: add `path: changes.jsonl`)"]
    );
}

#[test]
fn an_empty_key_is_absent_unless_its_absence_sends_more() {
    assert_eq!(with_source("{postgres: {url: 'postgres://u@h', slot: , snapshot: }}"), [""; 0]);
    let empty = with_source("{postgres: {url: 'postgres://u@h', tables: }}");
    assert!(
        matches!(&empty[..], [only] if only.starts_with("tables: `tables` is empty")),
        "{empty:?}"
    );
}

#[test]
fn every_wrong_value_is_reported_with_what_would_be_right() {
    assert_eq!(
        with_source("{generator: {rpu: -1, duration: 5, valueBlob: '?'}}"),
        [
            "-1: expected a whole number from 0 to 1000000000",
            "5: expected a duration here (fix: write a time of up to a year, \
             such as 500ms or 1m30s)",
            "'?': this is not Base64",
        ]
    );
    assert_eq!(
        with_sink("{log: {truncate: hlat}}"),
        ["hlat: `hlat` is not one of the choices here (fix: did you mean `halt`?)"]
    );
}

#[test]
fn keys_and_choices_are_read_in_any_letter_case() {
    assert_eq!(with_sink("{LOG: {Format: Debezium, SCHEMAS: True}}"), [""; 0]);
}

#[test]
fn a_key_that_the_format_does_not_use_is_refused() {
    assert_eq!(
        with_sink("{log: {decimals: string}}"),
        ["decimals: `decimals` has no effect without `format: debezium` \
          (fix: remove it, or set `format: debezium`)"]
    );
}

#[test]
fn an_unknown_key_that_could_be_a_password_is_not_repeated() {
    let (_, diagnostics) = load_text("{name: a, source: generator, sink: log, 'p@ss word': }", "x");
    assert_eq!(Vec::from_iter(diagnostics.iter().map(|it| &*it.message)), ["unknown key"]);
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
        let vertices = kinds.iter().enumerate();
        let vertices = vertices.map(|(name, kind)| format!("{{name: {name}, {kind}}},"));
        let edges = (1..kinds.len()).map(|to| (to - 1, to)).chain(edges);
        let edges = edges.map(|(from, to)| format!("{{from: {from}, to: {to}}},"));
        let (vertices, edges) = (String::from_iter(vertices), String::from_iter(edges));
        let spec = format!("{{vertices: [{vertices}], edges: [{edges}]}}");
        let text = format!("{{kind: Pipeline, metadata: {{name: p}}, spec: {spec}}}");
        let (pipeline, diagnostics) = load_text(&text, "x");
        prop_assert_eq!(pipeline.is_none(), diagnostics.iter().any(Diagnostic::is_error));
        let Some(pipeline) = pipeline else { return Ok(()) };
        let sources = pipeline.sources().count();
        prop_assert_eq!(sources, kinds.iter().filter(|kind| kind.starts_with("source")).count());
        for (_, target) in pipeline.vertices.iter().flat_map(|vertex| &vertex.edges) {
            let exists = match *target {
                Target::Vertex(index) => (sources..pipeline.vertices.len()).contains(&index),
                Target::Output(index) => index < pipeline.outputs.len(),
            };
            prop_assert!(exists);
        }
    }

    #[test]
    fn a_variable_stays_text(value in r#"[a:#,'"${}\[\]\n é]{1,8}"#) {
        let text = "name: a # ${UNSET}\nsource: {postgres: {url: 'postgres://u@h'}}\n\
                    sink: {log: {source_id: é${V}_${W:-w}$${V}}}";
        let (pipeline, diagnostics) = load_text(text, &value);
        prop_assert!(diagnostics.is_empty(), "{diagnostics:?}");
        let source_id = &pipeline.as_ref().unwrap().outputs[0].encoder.config.source_id;
        prop_assert_eq!(source_id, &format!("é{value}_w${{V}}"));
    }
}
