//! The `file` source.

use std::path::PathBuf;

use waybill_core::{Diagnostic, Located, Span};
use waybill_file::{Decode, Margin, RecordFile, RecordLayout, Settings};
use waybill_mainframe::{DescriptorFormat, Framing};

use super::decoding::{self, CCSID, COPYBOOK, RECORD_KEYS};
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

/// Each framing, given the descriptor word's format.
type MakeFraming = fn(DescriptorFormat) -> Framing;

const FRAMINGS: Choice<MakeFraming> = Choice(&[
    ("fixed", |_| Framing::Fixed),
    ("lines", |_| Framing::Lines),
    ("layout", |_| Framing::Layout),
    ("rdw", Framing::Rdw),
    ("blocked", Framing::Blocked),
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
    /// How binary records are separated: `fixed` lengths; `lines`, a line end after each; `layout`,
    /// each as long as its own counts and type make it; `rdw`, a record descriptor word ahead of
    /// each; or `blocked`, with block descriptor words too.
    FRAMING: Defaulted<MakeFraming> = key("framing", &FRAMINGS).default("fixed");
    /// The length of a fixed record, and the greatest of any other. The default is the layout's
    /// largest size.
    RECORD_LENGTH: Key<usize> = key("record_length", &Integer(1..=16 << 20));
    /// Whether the length in a descriptor word includes the word's own four bytes.
    RDW_COUNTS_ITSELF: Defaulted<bool> = key("rdw_counts_itself", &Boolean).default("true");
    /// The byte order of a descriptor word's length. A `little` one is in the last two bytes.
    RDW_IS_LITTLE_ENDIAN: Defaulted<bool> =
        key("rdw_byte_order", &Choice(&[("big", false), ("little", true)])).default("big");
    /// The bytes to skip at the start of the file.
    HEADER_BYTES: Defaulted<u64> = key("header_bytes", &Integer(0..=1 << 30)).default("0");
    /// The records to skip after those.
    HEADER_RECORDS: Defaulted<u64> = key("header_records", &Integer(0..=100_000)).default("0");
    /// The bytes to skip at the end of the file.
    TRAILER_BYTES: Defaulted<u64> = key("trailer_bytes", &Integer(0..=1 << 30)).default("0");
    /// The records to skip before those.
    TRAILER_RECORDS: Defaulted<u64> = key("trailer_records", &Integer(0..=100_000)).default("0");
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
        None => Decode::Records(record_file(reader, &section, &layout, downstream)?),
    };
    reader.refuse(&section, &keys_without_effect(decode), |key| {
        Diagnostic::error(format!("`{key}` has no effect with this `decode` and `framing`"))
            .fix("remove it, or correct `decode` or `framing`")
    });
    if follow {
        reader.refuse(&section, &[TRAILER_BYTES.name(), TRAILER_RECORDS.name()], |key| {
            Diagnostic::error(format!("a file that grows has no end for `{key}` to count from"))
                .fix("remove it, or `follow`")
        });
    }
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
    let margins =
        [HEADER_BYTES, HEADER_RECORDS, TRAILER_BYTES, TRAILER_RECORDS].map(|it| it.name());
    let of_framing = [&[FRAMING.name(), RECORD_LENGTH.name()], &of_rdw[..], &margins].concat();
    match decode {
        Decode::Records(RecordFile { framing: Framing::Rdw(_) | Framing::Blocked(_), .. }) => {
            Vec::new()
        }
        Decode::Records(_) => of_rdw.into(),
        Decode::Journal => of_framing,
        Decode::None | Decode::Debezium => [RECORD_KEYS.names(), of_framing].concat(),
    }
}

fn record_file(
    reader: &mut Reader<'_>,
    section: &Section,
    layout: &RecordLayout,
    downstream: DownstreamScript<'_>,
) -> Option<RecordFile> {
    let size = match (layout, downstream) {
        (RecordLayout::Copybook(layout), _) => Some(layout.copybook.size()),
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
    let framing = reader.get(section, FRAMING)?(prefix);
    if framing == Framing::Layout && layout.copybook().is_none() {
        let error = section.get(FRAMING)?.error("this framing needs the source's `copybook`");
        reader.report(error.fix("read the file with no script, or give it descriptor words"));
    }
    Some(RecordFile {
        framing,
        length,
        is_framing_stated: section.has(FRAMING),
        is_ccsid_stated: section.has(CCSID),
        header: Margin {
            bytes: reader.value(section, HEADER_BYTES),
            records: reader.value(section, HEADER_RECORDS),
        },
        trailer: Margin {
            bytes: reader.value(section, TRAILER_BYTES),
            records: reader.value(section, TRAILER_RECORDS),
        },
    })
}
