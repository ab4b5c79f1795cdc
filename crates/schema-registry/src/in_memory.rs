//! A registry in memory.

use std::sync::Mutex;

use waybill_core::{Registry, Result, lock};

/// Far above the ids of a real registry, which records that pass through may carry.
const FIRST_ID: u32 = 1 << 30;

/// A registry that accepts every schema, and keeps it only in memory.
#[derive(Default)]
pub struct InMemoryRegistry(Mutex<Vec<String>>);

impl Registry for InMemoryRegistry {
    fn id_of(&self, _: &str, schema: &str) -> Result<u32> {
        let mut schemas = lock(&self.0);
        let index = schemas.iter().position(|known| known == schema).unwrap_or_else(|| {
            schemas.push(schema.into());
            schemas.len() - 1
        });
        Ok(FIRST_ID + index as u32)
    }

    fn check(&self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    fn schema(&self, id: u32) -> Result<Option<String>> {
        let schemas = lock(&self.0);
        Ok(id.checked_sub(FIRST_ID).and_then(|index| schemas.get(index as usize)).cloned())
    }
}
