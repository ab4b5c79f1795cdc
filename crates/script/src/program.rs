//! A script that has been checked. Every name has become an index.

use std::collections::HashMap;
use std::sync::Arc;

use waybill_core::Located;
use waybill_format::avro::legal_name;

use crate::description::Description;
use crate::functions::Function;
use crate::syntax::{Name, Remedy, Syntax};
use crate::url::KafkaUrl;
use crate::value::Val;

/// A script that has no errors.
pub struct Script {
    pub(crate) syntax: Syntax,
    /// Those of the script's commands, in order; then tables that are taken as they come.
    pub(crate) descriptions: Vec<Arc<Description>>,
    pub(crate) program: Program,
}

impl Script {
    pub fn job_name(&self) -> Option<&Located<String>> {
        self.syntax.job_name.as_ref()
    }

    /// The source datastore's URL.
    pub fn source_url(&self) -> &Located<String> {
        &self.program.source.url
    }

    /// If the source is a record file, the size of its largest layout.
    pub fn record_size(&self) -> Option<usize> {
        let source = &self.program.source;
        let sizes = source
            .descriptions
            .iter()
            .filter_map(|&index| Some(self.descriptions[index].copybook()?.size()));
        sizes.max().filter(|_| source.is_record_file)
    }

    pub fn target_urls(&self) -> impl Iterator<Item = &Located<KafkaUrl>> {
        self.program.targets.iter().map(|target| &target.url)
    }

    /// The topics that its URLs name. `SETURL` can name others.
    pub fn topics(&self) -> Vec<String> {
        let mut topics = Vec::new();
        for target in &self.program.targets {
            topics.extend(target.layouts.iter().map(|layout| layout.topic.clone()));
        }
        topics.sort();
        topics.dedup();
        topics
    }
}

pub struct Program {
    pub options: Options,
    pub source: Source,
    pub targets: Vec<Target>,
    pub variables: Vec<Variable>,
    /// By description and field.
    pub remedies: HashMap<(usize, usize), Remedy>,
    /// For each description that a target has, each field's `"name":`.
    pub labels: Vec<Vec<String>>,
    pub procedures: Vec<Block>,
    pub main: Block,
}

pub struct Options {
    /// For an insert, an update and a delete.
    pub letters: [String; 3],
    pub has_compatible_names: bool,
    pub strips_spaces: bool,
    pub precision: u8,
    pub ignores_unmapped: bool,
    pub has_logical_decimals: bool,
    pub namespace: Option<String>,
    pub registry: Option<Name>,
    /// What a message has ahead of its images, each with its name and its `"name":`.
    pub metadata: Vec<(Metadata, String, String)>,
}

impl Options {
    pub fn json_name(&self, name: &str) -> String {
        if self.has_compatible_names { compatible_name(name) } else { name.into() }
    }
}

pub fn compatible_name(name: &str) -> String {
    legal_name(name).to_ascii_lowercase()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metadata {
    ObjectName,
    Alias,
    StoreClock,
    Timestamp,
    Operation,
    Sequence,
    ParentKey,
    Key,
}

pub struct Source {
    pub url: Name,
    pub descriptions: Vec<usize>,
    /// `DESCRIBED BY DUMMY`: a table that nothing describes is taken as it comes.
    pub takes_any_table: bool,
    pub is_record_file: bool,
    /// The target for records with invalid data.
    pub exception: Option<usize>,
}

pub struct Target {
    pub alias: String,
    pub url: Located<KafkaUrl>,
    pub is_binary: bool,
    pub format: MessageFormat,
    pub has_tombstones: bool,
    pub layouts: Vec<TargetLayout>,
    /// Each description's place in `layouts`.
    pub layout_of: HashMap<usize, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MessageFormat {
    Json,
    /// With Confluent's framing, if there is a registry.
    Avro,
    ConfluentAvro,
    PlainAvro,
}

/// One of a target's descriptions.
pub struct TargetLayout {
    pub description: usize,
    pub topic: String,
    pub key: Vec<KeyField>,
    /// The key is from a `KEY IS`, which goes ahead of IMS's concatenated key.
    pub is_key_declared: bool,
}

/// A field of a description.
#[derive(Clone)]
pub enum KeyField {
    Field(usize),
    /// The table lacks it for now.
    Missing(String),
}

pub struct Variable {
    pub name: String,
    pub length: Option<usize>,
    pub initial: Val<'static>,
}

pub type Block = Vec<Located<Statement>>;

pub enum Statement {
    SetVariable(usize, Expression),
    /// Of each of these targets.
    SetField {
        targets: Vec<usize>,
        field: FieldRef,
        value: Expression,
    },
    /// Of a field that its table lacks for now. Passing over it could send what was to be hidden.
    SetMissing(String),
    Evaluate(Expression),
    Conditional {
        subject: Option<Expression>,
        branches: Vec<(Expression, Block)>,
        otherwise: Block,
    },
    For {
        variable: usize,
        first: Expression,
        last: Expression,
        body: Block,
    },
}

pub enum Expression {
    Constant(Val<'static>),
    Variable(usize),
    Field(FieldRef),
    /// A field that its table lacks for now.
    Missing(String),
    Call(&'static Function, Vec<Expression>),
    Not(Box<Expression>),
    /// The first operand decides if it is this; otherwise the second does.
    Logical {
        decisive: bool,
        operands: Box<[Expression; 2]>,
    },
    Compare([bool; 3], Box<[Expression; 2]>),
    /// An argument that names a target, a description, a procedure or one of some words.
    Index(usize),
}

pub struct FieldRef {
    pub description: usize,
    pub field: usize,
    /// For its innermost dimensions. `NORM` supplies the rest.
    pub subscripts: Vec<Expression>,
    /// So many dimensions within those are not subscripted at all.
    pub open: usize,
    pub is_before: bool,
}

impl Expression {
    /// What the checker made of an argument that is no value.
    pub fn index(&self) -> usize {
        if let Self::Index(index) = self { *index } else { 0 }
    }
}
