//! The header `waybill.order`: 16 hexadecimal digits of a record's number, a hyphen, and 4 digits that
//! stand for its pipeline.

use std::collections::HashMap;

use waybill_core::calendar::now_micros;
use waybill_core::{Descriptions, Result, StateEntries};

use super::cut::{CUT_ENTRY, Cut};
use crate::SinkSettings;

const NUMBER_DIGITS: usize = 16;

/// The end of the header's value: the low 16 bits of the 32-bit FNV-1a hash of the pipeline's name.
pub fn suffix_of(pipeline: &str) -> String {
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("-{:04x}", pipeline.bytes().fold(0x811C_9DC5, step) as u16)
}

/// The number in a header's value, if the value ends in `suffix`.
pub fn parse(value: &[u8], suffix: &str) -> Option<u64> {
    let digits = value.strip_suffix(suffix.as_bytes()).filter(|it| it.len() == NUMBER_DIGITS)?;
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// Whether a value of the header bears the mark of `pipeline`.
pub fn is_numbered_by(value: &[u8], pipeline: &str) -> bool {
    parse(value, &suffix_of(pipeline)).is_some()
}

/// Numbers a sink's records with no gaps, from one commit to the next.
pub struct Numbering {
    cut: Cut,
    stored_cut: Option<Cut>,
    outputs: Vec<bool>,
    /// The newest record's header.
    value: Vec<u8>,
    descriptions: Descriptions,
    /// How many changes to `descriptions` have been committed.
    described: usize,
    /// The stored descriptions, until the first commit.
    stored_descriptions: HashMap<String, Vec<u8>>,
}

impl Numbering {
    /// `None` if no output is numbered. Replicas have no order among each other.
    pub fn resume(settings: &SinkSettings, state: &StateEntries) -> Result<Option<Self>> {
        if settings.instance.is_some() || !settings.numbered_outputs.contains(&true) {
            return Ok(None);
        }
        let stored_cut = Cut::find(state)?;
        // No pipeline sends a record each nanosecond, so numbers rise across a reset too.
        let first = (now_micros() as u64).saturating_mul(1000).max(1);
        let prefixes = [Descriptions::SHAPE, Descriptions::PRESENT_SHAPE, Descriptions::OWN_TOPIC];
        let is_description = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let stored = state.entries.iter().filter(|(name, _)| is_description(name));
        Ok(Some(Self {
            cut: stored_cut.unwrap_or(Cut { first, last: first - 1, split: false }),
            stored_cut,
            outputs: settings.numbered_outputs.clone(),
            value: [&[0; NUMBER_DIGITS], suffix_of(&settings.pipeline).as_bytes()].concat(),
            descriptions: settings.descriptions.clone(),
            described: 0,
            stored_descriptions: stored.cloned().collect(),
        }))
    }

    /// The header's value for the next record of `output`, if that output is numbered.
    #[inline]
    pub fn next(&mut self, output: u16) -> Option<&[u8]> {
        self.outputs.get(usize::from(output)).filter(|is_numbered| **is_numbered)?;
        self.cut.last += 1;
        let bytes = self.cut.last.to_be_bytes();
        for (digits, byte) in self.value.as_chunks_mut().0.iter_mut().zip(bytes) {
            *digits = [byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[usize::from(it)]);
        }
        Some(&self.value)
    }

    /// The state entries for the next commit. The cut is last, so that a reader who has it has all
    /// that describes its records.
    pub fn state_entries(&mut self, is_split: bool) -> Vec<(String, Vec<u8>)> {
        let mut entries = self.descriptions.after(self.described);
        self.described += entries.len();
        let mut stored = std::mem::take(&mut self.stored_descriptions);
        entries.retain(|(name, value)| stored.remove(name).as_ref() != Some(value));
        let gone = stored.into_keys().filter(|name| name.starts_with(Descriptions::PRESENT_SHAPE));
        entries.extend(gone.map(|name| (name, Vec::new())));
        self.cut.split = is_split;
        if self.stored_cut.replace(self.cut) != Some(self.cut) {
            entries.push((CUT_ENTRY.into(), serde_json::json!(self.cut).to_string().into()));
        }
        entries
    }
}
