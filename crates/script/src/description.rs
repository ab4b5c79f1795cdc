//! One tree of fields for every kind of description: DDL, a copybook or a source table.

use std::sync::Arc;

use waybill_core::{Diagnostic, Table, TablePattern, Type};
use waybill_mainframe::{Copybook, Member, Occurs, SequenceField, SqlTable, SqlType, Storage};

use crate::syntax::{AvroNames, Name};

/// The structure of a source or target record.
#[derive(Clone)]
pub struct Description {
    pub alias: Name,
    /// The value of the `alias` member in messages.
    pub message_alias: Option<String>,
    /// The text that replaces `*` in a URL.
    pub topic: String,
    pub avro: AvroNames,
    /// The table or IMS segment that is described.
    pub object: Option<Object>,
    pub shape: Shape,
    /// Field 0 is the record itself, as a group.
    pub fields: Vec<Field>,
    pub primary_key: Vec<usize>,
    pub segment: Option<Segment>,
}

/// The name of a table or of an IMS segment.
#[derive(Clone)]
pub struct Object {
    /// The table's schema, or the segment's database.
    pub schema: Option<String>,
    pub name: String,
}

impl Object {
    /// Parses `[schema.]table`, with no wildcard.
    pub fn parse(name: &Name) -> Result<Self, Diagnostic> {
        let pattern = TablePattern::parse(&name.value).filter(|pattern| !pattern.has_wildcard());
        let pattern = pattern.ok_or_else(|| {
            name.error("this is not the name of a single table").fix("write schema.table")
        })?;
        let (schema, table) = pattern.parts();
        Ok(Self { schema: schema.map(String::from), name: table.into() })
    }
}

/// Where a description's fields come from.
#[derive(Clone)]
pub enum Shape {
    /// The columns of a `CREATE TABLE`.
    Columns,
    Copybook(Arc<Copybook>),
    /// The columns of the source's table, which is `None` until that table has been seen.
    Table(Option<Arc<Table>>),
    /// An IMS DBD, which has no fields and only relates segments to each other.
    Database,
    /// The description has an error, which has been reported.
    Invalid,
}

/// An IMS segment's position in its database.
#[derive(Clone, Default)]
pub struct Segment {
    /// The database's name in its DBD.
    pub database: String,
    /// The keys of the segment's ancestors, root first.
    pub ancestors: Vec<KeyPart>,
    pub own: Option<KeyPart>,
    pub is_variable: bool,
    /// The size of the length prefix, if the copybook omits it, and otherwise 0.
    pub skip: usize,
}

/// One segment's part of a concatenated key.
#[derive(Clone)]
pub struct KeyPart {
    pub field: SequenceField,
    /// How to decode the part: a copybook, the part's offset in it, and the items that cover it.
    pub layout: Option<(Arc<Copybook>, usize, Vec<usize>)>,
}

/// A column, or a copybook's item.
#[derive(Clone)]
pub struct Field {
    pub name: Option<String>,
    pub kind: Kind,
    pub parent: Option<usize>,
    pub occurs: Option<Occurs>,
    /// The repeating fields that this field takes subscripts for, outermost first.
    pub dimensions: Vec<usize>,
    pub members: Vec<Member>,
}

/// The type of a field's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Group,
    Text,
    Bytes,
    /// The text form has at least `width` digits.
    Number {
        digits: Option<u8>,
        scale: Option<u8>,
        width: u8,
    },
    Float,
    Bool,
    Date,
    Time,
    Timestamp,
    /// No declared type: the value stays as the source sent it.
    AsSent,
}

impl Kind {
    /// The most digits that always fit Avro's `long`. SQL's integers count as having this many.
    pub const LONG_DIGITS: u8 = 18;

    /// The kind of a copybook's item.
    pub fn of_item(form: Storage) -> Self {
        match (form, form.number()) {
            (Storage::Group, _) => Self::Group,
            _ if form.is_float() => Self::Float,
            (_, None) => Self::Text,
            (_, Some(number)) => {
                let keeps_zeros =
                    matches!(form, Storage::Zoned(..)) && !number.signed && number.scale == 0;
                Self::Number {
                    digits: u8::try_from(number.digits as i64 - i64::from(number.scale.min(0)))
                        .ok(),
                    scale: Some(number.scale.max(0) as u8),
                    width: if keeps_zeros { number.digits as u8 } else { 0 },
                }
            }
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Number { .. } | Self::Float | Self::Bool)
    }

    /// Names the kind in an error message, as in "field `X` is not a date".
    pub fn noun(self) -> &'static str {
        match self {
            Self::Number { .. } => "a number of up to 38 digits",
            Self::Float | Self::Bool => "a number",
            Self::Date => "a date",
            Self::Time => "a time",
            Self::Timestamp => "a timestamp",
            Self::Bytes => "Base64",
            Self::Group | Self::Text | Self::AsSent => "text",
        }
    }
}

/// Compares names, ignoring letter case and treating COBOL's hyphen as SQL's underscore.
pub fn names_match(a: &str, b: &str) -> bool {
    let fold = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() };
    a.bytes().map(fold).eq(b.bytes().map(fold))
}

impl Description {
    pub fn new(alias: Name, shape: Shape) -> Self {
        let mut description = Self {
            message_alias: Some(alias.value.clone()),
            topic: alias.value.clone(),
            avro: AvroNames::default(),
            alias,
            object: None,
            fields: Vec::new(),
            primary_key: Vec::new(),
            segment: None,
            shape,
        };
        description.set_columns([]);
        description
    }

    pub fn of_copybook(alias: Name, copybook: Copybook) -> Self {
        let fields = copybook.items.iter().map(|item| Field {
            name: item.name.clone(),
            kind: Kind::of_item(item.form),
            parent: item.parent,
            occurs: item.occurs,
            dimensions: item.dimensions.clone(),
            members: item.members.clone(),
        });
        Self { fields: fields.collect(), ..Self::new(alias, Shape::Copybook(copybook.into())) }
    }

    pub fn of_ddl(alias: Name, table: &SqlTable) -> Self {
        let mut description = Self::new(alias, Shape::Columns);
        description.object =
            Some(Object { schema: table.schema.clone(), name: table.name.clone() });
        description.primary_key = table.key().iter().map(|index| index + 1).collect();
        description.set_columns(table.columns.iter().map(|column| {
            let kind = match column.ty {
                SqlType::Text => Kind::Text,
                SqlType::Bytes => Kind::Bytes,
                SqlType::Integer => {
                    Kind::Number { digits: Some(Kind::LONG_DIGITS), scale: Some(0), width: 0 }
                }
                SqlType::Decimal { digits, scale } => Kind::Number { digits, scale, width: 0 },
                SqlType::Float => Kind::Float,
                SqlType::Date => Kind::Date,
                SqlType::Time => Kind::Time,
                SqlType::Timestamp => Kind::Timestamp,
                SqlType::Other => Kind::AsSent,
            };
            (&column.name, kind)
        }));
        description
    }

    /// Replaces the description's fields and key with the table's columns and key.
    pub fn follow(&mut self, table: &Arc<Table>) {
        let kind = |ty: &Type| if *ty == Type::Bool { Kind::Bool } else { Kind::AsSent };
        self.set_columns(table.columns.iter().map(|column| (&column.name, kind(&column.ty))));
        self.primary_key = table.key.iter().map(|index| index + 1).collect();
        self.shape = Shape::Table(Some(table.clone()));
    }

    fn set_columns<'a>(&mut self, columns: impl IntoIterator<Item = (&'a String, Kind)>) {
        let field = |name, kind, parent| Field {
            name,
            kind,
            parent,
            occurs: None,
            dimensions: Vec::new(),
            members: Vec::new(),
        };
        self.fields = vec![field(None, Kind::Group, None)];
        for (item, (name, kind)) in (1..).zip(columns) {
            self.fields[0].members.push(Member { name: name.clone(), item });
            self.fields.push(field(Some(name.clone()), kind, Some(0)));
        }
    }

    pub fn copybook(&self) -> Option<&Arc<Copybook>> {
        if let Shape::Copybook(copybook) = &self.shape { Some(copybook) } else { None }
    }

    /// The type of a field's column, if the description follows a table.
    pub fn column_type(&self, field: usize) -> Option<&Type> {
        let Shape::Table(Some(table)) = &self.shape else { return None };
        Some(&table.columns.get(field.checked_sub(1)?)?.ty)
    }

    pub fn name_of(&self, field: usize) -> &str {
        self.fields[field].name.as_deref().unwrap_or("FILLER")
    }

    /// The names of the groups that a field is in, innermost first.
    pub fn groups_around(&self, field: usize) -> impl Iterator<Item = &str> {
        let around =
            std::iter::successors(self.fields[field].parent, |&group| self.fields[group].parent);
        around.filter_map(|group| self.fields[group].name.as_deref())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter_map(|field| field.name.as_deref())
    }

    /// Finds the fields of this name within these groups, ignoring letter case. If any matches in
    /// case too, only such fields are returned.
    pub fn find(&self, groups: &[Name], name: &str) -> Vec<usize> {
        let is_named = |field: usize, name: &str| {
            self.fields[field].name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
        };
        let is_within = |field: usize| {
            let mut around = self.groups_around(field);
            groups
                .iter()
                .rev()
                .all(|group| around.any(|found| found.eq_ignore_ascii_case(&group.value)))
        };
        let mut found: Vec<_> = (0..self.fields.len())
            .filter(|&field| is_named(field, name) && is_within(field))
            .collect();
        if found.iter().any(|&field| self.name_of(field) == name) {
            found.retain(|&field| self.name_of(field) == name);
        }
        found
    }

    /// The elementary fields of `group` that a message carries, in order.
    pub fn leaves(&self, group: usize) -> Vec<usize> {
        let expand = |member: &Member| match self.fields[member.item].kind {
            Kind::Group => self.leaves(member.item),
            _ => vec![member.item],
        };
        self.fields[group].members.iter().flat_map(expand).collect()
    }
}
