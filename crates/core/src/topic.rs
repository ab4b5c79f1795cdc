//! Which names a topic can have, and which topics are not for data.

use crate::Diagnostic;

/// Kafka's limit on the length of a topic name.
pub const MAX_NAME: usize = 249;

/// Whether Kafka allows `character` in a topic name.
pub fn is_legal_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
}

/// Why `text` is not a valid topic name, or `None` if it is valid.
pub fn name_error(text: &str) -> Option<Diagnostic> {
    let fault = match text.chars().find(|&character| !is_legal_char(character)) {
        Some(character) => format!("hold {character:?}"),
        None if text.len() > MAX_NAME => format!("be {} characters long", text.len()),
        None if matches!(text, "" | "." | "..") => format!("be {text:?}"),
        None => return None,
    };
    Some(
        Diagnostic::error(format!("a Kafka topic name cannot {fault}"))
            .fix(format!("use 1 to {MAX_NAME} letters, digits, dots, underscores and hyphens")),
    )
}

/// Whether `name` has the form of a pipeline's checkpoint topic.
pub fn is_for_checkpoints(name: &str) -> bool {
    name.starts_with("waybill.") && name.ends_with(".checkpoint")
}

/// Whether the topic is one of Kafka's internal topics, or a checkpoint topic.
pub fn is_internal(name: &str) -> bool {
    name.starts_with("__") || is_for_checkpoints(name)
}
