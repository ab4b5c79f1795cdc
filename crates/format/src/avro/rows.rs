//! Maps a table's columns to Avro types, and writes its rows as Avro data.

use waybill_core::calendar::MICROS_PER_DAY;
use waybill_core::{List, Row, Type, Value};

use super::datum::{self, NULL, PRESENT};
use super::{EncodeError, Field, IS_NULL, IS_UNCHANGED, IS_UNREPRESENTABLE, Schema, legal_name};
use crate::field::Field as ColumnField;
use crate::placeholder::UNAVAILABLE;
use crate::plain::{self, element_of, is_dimension};

/// The Avro field for a column. `record` is the full name of the enclosing record.
pub fn field(record: &str, column: &ColumnField) -> Field {
    let name = &column.column.name;
    let schema = if column.as_string {
        Schema::String
    } else {
        of_type(&column.column.ty, &format!("{record}.{}", legal_name(name)))
    };
    Field::new(name, if column.column.nullable { schema.optional() } else { schema })
}

/// The Avro type for `ty`. A composite's record is named after `path`, which makes it unique.
fn of_type(ty: &Type, path: &str) -> Schema {
    match ty {
        Type::Bool => Schema::Boolean,
        Type::Int16 | Type::Int32 | Type::Year => Schema::Int,
        Type::Int64 => Schema::Long,
        Type::Float32 => Schema::Float,
        Type::Float64 => Schema::Double,
        // Avro's scale lies between 0 and the precision, and PostgreSQL's need not.
        &Type::Decimal { precision: Some(precision), scale: Some(scale) } => {
            match u32::try_from(scale) {
                Ok(scale) => Schema::Decimal { precision: precision.max(scale), scale },
                Err(_) => Schema::Decimal { precision: precision + scale.unsigned_abs(), scale: 0 },
            }
        }
        Type::Uuid => Schema::String.logical("uuid"),
        Type::Bytes | Type::Geometry { .. } => Schema::Bytes,
        Type::Date => Schema::Int.logical("date"),
        Type::Time { .. } => Schema::Long.logical("time-micros"),
        Type::Timestamp { .. } => Schema::Long.logical("local-timestamp-micros"),
        Type::TimestampTz { .. } => Schema::Long.logical("timestamp-micros"),
        Type::Map => Schema::Map(Schema::String.optional().into()),
        Type::Array(element) => Schema::Array(of_type(element, path).optional().into()),
        Type::Composite(members) => {
            let member = |(name, ty): &(String, Type)| {
                Field::new(name, of_type(ty, &format!("{path}.{}", legal_name(name))).optional())
            };
            Schema::record(&format!("{path}.Value"), members.iter().map(member).collect())
        }
        _ => Schema::String,
    }
}

/// Writes a row as a record. `fields` and `columns` correspond by position.
pub fn write_row(
    out: &mut Vec<u8>,
    fields: &[Field],
    columns: &[ColumnField],
    row: Row<'_>,
) -> Result<(), EncodeError> {
    for (field, column) in fields.iter().zip(columns) {
        write(out, &field.schema, &column.column.ty, row.get(column.index))
            .map_err(|reason| EncodeError::from(reason).within(field))?;
    }
    Ok(())
}

/// Writes a row as an optional record.
pub fn write_image(
    out: &mut Vec<u8>,
    fields: &[Field],
    columns: &[ColumnField],
    row: Option<Row<'_>>,
) -> Result<(), EncodeError> {
    out.push(if row.is_some() { PRESENT } else { NULL });
    row.map_or(Ok(()), |row| write_row(out, fields, columns, row))
}

pub use super::datum::text_with as write_text;

#[inline(always)]
fn write(
    out: &mut Vec<u8>,
    mut schema: &Schema,
    ty: &Type,
    value: Value<'_>,
) -> Result<(), &'static str> {
    let is_null = matches!(value, Value::Null | Value::Absent);
    if let Schema::Optional(inner) = schema {
        out.push(if is_null { NULL } else { PRESENT });
        if is_null {
            return Ok(());
        }
        schema = inner;
    }
    if let Schema::Annotated(inner, _) = schema {
        schema = inner;
    }
    match (schema, value) {
        (Schema::Long, Value::Int(number)) => datum::long(out, number),
        (Schema::Int, Value::Int(number)) if i32::try_from(number).is_ok() => {
            datum::long(out, number)
        }
        (Schema::String, Value::Text(text)) => datum::bytes(out, text.as_bytes()),
        _ => return write_other(out, schema, ty, &value),
    }
    Ok(())
}

fn write_other(
    out: &mut Vec<u8>,
    schema: &Schema,
    ty: &Type,
    &value: &Value<'_>,
) -> Result<(), &'static str> {
    match (schema, value) {
        (_, Value::Null | Value::Absent) => return Err(IS_NULL),
        (_, Value::Unchanged) => return write_placeholder(out, schema),
        (Schema::Boolean, Value::Bool(truth)) => out.push(truth.into()),
        (Schema::Float, Value::Float32(float)) => out.extend(float.to_le_bytes()),
        (Schema::Double, Value::Float64(float)) => out.extend(float.to_le_bytes()),
        (Schema::Double, Value::Float32(float)) => out.extend(f64::from(float).to_le_bytes()),
        (Schema::Bytes, Value::Bytes(bytes)) => datum::bytes(out, bytes),
        (Schema::String, Value::Bytes(bytes)) => datum::bytes(
            out,
            base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes).as_bytes(),
        ),
        (Schema::String, _) => datum::text_with(out, |out| plain::write_text(out, ty, value)),
        (&Schema::Decimal { precision, scale }, Value::Decimal(digits))
            if datum::decimal(out, digits, precision, scale) => {}
        (Schema::Int, Value::Date(days)) => datum::long(out, days.into()),
        (Schema::Long, Value::Time(micros @ 0..MICROS_PER_DAY)) => datum::long(out, micros),
        (Schema::Long, Value::Timestamp { days, micros }) => {
            let since_1970 = i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(micros);
            datum::long(out, since_1970.try_into().map_err(|_| IS_UNREPRESENTABLE)?);
        }
        (_, Value::List(list)) => return write_list(out, schema, ty, list),
        _ => return Err(IS_UNREPRESENTABLE),
    }
    Ok(())
}

fn write_list(
    out: &mut Vec<u8>,
    schema: &Schema,
    ty: &Type,
    mut list: List<'_>,
) -> Result<(), &'static str> {
    let start = out.len();
    let mut count = 0;
    match (schema, ty) {
        (Schema::Record(_, fields), Type::Composite(members)) if list.count() == fields.len() => {
            return fields
                .iter()
                .zip(members)
                .zip(list)
                .try_for_each(|((field, (_, ty)), value)| write(out, &field.schema, ty, value));
        }
        (Schema::Map(values), _) => {
            while let Some((key, value)) = list.next().zip(list.next()) {
                write(out, &Schema::String, &Type::Text, key)?;
                write(out, values, &Type::Text, value)?;
                count += 1;
            }
        }
        (Schema::Array(items), _) => {
            for element in list {
                if is_dimension(ty, element) {
                    return Err("has more dimensions than its Avro type");
                }
                write(out, items, element_of(ty), element)?;
                count += 1;
            }
        }
        _ => return Err(IS_UNREPRESENTABLE),
    }
    datum::end_items(out, start, count);
    Ok(())
}

/// Writes the placeholder for an unchanged value, in the form that Debezium uses for the type.
fn write_placeholder(out: &mut Vec<u8>, schema: &Schema) -> Result<(), &'static str> {
    let start = out.len();
    match schema {
        Schema::String | Schema::Bytes => datum::bytes(out, UNAVAILABLE.as_bytes()),
        Schema::Array(items) if let Schema::Optional(item) = &**items => {
            if matches!(**item, Schema::Int | Schema::Long) {
                UNAVAILABLE.bytes().try_for_each(|code| {
                    write(out, items, &Type::Int32, Value::Int(code.into()))
                })?;
                datum::end_items(out, start, UNAVAILABLE.len());
            } else {
                out.push(PRESENT);
                write_placeholder(out, item)?;
                datum::end_items(out, start, 1);
            }
        }
        _ => return Err(IS_UNCHANGED),
    }
    Ok(())
}
