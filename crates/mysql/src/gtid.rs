//! Global transaction ids (GTIDs), which mean the same on a primary and on all its replicas.
//!
//! MySQL writes a set of transactions as intervals for each server. MariaDB writes the last
//! transaction of each replication domain, which stands for all the earlier ones too.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The sequence in which a transaction is numbered: a MySQL server's UUID with an optional tag, or
/// a MariaDB replication domain.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Series {
    Server { uuid: u128, tag: Option<Arc<str>> },
    Domain(u32),
}

/// The global id of one transaction, in MySQL's form or MariaDB's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gtid {
    pub(crate) series: Series,
    /// Only MariaDB's GTIDs have a server id. It is 0 for MySQL.
    pub(crate) server_id: u32,
    pub(crate) number: u64,
}

/// The transactions from `first` up to and including `last`. For a MariaDB domain, `first` is 0.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Interval {
    first: u64,
    last: Gtid,
}

/// A set of transactions. Its intervals are sorted, and no two overlap or are adjacent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GtidSet(Vec<Interval>);

impl Gtid {
    /// Parses a single GTID, such as `UUID:7` or `0-1-7`.
    pub fn parse(text: &str) -> Option<Self> {
        let [Interval { first, last }] = GtidSet::parse(text)?.0.try_into().ok()?;
        (first == 0 || first == last.number).then_some(last)
    }
}

impl GtidSet {
    /// Parses a set in MySQL's form or MariaDB's.
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let Some((uuid, pieces)) = part.split_once(':') else {
                let [domain, server_id, number] =
                    Vec::from_iter(part.split('-')).try_into().ok()?;
                let series = Series::Domain(domain.parse().ok()?);
                set.add(&Gtid {
                    series,
                    server_id: server_id.parse().ok()?,
                    number: number.parse().ok()?,
                });
                continue;
            };
            let uuid = Some(uuid.replace('-', "")).filter(|digits| digits.len() == 32)?;
            let uuid = u128::from_str_radix(&uuid, 16).ok()?;
            let mut tag = None;
            for piece in pieces.split(':') {
                if is_tag(piece) {
                    tag = Some(piece.to_ascii_lowercase().into());
                    continue;
                }
                let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
                let (first, number): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
                if first == 0 || first > number || number > i64::MAX as u64 {
                    return None;
                }
                set.add_interval(
                    first,
                    &Gtid {
                        series: Series::Server { uuid, tag: tag.clone() },
                        server_id: 0,
                        number,
                    },
                );
            }
        }
        Some(set)
    }

    pub fn add(&mut self, gtid: &Gtid) {
        self.add_interval(
            if matches!(gtid.series, Series::Domain(_)) { 0 } else { gtid.number },
            gtid,
        );
    }

    fn add_interval(&mut self, first: u64, last: &Gtid) {
        let start = self.0.partition_point(|interval| {
            (&interval.last.series, interval.last.number.saturating_add(1)) < (&last.series, first)
        });
        let end = self.0.partition_point(|interval| {
            (&interval.last.series, interval.first) <= (&last.series, last.number.saturating_add(1))
        });
        let mut joined = Interval { first, last: last.clone() };
        // A MariaDB domain is replaced, not merged: its position is the last GTID logged, even if
        // the numbers are out of order.
        if first > 0 {
            for interval in &self.0[start..end] {
                joined.first = joined.first.min(interval.first);
                joined.last.number = joined.last.number.max(interval.last.number);
            }
        }
        self.0.splice(start..end, [joined]);
    }

    fn contains_interval(&self, first: u64, last: &Gtid) -> bool {
        let at = self.0.partition_point(|interval| {
            (&interval.last.series, interval.last.number) < (&last.series, last.number)
        });
        self.0
            .get(at)
            .is_some_and(|interval| interval.last.series == last.series && interval.first <= first)
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        self.contains_interval(gtid.number, gtid)
    }

    /// The numbers that the first transaction after this set can have, in any series.
    pub fn next_numbers(&self) -> Vec<u64> {
        self.0.iter().map(|interval| interval.last.number.saturating_add(1)).chain([1]).collect()
    }

    /// Whether this set is a superset of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|interval| self.contains_interval(interval.first, &interval.last))
    }

    /// Encodes the set for `COM_BINLOG_DUMP_GTID`. The tagged format is used only if the set has
    /// tags, since older servers do not know that format.
    pub fn encode(&self) -> Vec<u8> {
        let has_tags = self
            .0
            .iter()
            .any(|interval| matches!(interval.last.series, Series::Server { tag: Some(_), .. }));
        let all =
            Vec::from_iter(self.0.chunk_by(|one, other| one.last.series == other.last.series));
        let count = all.len() as u64;
        let mut out =
            Vec::from(if has_tags { 1 << 56 | count << 8 | 1 } else { count }.to_le_bytes());
        for intervals in all {
            let Series::Server { uuid, tag } = &intervals[0].last.series else { continue };
            out.extend(uuid.to_be_bytes());
            if has_tags {
                let tag = tag.as_deref().unwrap_or_default();
                out.push((tag.len() as u8) << 1);
                out.extend(tag.bytes());
            }
            out.extend((intervals.len() as u64).to_le_bytes());
            out.extend(
                intervals
                    .iter()
                    .flat_map(|interval| [interval.first, interval.last.number + 1])
                    .flat_map(u64::to_le_bytes),
            );
        }
        out
    }
}

/// Whether `text` is valid as the tag of a MySQL GTID.
pub fn is_tag(text: &str) -> bool {
    text.len() <= 32
        && text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (uuid, tag) = match self {
            Self::Domain(domain) => return domain.fmt(f),
            Self::Server { uuid, tag } => (uuid, tag),
        };
        let [a, b, c, d] = [96, 80, 64, 48].map(|shift| (uuid >> shift) as u32);
        write!(
            f,
            "{a:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
            b as u16,
            c as u16,
            d as u16,
            *uuid as u64 & 0xFFFF_FFFF_FFFF
        )?;
        if let Some(tag) = tag {
            write!(f, ":{tag}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.series {
            Series::Domain(domain) => write!(f, "{domain}-{}-{}", self.server_id, self.number),
            server => write!(f, "{server}:{}", self.number),
        }
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut previous = None;
        for Interval { first, last } in &self.0 {
            if previous != Some(&last.series) {
                f.write_str(if previous.is_some() { "," } else { "" })?;
                match last.series {
                    Series::Domain(_) => last.fmt(f)?,
                    Series::Server { .. } => last.series.fmt(f)?,
                }
            }
            match *first {
                0 => {}
                only if only == last.number => write!(f, ":{only}")?,
                first => write!(f, ":{first}-{}", last.number)?,
            }
            previous = Some(&last.series);
        }
        Ok(())
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for GtidSet {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("the text is not a GTID set")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn mysql_and_mariadb_gtid_sets_are_parsed() {
        let written = |text: String| GtidSet::parse(&text).unwrap().to_string();
        assert_eq!(
            written(format!("{}:7:1-3:Ab:2,\n{UUID}:4", UUID.to_uppercase())),
            format!("{UUID}:1-4:7,{UUID}:ab:2")
        );
        assert_eq!(written("1-2-9,0-1-30,0-7-4".into()), "0-7-4,1-2-9");
        assert!(GtidSet::parse("0-2-30").unwrap().covers(&GtidSet::parse("0-1-29").unwrap()));
        assert!(!GtidSet::parse("0-2-30").unwrap().covers(&GtidSet::parse("1-1-1").unwrap()));
        assert_eq!(Gtid::parse(&format!("{UUID}:1-2")), None);
    }

    proptest! {
        #[test]
        fn a_set_holds_what_was_added_and_no_more(
            added in proptest::collection::vec((0..3usize, 1..20u64), 0..40),
        ) {
            let gtid = |(tag, number): (usize, u64)| {
                Gtid::parse(&format!("{UUID}{}:{number}", ["", ":a", ":b"][tag])).unwrap()
            };
            let mut set = GtidSet::default();
            for &one in &added {
                let before = set.clone();
                set.add(&gtid(one));
                prop_assert!(set.covers(&before));
                prop_assert_eq!(before.covers(&set), before.contains(&gtid(one)));
            }
            for one in (0..3).flat_map(|tag| (1..21).map(move |number| (tag, number))) {
                prop_assert_eq!(set.contains(&gtid(one)), added.contains(&one));
            }
            prop_assert_eq!(GtidSet::parse(&set.to_string()), Some(set));
        }

        #[test]
        fn any_text_that_parses_as_a_set_round_trips(tail in "[-:,0-9a ]{0,24}") {
            let inputs = [tail.clone(), format!("{UUID}:{tail}")];
            for set in inputs.iter().filter_map(|text| GtidSet::parse(text)) {
                prop_assert_eq!(GtidSet::parse(&set.to_string()), Some(set));
            }
        }
    }
}
