//! How a source finds row changes in what it reads.

use std::path::PathBuf;
use std::sync::Arc;

use waybill_core::{Diagnostic, Located};
use waybill_decode::{Notation, RecordLayout};
use waybill_mainframe::{CodePage, Copybook, Encoding};

use crate::key::{Defaulted, Key, key, keys};
use crate::pipeline::Decoding;
use crate::reader::{Reader, Section};
use crate::script::{self, DownstreamScript};
use crate::types::{Choice, FilePath, Integer};

const NOTATIONS: Choice<Option<Notation>> = Choice(&[
    ("none", None),
    ("journal", Some(Notation::Journal)),
    ("debezium", Some(Notation::Debezium)),
]);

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
    CCSID: Defaulted<i64> = key("ccsid", &Integer(1..=65_535)).default("1047");
    /// The format of `COMP-1` and `COMP-2` fields: IBM's hexadecimal floats, or IEEE 754.
    IEEE_FLOATS: Defaulted<bool> =
        key("floats", &Choice(&[("hex", false), ("ieee", true)])).default("hex");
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
        (Some(_), _) => RecordLayout::Copybook(copybook(reader, section)?),
        (None, DownstreamScript::None) => RecordLayout::Nothing,
        (None, _) => RecordLayout::Script,
    };
    Some((layout, encoding))
}

fn copybook(reader: &mut Reader<'_>, section: &Section) -> Option<Arc<Copybook>> {
    let path = reader.get(section, COPYBOOK)?;
    let file =
        script::read_source_file(&path.value).map_err(|diagnostic| diagnostic.at(&path.span));
    Copybook::parse(&reader.note(file)?, reader.diagnostics).map(Arc::new)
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
