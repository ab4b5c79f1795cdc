//! Helpers for the text that tests write and expect.

/// `text` as different editors save it: with a byte order mark and CRLF in UTF-8, UTF-16LE and
/// UTF-16BE; with blank lines added; and with no final line ending.
pub fn encoding_variants(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("\n{}", text.replace('\n', "\n \n")).into_bytes(),
        text.trim_end().into(),
    ]
}

/// Compares line by line, ignoring the indentation and blank lines of `expected`. A long line of
/// `expected` can be continued as [`join_continued`] describes.
#[track_caller]
pub fn assert_lines(actual: &[String], expected: &str) {
    let expected = join_continued(expected);
    let expected: Vec<_> =
        expected.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    assert!(
        actual == expected,
        "\nactual:\n{}\n\nexpected:\n{}\n",
        actual.join("\n"),
        expected.join("\n")
    );
}

/// Lets a raw string continue a long line as an ordinary string literal does: removes each `\` at
/// the end of a line, with the line break and the indentation that follow it.
pub fn join_continued(text: &str) -> String {
    let mut parts = text.split("\\\n");
    let first = parts.next().unwrap_or_default();
    std::iter::once(first).chain(parts.map(|part| part.trim_start_matches(' '))).collect()
}
