//! Fixed-format source text, in which a character's column matters.

/// A character, and its byte offset in the file.
pub type Char = (usize, char);

/// Each non-blank line and its byte offset. File transfers leave CR, LF or NEL as the line ending,
/// and some add a Ctrl-Z after the last line.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    const ENDS: [char; 4] = ['\r', '\n', '\u{85}', '\x1A'];
    let pieces = text.split_inclusive(ENDS).scan(0, |start, piece| {
        *start += piece.len();
        Some((*start - piece.len(), piece.trim_end_matches(ENDS)))
    });
    pieces.filter(|(_, line)| !line.trim().is_empty())
}

/// Expands the line at offset `start` to one character per column. A tab advances to the next
/// multiple of 8.
pub fn columns(start: usize, line: &str) -> Vec<Char> {
    let mut columns = Vec::with_capacity(line.len());
    for (at, character) in line.char_indices() {
        match character {
            '\t' => columns.resize((columns.len() + 1).next_multiple_of(8), (start + at, ' ')),
            _ => columns.push((start + at, character)),
        }
    }
    columns
}
