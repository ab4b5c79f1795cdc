//! The properties that are still to be translated for librdkafka.

use waybill_core::Located;
use waybill_core::properties::Property;

/// The properties that are yet to be dealt with.
pub(crate) struct PendingProperties(pub Vec<Property>);

impl PendingProperties {
    pub fn get(&self, name: &str) -> Option<&Located<String>> {
        self.0
            .iter()
            .rfind(|property| property.key.value == name)
            .map(|property| &property.value)
            .filter(|value| !value.value.is_empty())
    }

    pub fn take(&mut self, name: &str) -> Option<Located<String>> {
        let value = self.get(name).cloned();
        self.0.retain(|property| property.key.value != name);
        value
    }

    pub fn put(&mut self, name: &str, value: Located<String>) {
        self.0.push(Property { key: value.with(name.into()), value });
    }
}
