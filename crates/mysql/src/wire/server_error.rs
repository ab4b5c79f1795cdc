//! The server's errors, and what to do about each.

use waybill_core::Error;

use super::Bytes;

pub const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub const DEADLOCK: u16 = 1213;
pub const SYNTAX: u16 = 1064;
pub const BINLOG_UNREADABLE: u16 = 1236;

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

    pub fn is_denial(&self) -> bool {
        matches!(self.code, 1044 | 1045 | 1142 | 1143 | 1227)
    }

    /// There is no such database or table.
    pub fn is_about_a_missing_name(&self) -> bool {
        matches!(self.code, 1049 | 1146)
    }
}

impl From<ServerError> for Error {
    fn from(ServerError { code, message }: ServerError) -> Self {
        let message = format!("the database says: {message} (error {code})");
        let fix = match code {
            1045 | 1698 => "correct the user name and password in the URL, and see to any TLS that the account requires",
            1130 => "create the user for this host",
            1820 | 1862 => "the password has expired: ALTER USER … IDENTIFIED BY …;",
            3159 => "remove `ssl-mode=DISABLED` from the URL",
            // Shortages, shutdowns and lost connections.
            1040 | 1041 | 1047 | 1053 | 1135 | 1152 | 1156..=1161 | 1184 | 1203 | 1226 | 1927 | 3032 | 3169 | 4031
            // Conflicts with other sessions, and a table that was rebuilt under a snapshot.
            | LOCK_WAIT_TIMEOUT | DEADLOCK | 1317 | 1412 | 1969 | 3024 | 4052 => return Error::retry(message),
            _ => "`waybill check --connect` tests the server's settings and grants",
        };
        Error::stop(message).fix(fix)
    }
}
