//! Deletes the old key when an update moves a row to another key or topic.
//!
//! Only the script knows how a row is keyed, so the script is first tried on the old row, with
//! nothing sent. If that gives other addresses than the update does, the script runs once more, on
//! a delete of the old row, and what it writes to the old addresses is sent ahead of the update.

use waybill_core::{Change, MessageBuffer, Op, RowRef, Superseded, Values};

use super::ScriptEncoder;
use super::context::{Address, Mode};
use super::outcome::Outcome;

impl ScriptEncoder {
    /// Runs the script on an update whose old row is known.
    pub(super) fn run_update(
        &mut self,
        change: &Change,
        values: &Values,
        earlier: u64,
        buffer: &mut MessageBuffer,
    ) -> Outcome<()> {
        let start = buffer.mark();
        let variables = self.state.variables.clone();
        let mut old = self.old_addresses(change, values, buffer);
        self.state.variables.clone_from(&variables);
        let new = self.run(change, values, earlier, buffer, Mode::Traced)?.addresses;
        let has_moved = new.iter().any(|address| !old.contains(address));
        old.retain(|address| !new.contains(address));
        if !has_moved || old.is_empty() {
            return Ok(());
        }
        buffer.rewind(start);
        self.state.variables.clone_from(&variables);
        let delete = Change { op: Op::Delete, after: None, ..change.clone() };
        let written = self.run(&delete, values, earlier, buffer, Mode::Only(&old))?.written;
        self.state.variables = variables;
        self.run(change, values, written, buffer, Mode::Repeated).map(drop)
    }

    /// Finds the old row's addresses by a trial run of the update with its images swapped. If the
    /// script fails on the old row, that row was never sent, and has no address.
    fn old_addresses(
        &mut self,
        change: &Change,
        values: &Values,
        buffer: &mut MessageBuffer,
    ) -> Vec<Address> {
        let Some((old, new)) = change.before.zip(change.after) else { return Vec::new() };
        let columns = 0..change.table.columns.len();
        let mut filled = Values::default();
        let is_whole = columns.clone().all(|column| values.row(old).get(column).is_known());
        let (values, [old, new]) = if is_whole {
            (values, [old, new])
        } else {
            // A column of the old row that the log omits is assumed to be unchanged.
            let mut copy = |row: RowRef| {
                for column in columns.clone() {
                    let value = values.row(row).get(column);
                    filled.push(if value.is_known() { value } else { values.row(new).get(column) });
                }
                filled.end_row()
            };
            let rows = [copy(old), copy(new)];
            (&filled, rows)
        };
        let reversed = Change {
            before: Some(new),
            after: Some(old),
            superseded: Superseded::default(),
            ..change.clone()
        };
        self.run(&reversed, values, 0, buffer, Mode::Trial)
            .map(|run| run.addresses)
            .unwrap_or_default()
    }
}
