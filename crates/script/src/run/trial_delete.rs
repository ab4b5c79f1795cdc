//! Detects, before the pipeline runs, that a script needs more of a deleted row than the log holds.

use std::sync::Arc;

use waybill_core::{
    Change, Diagnostic, MessageBuffer, OldRow, Op, Superseded, Table, Type, Value, Values,
};
use waybill_format::{EncodingConfig, RecordEncoder};

use super::binding::Binding;
use super::context::{Mode, Run};
use super::outcome::Failure;
use super::state::{SourceFormat, State};
use crate::program::Script;
use crate::value::NOT_SENT;

/// Tries the script on a delete that has only a key, and reports a field that the script needs and
/// the delete lacks.
pub fn unsent_field(script: &Script, binding: &Binding) -> Option<Diagnostic> {
    let table = &binding.table;
    if table.old_row != OldRow::Key || table.key.is_empty() {
        return None;
    }
    let mut values = Values::default();
    let change = key_only_delete(table, &mut values);
    let mut state =
        State::new(SourceFormat::default(), RecordEncoder::new(EncodingConfig::new(""), &[]));
    state.reset_variables(script);
    let buffer = &mut MessageBuffer::default();
    let outcome = Run::new(
        script,
        &mut state,
        binding,
        binding.description?,
        &change,
        &values,
        buffer,
        Mode::Trial,
    )
    .and_then(|mut run| run.block(&script.program.main));
    let Err(Failure::Other(error)) = outcome else { return None };
    let field = error.diagnostic.message.split_once(NOT_SENT)?.1;
    let message = format!(
        "a delete from `{table}` would stop the pipeline: the log holds only its key, and the \
         script needs {field}"
    );
    let fix = format!("{} or test CDCOP first", waybill_format::replica_identity_fix(table));
    Some(Diagnostic { message, ..*error.diagnostic }.fix(fix).survivable())
}

/// A made-up delete whose old row has sample values in its key columns only.
fn key_only_delete(table: &Arc<Table>, values: &mut Values) -> Change {
    for (index, column) in table.columns.iter().enumerate() {
        values.push(match column.ty {
            _ if !table.key.contains(&index) => Value::Absent,
            Type::Int16 | Type::Int32 | Type::Int64 => Value::Int(1),
            Type::Decimal { .. } => Value::Decimal("1"),
            Type::Date => Value::Date(0),
            Type::Timestamp { .. } | Type::TimestampTz { .. } => {
                Value::Timestamp { days: 0, micros: 0 }
            }
            _ => Value::Text("1"),
        });
    }
    Change {
        table: table.clone(),
        transaction: Arc::default(),
        op: Op::Delete,
        ordinal: 1,
        log_position: 0,
        log_row: 0,
        before: Some(values.end_row()),
        after: None,
        superseded: Superseded::default(),
        headers: Vec::new(),
        location: None,
    }
}
