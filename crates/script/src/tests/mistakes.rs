//! The diagnostics for faulty scripts, and the text that each points at.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{assert_lines, load, run};

const GOOD: &str = "
    DESCRIPTION DB2SQL /+ CREATE TABLE EMP (EMP_NO INT, STATE CHAR(2), PHOTO BLOB) +/ \
        AS EMPLOYEE KEY IS EMP_NO;
    DESCRIPTION COBOL DD:LIB(BOOK) AS BOOK;
    DATASTORE cdc://h/a/e OF UTSCDC AS CDCIN DESCRIBED BY EMPLOYEE;
    DATASTORE kafka:///t/key OF JSON AS OUT DESCRIBED BY EMPLOYEE;
    PROCESS INTO OUT SELECT {
        REPLICATE(OUT)
    } FROM CDCIN;";

/// Asserts that `GOOD`, with `old` replaced by `new`, has one diagnostic, which starts with
/// `expected`.
#[track_caller]
fn check(old: &str, new: &str, expected: &str) {
    assert!(GOOD.contains(old));
    let (script, diagnostics) = load(&GOOD.replacen(old, new, 1));
    assert!(diagnostics.len() == 1 && diagnostics[0].starts_with(expected), "{diagnostics:#?}");
    assert_eq!(script.is_some(), expected.contains("warning"));
}

#[test]
fn each_mistake_in_a_statement_gets_one_diagnostic() {
    assert_eq!(load(GOOD).1, [""; 0]);
    for (statement, expected) in [
        (
            "REPLICAT(OUT)",
            "REPLICAT: there is no function named `REPLICAT` (fix: did you mean `REPLICATE`?)",
        ),
        (
            "REPLICATE()",
            "REPLICATE: `REPLICATE` cannot take 0 argument(s) \
             (fix: write REPLICATE(target [, description]))",
        ),
        ("REPLICATE(OUT, BOOK)", "BOOK: there is no description of this target named `BOOK`"),
        (
            "STATE = STAT",
            "STAT: there is no variable or field named `STAT` (fix: did you mean `STATE`?)",
        ),
        (
            "STATE = EMPLOYE.STATE",
            "EMPLOYE: there is no description of the source named `EMPLOYE` \
             (fix: did you mean `EMPLOYEE`?)",
        ),
        ("STATE = STATE[1]", "STATE: `STATE` takes 0 subscript(s)"),
        ("EMP_NO = 'one'", "'one': `EMP_NO` holds a number"),
        ("EMP_NO = PHOTO + 1", "PHOTO: expected a number here"),
        ("IF EMP_NO = 'x' { }", "'x': expected a number here"),
        ("STATE = REPLICATE(OUT)", "REPLICATE(OUT): this call gives no value"),
        ("STATE = CONVERT_CCSID(PHOTO, 1208, 1048)", "1048: code page 1048 is not known"),
        ("STATE = TRIM(STATE, ' ', 'ALL')", "'ALL': `ALL` is not one of the choices here"),
        ("STATE = 'open", "'open: this quote is not closed"),
        ("STATE = '%(NONE)'", "%(NONE): parameter `NONE` has no value"),
        ("STATE = LEFT(STATE, 1\n REPLICATE(OUT)", "1: expected `)` after this"),
        ("SETHEADER(OUT, 'waybill.txn', 1)", "'waybill.txn': headers that start with `waybill.`"),
        ("SETURL(OUT, 'a b')", "'a b': a Kafka topic name cannot hold ' '"),
        (
            "SETURLKEY(OUT, 1)",
            "OUT: SETURLKEY cannot be used on `OUT`, whose URL does not end in `/`",
        ),
        (
            "STAT = 1",
            "STAT: warning: `STAT` is not declared, so it is taken to be a variable \
             (fix: did you mean `STATE`?",
        ),
        (
            "IF CDCOP(CDCIN) = 'U' { }, ELSE { }",
            "'U': warning: `CDCOP` never gives this (fix: compare it with one of: 'I', 'R', 'D')",
        ),
        (
            "CASE RECNAME(CDCIN) WHEN 'employee' { }",
            "'employee': warning: `RECNAME` never gives this",
        ),
        (
            "EMP_NO = EMP_NO-1",
            "EMP_NO-1: there is no variable or field named `EMP_NO-1` \
             (fix: to subtract, write EMP_NO - 1)",
        ),
        ("UPPER(STATE)", "UPPER: warning: this value is not used"),
        ("\n#INCLUDE loop\n", "loop: loop includes itself"),
    ] {
        check("REPLICATE(OUT)", &format!("REPLICATE(OUT)\n{statement}"), expected);
    }
}

#[test]
fn each_mistake_in_a_command_gets_one_diagnostic() {
    for (old, new, expected) in [
        (
            "KEY IS EMP_NO",
            "KEY IS EMPNO",
            "EMPNO: `EMPLOYEE` has no field `EMPNO` (fix: did you mean `EMP_NO`?)",
        ),
        ("AS OUT", "AS OUT KEY IS STATE, ZIP", "ZIP: `EMPLOYEE` has no field `ZIP`"),
        ("KEY IS EMP_NO", "", "kafka:///t/key: warning: `EMPLOYEE` has no key"),
        (
            "KEY IS EMP_NO",
            "KEY IS EMP_NO TOPICS x",
            "TOPICS: unknown clause `TOPICS` (fix: did you mean `TOPIC`?)",
        ),
        ("EMP_NO;", "EMP_NO", "EMP_NO: expected `;` after this"),
        (
            "DB2SQL",
            "DB2SLQ",
            "DB2SLQ: unknown kind of description `DB2SLQ` (fix: did you mean `DB2SQL`?)",
        ),
        ("DB2SQL", "PL1", "PL1: `PL1` descriptions are not supported"),
        ("INT,", ",", "EMP_NO: expected a column's name and type"),
        (
            "DD:LIB",
            "DD:COPY",
            "DD:COPY(BOOK): `DD:COPY` names a z/OS data set (fix: pass --set DD:COPY=",
        ),
        (
            "AS BOOK",
            "AS BOOK FOR SEGMENT S IN DATABASE D",
            "D: no `IMSDBD` description defines database `D`",
        ),
        ("REPLICATE(OUT)", "", "PROCESS: warning: the script writes nothing"),
        ("/t/key", "/t/keys", "kafka:///t/keys: warning: this URL's topic is `keys`"),
        ("OF JSON", "OF DELIMITED", "DELIMITED: waybill writes no targets `OF DELIMITED`"),
        ("kafka:///t/key", "kafka:///t/key/x", "kafka:///t/key/x: this is not a Kafka URL"),
        ("kafka:///t/key", "file://out.json", "file://out.json: this is not a Kafka URL"),
        ("kafka:///t/key", "kafka:///t FORMAT TOMBSTONE", "kafka:///t: a tombstone needs a key"),
        ("FROM CDCIN", "FROM CDCIN UNION", "UNION: `UNION` is not supported"),
        (
            "FROM CDCIN",
            "FROM CDC",
            "CDC: there is no source datastore named `CDC` (fix: did you mean `CDCIN`?)",
        ),
    ] {
        check(old, new, expected);
    }
    for (command, expected) in [
        ("JOBNAM X;", "JOBNAM: unknown command `JOBNAM` (fix: did you mean `JOBNAME`?)"),
        ("DATEFORMAT ISO;", "DATEFORMAT: `DATEFORMAT` is not supported"),
        ("OPTIONS PSEUDO NULL = YES;", "PSEUDO: `PSEUDO NULL = YES` is not supported"),
        ("OPTIONS APPLICATION ENCODING SCHEME = 1047;", "1047: messages are always in UTF-8"),
        ("OPTIONS MAX IN FLIGHT 10;", "MAX: warning: this option has no effect"),
        ("INVALID STATE KEEP;", "KEEP: `KEEP` is not supported"),
        ("INVALID STATE EXCEPTION;", "EXCEPTION: the source has no exception datastore"),
        (
            "CREATE PROC P(A) AS SELECT { } FROM CDCIN;",
            "P: a procedure with parameters is not supported",
        ),
        (
            "CREATE PROC P AS SELECT { CALLPROC(Q) } FROM CDCIN; \
             CREATE PROC Q AS SELECT { CALLPROC(P) } FROM CDCIN;",
            "P: this call makes",
        ),
    ] {
        check("PROCESS", &format!("{command}\nPROCESS"), expected);
    }
    let generic = GOOD.replace("/t/key", "/*/").replace("REPLICATE(OUT)", "SETURLKEY(OUT, 1)");
    assert!(load(&generic).1[0].contains("whose URL is generic"));
}

#[test]
fn all_mistakes_in_a_script_fragment_are_reported_at_once() {
    let script = "
        DESCRIPTION COBOL /+ 01 R. 05 EMP-NO PIC X(6). +/ AS EMPLOYEE;
        DATASTORE kafka:///first/
        DATASTORE kafka:///second/ OF JSON AS SECOND DESCRIBED BY EMPLOYEE;
        CREATE PROC P AS SELECT {
            -- This comment was wrapped on its way to
            Kafka
            V_KEY = STRING(CDCUOW(CDCIN), EMPLOYEE.EMP-NO)
            SETURLKEY(SECOND, V_KEY)
            REPLICATE(SECOND, EMP)
            REPLICATE(TARGET)
        }";
    assert_lines(
        &load(script).1,
        "kafka:///first/: this datastore lacks `OF`, `AS`, `DESCRIBED BY` (fix: write \
             DATASTORE url OF JSON AS alias DESCRIBED BY descriptions;)
         kafka:///first/: expected `;` after this (fix: end each command with `;`)
         P: warning: procedure `P` lacks `FROM` and `;` (fix: end it with `} FROM source;`)
         P: the script has no source datastore (fix: add \
             DATASTORE cdc://host/agent/engine OF UTSCDC AS CDCIN DESCRIBED BY EMPLOYEE;)
         P: the script has no `PROCESS INTO`, so nothing would run (fix: add \
             PROCESS INTO SECOND SELECT { CALLPROC(P) } FROM CDCIN;)
         Kafka: expected `=` or `(` after `Kafka` \
             (fix: if this is the rest of a comment, start its line with `--`)
         V_KEY: warning: `V_KEY` is not declared, so it is taken to be a variable \
             (fix: add DECLARE V_KEY;)
         SECOND: warning: `SECOND` has no `KEY IS`; waybill sends this key, but the vendor's \
             engine would not (fix: add `KEY IS` to the description or the target)
         EMP: there is no description of this target named `EMP` (fix: did you mean `EMPLOYEE`?)
         TARGET: there is no target datastore named `TARGET` (fix: use one of: SECOND)",
    );
}

#[test]
fn scripts_over_a_limit_are_rejected_but_long_lists_are_accepted() {
    let many = |piece: &str| piece.repeat(5000);
    for (statement, limit) in [
        (format!("STATE = {}", many("(")), "64 levels"),
        (format!("STATE = {}1", many("- ")), "64 levels"),
        (format!("STATE = {}1", many("NOT ")), "64 levels"),
        (many("IF 1 { ") + &many("}"), "64 levels"),
        (format!("STATE = {}1", many("1 + ")), "64 operands"),
        (
            format!("STATE = {}1{}", "(".repeat(50), format!("{})", " + 1".repeat(50)).repeat(50)),
            "200 levels",
        ),
        (many(&" ".repeat(1000)), "4 MiB"),
    ] {
        let (_, diagnostics) = load(&GOOD.replace("REPLICATE(OUT)", &statement));
        assert!(
            diagnostics.iter().any(|diagnostic| diagnostic.contains(&format!("limit of {limit}"))),
            "{limit}"
        );
    }
    let chain = |length: usize| {
        let procedure =
            |n| format!("CREATE PROC P{n} AS SELECT {{ CALLPROC(P{}) }} FROM CDCIN;", n + 1);
        let last = format!("CREATE PROC P{length} AS SELECT {{ REPLICATE(OUT) }} FROM CDCIN;");
        GOOD.replace("REPLICATE(OUT)", "CALLPROC(P0)")
            + &(0..length).map(procedure).collect::<String>()
            + &last
    };
    assert!(load(&chain(1000)).1[0].contains("limit of 200 levels"));

    let journal = r#"{"op":"insert","table":"EMP","after":{"EMP_NO":1}}"#;
    let alternatives =
        format!("IF {}1 {{ {} IF 1 {{ REPLICATE(OUT) }} }}", many("0 OR "), many("IF 0 { } ELSE "));
    for script in [chain(198), GOOD.replace("REPLICATE(OUT)", &alternatives)] {
        assert!(run(&script, journal)[0].starts_with(r"t 1\0 {"));
    }
}

const PIECES: [&str; 32] = [
    "",
    "",
    "{",
    "}",
    "(",
    ")",
    "[",
    ";",
    "'",
    "/*",
    "/+",
    "é",
    "%(WORD)",
    "%(NO)",
    "\n",
    "-",
    ".",
    "@",
    "=",
    "OUT",
    "STATE",
    "IF",
    "CASE",
    "KEY IS",
    "GROUP",
    "DUMMY",
    "TABLE",
    "#INCLUDE send\n",
    "NORM(",
    "X'",
    "1",
    "BEGIN GROUP G;",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn a_randomly_edited_script_is_rejected_or_runs(
        edits in vec((any::<prop::sample::Index>(), select(&PIECES[..]), any::<bool>()), 1..4)
    ) {
        let mut words: Vec<_> = GOOD.split(' ').filter(|word| !word.is_empty()).collect();
        for (at, piece, replaces) in edits {
            let at = at.index(words.len());
            words.splice(at..at + usize::from(replaces), [piece]);
        }
        let script = words.join(" ");
        let journal = r#"{"op":"insert","table":"EMP","after":{"EMP_NO":1}}"#;
        match load(&script) {
            (Some(_), _) => prop_assert!(run(&script, journal).len() <= 4, "{}", script),
            (None, diagnostics) => {
                let is_error = |diagnostic: &String| !diagnostic.contains("warning: ");
                prop_assert!(diagnostics.iter().any(is_error));
            }
        }
    }
}
