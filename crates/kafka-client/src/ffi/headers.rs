//! A consumed record's headers.

use std::ffi::CStr;
use std::ptr;

use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::{RD_KAFKA_RESP_ERR__NOENT, RD_KAFKA_RESP_ERR_NO_ERROR};
use rdkafka_sys::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};

/// A header's name and value. The value may be null.
pub type RawHeader<'a> = (&'a [u8], Option<&'a [u8]>);

/// A record's headers, or `None` if they cannot be parsed. The safe bindings silently ignore a
/// parse failure, and panic on a name that is not UTF-8.
pub fn raw_headers<'a>(
    record: &'a BorrowedMessage<'_>,
) -> Option<impl Iterator<Item = RawHeader<'a>>> {
    let mut headers = ptr::null_mut();
    // SAFETY: the record is alive, and keeps the list that this points `headers` to.
    let count = match unsafe { rd_kafka_message_headers(record.ptr(), &mut headers) } {
        RD_KAFKA_RESP_ERR_NO_ERROR => usize::MAX,
        RD_KAFKA_RESP_ERR__NOENT => 0,
        _ => return None,
    };
    Some((0..count).map_while(move |index| {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: on success `name` is a C string, and `value` is null or has `size` bytes. Both
        // belong to the record, which outlives 'a.
        unsafe {
            let found = rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size);
            (found == RD_KAFKA_RESP_ERR_NO_ERROR).then(|| {
                let value =
                    (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size));
                (CStr::from_ptr(name).to_bytes(), value)
            })
        }
    }))
}
