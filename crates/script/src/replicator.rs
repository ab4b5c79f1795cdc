//! Rewrites a replicator script as the equivalent apply script.

use waybill_core::Diagnostic;
use waybill_mainframe::SequenceField;

use crate::description::{Description, KeyPart, Object, Segment, Shape};

use crate::syntax::{
    DatastoreCommand, DescribedBy, Mapping, Process, Reference, Statement, Syntax, Term,
};

/// The description that one entry of `MAPPINGS` stands for.
pub fn describe_mapping(mapping: &Mapping) -> Result<Description, Diagnostic> {
    let root_key = |length| KeyPart {
        field: SequenceField { name: "root_key".into(), offset: 0, length, ty: 'X' },
        layout: None,
    };
    Ok(Description {
        object: Some(Object::parse(&mapping.table)?),
        avro: mapping.avro.clone(),
        topic: mapping
            .topic
            .as_ref()
            .or(mapping.alias.as_ref())
            .unwrap_or(&mapping.table)
            .value
            .clone(),
        message_alias: mapping.alias.as_ref().map(|alias| alias.value.clone()),
        segment: mapping
            .root_key_length
            .map(|length| Segment { own: Some(root_key(length)), ..Segment::default() }),
        ..Description::new(mapping.table.clone(), Shape::Table(None))
    })
}

/// Adds the datastores and the `PROCESS INTO` that a `REPLICATE` command stands for.
pub fn expand_replicator(syntax: &mut Syntax, diagnostics: &mut Vec<Diagnostic>) {
    let Some(replicator) = &syntax.replicator else { return };
    let others = syntax.descriptions.len()
        + syntax.datastores.len()
        + syntax.procedures.len()
        + syntax.processes.len();
    if others > 0 {
        diagnostics.push(
            replicator
                .source
                .error("a replicator script has no descriptions, datastores or procedures")
                .fix("remove them, or this command"),
        );
        return;
    }
    let word = |text: &str| replicator.target.with(text.to_owned());
    for (url, kind, format, alias) in [
        (&replicator.source, word("UTSCDC"), Vec::new(), "SOURCE"),
        (&replicator.target, replicator.kind.clone(), replicator.format.clone(), "TARGET"),
    ] {
        syntax.datastores.push(DatastoreCommand {
            url: url.clone(),
            kind: Some(kind),
            format,
            alias: Some(word(alias)),
            described_by: Some(DescribedBy::Dummy),
            key: None,
            exception: None,
            descriptions_before: 0,
        });
    }
    let target = Reference {
        qualifiers: Vec::new(),
        name: word("TARGET"),
        subscripts: Vec::new(),
        is_before: false,
    };
    let call = Statement::Call(
        word("REPLICATE"),
        vec![replicator.target.with(Term::Reference(target).into())],
    );
    let span = replicator.target.span.clone();
    syntax.processes.push(Process {
        span,
        targets: vec![word("TARGET")],
        body: vec![call],
        source: Some(word("SOURCE")),
    });
}
