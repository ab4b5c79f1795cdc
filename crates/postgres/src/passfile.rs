//! libpq's password file, `.pgpass`: lines of `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use waybill_core::text_file::{self, NonUtf8};
use waybill_core::{Error, Result};

/// The password of the first line that matches `wanted`, or `None` if there is no such line or
/// file. Like libpq, it uses no file that others can read.
pub fn look_up(path: &Path, wanted: [&str; 4]) -> Result<Option<String>> {
    let Ok(metadata) = path.metadata() else { return Ok(None) };
    if metadata.permissions().mode() & 0o077 != 0 {
        let path = path.display();
        return Err(Error::stop(format!(
            "the password file {path} is not private, so it is not used"
        ))
        .fix(format!("run `chmod 600 {path}`; or name a file in the source's `password`")));
    }
    let file = text_file::read(path, NonUtf8::Refuse, text_file::SETTINGS_MIB)
        .map_err(|diagnostic| Error::stop(diagnostic.message))?;
    Ok(find(&file.text, wanted))
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|mut line| {
        for wanted in wanted {
            let is_any = line.starts_with("*:");
            if next_field(&mut line)? != wanted && !is_any {
                return None;
            }
        }
        next_field(&mut line)
    })
}

/// Takes the text up to the next `:` that has no `\` before it.
fn next_field(line: &mut &str) -> Option<String> {
    let mut rest = line.chars();
    let mut field = String::new();
    while let Some(character) = rest.next().filter(|&character| character != ':') {
        field.push(if character == '\\' { rest.next().unwrap_or('\\') } else { character });
    }
    let is_past_end = line.is_empty();
    *line = rest.as_str();
    (!is_past_end).then_some(field)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_first_matching_line_applies() {
        let text =
            "#h:*:*:*:comment\r\n\r\nh:1\r\nh:1:d:\\*:star\r\nh:*:d:u:one\r\n*:*:*:*:two:extra";
        assert_eq!(find(text, ["h", "1", "d", "u"]).unwrap(), "one");
        assert_eq!(find(text, ["h", "1", "d", "*"]).unwrap(), "star");
        assert_eq!(find(text, ["#h", "1", "d", "v"]).unwrap(), "two");
    }

    proptest! {
        #[test]
        fn escaped_fields_read_back(fields in proptest::array::uniform5(r"[a:*\\é]{1,4}")) {
            let line = fields.clone().map(|it| it.replace('\\', r"\\").replace(':', r"\:")).join(":");
            let [wanted @ .., password] = fields.each_ref().map(String::as_str);
            prop_assert_eq!(find(&line, wanted), Some(password.into()));
        }
    }
}
