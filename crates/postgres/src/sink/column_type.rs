//! The type of a column that waybill creates.

use waybill_core::{Column, Table, Type};

/// The greatest precision that a `numeric` can be declared with.
const MAX_PRECISION: u32 = 1000;

/// A type that holds every value of the source's column.
pub fn of(table: &Table, column: &Column) -> String {
    let is_postgres = table.origin.product == "postgresql";
    match (column.declared_type.as_deref(), &column.ty) {
        (Some(name), _) if is_postgres => name.into(),
        (Some("bigint unsigned"), _) => "numeric(20,0)".into(),
        // MySQL's times reach 838 hours, either way.
        (_, Type::Time { .. }) if !is_postgres && !table.origin.product.is_empty() => {
            "interval".into()
        }
        (_, ty) => name_of(ty),
    }
}

fn name_of(ty: &Type) -> String {
    let timed = |name: &str, precision: u8| match precision {
        ..6 => format!("{name}({precision})"),
        _ => name.into(),
    };
    match *ty {
        Type::Bool => "boolean".into(),
        Type::Int16 | Type::Year => "smallint".into(),
        Type::Int32 => "integer".into(),
        Type::Int64 => "bigint".into(),
        Type::Float32 => "real".into(),
        Type::Float64 => "double precision".into(),
        Type::Decimal { precision: Some(precision @ ..=MAX_PRECISION), scale: Some(scale) }
            if (0..=precision as i32).contains(&scale) =>
        {
            format!("numeric({precision},{scale})")
        }
        Type::Decimal { .. } => "numeric".into(),
        Type::Uuid => "uuid".into(),
        Type::Json | Type::Document => "json".into(),
        Type::Xml => "xml".into(),
        Type::Bytes | Type::Geometry { .. } => "bytea".into(),
        Type::Bits { length: Some(length), varying: false } => format!("bit({length})"),
        Type::Bits { .. } => "bit varying".into(),
        Type::Date => "date".into(),
        Type::Time { precision } => timed("time", precision),
        Type::TimeTz => "timetz".into(),
        Type::Timestamp { precision } => timed("timestamp", precision),
        Type::TimestampTz { precision } => timed("timestamptz", precision),
        Type::Interval => "interval".into(),
        Type::Point => "point".into(),
        // The elements are of a domain over an array, and need not have one length.
        Type::Array(ref element) if matches!(**element, Type::Array(_)) => "text[]".into(),
        Type::Array(ref element) => name_of(element) + "[]",
        Type::Text | Type::Enum(_) | Type::Set(_) | Type::Map | Type::Composite(_) => "text".into(),
    }
}
