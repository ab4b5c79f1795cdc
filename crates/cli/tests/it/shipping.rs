//! The schema, the completions and the files in `deploy`.

use std::process::Command;

use waybill_testkit::{install, output};

use crate::docs::{blocks, pages};
use crate::harness::{Shop, root};

#[test]
fn the_schema_takes_every_example_and_refuses_a_wrong_key() {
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
    let wrong = shop.write("wrong.yaml", "{name: a, source: {postgres: {tabels: []}}, sink: log}");
    assert!(validate(&[wrong]).unwrap_err().to_string().contains("tabels"));
}

#[test]
fn bash_completes_a_command() {
    let shop = Shop::new("");
    let script = shop.write("completions", shop.run(&["completions", "bash"]).succeeded().stdout);
    let ask = r#". "$0"; COMP_WORDS=(waybill ver); COMP_CWORD=1; _waybill waybill ver waybill; echo "${COMPREPLY[@]}""#;
    assert_eq!(output(Command::new("bash").args(["-c", ask]).arg(script)).unwrap(), "verify\n");
}

#[test]
fn the_alerts_fire_on_the_bad_days() {
    let mut promtool = Command::new(install::promtool().unwrap());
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
