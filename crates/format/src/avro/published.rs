//! A schema in use: its subject, and its id in the registry.

use std::sync::{Arc, OnceLock};

use waybill_core::{Registry, Result};

use super::Schema;
use super::datum::MAGIC_BYTE;

/// A sink's schema registry settings.
#[derive(Clone, Default)]
pub struct Registration {
    /// Without a registry, data are written with no framing.
    pub registry: Option<Arc<dyn Registry>>,
    /// If unset, subjects are named by topic, or by topic and record where tables share a topic.
    pub subjects: Option<Subjects>,
}

/// Confluent's subject name strategies.
#[derive(Clone, Copy)]
pub enum Subjects {
    Topic,
    Record,
    TopicRecord,
}

impl Registration {
    /// The subject for a schema. `part` is `key` or `value`, and `is_shared` says whether several
    /// tables write to `topic`.
    pub fn subject(&self, topic: &str, is_shared: bool, part: &str, schema: &Schema) -> String {
        let default = if is_shared { Subjects::TopicRecord } else { Subjects::Topic };
        match self.subjects.unwrap_or(default) {
            Subjects::Topic => format!("{topic}-{part}"),
            Subjects::Record => schema.name().into(),
            Subjects::TopicRecord => format!("{topic}-{}", schema.name()),
        }
    }
}

/// A schema with its JSON text, its subject and, once it is registered, its id.
pub struct SubjectSchema {
    pub schema: Schema,
    pub json: String,
    pub subject: String,
    id: OnceLock<u32>,
}

impl SubjectSchema {
    pub fn new(schema: Schema, subject: String) -> Self {
        Self { json: schema.to_json(), schema, subject, id: OnceLock::new() }
    }

    /// Appends Confluent's framing, if there is a registry. The first call registers the schema.
    #[inline]
    pub fn frame(&self, out: &mut Vec<u8>, registry: Option<&dyn Registry>) -> Result<()> {
        let Some(registry) = registry else { return Ok(()) };
        let id = match self.id.get() {
            Some(&id) => id,
            None => {
                registry.id_of(&self.subject, &self.json).map(|id| *self.id.get_or_init(|| id))?
            }
        };
        out.push(MAGIC_BYTE);
        out.extend(id.to_be_bytes());
        Ok(())
    }
}
