//! Declaring the keys of the pipeline file, and reading their values.

use std::rc::Rc;

use waybill_core::{Diagnostic, Located};

use crate::reader::{Reader, Section};
use crate::yaml::{Node, Yaml};

/// Declares a [`KeySet`], and a constant for each of its keys. A key's doc comment is its
/// description in editors and on the reference page, so it is written for users, in Markdown.
macro_rules! keys {
    (
        $set_visibility:vis $set:ident: $title:literal, $page:literal $(, and $included:expr)*;
        $($(#[doc = $doc:literal])+ $visibility:vis $name:ident: $type:ty = $key:expr;)*
    ) => {
        $($visibility const $name: $type = $key.described(concat!($($doc),+));)*

        $set_visibility const $set: $crate::key::KeySet = $crate::key::KeySet {
            title: $title,
            #[cfg(test)]
            page: $page,
            own: &[$(&$name),*],
            included: &[$(&$included),*],
        };
    };
}
pub(crate) use keys;

/// The keys that can stand in one map.
pub struct KeySet {
    /// The set's heading on the reference page. No two sets have the same.
    pub title: &'static str,
    /// The page of the manual that explains the keys.
    #[cfg(test)]
    pub page: &'static str,
    pub own: &'static [&'static dyn AnyKey],
    /// Sets that other maps share with this one.
    pub included: &'static [&'static KeySet],
}

impl KeySet {
    /// The set's own keys, and then those of the sets that it includes.
    pub fn keys(&self) -> Vec<&'static dyn AnyKey> {
        let included = self.included.iter().flat_map(|set| set.keys());
        self.own.iter().copied().chain(included).collect()
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.keys().iter().map(|key| key.declaration().name).collect()
    }
}

/// The type of a key's value.
pub trait ValueType {
    type Value;

    /// Reads a node that is not null. It must report why, if it returns None.
    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Self::Value>;

    /// Describes what [`ValueType::read`] accepts. The shape may allow more. It allows less only
    /// in that keys and choices have one letter case.
    fn shape(&self) -> Shape;
}

/// What a value may look like, for the JSON Schema and the reference page.
pub enum Shape {
    /// A scalar, with the name of its kind, such as `path`.
    Text(&'static str),
    /// A scalar that matches a regular expression.
    Pattern {
        name: &'static str,
        regex: &'static str,
    },
    Boolean,
    Integer {
        min: i128,
        max: i128,
    },
    Number {
        min: f64,
        max: f64,
    },
    Choice(Vec<&'static str>),
    /// A list, or its only item.
    List(Box<Shape>),
    /// A map whose keys the user chooses.
    Map(Box<Shape>),
    /// A map with these keys. If it is open, it can also have others.
    Object {
        keys: &'static KeySet,
        is_open: bool,
    },
    AnyOf(Vec<Shape>),
    /// The shape, or null.
    Nullable(Box<Shape>),
    /// Accepted for compatibility, and left off the reference page.
    Hidden(Box<Shape>),
    Any,
}

/// A key whose value is read as a `V`.
pub struct Key<V: 'static, const HAS_DEFAULT: bool = false> {
    declaration: Declaration,
    value_type: &'static dyn ValueType<Value = V>,
}

/// A key that has a value even when the file leaves it out.
pub type Defaulted<V> = Key<V, true>;

/// The part of a key that does not depend on its value's type.
#[derive(Clone, Copy)]
pub struct Declaration {
    pub name: &'static str,
    pub description: &'static str,
    pub if_absent: IfAbsent,
    /// `key:` with no value is an error. For other keys it counts as absent.
    pub refuses_empty: bool,
}

#[derive(Clone, Copy)]
pub enum IfAbsent {
    Unset,
    /// The default, as a user would write it.
    Default(&'static str),
    /// An error, whose fix shows this value.
    Required {
        example: &'static str,
    },
}

pub const fn key<V>(name: &'static str, value_type: &'static dyn ValueType<Value = V>) -> Key<V> {
    let declaration =
        Declaration { name, description: "", if_absent: IfAbsent::Unset, refuses_empty: false };
    Key { declaration, value_type }
}

impl<V> Key<V> {
    pub const fn default(mut self, text: &'static str) -> Defaulted<V> {
        self.declaration.if_absent = IfAbsent::Default(text);
        Key { declaration: self.declaration, value_type: self.value_type }
    }

    pub const fn required(mut self, example: &'static str) -> Self {
        self.declaration.if_absent = IfAbsent::Required { example };
        self
    }

    /// For a key whose absence means the opposite of an empty list, as with `tables`. Commenting out
    /// its last line leaves it empty, which must not send more or protect less.
    pub const fn refusing_empty(mut self) -> Self {
        self.declaration.refuses_empty = true;
        self
    }
}

impl<V, const HAS_DEFAULT: bool> Key<V, HAS_DEFAULT> {
    pub const fn described(mut self, description: &'static str) -> Self {
        self.declaration.description = description.trim_ascii();
        self
    }

    pub const fn name(&self) -> &'static str {
        self.declaration.name
    }

    fn read_default(&self, reader: &mut Reader<'_>, section: &Section) -> Option<V> {
        let IfAbsent::Default(text) = self.declaration.if_absent else { return None };
        let value = Rc::new(Yaml::Scalar(Ok(text.into())));
        self.value_type.read(reader, &Located { value, span: section.span.clone() })
    }
}

impl<V, const HAS_DEFAULT: bool> AsRef<str> for Key<V, HAS_DEFAULT> {
    fn as_ref(&self) -> &str {
        self.name()
    }
}

/// A key of any type, as a [`KeySet`] holds it.
pub trait AnyKey {
    fn declaration(&self) -> Declaration;

    fn shape(&self) -> Shape;

    #[cfg(test)]
    fn has_valid_default(&self, reader: &mut Reader<'_>, section: &Section) -> bool;
}

impl<V, const HAS_DEFAULT: bool> AnyKey for Key<V, HAS_DEFAULT> {
    fn declaration(&self) -> Declaration {
        self.declaration
    }

    fn shape(&self) -> Shape {
        self.value_type.shape()
    }

    #[cfg(test)]
    fn has_valid_default(&self, reader: &mut Reader<'_>, section: &Section) -> bool {
        self.read_default(reader, section).is_some()
    }
}

impl Reader<'_> {
    /// The key's value, or its default if it is absent. None if it has neither, or is wrong.
    pub fn get<V, const HAS_DEFAULT: bool>(
        &mut self,
        section: &Section,
        key: Key<V, HAS_DEFAULT>,
    ) -> Option<V> {
        match self.node(section, &key) {
            Some(node) => key.value_type.read(self, node),
            None => key.read_default(self, section),
        }
    }

    /// The key's value, or its default if it is absent or wrong.
    pub fn value<V>(&mut self, section: &Section, key: Defaulted<V>) -> V {
        let given = self.node(section, &key).and_then(|node| key.value_type.read(self, node));
        given.or_else(|| key.read_default(self, section)).expect("a test reads every default")
    }

    /// The key's value as YAML, for a caller that reads it later or in its own way. Reports the
    /// key if it must have a value and has none.
    pub fn node<'s>(&mut self, section: &'s Section, key: &dyn AnyKey) -> Option<&'s Node> {
        let Declaration { name, if_absent, refuses_empty, .. } = key.declaration();
        if let Some(node) = section.get(name) {
            return Some(node);
        }
        if let IfAbsent::Required { example } = if_absent {
            self.diagnostics.extend(section.missing(name, example));
        } else if refuses_empty && let Some((span, Some(_empty))) = section.entry(name) {
            // A misspelt key has no node at all, and has been reported.
            self.report(
                Diagnostic::error(format!("`{name}` is empty"))
                    .at(span)
                    .fix("give it a value; or, if the default is what you want, remove the key"),
            );
        }
        None
    }
}
