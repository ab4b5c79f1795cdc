//! Record files as shops have them, with a copybook and no script.

use crate::harness::{Ended, Shop, assert_lines, encoding_variants};

fn hex(text: &str) -> Vec<u8> {
    let digits = Vec::from_iter(text.chars().filter_map(|digit| digit.to_digit(16)));
    digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
}

fn dry_run(shop: &Shop, copybook: &str, settings: &str, data: impl AsRef<[u8]>) -> Ended {
    shop.write("r.cpy", copybook);
    shop.write("in.bin", data);
    shop.configure_file(
        &format!("path: in.bin, decode: records, copybook: r.cpy, {settings}"),
        "",
        "",
    );
    shop.waybill("run", &["--dry-run"])
}

#[track_caller]
fn values(ended: Ended) -> String {
    let value = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["value"].take();
    String::from_iter(
        ended.succeeded().stdout.lines().map(value).map(|it| it.as_str().unwrap().to_owned()),
    )
}

#[test]
fn copybook_records_are_read_in_every_framing() {
    let records: [&[u8]; 3] = [b"\xF1\x4A\x01\x5C", b"\xF2\xC1\x00\x0D", b"\xF3\xC1\x0B\x0C"];
    let word = |body: &[u8]| [&[0, body.len() as u8 + 4, 0, 0], body].concat();
    let variable = records.map(word);
    for (settings, file, third) in [
        ("", records.concat(), 8),
        ("record_length: 5", records.map(|record| [record, b"\n"].concat()).concat(), 10),
        ("framing: rdw", variable.concat(), 20),
        (
            "framing: rdw, rdw_counts_itself: false, rdw_byte_order: little",
            records.map(|record| [&[0, 0, 4, 0], record].concat()).concat(),
            20,
        ),
        ("framing: blocked", [word(&variable[0]), word(&variable[1..].concat())].concat(), 28),
    ] {
        let shop = Shop::new("");
        shop.write(
            "item.cpy",
            "       01 ITEM.\n          05 ID PIC 9.\n          05 MARK PIC X.\n          \
             05 PRICE PIC S99V9 COMP-3.\n",
        );
        shop.configure_file(
            &format!("path: in.bin, decode: records, copybook: item.cpy, ccsid: 273, {settings}"),
            "tables: {ITEM: {key: [ID]}}",
            "",
        );
        shop.write("in.bin", &file);
        let said = [
            &format!("record 3 of in.bin (byte offset {third})"),
            &*format!(
                "field `PRICE`, at byte 2 of the record and {} of the file, \
                 is not a packed decimal: X'0B0C'",
                third + 2
            ),
        ];
        shop.try_catch_up().exited(1, &said);
        shop.write(
            "in.bin",
            file.iter().map(|&byte| if byte == 0x0B { 0x09 } else { byte }).collect::<Vec<_>>(),
        );
        shop.catch_up();
        assert_lines(
            &shop.lines(),
            r#"NAME.ITEM {"ID":1} {"ID":1,"MARK":"Ä","PRICE":1.5}
               NAME.ITEM {"ID":2} {"ID":2,"MARK":"A","PRICE":0.0}
               NAME.ITEM {"ID":3} {"ID":3,"MARK":"A","PRICE":9.0}"#,
        );
    }
}

#[test]
fn blocks_line_ends_margins_and_spanned_records_give_the_records_of_a_clean_file() {
    let shop = Shop::new("");
    let expected = r#"{"A":"ABCD"}{"A":"EFG "}"#;
    for (settings, data) in [
        ("framing: rdw", hex("00140000 00080000 C1C2C3C4 00080000 C5C6C740")),
        ("framing: rdw", hex("00060100 C1C2 00060200 C3C4 00080000 C5C6C740")),
        ("", hex("C1C2C3C4 15 C5C6C740 15")),
        ("", hex("C1C2C3C4 C5C6C740 0A")),
        ("header_bytes: 1, trailer_bytes: 2", hex("00 C1C2C3C4 C5C6C740 0000")),
        ("header_records: 1, trailer_records: 1", hex("C8C8C8C8 C1C2C3C4 C5C6C740 E3E3E3E3")),
        (
            "framing: blocked, header_records: 1, trailer_records: 1",
            hex("00110000 00050000 C8 00080000 C1C2C3C4 00110000 00080000 C5C6C740 00050000 E3"),
        ),
        ("ccsid: 819", b"ABCD\nEFG \n".into()),
        ("ccsid: 819", b"ABCD\r\nEFG \r\n".into()),
        ("ccsid: 1208", b"\xEF\xBB\xBFABCD\r\n\r\nEFG\r\n\x1A".into()),
        ("ccsid: 819", b"ABCD\nEFG ".into()),
        (
            "ccsid: 819, framing: lines, header_records: 2, trailer_records: 2",
            b"T\n\nABCD\nEFG\n\nZ\n\n".into(),
        ),
        ("ccsid: 819, framing: lines", b"ABCD\nEFG".into()),
    ] {
        assert_eq!(
            values(dry_run(&shop, "05 A PIC X(4).", settings, &data)),
            expected,
            "{data:02X?}"
        );
    }
    let lines = dry_run(&shop, "05 A PIC X(3).", "ccsid: 819", "abc\ndef\nghi\n");
    assert_eq!(values(lines), r#"{"A":"abc"}{"A":"def"}{"A":"ghi"}"#);
    let long = dry_run(&shop, "05 A PIC X. 05 PIC X(299999).", "", vec![0xC1; 900_000]);
    assert_eq!(values(long), r#"{"A":"A"}"#.repeat(3));
}

#[test]
fn a_file_that_does_not_fit_is_refused_with_its_likely_cause_before_anything_is_sent() {
    let shop = Shop::new("");
    for (settings, data, said) in [
        ("", hex("C1C2C3C4C5 C1C2C3C4C5"), "records of 5 bytes would fill it"),
        ("", hex("00080000 C1C2C3C4 00080000 C5C6C7C8"), "set `framing: rdw`"),
        (
            "",
            hex("00050000 C1 00150000 C1C1C1C1 C1C1C1C1 C1C1C1C1 C1C1C1C1 C1 0006 0000 C1C1"),
            "set `framing: rdw`",
        ),
        (
            "ccsid: 819",
            b"abcd\nabcdef\nabc\n".into(),
            "record 2 of in.bin (byte offset 5) has 6 bytes",
        ),
        ("", b"abcdefgh".into(), "set `ccsid: 819`"),
        ("ccsid: 819", b"abc\nde\n\n".into(), "set `framing: lines`"),
        (
            "ccsid: 819",
            b"abcdefg\nabcdefg\nabcdefg\n".into(),
            "has 7 bytes, and the copybook describes at most 4",
        ),
        ("framing: rdw", hex("00040000 C1C2C3C4 00040000 C5C6C7C8"), "rdw_counts_itself: false"),
        (
            "framing: rdw",
            hex("00080000 C1C2C3C4 00060000 C5C6"),
            "has 2 bytes, and the copybook needs 4",
        ),
        ("framing: rdw", hex("00080000 C1C2C3C4 00080000 C5"), "the file ends after 5"),
    ] {
        let ended = dry_run(&shop, "05 A PIC X(4).", settings, data).exited(1, &[said]);
        assert_eq!(ended.stdout, "");
    }
    shop.waybill("check", &["--connect"]).exited(1, &["the file ends after 5"]);
    let varying = "05 N PIC 9. 05 T PIC X OCCURS 0 TO 3 DEPENDING ON N.";
    dry_run(&shop, varying, "", hex("F1C1 F1C2")).exited(1, &["set `framing: layout`"]);
    shop.write("r.cpy", "05 A PIC X(4).");

    let source = "path: in.bin, decode: records, copybook: r.cpy, framing: rdw";
    shop.configure_file(source, "", "on_bad_record: dead-letter");
    shop.write("in.bin", hex("00060000 C5C6"));
    shop.try_catch_up().exited(1, &["has 2 bytes"]);
    shop.append("in.bin", hex("00080000 C1C2C3C4"));
    shop.catch_up().said(&["dead letters: 1"]);
    assert_eq!(shop.values("in"), [r#"{"A":"ABCD"}"#]);
}

#[test]
fn a_growing_file_keeps_the_framing_that_it_was_found_to_have() {
    let shop = Shop::new("");
    shop.write("r.cpy", "05 A PIC X(3).");
    shop.configure_file(
        "path: in, decode: records, copybook: r.cpy, ccsid: 819, follow: true",
        "",
        "",
    );
    shop.write("in", "");
    for more in ["abc\nd", "e\n", "f\n"] {
        shop.append("in", more);
        shop.catch_up();
    }
    assert_eq!(shop.values("in"), [r#"{"A":"abc"}"#, r#"{"A":"de "}"#, r#"{"A":"f  "}"#]);

    shop.configure_file("path: in, decode: records, copybook: r.cpy, ccsid: 819", "", "");
    shop.append("in", "g");
    shop.catch_up();
    shop.append("in", "h\n");
    shop.try_catch_up().exited(1, &["in ended within record 4, and has grown since"]);
}

#[test]
fn each_type_of_record_is_a_table_and_no_alternative_is_guessed() {
    let shop = Shop::new("");
    shop.write("PART.cpy", "05 K PIC X. 05 :P:-N PIC 9.");
    let copybook = "01 HEAD. COPY PART REPLACING ==:P:== BY ==H==.
        01 LINE. COPY PART REPLACING ==:P:== BY ==L==. 05 PAY PIC S9(3) COMP-3 OCCURS 3 DEPENDING ON L-N.";
    let data = hex("C840 D3F2 001C 4040 D3F0");
    dry_run(&shop, copybook, "", &data)
        .exited(2, &["any of `HEAD`, `LINE`", "redefines: {HEAD: {FIELD: VALUE}"]);
    let settings = "framing: layout, redefines: {HEAD: {K: H}, line: otherwise}";
    let zeros = dry_run(&shop, copybook, &format!("{settings}, blank_numbers: as-zero"), &data);
    assert!(values(zeros).contains(r#""H-N":0}{"K":"L","L-N":2,"PAY":[1,0]}"#));
    dry_run(&shop, copybook, &format!("{settings}, blank_numbers: invalid"), &data)
        .exited(1, &["`H-N`"]);
    dry_run(&shop, copybook, settings, &data).succeeded();
    shop.catch_up();
    assert_eq!(shop.values("HEAD"), [r#"{"K":"H","H-N":null}"#]);
    let mut lines = shop.values("LINE");
    lines.sort();
    assert_eq!(lines, [r#"{"K":"L","L-N":0,"PAY":[]}"#, r#"{"K":"L","L-N":2,"PAY":[1,null]}"#]);
}

#[test]
fn a_first_look_needs_only_the_copybook_and_the_data() {
    let shop = Shop::new("");
    let copybook = "       01 R.\n          05 K PIC X.\n          05 PAY PIC S9(3) COMP-3.\n          \
        05 TXT REDEFINES PAY PIC XX.\n";
    shop.write("in.bin", hex("00070000 D7 123D 00070000 E3 C1C2"));
    let cards = String::from_iter(copybook.lines().map(|line| format!("{line:80}")));
    let unusual = [copybook.replace('\n', "\u{85}"), cards].map(String::into_bytes);
    for saved in encoding_variants(copybook).into_iter().chain(unusual) {
        shop.write("r.cpy", saved);
        let shown = shop.run(&["inspect", "r.cpy", "in.bin"]).succeeded().stdout;
        let expected = r#"offset  size  item
     0     3  01 R
     0     1    05 K    X
     1     2    05 PAY  S9(3) COMP-3
     1     2    05 TXT  XX REDEFINES

A record has at most 3 bytes.
`redefines` must choose among PAY, TXT.
The file has 14 bytes, and is read with `framing: rdw, ccsid: 1047`.

record 1
{"K":"P","PAY":-123,"TXT":"\u0012\u0015"}

record 2
{"K":"T","PAY":"X'C1C2'","TXT":"AB"}
"#;
        assert_eq!(shown, expected);
    }
    shop.write("r.cpy", hex("40404040404040 F0F1 40 D9 40 D7C9C3 40 E7 4B 15"));
    shop.run(&["inspect", "r.cpy"]).exited(2, &["r.cpy is still in EBCDIC"]);
}

#[test]
fn a_script_names_one_of_two_tables_by_its_schema_and_reads_db2s_dates() {
    let shop = Shop::new("");
    shop.write("t.ddl", "CREATE TABLE X.T (EUR DATE, USA DATE); CREATE TABLE Y.T (B INT);");
    shop.write("in", r#"{"op":"insert","schema":"X","table":"T","after":{"EUR":"04.03.2021","USA":"03/24/2021"}}"#);
    shop.configure_file("path: in, decode: journal", "", "steps: {script: s.sqd}");
    let run = |alias: &str| {
        let script = format!(
            "DESCRIPTION DB2SQL t.ddl AS {alias};
             DATASTORE cdc://any OF UTSCDC AS CDCIN DESCRIBED BY {alias};
             DATASTORE kafka:///out OF JSON AS OUT DESCRIBED BY {alias};
             PROCESS INTO OUT SELECT {{ REPLICATE(OUT) }} FROM CDCIN;"
        );
        shop.write("s.sqd", script);
        shop.waybill("run", &["--dry-run"])
    };
    run("T").exited(2, &[r#"AS "X.T" or AS "Y.T""#]);
    let sent = values(run(r#""X.T""#));
    assert!(sent.contains(r#"{"EUR":"2021-03-04","USA":"2021-03-24"}"#), "{sent}");
}
