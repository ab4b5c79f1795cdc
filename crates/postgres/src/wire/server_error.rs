//! The server's errors, and what to do about each.

use waybill_core::Error;

pub const CONFIGURATION_LIMIT_EXCEEDED: &str = "53400";
pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub const LOCK_NOT_AVAILABLE: &str = "55P03";
pub const INVALID_AUTHORIZATION_SPECIFICATION: &str = "28000";
pub const OBJECT_NOT_IN_PREREQUISITE_STATE: &str = "55000";
pub const OBJECT_IN_USE: &str = "55006";
pub const UNDEFINED_COLUMN: &str = "42703";
pub const UNDEFINED_OBJECT: &str = "42704";
pub const UNDEFINED_SCHEMA: &str = "3F000";
pub const UNDEFINED_TABLE: &str = "42P01";

/// An error or a notice from the server.
#[derive(Debug, Default)]
pub struct ServerError {
    /// The SQLSTATE.
    pub code: String,
    pub message: String,
    /// The server is about to hang up.
    pub fatal: bool,
}

impl ServerError {
    pub fn parse(body: &[u8]) -> Self {
        let mut error = Self::default();
        for (kind, text) in body.split(|&byte| byte == 0).filter_map(<[u8]>::split_first) {
            let text = String::from_utf8_lossy(text);
            match kind {
                b'C' => error.code = text.into(),
                b'M' => error.message = text.into(),
                b'D' => error.message += &format!(" ({text})"),
                b'V' => error.fatal = text == "FATAL" || text == "PANIC",
                _ => {}
            }
        }
        error
    }

    /// Something that the statement names was dropped or renamed.
    pub fn is_undefined_name(&self) -> bool {
        matches!(&*self.code, UNDEFINED_TABLE | UNDEFINED_COLUMN | UNDEFINED_SCHEMA)
    }
}

impl From<ServerError> for Error {
    fn from(ServerError { code, message, .. }: ServerError) -> Self {
        let message = format!("PostgreSQL says: {message}");
        let fix = match (code.get(..2).unwrap_or_default(), code.as_str()) {
            (_, CONFIGURATION_LIMIT_EXCEEDED) => "raise that limit for the server, or for the role",
            (_, "28P01") => "correct the user name and password in the URL",
            (_, INVALID_AUTHORIZATION_SPECIFICATION) => {
                "allow this user, host and database in pg_hba.conf, and check `sslmode`"
            }
            (_, "3D000") => "correct the database's name in the URL",
            (_, "22021" | "22P05") => {
                "the database holds text that cannot become UTF-8: correct it, then `waybill reset`"
            }
            // Lost connections, shutdowns, conflicts with other sessions, and shortages that pass.
            ("08" | "40" | "53" | "57", _) | (_, OBJECT_IN_USE | LOCK_NOT_AVAILABLE | "25P03") => {
                return Error::retry(message);
            }
            _ => "`waybill check --connect` tests the server's settings and grants",
        };
        Error::stop(message).fix(fix)
    }
}
