//! Sending values to the server: as the parameters of statements, or as `COPY` data.

use std::io;

use bytes::{BufMut, BytesMut};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use waybill_core::Result;

use super::Connection;
use super::server_error::ServerError;

const TEXT_OID: u32 = 25;
const BINARY_FORMAT: i16 = 1;
/// The server's answers to this many statements fit in the socket's buffers, so that neither side
/// waits for the other to read.
const STATEMENTS_AT_ONCE: usize = 500;

/// A value of the type `text` or `text[]`, in binary form. `None` is null.
pub struct Parameter(Option<Vec<u8>>);

impl Parameter {
    pub fn text(text: Option<impl Into<Vec<u8>>>) -> Self {
        Self(text.map(Into::into))
    }

    /// An array with no elements yet.
    pub fn array() -> Self {
        // One dimension, a flag for nulls, the elements' type, their number, and the lower bound.
        Self(Some([1, 1, TEXT_OID, 0, 1].map(u32::to_be_bytes).concat()))
    }

    /// Appends an element to an array.
    pub fn push(&mut self, element: Option<&[u8]>) {
        let Some(array) = &mut self.0 else { return };
        if let Some(count) = array[12..].first_chunk_mut() {
            *count = (u32::from_be_bytes(*count) + 1).to_be_bytes();
        }
        array.put_i32(element.map_or(-1, |bytes| bytes.len() as i32));
        array.extend_from_slice(element.unwrap_or_default());
    }
}

/// A statement whose text casts each parameter to `text` or `text[]`.
#[derive(Default)]
pub struct Statement {
    pub sql: String,
    pub parameters: Vec<Parameter>,
}

impl Statement {
    /// Adds a parameter, and returns its placeholder.
    pub fn bind(&mut self, parameter: Parameter) -> String {
        self.parameters.push(parameter);
        format!("${}", self.parameters.len())
    }

    fn write(&self, is_parsed: bool, out: &mut BytesMut) -> io::Result<()> {
        if !is_parsed {
            frontend::parse("", &self.sql, [], out)?;
        }
        let write_value = |Parameter(value): &Parameter, out: &mut BytesMut| {
            out.extend_from_slice(value.as_deref().unwrap_or_default());
            Ok(if value.is_some() { IsNull::No } else { IsNull::Yes })
        };
        frontend::bind("", "", [BINARY_FORMAT], &self.parameters, write_value, [], out)
            .map_err(|_| io::Error::other("its values are too many or too large"))?;
        frontend::execute("", 0, out)
    }
}

impl Connection {
    /// Runs statements without waiting for each, until one fails.
    pub fn execute(
        &mut self,
        statements: impl IntoIterator<Item = Statement>,
    ) -> Result<Result<(), ServerError>> {
        let mut statements = statements.into_iter().peekable();
        while statements.peek().is_some() {
            self.send(|out| {
                let mut parsed = String::new();
                for statement in statements.by_ref().take(STATEMENTS_AT_ONCE) {
                    statement.write(statement.sql == parsed, out)?;
                    parsed = statement.sql;
                }
                frontend::sync(out);
                Ok(())
            })?;
            if let Err(error) = self.await_outcome()? {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    /// Runs a `COPY FROM STDIN` with these lines.
    pub fn copy_in(&mut self, sql: &str, lines: &[u8]) -> Result<Result<(), ServerError>> {
        if let Err(error) = self.try_query(sql)? {
            return Ok(Err(error));
        }
        self.send(|out| {
            frontend::CopyData::new(lines)?.write(out);
            frontend::copy_done(out);
            Ok(())
        })?;
        Ok(self.await_outcome()?.map(drop))
    }
}
