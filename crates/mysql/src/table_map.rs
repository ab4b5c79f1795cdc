//! Table map events, in which the binlog describes a table before each statement's rows.

use std::sync::Arc;

use waybill_core::{Column, Error, ExcludedColumns, Origin, Result, Table, Type};

use crate::catalog::{self, TableDefinition};
use crate::field_type;
use crate::value::binlog_row::Packing;
use crate::value::{Charset, Kind, TextDecoder};
use crate::wire::{Bytes, Connection, MysqlFields, is_set};

// The fields of a table map's optional metadata, as in MySQL's `Optional_metadata_field_type`.
const SIGNEDNESS: usize = 1;
const DEFAULT_CHARSET: usize = 2;
const COLUMN_CHARSET: usize = 3;
pub const COLUMN_NAME: usize = 4;
const SET_STR_VALUE: usize = 5;
const ENUM_STR_VALUE: usize = 6;
const GEOMETRY_TYPE: usize = 7;
const SIMPLE_PRIMARY_KEY: usize = 8;
const PRIMARY_KEY_WITH_PREFIX: usize = 9;
const ENUM_AND_SET_DEFAULT_CHARSET: usize = 10;
const ENUM_AND_SET_COLUMN_CHARSET: usize = 11;

// Indexes into `MetadataReader::collations`.
const STRINGS: usize = 0;
const ENUMS_AND_SETS: usize = 1;

/// A table map event, parsed only as far as the table's name.
pub struct TableMap<'a> {
    /// The id by which the following rows events refer to the table.
    pub id: u64,
    /// The raw bytes that hold `schema` and `table`, for use as a cache key.
    pub names: &'a [u8],
    pub schema: &'a str,
    pub table: &'a str,
    /// The rest of the event: the column types and all the metadata.
    pub description: &'a [u8],
}

impl<'a> TableMap<'a> {
    pub fn parse(mut body: Bytes<'a>) -> Option<Self> {
        let (id, _flags) = (body.uint_le(6)?, body.u16_le()?);
        let start = body.0;
        // Each name has both a length and a terminating zero.
        let mut name = || {
            let bytes = body.prefixed(1)?;
            if body.u8()? == 0 { str::from_utf8(bytes).ok() } else { None }
        };
        let (schema, table) = (name()?, name()?);
        Some(Self {
            id,
            names: &start[..start.len() - body.0.len()],
            schema,
            table,
            description: body.0,
        })
    }
}

/// A fully parsed table map: the table, and how to decode its rows.
pub struct LoggedTable {
    pub table: Arc<Table>,
    /// The table's columns, followed by any hidden ones that the server adds.
    pub columns: Vec<(Kind, Packing)>,
    /// The [`TableMap::description`] from which this was parsed.
    pub description: Vec<u8>,
}

/// Why a table map could not be parsed.
pub enum TableMapError {
    /// The table map is malformed or unsupported. The text completes the sentence "the transaction
    /// holds rows of the table, and …".
    Unreadable(String),
    /// Any other error, such as a failed catalog query.
    Failed(Error),
}

impl From<Error> for TableMapError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

fn malformed() -> TableMapError {
    TableMapError::Unreadable("its table map cannot be read".into())
}

fn required<T>(part: Option<T>) -> Result<T, TableMapError> {
    part.ok_or_else(malformed)
}

/// The collation of each column that has one. The table map either lists them all, or gives a
/// default and its exceptions.
struct Collations<'a> {
    default: Option<usize>,
    rest: Bytes<'a>,
    index: usize,
}

impl<'a> Collations<'a> {
    fn new(mut with_default: Bytes<'a>, listed: Bytes<'a>) -> Self {
        let default = with_default.lenenc_int();
        Self { default, rest: if default.is_some() { with_default } else { listed }, index: 0 }
    }

    fn next(&mut self) -> Option<usize> {
        self.index += 1;
        let mut ahead = self.rest;
        if self.default.is_some() {
            if ahead.lenenc_int() != Some(self.index - 1) {
                return self.default;
            }
            self.rest = ahead;
        }
        self.rest.lenenc_int()
    }
}

/// Reads a table map's metadata column by column. Each column consumes its entries from the lists
/// that apply to its type.
struct MetadataReader<'a> {
    text_decoder: &'a mut TextDecoder,
    control: &'a mut Connection,
    /// The type-specific metadata of each column, such as a length or a precision.
    type_metadata: Bytes<'a>,
    /// The optional metadata, indexed by field type.
    fields: [Bytes<'a>; 12],
    /// How many numeric columns have been read, which is the next index into `SIGNEDNESS`.
    numeric_columns: usize,
    /// The length in characters of the column that was read last, if it has one.
    max_length: Option<u32>,
    /// The most bytes that a character takes in the character set that was read last.
    character_bytes: usize,
    collations: [Collations<'a>; 2],
}

impl LoggedTable {
    pub fn of(
        map: &TableMap<'_>,
        origin: &Arc<Origin>,
        withheld: &ExcludedColumns,
        text_decoder: &mut TextDecoder,
        control: &mut Connection,
    ) -> Result<Self, TableMapError> {
        let mut body = Bytes(map.description);
        let (types, type_metadata) =
            (required(body.lenenc_bytes())?, Bytes(required(body.lenenc_bytes())?));
        let nullable = required(body.take(types.len().div_ceil(8)))?;
        let mut fields = [Bytes::default(); 12];
        while let Some(field) = body.u8() {
            let value = Bytes(required(body.lenenc_bytes())?);
            if let Some(known) = fields.get_mut(usize::from(field)) {
                *known = value;
            }
        }
        let mut names = fields[COLUMN_NAME];
        if names.0.is_empty() {
            return Err(TableMapError::Unreadable(
                "no names for its columns: `binlog_row_metadata` was not FULL".into(),
            ));
        }
        // MariaDB logs UUID and address columns as `BINARY`, so the catalog must supply their
        // types.
        let current = if control.is_mariadb() {
            TableDefinition::of(control, map.schema, map.table)?
        } else {
            None
        };
        if current.as_ref().is_some_and(|current| current.is_versioned) {
            return Err(Error::from(catalog::versioned(map.schema, map.table)).into());
        }
        let collations = [
            Collations::new(fields[DEFAULT_CHARSET], fields[COLUMN_CHARSET]),
            Collations::new(
                fields[ENUM_AND_SET_DEFAULT_CHARSET],
                fields[ENUM_AND_SET_COLUMN_CHARSET],
            ),
        ];
        let mut metadata = MetadataReader {
            text_decoder,
            control,
            type_metadata,
            fields,
            numeric_columns: 0,
            max_length: None,
            character_bytes: 1,
            collations,
        };
        let mut columns = Vec::new();
        let mut packed = Vec::new();
        for (index, &ty) in types.iter().enumerate() {
            let name = required(names.lenenc_bytes().and_then(|name| str::from_utf8(name).ok()))?;
            let (mut kind, packing) = metadata.column(ty, name)?;
            let defined = current
                .as_ref()
                .and_then(|current| current.columns.iter().find(|column| column.name == name));
            if let Some(defined) =
                defined.filter(|defined| defined.stored_width() == Some(packing.padded_to))
            {
                kind = required(defined.kind.clone())?;
            } else if metadata.control.is_mariadb()
                && defined.is_none()
                && matches!((&kind, packing.padded_to), (Kind::Bytes, 4 | 16))
            {
                let (schema, table) = (map.schema, map.table);
                tracing::warn!(
                    "`{schema}.{table}` no longer has the column `{name}`; if that was a UUID or \
                     an address, it is now sent as bytes"
                );
            }
            columns.push(Column {
                name: name.into(),
                ty: kind.ty(),
                nullable: is_set(nullable, index),
                computed_default: false,
                max_length: metadata.max_length.take().filter(|_| kind.ty() == Type::Text),
                declared_type: kind.declared_type(),
            });
            packed.push((kind, packing));
        }
        // MariaDB adds a hidden hash column for each long unique key, and logs it after the others.
        let is_hash = |column: &mut Column| {
            column.name.starts_with("DB_ROW_HASH_")
                && current.as_ref().is_none_or(|table| {
                    table.columns.iter().all(|defined| defined.name != column.name)
                })
        };
        if metadata.control.is_mariadb() {
            while columns.pop_if(is_hash).is_some() {}
        }
        let (mut plain, mut prefixed) =
            (fields[SIMPLE_PRIMARY_KEY], fields[PRIMARY_KEY_WITH_PREFIX]);
        let key = Vec::from_iter(std::iter::from_fn(|| {
            plain.lenenc_int().or_else(|| {
                let (column, _prefix_length) = (prefixed.lenenc_int()?, prefixed.lenenc_int()?);
                Some(column)
            })
        }));
        if key.iter().any(|&index| index >= columns.len()) {
            return Err(malformed());
        }
        let table = catalog::table(origin, map.schema, map.table, columns, key);
        let table = withheld.with_former_names(table).into();
        Ok(Self { table, columns: packed, description: map.description.into() })
    }
}

impl MetadataReader<'_> {
    fn column(&mut self, ty: u8, name: &str) -> Result<(Kind, Packing), TableMapError> {
        let is_compressed =
            matches!(ty, field_type::BLOB_COMPRESSED | field_type::VARCHAR_COMPRESSED);
        let mut packing = Packing { is_compressed, ..Packing::default() };
        let is_numeric = matches!(
            ty,
            field_type::TINY
                | field_type::SHORT
                | field_type::LONG
                | field_type::FLOAT
                | field_type::DOUBLE
                | field_type::LONGLONG
                | field_type::INT24
                | field_type::YEAR
                | field_type::NEWDECIMAL
        );
        let is_unsigned = is_numeric && self.next_is_unsigned()?;
        let int = |width| Kind::Int { width, is_unsigned };
        let kind = match ty {
            field_type::TINY => int(1),
            field_type::SHORT => int(2),
            field_type::INT24 => int(3),
            field_type::LONG => int(4),
            field_type::LONGLONG => int(8),
            field_type::FLOAT => self.metadata_byte().map(|_| Kind::Float)?,
            field_type::DOUBLE => self.metadata_byte().map(|_| Kind::Double)?,
            field_type::NEWDECIMAL => {
                Kind::Decimal { precision: self.metadata_byte()?, scale: self.metadata_byte()? }
            }
            field_type::BIT => Kind::Bits(
                usize::from(self.metadata_byte()?) + 8 * usize::from(self.metadata_byte()?),
            ),
            field_type::YEAR => Kind::Year,
            field_type::DATE | field_type::NEWDATE => Kind::Date,
            field_type::TIMESTAMP2 => Kind::Timestamp(self.metadata_byte()?),
            field_type::DATETIME2 => Kind::DateTime(self.metadata_byte()?),
            field_type::TIME2 => Kind::Time(self.metadata_byte()?),
            field_type::VARCHAR | field_type::VARCHAR_COMPRESSED | field_type::VAR_STRING => {
                let length = required(self.type_metadata.u16_le())?.into();
                self.sized_string(length, &mut packing, name)?
            }
            field_type::BLOB_COMPRESSED
            | field_type::VECTOR
            | field_type::JSON
            | field_type::BLOB
            | field_type::GEOMETRY => {
                packing.width = self.metadata_byte()?.into();
                match ty {
                    field_type::JSON => Kind::Json,
                    field_type::GEOMETRY => self.geometry(name)?,
                    _ => Kind::string(self.charset(STRINGS, name)?),
                }
            }
            field_type::STRING => self.fixed(&mut packing, name)?,
            field_type::TIMESTAMP | field_type::TIME | field_type::DATETIME => {
                return Err(TableMapError::Unreadable(format!(
                    "its column `{name}` has the time format of MySQL 5.5, which `ALTER TABLE … \
                     FORCE` upgrades"
                )));
            }
            _ => {
                return Err(TableMapError::Unreadable(format!(
                    "its column `{name}` has type {ty}, which waybill does not know"
                )));
            }
        };
        if packing.width > 8 {
            return Err(malformed());
        }
        Ok((kind, packing))
    }

    /// Reads a `CHAR` or `VARCHAR` column, or its binary twin, of up to `bytes` bytes.
    fn sized_string(
        &mut self,
        bytes: usize,
        packing: &mut Packing,
        name: &str,
    ) -> Result<Kind, TableMapError> {
        packing.width = if bytes > 255 { 2 } else { 1 };
        let kind = Kind::string(self.charset(STRINGS, name)?);
        self.max_length = u32::try_from(bytes / self.character_bytes).ok();
        Ok(kind)
    }

    fn metadata_byte(&mut self) -> Result<u8, TableMapError> {
        required(self.type_metadata.u8())
    }

    fn next_is_unsigned(&mut self) -> Result<bool, TableMapError> {
        self.numeric_columns += 1;
        let byte = required(self.fields[SIGNEDNESS].0.get((self.numeric_columns - 1) / 8))?;
        Ok(byte << ((self.numeric_columns - 1) % 8) & 0x80 != 0)
    }

    /// Reads the next character set from `list`, which is [`STRINGS`] or [`ENUMS_AND_SETS`].
    fn charset(&mut self, list: usize, column: &str) -> Result<Charset, TableMapError> {
        let set = self
            .text_decoder
            .charset_name(required(self.collations[list].next())?, self.control)?;
        self.character_bytes = Charset::max_character_bytes(set);
        Charset::named(set).ok_or_else(|| {
            TableMapError::Unreadable(format!(
                "its column `{column}` has the character set `{set}`, which waybill does not know"
            ))
        })
    }

    fn geometry(&mut self, name: &str) -> Result<Kind, TableMapError> {
        const GEOM_POINT: usize = 1;
        // MariaDB lists a collation for a geometry column too, and it must be consumed.
        if self.control.is_mariadb() {
            self.charset(STRINGS, name)?;
        }
        let geometry_type = required(self.fields[GEOMETRY_TYPE].lenenc_int())?;
        Ok(Kind::Geometry { is_point: geometry_type == GEOM_POINT })
    }

    /// Reads a column of `MYSQL_TYPE_STRING`, which stands for `CHAR`, `BINARY`, `ENUM` and `SET`.
    fn fixed(&mut self, packing: &mut Packing, name: &str) -> Result<Kind, TableMapError> {
        let (ty, length) = field_type::of_string(required(self.type_metadata.array())?);
        let (list, make): (_, fn(_, _) -> _) = match ty {
            field_type::ENUM => (ENUM_STR_VALUE, Kind::Enum),
            field_type::SET => (SET_STR_VALUE, Kind::Set),
            _ => {
                let kind = self.sized_string(length, packing, name)?;
                packing.padded_to = if kind == Kind::Bytes { length } else { 0 };
                return Ok(kind);
            }
        };
        packing.width = length;
        let charset = self.charset(ENUMS_AND_SETS, name)?;
        let mut members = Vec::new();
        for _ in 0..required(self.fields[list].lenenc_int())? {
            let member = self.text_decoder.decode(
                charset,
                required(self.fields[list].lenenc_bytes())?,
                self.control,
            )?;
            let Some(member) = member else {
                return Err(TableMapError::Unreadable(format!(
                    "a member of its column `{name}` is not text"
                )));
            };
            members.push(member.into());
        }
        Ok(make(members, charset))
    }
}
