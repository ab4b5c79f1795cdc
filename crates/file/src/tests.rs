//! Tests of resuming from every position, and of arbitrary input. Whole pipelines are tested in
//! `cli`.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::value::RawValue;
use waybill_core::{Batch, Entry, Flow, Record, Resume, Source};

use super::*;

/// Reads the file to its end. Returns each transaction's line numbers, negated for bad records, and
/// the position after the transaction.
fn read(
    path: &std::path::Path,
    decode: Decode,
    from: Option<&RawValue>,
) -> Vec<(Vec<i64>, Box<RawValue>)> {
    let mut source = FileSource::new(Settings {
        path: path.into(),
        follow: true,
        decode,
        layout: RecordLayout::Script,
        encoding: Encoding::default(),
        until_caught_up: true,
    });
    source.open(from.map_or(Resume::Fresh, Resume::From)).unwrap();
    let mut transactions = Vec::new();
    let mut lines = Vec::new();
    let mut flow = Flow::Live;
    while flow != Flow::Finished {
        let mut batch = Batch::default();
        flow = source.read(&mut batch).unwrap();
        for entry in batch.entries {
            match entry {
                Entry::Record(record) => {
                    let sign = if matches!(record, Record::Bad(_)) { -1 } else { 1 };
                    lines.push(sign * record.location().unwrap().number as i64);
                }
                Entry::Commit(position) => {
                    transactions.push((std::mem::take(&mut lines), position.to_json().unwrap()))
                }
            }
        }
    }
    transactions
}

#[test]
fn a_file_that_waits_for_its_turn_may_be_rotated_by_copying() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str, time: u64| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(time);
        std::fs::File::open(&path).unwrap().set_modified(time).unwrap();
        path
    };
    let path = write("log", "a\n", 1);
    let (_, position) = read(&path, Decode::None, None).remove(0);
    write("log.1", "a\n", 1);
    write("log", "b\n", 2);
    let (checkpoint, stop) =
        (checkpoint::FileCheckpoint::parse(&position).unwrap(), Default::default());
    let mut input = input::Input::open(&path, &checkpoint, true, &stop).unwrap();
    write("log.2", "b\n", 2);
    write("log", "c\n", 3);
    let mut text = Vec::<u8>::new();
    while input.fill(&stop).unwrap() {
        text.extend(input.window.unread());
        input.skip(input.window.unread().len());
    }
    assert_eq!(text, b"b\nc\n");
}

/// Fragments from which lines of valid and damaged JSON are built.
const PIECES: [&str; 20] = [
    r#"{"op":"insert","table":"t","after":{"#,
    r#"{"op":"c","source":{"table":"t"},"after":{"#,
    r#""a":"#,
    r#""b":"#,
    "1e9",
    "-0.5",
    "[1]",
    r#""\ud800""#,
    r#""é""#,
    "null",
    ",",
    "}",
    "}}\n",
    "}}\n",
    "\r",
    "\0",
    r#"{"value":"#,
    r#"},"key":["a"]}"#,
    "\u{FEFF}",
    "\n",
];

proptest! {
    #[test]
    fn a_journal_resumes_from_any_commit(
        script in vec((0..3usize, 0..6), 0..25),
        end in select(&["\n", "\r\n", "\r"][..]),
        is_utf16: bool,
    ) {
        let mut text = "\u{FEFF}".to_owned();
        let mut expected = Vec::new();
        // Each open transaction's line numbers, and their sign, which becomes -1 once a damaged
        // line may belong to the transaction.
        let mut open = [(vec![], 1), (vec![], 1), (vec![], 1)];
        for (number, &(txn, kind)) in (1..).zip(&script) {
            let change = r#""op":"insert","table":"t","after":{"a":"😀"}"#;
            match kind {
                0 => {
                    text += &format!(r#"{{"txn":{txn},"op":"commit"}}"#);
                    let (lines, sign) = std::mem::replace(&mut open[txn], (vec![], 1));
                    expected.push(Vec::from_iter(lines.iter().map(|line| line * sign)));
                }
                1 => {
                    text += &format!("{{{change}}}");
                    expected.push(vec![number]);
                }
                2 => {
                    text += "{";
                    expected.push(vec![-number]);
                    for (_, sign) in open.iter_mut().filter(|(lines, _)| !lines.is_empty()) {
                        *sign = -1;
                    }
                }
                3 => text += " ",
                _ => {
                    text += &format!(r#"{{"txn":{txn},{change}}}"#);
                    open[txn].0.push(number);
                }
            }
            text += end;
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes = if is_utf16 {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            text.into_bytes()
        };
        std::fs::write(&file, bytes).unwrap();

        let whole = read(file.path(), Decode::Journal, None);
        let lines = |read: &[(Vec<i64>, _)]| {
            read.iter().map(|(lines, _)| lines.clone()).collect::<Vec<_>>()
        };
        prop_assert_eq!(lines(&whole), &expected[..]);
        for (index, (_, position)) in whole.iter().enumerate() {
            let resumed = read(file.path(), Decode::Journal, Some(position));
            prop_assert_eq!(lines(&resumed), &expected[index + 1..]);
        }
    }

        #[test]
    fn a_rotated_journal_resumes_from_any_commit(
        script in vec((0..2usize, 0..6), 1..20),
        has_last_ending: bool,
    ) {
        let mut files = vec![Vec::new()];
        let (mut open, mut expected, mut number) = ([vec![], vec![]], Vec::new(), 0);
        // With no checkpoint, nothing says that a rotated file is to be read.
 for (txn, kind) in [(0, 1)].into_iter().chain(script) {
            let line = match kind {
                0 => {
                    files.push(Vec::new());
                    continue;
                }
                1 | 2 => r#""op":"commit""#,
                _ => r#""op":"insert","table":"t","after":{}"#,
            };
            number += 1;
            if kind > 2 { open[txn].push(number) } else { expected.push(std::mem::take(&mut open[txn])) }
            files.last_mut().unwrap().push(format!(r#"{{"time":{number},"txn":{txn},{line}}}"#));
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        // Each run reads one more file, after a rotation that renumbers the others.
        let mut whole: Vec<(Vec<i64>, Box<RawValue>)> = Vec::new();
        for (index, lines) in files.iter().enumerate() {
            for age in (0..index).rev() {
                let old = if age == 0 { path.clone() } else { path.with_extension(age.to_string()) };
                std::fs::rename(old, path.with_extension((age + 1).to_string())).unwrap();
            }
            let ending = if has_last_ending { "\n" } else { "" };
            let text = if lines.is_empty() { String::new() } else { format!("\u{FEFF}{}{ending}", lines.join("\n")) };
            std::fs::write(&path, text).unwrap();
            let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(index as u64);
            std::fs::File::open(&path).unwrap().set_modified(time).unwrap();
            whole.extend(read(&path, Decode::Journal, whole.last().map(|(_, at)| &**at)));
        }
        let lines = |read: &[(Vec<i64>, _)]| Vec::from_iter(read.iter().map(|it| it.0.clone()));
        prop_assert_eq!(lines(&whole), &expected[..]);
        for (index, (_, position)) in whole.iter().enumerate() {
            let resumed = read(&path, Decode::Journal, Some(position));
            prop_assert_eq!(lines(&resumed), &expected[index + 1..]);
        }
    }

    #[test]
    fn any_line_is_a_change_or_a_bad_record(
        pieces in vec(select(&PIECES[..]), 0..12),
        is_journal: bool,
    ) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, pieces.concat()).unwrap();
        let decode = if is_journal { Decode::Journal } else { Decode::Debezium };
        let transactions = read(file.path(), decode, None);
        prop_assert!(transactions.iter().all(|(lines, _)| lines.len() == 1));
    }
}
