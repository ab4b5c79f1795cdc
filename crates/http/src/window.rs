//! The idempotency keys of recent requests.
//!
//! The keys are committed with their requests, in pages. Each page is stored in a slot of a ring,
//! so the newest pages replace the oldest and nothing ever has to be deleted. A page is stored
//! data: every later release must read it.
//!
//! ```text
//! page = version:u8  serial of its first key:u64  (key:[u8; 16]  seconds since 1970:u32)*
//! ```
//!
//! Numbers are big-endian, and a key is the start of the header value's SHA-256.

use std::collections::{HashSet, VecDeque};

use waybill_core::{Error, Result};

const VERSION: u8 = 1;
const KEPT_SECONDS: u32 = 24 * 3600;
const KEPT_KEYS: usize = 1_000_000;
const PAGE_KEYS: u64 = 64;
/// The slots in the ring: enough for [`KEPT_KEYS`] keys.
const PAGES: u64 = 16_384;

/// A digest of an idempotency key.
pub type Key = [u8; 16];

pub fn key_of(text: &str) -> Key {
    let digest = openssl::sha::sha256(text.as_bytes());
    std::array::from_fn(|index| digest[index])
}

/// A key, and the time of its request in seconds since 1970.
pub type Entry = (Key, u32);

/// The committed keys that have not yet expired.
#[derive(Default)]
pub struct Window {
    /// Oldest first.
    entries: VecDeque<Entry>,
    keys: HashSet<Key>,
    /// The serial number of the next entry.
    next: u64,
}

impl Window {
    /// Rebuilds the window from its stored pages, in any order.
    pub fn from_pages(pages: &[Vec<u8>], now: u32) -> Result<Self> {
        let mut pages =
            pages.iter().map(|page| parse(page)).collect::<Option<Vec<_>>>().ok_or_else(|| {
                Error::stop("the stored idempotency keys cannot be read")
                    .fix("run the release of waybill that wrote them, or a later one")
            })?;
        pages.sort_by_key(|&(first, _)| first);
        let mut window = Self::default();
        for (first, entries) in pages {
            // A gap means that the entries before it had already expired.
            if first != window.next {
                window.entries.clear();
            }
            window.next = first.saturating_add(entries.len() as u64);
            window.entries.extend(entries);
        }
        window.expire(now);
        window.keys = window.entries.iter().map(|&(key, _)| key).collect();
        Ok(window)
    }

    pub fn contains(&mut self, key: &Key, now: u32) -> bool {
        self.expire(now);
        self.keys.contains(key)
    }

    pub fn push(&mut self, entry: Entry) {
        self.keys.insert(entry.0);
        self.entries.push_back(entry);
        self.next += 1;
    }

    /// The pages that would change if `added` were pushed, each with its slot in the ring.
    pub fn pages_with(&self, added: impl Iterator<Item = Entry>) -> Vec<(u64, Vec<u8>)> {
        let mut added = added.peekable();
        let earlier = if added.peek().is_some() {
            self.entries.len().min((self.next % PAGE_KEYS) as usize)
        } else {
            0
        };
        let entries = self.entries.range(self.entries.len() - earlier..).copied().chain(added);
        let mut pages: Vec<(u64, Vec<u8>)> = Vec::new();
        for (serial, (key, time)) in (self.next - earlier as u64..).zip(entries) {
            if pages.is_empty() || serial % PAGE_KEYS == 0 {
                pages.push((
                    serial / PAGE_KEYS % PAGES,
                    [&[VERSION][..], &serial.to_be_bytes()].concat(),
                ));
            }
            if let Some((_, page)) = pages.last_mut() {
                page.extend(key.into_iter().chain(time.to_be_bytes()));
            }
        }
        pages
    }

    fn expire(&mut self, now: u32) {
        while let Some(&(key, time)) = self.entries.front()
            && (self.entries.len() > KEPT_KEYS || now.saturating_sub(time) > KEPT_SECONDS)
        {
            self.entries.pop_front();
            self.keys.remove(&key);
        }
    }
}

/// Returns the serial number of a page's first key, and the page's entries.
fn parse(page: &[u8]) -> Option<(u64, Vec<Entry>)> {
    let (first, rest) = page.strip_prefix(&[VERSION])?.split_first_chunk()?;
    let (entries, []) = rest.as_chunks::<20>() else { return None };
    let entries = entries
        .iter()
        .map(|entry| Some((*entry.first_chunk()?, u32::from_be_bytes(*entry.last_chunk()?))));
    Some((u64::from_be_bytes(*first), entries.collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Commits entries as the source does, to a store that keeps the last page in each slot.
    fn commit(window: &mut Window, store: &mut HashMap<u64, Vec<u8>>, entries: &[Entry]) {
        store.extend(window.pages_with(entries.iter().copied()));
        for &entry in entries {
            window.push(entry);
        }
    }

    fn reopen(store: &HashMap<u64, Vec<u8>>, now: u32) -> Window {
        Window::from_pages(&Vec::from_iter(store.values().cloned()), now).unwrap()
    }

    #[test]
    fn a_version_1_page_is_read_and_extended() {
        let page = b"\x01\0\0\0\0\0\0\0\x40\
            \xba\x78\x16\xbf\x8f\x01\xcf\xea\x41\x41\x40\xde\x5d\xae\x22\x23\
            \0\0\x01\0";
        let mut window = Window::from_pages(&[page.into()], 256).unwrap();
        assert!(window.contains(&key_of("abc"), 256 + KEPT_SECONDS));
        let (slot, next) = window.pages_with([([0; 16], 0)].into_iter()).remove(0);
        assert!(slot == 1 && next.starts_with(page));
        assert!(!window.contains(&key_of("abc"), 257 + KEPT_SECONDS));
    }

    #[test]
    fn the_ring_keeps_the_newest_keys() {
        let mut window = Window::default();
        let mut store = HashMap::new();
        let entries = Vec::from_iter((0..1_100_000u128).map(|number| (number.to_be_bytes(), 0)));
        for entries in entries.chunks(1999) {
            commit(&mut window, &mut store, entries);
        }
        assert_eq!(store.len() as u64, PAGES);
        assert!(reopen(&store, 0).entries.iter().eq(&entries[100_000..]));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn a_restart_does_not_change_which_keys_are_duplicates(
            commits in vec(
                (0..KEPT_SECONDS * 3 / 2, vec(any::<u8>(), 0..90), any::<bool>()),
                1..12,
            ),
        ) {
            let mut window = Window::default();
            let mut store = HashMap::new();
            let mut now = 0;
            let mut model = HashMap::new();
            for (pause, mut keys, restarts) in commits {
                now += pause;
                if restarts {
                    window = reopen(&store, now);
                }
                keys.sort();
                keys.dedup();
                let mut entries = Vec::new();
                for key in keys.into_iter().map(|key| [key; 16]) {
                    let is_held = model.get(&key).is_some_and(|time| now - time <= KEPT_SECONDS);
                    prop_assert_eq!(window.contains(&key, now), is_held);
                    if !is_held {
                        entries.push((key, now));
                    }
                }
                model.extend(entries.iter().copied());
                commit(&mut window, &mut store, &entries);
            }
        }
    }
}
