//! The properties that are still to be translated for librdkafka.

use waybill_core::Located;
use waybill_core::properties::Property;

/// The user's properties, in order. Each stage of translation takes out the ones that it handles,
/// and puts in librdkafka's equivalents.
pub(crate) struct PendingProperties(pub Vec<Property>);

impl PendingProperties {
    /// A property's last value. An empty value counts as unset.
    pub fn get(&self, name: &str) -> Option<&Located<String>> {
        self.0
            .iter()
            .rfind(|property| property.key.value == name)
            .map(|property| &property.value)
            .filter(|value| !value.value.is_empty())
    }

    /// Removes every occurrence of a property, and returns what [`Self::get`] would have.
    pub fn take(&mut self, name: &str) -> Option<Located<String>> {
        let value = self.get(name).cloned();
        self.0.retain(|property| property.key.value != name);
        value
    }

    /// Adds a property. Diagnostics about it point at the source text of `value`.
    pub fn put(&mut self, name: &str, value: Located<String>) {
        self.0.push(Property { key: value.with(name.into()), value });
    }
}
