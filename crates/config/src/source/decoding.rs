//! How a source finds row changes in what it reads.

use std::path::PathBuf;

use waybill_core::{Diagnostic, Located};
use waybill_decode::{Notation, RecordLayout};
use waybill_mainframe::{BlankNumbers, CodePage, Encoding, Layout, Rule};

use crate::key::{Defaulted, Key, ValueType, key, keys};
use crate::pipeline::Decoding;
use crate::reader::{Reader, Section};
use crate::script::{self, DownstreamScript};
use crate::types::{Choice, Entries, FilePath, Forms, Integer, List, Map, TEXT};
use crate::yaml::Node;

const NOTATIONS: Choice<Option<Notation>> = Choice(&[
    ("none", None),
    ("journal", Some(Notation::Journal)),
    ("debezium", Some(Notation::Debezium)),
]);

const BLANKS: Choice<BlankNumbers> = Choice(&[
    ("as-null", BlankNumbers::Null),
    ("as-zero", BlankNumbers::Zero),
    ("invalid", BlankNumbers::Invalid),
]);
const UNCONDITIONAL: Choice<()> = Choice(&[("always", ()), ("otherwise", ())]);
const TESTS: Map<Vec<Located<String>>> = Map(&List(&TEXT));

keys! {
    pub MESSAGE_KEYS: "Row changes in messages", "http.md", and RECORD_KEYS;
    /// How messages are read: `none` passes them on as they are, `journal` reads waybill's journal
    /// lines, and `debezium` reads Debezium's JSON.
    DECODE: Defaulted<Option<Notation>> = key("decode", &NOTATIONS).default("none");
}

keys! {
    pub RECORD_KEYS: "Binary records", "descriptions.md";
    /// The COBOL copybook that describes a record's bytes, unless a script describes them.
    pub COPYBOOK: Key<Located<PathBuf>> = key("copybook", &FilePath);
    /// The code page of the text in a record.
    pub CCSID: Defaulted<i64> = key("ccsid", &Integer(1..=65_535)).default("1047");
    /// The format of `COMP-1` and `COMP-2` fields: IBM's hexadecimal floats, or IEEE 754.
    IEEE_FLOATS: Defaulted<bool> =
        key("floats", &Choice(&[("hex", false), ("ieee", true)])).default("hex");
    /// For each alternative of a `REDEFINES`, and each of several 01 levels: the values of fields
    /// that choose it, or `always`, or `otherwise`.
    REDEFINES: Key<Entries<Node>> = key("redefines", &Map(&Forms(|| {
        vec![UNCONDITIONAL.shape(), TESTS.shape()]
    })));
    /// What a number is that holds only spaces, only low-values or only high-values.
    BLANK_NUMBERS: Defaulted<BlankNumbers> = key("blank_numbers", &BLANKS).default("as-null");
}

/// Reads the decoding of a source of messages. The inner option is None if the messages are passed
/// on as they are.
pub fn of_messages(
    reader: &mut Reader<'_>,
    section: &Section,
    downstream: DownstreamScript<'_>,
) -> Option<Option<Decoding>> {
    let notation = reader.get(section, DECODE)?;
    if notation != Some(Notation::Journal) {
        reader.refuse(section, &RECORD_KEYS.names(), |key| {
            Diagnostic::error(format!("`{key}` has no effect without `decode: journal`"))
                .fix("remove it, or set `decode: journal`")
        });
    }
    let (layout, encoding) = of_records(reader, section, downstream)?;
    Some(notation.map(|notation| Decoding { notation, layout, encoding }))
}

/// Reads the keys that describe a record's bytes.
pub fn of_records(
    reader: &mut Reader<'_>,
    section: &Section,
    downstream: DownstreamScript<'_>,
) -> Option<(RecordLayout, Encoding)> {
    let encoding = Encoding {
        code_page: code_page(reader, section),
        ieee_floats: reader.value(section, IEEE_FLOATS),
    };
    let layout = match (section.get(COPYBOOK), downstream) {
        (Some(node), DownstreamScript::Script(script)) if script.record_size().is_some() => {
            reader.report(node.warning("this has no effect: the script describes the records"));
            RecordLayout::Script
        }
        (Some(_), _) => RecordLayout::Copybook(layout(reader, section, encoding)?.into()),
        (None, DownstreamScript::None) => RecordLayout::Nothing,
        (None, _) => RecordLayout::Script,
    };
    if layout.copybook().is_none() {
        reader.refuse(section, &[REDEFINES.name(), BLANK_NUMBERS.name()], |key| {
            Diagnostic::error(format!("`{key}` has no effect without the source's `copybook`"))
                .fix("remove it")
        });
    }
    Some((layout, encoding))
}

fn layout(reader: &mut Reader<'_>, section: &Section, encoding: Encoding) -> Option<Layout> {
    let path = reader.get(section, COPYBOOK)?;
    let copybook = script::read_copybook(&path.value, reader.diagnostics);
    let copybook = reader.note(copybook.map_err(|diagnostic| diagnostic.at(&path.span)))??;
    if copybook.has_double_bytes() && !encoding.code_page.is_mixed() {
        let error = path.error(format!(
            "this has double-byte fields, and code page {} has no such characters",
            encoding.code_page.ccsid()
        ));
        reader.report(error.fix(
            "set `ccsid`: 930, 939 or 1399 for Japanese, 933 for Korean, 935 or 937 for Chinese",
        ));
    }
    let entries = reader.get(section, REDEFINES).unwrap_or_default();
    let rules = Vec::from_iter(entries.into_iter().map(|(alternative, node)| {
        let tests = if node.value.is_scalar() {
            UNCONDITIONAL.read(reader, &node).map(|()| Vec::new())
        } else {
            TESTS.read(reader, &node)
        };
        Some(Rule { alternative, tests: tests? })
    }));
    let rules = rules.into_iter().collect::<Option<Vec<_>>>()?;
    let mut errors = Vec::new();
    let layout = Layout::new(copybook, &rules, reader.value(section, BLANK_NUMBERS), &mut errors);
    for mut error in errors {
        error.span.get_or_insert_with(|| path.span.clone());
        reader.report(error);
    }
    layout
}

fn code_page(reader: &mut Reader<'_>, section: &Section) -> CodePage {
    let code_page = CodePage::of(reader.value(section, CCSID));
    if code_page.is_none()
        && let Some(node) = section.get(CCSID)
    {
        reader.report(node.error("this code page is not known").fix(CodePage::choices()));
    }
    code_page.unwrap_or_default()
}
