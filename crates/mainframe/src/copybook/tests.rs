use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use waybill_core::{Diagnostic, Located, Span, Type, Value, Values};

use super::*;
use crate::testing::{file, hex};
use crate::{BlankNumbers, CodePage, Encoding, Layout, RawRecord, Rule};

fn parse(text: &str) -> Result<Copybook, String> {
    let mut diagnostics = Vec::new();
    let library = |name: &str, _: &str| match name {
        "PART" => Ok(file("05 :P:-ID PIC 9(LEN). 05 OLD-NAME PIC X. 05 NAME-OLD PIC X.")),
        "LOOP" => Ok(file("COPY LOOP.")),
        _ => Err(Diagnostic::error("no such copybook")),
    };
    let copybook = Copybook::parse(&file(text), &library, &mut diagnostics);
    assert_eq!(copybook.is_none(), diagnostics.iter().any(Diagnostic::is_error));
    let pointed = |diagnostic: &Diagnostic| {
        let Span { file, bytes } = diagnostic.span.as_ref().unwrap();
        format!("{}: {diagnostic}", &file.text[bytes.clone()])
    };
    copybook.ok_or_else(|| diagnostics.iter().map(pointed).collect::<Vec<_>>().join("\n"))
}

/// Each named item as `name@offset+size`.
fn layout(text: &str) -> String {
    let copybook = parse(text).unwrap();
    let placed =
        copybook.items.iter().zip(&copybook.max_placements).filter_map(|(item, placement)| {
            Some(format!("{}@{}+{}", item.name.as_ref()?, placement.offset, placement.size))
        });
    placed.collect::<Vec<_>>().join(" ")
}

/// `rules` are such as `A:K=1,2 B`, where `B` has no condition.
fn layout_with(copybook: &Copybook, rules: &str) -> Result<Layout, String> {
    let word = |text: &str| Located { value: text.to_owned(), span: Span::new(&file(""), 0..0) };
    let rule = |text: &str| {
        let mut parts = text.split(':');
        let alternative = word(parts.next().unwrap());
        let tests = parts.map(|test| test.split_once('=').unwrap());
        let tests =
            tests.map(|(field, values)| (word(field), values.split(',').map(word).collect()));
        Rule { alternative, tests: tests.collect() }
    };
    let (rules, mut errors) = (Vec::from_iter(rules.split_whitespace().map(rule)), Vec::new());
    Layout::new(copybook.clone(), &rules, BlankNumbers::Null, &mut errors)
        .ok_or_else(|| errors[0].to_string())
}

fn decode(layout: &Layout, bytes: &[u8]) -> String {
    fn show(ty: &Type, value: Value<'_>) -> String {
        match (ty, value) {
            (Type::Composite(members), Value::List(list)) => {
                let shown = members
                    .iter()
                    .zip(list)
                    .map(|((name, ty), v)| format!("{name}={}", show(ty, v)));
                format!("({})", shown.collect::<Vec<_>>().join(" "))
            }
            (Type::Array(element), Value::List(list)) => {
                format!(
                    "[{}]",
                    list.map(|value| show(element, value)).collect::<Vec<_>>().join(" ")
                )
            }
            (_, Value::Text(text) | Value::Decimal(text)) => text.into(),
            (_, Value::Int(number)) => number.to_string(),
            (_, other) => format!("{other:?}"),
        }
    }
    let mut values = Values::default();
    let code_page =
        CodePage::of(if layout.copybook.has_double_bytes() { 939 } else { 1047 }).unwrap();
    let record =
        RawRecord::new(&layout.copybook, bytes, Encoding { code_page, ieee_floats: false });
    let push = |index| Ok((index, layout.push_row(&record, index, &mut values, &mut Vec::new())?));
    match layout.type_index(&record).and_then(push) {
        Ok((record_type, row)) => (layout.columns(record_type).iter().enumerate())
            .map(|(index, column)| {
                format!("{}={}", column.name, show(&column.ty, values.row(row).get(index)))
            })
            .collect::<Vec<_>>()
            .join(" "),
        Err(fault) => fault.to_string(),
    }
}

#[track_caller]
fn check(copybook: &str, bytes: &str, expected: &str) {
    check_with(copybook, "", bytes, expected);
}

#[track_caller]
fn check_with(copybook: &str, rules: &str, bytes: &str, expected: &str) {
    let decoded = layout_with(&parse(copybook).unwrap(), rules).map(|it| decode(&it, &hex(bytes)));
    assert_eq!(decoded.unwrap_or_else(|error| error), expected, "{copybook}");
}

#[test]
fn every_numeric_form_is_decoded() {
    for (clauses, bytes, expected) in [
        ("PIC S9(4)", "F1 F2 F3 D4", "-1234"),
        ("PIC S9(4) SIGN LEADING", "D1 F2 F3 F4", "-1234"),
        ("PIC S9(4) SIGN IS LEADING SEPARATE CHARACTER", "60 F1 F2 F3 F4", "-1234"),
        ("PIC S99V99 TRAILING SEPARATE", "F0 F0 F5 F0 60", "-0.50"),
        ("PICTURE IS S9(4) USAGE IS PACKED-DECIMAL", "01 23 4D", "-1234"),
        ("COMPUTATIONAL PIC S9(4)", "FB 2E", "-1234"),
        ("PIC 9(18) COMP-5", "FF FF FF FF FF FF FF FF", "18446744073709551615"),
        ("PIC SPP9 COMP-3", "7C", "0.007"),
        ("PIC 9PP", "F7", "700"),
        ("COMP-1", "C3 4D 20 00", "Float64(-1234.0)"),
        ("PIC Z9.9CR", "40 F1 4B F5 C3 D9", "-1.5"),
        ("PIC +9(3)V99", "60 F0 F1 F9 F9 F0", "-19.90"),
        ("PIC $$,$$9.99-", "40 40 40 5B F1 F2 4B F5 F0 60", "-12.50"),
        ("PIC +9.9E+99", "60 F1 4B F5 C5 4E F0 F2", "Float64(-150.0)"),
        ("PIC 999.99", "F7 4B F5 40 40 40", "7.50"),
        ("PIC 999", "00 40 F7", "7"),
        ("PIC 99/99", "F0 F3 61 F2 F4", "03/24"),
        ("PIC 99 BLANK WHEN ZERO", "40 40", "0"),
        ("PIC S9V9 NATIONAL SIGN LEADING SEPARATE", "002D 0031 0035", "-1.5"),
        ("POINTER", "00 00 01 00", "256"),
        ("PIC G(2) DISPLAY-1", "4562 4566", "日本"),
        ("PIC U BYTE-LENGTH 3", "E2 82 AC", "€"),
        ("PIC S9(3) COMP-3", "40 40", "Null"),
        ("PIC S9(3) COMP-3", "00 00", "Null"),
        ("PIC 9(3)", "FF FF FF", "Null"),
        ("PIC 9(4) COMP", "40 40", "16448"),
        ("PIC N(2)", "00E9 20AC", "é€"),
    ] {
        check(&format!("01 N {clauses}."), bytes, &format!("N={expected}"));
    }
}

#[test]
fn groups_fillers_and_redefines_are_placed_and_decoded() {
    let copybook = "01 R. 05 G COMP-3. 10 A PIC 9. 10 B PIC S9 OCCURS 2 INDEXED BY I. \
        05 FILLER PIC X.
        05 T PIC X VALUE 'a. b'. 88 YES VALUE 'Y' 'y'. 05 N REDEFINES T PIC 99. \
        05 OCCURS 2. 10 C PIC X. 10 PIC X.
        66 Z RENAMES T. 01 OTHER PIC X(20).";
    assert_eq!(layout(copybook), "R@0+10 G@0+3 A@0+1 B@1+1 T@4+1 N@4+2 C@6+1 OTHER@0+20");
    check_with(copybook, "R T", "1F 2C 3D 00 E8 40 C1 00 C2 00", "G=(A=1 B=[2 -3]) T=Y C=[A B]");
    assert_eq!(
        parse(copybook).map(|c| (c.name().map(String::from), c.size())),
        Ok((Some("R".into()), 20))
    );
    check("05 A PIC X. 05 A PIC X.", "C1 C2", "A=A A-2=B");
}

#[test]
fn a_fields_value_chooses_the_alternative_and_none_is_guessed() {
    let copybook = "05 K PIC X. 05 PAY PIC S9(3) COMP. 05 TXT REDEFINES PAY PIC XX.";
    let open = layout_with(&parse(copybook).unwrap(), "").err().unwrap();
    assert!(open.contains("any of `PAY`, `TXT`, and nothing says which"), "{open}");
    check_with(copybook, "PAY:K=P TXT:K=T,U", "E3 C1 C2", "K=T PAY=Null TXT=AB");
    check_with(copybook, "TXT PAY:K=X'D7'", "D7 00 07", "K=P PAY=7 TXT=Null");
    check_with(copybook, "TXT", "D7 C1 C2", "K=P TXT=AB");
    let unlisted =
        "field `K`, at byte 0 of the record, has a value that no entry of `redefines` lists: X'E3'";
    check_with(copybook, "PAY:K=P", "E3 C1 C2", unlisted);

    // A date's text and its parts say the same.
    check(
        "05 DAY PIC X(4). 05 FILLER REDEFINES DAY. 10 M PIC 99. 10 D PIC 99.",
        "F0 F3 F2 F4",
        "DAY=0324",
    );
    let table = "05 T OCCURS 2. 10 K PIC 9. 10 A PIC X. 10 B REDEFINES A PIC 9 COMP-3.";
    check_with(table, "A:K=1 B:K=2", "F2 7C F1 C1", "T=[(K=2 A=Null B=7) (K=1 A=A B=Null)]");
    let types = "01 HEAD. 05 K PIC X. 05 DAY PIC 99. 01 LINE. 05 K PIC X. 05 N PIC 9 COMP-3.";
    check_with(types, "HEAD:K=H LINE", "C8 F1 F2", "K=H DAY=12");
    check_with(types, "HEAD:K=H LINE", "D3 7C", "K=L N=7");
}

#[test]
fn one_picture_with_a_decimal_comma_decides_for_its_copybook() {
    let digits = "F1 4B F2 F3 F4";
    check("05 A PIC Z.999.", digits, "A=1.234");
    check("05 A PIC Z.ZZ9.", digits, "A=1234");
    check("DECIMAL-POINT IS COMMA. 05 A PIC Z.999.", digits, "A=1234");
    check("05 A PIC Z.999. 05 B PIC 9,99-.", &format!("{digits} F1 6B F5 F0 60"), "A=1234 B=-1.50");
    check("05 A PIC 99.99.99.", "F0 F1 4B F0 F2 4B F0 F3", "A=01.02.03");
}

#[test]
fn tags_blank_lines_and_listing_statements_change_nothing() {
    let text = "000100 05 A PIC X(\n\n      -    2)\n       SKIP1\n       OCCURS 2.\n*CHG*  05 BYTE-LENGTH PIC 9.";
    assert_eq!(layout(text), "A@0+2 BYTE-LENGTH@4+1");
}

#[test]
fn a_count_may_lie_within_a_table() {
    let copybook =
        "05 L OCCURS 2. 10 N PIC 9. 10 X PIC X OCCURS 0 TO 3 DEPENDING ON N. 05 E PIC X.";
    check(copybook, "F2 C1 C2 F1 C3 E9", "L=[(N=2 X=[A B]) (N=1 X=[C])] E=Z");
    check(
        "05 N PIC 9. 05 X PIC X OCCURS 1 TO UNBOUNDED DEPENDING ON N.",
        "F2 C1 C2",
        "N=2 X=[A B]",
    );
}

#[test]
fn copy_and_replace_change_the_text() {
    let copied = "01 R. COPY PART REPLACING ==:P:== BY ==CUST== ==(LEN)== BY ==(3)==
        LEADING ==OLD== BY ==NEW==. REPLACE ==LAST== BY ==Z==. 05 LAST PIC X.";
    assert_eq!(layout(copied), "R@0+6 CUST-ID@0+3 NEW-NAME@3+1 NAME-OLD@4+1 Z@5+1");
    assert_eq!(
        layout("REPLACE ==10== BY ==20== ==:P:== BY ==05 W==. :P:-A PIC X(10)."),
        "W-A@0+20"
    );
}

#[test]
fn a_clause_that_crosses_column_72_is_read_whole() {
    for column in 66..76 {
        let line = format!("{:1$}COMP-3.", "000100 05 N PIC S9(3)", column - 1);
        check(&format!("{line}\n000200 05 E PIC X.\n"), "12 3C E9", "N=123 E=Z");
    }
    check(&format!("{:72}COMP0010\n", "000100 05 N PIC S9(3) COMP."), "12 3C", "N=4668");
}

#[test]
fn depending_on_moves_later_items() {
    let copybook = "05 N PIC 9. 05 L OCCURS 1 TO 3 DEPENDING ON N. \
        10 X PIC X OCCURS 2 DEPENDING N. 05 E PIC X.";
    check(copybook, "F1 C1 E9", "N=1 L=[(X=[A])] E=Z");
    check(copybook, "F2 C1 C2 C3 C4 E9 00", "N=2 L=[(X=[A B]) (X=[C D])] E=Z");
    check(
        copybook,
        "F0 E9",
        "field `N`, at byte 0 of the record, is not a count from 1 to 3, for `L`",
    );
    check(
        copybook,
        "F1 C1",
        "field `E`, at byte 2 of the record, is cut off: the record is short, with 2 bytes",
    );
}

#[test]
fn sync_aligns_items_and_pads_occurrences() {
    let copybook = "01 R SYNC. 05 A PIC X. 05 H PIC 9 COMP. 05 T OCCURS 2. 10 W PIC 9(18) COMP. \
        10 B PIC X. 05 C PIC X. 05 D COMP-2.";
    assert_eq!(layout(copybook), "R@0+40 A@0+1 H@2+2 T@4+12 W@4+8 B@12+1 C@28+1 D@32+8");
    let first = "05 A PIC X. 05 T OCCURS 3. 10 N PIC S9(9) COMP SYNC. 05 Z PIC X.";
    assert_eq!(layout(first), "A@0+1 T@4+4 N@4+4 Z@16+1");
}

#[test]
fn the_format_does_not_change_the_layout() {
    let card = |number: &str, text: &str| format!("{number:6}{text:66}REMARK.1\r\n");
    let fixed = [
        " 01 R.",
        "* PIC X.",
        "     05 ABCD PIC X(",
        "-    4) VALUE 'a",
        "-    'b.'.",
        " EJECT",
        "     05 E PIC 9(3) COMP-3.",
    ];
    for text in [
        fixed.map(|text| card("000100", text)).concat() + "\x1A",
        "01 R.\n* A comment.\n05 ABCD PIC X(4). *> Another.\n\n\t05 E PIC 9(3) COMP-3".into(),
        "01 R.\r        05 ABCD pic x(4).\r        05 E pic 999 comp-3.".into(),
        format!("       01 R.\n       05 ABCD PIC X(4).\n{:72}COMP-3.", "       05 E PIC 9(3)"),
    ] {
        assert_eq!(layout(&text), "R@0+6 ABCD@0+4 E@4+2", "{text}");
    }
}

#[test]
fn sequence_numbers_are_distinguished_from_level_numbers() {
    assert_eq!(layout("   05 DAY PIC X.\n       05 B PIC X."), "DAY@0+1 B@1+1");
    assert_eq!(
        layout("1 JK   77 W PIC X.\n    10D    05 NO PIC X.\n       01 R REDEFINES AREA PIC XX."),
        "R@0+2"
    );
}

#[test]
fn copybook_mistakes_and_limits_are_reported() {
    for (text, expected) in [
        ("05 A PIC X 05 B PIC X.", "A: this entry runs on"),
        ("05 A PIC X. 88 Y VALUE 1 05 B PIC X.", "88: this entry runs on"),
        ("05 A PIC 9 CMP-3. 05 B PIC Q.", "did you mean `COMP-3`?)\nQ: `Q` is not a picture"),
        ("05 A PIC X. COPY OTHER.", "OTHER: no such copybook"),
        ("COPY LOOP.", "passes the limit of 16 levels"),
        ("05 A PIC X. 05 B REDEFINES C PIC X.", "C: `C` is not the item just before"),
        ("05 A PIC X OCCURS 2 DEPENDING ON N. 05 N PIC 9.", "N: no earlier item of the record"),
        ("05 N PIC 9. 05 A PIC X OCCURS 2 INDEXED BY I DEPENDING ON N.", "DEPENDING: "),
        ("05 A PIC X COMP-3.", "does not go with its usage"),
        ("05 A PIC 9(39).", "at most 38 digits"),
        ("05 A PIC X OCCURS 1000001.", "limit of 1000000"),
        (
            "05 A OCCURS 999999. 06 B OCCURS 999999. 07 C OCCURS 999999. \
             08 D PIC X(99) OCCURS 999999.",
            "limit of 16777216",
        ),
        ("", "describes no data"),
    ] {
        let found = parse(text).unwrap_err();
        assert!(found.contains(expected), "{found}");
    }
}

const PIECES: [&str; 18] = [
    "15 M PIC X OCCURS 2 DEPENDING ON N.",
    "10 E PIC -Z9.9.",
    "COPY PART REPLACING ==:P:== BY ==A== ==(LEN)== BY ====.",
    "REPLACE ==",
    "01 R.",
    "05 G.",
    "10 N PIC 9.",
    "05 N PIC 9 COMP SYNC.",
    "10 A PIC X(3) OCCURS 2.",
    "\n      -",
    "05 T OCCURS 0 TO 3 DEPENDING ON N.",
    "05 REDEFINES G.",
    "15 P PIC S9V9 COMP-3.",
    "'",
    "\n",
    "10 F COMP-2 SYNC.",
    "05 B REDEFINES N PIC N.",
    "é",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn any_copybook_and_record_are_decoded_or_rejected(
        pieces in vec(select(&PIECES[..]), 0..6),
        bytes in vec(select(&[0xF0, 0xF2, 0x00, 0x1C][..]), 0..40),
    ) {
        if let Ok(copybook) = parse(&pieces.join(" ")) {
            for layout in layout_with(&copybook, "").into_iter().chain([Layout::lenient(copybook.clone())]) {
                let is_short = decode(&layout, &bytes).contains("cut off");
                prop_assert!(!is_short || bytes.len() < copybook.size());
            }
        }
    }
}
