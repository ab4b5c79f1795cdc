//! The server's errors, and what to do about each.

use waybill_core::Error;

// SQLSTATE codes.
pub const CONFIGURATION_LIMIT_EXCEEDED: &str = "53400";
pub const FOREIGN_KEY_VIOLATION: &str = "23503";
pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub const LOCK_NOT_AVAILABLE: &str = "55P03";
pub const INVALID_AUTHORIZATION_SPECIFICATION: &str = "28000";
pub const OBJECT_NOT_IN_PREREQUISITE_STATE: &str = "55000";
pub const OBJECT_IN_USE: &str = "55006";
pub const UNDEFINED_COLUMN: &str = "42703";
pub const UNDEFINED_OBJECT: &str = "42704";
pub const UNDEFINED_SCHEMA: &str = "3F000";
pub const UNDEFINED_TABLE: &str = "42P01";
const CHARACTER_NOT_IN_REPERTOIRE: &str = "22021";
const IDLE_IN_TRANSACTION_SESSION_TIMEOUT: &str = "25P03";
const INVALID_CATALOG_NAME: &str = "3D000";
pub const INVALID_PASSWORD: &str = "28P01";
const UNTRANSLATABLE_CHARACTER: &str = "22P05";

// SQLSTATE classes: the first two characters of a code.
const CONNECTION_EXCEPTION: &str = "08";
const TRANSACTION_ROLLBACK: &str = "40";
const INSUFFICIENT_RESOURCES: &str = "53";
const OPERATOR_INTERVENTION: &str = "57";
/// The classes whose errors a retry may cure.
const TRANSIENT_CLASSES: [&str; 4] =
    [CONNECTION_EXCEPTION, TRANSACTION_ROLLBACK, INSUFFICIENT_RESOURCES, OPERATOR_INTERVENTION];

// The fields of an ErrorResponse or a NoticeResponse.
const PG_DIAG_SQLSTATE: u8 = b'C';
const PG_DIAG_MESSAGE_PRIMARY: u8 = b'M';
const PG_DIAG_MESSAGE_DETAIL: u8 = b'D';
const PG_DIAG_SEVERITY_NONLOCALIZED: u8 = b'V';
const PG_DIAG_SCHEMA_NAME: u8 = b's';
const PG_DIAG_TABLE_NAME: u8 = b't';
const PG_DIAG_CONSTRAINT_NAME: u8 = b'n';

/// An error or a notice from the server.
#[derive(Debug, Default)]
pub struct ServerError {
    /// The SQLSTATE.
    pub code: String,
    pub message: String,
    /// The server is about to close the connection.
    pub fatal: bool,
    /// The schema, the table and the constraint that the error is about, where it names them.
    pub constraint: [String; 3],
}

impl ServerError {
    pub fn parse(body: &[u8]) -> Self {
        let mut error = Self::default();
        for (&kind, text) in body.split(|&byte| byte == 0).filter_map(<[u8]>::split_first) {
            let text = String::from_utf8_lossy(text);
            match kind {
                PG_DIAG_SQLSTATE => error.code = text.into(),
                PG_DIAG_MESSAGE_PRIMARY => error.message = text.into(),
                PG_DIAG_MESSAGE_DETAIL => error.message += &format!(" ({text})"),
                PG_DIAG_SCHEMA_NAME => error.constraint[0] = text.into(),
                PG_DIAG_TABLE_NAME => error.constraint[1] = text.into(),
                PG_DIAG_CONSTRAINT_NAME => error.constraint[2] = text.into(),
                PG_DIAG_SEVERITY_NONLOCALIZED => error.fatal = text == "FATAL" || text == "PANIC",
                _ => {}
            }
        }
        error
    }

    /// Whether the statement's values are at fault: its class is a cardinality violation, a data
    /// exception or a broken constraint.
    pub fn is_about_data(&self) -> bool {
        matches!(self.code.get(..2), Some("21" | "22" | "23"))
    }

    /// Whether the rows conflict with others: through a foreign key, or a unique or exclusion constraint.
    pub fn is_conflict(&self) -> bool {
        matches!(&*self.code, FOREIGN_KEY_VIOLATION | "23001" | "23505" | "23P01")
    }

    /// Whether the constraint or index that the statement creates exists.
    pub fn is_duplicate_name(&self) -> bool {
        matches!(&*self.code, "42710" | "42P07")
    }

    /// Whether a table, column or schema that the statement names was dropped or renamed.
    pub fn is_undefined_name(&self) -> bool {
        matches!(&*self.code, UNDEFINED_TABLE | UNDEFINED_COLUMN | UNDEFINED_SCHEMA)
    }
}

impl From<ServerError> for Error {
    fn from(ServerError { code, message, .. }: ServerError) -> Self {
        let message = format!("PostgreSQL says: {message}");
        let fix = match (code.get(..2).unwrap_or_default(), code.as_str()) {
            (_, CONFIGURATION_LIMIT_EXCEEDED) => "raise that limit for the server, or for the role",
            (_, INVALID_PASSWORD) => {
                "correct the user name and password in the URL, or the source's `password`"
            }
            (_, INVALID_AUTHORIZATION_SPECIFICATION) => {
                "allow this user, host and database in pg_hba.conf, and check `sslmode`"
            }
            (_, INVALID_CATALOG_NAME) => "correct the database's name in the URL",
            (_, CHARACTER_NOT_IN_REPERTOIRE | UNTRANSLATABLE_CHARACTER) => {
                "the database holds text that cannot become UTF-8: correct it, then `waybill reset`"
            }
            (class, _) if TRANSIENT_CLASSES.contains(&class) => return Error::retry(message),
            (_, OBJECT_IN_USE | LOCK_NOT_AVAILABLE | IDLE_IN_TRANSACTION_SESSION_TIMEOUT) => {
                return Error::retry(message);
            }
            _ => "`waybill check --connect` tests the server's settings and grants",
        };
        Error::stop(message).fix(fix)
    }
}
