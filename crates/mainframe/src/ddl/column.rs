//! A column's definition.

use waybill_core::{Decimal, Diagnostic};

use super::tokens::Tokens;

#[derive(Debug, Clone, PartialEq)]
pub struct SqlColumn {
    pub name: String,
    pub ty: SqlType,
}

/// A column's type, reduced to the distinctions that affect its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SqlType {
    Text,
    Bytes,
    Integer,
    /// An exact number. If `scale` is `None`, each value has its own scale.
    Decimal {
        digits: Option<u8>,
        scale: Option<u8>,
    },
    Float,
    Date,
    Time,
    Timestamp,
    /// Values are taken as the source sends them.
    Other,
}

/// Parses a column definition. Returns the column, and whether it is declared `PRIMARY KEY`.
pub fn parse(
    mut tokens: Tokens<'_>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<(SqlColumn, bool)> {
    let name = tokens.0.split_off_first()?;
    // Db2 for i can give a column a short system name too.
    if tokens.skip(&["FOR", "COLUMN"]) {
        tokens.name();
    }
    let written = tokens.0.first();
    let is_valid_name = name.is_name() && (name.is_quoted || name.text.parse::<u64>().is_err());
    let (true, Some((_, type_name))) = (is_valid_name, tokens.name()) else {
        diagnostics.push(name.error("expected a column's name and type"));
        return None;
    };
    let arguments = tokens.list().unwrap_or_default();
    let declared_scale = match arguments.get(1).map(|argument| argument.0) {
        Some([scale]) => scale.text.parse().ok().filter(|&scale| scale <= Decimal::MAX_DIGITS),
        Some(_) => None,
        None => Some(0),
    };
    let has = |words: &[&str]| {
        let mut depth = 0;
        tokens.0.iter().enumerate().any(|(index, token)| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0 && Tokens(&tokens.0[index..]).skip(words)
        })
    };
    let ty = match type_name.to_ascii_uppercase().as_str() {
        _ if has(&["FOR", "BIT", "DATA"]) => SqlType::Bytes,
        "LONG" if has(&["RAW"]) => SqlType::Bytes,
        "CHAR" | "CHARACTER" | "VARCHAR" | "LONG" | "GRAPHIC" | "VARGRAPHIC" | "CLOB"
        | "DBCLOB" | "XML" | "NATIONAL" | "NCHAR" | "NVARCHAR" | "NCLOB" | "VARCHAR2"
        | "NVARCHAR2" | "TEXT" | "NTEXT" => SqlType::Text,
        "BINARY" | "VARBINARY" | "BLOB" | "ROWID" | "RAW" | "BYTEA" | "IMAGE" => SqlType::Bytes,
        "SMALLINT" | "INT" | "INTEGER" | "BIGINT" | "TINYINT" => SqlType::Integer,
        "NUMBER" if arguments.is_empty() => SqlType::Decimal { digits: None, scale: None },
        "DEC" | "DECIMAL" | "NUM" | "NUMERIC" | "NUMBER" => {
            // Db2's default precision is 5.
            let digits =
                arguments.first().map_or(Some(5), |argument| argument.0.first()?.text.parse().ok());
            SqlType::Decimal { digits, scale: declared_scale }
        }
        "DECFLOAT" | "MONEY" | "SMALLMONEY" => SqlType::Decimal { digits: None, scale: None },
        "REAL" | "FLOAT" | "DOUBLE" | "BINARY_FLOAT" | "BINARY_DOUBLE" => SqlType::Float,
        "DATE" => SqlType::Date,
        "TIME" => SqlType::Time,
        "TIMESTAMP" | "TIMESTMP" | "DATETIME" | "DATETIME2" | "SMALLDATETIME"
        | "DATETIMEOFFSET" => SqlType::Timestamp,
        "BOOLEAN" | "BIT" => SqlType::Other,
        _ => {
            let message = format!(
                "type `{type_name}` is not known, so values are taken as the source sends them"
            );
            diagnostics.push(Diagnostic::warning(message).at(&written.unwrap_or(name).span));
            SqlType::Other
        }
    };
    Some((SqlColumn { name: name.text.clone(), ty }, has(&["PRIMARY", "KEY"])))
}
