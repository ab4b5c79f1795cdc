//! A schema in use: its subject, and its id in the registry.

use std::sync::{Arc, OnceLock};

use waybill_core::{Registry, Result};

use super::Schema;

#[derive(Clone, Default)]
pub struct Registration {
    /// Without one, data have no framing.
    pub registry: Option<Arc<dyn Registry>>,
    /// The default is by topic, and where tables share one, by topic and record.
    pub subjects: Option<Subjects>,
}

#[derive(Clone, Copy)]
pub enum Subjects {
    Topic,
    Record,
    TopicRecord,
}

impl Registration {
    /// `part` is `key` or `value`.
    pub fn subject(&self, topic: &str, is_shared: bool, part: &str, schema: &Schema) -> String {
        match self.subjects.unwrap_or(if is_shared {
            Subjects::TopicRecord
        } else {
            Subjects::Topic
        }) {
            Subjects::Topic => format!("{topic}-{part}"),
            Subjects::Record => schema.name().into(),
            Subjects::TopicRecord => format!("{topic}-{}", schema.name()),
        }
    }
}

pub struct Published {
    pub schema: Schema,
    pub json: String,
    pub subject: String,
    id: OnceLock<u32>,
}

impl Published {
    pub fn new(schema: Schema, subject: String) -> Self {
        Self { json: schema.to_json(), schema, subject, id: OnceLock::new() }
    }

    /// Appends Confluent's framing. The first time, that registers the schema.
    #[inline]
    pub fn frame(&self, out: &mut Vec<u8>, registry: Option<&dyn Registry>) -> Result<()> {
        let Some(registry) = registry else { return Ok(()) };
        let id = match self.id.get() {
            Some(&id) => id,
            None => {
                registry.id_of(&self.subject, &self.json).map(|id| *self.id.get_or_init(|| id))?
            }
        };
        out.push(0);
        out.extend(id.to_be_bytes());
        Ok(())
    }
}
