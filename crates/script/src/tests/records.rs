//! Records that come as bytes: IMS segments, repeating fields and invalid data.

use super::{assert_lines, raw, run};

fn insert(table: &str, record: &str, key: &str) -> String {
    format!(
        r#"{{"op":"insert","schema":"SHOPDB","table":"{table}","after_raw":"{}","key_raw":"{}"}}"#,
        raw(record),
        raw(key)
    ) + "\n"
}

#[test]
fn segments_are_keyed_by_their_concatenated_keys() {
    let script = |suffix| {
        format!(
            "OPTIONS METADATA (object_name, parent_key, key);
             DESCRIPTION IMSDBD /+
               DBD NAME=SHOPDB
               SEGM NAME=STORE,PARENT=0,BYTES=4
               FIELD NAME=(STORENO,SEQ,U),START=2,BYTES=3,TYPE=C
               SEGM NAME=SHELF,PARENT=STORE,BYTES=2
               FIELD NAME=(SHELFNO,SEQ,U),START=1,BYTES=2,TYPE=P
               SEGM NAME=ITEM,PARENT=SHELF,BYTES=(9,4)
               FIELD NAME=(SKU,SEQ,U),START=3,BYTES=2
             +/ AS DBD;
             DESCRIPTION COBOL /+ 01 S. 05 KIND PIC X. 05 REGION PIC X. 05 NUM PIC 99. +/ \
                 AS STORE FOR SEGMENT STORE IN DATABASE DBD;
             DESCRIPTION COBOL /+ 01 I. 05 SKU PIC XX. 05 NOTE PIC X(4). 05 QTY PIC 9. +/ \
                 AS GOODS FOR SEGMENT ITEM IN DATABASE SHOPDB;
             DATASTORE cdc://h OF IMSCDC AS CDCIN DESCRIBED BY STORE GOODS;
             DATASTORE kafka:///*/{suffix} OF JSON AS OUT DESCRIBED BY STORE GOODS;
             PROCESS INTO OUT SELECT {{ REPLICATE(OUT) }} FROM CDCIN;"
        )
    };
    let journal = [
        ("STORE", "AN07", ""),
        ("ITEM", "|0006|T1ok??", "N07|012C|T1"),
        ("ITEM", "|0004|T1", "N07"),
        ("ITEM", "|0009|T1", ""),
    ];
    let journal = journal.map(|(segment, record, key)| insert(segment, record, key)).concat();
    assert_lines(
        &run(&script("key"), &journal),
        concat!(
            r#"STORE N07\0 {"object_name":"SHOPDB.STORE","key":{"STORENO":"N07"},"#,
            r#""after_image":{"KIND":"A","REGION":"N","NUM":7}}"#,
            "\n",
            r#"GOODS N07\012\0T1\0 {"object_name":"SHOPDB.ITEM","parent_key":{"STORENO":"N07","#,
            r#""SHELFNO":12},"key":{"STORENO":"N07","SHELFNO":12,"SKU":"T1"},"#,
            r#""after_image":{"SKU":"T1","NOTE":"ok","QTY":null}}"#,
            "\n",
            r#"error: field `SHELFNO` of the concatenated key is missing: "#,
            r#"`key_raw` is absent or short"#,
            "\n",
            r#"error: the segment's length, at byte 0 of the record, does not fit its 4 bytes"#,
        ),
    );
    assert!(run(&script("root_key"), &journal)[1].starts_with(r"GOODS N07\0 {"));
}

fn orders(clause: &str, commands: &str, body: &str, records: &[&str]) -> Vec<String> {
    let script = format!(
        "OPTIONS METADATA (alias);
         DESCRIPTION COBOL /+ 01 R. 05 TOTAL PIC S9(3) COMP-3. \
            05 CODE REDEFINES TOTAL PIC XX. 05 N PIC 9.
            05 LINE OCCURS 0 TO 3 DEPENDING ON N. 10 SKU PIC X. 10 QTY PIC 9. \
            05 MARK PIC X. +/ AS ORDERS;
         DESCRIPTION COBOL /+ 01 L. 05 SKU PIC X. 05 SLOT PIC 9 OCCURS 2. +/ AS ONE;
         DATASTORE cdc://h OF VSAMCDC AS CDCIN DESCRIBED BY ORDERS {clause};
         DATASTORE kafka:///t OF JSON AS OUT DESCRIBED BY ORDERS, ONE;
         DATASTORE kafka:///bad OF JSON AS BAD DESCRIBED BY DUMMY;
         {commands}
         PROCESS INTO OUT SELECT {{ {body} }} FROM CDCIN;"
    );
    run(&script, &records.iter().map(|record| insert("ORDERS", record, "")).collect::<String>())
}

#[test]
fn repeating_fields_are_arrays_and_can_be_walked() {
    let record = ["|012D|2A1B2Z"];
    assert_lines(
        &orders("", "", "OUT.ORDERS.QTY[2] = 9 REPLICATE(OUT)", &record),
        concat!(
            r#"t null {"alias":"ORDERS","after_image":{"TOTAL":-12,"N":2,"LINE":[{"SKU":"A","#,
            r#""QTY":1},{"SKU":"B","QTY":9}],"MARK":"Z"}}"#,
        ),
    );
    let each = r#"t null {"alias":"ONE","after_image":{"SKU":"A","SLOT":[null,1]}}
                  t null {"alias":"ONE","after_image":{"SKU":"B","SLOT":[null,2]}}"#;
    let procedure =
        "CREATE PROC P AS SELECT { ONE.SKU = SKU ONE.SLOT[2] = QTY APPLY(OUT, ONE) } FROM CDCIN;";
    assert_lines(&orders("", procedure, "NORM(P, LINE, 'NOSTOP')", &record), each);
    assert_lines(
        &orders(
            "",
            "",
            "FOR I = 1 TO N { ONE.SKU = LINE[I].SKU SLOT[2] = QTY[I] APPLY(OUT, ONE) }",
            &record,
        ),
        each,
    );
}

#[test]
fn fields_pair_by_their_groups_and_by_the_current_occurrence() {
    let pairing = |from: &str, to: &str, body: &str| {
        let script = format!(
            "OPTIONS METADATA (seq);
             DESCRIPTION COBOL /+ {from} +/ AS FROM1; DESCRIPTION COBOL /+ {to} +/ AS TO1;
             DATASTORE cdc://h OF VSAMCDC AS S DESCRIBED BY FROM1;
             DATASTORE kafka:///t OF JSON AS OUT DESCRIBED BY TO1;
             CREATE PROC P AS SELECT {{ AUTOMAP(OUT) APPLY(OUT) }} FROM S;
             PROCESS INTO OUT SELECT {body} FROM S;"
        );
        run(&script, &insert("FROM1", "ab", ""))
            .join(" ")
            .replace(r#"t null {"seq":1,"after_image":"#, "")
            .replace('"', "")
    };
    let twice = "05 H. 10 A. 15 C PIC X. 05 W. 10 A. 15 C PIC X.";
    assert_eq!(pairing(twice, twice, "REPLICATE(OUT)"), "{H:{A:{C:a}},W:{A:{C:b}}}}");
    assert_eq!(pairing("05 N PIC X OCCURS 2.", "05 N PIC X.", "NORM(P, N)"), "{N:a}} {N:b}}");
    assert!(
        pairing("05 N PIC X OCCURS 2.", "05 M PIC X.", "REPLICATE(OUT)")
            .contains("do not pair up by position")
    );
}

#[test]
fn invalid_data_fails_a_record_only_when_the_field_is_read() {
    let (records, send) = (["XY0Z", "|001C|1A"], "REPLICATE(OUT)");
    assert_lines(
        &orders("", "", send, &records),
        "error: field `TOTAL`, at byte 0 of the record, is not a packed decimal: X'E7E8'
         error: field `QTY`, at byte 4 of the record, is cut off: \
             the record is short, with 4 bytes",
    );
    assert_lines(
        &orders("", "", "ONE.SKU = CODE APPLY(OUT, ONE)", &records[..1]),
        r#"t null {"alias":"ONE","after_image":{"SKU":"XY","SLOT":[null,null]}}"#,
    );
    assert_lines(
        &orders(
            "",
            "INVALID TOTAL SET '-1'; INVALID CDCIN.ALLNUM SETNULL; INVALID CDCIN.ALLCHAR SETSPACE;",
            send,
            &records,
        ),
        concat!(
            r#"t null {"alias":"ORDERS","after_image":{"TOTAL":-1,"N":0,"LINE":[],"MARK":"Z"}}"#,
            "\n",
            r#"t null {"alias":"ORDERS","after_image":{"TOTAL":1,"N":1,"LINE":[{"SKU":"A","#,
            r#""QTY":null}],"MARK":" "}}"#,
        ),
    );
    let reason = "field `TOTAL`, at byte 0 of the record, is not a packed decimal: X'E7E8'";
    let record = "line 1 of FILE (byte offset 0)";
    let value = format!(r#"{{"record":"{record}","reason":"{reason}","data":"5+jw6Q=="}}"#);
    assert_eq!(
        orders(
            "EXCEPTION BAD",
            "INVALID CDCIN.ALLNUM SETZERO; INVALID TOTAL EXCEPTION;",
            "APPLY(OUT, ONE) REPLICATE(OUT)",
            &records[..1]
        ),
        [format!("bad SHOPDB.ORDERS {value} waybill.exception={record}: {reason}")]
    );
}
