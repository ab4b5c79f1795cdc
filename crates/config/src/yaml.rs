//! YAML as a tree in which every node has its span in the file.
//!
//! Deserialising into structs would stop at the first mistake, and `check` reports them all.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use waybill_core::{Diagnostic, Located, SourceFile, Span};

use crate::variables::Variables;

const MAX_NESTING: usize = 32;
/// Each use of an alias counts for all the nodes that it stands for.
const MAX_NODES: usize = 200_000;

pub type Node = Located<Rc<Yaml>>;

#[derive(Debug)]
pub enum Yaml {
    Null,
    /// A variable that is not set matters only if the scalar is used.
    Scalar(Result<String, Diagnostic>),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Yaml {
    pub fn is_scalar(&self) -> bool {
        matches!(self, Self::Scalar(_))
    }

    /// Whether this is a scalar with that text, in any letter case.
    pub fn is_word(&self, word: &str) -> bool {
        matches!(self, Self::Scalar(Ok(text)) if text.eq_ignore_ascii_case(word))
    }
}

/// Every document of a file that is not waybill's own, and so has no variables.
pub fn parse_documents(file: &Arc<SourceFile>) -> Result<Vec<Node>, Diagnostic> {
    let set = HashMap::new();
    let mut builder = Builder::new(file, Variables::none(file, &set), &file.text);
    std::iter::from_fn(|| builder.node(0).transpose()).collect()
}

pub fn parse(file: &Arc<SourceFile>, set: &HashMap<String, String>) -> Result<Node, Diagnostic> {
    let variables = Variables::find(file, set);
    let masked = variables.masked();
    let mut builder = Builder::new(file, variables, &masked);
    let root = builder.node(0)?;
    while let Some(extra) = builder.node(0)? {
        if !matches!(*extra.value, Yaml::Null) {
            return Err(extra
                .error("this is a second YAML document")
                .fix("keep one pipeline to a file"));
        }
    }
    Ok(root.unwrap_or_else(|| Located { value: Rc::new(Yaml::Null), span: Span::new(file, 0..0) }))
}

struct Builder<'a> {
    file: &'a Arc<SourceFile>,
    variables: Variables<'a>,
    parser: Parser<'a, StrInput<'a>>,
    /// Each anchored node, and how many nodes it counts for.
    anchors: HashMap<usize, (Node, usize)>,
    nodes: usize,
}

impl<'a> Builder<'a> {
    fn new(file: &'a Arc<SourceFile>, variables: Variables<'a>, text: &'a str) -> Self {
        Self {
            file,
            variables,
            parser: Parser::new_from_str(text),
            anchors: HashMap::new(),
            nodes: 0,
        }
    }
    /// The next node, or None at the end of its parent.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Diagnostic> {
        loop {
            let Some(parsed) = self.parser.next() else { return Ok(None) };
            let (event, marks) = parsed.map_err(|error| {
                let at = error.marker().byte_offset().unwrap_or_default();
                Diagnostic::error(format!("this is not valid YAML: {}", error.info()))
                    .at(&Span::new(self.file, at..at + 1))
                    .fix(
                        "indent with spaces, and put quotes around text \
                         that starts with * or holds `: `",
                    )
            })?;
            let bytes = marks.start.byte_offset().unwrap_or_default()
                ..marks.end.byte_offset().unwrap_or_default();
            let span = Span::new(self.file, bytes);
            let before = self.nodes;
            if depth > MAX_NESTING || before > MAX_NODES {
                let message = format!(
                    "the file passes the limit of {MAX_NESTING} levels or {MAX_NODES} values"
                );
                return Err(Diagnostic::error(message).at(&span));
            }
            let (yaml, anchor) = match event {
                Event::Scalar { value, style, anchor_id, .. } => {
                    let is_null = matches!(style, ScalarStyle::Plain { .. })
                        && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                    (
                        if is_null {
                            Yaml::Null
                        } else {
                            Yaml::Scalar(self.variables.fill(&value, &span.bytes))
                        },
                        anchor_id,
                    )
                }
                Event::SequenceStart { anchor_id, .. } => {
                    (Yaml::List(self.children(depth)?), anchor_id)
                }
                Event::MappingStart { anchor_id, .. } => {
                    let mut children = self.children(depth)?.into_iter();
                    (
                        Yaml::Map(
                            std::iter::from_fn(|| children.next().zip(children.next())).collect(),
                        ),
                        anchor_id,
                    )
                }
                Event::Alias { anchor_id, .. } => {
                    let anchored = self.anchors.get(&anchor_id);
                    let (node, count) = anchored.ok_or_else(|| {
                        Diagnostic::error("this alias is inside its own anchor").at(&span)
                    })?;
                    self.nodes += count;
                    return Ok(Some(node.clone()));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => {
                    return Ok(None);
                }
                _ => continue,
            };
            self.nodes += 1;
            let node = Located { value: Rc::new(yaml), span };
            self.anchors.insert(anchor, (node.clone(), self.nodes - before));
            return Ok(Some(node));
        }
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Diagnostic> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }
}
