//! Appending JSON to a buffer.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// Methods that append JSON to a byte buffer.
pub trait JsonBuffer {
    /// Appends `text` with no quoting or escaping.
    fn raw(&mut self, text: &str);
    fn int(&mut self, number: impl itoa::Integer);
    /// Appends a string, escaped as Jackson does it, so that keys are the same bytes as Debezium's.
    fn string(&mut self, text: &str);
    /// Appends `bytes` as a quoted Base64 string.
    fn base64(&mut self, bytes: &[u8]);
    /// Puts quotes around text that needs no escaping.
    fn quoted(&mut self, write: impl FnOnce(&mut Self));
    /// Appends `items` between `brackets`, separated by commas.
    fn separated<T>(
        &mut self,
        brackets: [u8; 2],
        items: impl IntoIterator<Item = T>,
        write: impl FnMut(&mut Self, T),
    );
}

impl JsonBuffer for Vec<u8> {
    #[inline]
    fn raw(&mut self, text: &str) {
        self.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn int(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number));
    }

    fn string(&mut self, text: &str) {
        let plain = needs_no_escaping(text.as_bytes());
        self.quoted(|out| if plain { out.raw(text) } else { escape(out, text) });
    }

    fn base64(&mut self, bytes: &[u8]) {
        self.quoted(|out| {
            let start = out.len();
            out.resize(start + bytes.len().div_ceil(3) * 4, 0);
            STANDARD.encode_slice(bytes, &mut out[start..]).expect("the buffer was sized to fit");
        });
    }

    #[inline]
    fn quoted(&mut self, write: impl FnOnce(&mut Self)) {
        self.push(b'"');
        write(self);
        self.push(b'"');
    }

    #[inline]
    fn separated<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        self.push(open);
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.push(b',');
            }
            write(self, item);
        }
        self.push(close);
    }
}

/// Whether `text` can be copied as it is. Each check has a fixed width and no early exit, so that
/// the compiler can vectorise it. The last chunk may overlap the one before.
#[inline]
fn needs_no_escaping(text: &[u8]) -> bool {
    fn has_none(bytes: &[u8]) -> bool {
        let suspect = |byte: u8| !(0x20..0xF0).contains(&byte) | (byte == b'"') | (byte == b'\\');
        !bytes.iter().fold(false, |found, &byte| found | suspect(byte))
    }
    match (text.last_chunk::<16>(), text.first_chunk::<8>().zip(text.last_chunk::<8>())) {
        (Some(last), _) => {
            has_none(last) && text.as_chunks::<16>().0.iter().all(|chunk| has_none(chunk))
        }
        (None, Some((first, last))) => has_none(first) & has_none(last),
        (None, None) => has_none(text),
    }
}

fn escape(out: &mut Vec<u8>, text: &str) {
    let mut copied = 0;
    for (at, character) in text.char_indices() {
        let short = match character {
            '"' => "\\\"",
            '\\' => "\\\\",
            '\n' => "\\n",
            '\r' => "\\r",
            '\t' => "\\t",
            '\x08' => "\\b",
            '\x0C' => "\\f",
            ' '..='\u{FFFF}' => continue,
            _ => "",
        };
        out.raw(&text[copied..at]);
        copied = at + character.len_utf8();
        out.raw(short);
        if short.is_empty() {
            for unit in character.encode_utf16(&mut [0; 2]) {
                out.raw("\\u");
                out.extend(
                    [12, 8, 4, 0].map(|n| b"0123456789ABCDEF"[usize::from(*unit >> n & 15)]),
                );
            }
        }
    }
    out.raw(&text[copied..]);
}

/// Returns what `write` appends, as a new string.
pub fn render(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// Returns `text` as a JSON string.
pub fn quote(text: &str) -> String {
    render(|out| out.string(text))
}

/// Returns `name` quoted and followed by a colon, to start an object member.
pub fn label(name: &str) -> String {
    quote(name) + ":"
}
