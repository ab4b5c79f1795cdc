//! The keys of a sink's `tables` that hide, rename and add to what a table sends.

use std::cmp::Ordering;

use waybill_core::{Diagnostic, Header, Located, Op, SnapshotMark};
use waybill_format::hash::Algorithm;
use waybill_format::{Added, Condition, HashStyle, Mask, Metadata, Named, TableRules, Test};

use crate::key::{Defaulted, Key, Shape, ValueType, key, keys};
use crate::reader::{Reader, Section};
use crate::types::{COLUMN, Choice, Integer, List, Map, Object, Parsed, STRING, TEXT};
use crate::yaml::{Node, Yaml};

const OPERATIONS: Choice<Op> = Choice(&[
    ("insert", Op::Insert),
    ("update", Op::Update),
    ("delete", Op::Delete),
    ("read", Op::Read(SnapshotMark::Within)),
]);
const HASH_STYLES: Choice<HashStyle> = Choice(&[
    ("plain", HashStyle::Plain),
    ("debezium", HashStyle::Debezium),
    ("debezium-v2", HashStyle::DebeziumV2),
]);
pub const NEW_NAME: Parsed<String> = Parsed("name", |name| match &*name.value {
    "" => Err(name.error("this name is empty")),
    _ => Ok(name.value),
});

keys! {
    pub KEYS: "Table rules", "shaping.md";
    /// The only columns of the value; `"*"` is every column. Of several entries that match a table,
    /// the most specific applies.
    COLUMNS: Key<Vec<Located<String>>> = key("columns", &List(&COLUMN)).refusing_empty();
    /// A mask for each of these columns, in keys, values, headers and dead letters. `blank` is the
    /// empty value of the column's type.
    MASK: Key<Named<Mask>> = key("mask", &Map(&MaskType)).refusing_empty();
    /// Only the rows whose columns have these values are sent. A row that stops having them is sent
    /// as a delete.
    WHERE: Key<Named<Tests>> = key("where", &Map(&TestType)).refusing_empty();
    /// As `where`, for the rows of snapshots alone.
    SNAPSHOT_WHERE: Key<Named<Tests>> = key("snapshot_where", &Map(&TestType)).refusing_empty();
    /// The operations that send nothing. `read` is a row of a snapshot.
    SKIP: Key<Vec<Op>> = key("skip", &List(&OPERATIONS)).refusing_empty();
    /// A new name for each of these columns, in the value and the key.
    RENAME: Key<Named<String>> = key("rename", &Map(&NEW_NAME));
    /// The new names in the key, in place of `rename`.
    RENAME_KEY: Key<Named<String>> = key("rename_key", &Map(&NEW_NAME));
    /// Fields that are added to the value: each a fixed text, null, or a placeholder such as
    /// `"{op}"`.
    ADD_FIELDS: Key<Named<Added>> = key("add_fields", &Map(&AddedType));
    /// Headers that are added, with values as in `add_fields`.
    ADD_HEADERS: Key<Named<Added>> = key("add_headers", &Map(&AddedType));
}

keys! {
    MASK_KEYS: "Mask", "shaping.md";
    /// Sends the hash of `salt` followed by the value's text, in hexadecimal.
    HASH: Key<Algorithm> = key("hash", &Choice(&Algorithm::ALL));
    /// The secret that `hash` needs, without which anyone could test a guess.
    SALT: Key<String> = key("salt", &STRING);
    /// `debezium` and `debezium-v2` give the hashes of its `column.mask.hash` settings, which are
    /// cut to the column's length.
    STYLE: Defaulted<HashStyle> = key("style", &HASH_STYLES).default("plain");
    /// Sends this text in place of each value.
    WITH: Key<String> = key("with", &STRING);
    /// Whether `with` replaces nulls too.
    KEEPS_NULLS: Defaulted<bool> =
        key("nulls", &Choice(&[("mask", false), ("keep", true)])).default("mask");
    /// Sends only this many characters, or bytes of a binary column.
    TRUNCATE: Key<u32> = key("truncate", &Integer(0..=u32::MAX));
}

keys! {
    TEST_KEYS: "Test of a column", "shaping.md";
    /// The column must have one of these values.
    IS: Key<Listed> = key("is", &Values);
    /// The column must have none of these values. A null passes, unless `null` is listed.
    NOT: Key<Listed> = key("not", &Values);
    /// The column must be at least this number, date or timestamp.
    MIN: Key<Located<String>> = key("min", &TEXT).refusing_empty();
    /// The column must be at most this.
    MAX: Key<Located<String>> = key("max", &TEXT).refusing_empty();
    /// The column must be greater than this.
    ABOVE: Key<Located<String>> = key("above", &TEXT).refusing_empty();
    /// The column must be less than this.
    BELOW: Key<Located<String>> = key("below", &TEXT).refusing_empty();
}

pub fn read(reader: &mut Reader<'_>, section: &Section) -> TableRules {
    let mut conditions = |key| {
        let tested: Named<Tests> = reader.get(section, key).unwrap_or_default();
        tested.into_iter().map(|(column, tests)| Condition { column, tests }).collect()
    };
    let rules = TableRules {
        conditions: conditions(WHERE),
        snapshot_conditions: conditions(SNAPSHOT_WHERE),
        columns: reader.get(section, COLUMNS),
        masks: reader.get(section, MASK).unwrap_or_default(),
        skipped: reader.get(section, SKIP).unwrap_or_default(),
        renames: reader.get(section, RENAME).unwrap_or_default(),
        key_renames: reader.get(section, RENAME_KEY),
        added_fields: reader.get(section, ADD_FIELDS).unwrap_or_default(),
        added_headers: reader.get(section, ADD_HEADERS).unwrap_or_default(),
    };
    for (name, _) in rules.added_headers.iter().filter(|(name, _)| Header::is_reserved(&name.value))
    {
        reader.report(name.error("this header's name is reserved for waybill"));
    }
    rules
}

/// `blank`, or a map of [`MASK_KEYS`].
struct MaskType;

const BLANK: Choice<()> = Choice(&[("blank", ())]);

impl ValueType for MaskType {
    type Value = Mask;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Mask> {
        let unclear = || {
            node.error("this is not one mask").fix(
                r#"write {hash: sha256, salt: "${SALT}"}, {with: "***"}, {truncate: 4} or blank"#,
            )
        };
        if node.value.is_word("blank") {
            return Some(Mask::Blank);
        } else if !matches!(*node.value, Yaml::Map(_)) {
            return reader.note(Err(unclear()));
        }
        let section = Object(&MASK_KEYS).read(reader, node)?;
        let mut allow = |keys: &[&str], needed: &str| {
            if !section.has(needed) {
                reader.refuse(&section, keys, |key| {
                    Diagnostic::error(format!("`{key}` has no effect without `{needed}`"))
                });
            }
        };
        allow(&[SALT.name(), STYLE.name()], HASH.name());
        allow(&[KEEPS_NULLS.name()], WITH.name());
        match (section.has(HASH), section.has(WITH), section.has(TRUNCATE)) {
            (true, false, false) => {
                if !section.has(SALT) {
                    reader.diagnostics.extend(section.missing(SALT, r#""${SALT}""#));
                }
                let style = reader.value(&section, STYLE);
                let salt = reader.get(&section, SALT);
                Some(Mask::Hash { algorithm: reader.get(&section, HASH)?, salt: salt?, style })
            }
            (false, true, false) => Some(Mask::Replace {
                keeps_nulls: reader.value(&section, KEEPS_NULLS),
                text: reader.get(&section, WITH)?,
            }),
            (false, false, true) => Some(Mask::Truncate(reader.get(&section, TRUNCATE)? as usize)),
            _ => reader.note(Err(unclear())),
        }
    }

    fn shape(&self) -> Shape {
        Shape::AnyOf(vec![BLANK.shape(), Object(&MASK_KEYS).shape()])
    }
}

type Tests = Vec<Test<Located<String>>>;
type Listed = Vec<Option<Located<String>>>;

/// A value or a list of values, any of which may be null.
struct Values;

impl ValueType for Values {
    type Value = Listed;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Listed> {
        let value = |item: &Node| match *item.value {
            Yaml::Null => Some(None),
            _ => reader.text(item).map(Some),
        };
        Reader::items(node).iter().map(value).collect()
    }

    fn shape(&self) -> Shape {
        Shape::List(Shape::Nullable(Shape::Text("value").into()).into())
    }
}

/// The values that a column may have, or a map of [`TEST_KEYS`].
struct TestType;

impl ValueType for TestType {
    type Value = Tests;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Tests> {
        if !matches!(*node.value, Yaml::Map(_)) {
            return Some(vec![Test::OneOf(Values.read(reader, node)?)]);
        }
        let section = Object(&TEST_KEYS).read(reader, node)?;
        if section.keys().next().is_none() {
            reader.report(node.error("this tests nothing").suggest("", TEST_KEYS.names()));
        }
        // Here a key with no value stands for null.
        let mut listed = |key| Values.read(reader, section.entry(key)?.1?);
        let mut tests = Vec::from_iter(listed(IS).map(Test::OneOf));
        tests.extend(listed(NOT).map(Test::NoneOf));
        for (key, side, is_inclusive) in [
            (MIN, Ordering::Greater, true),
            (MAX, Ordering::Less, true),
            (ABOVE, Ordering::Greater, false),
            (BELOW, Ordering::Less, false),
        ] {
            tests.extend(reader.get(&section, key).map(|bound| Test::Bound {
                bound,
                side,
                is_inclusive,
            }));
        }
        Some(tests)
    }

    fn shape(&self) -> Shape {
        Shape::AnyOf(vec![Values.shape(), Object(&TEST_KEYS).shape()])
    }
}

/// A fixed text, null, or a placeholder. `{{` at the start of a text stands for `{`.
struct AddedType;

impl ValueType for AddedType {
    type Value = Added;

    fn read(&self, reader: &mut Reader<'_>, node: &Node) -> Option<Added> {
        match *node.value {
            Yaml::Null => return Some(Added::Null),
            Yaml::Map(_) => {
                let error = node.error("expected a text here");
                return reader.note(Err(error.fix(r#"put a placeholder in quotes: "{op}""#)));
            }
            _ => {}
        }
        let text = reader.text(node)?;
        if text.value.starts_with("{{") {
            return Some(Added::Text(text.value[1..].into()));
        }
        let Some(name) = text.value.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'))
        else {
            return Some(Added::Text(text.value));
        };
        reader.note(Metadata::named(name).map(|(_, it)| Added::Metadata(it)).ok_or_else(|| {
            text.error(format!("unknown placeholder `{{{name}}}`"))
                .suggest(name, Metadata::NAMES.map(|(known, _)| known))
        }))
    }

    fn shape(&self) -> Shape {
        Shape::Nullable(Shape::Text("text").into())
    }
}
