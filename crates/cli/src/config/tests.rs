//! The loader on arbitrary text. Its messages are tested through the binary.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn load_text(text: &str, value: &str) -> (Option<Pipeline>, Vec<Problem>) {
    let file = Arc::new(SourceFile { path: "p.yaml".into(), text: text.into() });
    let variables = HashMap::from([("V".into(), value.into())]);
    let overrides = Overrides { variables, brokers: None, needs_brokers: true };
    let mut problems = Vec::new();
    let pipeline =
        read(&mut Reader { problems: &mut problems, folder: "absent".into() }, &file, &overrides);
    (pipeline, problems)
}

const PIECES: [&str; 28] = [
    "name", "source", "postgres", "url", "sink", "kafka", "log", "tables", "kcop", ": ", ": ",
    "\n", "\n  ", "\r\n    ", "[", "]", "{", "}", ", ", "${V}", "${", "$", "&a ", "*a", "é", "\"",
    "- ", "---",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn a_file_that_does_not_load_has_an_error_in_it(pieces in vec(select(&PIECES[..]), 0..16)) {
        let text = pieces.concat();
        let (pipeline, problems) = load_text(&text, "x");
        prop_assert!(pipeline.is_some() || problems.iter().any(Problem::is_error));
        for place in problems.iter().filter_map(|problem| problem.place.as_ref()) {
            prop_assert!(text.is_char_boundary(place.bytes.start));
        }
    }

    #[test]
    fn a_variable_stays_text(value in r#"[a:#,'"${}\[\]\n é]{1,8}"#) {
        let text = "name: a # ${UNSET}\nsource: {postgres: {url: 'postgres://u@h'}}\nsink: {log: {source_id: é${V}_${W:-w}$${V}}}";
        let (pipeline, problems) = load_text(text, &value);
        prop_assert!(problems.is_empty(), "{problems:?}");
        prop_assert_eq!(pipeline.unwrap().layout.source_id, format!("é{value}_w${{V}}"));
    }
}
