//! How a source finds row changes in what it reads.

use std::sync::Arc;

use waybill_core::Diagnostic;
use waybill_decode::{Notation, RecordLayout};
use waybill_mainframe::{CodePage, Copybook, Encoding};

use crate::config::reader::{Reader, Section};
use crate::config::script::{self, DownstreamScript};
use crate::config::yaml::Node;

pub const KEYS: [&str; 4] = ["decode", "copybook", "ccsid", "floats"];

pub struct Decoding {
    pub notation: Notation,
    pub layout: RecordLayout,
    pub encoding: Encoding,
}

/// For a source of messages. The inner option is empty if they stay as they are.
pub fn of_messages(
    reader: &mut Reader<'_>,
    section: &Section,
    downstream: DownstreamScript<'_>,
) -> Option<Option<Decoding>> {
    let choices = [
        ("none", None),
        ("journal", Some(Notation::Journal)),
        ("debezium", Some(Notation::Debezium)),
    ];
    let notation =
        section.get("decode").map_or(Some(None), |node| reader.choice(Some(node), &choices))?;
    if notation != Some(Notation::Journal) {
        reader.refuse(section, &KEYS[1..], |key| {
            Diagnostic::error(format!("`{key}` has no effect without `decode: journal`"))
                .fix("remove it, or set that")
        });
    }
    let (layout, encoding) = records(reader, section, downstream)?;
    Some(notation.map(|notation| Decoding { notation, layout, encoding }))
}

/// What describes record bytes.
pub fn records(
    reader: &mut Reader<'_>,
    section: &Section,
    downstream: DownstreamScript<'_>,
) -> Option<(RecordLayout, Encoding)> {
    let encoding = encoding(reader, section);
    let layout = match (section.get("copybook"), downstream) {
        (Some(node), DownstreamScript::Script(script)) if script.record_size().is_some() => {
            reader
                .diagnostics
                .push(node.warning("this has no effect: the script describes the records"));
            RecordLayout::Script
        }
        (Some(node), _) => RecordLayout::Copybook(copybook(reader, node)?),
        (None, DownstreamScript::None) => RecordLayout::Nothing,
        (None, _) => RecordLayout::Script,
    };
    Some((layout, encoding))
}

fn copybook(reader: &mut Reader<'_>, node: &Node) -> Option<Arc<Copybook>> {
    let path = reader.text(node)?;
    let file = reader.note(
        script::description(&reader.folder.join(&path.value))
            .map_err(|diagnostic| diagnostic.at(&path.span)),
    )?;
    Copybook::parse(&file, reader.diagnostics).map(Arc::new)
}

fn encoding(reader: &mut Reader<'_>, section: &Section) -> Encoding {
    let code_page = section.get("ccsid").and_then(|node| {
        let found = CodePage::of(reader.number(Some(node), 1..=65_535)?);
        reader.note(
            found.ok_or_else(|| node.error("this code page is not known").fix(CodePage::choices())),
        )
    });
    let ieee_floats = reader.choice(section.get("floats"), &[("hex", false), ("ieee", true)]);
    Encoding {
        code_page: code_page.unwrap_or_default(),
        ieee_floats: ieee_floats.unwrap_or_default(),
    }
}
