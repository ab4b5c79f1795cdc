//! Tables whose key is `DEFERRABLE`, so that two rows can share it until their transaction ends.
//!
//! `UPDATE t SET id = id + 1` moves row 1 to key 2, and then row 2 away from it. Sent in that
//! order, the tombstone for the second move deletes the first row. A row that only passes through a
//! key is worse: it overwrites a row that the log never shows. Which changes are safe is not known
//! until the commit, so from the first change to such a table the rest of the transaction is held
//! back.
//!
//! These tables log whole old rows, as a deferrable key cannot be a replica identity. So each old
//! row can be matched with the change that wrote it, and each key ends in one of three ways:
//!
//! - A row that this transaction wrote keeps the key. Every later change of the key is superseded.
//! - The key's original row was removed, and no row keeps it. Its last change rightly deletes it.
//! - Rows only passed through. All of the key's changes are superseded.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use rustc_hash::FxHashMap;
use tempfile::SpooledTempFile;
use waybill_core::{Error, Result, Superseded};

use crate::catalog::{TableDefinition, await_visibility};
use crate::lsn::Lsn;
use crate::pgoutput::{Datum, Message, Relation, Tuple};
use crate::wire::Connection;

/// Each of a held transaction's two files spills to disk beyond this size.
const MAX_BYTES_IN_MEMORY: usize = 1 << 20;
/// A larger transaction is analysed in several passes, each over a share of its keys.
const MAX_IMAGES_PER_PASS: u64 = 250_000;

/// Holds back transactions that change such a table, and marks their superseded rows.
#[derive(Default)]
pub struct DeferredKeys {
    /// The tables that log whole rows, by oid.
    tables: FxHashMap<u32, Candidate>,
    /// The id of the open transaction.
    xid: u32,
    /// Counts changes of shape and truncations, so that keys from before and after one are kept
    /// apart. PostgreSQL allows neither while two rows share a key.
    epoch: u64,
    /// Two independent hashers, which together give a key a 128-bit hash.
    hashers: [RandomState; 2],
    holding: Option<HeldTransaction>,
    releasing: Option<Replay>,
}

/// A table that logs whole rows, and so may have a deferrable key.
struct Candidate {
    relation: Relation,
    epoch: u64,
    /// None until the first change looks it up. Then the key's columns, if the key is deferrable.
    key: Option<Option<Vec<usize>>>,
}

/// A change's old or new row, as hashes.
#[derive(Clone, Copy)]
struct Image {
    key: [u64; 2],
    row: u64,
    is_new: bool,
}

/// The messages held back from a transaction whose commit has not arrived.
struct HeldTransaction {
    /// For each message: its LSN, its length, which images it has, and its bytes.
    messages: BufWriter<SpooledTempFile>,
    images: BufWriter<SpooledTempFile>,
    message_count: u64,
    image_count: u64,
}

/// A held transaction whose commit has arrived, and whose messages are being released.
struct Replay {
    messages: BufReader<SpooledTempFile>,
    /// The number of messages still to release.
    left: u64,
    superseded: Bitmap,
    next_image: u64,
    message: Vec<u8>,
}

struct Bitmap(Vec<u8>);

impl DeferredKeys {
    /// Call with each message from the server. Returns whether the message is held back.
    #[inline]
    pub fn hold(
        &mut self,
        message: &Message<'_>,
        lsn: Lsn,
        bytes: &[u8],
        control: &mut Connection,
    ) -> Result<bool> {
        let mut images = [None; 2];
        match message {
            Message::Begin { xid, .. } => self.xid = *xid,
            Message::Relation(relation) => self.note_relation(relation),
            Message::Truncate { relations } => {
                self.epoch += 1;
                for oid in relations {
                    self.tables.entry(*oid).and_modify(|table| table.epoch = self.epoch);
                }
            }
            &Message::Row { relation, old, new, .. } if self.tables.contains_key(&relation) => {
                images = self.images(relation, old, new, control)?;
            }
            _ => {}
        }
        if self.holding.is_none() && images.iter().all(Option::is_none) {
            return Ok(false);
        }
        let holding = self.holding.get_or_insert_with(HeldTransaction::new);
        holding.push(lsn, bytes, images).map_err(Error::temp_file)?;
        if matches!(message, Message::Commit { .. }) {
            self.releasing = self
                .holding
                .take()
                .map(HeldTransaction::finish)
                .transpose()
                .map_err(Error::temp_file)?;
        }
        Ok(true)
    }

    /// Whether held messages must be read ahead of any more from the server.
    pub fn is_releasing(&self) -> bool {
        self.releasing.as_ref().is_some_and(|releasing| releasing.left > 0)
    }

    /// The next held message of a transaction whose commit has arrived.
    #[inline]
    pub fn release(&mut self) -> Result<Option<(Lsn, &[u8], Superseded)>> {
        self.releasing.take_if(|releasing| releasing.left == 0);
        self.releasing.as_mut().map(Replay::next).transpose().map_err(Error::temp_file)
    }

    fn note_relation(&mut self, relation: &Relation) {
        let known = self.tables.remove(&relation.oid);
        if relation.logs_whole_rows {
            self.epoch += 1;
            let same = known.filter(|known| known.relation.columns == relation.columns);
            let epoch = same.map_or(self.epoch, |known| known.epoch);
            self.tables
                .insert(relation.oid, Candidate { relation: relation.clone(), epoch, key: None });
        }
    }

    /// Hashes a change's old and new rows. Both are None unless the table's key is deferrable.
    fn images(
        &mut self,
        oid: u32,
        old: Option<Tuple<'_>>,
        new: Option<Tuple<'_>>,
        control: &mut Connection,
    ) -> Result<[Option<Image>; 2]> {
        let Some(table) = self.tables.get_mut(&oid) else { return Ok([None; 2]) };
        if table.key.is_none() {
            await_visibility(control, self.xid.into())?;
            table.key = Some(TableDefinition::of(control, oid)?.deferrable_key(&table.relation));
        }
        let Some(Some(key)) = &table.key else { return Ok([None; 2]) };
        let old_cells = Vec::from_iter(old.into_iter().flat_map(Tuple::data));
        let image = |tuple: Tuple<'_>, is_new| {
            let cell = |(column, datum)| match datum {
                Datum::Unchanged => old_cells.get(column).copied().unwrap_or(datum),
                datum => datum,
            };
            let cells = Vec::from_iter(tuple.data().enumerate().map(cell));
            let key = (oid, table.epoch, Vec::from_iter(key.iter().map(|&it| cells.get(it))));
            let hashes = self.hashers.each_ref().map(|hasher| hasher.hash_one(&key));
            Image { key: hashes, row: self.hashers[0].hash_one(&cells), is_new }
        };
        Ok([old.map(|tuple| image(tuple, false)), new.map(|tuple| image(tuple, true))])
    }
}

impl HeldTransaction {
    fn new() -> Self {
        let file = || BufWriter::new(SpooledTempFile::new(MAX_BYTES_IN_MEMORY));
        Self { messages: file(), images: file(), message_count: 0, image_count: 0 }
    }

    fn push(&mut self, lsn: Lsn, message: &[u8], images: [Option<Image>; 2]) -> io::Result<()> {
        let [has_old, has_new] = images.map(|image| image.is_some().into());
        write_numbers(&mut self.messages, [lsn.0, message.len() as u64, has_old, has_new])?;
        self.messages.write_all(message)?;
        self.message_count += 1;
        for Image { key, row, is_new } in images.into_iter().flatten() {
            write_numbers(&mut self.images, [key[0], key[1], row, is_new.into()])?;
            self.image_count += 1;
        }
        Ok(())
    }

    fn finish(self) -> io::Result<Replay> {
        let mut messages = BufReader::new(self.messages.into_inner()?);
        messages.rewind()?;
        let mut images = BufReader::new(self.images.into_inner()?);
        let passes = self.image_count.div_ceil(MAX_IMAGES_PER_PASS);
        let superseded = find_superseded(&mut images, self.image_count, passes)?;
        Ok(Replay {
            messages,
            left: self.message_count,
            superseded,
            next_image: 0,
            message: Vec::new(),
        })
    }
}

impl Replay {
    fn next(&mut self) -> io::Result<(Lsn, &[u8], Superseded)> {
        let [lsn, length, has_old, has_new] = read_numbers(&mut self.messages)?;
        self.message.resize(length as usize, 0);
        self.messages.read_exact(&mut self.message)?;
        let superseded = Superseded {
            before: has_old == 1 && self.superseded.get(self.next_image),
            after: has_new == 1 && self.superseded.get(self.next_image + has_old),
            is_deferrable: has_old + has_new > 0,
        };
        self.next_image += has_old + has_new;
        self.left -= 1;
        Ok((Lsn(lsn), &self.message, superseded))
    }
}

/// Returns a bit for each of the `count` images in `file`, set if that image is superseded.
fn find_superseded(file: &mut (impl Read + Seek), count: u64, passes: u64) -> io::Result<Bitmap> {
    let mut superseded = Bitmap(vec![0; count.div_ceil(8) as usize]);
    for pass in 0..passes {
        let mut for_each_image = |visit: &mut dyn FnMut(u64, Image)| {
            file.rewind()?;
            for index in 0..count {
                let [high, low, row, is_new] = read_numbers(file)?;
                if low % passes == pass {
                    visit(index, Image { key: [high, low], row, is_new: is_new == 1 });
                }
            }
            io::Result::Ok(())
        };
        // By key and row: how many such rows were written and not removed, and the index of the
        // newest.
        let mut written = HashMap::<_, (u64, u64)>::new();
        // By key, the index of the last image that is not superseded. `u64::MAX` keeps them all.
        let mut last = HashMap::new();
        for_each_image(&mut |index, Image { key, row, is_new }| {
            let earlier = written.remove(&(key, row));
            if is_new {
                let rows = earlier.map_or(1, |(rows, _)| rows + 1);
                written.insert((key, row), (rows, index));
                return;
            }
            match earlier {
                // The removed row is older than the transaction.
                None => {
                    last.insert(key, u64::MAX);
                }
                Some((1, _)) => {}
                Some((rows, newest)) => {
                    written.insert((key, row), (rows - 1, newest));
                }
            }
        })?;
        last.extend(written.into_iter().map(|((key, _), (_, newest))| (key, newest)));
        for_each_image(&mut |index, image| {
            if last.get(&image.key).is_none_or(|&last| index > last) {
                superseded.set(index);
            }
        })?;
    }
    Ok(superseded)
}

impl Bitmap {
    fn set(&mut self, index: u64) {
        self.0[(index / 8) as usize] |= 1 << (index % 8);
    }

    fn get(&self, index: u64) -> bool {
        self.0[(index / 8) as usize] >> (index % 8) & 1 == 1
    }
}

fn write_numbers(file: &mut impl Write, numbers: [u64; 4]) -> io::Result<()> {
    file.write_all(numbers.map(u64::to_le_bytes).as_flattened())
}

fn read_numbers(file: &mut impl Read) -> io::Result<[u64; 4]> {
    let mut bytes = [[0; 8]; 4];
    file.read_exact(bytes.as_flattened_mut())?;
    Ok(bytes.map(u64::from_le_bytes))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Rows move among four keys, and then rows are deleted until no key is shared.
        #[test]
        fn replaying_unsuperseded_images_rebuilds_the_table(
            moves in vec((0..6usize, proptest::option::of((0..4u64, 0..2u64))), 0..12),
            passes in 1..4u64,
        ) {
            let mut rows = [Some((0, 0)), Some((1, 0)), Some((2, 1)), None, None, None];
            let mut topic = HashMap::<u64, u64>::from_iter(rows.into_iter().flatten());
            let mut log = Vec::new();
            for (slot, new) in moves {
                if let Some(old) = std::mem::replace(&mut rows[slot], new) {
                    log.push((old, false));
                }
                if let Some(new) = new {
                    log.push((new, true));
                }
            }
            let mut table = HashMap::new();
            for (key, row) in rows.into_iter().flatten() {
                if let Some(old) = table.insert(key, row) {
                    log.push(((key, old), false));
                }
            }
            let mut file = io::Cursor::new(Vec::new());
            for &((key, row), is_new) in &log {
                write_numbers(&mut file, [0, key, row, is_new.into()]).unwrap();
            }
            let superseded = find_superseded(&mut file, log.len() as u64, passes).unwrap();
            for (_, ((key, row), is_new)) in (0..).zip(log).filter(|(it, _)| !superseded.get(*it)) {
                if is_new { topic.insert(key, row) } else { topic.remove(&key) };
            }
            prop_assert_eq!(topic, table);
        }
    }
}
