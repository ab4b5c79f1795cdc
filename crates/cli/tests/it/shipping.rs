//! The schema, the completions and the files in `deploy`.

use std::process::Command;

use waybill_testkit::{install, output};

use crate::docs::{blocks, pages};
use crate::harness::{Shop, root};

#[test]
fn the_schema_takes_every_example_and_refuses_wrong_keys_and_values() {
    let shop = Shop::new("");
    let schema = shop.write("schema.json", shop.run(&["schema"]).succeeded().stdout);
    let validate = |files: &[_]| {
        let mut validator = Command::new(install::python().unwrap().join("check-jsonschema"));
        output(validator.arg("--schemafile").arg(&schema).args::<_, &std::path::PathBuf>(files))
    };
    let pages = pages();
    let texts =
        pages.iter().flat_map(|(_, page)| blocks(page)).filter(|(heading, _)| *heading == "yaml");
    let mut files = Vec::from_iter(
        texts.enumerate().map(|(number, (_, text))| shop.write(&format!("{number}.yaml"), text)),
    );
    let examples = std::fs::read_dir(root().join("examples")).unwrap();
    files.extend(
        examples
            .map(|entry| entry.unwrap().path().join("pipeline.yaml"))
            .filter(|path| path.exists()),
    );
    assert!(files.len() > 15);
    validate(&files).unwrap();
    for (source, sink, culprit) in [
        ("{postgres: {url: u, tabels: []}}", "log", "tabels"),
        ("{postgres: {}}", "log", "'url' is a required"),
        ("{postgres: {url: u, tables: }}", "log", "source.postgres.tables"),
        ("{postgres: {url: u, snapshot: always}}", "log", "always"),
        ("{generator: {duration: 5}}", "log", "source.generator.duration"),
        ("generator", "{kafka: {partitions: 0}}", "sink.kafka.partitions"),
        ("generator", "{log: {tables: {t: {exlude: a}}}}", "exlude"),
    ] {
        let wrong =
            shop.write("wrong.yaml", format!("{{name: a, source: {source}, sink: {sink}}}"));
        let error = validate(&[wrong]).unwrap_err().to_string();
        assert!(error.contains(culprit), "{error}");
    }
}

#[test]
fn bash_completes_a_command() {
    let shop = Shop::new("");
    let script = shop.write("completions", shop.run(&["completions", "bash"]).succeeded().stdout);
    let ask = concat!(
        r#". "$0"; COMP_WORDS=(waybill ver); COMP_CWORD=1; "#,
        r#"_waybill waybill ver waybill; echo "${COMPREPLY[@]}""#
    );
    assert_eq!(output(Command::new("bash").args(["-c", ask]).arg(script)).unwrap(), "verify\n");
}

#[test]
fn the_alert_rules_pass_their_promtool_tests() {
    let mut promtool = Command::new(install::prometheus("promtool").unwrap());
    output(promtool.args(["test", "rules"]).arg(root().join("crates/cli/tests/alerts.yaml")))
        .unwrap();
}

#[test]
fn the_manifests_hold_pipelines_that_pass_the_check() {
    for name in ["database", "replicas"] {
        let manifest =
            std::fs::read_to_string(root().join(format!("deploy/kubernetes/{name}.yaml"))).unwrap();
        let (_, pipeline) = manifest.split_once("pipeline.yaml: |\n").unwrap();
        Shop::with(pipeline.split_once("---").unwrap().0).waybill("check", &[]).succeeded();
    }
}
