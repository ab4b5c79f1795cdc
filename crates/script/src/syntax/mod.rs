//! Parses text into a syntax tree, and reports every syntax error on the way.

mod commands;
mod options;
mod parameters;
mod parser;
mod scanner;
mod statements;
mod stores;

use waybill_core::{Decimal, Located, Span};

pub use self::parser::parse;

/// A name or other text, with its position in the script.
pub type Name = Located<String>;

/// A script's commands, by kind.
#[derive(Default)]
pub struct Syntax {
    pub job_name: Option<Name>,
    pub options: Vec<Located<Setting>>,
    pub descriptions: Vec<DescriptionCommand>,
    pub groups: Vec<Name>,
    pub datastores: Vec<DatastoreCommand>,
    pub variables: Vec<Declaration>,
    pub remedies: Vec<(Reference, Located<Remedy>)>,
    pub procedures: Vec<Procedure>,
    pub processes: Vec<Process>,
    pub replicator: Option<Replicator>,
    /// The names that commands with errors would have defined. Uses of them are not reported.
    pub invalid_names: Vec<String>,
    /// The tokens that hold a parameter with no value. Other errors there would be noise.
    pub unset_parameters: Vec<Span>,
}

/// One option of an `OPTIONS` command.
pub enum Setting {
    /// What `CDCOP` returns for an insert, an update and a delete.
    Letters([String; 3]),
    CompatibleNames,
    StripSpaces,
    Precision(u8),
    IgnoreUnmapped,
    LogicalDecimals,
    Namespace(String),
    Registry(Name),
    /// The chosen members, each with its new name if it has one.
    Metadata(Vec<(Name, Option<Name>)>),
}

pub struct DescriptionCommand {
    pub kind: Name,
    pub origin: Origin,
    pub alias: Name,
    /// The description's group, as an index into `Syntax::groups`.
    pub group: Option<usize>,
    pub key: Option<Vec<Reference>>,
    /// The IMS segment and its database.
    pub segment: Option<(Name, Name)>,
    pub topic: Option<Name>,
    pub message_alias: Option<Name>,
    pub avro: AvroNames,
}

#[derive(Clone, Default)]
pub struct AvroNames {
    pub subject: Option<String>,
    pub namespace: Option<String>,
}

/// Where a description's text comes from.
pub enum Origin {
    /// A path, or a table's name.
    Named(Name),
    Inline(Name),
}

pub struct DatastoreCommand {
    pub url: Name,
    pub kind: Option<Name>,
    pub format: Vec<Name>,
    pub alias: Option<Name>,
    pub described_by: Option<DescribedBy>,
    pub key: Option<Vec<Reference>>,
    pub exception: Option<Name>,
    /// How many descriptions precede this command in the script.
    pub descriptions_before: usize,
}

pub enum DescribedBy {
    Group(Name),
    Aliases(Vec<Name>),
    Dummy,
}

pub struct Declaration {
    pub name: Name,
    pub length: Option<usize>,
    pub initial: Option<Literal>,
}

/// What an `INVALID` command does about invalid data in a field.
#[derive(Debug, Clone, PartialEq)]
pub enum Remedy {
    Null,
    Space,
    Zero,
    Text(String),
    Exception,
}

pub struct Procedure {
    pub name: Name,
    pub body: Block,
    pub source: Option<Name>,
}

/// The `PROCESS INTO` command.
pub struct Process {
    pub span: Span,
    pub targets: Vec<Name>,
    pub body: Block,
    pub source: Option<Name>,
}

/// The `REPLICATE` command of a replicator script.
pub struct Replicator {
    pub source: Name,
    pub kind: Name,
    pub format: Vec<Name>,
    pub target: Name,
    pub mappings: Vec<Mapping>,
}

/// One entry of a replicator script's `MAPPINGS`.
pub struct Mapping {
    pub table: Name,
    pub topic: Option<Name>,
    pub alias: Option<Name>,
    pub root_key_length: Option<usize>,
    pub avro: AvroNames,
}

pub type Block = Vec<Statement>;

pub enum Statement {
    Assign(Reference, Expression),
    Call(Name, Vec<Expression>),
    /// `IF`, `CASE` and `WHERE`. With a subject, each test is a value to compare it with.
    Conditional {
        subject: Option<Expression>,
        branches: Vec<(Expression, Block)>,
        otherwise: Block,
    },
    For {
        variable: Name,
        first: Expression,
        last: Expression,
        body: Block,
    },
}

pub type Expression = Located<Box<Term>>;

pub enum Term {
    Literal(Literal),
    Reference(Reference),
    Call(Name, Vec<Expression>),
    Not(Expression),
    Binary(Operator, Expression, Expression),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Literal {
    Text(String),
    Number(Decimal),
    Bytes(Vec<u8>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    /// A comparison, with its results for less, equal and greater.
    Compare([bool; 3]),
    /// An arithmetic operator, as the name of the built-in function that implements it.
    Arithmetic(&'static str),
}

/// A reference to a variable or a field.
pub struct Reference {
    /// The datastore, description and groups that qualify the name, outermost first.
    pub qualifiers: Vec<Name>,
    pub name: Name,
    pub subscripts: Vec<Expression>,
    pub is_before: bool,
}
