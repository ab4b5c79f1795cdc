//! What a reader needs to turn a table's records back into rows: the header `waybill.row`, and the
//! shape that it names. Both are stored data: every later release must read them.

use serde::{Deserialize, Serialize};
use waybill_core::{Descriptions, Header, MessageBuilder, OldRow, Op, Type};

use crate::config::{EncodingConfig, Format};
use crate::field::Field;
use crate::hash::Algorithm;
use crate::plan::Plan;

const ID_DIGITS: usize = 12;

/// The first character of `waybill.row`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum RowKind {
    Insert = b'c',
    Update = b'u',
    Delete = b'd',
    Truncate = b't',
    Read = b'r',
    /// The old row of an update that takes two records, as a change of key does.
    Old = b'o',
    /// The new row of such an update.
    New = b'n',
}

impl RowKind {
    pub(crate) fn of(op: Op) -> Self {
        match op {
            Op::Insert => Self::Insert,
            Op::Update => Self::Update,
            Op::Delete => Self::Delete,
            Op::Truncate => Self::Truncate,
            Op::Read(_) => Self::Read,
        }
    }

    /// The kind and the shape's id in a value of `waybill.row`.
    pub fn parse(header: &[u8]) -> Option<(Self, &[u8])> {
        use RowKind::*;
        let (&letter, id) = header.split_first()?;
        let mut kinds = [Insert, Update, Delete, Truncate, Read, Old, New].into_iter();
        Some((kinds.find(|&kind| kind as u8 == letter)?, id))
    }

    pub(crate) fn write_header(self, builder: &mut MessageBuilder<'_>, shape_id: &[u8]) {
        builder.header_with(Header::ROW, |out| {
            out.push(self as u8);
            out.extend_from_slice(shape_id);
        });
    }
}

/// One shape of a table, as one sink writes it. It names no column that the sink leaves out.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shape {
    pub topic: String,
    /// The sink's index in its pipeline.
    pub sink: usize,
    pub product: String,
    pub database: String,
    pub schema: String,
    pub table: String,
    pub table_id: u64,
    pub old_row: OldRow,
    pub format: Format,
    pub columns: Vec<ShapeColumn>,
    /// The name of each member of the key, and the index of its column.
    pub key: Vec<(String, usize)>,
    /// The names of the members that a route adds to the key, after those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added_to_key: Vec<String>,
    pub has_bare_key: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ShapeColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    pub nullable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_length: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared_type: Option<String>,
    /// In `json-audit`, the member that has the old value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_name: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_string: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_only_in_key: bool,
}

/// Where the shapes of one sink go.
#[derive(Clone)]
pub struct ShapeStore {
    pub descriptions: Descriptions,
    pub sink: usize,
}

impl ShapeStore {
    /// Stores the plan's shape, and returns its id.
    pub(crate) fn add(&self, config: &EncodingConfig, plan: &Plan) -> Vec<u8> {
        let Plan { table, topic, .. } = plan;
        // Added fields describe a change or a route, and are no part of the row.
        let is_column = |field: &&Field| field.index < table.columns.len();
        let mut fields = Vec::from_iter(plan.value.iter().filter(is_column));
        let in_value = fields.len();
        let mut key = Vec::new();
        for member in plan.key.iter().filter(is_column) {
            let index = fields.iter().position(|field| field.index == member.index);
            key.push((member.column.name.clone(), index.unwrap_or(fields.len())));
            fields.extend(index.is_none().then_some(member));
        }
        let column = |(index, Field { column, as_string, .. }): (usize, &Field)| ShapeColumn {
            name: column.name.clone(),
            ty: column.ty.clone(),
            nullable: column.nullable,
            max_length: column.max_length,
            declared_type: column.declared_type.as_deref().map(String::from),
            old_name: plan.audit.old[..in_value.min(plan.audit.old.len())]
                .get(index)
                .map(|old| old.column.name.clone()),
            as_string: *as_string,
            is_only_in_key: index >= in_value,
        };
        let json = serde_json::to_vec(&Shape {
            topic: topic.clone(),
            sink: self.sink,
            product: table.origin.product.into(),
            database: table.origin.database.clone(),
            schema: table.schema.clone(),
            table: table.name.clone(),
            table_id: table.id,
            old_row: table.old_row,
            format: config.format,
            columns: fields.into_iter().enumerate().map(column).collect(),
            key,
            added_to_key: (plan.key.iter().filter(|field| !is_column(field)))
                .map(|field| field.column.name.clone())
                .collect(),
            has_bare_key: plan.has_bare_key,
        })
        .unwrap_or_default();
        let mut id = Vec::new();
        Algorithm::Sha256.write_hex(&mut id, &[&json]);
        id.truncate(ID_DIGITS);
        self.descriptions.set(format!("{}{}", Descriptions::SHAPE, id.escape_ascii()), json);
        let present = format!("{}{}/{}", Descriptions::PRESENT_SHAPE, self.sink, table.id);
        self.descriptions.set(present, id.clone());
        id
    }
}
