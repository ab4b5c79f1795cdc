//! Debezium's geometries: WKB and an SRID, and for a point its coordinates too.

use waybill_core::{Type, Value};

use crate::json::JsonBuffer;
use crate::plain;

/// Writes a point given as the text `(x,y)`. Returns `None` if the text is malformed.
pub fn write_point(out: &mut Vec<u8>, point: &str) -> Option<()> {
    const LITTLE_ENDIAN_POINT: &[u8] = &[1, 1, 0, 0, 0];
    let (x, y) = point.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    let (x, y): (f64, f64) = (x.parse().ok()?, y.parse().ok()?);
    write(out, &[LITTLE_ENDIAN_POINT, &x.to_le_bytes(), &y.to_le_bytes()].concat(), true)
}

/// Writes a geometry given as EWKB. Returns `None`, having written nothing, if it is malformed.
pub fn write(out: &mut Vec<u8>, ewkb: &[u8], is_point: bool) -> Option<()> {
    const HAS_SRID: u8 = 0x20;
    let (&(mut header), mut body) = ewkb.split_first_chunk::<5>()?;
    let mut srid = None;
    if header[4] & HAS_SRID != 0 {
        header[4] ^= HAS_SRID;
        srid = Some(i32::from_le_bytes(body.split_off(..4)?.try_into().ok()?));
    }
    let coordinates = if is_point { body.as_chunks::<8>().0.get(..2)? } else { &[] };
    out.push(b'{');
    for (label, &bytes) in [r#""x":"#, r#""y":"#].into_iter().zip(coordinates) {
        out.raw(label);
        plain::write_value(out, &Type::Float64, Value::Float64(f64::from_le_bytes(bytes)));
        out.push(b',');
    }
    out.raw(r#""wkb":"#);
    out.base64(&[&header, body].concat());
    out.raw(r#","srid":"#);
    match srid {
        Some(srid) => out.int(srid),
        None => out.raw("null"),
    }
    out.push(b'}');
    Some(())
}
