//! Resolving a type's oid to waybill's type, and to the codec that reads its text.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use waybill_core::{Result, Type};

use super::type_oid;
use crate::value::Codec;
use crate::wire::{Connection, literal};

/// PostgreSQL's `FirstNormalObjectId`. Objects with lower oids are built in, and never change.
pub const FIRST_USER_OID: u32 = 16_384;
/// A type that is nested deeper than this is delivered as text.
const MAX_NESTING: usize = 16;
/// The offset that PostgreSQL adds to a `numeric`'s type modifier.
const VARHDRSZ: u32 = 4;

const TEXT: (Type, Codec) = (Type::Text, Codec::Text);

/// A row of `pg_type`, with an enum's labels or a composite's members.
#[derive(Clone, Deserialize)]
struct TypeEntry {
    /// The type's output function. It identifies the kind of type better than the type's name,
    /// which any user can choose.
    output: String,
    /// For a domain, its base type's oid and modifier.
    domain_of: Option<(u32, i32)>,
    element: u32,
    delimiter: char,
    labels: Vec<String>,
    /// Each member's name, type oid and modifier.
    members: Vec<(String, u32, i32)>,
}

/// Resolves types, and caches what it reads from the catalog.
#[derive(Default)]
pub struct TypeCache {
    /// By oid. None means that the type has been dropped.
    entries: HashMap<u32, Option<TypeEntry>>,
    /// What the log calls each type, and whether that is the name of a built-in one.
    logged_names: HashMap<u32, (String, bool)>,
    money_scale: Option<u8>,
    /// The names of built-in types, by oid and modifier.
    declared_names: HashMap<(u32, i32), Arc<str>>,
}

impl TypeCache {
    /// Evicts the types that users can alter: the log says nothing when a type is altered.
    pub fn forget_user_types(&mut self) {
        self.entries.retain(|&oid, _| oid < FIRST_USER_OID);
    }

    pub fn note_logged_name(&mut self, oid: u32, name: String, is_built_in: bool) {
        self.logged_names.insert(oid, (name, is_built_in));
    }

    pub fn resolve(
        &mut self,
        control: &mut Connection,
        oid: u32,
        modifier: i32,
    ) -> Result<(Type, Codec)> {
        self.resolve_within(control, oid, modifier, MAX_NESTING)
    }

    /// The name of a built-in type of which `ty` says less. The types whose values depend on a
    /// database's catalog or currency have none.
    pub fn declared_name(
        &mut self,
        control: &mut Connection,
        ty: &Type,
        oid: u32,
        modifier: i32,
    ) -> Result<Option<Arc<str>>> {
        let is_vague = matches!(ty, Type::Text | Type::Json | Type::Array(_));
        if !is_vague || oid == type_oid::TEXT || oid >= FIRST_USER_OID {
            return Ok(None);
        }
        let name = match self.declared_names.get(&(oid, modifier)) {
            Some(name) => name.clone(),
            None => {
                control.value::<String>(&format!("SELECT format_type({oid}, {modifier})"))?.into()
            }
        };
        self.declared_names.insert((oid, modifier), name.clone());
        Ok(Some(name).filter(|name| !name.starts_with("reg") && !name.starts_with("money")))
    }

    fn resolve_within(
        &mut self,
        control: &mut Connection,
        oid: u32,
        modifier: i32,
        depth: usize,
    ) -> Result<(Type, Codec)> {
        if let Some(known) = built_in(oid, modifier) {
            return Ok(known);
        }
        if oid == type_oid::MONEY {
            let scale = self.money_scale(control)?;
            let ty = Type::Decimal { precision: None, scale: Some(scale.into()) };
            return Ok((ty, Codec::Money(scale)));
        }
        let Some(depth) = depth.checked_sub(1) else { return Ok(TEXT) };
        let Some(entry) = self.entry(control, oid)? else {
            return self.resolve_dropped(control, oid, depth);
        };
        if let Some((base, modifier)) = entry.domain_of {
            return self.resolve_within(control, base, modifier, depth);
        }
        Ok(match entry.output.as_str() {
            "enum_out" => (Type::Enum(entry.labels), Codec::Text),
            "hstore_out" => (Type::Map, Codec::Hstore),
            "array_out" => {
                let (ty, element) = self.resolve_within(control, entry.element, modifier, depth)?;
                let codec = Codec::Array { element: Box::new(element), delimiter: entry.delimiter };
                (Type::Array(Box::new(ty)), codec)
            }
            "record_out" => {
                let (mut members, mut codecs) = (Vec::new(), Vec::new());
                for (name, oid, modifier) in entry.members {
                    let (ty, codec) = self.resolve_within(control, oid, modifier, depth)?;
                    members.push((name, ty));
                    codecs.push(codec);
                }
                (Type::Composite(members), Codec::Composite(codecs))
            }
            _ => TEXT,
        })
    }

    /// Resolves a type that was dropped after the row was logged. Only its name in the log is left.
    fn resolve_dropped(
        &mut self,
        control: &mut Connection,
        oid: u32,
        depth: usize,
    ) -> Result<(Type, Codec)> {
        Ok(match self.logged_names.get(&oid) {
            Some((name, true)) => {
                let base = control.value(&format!(
                    "SELECT coalesce(min(oid::int8), 0) FROM pg_type
                     WHERE typname = {} AND typnamespace = 'pg_catalog'::regnamespace",
                    literal(name)
                ))?;
                self.resolve_within(control, base, -1, depth)?
            }
            Some((name, _)) if name == "hstore" => (Type::Map, Codec::Hstore),
            Some((name, _)) if name.starts_with('_') => {
                (Type::Array(Box::new(Type::Text)), Codec::DroppedArray)
            }
            _ => TEXT,
        })
    }

    /// The number of decimals in `money`, by the database's own `lc_monetary`, which waybill's
    /// sessions override.
    fn money_scale(&mut self, control: &mut Connection) -> Result<u8> {
        // The setting is restored at once, since the caller may be about to read rows.
        const QUERY: &str = "SET LOCAL lc_monetary TO DEFAULT; SELECT scale(1::money::numeric); \
                             SET LOCAL lc_monetary = 'C'";
        let scale = match self.money_scale {
            Some(scale) => scale,
            None => control.value(QUERY)?,
        };
        Ok(*self.money_scale.insert(scale))
    }

    fn entry(&mut self, control: &mut Connection, oid: u32) -> Result<Option<TypeEntry>> {
        if let Some(entry) = self.entries.get(&oid) {
            return Ok(entry.clone());
        }
        let entry: Option<TypeEntry> = control.select_one(&format!(
            "SELECT p.proname AS output, t.typelem::int8 AS element,
                coalesce(e.typdelim, ',') AS delimiter,
                CASE WHEN t.typtype = 'd'
                    THEN json_build_array(t.typbasetype::int8, t.typtypmod) END AS domain_of,
                ARRAY(SELECT enumlabel FROM pg_enum
                    WHERE enumtypid = t.oid ORDER BY enumsortorder) AS labels,
                ARRAY(SELECT json_build_array(attname, atttypid::int8, atttypmod) FROM pg_attribute
                      WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
                          ORDER BY attnum) AS members
             FROM pg_type t JOIN pg_proc p ON p.oid = t.typoutput
                LEFT JOIN pg_type e ON e.oid = t.typelem
             WHERE t.oid = {oid}"
        ))?;
        self.entries.insert(oid, entry.clone());
        Ok(entry)
    }
}

fn built_in(oid: u32, modifier: i32) -> Option<(Type, Codec)> {
    let precision = u8::try_from(modifier).unwrap_or(6);
    let length = u32::try_from(modifier).ok();
    Some(match oid {
        type_oid::BOOL => (Type::Bool, Codec::Bool),
        type_oid::BYTEA => (Type::Bytes, Codec::Bytea),
        type_oid::INT2 => (Type::Int16, Codec::Int),
        type_oid::INT4 => (Type::Int32, Codec::Int),
        type_oid::INT8 | type_oid::OID => (Type::Int64, Codec::Int),
        type_oid::TEXT | type_oid::BPCHAR | type_oid::VARCHAR => (Type::Text, Codec::Text),
        type_oid::JSON | type_oid::JSONB => (Type::Json, Codec::Text),
        type_oid::XML => (Type::Xml, Codec::Text),
        type_oid::POINT => (Type::Point, Codec::Text),
        type_oid::FLOAT4 => (Type::Float32, Codec::Float32),
        type_oid::FLOAT8 => (Type::Float64, Codec::Float64),
        type_oid::DATE => (Type::Date, Codec::Date),
        type_oid::TIME => (Type::Time { precision }, Codec::Time),
        type_oid::TIMESTAMP => (Type::Timestamp { precision }, Codec::Timestamp),
        type_oid::TIMESTAMPTZ => (Type::TimestampTz { precision }, Codec::Timestamp),
        type_oid::INTERVAL => (Type::Interval, Codec::Interval),
        type_oid::TIMETZ => (Type::TimeTz, Codec::Time),
        type_oid::BIT => (Type::Bits { length, varying: length.is_none() }, Codec::Text),
        type_oid::VARBIT => (Type::Bits { length, varying: true }, Codec::Text),
        type_oid::NUMERIC => {
            // The modifier packs the precision into its high half, and a signed scale into its low
            // 11 bits.
            let packed = length.and_then(|modifier| modifier.checked_sub(VARHDRSZ));
            let scale = packed.map(|packed| (packed as i32) << 21 >> 21);
            (Type::Decimal { precision: packed.map(|packed| packed >> 16), scale }, Codec::Decimal)
        }
        type_oid::UUID => (Type::Uuid, Codec::Text),
        _ => return None,
    })
}
