//! The settings of the `file` source.

use waybill_core::{Diagnostic, Span};
use waybill_file::{Decode, RecordLayout, Settings};
use waybill_mainframe::{Framing, Prefix};

use super::decoding;
use crate::config::Overrides;
use crate::config::reader::{Reader, Section};
use crate::config::script::DownstreamScript;
use crate::config::yaml::Node;

pub const KEYS: [&str; 10] = [
    "path",
    "follow",
    "decode",
    "copybook",
    "ccsid",
    "floats",
    "framing",
    "record_length",
    "rdw_counts_itself",
    "rdw_byte_order",
];
const MAX_RECORD: i32 = 16 << 20;

pub fn read(
    reader: &mut Reader<'_>,
    span: &Span,
    node: &Node,
    downstream: DownstreamScript<'_>,
    overrides: &Overrides,
) -> Option<Settings> {
    let section = reader.section(span, node, &KEYS);
    let path =
        reader.required(&section, "path", "changes.jsonl").and_then(|node| reader.text(node));
    let follow = reader.boolean(section.get("follow")).unwrap_or_default();
    let (layout, encoding) = decoding::records(reader, &section, downstream)?;
    let choices = [
        ("none", Some(Decode::None)),
        ("journal", Some(Decode::Journal)),
        ("debezium", Some(Decode::Debezium)),
        ("records", None),
    ];
    let decode = match section
        .get("decode")
        .map_or(Some(Some(Decode::None)), |node| reader.choice(Some(node), &choices))?
    {
        Some(decode) => decode,
        None => Decode::Records(framing(reader, &section, &layout, downstream)?),
    };
    let needless = match decode {
        Decode::Records(Framing::Fixed(_)) => &KEYS[8..],
        Decode::Records(_) => &KEYS[7..8],
        Decode::Journal => &KEYS[6..],
        Decode::None | Decode::Debezium => &KEYS[3..],
    };
    reader.refuse(&section, needless, |key| {
        Diagnostic::error(format!("`{key}` has no effect with this `decode` and `framing`"))
            .fix("remove it, or correct those")
    });
    Some(Settings {
        path: reader.folder.join(path?.value),
        follow,
        decode,
        layout,
        encoding,
        until_caught_up: overrides.purpose.until_caught_up,
    })
}

fn framing(
    reader: &mut Reader<'_>,
    section: &Section,
    layout: &RecordLayout,
    downstream: DownstreamScript<'_>,
) -> Option<Framing> {
    let size = match (layout, downstream) {
        (RecordLayout::Copybook(copybook), _) => Some(copybook.size()),
        (_, DownstreamScript::Script(script)) => script.record_size(),
        (_, DownstreamScript::Spoiled) => return None,
        (_, DownstreamScript::None) => None,
    };
    let Some(size) = size else {
        let missing = section.missing("copybook", "record.cpy");
        reader.diagnostics.extend(missing.map(|diagnostic| {
            diagnostic.fix("add `copybook: record.cpy`, or a script whose source is `OF BINARY`")
        }));
        return None;
    };
    let length = reader.number(section.get("record_length"), 1..=MAX_RECORD);
    let prefix = Prefix {
        counts_itself: reader.boolean(section.get("rdw_counts_itself")).unwrap_or(true),
        little_endian: reader
            .choice(section.get("rdw_byte_order"), &[("big", false), ("little", true)])
            .unwrap_or_default(),
    };
    let fixed = Framing::Fixed(length.map_or(size, |length| length as usize));
    let choices =
        [("fixed", fixed), ("rdw", Framing::Rdw(prefix)), ("blocked", Framing::Blocked(prefix))];
    section.get("framing").map_or(Some(fixed), |node| reader.choice(Some(node), &choices))
}
