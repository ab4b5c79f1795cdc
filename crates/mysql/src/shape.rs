//! A table as the log describes it, ahead of each statement's rows.

use std::sync::Arc;

use waybill_core::{Column, Error, Origin, Result, Table, Withheld};

use crate::catalog::{self, Definition};
use crate::value::logged::Packing;
use crate::value::{Charset, Kind, Texts};
use crate::wire::{Bytes, Connection, MysqlFields, is_set};

/// The fields of the optional metadata.
const SIGNEDNESS: usize = 1;
const DEFAULT_CHARSET: usize = 2;
const COLUMN_NAMES: usize = 4;
const SET_MEMBERS: usize = 5;
const ENUM_MEMBERS: usize = 6;
const GEOMETRY_TYPES: usize = 7;
const KEY: usize = 8;
const KEY_WITH_PREFIXES: usize = 9;
const MEMBERS_DEFAULT_CHARSET: usize = 10;

pub struct TableMap<'a> {
    /// What the rows that follow call it.
    pub id: u64,
    /// `schema` and `table`, as they lie.
    pub names: &'a [u8],
    pub schema: &'a str,
    pub table: &'a str,
    pub description: &'a [u8],
}

impl<'a> TableMap<'a> {
    pub fn parse(mut body: Bytes<'a>) -> Option<Self> {
        let (id, _flags, start) = (body.uint_le(6)?, body.u16_le()?, body.0);
        let mut name = || str::from_utf8(body.prefixed(1).filter(|_| body.u8() == Some(0))?).ok();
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

pub struct Shape {
    pub table: Arc<Table>,
    /// The table's columns, and then any that the server keeps for itself.
    pub columns: Vec<(Kind, Packing)>,
    /// That it was made from.
    pub description: Vec<u8>,
}

/// Why a table map gives no shape.
pub enum Fault {
    /// Ends "the transaction holds rows of the table, and …".
    Unreadable(String),
    Failed(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

fn need<T>(part: Option<T>) -> Result<T, Fault> {
    part.ok_or_else(|| Fault::Unreadable("its table map cannot be read".into()))
}

/// Collations, for each column that has one: listed in full, or as a default and its exceptions.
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

/// Each list is read as far as the columns so far.
struct Describer<'a> {
    texts: &'a mut Texts,
    control: &'a mut Connection,
    sizes: Bytes<'a>,
    fields: [Bytes<'a>; 12],
    numbers: usize,
    collations: [Collations<'a>; 2],
}

impl Shape {
    pub fn of(
        map: &TableMap<'_>,
        origin: &Arc<Origin>,
        withheld: &Withheld,
        texts: &mut Texts,
        control: &mut Connection,
    ) -> Result<Self, Fault> {
        let mut body = Bytes(map.description);
        let (types, sizes) = (need(body.lenenc_bytes())?, Bytes(need(body.lenenc_bytes())?));
        let (nullable, mut fields) =
            (need(body.take(types.len().div_ceil(8)))?, [Bytes::default(); 12]);
        while let Some(field) = body.u8() {
            let value = Bytes(need(body.lenenc_bytes())?);
            fields.get_mut(usize::from(field)).into_iter().for_each(|known| *known = value);
        }
        let mut names = fields[COLUMN_NAMES];
        if names.0.is_empty() {
            return Err(Fault::Unreadable(
                "no names for its columns: `binlog_row_metadata` was not FULL".into(),
            ));
        }
        let current = if control.is_mariadb() {
            Definition::of(control, map.schema, map.table)?
        } else {
            None
        };
        if current.as_ref().is_some_and(|current| current.is_versioned) {
            return Err(Error::from(catalog::versioned(map.schema, map.table)).into());
        }
        let collations = [DEFAULT_CHARSET, MEMBERS_DEFAULT_CHARSET]
            .map(|field| Collations::new(fields[field], fields[field + 1]));
        let mut describer = Describer { texts, control, sizes, fields, numbers: 0, collations };
        let (mut columns, mut packed) = (Vec::new(), Vec::new());
        for (index, &ty) in types.iter().enumerate() {
            let name = need(names.lenenc_bytes().and_then(|name| str::from_utf8(name).ok()))?;
            let (mut kind, packing) = describer.column(ty, name)?;
            let now = current
                .as_ref()
                .and_then(|current| current.columns.iter().find(|column| column.name == name));
            if let Some(now) = now.filter(|now| now.stored_width() == Some(packing.padded_to)) {
                kind = need(now.kind.clone())?;
            } else if describer.control.is_mariadb()
                && now.is_none()
                && matches!((&kind, packing.padded_to), (Kind::Bytes, 4 | 16))
            {
                let (schema, table) = (map.schema, map.table);
                tracing::warn!(
                    "`{schema}.{table}` no longer has the column `{name}`; if that was a UUID or an address, it is now sent as bytes"
                );
            }
            columns.push(Column {
                name: name.into(),
                ty: kind.ty(),
                nullable: is_set(nullable, index),
                computed_default: false,
            });
            packed.push((kind, packing));
        }
        let is_hash = |column: &mut Column| {
            column.name.starts_with("DB_ROW_HASH_")
                && current.iter().flat_map(|it| &it.columns).all(|it| it.name != column.name)
        };
        while describer.control.is_mariadb() && columns.pop_if(is_hash).is_some() {}
        let (mut plain, mut prefixed) = (fields[KEY], fields[KEY_WITH_PREFIXES]);
        let key = Vec::from_iter(std::iter::from_fn(|| {
            plain
                .lenenc_int()
                .or_else(|| prefixed.lenenc_int().filter(|_| prefixed.lenenc_int().is_some()))
        }));
        need(key.iter().all(|&index| index < columns.len()).then_some(()))?;
        let table = catalog::table(origin, map.schema, map.table, columns, key);
        let table = withheld.with_former_names(table).into();
        Ok(Self { table, columns: packed, description: map.description.into() })
    }
}

impl Describer<'_> {
    fn column(&mut self, ty: u8, name: &str) -> Result<(Kind, Packing), Fault> {
        let mut packing = Packing { is_compressed: matches!(ty, 140 | 141), ..Packing::default() };
        let is_unsigned = matches!(ty, 1..=5 | 8 | 9 | 13 | 246) && self.next_is_unsigned()?;
        let int = |width| Kind::Int { width, is_unsigned };
        let kind = match ty {
            1 => int(1),
            2 => int(2),
            9 => int(3),
            3 => int(4),
            8 => int(8),
            4 => self.size().map(|_| Kind::Float)?,
            5 => self.size().map(|_| Kind::Double)?,
            246 => Kind::Decimal { precision: self.size()?, scale: self.size()? },
            16 => Kind::Bits(usize::from(self.size()?) + 8 * usize::from(self.size()?)),
            13 => Kind::Year,
            10 | 14 => Kind::Date,
            17 => Kind::Timestamp(self.size()?),
            18 => Kind::DateTime(self.size()?),
            19 => Kind::Time(self.size()?),
            15 | 141 | 253 => {
                packing.width = if need(self.sizes.u16_le())? > 255 { 2 } else { 1 };
                Kind::string(self.charset(0, name)?)
            }
            140 | 242 | 245 | 252 | 255 => {
                packing.width = self.size()?.into();
                match ty {
                    245 => Kind::Json,
                    255 => self.geometry(name)?,
                    _ => Kind::string(self.charset(0, name)?),
                }
            }
            254 => self.fixed(&mut packing, name)?,
            7 | 11 | 12 => {
                return Err(Fault::Unreadable(format!(
                    "its column `{name}` has the time format of MySQL 5.5, which `ALTER TABLE … FORCE` renews"
                )));
            }
            _ => {
                return Err(Fault::Unreadable(format!(
                    "its column `{name}` has type {ty}, which waybill does not know"
                )));
            }
        };
        need((packing.width <= 8).then_some((kind, packing)))
    }

    fn size(&mut self) -> Result<u8, Fault> {
        need(self.sizes.u8())
    }

    fn next_is_unsigned(&mut self) -> Result<bool, Fault> {
        self.numbers += 1;
        let byte = need(self.fields[SIGNEDNESS].0.get((self.numbers - 1) / 8))?;
        Ok(byte << ((self.numbers - 1) % 8) & 0x80 != 0)
    }

    /// `list` is 0 for strings, and 1 for enums and sets.
    fn charset(&mut self, list: usize, column: &str) -> Result<Charset, Fault> {
        let set = self.texts.set_of(need(self.collations[list].next())?, self.control)?;
        Charset::named(set).ok_or_else(|| {
            Fault::Unreadable(format!(
                "its column `{column}` has the character set `{set}`, which waybill does not know"
            ))
        })
    }

    fn geometry(&mut self, name: &str) -> Result<Kind, Fault> {
        if self.control.is_mariadb() {
            self.charset(0, name)?;
        }
        Ok(Kind::Geometry { is_point: need(self.fields[GEOMETRY_TYPES].lenenc_int())? == 1 })
    }

    /// `CHAR`, `BINARY`, `ENUM` and `SET` share a type. A long length has two bits in the true one.
    fn fixed(&mut self, packing: &mut Packing, name: &str) -> Result<Kind, Fault> {
        let (ty, low) = (self.size()?, self.size()?);
        let length = usize::from(low) | usize::from(!ty & 0x30) << 4;
        let (list, make): (_, fn(_, _) -> _) = match ty {
            247 => (ENUM_MEMBERS, Kind::Enum),
            248 => (SET_MEMBERS, Kind::Set),
            _ => {
                let kind = Kind::string(self.charset(0, name)?);
                (packing.width, packing.padded_to) = (
                    if length > 255 { 2 } else { 1 },
                    if kind == Kind::Bytes { length } else { 0 },
                );
                return Ok(kind);
            }
        };
        packing.width = length;
        let (charset, mut members) = (self.charset(1, name)?, Vec::new());
        for _ in 0..need(self.fields[list].lenenc_int())? {
            let member = self.texts.decode(
                charset,
                need(self.fields[list].lenenc_bytes())?,
                self.control,
            )?;
            members.push(
                member
                    .ok_or_else(|| {
                        Fault::Unreadable(format!("a member of its column `{name}` is not text"))
                    })?
                    .into(),
            );
        }
        Ok(make(members, charset))
    }
}
