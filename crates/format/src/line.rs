//! Messages as text, for people and for pipes.

use std::fmt::Write;

use crate::json::JsonBuffer;

/// A message on its way to a topic, or read back from one.
pub struct MessageView<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp_millis: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
}

impl MessageView<'_> {
    /// Writes the message as one JSON object and a newline.
    pub fn write_record_line(&self, out: &mut Vec<u8>) {
        out.raw(r#"{"topic":"#);
        out.string(self.topic);
        for (label, number) in [
            (r#","partition":"#, self.partition.map(i64::from)),
            (r#","offset":"#, self.offset),
            (r#","timestamp":"#, self.timestamp_millis),
        ] {
            out.raw(label);
            match number {
                Some(number) => out.int(number),
                None => out.raw("null"),
            }
        }
        out.raw(r#","key":"#);
        write_bytes(out, self.key);
        out.raw(r#","value":"#);
        write_bytes(out, self.value);
        out.raw(r#","headers":"#);
        out.separated(*b"[]", &self.headers, |out, &(key, value)| {
            out.push(b'[');
            out.string(key);
            out.push(b',');
            write_bytes(out, value);
            out.push(b']');
        });
        out.raw("}\n");
    }

    /// Writes the topic, and then the line that Numaflow's log sink would write.
    pub fn write_log_line(&self, out: &mut Vec<u8>, id: &str) {
        let mut headers = self.headers.clone();
        headers.sort_by_key(|&(key, _)| key);
        let headers: String = (headers.iter())
            .map(|&(key, value)| {
                format!("{}: {}, ", readable(Some(key.as_bytes())), readable(value))
            })
            .collect();
        out.raw(&format!(
            "{} Payload - {} Keys - {} EventTime - {} Headers - {headers} ID - {id}\n",
            self.topic,
            readable(self.value),
            self.key.map(|key| readable(Some(key))).unwrap_or_default(),
            self.timestamp_millis.unwrap_or_default(),
        ));
    }

    /// Writes the message as a few lines for a terminal.
    pub fn write_block(&self, out: &mut Vec<u8>) {
        out.raw(self.topic);
        if let Some((partition, offset)) = self.partition.zip(self.offset) {
            out.raw(&format!("  partition {partition}  offset {offset}"));
        }
        if let Some(Ok(time)) = self.timestamp_millis.map(jiff::Timestamp::from_millisecond) {
            out.raw(&format!("  {time:.3}"));
        }
        let value = self.value.map_or("null (tombstone)".into(), |value| readable(Some(value)));
        out.raw(&format!("\n  key      {}\n  value    {value}\n", readable(self.key)));
        if !self.headers.is_empty() {
            let pairs = (self.headers.iter()).map(|&(key, value)| {
                format!("{}={}", readable(Some(key.as_bytes())), readable(value))
            });
            out.raw(&format!("  headers  {}\n", pairs.collect::<Vec<_>>().join("  ")));
        }
    }
}

fn write_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => out.raw("null"),
        Some((_, Ok(text))) => out.string(text),
        Some((bytes, Err(_))) => {
            out.raw(r#"{"base64":"#);
            out.base64(bytes);
            out.push(b'}');
        }
    }
}

/// Escapes control characters and invalid UTF-8, so that data cannot control the terminal.
fn readable(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else { return "null".into() };
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        for byte in chunk.invalid() {
            _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}
