//! The manual's examples, run as written.
//!
//! A `yaml` block is a pipeline, and must pass `check`. A block with a file name after its language
//! is that file, and a script must pass `check` too. A `records` block is what the page's pipeline
//! delivers for the `sql` block above. A `target` block holds the rows of the table that it names,
//! once the pipeline has run into PostgreSQL. That pipeline may read the one of a `records` block above.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::harness::{
    KAFKA, MARIADB, MYSQL, Running, Shop, assert_lines, database, in_source_order, root,
};

const WHILE_RUNNING: &str = "-- With waybill running:";

pub fn pages() -> Vec<(PathBuf, String)> {
    let manual = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let manual = manual.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let paths = manual.chain(["README.md", "ARCHITECTURE.md"].map(|name| root().join(name)));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// The info string and the text of each fenced code block.
pub fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// Runs the pipeline, and compares all that it delivers with records in the manual's form.
fn check_delivery(shop: &Shop, before: &str, changes: &str, expected: &str) {
    let mut delivered = 0;
    for script in [before, changes] {
        shop.sql(script);
        delivered += shop.catch_up().delivered();
    }
    let topics = expected.lines().filter_map(|line| line.split_whitespace().next());
    let topics: BTreeSet<_> = topics.map(|topic| topic.replace("shop", &shop.name)).collect();
    let records = in_source_order(&Vec::from_iter(topics));
    let lines: Vec<_> =
        records.iter().map(|r| r.line().replace(&shop.name, "shop").replace('\0', r"\0")).collect();
    assert_lines(&lines, expected);
    assert_eq!(delivered, lines.len());
}

#[test]
fn every_example_gives_the_records_shown() {
    let mut compared = 0;
    for (_, page) in pages() {
        let mut files = Vec::new();
        let mut sql = "";
        let mut upstream = None;
        for (heading, text) in blocks(&page) {
            match heading.split_once(' ').unwrap_or((heading, "")) {
                ("yaml", "") => files.push(("pipeline.yaml", text)),
                ("sql", "") => sql = text,
                ("records", "") => {
                    let text_of_files = String::from_iter(files.iter().map(|(_, text)| *text));
                    let shop = Shop::at(&database::of_example(&text_of_files).shared_url(), "");
                    for (name, text) in &files {
                        shop.write_example(name, text);
                    }
                    if shop.database.supports_send_function() {
                        shop.sql(&shop.run(&["sql"]).stdout);
                    }
                    let sql = sql.replace("'shop.", "'$NAME.");
                    let (before, changes) = sql.split_once(WHILE_RUNNING).unwrap_or((&sql, ""));
                    check_delivery(&shop, before, changes, text);
                    compared += 1;
                    upstream = Some(shop);
                }
                ("target", table) => {
                    let shop = upstream.take().unwrap_or_else(|| Shop::new(""));
                    for (name, text) in &files {
                        shop.write_example(name, text);
                    }
                    shop.catch_up();
                    assert_eq!(shop.sql(&format!("TABLE {table}")), text.trim_end());
                }
                (_, "") => {}
                (_, name) => files.push((name, text)),
            }
        }
        let shop = Shop::new("");
        for (name, text) in &files {
            shop.write_example(name, text);
        }
        for (name, text) in files.iter().filter(|(name, _)| *name == "pipeline.yaml") {
            shop.write_example(name, text);
            shop.waybill("check", &[]).succeeded();
        }
        for (name, _) in files.iter().filter(|(name, _)| name.ends_with(".sqd")) {
            shop.run(&["check", name]).succeeded();
        }
    }
    assert!(compared >= 7);
}

#[test]
fn the_shop_example_gives_the_record_in_the_readme() {
    let shop = Shop::new("");
    let read = shop.copy_example("shop");
    check_delivery(
        &shop,
        &read("schema.sql"),
        &read("changes.sql"),
        r#"shop.public.stock {"sku":"tea"} {"sku":"tea","quantity":10} A_ENTTYP=RR
           shop.public.orders {"id":7} {"id":7,"region":"eu","total":19.90} A_ENTTYP=PT region=eu
           shop.public.stock {"sku":"tea"} {"sku":"tea","quantity":9} A_ENTTYP=UP
           shop.public.clicks null {"page":"/thanks"} A_ENTTYP=PT
           shop.public.orders {"id":7} null A_ENTTYP=DL"#,
    );

    let mut tail = shop.command(&["tail", &shop.topic("orders"), "--brokers", &KAFKA.brokers]);
    let shown = Running::spawn(tail.args(["--from-beginning", "--until-caught-up"])).wait();
    let shown = shown.succeeded().stdout.replace(&shop.name, "shop");
    let without_numbers = |text: &str| text.replace(|c: char| c.is_ascii_hexdigit(), "");
    let readme = std::fs::read_to_string(root().join("README.md")).unwrap();
    let (_, record) = blocks(&readme).find(|(language, _)| *language == "text").unwrap();
    assert!(without_numbers(&shown).starts_with(&without_numbers(record)), "{shown}");
}

#[test]
fn the_mysql_example_runs_with_no_more_than_its_grants() {
    for server in [&*MYSQL, &*MARIADB] {
        let shop = Shop::on_mysql(server, "");
        let read = shop.copy_example("mysql");
        let url = shop.url.replace("root@", &format!("waybill_{}:change-me@", shop.name));
        shop.write_example("pipeline.yaml", &read("pipeline.yaml").replace("${MYSQL_URL}", &url));
        check_delivery(
            &shop,
            &read("schema.sql").replace("shop", &shop.name),
            &read("changes.sql"),
            r#"shop.shop.stock {"sku":"tea"} {"sku":"tea","quantity":10}
               shop.shop.orders {"id":7} {"id":7,"region":"eu","total":19.90} region=eu
               shop.shop.stock {"sku":"tea"} {"sku":"tea","quantity":9}
               shop.shop.orders {"id":7} null region=eu"#,
        );
    }
}

#[test]
fn every_link_in_the_manual_resolves() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, page) in pages() {
        for link in page.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{} links to {link}", path.display());
            if !section.is_empty() {
                let text = std::fs::read_to_string(target).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|line| anchor(line) == section), "{link} has no heading");
            }
        }
    }
}
