use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use waybill_core::{Diagnostic, Type, Value, Values};

use super::*;
use crate::testing::{file, hex};
use crate::{Encoding, RawRecord};

fn parse(text: &str) -> Result<Copybook, String> {
    let mut diagnostics = Vec::new();
    let copybook = Copybook::parse(&file(text), &mut diagnostics);
    assert_eq!(copybook.is_none(), diagnostics.iter().any(Diagnostic::is_error));
    let pointed = |diagnostic: &Diagnostic| {
        format!("{}: {diagnostic}", &text[diagnostic.span.as_ref().unwrap().bytes.clone()])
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

fn decode(copybook: &Copybook, bytes: &[u8]) -> String {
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
    match RawRecord::new(copybook, bytes, Encoding::default())
        .push_row(&mut values, &mut Vec::new())
    {
        Ok(row) => (copybook.columns().iter().enumerate())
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
    assert_eq!(decode(&parse(copybook).unwrap(), &hex(bytes)), expected);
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
        ("PIC Z9.9CR", "40 F1 4B F5 C3 D9", " 1.5CR"),
        ("PIC 99 BLANK WHEN ZERO", "40 40", "  "),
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
    check(copybook, "1F 2C 3D 00 E8 40 C1 00 C2 00", "G=(A=1 B=[2 -3]) T=Y C=[A B]");
    assert_eq!(
        parse(copybook).map(|c| (c.name().map(String::from), c.size())),
        Ok((Some("R".into()), 20))
    );
    check("05 A PIC X. 05 A PIC X.", "C1 C2", "A=A A-2=B");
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
        ("05 A PIC X. COPY OTHER.", "COPY: `COPY` is not supported"),
        ("05 A PIC X. 05 B REDEFINES C PIC X.", "C: `C` is not the item just before"),
        ("05 A PIC X OCCURS 2 DEPENDING ON N. 05 N PIC 9.", "N: no earlier item"),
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

const PIECES: [&str; 14] = [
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
            let is_short = decode(&copybook, &bytes).contains("cut off");
            prop_assert!(!is_short || bytes.len() < copybook.size());
        }
    }
}
