//! Writes `docs/reference.md` from the declared keys, and checks the declarations.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use waybill_core::{SourceFile, Span};

use crate::key::{AnyKey, Declaration, IfAbsent, KeySet, Shape};
use crate::reader::{Reader, Section};
use crate::{graph_form, short_form};

const INTRODUCTION: &str = "\
# Reference: every key of the pipeline file

This page is generated from the loader's own declarations, as is the JSON Schema that
`waybill schema` prints. [The pipeline file](pipeline.md) is the introduction.

A list with one item can be written as that item. A path starts at the folder of the pipeline file.
A duration is written like `500ms` or `1m30s`, and a size like `512KiB`.
";

/// Every key set of the file, each ahead of the sets inside it.
fn all_sets() -> Vec<&'static KeySet> {
    fn visit_set(set: &'static KeySet, found: &mut Vec<&'static KeySet>) {
        if let Some(namesake) = found.iter().find(|other| other.title == set.title) {
            assert_eq!(namesake.names(), set.names(), "two sets are titled {}", set.title);
            return;
        }
        found.push(set);
        set.included.iter().for_each(|included| visit_set(included, found));
        set.own.iter().for_each(|key| visit_shape(&key.shape(), found));
    }
    fn visit_shape(shape: &Shape, found: &mut Vec<&'static KeySet>) {
        match shape {
            Shape::Object { keys, .. } => visit_set(keys, found),
            Shape::List(inner)
            | Shape::Map(inner)
            | Shape::Hidden(inner)
            | Shape::Nullable(inner) => visit_shape(inner, found),
            Shape::AnyOf(shapes) => shapes.iter().for_each(|shape| visit_shape(shape, found)),
            _ => {}
        }
    }
    let mut found = Vec::new();
    visit_set(&short_form::KEYS, &mut found);
    visit_set(&graph_form::KEYS, &mut found);
    found
}

fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for set in all_sets() {
        _ = write!(page, "\n## {}\n\nSee [{1}]({1}).", set.title, set.page);
        if !set.included.is_empty() {
            let links: Vec<_> = set.included.iter().map(|included| link(included)).collect();
            let also = if set.own.is_empty() { "" } else { "also " };
            _ = write!(page, " This map {also}takes the keys under {}.", links.join(" and "));
        }
        page += "\n";
        if !set.own.is_empty() {
            page += "\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n";
            page.extend(set.own.iter().map(|key| row(*key)));
        }
    }
    page
}

fn row(key: &dyn AnyKey) -> String {
    let Declaration { name, description, if_absent, .. } = key.declaration();
    let default = match if_absent {
        IfAbsent::Unset => String::new(),
        IfAbsent::Default(text) => format!("`{text}`"),
        IfAbsent::Required { .. } => "required".into(),
    };
    format!("| `{name}` | {} | {default} | {description} |\n", describe(&key.shape()))
}

fn describe(shape: &Shape) -> String {
    match shape {
        Shape::Text(name) | Shape::Pattern { name, .. } => (*name).into(),
        Shape::Boolean => "boolean".into(),
        Shape::Integer { min, max } if *max >= i32::MAX.into() => format!("integer from {min}"),
        Shape::Integer { min, max } => format!("integer, {min} to {max}"),
        Shape::Number { min, max } => format!("number, {min} to {max}"),
        Shape::Choice(words) => format!("`{}`", words.join("`, `")),
        Shape::List(item) => format!("list of {}", describe(item)),
        Shape::Map(value) if matches!(**value, Shape::Any) => "map".into(),
        Shape::Map(value) => format!("map of {}", describe(value)),
        Shape::Object { keys, .. } => link(keys),
        Shape::AnyOf(shapes) => {
            let shown = shapes.iter().filter(|shape| !matches!(shape, Shape::Hidden(_)));
            shown.map(describe).collect::<Vec<_>>().join(" or ")
        }
        Shape::Nullable(shape) => format!("{} or null", describe(shape)),
        Shape::Hidden(_) | Shape::Any => "any".into(),
    }
}

fn link(set: &KeySet) -> String {
    let anchor = set.title.to_lowercase().replace(' ', "-").replace('`', "");
    format!("[{}](#{anchor})", set.title)
}

#[test]
fn the_reference_page_of_keys_is_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");
    if std::env::var_os("WAYBILL_WRITE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    let written = std::fs::read_to_string(path).unwrap();
    assert!(written == page(), "run this test with WAYBILL_WRITE_DOCS=1");
}

#[test]
fn every_default_is_a_valid_value_of_its_key() {
    let file = Arc::new(SourceFile { path: String::new(), text: String::new() });
    let section = Section::empty(&Span::new(&file, 0..0));
    for key in all_sets().iter().flat_map(|set| set.own) {
        let Declaration { name, if_absent: IfAbsent::Default(text), .. } = key.declaration() else {
            continue;
        };
        let mut diagnostics = Vec::new();
        let is_valid =
            key.has_valid_default(&mut Reader::for_file(Path::new(""), &mut diagnostics), &section);
        assert!(is_valid && diagnostics.is_empty(), "{name}: {text}: {diagnostics:?}");
    }
}

#[test]
fn no_map_has_two_keys_of_one_name() {
    for set in all_sets() {
        let mut names: Vec<_> = set.names().iter().map(|name| name.to_lowercase()).collect();
        names.sort();
        assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None, "in {}", set.title);
    }
}
