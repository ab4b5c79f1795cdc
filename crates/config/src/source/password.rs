//! A database's `password`.

use waybill_core::{Diagnostic, Located};
use waybill_database::net::Password;

use crate::key::{Key, Shape, ValueType, key, keys};
use crate::reader::Reader;
use crate::types::{FilePath, List, Object, STRING};
use crate::yaml::Node;

keys! {
    KEYS: "Source of a password", "security.md";
    /// A file that holds the password. Line endings at its end are left out.
    FILE: Key<Located<std::path::PathBuf>> = key("file", &FilePath);
    /// With `file`, the property that holds the password in a `.properties` file.
    KEY: Key<String> = key("key", &STRING);
    /// A program and its arguments, which prints the password. No shell reads them.
    COMMAND: Key<Vec<String>> = key("command", &List(&STRING));
}

/// A password, or a map that says where it is read from.
pub struct PasswordSource;

impl ValueType for PasswordSource {
    type Value = Password;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Password> {
        if node.value.is_scalar() {
            return STRING.read(reader, node).map(Password::Text);
        }
        let section = Object(&KEYS).read(reader, node)?;
        match (section.has(FILE), section.has(COMMAND)) {
            (true, false) => {
                let key = reader.get(&section, KEY);
                Some(Password::File { path: reader.get(&section, FILE)?.value, key })
            }
            (false, true) => {
                reader.refuse(&section, &[KEY.name()], |_| Diagnostic::error("`key` needs `file`"));
                Some(Password::command(reader.get(&section, COMMAND)?, reader.folder.clone()))
            }
            _ => reader.note(Err(node
                .error("this is not one source of a password")
                .fix("give `file` or `command`"))),
        }
    }

    fn shape(&self) -> Shape {
        Shape::AnyOf(vec![STRING.shape(), Object(&KEYS).shape()])
    }
}
