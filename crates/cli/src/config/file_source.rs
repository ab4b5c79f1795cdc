//! The settings of the `file` source.

use std::sync::Arc;

use waybill_core::{Place, Problem};
use waybill_file::{Decode, RecordLayout, Settings};
use waybill_mainframe::{CodePage, Copybook, Encoding, Framing, Prefix};

use super::reader::{Reader, Section};
use super::steps::{self, Steps};
use super::yaml::Node;

const KEYS: [&str; 10] = [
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
const LONGEST_RECORD: i32 = 16 << 20;

pub fn read(
    reader: &mut Reader<'_>,
    place: &Place,
    node: &Node,
    steps: &Steps,
) -> Option<Settings> {
    let section = reader.section(place, node, &KEYS);
    let path =
        reader.required(&section, "path", "changes.jsonl").and_then(|node| reader.text(node));
    let follow = reader.boolean(section.get("follow")).unwrap_or_default();
    let encoding = encoding(reader, &section);
    let layout = match (section.get("copybook"), steps) {
        (Some(node), Steps::Script(script)) if script.record_size().is_some() => {
            reader
                .problems
                .push(node.warning("this has no effect: the script describes the records"));
            RecordLayout::Script
        }
        (Some(node), _) => RecordLayout::Copybook(copybook(reader, node)?),
        (None, Steps::None) => RecordLayout::Nothing,
        (None, _) => RecordLayout::Script,
    };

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
        None => Decode::Records(framing(reader, &section, &layout, steps)?),
    };
    let needless = match decode {
        Decode::Records(Framing::Fixed(_)) => &KEYS[8..],
        Decode::Records(_) => &KEYS[7..8],
        Decode::Journal => &KEYS[6..],
        Decode::None | Decode::Debezium => &KEYS[3..],
    };
    for (key, (place, _)) in needless.iter().filter_map(|key| Some((key, section.entry(key)?))) {
        reader.problems.push(
            Problem::error(format!("`{key}` has no effect with this `decode` and `framing`"))
                .at(place)
                .fix("remove it, or correct those"),
        );
    }
    if decode == Decode::None && !matches!(steps, Steps::None) {
        reader.problems.push(
            Problem::error("a script needs row changes, and this source gives plain lines")
                .at(place)
                .fix("set `decode` to journal, debezium or records"),
        );
    }
    Some(Settings {
        path: reader.folder.join(path?.value),
        follow,
        decode,
        layout,
        encoding,
        until_caught_up: false,
    })
}

fn copybook(reader: &mut Reader<'_>, node: &Node) -> Option<Arc<Copybook>> {
    let path = reader.text(node)?;
    let file = reader.note(
        steps::description(&reader.folder.join(&path.value))
            .map_err(|problem| problem.at(&path.place)),
    )?;
    Copybook::parse(&file, reader.problems).map(Arc::new)
}

fn encoding(reader: &mut Reader<'_>, section: &Section) -> Encoding {
    let code_page = section.get("ccsid").and_then(|node| {
        let found = CodePage::of(reader.number(Some(node), 1..=65_535)?.into());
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

fn framing(
    reader: &mut Reader<'_>,
    section: &Section,
    layout: &RecordLayout,
    steps: &Steps,
) -> Option<Framing> {
    let size = match (layout, steps) {
        (RecordLayout::Copybook(copybook), _) => Some(copybook.size()),
        (_, Steps::Script(script)) => script.record_size(),
        (_, Steps::Spoiled) => return None,
        (_, Steps::None) => None,
    };
    let Some(size) = size else {
        let missing = section.missing("copybook", "record.cpy");
        reader.problems.extend(missing.map(|problem| {
            problem.fix("add `copybook: record.cpy`, or a script whose source is `OF BINARY`")
        }));
        return None;
    };
    let length = reader.number(section.get("record_length"), 1..=LONGEST_RECORD);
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
