//! The Avro schema of a target's messages.

use waybill_core::{Diagnostic, Located, Type};
use waybill_format::avro::{Field, Registration, Schema, SubjectSchema, legal_name};

use crate::description::{Description, Kind, Segment, Shape};
use crate::program::{
    KeyField, MessageFormat, Metadata, Options, Script, Target, TargetLayout, compatible_name,
};

impl Script {
    /// The schema registry's URL, from the option `CONFLUENT REPOSITORY`.
    pub fn registry_url(&self) -> Option<&Located<String>> {
        self.program.options.registry.as_ref()
    }

    /// The error to report if no schema registry is configured. `None` if the script needs none.
    pub fn missing_registry_error(&self) -> Option<Diagnostic> {
        let target = self
            .program
            .targets
            .iter()
            .find(|target| target.format == MessageFormat::ConfluentAvro)?;
        Some(
            target
                .url
                .error("`FORMAT CONFLUENT` needs a schema registry")
                .fix("add OPTIONS CONFLUENT REPOSITORY 'URL'; or `schema_registry` to the sink"),
        )
    }

    /// Each subject whose schema is known before any record is read, with that schema as JSON.
    pub fn schemas(&self, registration: &Registration) -> Vec<(String, String)> {
        let targets = self.program.targets.iter().filter(|target| {
            matches!(target.format, MessageFormat::Avro | MessageFormat::ConfluentAvro)
        });
        let layouts =
            targets.flat_map(|target| target.layouts.iter().map(move |layout| (target, layout)));
        let known = layouts.filter(|(_, layout)| {
            !matches!(self.descriptions[layout.description].shape, Shape::Table(None))
        });
        let published = known.map(|(target, layout)| {
            self.publish(target, layout, layout.description, &layout.topic, registration)
        });
        published.map(|published| (published.subject, published.json)).collect()
    }

    /// Builds the schema and subject of a target's messages. `source` is the index of the source
    /// record's description.
    pub(crate) fn publish(
        &self,
        target: &Target,
        layout: &TargetLayout,
        source: usize,
        topic: &str,
        registration: &Registration,
    ) -> SubjectSchema {
        let description = &*self.descriptions[layout.description];
        let options = &self.program.options;
        let namespace = description.avro.namespace.as_ref().or(options.namespace.as_ref());
        let alias =
            legal_name(description.message_alias.as_ref().unwrap_or(&description.alias.value));
        let builder = Builder {
            description,
            options,
            name: format!("{}.{alias}", namespace.map_or("", String::as_str)),
        };
        let schema = builder.message(layout, self.descriptions[source].segment.as_ref());
        let is_shared = !target.url.value.is_generic()
            && (target.layouts.len() > 1 || self.program.source.takes_any_table);
        let subject = description
            .avro
            .subject
            .clone()
            .unwrap_or_else(|| registration.subject(topic, is_shared, "value", &schema));
        SubjectSchema::new(schema, subject)
    }
}

/// Builds a message's schema, which must match what `run::message` writes, member for member.
struct Builder<'a> {
    description: &'a Description,
    options: &'a Options,
    name: String,
}

impl Builder<'_> {
    fn message(&self, layout: &TargetLayout, segment: Option<&Segment>) -> Schema {
        let metadata = self.options.metadata.iter().filter_map(|(member, name, _)| {
            let schema = match member {
                Metadata::Alias => Schema::String.optional(),
                Metadata::Sequence => Schema::Long,
                Metadata::Key | Metadata::ParentKey => {
                    self.key(*member == Metadata::Key, layout, segment)?
                }
                _ => Schema::String,
            };
            Some(Field::new(name, schema))
        });
        let image = self.field(0, 0, &format!("{}_image", self.name));
        Schema::record(
            &self.name,
            metadata
                .chain(["after_image", "before_image"].map(|name| Field::new(name, image.clone())))
                .collect(),
        )
    }

    /// The schema of the `key` member if `is_own`, and otherwise of `parent_key`.
    fn key(
        &self,
        is_own: bool,
        layout: &TargetLayout,
        segment: Option<&Segment>,
    ) -> Option<Schema> {
        let name = format!("{}_{}", self.name, if is_own { "key" } else { "parent_key" });
        let mut fields = Vec::new();
        if is_own {
            for part in &layout.key {
                if let KeyField::Field(index) = *part {
                    fields.push(self.member(self.name_in_message(index), index, 0, &name));
                }
            }
        }
        if let Some(segment) = segment
            && (!is_own || layout.key.is_empty())
        {
            let own = if is_own { segment.own.as_ref() } else { None };
            for part in segment.ancestors.iter().chain(own) {
                fields.push(self.named(&part.field.name, Schema::String.optional()));
            }
        }
        // Segments at different levels can have key fields with the same name.
        for index in 1..fields.len() {
            if fields[..index].iter().any(|earlier| earlier.name == fields[index].name) {
                fields[index].name += &format!("_{}", index + 1);
            }
        }
        (!fields.is_empty()).then(|| Schema::record(&name, fields).optional())
    }

    fn name_in_message(&self, index: usize) -> &str {
        let mut members = self.description.fields.iter().flat_map(|group| &group.members);
        members
            .find(|member| member.item == index)
            .map_or(self.description.name_of(index), |member| &member.name)
    }

    fn named(&self, name: &str, schema: Schema) -> Field {
        let mut field = Field::new(&self.options.json_name(name), schema);
        field.name = compatible_name(name);
        field
    }

    fn member(&self, name: &str, index: usize, depth: usize, record: &str) -> Field {
        self.named(name, self.field(index, depth, &format!("{record}.{}", compatible_name(name))))
    }

    /// The schema of a field within its first `depth` dimensions. `name` names the Avro record, if
    /// the field is a group.
    fn field(&self, index: usize, depth: usize, name: &str) -> Schema {
        let field = &self.description.fields[index];
        let schema = if depth < field.dimensions.len() {
            Schema::Array(self.field(index, depth + 1, name).into())
        } else if field.kind == Kind::Group {
            let own = if index == 0 { name.into() } else { format!("{name}.Group") };
            Schema::record(
                &own,
                field
                    .members
                    .iter()
                    .map(|member| self.member(&member.name, member.item, depth, name))
                    .collect(),
            )
        } else {
            self.scalar(index)
        };
        schema.optional()
    }

    fn scalar(&self, index: usize) -> Schema {
        let number = |digits: u32, scale: u32| match scale {
            0 if digits <= Kind::LONG_DIGITS.into() => Schema::Long,
            _ if self.options.has_logical_decimals => {
                Schema::Decimal { precision: digits.max(scale), scale }
            }
            _ => Schema::String,
        };
        match (self.description.fields[index].kind, self.description.column_type(index)) {
            (Kind::Number { digits: Some(digits), scale: Some(scale), .. }, _) => {
                number(digits.into(), scale.into())
            }
            (_, Some(&Type::Decimal { precision: Some(digits), scale: Some(scale @ 0..) })) => {
                number(digits, scale as u32)
            }
            (_, Some(Type::Int16 | Type::Int32 | Type::Int64 | Type::Year)) => Schema::Long,
            (Kind::Float, _) | (_, Some(Type::Float32 | Type::Float64)) => Schema::Double,
            (Kind::Bytes, _) | (_, Some(Type::Bytes | Type::Geometry { .. })) => Schema::Bytes,
            (Kind::Bool, _) => Schema::Boolean,
            _ => Schema::String,
        }
    }
}
