//! What repairs need of a script: its codec, its topics, and whether it is repeatable.

use std::sync::Mutex;

use proptest::prelude::*;
use waybill_core::{
    Change, Column, MessageRef, OldRow, Op, Record, Registry, SnapshotMark, Superseded, Table,
    Transaction, Type, Value, Values,
};
use waybill_format::replay::{Deletion, Images, StoredRecord};

use super::*;

const READ: Op = Op::Read(SnapshotMark::Within);
const NOW: i64 = 1_700_000_000_000_001;
const OLD: [Value<'static>; 3] = [Value::Int(1), Value::Text("eu"), Value::Text("4111")];
const NEW: [Value<'static>; 3] = [Value::Int(1), Value::Text("eu"), Value::Null];

#[derive(Default)]
struct MemoryRegistry(Mutex<Vec<String>>);

impl Registry for MemoryRegistry {
    fn id_of(&self, _: &str, schema: &str) -> waybill_core::Result<u32> {
        let mut schemas = self.0.lock().unwrap();
        if !schemas.iter().any(|known| known == schema) {
            schemas.push(schema.into());
        }
        Ok(schemas.iter().position(|known| known == schema).unwrap() as u32)
    }

    fn check(&self, _: &str, _: &str) -> waybill_core::Result<()> {
        Ok(())
    }

    fn schema(&self, id: u32) -> waybill_core::Result<Option<String>> {
        Ok(self.0.lock().unwrap().get(id as usize).cloned())
    }
}

fn table(name: &str) -> Arc<Table> {
    let column = |(name, ty): (&str, Type)| Column::new(name, ty);
    Arc::new(Table {
        id: 1,
        origin: Arc::default(),
        schema: "public".into(),
        name: name.into(),
        columns: [("id", Type::Int64), ("region", Type::Text), ("Card", Type::Text)]
            .map(column)
            .into(),
        key: vec![0],
        old_row: OldRow::Whole,
        holds_records: false,
        former_names: Vec::new(),
    })
}

fn bound(text: &str) -> Script {
    let (script, diagnostics) = load(text);
    let mut script = script.unwrap_or_else(|| panic!("{text}\n{diagnostics:#?}"));
    let diagnostics = script.bind_tables(&[table("orders")]);
    assert!(!diagnostics.iter().any(Diagnostic::is_error), "{text}\n{diagnostics:#?}");
    script
}

/// A script for `public.orders`. `target` is the URL and the format of the datastore `OUT`.
fn script(options: &str, target: &str, body: &str) -> Script {
    bound(&format!(
        "OPTIONS CDCOP('I','U','D'){options};
         DESCRIPTION TABLE public.orders AS ORDERS KEY IS id;
         DATASTORE cdc://any OF UTSCDC AS CDCIN DESCRIBED BY ORDERS;
         DATASTORE {target} AS OUT DESCRIBED BY ORDERS;
         DECLARE A; DECLARE B; DECLARE C; DECLARE FIXED 9 'fixed';
         CREATE PROC SEND AS SELECT {{ REPLICATE(OUT) }} FROM CDCIN;
         PROCESS INTO OUT SELECT {{ {body} }} FROM CDCIN;"
    ))
}

struct Sink {
    script: Script,
    config: EncodingConfig,
}

impl Sink {
    fn new(script: Script) -> Self {
        Self { script, config: EncodingConfig { is_scripted: true, ..EncodingConfig::new("test") } }
    }

    /// Every kind of target, with the default metadata and with renamed metadata.
    fn all() -> Vec<Self> {
        let mut sinks = Vec::new();
        for options in ["", r#", METADATA (change_op AS "the op", timestamp AS at, stck AS clock)"#]
        {
            for (format, has_registry, has_headers) in [
                ("JSON", false, false),
                ("JSON FORMAT TOMBSTONE", false, false),
                ("AVRO", true, false),
                ("AVRO", false, true),
                ("AVRO FORMAT PLAIN", true, false),
                ("AVRO FORMAT CONFLUENT TOMBSTONE", true, false),
            ] {
                let target = format!("kafka:///out/key OF {format}");
                let mut sink = Self::new(script(options, &target, "REPLICATE(OUT)"));
                sink.config.kcop.schema_headers = has_headers;
                if has_registry {
                    sink.config.registration.registry = Some(Arc::new(MemoryRegistry::default()));
                }
                sinks.push(sink);
            }
        }
        sinks
    }

    /// Encodes one change of `public.orders`. A delete is made at the time of a repair.
    fn encode(&self, op: Op, [old, new]: [[Value<'_>; 3]; 2]) -> MessageBuffer {
        let mut values = Values::default();
        let mut row = |cells: [Value<'_>; 3]| {
            cells.into_iter().for_each(|cell| values.push(cell));
            values.end_row()
        };
        let time = if op == Op::Delete { NOW } else { 5 };
        let change = Change {
            table: table("orders"),
            transaction: Transaction { time, ..Transaction::default() }.into(),
            op,
            ordinal: 1,
            log_position: 0,
            log_row: 0,
            before: matches!(op, Op::Update | Op::Delete).then(|| row(old)),
            after: (op != Op::Delete).then(|| row(new)),
            superseded: Superseded::default(),
            headers: Vec::new(),
            location: None,
        };
        let sink = RecordEncoder::new(self.config.clone(), &[]);
        let mut encoder =
            ScriptEncoder::new(self.script.clone(), SourceFormat::default(), sink, &[]);
        let mut buffer = MessageBuffer::default();
        encoder.encode(&Record::Change(change), &values, 0, &mut buffer).unwrap();
        buffer
    }

    fn read(&self, buffer: &MessageBuffer) -> Images<'static> {
        with_record(buffer, |record| {
            let Images { key, after, before, is_before_unknown, is_truncate, unchanged } =
                self.script.codec(&self.config).read(record).unwrap();
            let [key, after, before] =
                [key, after, before].map(|part| Some(part?.into_owned().into()));
            Images { key, after, before, is_before_unknown, is_truncate, unchanged }
        })
    }

    fn delete(&self, last: &MessageBuffer, withheld: &str) -> MessageBuffer {
        let deletion = Deletion {
            output: 0,
            cause: "test",
            transaction: &Transaction { time: NOW, ..Transaction::default() },
            origin: None,
            is_withheld: &|name| name.eq_ignore_ascii_case(withheld),
        };
        let mut codec = self.script.codec(&self.config);
        let mut buffer = MessageBuffer::default();
        with_record(last, |last| codec.write_delete(last, &deletion, &mut buffer).unwrap());
        buffer
    }
}

fn only(buffer: &MessageBuffer) -> MessageRef<'_> {
    assert_eq!(buffer.messages().count(), 1);
    buffer.messages().next().unwrap()
}

fn with_record<T>(buffer: &MessageBuffer, call: impl FnOnce(&StoredRecord<'_>) -> T) -> T {
    let message @ MessageRef { topic, partition, key, value, .. } = only(buffer);
    call(&StoredRecord {
        topic,
        partition,
        key,
        value,
        headers: &Vec::from_iter(message.headers()),
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(16))]

    #[test]
    fn a_row_reads_back_alike_and_its_delete_is_the_scripts_own(
        id: i64,
        card in proptest::option::of("(?s).{0,9}"),
    ) {
        let row = [Value::Int(id), OLD[1], card.as_deref().map_or(Value::Null, Value::Text)];
        let old = [row[0], Value::Null, OLD[2]];
        for sink in Sink::all() {
            let expected = sink.read(&sink.encode(READ, [old, row]));
            let start = format!(r#"{{"id":{id},"region":"eu","#);
            prop_assert!(expected.after.as_ref().unwrap().starts_with(start.as_bytes()));
            let real = sink.encode(Op::Delete, [row, row]);
            let key = expected.key.clone();
            prop_assert_eq!(sink.read(&real), Images { key, ..Images::default() });
            for op in [READ, Op::Insert, Op::Update] {
                let last = sink.encode(op, [old, row]);
                prop_assert_eq!(&sink.read(&last), &expected);
                let deleted = sink.delete(&last, "");
                prop_assert_eq!(only(&deleted).key, only(&real).key);
                prop_assert_eq!(only(&deleted).value, only(&real).value);
            }
        }
    }

    #[test]
    fn a_strangers_value_matches_no_row_and_gets_a_tombstone(value: Vec<u8>) {
        let mut last = MessageBuffer::default();
        let mut message = last.begin("out", 0);
message.field(Some(b"k"));
message.field(Some(&value));
drop(message);
        for sink in Sink::all() {
            prop_assert_eq!(sink.read(&last), Images::foreign(Some(b"k".into()), &value));
            let deleted = sink.delete(&last, "");
            prop_assert_eq!(only(&deleted).value, None);
        }
    }
}

#[test]
fn a_delete_leaves_out_a_row_with_a_withheld_value() {
    for sink in Sink::all() {
        let deleted = sink.delete(&sink.encode(Op::Update, [OLD, OLD]), "card");
        assert!(!deleted.as_bytes().windows(4).any(|bytes| bytes == b"4111"));
        assert_eq!(sink.read(&deleted).after, None);
    }
}

#[test]
fn unchanged_fields_are_spelt_as_in_the_image() {
    for (format, name) in [("JSON", "Card"), ("AVRO", "card")] {
        let sink =
            Sink::new(script("", &format!("kafka:///out/key OF {format}"), "REPLICATE(OUT)"));
        let partial = [OLD[0], OLD[1], Value::Unchanged];
        assert_eq!(sink.read(&sink.encode(Op::Update, [OLD, partial])).unchanged, [name]);
    }
}

#[test]
fn messages_with_no_key_give_their_old_row_only_if_it_is_exact() {
    for (body, is_exact) in [
        ("REPLICATE(OUT)", true),
        ("ORDERS.Card = RIGHT(Card, 2) REPLICATE(OUT)", false),
        ("AUTOMAP(OUT) APPLY(OUT)", false),
    ] {
        let sink = Sink::new(script("", "kafka:///out OF JSON", body));
        assert!(!sink.script.has_keys());
        let inserted = sink.read(&sink.encode(Op::Insert, [OLD, OLD]));
        assert_eq!(inserted, Images { after: inserted.after.clone(), ..Images::default() });
        let updated = sink.read(&sink.encode(Op::Update, [OLD, NEW]));
        assert_eq!(updated.before, if is_exact { inserted.after.clone() } else { None });
        assert_eq!(updated.is_before_unknown, !is_exact);
        assert_eq!(sink.read(&sink.encode(Op::Delete, [OLD, OLD])).before, inserted.after);
    }
}

#[test]
fn topics_follow_urls_and_new_tables() {
    let body = "IF region = 'eu' { SETURL(OUT, 'kafka:///eu.*/key') }
                ELSE IF region = 'us' { SETURL(OUT, STRING('u', 's')) } REPLICATE(OUT)";
    let routed = script("", "kafka:///out/key OF JSON", body);
    assert_eq!(routed.topics_of(&table("orders")), ["eu.ORDERS", "out", "us"]);
    assert!(routed.topics_of(&table("other")).is_empty());
    assert!(routed.has_keys());

    let text = "REPLICATE DB2 cdc://any TO JSON kafka:///*/key;
                MAPPINGS SOURCE 'HR.EMP' TOPIC staff ALIAS EMPLOYEE;";
    let sink = Sink::new(load(text).0.unwrap());
    assert_eq!(sink.script.topics_of(&table("orders")), ["public.orders"]);
    assert_eq!(sink.script.why_not_repeatable(), None);
    let last = sink.encode(Op::Insert, [OLD, OLD]);
    assert_eq!(
        only(&sink.delete(&last, "")).value,
        only(&sink.encode(Op::Delete, [OLD, OLD])).value
    );
}

#[test]
fn ordinary_scripts_are_repeatable() {
    for body in [
        "",
        "CALLPROC(SEND)",
        "ORDERS.Card = STRING(FIXED, RIGHT(Card, 4)) AUTOMAP(OUT) APPLY(OUT)",
        "IF region <> 'test' { ORDERS.Card = RIGHT(Card, 4) REPLICATE(OUT) }",
        "IF CDCOP(CDCIN) <> 'D' { ORDERS.Card = RIGHT(Card, 4) } REPLICATE(OUT)",
        "IF CDCOP(CDCIN) = 'D' OR region = 'eu' { REPLICATE(OUT) }",
        "IF region = 'eu' OR CDCOP(CDCIN) = 'D' { REPLICATE(OUT) }",
        "A = CDCOP(CDCIN) CASE A WHEN 'I' { CALLPROC(SEND) } WHEN 'U' { REPLICATE(OUT, ORDERS) }
         WHEN 'D' { ORDERS.id = id@BEFORE APPLY(OUT) }",
        "IF id > 5 { A = 'x' } ELSE { A = region } ORDERS.Card = A REPLICATE(OUT)",
        "CASE RECNAME(CDCIN) WHEN 'ORDERS' { A = 'x' } ORDERS.Card = A REPLICATE(OUT)",
        "A = '' FOR I = 1 TO LENGTH(Card) { B = '*' A = STRING(A, B) }
         ORDERS.Card = A REPLICATE(OUT)",
        "A = STRING(A, TIME()) OUTMSG(0, A) SETHEADER(OUT, 'at', CDCTSTMP(CDCIN)) REPLICATE(OUT)",
        "ORDERS.Card = DAYOFWEEK(region) REPLICATE(OUT)",
        "IF region = 'eu' { SETURL(OUT, 'eu') } REPLICATE(OUT)",
        "SETIMAGE('BEFORE') SETHEADER(OUT, 'was', region)
         SETIMAGE('AFTER') AUTOMAP(OUT) APPLY(OUT)",
    ] {
        let script = script("", "kafka:///out/key OF JSON", body);
        assert_eq!(script.why_not_repeatable(), None, "{body}");
    }
    let body = "IF region <> 'test' {
        ORDERS.Card = RIGHT(Card, 4)
        IF CDCOP(CDCIN) = 'D' { A = region@BEFORE } ELSE { A = region }
        SETURLKEY(OUT, STRING(UPPER(A), '-', id))
        REPLICATE(OUT)
    }";
    assert_eq!(script("", "kafka:///out/ OF JSON", body).why_not_repeatable(), None);
}

#[test]
fn scripts_that_depend_on_more_than_the_row_say_why() {
    for (body, why) in [
        ("ORDERS.Card = TIMESTAMP() REPLICATE(OUT)", "reads the clock"),
        ("IF DAYOFWEEK() < 6 { REPLICATE(OUT) }", "reads the clock"),
        ("A = 'x' IF DATE() > region { A = 'y' } SETURL(OUT, A) REPLICATE(OUT)", "reads the clock"),
        (
            "A = 1 B = 1 C = 1 FOR I = 1 TO id { A = B B = C C = TIME() }
             ORDERS.Card = A CALLPROC(SEND)",
            "reads the clock",
        ),
        ("A = CDCUOW(CDCIN) ORDERS.Card = LEFT(A, 2) REPLICATE(OUT)", "uses the time"),
        ("ORDERS.Card = Card@BEFORE REPLICATE(OUT)", "uses the old row"),
        ("IF CDCBEFORE(region) = region { REPLICATE(OUT) }", "uses the old row"),
        ("SETIMAGE('BEFORE') AUTOMAP(OUT) APPLY(OUT)", "uses the old row"),
        ("IF id > 1 AND SETIMAGE('BEFORE') { A = 1 } AUTOMAP(OUT) APPLY(OUT)", "uses the old row"),
        ("A = A + 1 ORDERS.Card = A REPLICATE(OUT)", "carries the variable `A`"),
        ("IF id > 1 { B = region } ORDERS.Card = B REPLICATE(OUT)", "carries the variable `B`"),
        ("ORDERS.Card = C REPLICATE(OUT) IF CDCOP(CDCIN) = 'D' { C = id }", "carries the variable"),
        ("SETURL(OUT, STRING('t.', region)) REPLICATE(OUT)", "computes the names"),
        ("A = CDCOP(CDCIN) ORDERS.Card = A REPLICATE(OUT)", "writes a row differently"),
        ("IF CDCOP(CDCIN) = 'U' { ORDERS.Card = '' } REPLICATE(OUT)", "writes a row differently"),
        (
            "IF CDCOP(CDCIN) = 'D' { ORDERS.Card = 'Y' } ELSE { ORDERS.Card = 'N' } REPLICATE(OUT)",
            "writes the operation",
        ),
        ("IF CDCOP(CDCIN) = 'I' { REPLICATE(OUT) }", "does not write updates"),
        ("IF CDCOP(CDCIN) = 'D' { REPLICATE(OUT) }", "does not write inserts"),
        ("IF CDCOP(CDCIN) <> 'D' { REPLICATE(OUT) }", "does not write a delete"),
        ("IF CDCOP(CDCIN) <> 'D' OR id > 5 { REPLICATE(OUT) }", "does not write a delete"),
        ("IF CDCOP(CDCIN) = 'D' { SETURL(OUT, 'gone') } REPLICATE(OUT)", "does not write a delete"),
        ("IF CDCOP(CDCIN) = 'D' { ORDERS.id = 0 - id } REPLICATE(OUT)", "does not write a delete"),
    ] {
        let found = script("", "kafka:///out/key OF JSON", body).why_not_repeatable();
        let expected = format!("the script {why}");
        assert!(found.as_ref().is_some_and(|it| it.starts_with(&expected)), "{body}: {found:?}");
    }
}

#[test]
fn a_script_whose_calls_multiply_is_given_up_on() {
    let procedure = |n: usize| {
        let body = if n == 0 {
            "REPLICATE(OUT)".into()
        } else {
            format!("CALLPROC(P{}) ", n - 1).repeat(2)
        };
        format!("CREATE PROC P{n} AS SELECT {{ {body} }} FROM CDCIN;")
    };
    let script = bound(&format!(
        "DATASTORE cdc://any OF UTSCDC AS CDCIN DESCRIBED BY DUMMY;
         DATASTORE kafka:///*/key OF JSON AS OUT DESCRIBED BY DUMMY;
         {} PROCESS INTO OUT SELECT {{ CALLPROC(P39) }} FROM CDCIN;",
        String::from_iter((0..40).map(procedure))
    ));
    assert_eq!(script.why_not_repeatable().unwrap(), "the script is too complex to analyse");
    assert_eq!(script.topics_of(&table("orders")), ["public.orders"]);
}
