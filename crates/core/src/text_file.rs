//! Reading a user's text file, in UTF-8 or UTF-16, with or without a byte order mark.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::{Diagnostic, SourceFile, properties};

/// The size limit for pipeline and properties files.
pub const SETTINGS_MIB: usize = 1;
/// The size limit for the files that a script names. An export of a whole database's DDL is large.
pub const DESCRIPTION_MIB: usize = 16;

/// What to do with a file that is not valid UTF-8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NonUtf8 {
    Refuse,
    /// Read it as Latin-1, which Java assumes for `.properties` and transfers from z/OS produce.
    Latin1,
}

/// Reads the file at `path` as text, unless it is larger than `limit_mib`.
pub fn read(
    path: &Path,
    otherwise: NonUtf8,
    limit_mib: usize,
) -> Result<Arc<SourceFile>, Diagnostic> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take((limit_mib << 20) as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Diagnostic::error(format!("{name} cannot be read: {error}")))?;
    if bytes.len() > limit_mib << 20 {
        return Err(Diagnostic::error(format!(
            "{name} is larger than the limit of {limit_mib} MiB"
        )));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes) {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        bytes @ [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        bytes @ [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        bytes => match (str::from_utf8(bytes), otherwise) {
            (Ok(text), _) => Some(text.to_owned()),
            (Err(_), NonUtf8::Latin1) => Some(bytes.iter().copied().map(char::from).collect()),
            (Err(_), NonUtf8::Refuse) => None,
        },
    };
    match text.filter(|text| !text.contains('\0')) {
        Some(text) => Ok(Arc::new(SourceFile { path: name, text })),
        None => Err(Diagnostic::error(format!("{name} is not UTF-8 text")).fix("save it as UTF-8")),
    }
}

/// Reads one setting: the value of `key` in a `.properties` file, or with no key the whole file but
/// for its last line ending. The error quotes nothing of the file, which may hold secrets.
pub fn read_value(path: &Path, key: Option<&str>) -> Result<String, Diagnostic> {
    let Some(key) = key else {
        let file = read(path, NonUtf8::Refuse, SETTINGS_MIB).map_err(without_span)?;
        return Ok(file.text.trim_end_matches(['\r', '\n']).into());
    };
    let file = read(path, NonUtf8::Latin1, SETTINGS_MIB).map_err(without_span)?;
    let found =
        properties::parse(&file, &mut Vec::new()).into_iter().find(|it| it.key.value == key);
    let missing = || Diagnostic::error(format!("{} has no property `{key}`", path.display()));
    found.map(|property| property.value.value).ok_or_else(missing)
}

fn without_span(diagnostic: Diagnostic) -> Diagnostic {
    Diagnostic { span: None, ..diagnostic }
}
