//! Helpers for the text that tests write and expect.

/// The same text, as different editors and systems save it.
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

/// Compares line by line, whatever the indentation.
#[track_caller]
pub fn assert_lines(actual: &[String], expected: &str) {
    let expected: Vec<_> =
        expected.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    assert!(
        actual == expected,
        "\nactual:\n{}\n\nexpected:\n{}\n",
        actual.join("\n"),
        expected.join("\n")
    );
}
