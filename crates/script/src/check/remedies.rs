//! The `INVALID` commands, which say what replaces invalid data in a field.

use std::collections::HashMap;

use super::Checker;
use super::names::{Found, Side};
use crate::syntax::Remedy;
use crate::value::Val;

impl Checker<'_> {
    /// Resolves the remedies, by description and field. A remedy for a named field overrides one
    /// for `ALLCHAR` or `ALLNUM`.
    pub(super) fn remedies(&mut self) -> HashMap<(usize, usize), Remedy> {
        let (mut by_class, mut by_name) = (HashMap::new(), HashMap::new());
        for (reference, remedy) in &self.syntax.remedies {
            if remedy.value == Remedy::Exception && self.source.exception.is_none() {
                let diagnostic = remedy.error("the source has no exception datastore");
                self.diagnostics
                    .push(diagnostic.fix("add `EXCEPTION alias` to the source's DATASTORE"));
            }
            let class = ["ALLCHAR", "ALLNUM"]
                .iter()
                .position(|class| class.eq_ignore_ascii_case(&reference.name.value));
            let fields: Vec<_> = match class {
                Some(class) => {
                    let scope = self.scope(Side::Source, &reference.qualifiers).into_iter();
                    let all = scope.flat_map(|(index, _)| {
                        (0..self.descriptions[index].fields.len()).map(move |field| (index, field))
                    });
                    all.filter(|&(index, field)| {
                        self.kind(index, field).is_numeric() == (class == 1)
                    })
                    .collect()
                }
                None => match self.field(Side::Source, reference) {
                    Some(Found::Field { description, field, .. }) => {
                        let within = self.descriptions[description].leaves(field);
                        within
                            .into_iter()
                            .chain([field])
                            .map(|field| (description, field))
                            .collect()
                    }
                    _ => Vec::new(),
                },
            };
            if let Remedy::Text(text) = &remedy.value {
                let kinds =
                    fields.iter().map(|&(description, field)| self.kind(description, field));
                let misfit = kinds
                    .filter(|kind| class.is_none() || kind.is_numeric())
                    .find(|&kind| Val::from(text.clone()).into_kind(kind).is_none());
                if let Some(kind) = misfit {
                    self.diagnostics
                        .push(remedy.error(format!("this text is not {}", kind.noun())));
                }
            }
            let remedies = if class.is_some() { &mut by_class } else { &mut by_name };
            remedies.extend(fields.into_iter().map(|field| (field, remedy.value.clone())));
        }
        by_class.extend(by_name);
        by_class
    }
}
