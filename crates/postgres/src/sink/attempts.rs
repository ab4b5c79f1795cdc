//! Finding a way to write a window that the target's constraints accept.

use std::ops::Range;

use waybill_core::Result;

use super::statements::{self, Merge};
use super::window::Window;
use crate::wire::Connection;
use crate::wire::server_error::{FOREIGN_KEY_VIOLATION, ServerError};

/// Groups of changes up to this size are all tried, and larger ones by doubling.
const SMALL_GROUP: usize = 64;

/// Whether the server took the statements.
type Outcome = Result<(), ServerError>;

fn is_refused(outcome: &Outcome) -> bool {
    outcome.as_ref().is_err_and(ServerError::is_about_data)
}

fn lacks_row(outcome: &Outcome) -> bool {
    outcome.as_ref().is_err_and(|error| error.code == FOREIGN_KEY_VIOLATION)
}

/// Tries each way, from the fastest. A copy fails on a row that exists, a merge on rows that swap a
/// unique value, and single statements where only the end of the source's statement satisfied a
/// foreign key. A refused window leaves the target as it was.
pub fn apply(connection: &mut Connection, window: &Window) -> Result<Outcome> {
    if let Some(copies) = statements::copies(window) {
        let outcome = attempt(connection, |connection| {
            let mut outcomes = copies.iter().map(|(sql, lines)| connection.copy_in(sql, lines));
            outcomes.find(|outcome| !matches!(outcome, Ok(Ok(())))).unwrap_or(Ok(Ok(())))
        })?;
        if !is_refused(&outcome) {
            return Ok(outcome);
        }
    }
    if let Some(Merge { statement, hides_cascades: false }) =
        statements::merge(window, window.all())
    {
        let outcome = attempt(connection, |it| it.execute([statement]))?;
        if !is_refused(&outcome) || (lacks_row(&outcome) && window.is_unordered) {
            return Ok(outcome);
        }
    }
    attempt(connection, |connection| apply_in_order(connection, window))
}

/// Applies the changes one by one. A change that breaks a foreign key is merged with as few of the
/// next ones as mend that.
fn apply_in_order(connection: &mut Connection, window: &Window) -> Result<Outcome> {
    let Range { mut start, end } = window.all();
    let mut step = end;
    while start < end {
        let part = start..end.min(start + step);
        let outcome =
            attempt(connection, |it| it.execute(statements::one_by_one(window, part.clone())))?;
        if outcome.is_ok() {
            (start, step) = (part.end, part.len() * 2);
        } else if !lacks_row(&outcome) || window.is_unordered {
            return Ok(outcome);
        } else if part.len() > 1 {
            step = part.len() / 2;
        } else if let Some(length) = merge_first(connection, window, start..end)? {
            start += length;
        } else {
            return Ok(outcome);
        }
    }
    Ok(Ok(()))
}

/// Applies the first changes of `part` as one statement, and returns how many that took.
fn merge_first(
    connection: &mut Connection,
    window: &Window,
    part: Range<usize>,
) -> Result<Option<usize>> {
    let mut length = 1;
    while length < part.len() {
        length = part.len().min(if length < SMALL_GROUP { length + 1 } else { length * 2 });
        let Some(merge) = statements::merge(window, part.start..part.start + length) else { break };
        if attempt(connection, |it| it.execute([merge.statement]))?.is_ok() {
            return Ok(Some(length));
        }
    }
    Ok(None)
}

/// Runs `work` under a savepoint, and undoes it if the server refuses it.
pub fn attempt(
    connection: &mut Connection,
    work: impl FnOnce(&mut Connection) -> Result<Outcome>,
) -> Result<Outcome> {
    connection.query("SAVEPOINT attempt")?;
    let outcome = work(connection)?;
    let undo = if outcome.is_ok() { "" } else { "ROLLBACK TO attempt;" };
    connection.query(&format!("{undo} RELEASE attempt"))?;
    Ok(outcome)
}

pub fn attempt_sql(connection: &mut Connection, sql: &str) -> Result<Outcome> {
    attempt(connection, |it| Ok(it.try_query(sql)?.map(drop)))
}
