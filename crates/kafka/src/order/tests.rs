//! The merge, against a model of partitions that are fetched in any order.

use std::collections::HashSet;

use proptest::collection::vec;
use proptest::prelude::*;
use waybill_core::MessageBuffer;

use super::cut::Cut;
use super::merge::{Merge, OrderedRecord, Step};
use super::numbering::{parse, suffix_of};

const FIRST: u64 = 1000;
const PARTITIONS: usize = 4;

/// A record's number and transaction, or `None` for another writer's.
type Written = Option<(u64, usize)>;

/// The records between two boundaries, and whether they are a catch-up.
type Group = (Vec<Written>, bool);

fn read(logs: &[Vec<Written>], last: u64, max_bytes: usize, turns: &[usize]) -> Vec<Group> {
    let mut merge = Merge::new(Cut { first: FIRST, last, split: false }, 0, 0, max_bytes);
    let all = Vec::from_iter(logs.iter().map(|_| merge.add_partition(0)));
    merge.set_ends(all.into_iter().map(|index| (index, (0, logs[index].len() as i64))));
    let mut turns = turns.iter().copied().chain(0..PARTITIONS).cycle().take(100_000);
    let (mut groups, mut open) = (Vec::new(), Vec::new());
    loop {
        match merge.next() {
            Step::Record(OrderedRecord { order, transaction, .. }) => {
                open.push(order.zip(transaction.map(|id| id.parse().unwrap())))
            }
            Step::Boundary { is_catch_up } => groups.push((std::mem::take(&mut open), is_catch_up)),
            Step::Idle if merge.partitions.iter().all(|it| it.released == it.end) => break,
            Step::Idle | Step::Blocked => {
                merge.resume();
                merge.give_way();
                let index = turns.next().expect("the merge waits for ever");
                let offset = merge.partitions[index].fetched;
                let Some(written) = logs[index].get(offset as usize) else { continue };
                let record = OrderedRecord {
                    buffer: MessageBuffer::from_bytes(vec![0; 100]),
                    offset,
                    order: written.map(|(order, _)| order),
                    transaction: written.map(|(_, id)| id.to_string().into()),
                    is_catch_up: false,
                    is_inside_split: false,
                };
                merge.push(index, record);
                if merge.is_full() {
                    merge.evict();
                    assert!(!merge.is_full());
                }
            }
        }
    }
    assert!(open.is_empty());
    groups.retain(|(records, _)| !records.is_empty());
    groups
}

proptest! {
    #[test]
    fn what_is_left_comes_once_and_in_order_and_only_whole_transactions_pass_as_whole(
        transactions in vec(vec((0..PARTITIONS, 0..30u8), 1..5), 0..12),
        [removes, has_strangers] in any::<[bool; 2]>(),
        max_bytes in prop_oneof![400..2000usize, Just(1 << 20)],
        turns in vec(0..PARTITIONS, 0..20),
    ) {
        let mut logs = vec![Vec::new(); PARTITIONS];
        let (mut last, mut whole) = (FIRST - 1, Vec::new());
        for (id, records) in transactions.iter().enumerate() {
            whole.push(Vec::new());
            for &(partition, luck) in records {
                last += 1;
                whole[id].push(Some((last, id)));
                logs[partition].extend((has_strangers && luck == 0).then_some(None));
                logs[partition].extend((!removes || luck != 1).then_some(Some((last, id))));
            }
        }
        let groups = read(&logs, last, max_bytes, &turns);

        let given = Vec::from_iter(groups.iter().flat_map(|(records, _)| records).copied());
        let mut left = logs.concat();
        prop_assert_eq!(given.len(), left.len());
        left.sort();
        prop_assert!(given.iter().flatten().eq(left.iter().flatten()));
        let mut seen = HashSet::new();
        for (records, is_catch_up) in &groups {
            prop_assert!(*is_catch_up || whole.contains(records), "{records:?}");
            let ids = HashSet::<_>::from_iter(records.iter().flatten().map(|(_, id)| *id));
            prop_assert!(ids.len() <= 1 && ids.into_iter().all(|id| seen.insert(id)));
        }
        if left == whole.concat() {
            prop_assert_eq!(groups, Vec::from_iter(whole.into_iter().map(|it| (it, false))));
        }
    }
}

#[test]
fn a_split_transaction_stays_one_around_records_of_no_transaction() {
    let written = [(Some("a"), true), (None, false), (Some("a"), false), (None, false)];
    let mut merge = Merge::new(Cut { first: 1, last: 3, split: true }, 0, 0, 1 << 20);
    merge.add_partition(0);
    for (order, (transaction, is_inside_split)) in (1..).zip(written) {
        let record = OrderedRecord {
            buffer: MessageBuffer::from_bytes(vec![0]),
            offset: order as i64,
            order: Some(order),
            transaction: transaction.map(Into::into),
            is_catch_up: false,
            is_inside_split,
        };
        merge.push(0, record);
    }
    let steps = |merge: &mut Merge| {
        String::from_iter(std::iter::from_fn(|| match merge.next() {
            Step::Record(_) => Some('r'),
            Step::Boundary { .. } => Some('|'),
            Step::Idle | Step::Blocked => None,
        }))
    };
    assert_eq!(steps(&mut merge), "rrr");
    // The commit that ends a split may hold no numbered record.
    merge.cut.split = false;
    assert_eq!(steps(&mut merge), "|");
    merge.cut.last = 4;
    assert_eq!(steps(&mut merge), "r|");
}

#[test]
fn the_header_and_the_cut_keep_their_stored_forms() {
    // FNV-1a's published hash of `foobar` is 0xbf9cf968.
    assert_eq!(suffix_of("foobar"), "-f968");
    assert_eq!(parse(b"00000000000001ff-f968", "-f968"), Some(511));
    assert_eq!(parse(b"00000000000001ff-f969", "-f968"), None);
    let cut = Cut::parse(br#"{"first":5,"last":9,"split":true}"#).unwrap();
    assert_eq!(cut, Cut { first: 5, last: 9, split: true });
}
