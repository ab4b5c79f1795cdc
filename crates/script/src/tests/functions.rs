//! Each function's example, the reference page, and the edges that examples do not show.

use std::fmt::Write;

use proptest::prelude::*;

use super::{raw, run};
use crate::functions::{SECTIONS, Type, all};

const INTRODUCTION: &str = "# Script functions

This page is generated from the functions' source, and a test runs every example. Positions start
at 1, and count characters in text and bytes in bytes. A null argument makes the result null, unless
the function says otherwise. [Scripts](scripts.md) describes the language.

The examples run on an update of the record `EMP`, whose `STATE` changes from `NJ` to `NY`. Its `ID`
is a `PIC 9(4)` of 42, its `PAY` is 1234.50, and `PHONE` occurs twice, with the second blank. The
source is `CDCIN`, and the targets are `OUT` and `KEYED`. For a statement, the example shows a part
of the message: topic, key, value and headers.
";

fn execute(statements: &str) -> String {
    let script = format!(
        "DESCRIPTION COBOL /+ 01 EMP. 05 ID PIC 9(4). 05 STATE PIC XX. 05 PAY PIC S9(5)V99 COMP-3. \
             05 PHONE PIC XXX OCCURS 2. +/ AS EMP;
         DESCRIPTION COBOL /+ 01 HEAD. 05 CODE PIC X(6). +/ AS HEAD;
         DATASTORE cdc://host/a/e OF VSAMCDC AS CDCIN DESCRIBED BY EMP, HEAD;
         DATASTORE kafka:///out OF JSON AS OUT DESCRIBED BY EMP, HEAD;
         DATASTORE kafka:///keyed/ OF JSON AS KEYED DESCRIBED BY EMP;
         CREATE PROC SEND AS SELECT {{ REPLICATE(OUT) }} FROM CDCIN;
         CREATE PROC SEND_PHONE AS SELECT {{ SETHEADER(OUT, 'phone', PHONE) REPLICATE(OUT) }} \
             FROM CDCIN;
         PROCESS INTO OUT SELECT {{ IF 0 {{ NORM(SEND_PHONE, PHONE) }} {statements} }} \
             FROM CDCIN;"
    );
    let [before, after] = ["NJ", "NY"].map(|state| raw(&format!("0042{state}|0123450C|555   ")));
    let txn = r#""txn":"C9D4E2E4404040400417FC9700000000""#;
    let images = format!(r#""before_raw":"{before}","after_raw":"{after}""#);
    let journal = format!(
        r#"{{{txn},"op":"update","table":"EMP",{images},"user":"PAYROLL"}}
           {{{txn},"op":"commit","time":"2021-08-20T15:12:33.086193Z"}}"#
    );
    // An update that changes the key first writes a delete for the old key.
    let mut lines = run(&script, &journal);
    let expected = if statements.contains("SETURLKEY") { 2 } else { 1 };
    assert_eq!(lines.len(), expected, "{statements}: {lines:?}");
    lines.pop().unwrap()
}

fn evaluate(expression: &str) -> String {
    let line = execute(&format!("SETHEADER(OUT, 'result', {expression}) REPLICATE(OUT)"));
    line.split_once(" result=").map_or(line.clone(), |(_, result)| result.into())
}

#[test]
fn every_function_example_gives_its_documented_result() {
    for function in all() {
        let (example, expected) = function.example;
        assert!(example.contains(&format!("{}(", function.name())), "{example}");
        match function.returns {
            Type::Nothing => assert!(execute(example).contains(expected), "{}", execute(example)),
            _ => assert_eq!(evaluate(example), expected, "{example}"),
        }
    }
}

#[test]
fn the_reference_page_of_functions_is_up_to_date() {
    let mut page = INTRODUCTION.to_owned();
    for (title, functions) in SECTIONS {
        _ = write!(page, "\n## {title}\n\n| Function | Does | Example |\n|---|---|---|\n");
        for function in functions {
            let (example, result) = function.example;
            _ = writeln!(
                page,
                "| `{}` | {} | `{example}` gives `{result}` |",
                function.signature, function.about
            );
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md");
    if std::env::var_os("WAYBILL_WRITE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "run this test with WAYBILL_WRITE_DOCS=1"
    );
}

#[test]
fn expressions_handle_edge_cases() {
    let raw_record = "GET_RAW_RECORD(CDCIN, AFTER)";
    assert_eq!(evaluate(&format!("LENGTH({raw_record})")), "16");
    for (expression, expected) in [
        ("1 + 2 * -3 - 4 / 8", "-5.5000000000"),
        ("5-2", "3"),
        ("STRING(CDCUID, STATE = X'D5E8', X'4E59' = STATE)", "PAYROLL10"),
        ("NOT 1 = 2 AND 0 OR 2 >= 1", "1"),
        (
            "STRING('A' = 'A  ', 'a' > 'B', '10' < '9', 10 < '9', 1.50 = 1.5, -0.5 < -0.25)",
            "111011",
        ),
        ("STRING(STATE@BEFORE, CDCIN.EMP.STATE, PHONE[1], 'it''s')", "NJNY555it's"),
        ("C2X(STRING('A', X'00ff'))", "4100FF"),
        ("C2X(CONVERT_CCSID(STATE, 819, 1047))", "4E59"),
        ("C2X(CONVERT_CCSID('[', 37, 1208))", "BA"),
        ("C2X(RTRIM(X'C14040', X'40'))", "C1"),
        ("STRING(ROUND(1250, -2), ' ', ROUND(1.5, 3), ' ', MOD(7.5, -2))", "1300 1.500 1.5"),
        (
            "99999999999999999999999999999999999999 + 1",
            "error: ADD: the result has more than 38 digits",
        ),
        ("1 / (PAY - PAY)", "error: DIVIDE: the divisor is zero"),
        ("LEFT('a', -1)", "error: LEFT: a length or a position is negative"),
        ("STATE + 1", "error: ADD: a value is not a number of up to 38 digits"),
        ("PHONE[ID]", "error: subscript 42 is outside `PHONE`, which occurs 2 times"),
        ("HEAD.CODE", "error: the script reads `HEAD.CODE`, but the record is one of `EMP`"),
        (
            "CONVERT_CCSID('€', 37, 1208)",
            "error: CONVERT_CCSID: a value has a character that is not in code page 37",
        ),
    ] {
        assert_eq!(evaluate(expression), expected, "{expression}");
    }
}

#[test]
fn every_script_ends_in_bounded_memory() {
    for (statements, limit) in [
        ("FOR I = 1 TO 999999999999 { }", "limit of 1000000 loops"),
        ("V = 'x' FOR I = 1 TO 99 { V = STRING(V, V) }", "limit of 16 MiB"),
        ("FOR I = 1 TO 9999 { SETHEADER(OUT, I, 0) }", "limit of 1000 headers"),
        (
            "V = 'x' FOR I = 1 TO 22 { V = STRING(V, V) } \
             FOR I = 1 TO 999 { SETHEADER(OUT, I, V) }",
            "limit of 256 MiB",
        ),
    ] {
        assert!(execute(statements).contains(limit), "{statements}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn decimal_arithmetic_agrees_with_integer_arithmetic(a in -99_999..99_999i64, b in 1..999i64) {
        let (x, y) = (format!("({a} * 0.01)"), format!("({b} * 0.1)"));
        let results = evaluate(&format!(
            "STRING(ROUND(({x} + {y}) * 100), ' ', ROUND({x} * {y} * 1000), ' ', \
             ROUND(MOD({x}, {y}) * 100), ' ', ROUND({a} / {b}))"
        ));
        let quotient = (a as f64 / b as f64).round() as i64;
        prop_assert_eq!(results, format!("{} {} {} {quotient}", a + b * 10, a * b, a % (b * 10)));
    }
}
