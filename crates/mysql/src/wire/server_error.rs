//! The server's errors, and what to do about each.

use waybill_core::Error;
use waybill_database::net::Bytes;

const ER_CON_COUNT_ERROR: u16 = 1040;
const ER_OUT_OF_RESOURCES: u16 = 1041;
const ER_DBACCESS_DENIED_ERROR: u16 = 1044;
const ER_ACCESS_DENIED_ERROR: u16 = 1045;
const ER_UNKNOWN_COM_ERROR: u16 = 1047;
const ER_BAD_DB_ERROR: u16 = 1049;
const ER_SERVER_SHUTDOWN: u16 = 1053;
pub const ER_PARSE_ERROR: u16 = 1064;
const ER_HOST_NOT_PRIVILEGED: u16 = 1130;
const ER_CANT_CREATE_THREAD: u16 = 1135;
const ER_TABLEACCESS_DENIED_ERROR: u16 = 1142;
const ER_COLUMNACCESS_DENIED_ERROR: u16 = 1143;
const ER_NO_SUCH_TABLE: u16 = 1146;
const ER_ABORTING_CONNECTION: u16 = 1152;
const ER_NET_PACKETS_OUT_OF_ORDER: u16 = 1156;
const ER_NET_WRITE_INTERRUPTED: u16 = 1161;
const ER_NEW_ABORTING_CONNECTION: u16 = 1184;
const ER_TOO_MANY_USER_CONNECTIONS: u16 = 1203;
pub const ER_LOCK_WAIT_TIMEOUT: u16 = 1205;
pub const ER_LOCK_DEADLOCK: u16 = 1213;
const ER_USER_LIMIT_REACHED: u16 = 1226;
const ER_SPECIFIC_ACCESS_DENIED_ERROR: u16 = 1227;
pub const ER_MASTER_FATAL_ERROR_READING_BINLOG: u16 = 1236;
const ER_QUERY_INTERRUPTED: u16 = 1317;
const ER_TABLE_DEF_CHANGED: u16 = 1412;
const ER_ACCESS_DENIED_NO_PASSWORD_ERROR: u16 = 1698;
const ER_MUST_CHANGE_PASSWORD: u16 = 1820;
const ER_MUST_CHANGE_PASSWORD_LOGIN: u16 = 1862;
const ER_QUERY_TIMEOUT: u16 = 3024;
const ER_SERVER_OFFLINE_MODE: u16 = 3032;
const ER_SECURE_TRANSPORT_REQUIRED: u16 = 3159;
const ER_SESSION_WAS_KILLED: u16 = 3169;
const ER_CLIENT_INTERACTION_TIMEOUT: u16 = 4031;

// Codes as MariaDB defines them.
const ER_CONNECTION_KILLED: u16 = 1927;
const ER_STATEMENT_TIMEOUT: u16 = 1969;
const ER_SLAVE_SAME_ID: u16 = 4052;

/// The contents of an error packet.
#[derive(Debug)]
pub struct ServerError {
    pub code: u16,
    pub message: String,
}

impl ServerError {
    pub fn parse(packet: &[u8]) -> Self {
        let mut body = Bytes(packet.get(1..).unwrap_or_default());
        let code = body.u16_le().unwrap_or_default();
        if body.0.starts_with(b"#") {
            body.take("#HY000".len());
        }
        Self { code, message: String::from_utf8_lossy(body.0).into() }
    }

    /// Whether the server denied access, for lack of a privilege or a valid login.
    pub fn is_access_denied(&self) -> bool {
        matches!(
            self.code,
            ER_DBACCESS_DENIED_ERROR
                | ER_ACCESS_DENIED_ERROR
                | ER_TABLEACCESS_DENIED_ERROR
                | ER_COLUMNACCESS_DENIED_ERROR
                | ER_SPECIFIC_ACCESS_DENIED_ERROR
        )
    }

    /// Whether the statement named a database or table that does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self.code, ER_BAD_DB_ERROR | ER_NO_SUCH_TABLE)
    }
}

impl From<ServerError> for Error {
    fn from(ServerError { code, message }: ServerError) -> Self {
        let message = format!("the database says: {message} (error {code})");
        let fix = match code {
            ER_ACCESS_DENIED_ERROR | ER_ACCESS_DENIED_NO_PASSWORD_ERROR => {
                "correct the user name and password in the URL or the source's `password`, and set \
                 up TLS if the account requires it"
            }
            ER_HOST_NOT_PRIVILEGED => "create the user for this host",
            ER_MUST_CHANGE_PASSWORD | ER_MUST_CHANGE_PASSWORD_LOGIN => {
                "the password has expired: ALTER USER … IDENTIFIED BY …;"
            }
            ER_SECURE_TRANSPORT_REQUIRED => "remove `ssl-mode=DISABLED` from the URL",
            // Resource shortages, shutdowns and lost connections.
            ER_CON_COUNT_ERROR
            | ER_OUT_OF_RESOURCES
            | ER_UNKNOWN_COM_ERROR
            | ER_SERVER_SHUTDOWN
            | ER_CANT_CREATE_THREAD
            | ER_ABORTING_CONNECTION
            | ER_NET_PACKETS_OUT_OF_ORDER..=ER_NET_WRITE_INTERRUPTED
            | ER_NEW_ABORTING_CONNECTION
            | ER_TOO_MANY_USER_CONNECTIONS
            | ER_USER_LIMIT_REACHED
            | ER_CONNECTION_KILLED
            | ER_SERVER_OFFLINE_MODE
            | ER_SESSION_WAS_KILLED
            | ER_CLIENT_INTERACTION_TIMEOUT => return Error::retry(message),
            // Conflicts with other sessions, and a table that was rebuilt under a snapshot.
            ER_LOCK_WAIT_TIMEOUT | ER_LOCK_DEADLOCK | ER_QUERY_INTERRUPTED
            | ER_TABLE_DEF_CHANGED | ER_STATEMENT_TIMEOUT | ER_QUERY_TIMEOUT | ER_SLAVE_SAME_ID => {
                return Error::retry(message);
            }
            _ => "`waybill check --connect` tests the server's settings and grants",
        };
        Error::stop(message).fix(fix)
    }
}
