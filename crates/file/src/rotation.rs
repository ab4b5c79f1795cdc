//! The rotated files beside a path, and their order.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use waybill_core::{Error, Result};

const COMPRESSED: [&str; 6] = [".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip"];

/// A file's device and inode.
pub type Identity = (u64, u64);

pub fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

/// A file whose name is the path's with a number or a date in it.
#[derive(Clone, PartialEq, Eq)]
pub struct Rotated {
    pub path: PathBuf,
    pub identity: Identity,
    pub is_compressed: bool,
    /// Where the number is put in the name, and the character before it.
    scheme: (usize, char),
    /// Seconds and nanoseconds.
    modified: (i64, i64),
    is_empty: bool,
}

/// The rotated files of `path`, from the oldest.
pub fn list(path: &Path) -> io::Result<Vec<Rotated>> {
    let own = path.file_name().unwrap_or_default().to_string_lossy();
    let mut found = Vec::new();
    for entry in fs::read_dir(Path::new(".").join(path).with_file_name(""))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let plain = COMPRESSED.iter().find_map(|ending| name.strip_suffix(ending));
        // While a file is being compressed, it has both names.
        let is_copy = plain.is_some_and(|plain| path.with_file_name(plain).exists());
        let path = path.with_file_name(&name);
        if let Some(scheme) = scheme_of(&own, plain.unwrap_or(&name)).filter(|_| !is_copy)
            && let Some(metadata) = fs::metadata(&path).ok().filter(Metadata::is_file)
        {
            found.push(Rotated {
                path,
                identity: identity(&metadata),
                is_compressed: plain.is_some(),
                scheme,
                modified: (metadata.mtime(), metadata.mtime_nsec()),
                is_empty: metadata.len() == 0,
            });
        }
    }
    found.sort_by(|a, b| (a.modified, &a.path).cmp(&(b.modified, &b.path)));
    Ok(found)
}

/// How `name` is made from `own`: `log.jsonl.1`, `log.jsonl-20240229` or `log-2024-02-29.jsonl`.
fn scheme_of(own: &str, name: &str) -> Option<(usize, char)> {
    [Some(own.len()), own.rfind('.')].into_iter().flatten().find_map(|at| {
        let mut inserted = name.strip_prefix(&own[..at])?.strip_suffix(&own[at..])?.chars();
        let separator = inserted.next().filter(|it| ".-_".contains(*it))?;
        let is_number = inserted.next()?.is_ascii_digit()
            && inserted.all(|it| it.is_ascii_digit() || ".-_:TZ".contains(it));
        is_number.then_some((at, separator))
    })
}

/// The files that were rotated after the open file with `metadata`. `None` if it was not rotated.
pub fn after<'a>(all: &'a [Rotated], metadata: &Metadata) -> Result<Option<Vec<&'a Rotated>>> {
    let is_own = |it: &&Rotated| it.identity == identity(metadata);
    let is_compressed_copy = |it: &&Rotated| {
        it.is_compressed && metadata.nlink() == 0 && it.modified.0 >= metadata.mtime()
    };
    let Some(own) = all.iter().find(is_own).or_else(|| all.iter().find(is_compressed_copy)) else {
        return Ok(None);
    };
    let is_later = |it: &&Rotated| {
        it.scheme == own.scheme
            && it.modified >= own.modified
            && !it.is_empty
            && it.path != own.path
    };
    let later = Vec::from_iter(all.iter().filter(is_later));
    for (earlier, next) in std::iter::once(own).chain(later.iter().copied()).zip(&later) {
        let [one, other] = [earlier, next].map(|it| it.path.display());
        if next.is_compressed {
            return Err(Error::stop(format!(
                "{other} was rotated and compressed before it was read"
            ))
            .fix("decompress it, keeping its modification time"));
        } else if earlier.modified == next.modified {
            return Err(Error::stop(format!(
                "{one} and {other} were last written at the same time, so their order is not known"
            ))
            .fix("give the later one a later time with `touch -d`"));
        }
    }
    Ok(Some(later))
}

#[test]
fn only_a_number_or_a_date_makes_a_rotated_name() {
    let is_rotated = |name| scheme_of("log.jsonl", name).is_some();
    assert!(
        ["log.jsonl.1", "log.jsonl-20240229", "log-2024-02-29T10.jsonl", "log.7.jsonl"]
            .into_iter()
            .all(is_rotated)
    );
    assert!(
        !["log.jsonl", "log.jsonl.bak", "log.jsonl~", "log2.jsonl", "log-b1.jsonl", "log."]
            .into_iter()
            .any(is_rotated)
    );
}
