//! The `file` source.

use std::path::PathBuf;

use waybill_core::{Diagnostic, Located, Span};
use waybill_file::{Decode, RecordLayout, Settings};
use waybill_mainframe::{DescriptorFormat, Framing};

use super::decoding::{self, COPYBOOK, RECORD_KEYS};
use crate::context::Overrides;
use crate::key::{Defaulted, Key, key, keys};
use crate::reader::{Reader, Section};
use crate::script::DownstreamScript;
use crate::types::{Boolean, Choice, FilePath, Integer};
use crate::yaml::Node;

/// None stands for `records`, whose framing comes from other keys.
const DECODINGS: Choice<Option<Decode>> = Choice(&[
    ("none", Some(Decode::None)),
    ("journal", Some(Decode::Journal)),
    ("debezium", Some(Decode::Debezium)),
    ("records", None),
]);

/// Each framing, made from the record length or from the descriptor word's format.
type MakeFraming = fn(usize, DescriptorFormat) -> Framing;

const FRAMINGS: Choice<MakeFraming> = Choice(&[
    ("fixed", |length, _| Framing::Fixed(length)),
    ("rdw", |_, prefix| Framing::Rdw(prefix)),
    ("blocked", |_, prefix| Framing::Blocked(prefix)),
]);

keys! {
    pub KEYS: "The `file` source", "files.md", and RECORD_KEYS;
    /// The file to read, which must be a regular file.
    PATH: Key<Located<PathBuf>> = key("path", &FilePath).required("changes.jsonl");
    /// Whether to wait for more at the end of the file. Otherwise the run ends there.
    FOLLOW: Defaulted<bool> = key("follow", &Boolean).default("false");
    /// How the file is read: `none` sends each line as it is, `journal` reads waybill's journal
    /// lines, `debezium` reads Debezium's JSON, and `records` reads binary records.
    DECODE: Defaulted<Option<Decode>> = key("decode", &DECODINGS).default("none");
    /// How binary records are separated: `fixed` lengths; `rdw`, a record descriptor word ahead of
    /// each record; or `blocked`, with block descriptor words too.
    FRAMING: Defaulted<MakeFraming> = key("framing", &FRAMINGS).default("fixed");
    /// The length of a record with `framing: fixed`. The default is the layout's largest size.
    RECORD_LENGTH: Key<usize> = key("record_length", &Integer(1..=16 << 20));
    /// Whether the length in a descriptor word includes the word's own four bytes.
    RDW_COUNTS_ITSELF: Defaulted<bool> = key("rdw_counts_itself", &Boolean).default("true");
    /// The byte order of a descriptor word's length. A `little` one is in the last two bytes.
    RDW_IS_LITTLE_ENDIAN: Defaulted<bool> =
        key("rdw_byte_order", &Choice(&[("big", false), ("little", true)])).default("big");
}

pub fn read(
    reader: &mut Reader<'_>,
    span: &Span,
    node: &Node,
    downstream: DownstreamScript<'_>,
    overrides: &Overrides,
) -> Option<Settings> {
    let section = reader.section(span, node, &KEYS.names());
    let path = reader.get(&section, PATH);
    let follow = reader.value(&section, FOLLOW);
    let (layout, encoding) = decoding::of_records(reader, &section, downstream)?;
    let decode = match reader.get(&section, DECODE)? {
        Some(decode) => decode,
        None => Decode::Records(framing(reader, &section, &layout, downstream)?),
    };
    reader.refuse(&section, &keys_without_effect(decode), |key| {
        Diagnostic::error(format!("`{key}` has no effect with this `decode` and `framing`"))
            .fix("remove it, or correct `decode` or `framing`")
    });
    Some(Settings {
        path: path?.value,
        follow,
        decode,
        layout,
        encoding,
        until_caught_up: overrides.purpose.until_caught_up,
    })
}

fn keys_without_effect(decode: Decode) -> Vec<&'static str> {
    let of_rdw = [RDW_COUNTS_ITSELF.name(), RDW_IS_LITTLE_ENDIAN.name()];
    let of_framing = [&[FRAMING.name(), RECORD_LENGTH.name()], &of_rdw[..]].concat();
    match decode {
        Decode::Records(Framing::Fixed(_)) => of_rdw.into(),
        Decode::Records(_) => vec![RECORD_LENGTH.name()],
        Decode::Journal => of_framing,
        Decode::None | Decode::Debezium => [RECORD_KEYS.names(), of_framing].concat(),
    }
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
        (_, DownstreamScript::Invalid) => return None,
        (_, DownstreamScript::None) => None,
    };
    let Some(size) = size else {
        let missing = section.missing(COPYBOOK, "record.cpy")?;
        reader.report(
            missing.fix("add `copybook: record.cpy`, or a script whose source is `OF BINARY`"),
        );
        return None;
    };
    let length = reader.get(section, RECORD_LENGTH).unwrap_or(size);
    let prefix = DescriptorFormat {
        counts_itself: reader.value(section, RDW_COUNTS_ITSELF),
        little_endian: reader.value(section, RDW_IS_LITTLE_ENDIAN),
    };
    reader.get(section, FRAMING).map(|make| make(length, prefix))
}
