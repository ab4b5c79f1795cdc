//! The status page, in a real browser.

use serde_json::json;

use crate::harness::{Browser, Shop};

const MARKUP: &str = "<script>document.title='x'</script><img>";
const CELLS: &str = "[...document.querySelectorAll('#rows tr')]
    .map(row => [...row.cells].slice(0, 6).map(cell => cell.textContent).join('|'))";
/// The elements that reach past the window's edge.
const OVERFLOWING: &str = "[...document.querySelectorAll('body :not(svg *)')]
    .filter(it => it.getBoundingClientRect().right > innerWidth).map(it => it.outerHTML)";

#[test]
fn the_page_lists_each_table_as_text_and_fits_a_phone() {
    let long = "w".repeat(60);
    let shop = Shop::new(&format!(
        r#"CREATE TABLE "{MARKUP}" (id int PRIMARY KEY, secret text);
           INSERT INTO "{MARKUP}" VALUES (1, 'private'); CREATE TABLE {long} (id int PRIMARY KEY)"#
    ));
    let mut running = shop.spawn(&["--admin", "0"]);
    let mut browser = Browser::open(&running.admin());
    running.await_log("streaming from");
    shop.sql(&format!(
        r#"INSERT INTO {long} VALUES (1), (2), (3); UPDATE "{MARKUP}" SET secret = 'hush';
           DELETE FROM {long} WHERE id > 1"#
    ));
    let rows =
        [format!("public.{MARKUP}|in step|0|1|0|1"), format!("public.{long}|in step|3|0|2|0")];
    let shown = browser.await_texts(&[&shop.name, "running", "postgres", "Records committed\n7"]);
    assert!(!shown.contains("private") && !shown.contains("hush"), "{shown}");
    running.await_that("the rows", |_| browser.evaluate(CELLS) == json!(rows));
    let elements =
        "['script', 'img', '#drawing path'].map(it => document.querySelectorAll(it).length)";
    assert_eq!(browser.evaluate(elements), json!([1, 0, 1]));
    assert_eq!(browser.evaluate("document.title"), json!(shop.name));

    for width in [1280, 900, 600, 320] {
        browser.set_width(width);
        running.await_that("the width", |_| browser.evaluate("innerWidth") == width);
        assert_eq!(browser.evaluate(OVERFLOWING), json!([]), "at {width} pixels");
    }
    browser.evaluate("byId('find').value = 'WWW'; byId('find').dispatchEvent(new Event('input'))");
    assert_eq!(browser.evaluate(CELLS), json!(rows[1..]));
    running.stop();
    browser.await_texts(&["not answering"]);
}

#[test]
fn the_page_shows_an_error_as_text() {
    let shop = Shop::new("");
    // A server that does not answer is retried, and its error is on the page meanwhile.
    let nowhere =
        format!("DATABASE_URL=postgres://nobody@/x?host={}/<img>", shop.folder.path().display());
    let mut running = shop.spawn(&["--admin", "0", "--set", &nowhere]);
    let mut browser = Browser::open(&running.admin());
    browser.await_texts(&["<img>", "Fix: "]);
    assert_eq!(browser.evaluate("document.images.length"), 0);
}
