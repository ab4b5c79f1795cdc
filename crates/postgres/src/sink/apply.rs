//! Applying row changes to the target, in one open transaction.

use std::collections::HashMap;
use std::sync::Arc;

use waybill_core::{Error, MessageRef, Result, failpoint};

use super::foreign_keys::DroppedForeignKeys;
use super::target::Target;
use super::window::Window;
use super::{SinkSettings, statements};
use crate::wire::server_error::{FOREIGN_KEY_VIOLATION, ServerError};
use crate::wire::{Connection, identifier, qualified};

pub struct Applier {
    connection: Connection,
    settings: SinkSettings,
    is_in_transaction: bool,
    /// The tables that have had rows, by the numbers of their shapes.
    targets: HashMap<i32, Arc<Target>>,
    window: Window,
    pub foreign_keys: DroppedForeignKeys,
}

impl Applier {
    pub fn new(mut connection: Connection, settings: &SinkSettings) -> Result<Self> {
        Ok(Self {
            foreign_keys: DroppedForeignKeys::read(&mut connection, &settings.pipeline)?,
            connection,
            settings: settings.clone(),
            is_in_transaction: false,
            targets: HashMap::new(),
            window: Window::default(),
        })
    }

    /// Creates the missing tables among those that the source is known to have, so that an empty
    /// table has a copy too. One that cannot be created is reported with its first row.
    pub fn create_known_tables(&mut self) -> Result<()> {
        for shape in self.settings.shapes.all() {
            if let Ok(sql) = Target::plan(&mut self.connection, &shape, self.settings.may_alter)?
                && sql.starts_with("CREATE")
            {
                tracing::info!("creating the target's table `{shape}`");
                self.connection.query(&sql)?;
            }
        }
        Ok(())
    }

    /// The connection, with a transaction begun.
    pub fn transaction(&mut self) -> Result<&mut Connection> {
        if !std::mem::replace(&mut self.is_in_transaction, true) {
            self.connection.query("BEGIN")?;
        }
        Ok(&mut self.connection)
    }

    pub fn add(&mut self, shape: i32, message: &MessageRef<'_>) -> Result<()> {
        let (op, rows) = parse(message)?;
        if !self.targets.contains_key(&shape) {
            let table = self.settings.shapes.get(shape).ok_or_else(malformed)?;
            let may_alter = self.settings.may_alter;
            let target = Target::bind(self.transaction()?, table, may_alter)?;
            self.targets.insert(shape, target.into());
        }
        let target = self.targets[&shape].clone();
        rows[1].map(|new| target.check_fit(new)).transpose()?;
        while !self.window.try_add(&target, op, rows) {
            self.apply_window()?;
        }
        Ok(())
    }

    /// Applies what is left, calls `write_checkpoint`, and commits.
    pub fn commit(
        &mut self,
        write_checkpoint: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        self.apply_window()?;
        self.transaction()?;
        self.foreign_keys.restore(&mut self.connection)?;
        write_checkpoint(&mut self.connection)?;
        failpoint::reach("before-commit");
        self.is_in_transaction = false;
        self.connection.try_query("COMMIT")?.map(drop).map_err(refusal)
    }

    fn apply_window(&mut self) -> Result<()> {
        let window = std::mem::take(&mut self.window);
        if window.targets.is_empty() {
            return Ok(());
        }
        let is_unordered = window.has_snapshot_rows() || self.foreign_keys.are_dropped();
        self.foreign_keys.note_changes(window.has_snapshot_rows());
        loop {
            match apply(self.transaction()?, &window)? {
                Ok(()) => return Ok(()),
                Err(error)
                    if error.code == FOREIGN_KEY_VIOLATION
                        && is_unordered
                        && self.settings.may_alter
                        && self.foreign_keys.drop(&mut self.connection, &error.constraint)? => {}
                Err(error) => return Err(refusal(error)),
            }
        }
    }
}

/// A message's operation, and its old and new rows.
pub fn parse<'a>(message: &MessageRef<'a>) -> Result<(u8, [Option<&'a str>; 2])> {
    let (&op, old) = message.key.and_then(<[u8]>::split_first).ok_or_else(malformed)?;
    let text = |row: Option<&'a [u8]>| row.map(str::from_utf8).transpose().map_err(|_| malformed());
    Ok((op, [text(old.get(1..))?, text(message.value)?]))
}

pub fn malformed() -> Error {
    Error::stop("the PostgreSQL sink got a message that is no row change")
        .fix("report this as a bug in waybill")
}

#[derive(Clone, Copy)]
enum Way {
    Copy,
    Merge,
    OneByOne,
}

/// Tries each way of writing the window, until the target accepts one. A copy fails on a row that
/// exists, a merge on rows that swap a unique value, and single statements where only the end of
/// the source's statement satisfied a foreign key.
fn apply(connection: &mut Connection, window: &Window) -> Result<Result<(), ServerError>> {
    let mut failure: Option<ServerError> = None;
    let mut merge = None;
    let mut ways = vec![Way::OneByOne, Way::Merge, Way::Copy];
    while let Some(way) = ways.pop() {
        let outcome = match way {
            Way::Copy => {
                let Some(copies) = statements::copies(window) else { continue };
                attempt(connection, |connection| {
                    let mut outcomes =
                        copies.iter().map(|(sql, lines)| connection.copy_in(sql, lines));
                    outcomes.find(|outcome| !matches!(outcome, Ok(Ok(())))).unwrap_or(Ok(Ok(())))
                })?
            }
            Way::Merge => match merge.take().or_else(|| statements::merge(window)) {
                None => continue,
                Some(found) if found.hides_cascades && !ways.is_empty() => {
                    merge = Some(found);
                    ways.insert(0, Way::Merge);
                    continue;
                }
                Some(found) => attempt(connection, |it| it.execute([found.statement]))?,
            },
            Way::OneByOne => attempt(connection, |it| it.execute(statements::one_by_one(window)))?,
        };
        match outcome {
            Err(error) if error.is_about_data() => {
                let is_final = matches!(way, Way::Merge) && error.code == FOREIGN_KEY_VIOLATION;
                if is_final && window.has_snapshot_rows() {
                    return Ok(Err(error));
                }
                failure = Some(error);
            }
            other => return Ok(other),
        }
    }
    Ok(failure.map_or(Ok(()), Err))
}

/// Runs `work` under a savepoint, and undoes it if the server refuses it.
pub fn attempt(
    connection: &mut Connection,
    work: impl FnOnce(&mut Connection) -> Result<Result<(), ServerError>>,
) -> Result<Result<(), ServerError>> {
    connection.query("SAVEPOINT attempt")?;
    let outcome = work(connection)?;
    let undo = if outcome.is_ok() { "" } else { "ROLLBACK TO attempt;" };
    connection.query(&format!("{undo} RELEASE attempt"))?;
    Ok(outcome)
}

/// The error for changes that the target does not take.
pub fn refusal(error: ServerError) -> Error {
    if error.is_undefined_name() {
        return Error::retry(format!("the target was altered: {}", error.message));
    } else if !error.is_about_data() {
        return error.into();
    }
    let fix = match &error.constraint {
        [schema, table, name] if !name.is_empty() => format!(
            "correct the target's rows; or, if the source has no such rule, run \
             ALTER TABLE {} DROP CONSTRAINT {};",
            qualified(schema, table),
            identifier(name)
        ),
        _ => "alter the target's column so that it takes the value".into(),
    };
    Error::stop(format!("the target refuses a change: {}", error.message)).fix(fix)
}
