use std::sync::Arc;

use waybill_core::{Batch, Entry, Header, OldRow, Op, Record, SnapshotMark, Table, Transaction};

use super::*;

fn table(id: u64, key: &[usize]) -> Arc<Table> {
    Arc::new(Table {
        id,
        origin: Arc::default(),
        schema: "shop".into(),
        name: format!("t{id}"),
        columns: Vec::new(),
        key: key.into(),
        old_row: OldRow::Key,
        holds_records: false,
        former_names: Vec::new(),
    })
}

fn cursor(order: &str, key: &str) -> Option<Cursor> {
    Some(Cursor { order: order.into(), key: vec![key.into()] })
}

/// Plans a scan of a table whose order is `id`. Returns the key that the scan resumes after, and
/// whether its rows are repeats.
fn plan(progress: &TableProgress, key: &[usize]) -> (Option<String>, bool) {
    let plan =
        progress.plan(&table(1, key), |cursor| (cursor.order == "id").then(|| cursor.key.concat()));
    (plan.filter, plan.repeats)
}

#[test]
fn a_scan_resumes_after_the_last_delivered_key() {
    let mut progress = TableProgress::default();
    assert_eq!(plan(&progress, &[0]), (None, false));
    progress.advance(cursor("id", "500"), false);
    assert_eq!(plan(&progress, &[0]), (Some("500".into()), false));
}

#[test]
fn a_scan_repeats_from_the_start_if_the_order_changed_or_there_is_none() {
    for last in [cursor("name", "m"), None] {
        let mut progress = TableProgress::default();
        progress.advance(last, false);
        assert_eq!(plan(&progress, &[0]), (None, true));
    }
}

#[test]
fn streamed_changes_make_repeats_only_of_a_table_with_no_key() {
    let progress = TableProgress { streamed: true, ..TableProgress::default() };
    assert_eq!(plan(&progress, &[0]), (None, false));
    assert_eq!(plan(&progress, &[]), (None, true));
}

#[test]
fn a_table_that_is_sent_again_is_still_a_repeat_when_resumed() {
    let mut progress = TableProgress::send_again();
    let (_, repeats) = plan(&progress, &[0]);
    progress.advance(cursor("id", "7"), repeats);
    assert_eq!(plan(&progress, &[0]), (Some("7".into()), true));
}

/// Pushes one row for each table id. The rows of table 2 are repeats.
fn records(ids: &[u64]) -> Vec<(u64, Op, Vec<Header>)> {
    let tables = Vec::from_iter(ids.iter().map(|&id| table(id, &[])));
    let mut rows = SnapshotRows::new(Transaction::default(), 0);
    let mut batch = Batch::default();
    for (index, table) in tables.iter().enumerate() {
        let values = batch.values.end_row();
        let row = SnapshotRow { table, values, repeats: table.id == 2, bad_column: None };
        rows.push(&mut batch, row, tables.get(index + 1).map(|next| &**next));
    }
    let describe = |entry| match entry {
        Entry::Record(Record::Change(change)) => (change.ordinal, change.op, change.headers),
        _ => panic!("not a change"),
    };
    batch.entries.into_iter().map(describe).collect()
}

#[test]
fn the_first_and_last_rows_of_the_snapshot_and_of_each_table_are_marked() {
    use SnapshotMark::*;
    for (ids, marks) in [
        (&[1][..], &[Last][..]),
        (&[1, 2, 3], &[First, LastOfTable, Last]),
        (
            &[1, 1, 1, 2, 2, 3, 3],
            &[First, Within, LastOfTable, FirstOfTable, LastOfTable, FirstOfTable, Last],
        ),
    ] {
        let found = Vec::from_iter(records(ids).into_iter().map(|(_, op, _)| op));
        assert_eq!(found, Vec::from_iter(marks.iter().copied().map(Op::Read)), "{ids:?}");
    }
}

#[test]
fn rows_are_numbered_across_tables_and_repeats_carry_their_header() {
    let found = records(&[1, 2]).into_iter().map(|(ordinal, _, headers)| (ordinal, headers));
    assert_eq!(Vec::from_iter(found), [(1, vec![]), (2, vec![Header::repeat()])]);
}
