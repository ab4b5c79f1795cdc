use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::testing::file;

/// Renders each table on one line, followed by its key and diagnostics.
fn read(text: &str) -> String {
    let column = |column: &SqlColumn| {
        let ty = match column.ty {
            SqlType::Integer => "Some(0)".into(),
            SqlType::Decimal { scale, .. } => format!("{scale:?}"),
            other => format!("{other:?}"),
        };
        format!("{} {ty}", column.name)
    };
    let table = |table: &SqlTable| {
        let columns: Vec<_> = table.columns.iter().map(column).collect();
        let diagnostics: String =
            table.diagnostics.iter().map(|diagnostic| format!(" {diagnostic}")).collect();
        let schema = table.schema.as_deref().unwrap_or_default();
        format!("{schema}.{}({}) {:?}{diagnostics}", table.name, columns.join(", "), table.key())
    };
    match parse_ddl(&file(text)) {
        Ok(tables) => tables.iter().map(table).collect::<Vec<_>>().join("\n"),
        Err(diagnostic) => diagnostic.to_string(),
    }
}

#[test]
fn tables_are_found_within_a_job() {
    let job = "//MAKE JOB (1),'IT''S',CLASS=A
//* It's a comment: CREATE TABLE NO (A INT);
//SYSTSIN DD *
 DSN SYSTEM(<DB2>)
/*
//SYSIN DD *
 CREATE TABLE <SCHEMA>.OLD (A INTEGER);
 DROP TABLE <SCHEMA>.OLD;
 CREATE TABLE <SCHEMA>.OLD (B INTEGER)
/*
//NEXT EXEC PGM=IKJEFT01
//SYSIN DD *
 CREATE TABLE &OWNER..NEW LIKE OLD;
";
    assert_eq!(read(job), ".OLD(B Some(0)) []\n.NEW(B Some(0)) []");
}

#[test]
fn db2look_output_is_parsed() {
    let ddl = r#"CONNECT TO X; -- a ' comment
        CREATE TABLE "APP     "."T"  ( "ID" INTEGER NOT NULL
            GENERATED ALWAYS AS IDENTITY (START WITH +1, CACHE 20) ,
            "A;B" CHAR(7 OCTETS) WITH DEFAULT ',)' CHECK (X IS NOT NULL),
            RAW CHAR(2) FOR BIT DATA, P DECIMAL(9,2) )
            IN "USERSPACE1" ORGANIZE BY ROW;
        CREATE UNIQUE INDEX I ON APP.T (P DESC); /* ; */
        ALTER TABLE "APP     "."T" ADD CONSTRAINT "PK" PRIMARY KEY ("A;B", "ID") ENFORCED;
        ALTER TABLE APP.T ADD COLUMN AT TIMESTAMP(12) WITH TIME ZONE ADD D DATE;
        GRANT ALTER ON TABLE APP.T TO U;"#;
    assert_eq!(
        read(ddl),
        "APP.T(ID Some(0), A;B Text, RAW Bytes, P Some(2), AT Timestamp, D Date) [1, 0]"
    );
}

#[test]
fn z_os_card_images_and_dclgen_output_are_parsed() {
    let cards = [
        "--#SET TERMINATOR #",
        "CREATE PROCEDURE P() BEGIN SET A = 1; CREATE TABLE NO (A INT); END#",
        "CREATE TABLE S.T (, A INTEGER(9) NOT NULL",
        "  , B LONG VARCHAR, C DECFLOAT(34), PERIOD SYSTEM_TIME (A, B))",
        "IN DB.TS CCSID EBCDIC# COMMIT#",
        "CREATE UNIQUE WHERE NOT NULL INDEX S.X ON S.T (A ASC)#",
    ];
    let ddl = cards.map(|card| format!("{card:72}00001000\r\n")).concat();
    assert_eq!(read(&ddl), "S.T(A Some(0), B Text, C None) [0]");

    let dclgen = "      * IT'S A COMMENT\n           EXEC SQL DECLARE S.T TABLE\n\
        \x20          ( A REAL ) END-EXEC.\n       01 R.";
    assert_eq!(read(dclgen), "S.T(A Float) []");
}

#[test]
fn sql_server_and_oracle_ddl_is_parsed() {
    let ddl = "CREATE TABLE [dbo].[A] ([Id] [int] NOT NULL, \
        CONSTRAINT K PRIMARY KEY CLUSTERED ([Id] ASC))\nGO
        create table b (n number primary key, m number(5,1), u uuid)";
    assert_eq!(
        read(ddl),
        "dbo.A(Id Some(0)) [0]\n.b(n None, m Some(1), u Other) [0] \
         type `uuid` is not known, so values are taken as the source sends them"
    );
}

#[test]
fn other_table_elements_are_not_taken_for_columns() {
    let numbered = format!(
        "{:72}EMP00010\n-- {}\n",
        "CREATE OR REPLACE TABLE L/T FOR SYSTEM NAME T1",
        "long ".repeat(16)
    );
    let rest = "(A FOR COLUMN A1 INT, KEY CHAR(2), KEY IX (A));
        ALTER TABLE T ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS; \
        ALTER TABLE T ADD DEFAULT ((0)) FOR A;\n/*";
    assert_eq!(read(&(numbered + rest)), "L.T(A Some(0), KEY Text) []");
    assert!(
        read("CREATE TABLE T (A INT); ALTER TABLE T MODIFY (A DATE)").contains("is not applied")
    );
}

#[test]
fn ddl_mistakes_are_reported() {
    for (ddl, expected) in [
        ("CREATE TABLE T (NAME INT, PRIMARY KEY (NAM))", "did you mean `NAME`?"),
        ("CREATE TABLE T (A INT, A INT)", "declared twice"),
        ("CREATE TABLE T (A)", "name and type"),
        ("CREATE TABLE T (A INT; COMMIT", "not closed"),
        ("CREATE TABLE T (A CHAR DEFAULT 'x)", "quote is not closed"),
        ("CREATE TABLE T (A INT); ALTER TABLE T DROP COLUMN A", "is not applied"),
    ] {
        assert!(read(ddl).contains(expected), "{}", read(ddl));
    }
}

const PIECES: [&str; 16] = [
    "CREATE TABLE T (",
    "CREATE TABLE T (A INT, B DATE);",
    "ALTER TABLE T",
    "ADD",
    "A INT",
    "PRIMARY KEY",
    "(A)",
    "CONSTRAINT",
    "PERIOD",
    ",",
    ")",
    ";",
    "\"",
    "é",
    "CREATE UNIQUE INDEX I ON T",
    "END-EXEC\n",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn the_keys_of_any_text_are_columns(pieces in vec(select(&PIECES[..]), 0..12)) {
        for table in parse_ddl(&file(&pieces.join(" "))).unwrap_or_default() {
            prop_assert!(table.key().iter().all(|&index| index < table.columns.len()));
        }
    }
}
