//! Starring out passwords in what is quoted back to the user.

use std::ops::Range;

const SECRET_WORDS: [&str; 9] =
    ["salt", "passw", "pasw", "pwd", "secret", "token", "jaas", "key.pem", "oauthbearer.config"];

/// Stars out, byte for byte, whatever on the line could be a password.
pub fn without_secrets(line: &str, before: &str) -> String {
    let previous = before.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default();
    let continues_secret =
        previous.ends_with(['\\', '|', '>', ':']) && named_secret(previous).is_some();

    let whole = continues_secret.then(|| line.len() - line.trim_start().len()..line.len());
    starred(line, [whole, password_in_url(line), named_secret(line)])
}

/// Stars out passwords in a message, which may quote a misplaced connection string.
pub fn without_passwords(message: &str) -> String {
    let assigned = message.to_ascii_lowercase().find("password=").map(|name| {
        let start = name + "password=".len();
        start..message.rfind('`').filter(|&end| end >= start).unwrap_or(message.len())
    });
    starred(message, [password_in_url(message), assigned])
}

fn password_in_url(text: &str) -> Option<Range<usize>> {
    let authority = text.find("://")? + "://".len();
    let colon = authority + text[authority..].find(':')?;
    Some(colon + 1..text.rfind('@').filter(|&at| at > colon)?)
}

fn starred<const N: usize>(text: &str, secrets: [Option<Range<usize>>; N]) -> String {
    let mut shown = text.to_owned();
    for secret in secrets.into_iter().flatten() {
        shown.replace_range(secret.clone(), &"*".repeat(secret.len()));
    }
    shown
}

/// The rest of the line, after a name such as `sasl.password`.
fn named_secret(line: &str) -> Option<Range<usize>> {
    let lower = line.to_ascii_lowercase();
    let name = SECRET_WORDS.iter().filter_map(|word| lower.find(word)).min()?;
    let value = line[name..].trim_start_matches(|c| !matches!(c, ':' | '=' | ' ' | '\t'));
    let value = value.trim_start_matches([':', '=', ' ', '\t']);
    Some(line.len() - value.len()..line.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_starred_out() {
        for (before, line, shown) in [
            ("", "url: postgres://app:p@ss/é@db:1/x", "url: postgres://app:*******@db:1/x"),
            ("", "url: postgres://db:1/x?password=ab&x", "url: postgres://db:1/x?password=****"),
            ("", "client: {SASL.Password: abc}", "client: {SASL.Password: ****"),
            ("sasl.jaas.config=a \\\r\n", "  b=c", "  ***"),
            ("", "url: postgres://db:5432/shop", "url: postgres://db:5432/shop"),
        ] {
            assert_eq!(without_secrets(line, before), shown);
        }
    }
}
