//! The types of value that keys can have.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use waybill_core::properties::Property;
use waybill_core::{Diagnostic, Located, TablePattern};
use waybill_format::check_topic_name;

use crate::address::Address;
use crate::key::{KeySet, Shape, ValueType};
use crate::reader::{Reader, Section};
use crate::yaml::{Node, Yaml};

const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// A scalar: its name on the reference page, and the function that checks and converts it.
pub struct Parsed<V>(pub &'static str, pub fn(Located<String>) -> Result<V, Diagnostic>);

pub const TEXT: Parsed<Located<String>> = Parsed("text", Ok);
/// Text that no later message needs to point at.
pub const STRING: Parsed<String> = Parsed("text", |text| Ok(text.value));
pub const COLUMN: Parsed<Located<String>> = Parsed("column", Ok);
pub const TOPIC: Parsed<String> =
    Parsed("topic name", |name| check_topic_name(&name).map(|()| name.value));
pub const ADDRESS: Parsed<Address> = Parsed("address", |text| {
    text.value.parse().map_err(|fix: &str| text.error("expected an address here").fix(fix))
});

impl<V> ValueType for Parsed<V> {
    type Value = V;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<V> {
        let text = reader.text(node)?;
        reader.note(self.1(text))
    }

    fn shape(&self) -> Shape {
        Shape::Text(self.0)
    }
}

/// A path, which starts at the folder of the pipeline file.
pub struct FilePath;

impl ValueType for FilePath {
    type Value = Located<PathBuf>;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Self::Value> {
        reader.text(node).map(|path| path.with(reader.folder.join(&path.value)))
    }

    fn shape(&self) -> Shape {
        Shape::Text("path")
    }
}

/// A table's name, or a pattern of names.
pub struct TableName;

impl ValueType for TableName {
    type Value = Located<TablePattern>;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Self::Value> {
        let name = reader.text(node)?;
        reader.table(&name)
    }

    fn shape(&self) -> Shape {
        Shape::Text("table")
    }
}

pub struct Boolean;

impl ValueType for Boolean {
    type Value = bool;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<bool> {
        Choice(&[("true", true), ("false", false)]).read(reader, node)
    }

    fn shape(&self) -> Shape {
        Shape::Boolean
    }
}

pub struct Integer<T>(pub RangeInclusive<T>);

impl<T: Copy + FromStr + PartialOrd + Display + TryInto<i128>> ValueType for Integer<T> {
    type Value = T;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<T> {
        let text = reader.text(node)?;
        let number = text.value.trim().parse().ok().filter(|number| self.0.contains(number));
        reader.note(number.ok_or_else(|| {
            text.error(format!(
                "expected a whole number from {} to {}",
                self.0.start(),
                self.0.end()
            ))
        }))
    }

    fn shape(&self) -> Shape {
        Shape::Integer {
            min: (*self.0.start()).try_into().unwrap_or(i128::MIN),
            max: (*self.0.end()).try_into().unwrap_or(i128::MAX),
        }
    }
}

pub struct Number(pub RangeInclusive<f64>);

impl ValueType for Number {
    type Value = f64;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<f64> {
        let text = reader.text(node)?;
        let number = text.value.trim().parse().ok().filter(|number| self.0.contains(number));
        reader.note(number.ok_or_else(|| {
            text.error("expected a number here").fix(format!(
                "write one from {} to {}",
                self.0.start(),
                self.0.end()
            ))
        }))
    }

    fn shape(&self) -> Shape {
        Shape::Number { min: *self.0.start(), max: *self.0.end() }
    }
}

pub struct TimeSpan;

impl ValueType for TimeSpan {
    type Value = Duration;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Duration> {
        let text = reader.text(node)?;
        let duration = parse_duration(&text.value);
        reader.note(duration.map_err(|fix| text.error("expected a duration here").fix(fix)))
    }

    fn shape(&self) -> Shape {
        let zero = Shape::Hidden(Shape::Integer { min: 0, max: 0 }.into());
        Shape::AnyOf(vec![
            Shape::Pattern { name: "duration", regex: r"^\s*0\s*$|\d\s*[A-Za-zµμ]|\d:\d" },
            zero,
        ])
    }
}

/// Parses a duration such as `1m30s`. The error is the fix.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let parsed =
        if text.trim() == "0" { Ok(jiff::SignedDuration::ZERO) } else { text.trim().parse() };
    let duration = parsed.ok().and_then(|signed| Duration::try_from(signed).ok());
    duration
        .filter(|&duration| duration <= MAX_DURATION)
        .ok_or("write a time of up to a year, such as 500ms or 1m30s")
}

/// A number of bytes, with or without a unit.
pub struct Size {
    pub max_mib: usize,
}

impl ValueType for Size {
    type Value = usize;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<usize> {
        let text = reader.text(node)?;
        let size =
            parse_size(text.value.trim()).filter(|bytes| (1..=self.max_mib << 20).contains(bytes));
        reader.note(size.ok_or_else(|| {
            text.error("expected a size here")
                .fix(format!("write bytes, KiB or MiB, up to {} MiB", self.max_mib))
        }))
    }

    fn shape(&self) -> Shape {
        let bytes = Shape::Integer { min: 1, max: (self.max_mib as i128) << 20 };
        Shape::AnyOf(vec![
            Shape::Pattern { name: "size", regex: r"^\s*\d+\s*(([KkMm][Ii]?)?[Bb])?\s*$" },
            Shape::Hidden(bytes.into()),
        ])
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units =
        [("", 1), ("b", 1), ("kb", 1000), ("mb", 1_000_000), ("kib", 1 << 10), ("mib", 1 << 20)];
    let (_, bytes) = units.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    number.parse::<usize>().ok()?.checked_mul(bytes)
}

/// One of some words, in any letter case.
pub struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy> ValueType for Choice<T> {
    type Value = T;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<T> {
        let text = reader.text(node)?;
        reader.pick(&text, self.0)
    }

    fn shape(&self) -> Shape {
        Shape::Choice(self.0.iter().map(|(word, _)| *word).collect())
    }
}

/// A list, or its only item. Items that are wrong are left out.
pub struct List<V: 'static>(pub &'static dyn ValueType<Value = V>);

impl<V> ValueType for List<V> {
    type Value = Vec<V>;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Vec<V>> {
        Some(Reader::items(node).iter().filter_map(|item| self.0.read(reader, item)).collect())
    }

    fn shape(&self) -> Shape {
        Shape::List(self.0.shape().into())
    }
}

/// A map whose keys the user chooses. Entries that are wrong are left out.
pub struct Map<V: 'static>(pub &'static dyn ValueType<Value = V>);

/// The value of a [`Map`].
pub type Entries<V> = Vec<(Located<String>, V)>;

impl<V> ValueType for Map<V> {
    type Value = Entries<V>;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Entries<V>> {
        let entries = reader.entries(node).into_iter();
        Some(entries.filter_map(|(name, node)| Some((name, self.0.read(reader, &node)?))).collect())
    }

    fn shape(&self) -> Shape {
        Shape::Map(self.0.shape().into())
    }
}

/// A map with these keys and no others.
pub struct Object(pub &'static KeySet);

impl ValueType for Object {
    type Value = Section;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Section> {
        Some(reader.section(&node.span, node, &self.0.names()))
    }

    fn shape(&self) -> Shape {
        Shape::Object { keys: self.0, is_open: false }
    }
}

/// A map with these keys among others, as the maps of a Kubernetes resource are.
pub struct OpenObject(pub &'static KeySet);

impl ValueType for OpenObject {
    type Value = Section;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Section> {
        Some(reader.split(node, &self.0.names()).0)
    }

    fn shape(&self) -> Shape {
        Shape::Object { keys: self.0, is_open: true }
    }
}

/// A value with several forms, which the key's user tells apart. The function lists them.
pub struct Forms(pub fn() -> Vec<Shape>);

impl ValueType for Forms {
    type Value = Node;

    fn read(&self, _: &mut Reader<'_>, node: &Node) -> Option<Node> {
        Some(node.clone())
    }

    fn shape(&self) -> Shape {
        Shape::AnyOf(self.0())
    }
}

/// The value of a key of Numaflow's that waybill accepts and does not use.
pub const UNUSED: Forms = Forms(|| vec![Shape::Any]);

/// The path of a `.properties` file, or the properties as a map.
pub struct Properties;

impl ValueType for Properties {
    type Value = Vec<Property>;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Vec<Property>> {
        if node.value.is_scalar() {
            let path = FilePath.read(reader, node)?;
            return Some(reader.properties_file(&path.value, Some(&path.span)));
        }
        let mut properties = Vec::new();
        for (key, value) in reader.entries(node) {
            let items = match *value.value {
                Yaml::Null => Vec::new(),
                _ => List(&STRING).read(reader, &value)?,
            };
            properties.push(Property { key, value: value.with(items.join(",")) });
        }
        Some(properties)
    }

    fn shape(&self) -> Shape {
        Shape::AnyOf(vec![FilePath.shape(), Shape::Map(Shape::Any.into())])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_are_read_as_people_write_them() {
        let millis = ["1m30s", "500ms", "1.5s", "0", "-1s", "5"]
            .map(|text| parse_duration(text).ok().map(|it| it.as_millis()));
        assert_eq!(millis, [Some(90_000), Some(500), Some(1500), Some(0), None, None]);
        assert_eq!(
            ["7", "2 MB", "2mib", "MB", "1.5MB"].map(parse_size),
            [Some(7), Some(2_000_000), Some(2 << 20), None, None]
        );
    }
}
