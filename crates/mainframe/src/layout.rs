//! Which of a copybook's items become columns: the alternatives of each `REDEFINES` that are sent, and
//! the values that choose among them.

use std::cell::Cell;

use waybill_core::{Decimal, Diagnostic, Located};

use crate::copybook::tree::rename_duplicates;
use crate::{Copybook, Storage};

/// Says when one alternative of a `REDEFINES`, or one of several 01 levels, describes a record.
pub struct Rule {
    pub alternative: Located<String>,
    /// Fields, each of which must have one of its values. With none, the alternative applies unless
    /// another does.
    pub tests: Vec<(Located<String>, Vec<Located<String>>)>,
}

/// What a number is that holds only spaces, only low-values or only high-values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BlankNumbers {
    #[default]
    Null,
    Zero,
    Invalid,
}

/// A copybook, as the rows of one table for each type of record.
pub struct Layout {
    pub copybook: Copybook,
    pub types: Vec<RecordType>,
    pub blank_numbers: BlankNumbers,
    /// Every alternative is read, and an invalid value is shown as its bytes.
    pub(crate) is_lenient: bool,
    /// For each choice, its alternatives in the order in which they are tried.
    pub(crate) choices: Vec<Vec<Alternative>>,
}

pub struct RecordType {
    pub name: Option<String>,
    /// The 01 level, or else the root.
    pub(crate) item: usize,
    pub(crate) guard: Option<Guard>,
    pub(crate) fields: Vec<Field>,
}

pub(crate) struct Field {
    pub name: String,
    pub item: usize,
    /// The `OCCURS` that the field adds to those of its group. There is more than one only under a
    /// `FILLER` that repeats.
    pub dimensions: Vec<usize>,
    pub members: Vec<Field>,
    /// The field is null unless all of these hold, which are listed from the outermost.
    pub guards: Vec<Guard>,
}

/// Holds if this item is the alternative that the choice with this index makes.
#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub choice: usize,
    pub item: usize,
}

pub(crate) struct Alternative {
    pub item: usize,
    pub tests: Vec<(usize, Vec<Expected>)>,
}

pub(crate) enum Expected {
    Text(String),
    Number(Decimal),
    Bytes(Vec<u8>),
}

impl Layout {
    /// Returns `None` after adding an error to `diagnostics`. One about a missing rule has no span.
    pub fn new(
        copybook: Copybook,
        rules: &[Rule],
        blank_numbers: BlankNumbers,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<Self> {
        let mut builder = Builder::new(&copybook, false);
        for rule in rules {
            match builder.alternative_named(&rule.alternative) {
                Ok(item) => builder.rules.push((item, rule, Cell::new(false))),
                Err(error) => builder.errors.push(error),
            }
        }
        let types = if builder.errors.is_empty() { builder.types() } else { Vec::new() };
        let Builder { choices, mut errors, rules, .. } = builder;
        if errors.is_empty() {
            let unused = rules.iter().filter(|(.., is_used)| !is_used.get());
            errors.extend(unused.map(|(_, rule, _)| {
                rule.alternative.error("this lies in an alternative that is never sent")
            }));
        }
        let is_sound = errors.is_empty();
        diagnostics.append(&mut errors);
        is_sound.then_some(Self { copybook, types, blank_numbers, is_lenient: false, choices })
    }

    /// The layout for a first look at a file, which shows every alternative and fails on no value.
    pub fn lenient(copybook: Copybook) -> Self {
        let mut builder = Builder::new(&copybook, true);
        let (types, choices) = (builder.types(), builder.choices);
        Self { copybook, types, blank_numbers: BlankNumbers::Invalid, is_lenient: true, choices }
    }
}

impl Copybook {
    /// A group's children, with the alternatives of each `REDEFINES` together.
    fn runs(&self, group: usize) -> impl Iterator<Item = &[usize]> {
        self.items[group].children.chunk_by(|_, &next| self.items[next].redefines)
    }

    /// The names of the alternatives of each `REDEFINES` whose first may misread a record.
    pub fn open_choices(&self) -> Vec<Vec<&str>> {
        let runs = (0..self.items.len()).flat_map(|group| self.runs(group));
        runs.filter(|run| !self.is_one_view(run)).map(|run| self.names_of(run)).collect()
    }

    /// Each alternative's name, or for a `FILLER` that of its first named item.
    fn names_of(&self, run: &[usize]) -> Vec<&str> {
        let name = |&item: &usize| self.subtree(item).find_map(|it| self.items[it].name.as_deref());
        run.iter().filter_map(name).collect()
    }

    /// Whether the first alternative says all that the others do: all are plain characters, and either
    /// it is one item over all the bytes, or each other is, as a date's text is beside its parts.
    fn is_one_view(&self, run: &[usize]) -> bool {
        let extent =
            |&item: &usize| self.size_of(item) * self.items[item].occurs.map_or(1, |it| it.max);
        let is_plain = |item: usize| match self.items[item].form {
            Storage::Zoned(number, _) => !number.signed && number.scale == 0,
            form => matches!(form, Storage::Group | Storage::Text(_)),
        };
        let is_whole = |item: &usize| self.items[*item].form != Storage::Group;
        let named = Vec::from_iter(run.iter().filter(|it| !self.names_of(&[**it]).is_empty()));
        match named[..] {
            [] => true,
            [only] => *only == run[0],
            [first, ref others @ ..] => {
                *first == run[0]
                    && run
                        .iter()
                        .all(|it| extent(it) <= extent(first) && self.subtree(*it).all(is_plain))
                    && (is_whole(first) || others.iter().copied().all(is_whole))
            }
        }
    }
}

struct Builder<'a> {
    copybook: &'a Copybook,
    is_lenient: bool,
    /// Each rule, with its alternative's item and whether it has been used.
    rules: Vec<(usize, &'a Rule, Cell<bool>)>,
    choices: Vec<Vec<Alternative>>,
    errors: Vec<Diagnostic>,
}

impl<'a> Builder<'a> {
    fn new(copybook: &'a Copybook, is_lenient: bool) -> Self {
        Self { copybook, is_lenient, rules: Vec::new(), choices: Vec::new(), errors: Vec::new() }
    }

    fn ancestors(&self, item: usize) -> impl Iterator<Item = usize> + use<'a> {
        let items = &self.copybook.items;
        std::iter::successors(Some(item), |&it| items[it].parent)
    }

    /// The items that `NAME` or `GROUP.NAME` names.
    fn named(&self, name: &str) -> Vec<usize> {
        let items = &self.copybook.items;
        let is_named = |item: usize, name: &str| {
            items[item].name.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name))
        };
        let matches = |&item: &usize| {
            let (mut parts, mut around) = (name.rsplit('.'), self.ancestors(item).skip(1));
            parts.next().is_some_and(|own| is_named(item, own))
                && parts.all(|group| around.any(|it| is_named(it, group)))
        };
        (0..items.len()).filter(matches).collect()
    }

    fn only(
        &self,
        name: &Located<String>,
        found: &[usize],
        what: &str,
        known: Vec<&str>,
    ) -> Result<usize, Diagnostic> {
        match found {
            [only] => Ok(*only),
            [] => Err(name
                .error(format!("the copybook has no {what} `{}`", name.value))
                .suggest(&name.value, known)),
            _ => Err(name
                .error(format!("the copybook has `{}` several times", name.value))
                .fix("write GROUP.NAME")),
        }
    }

    /// The alternative of this name, or the `FILLER` that holds an item of this name.
    fn alternative_named(&self, name: &Located<String>) -> Result<usize, Diagnostic> {
        let copybook = self.copybook;
        let runs = || {
            (0..copybook.items.len())
                .flat_map(|group| copybook.runs(group))
                .filter(|run| run.len() > 1)
        };
        let alternative_of = |item| {
            let mut own = self
                .ancestors(item)
                .take_while(|&it| it == item || copybook.items[it].name.is_none());
            own.find(|it| runs().any(|run| run.contains(it)))
        };
        let found = Vec::from_iter(self.named(&name.value).into_iter().filter_map(alternative_of));
        self.only(
            name,
            &found,
            "alternative",
            runs().flat_map(|run| copybook.names_of(run)).collect(),
        )
    }

    fn types(&mut self) -> Vec<RecordType> {
        let Copybook { items, .. } = self.copybook;
        let records = &items[0].children;
        if records.iter().any(|&item| items[item].level != 1) {
            let name = self.copybook.name().map(String::from);
            return vec![RecordType { name, item: 0, guard: None, fields: self.fields(0, 0) }];
        }
        let alternatives = self.alternatives(records, 0);
        let record_type = |(item, guard): (usize, Option<Guard>)| {
            let is_record = items[item].form == Storage::Group && items[item].occurs.is_none();
            let has_name = is_record || guard.is_some();
            let fields = if is_record { self.fields(item, 0) } else { self.fields_of(item, 0) };
            RecordType { name: items[item].name.clone().filter(|_| has_name), item, guard, fields }
        };
        alternatives.into_iter().map(record_type).collect()
    }

    /// The fields of a group. `depth` is the number of `OCCURS` around the named group that gets them.
    fn fields(&mut self, group: usize, depth: usize) -> Vec<Field> {
        let mut fields = Vec::new();
        for run in self.copybook.runs(group) {
            for (item, guard) in self.alternatives(run, depth) {
                let mut own = self.fields_of(item, depth);
                own.iter_mut().for_each(|field| _ = field.guards.splice(..0, guard));
                fields.append(&mut own);
            }
        }
        rename_duplicates(fields.iter_mut().map(|field| &mut field.name));
        fields
    }

    /// The item as a field, or the fields under it if it is a `FILLER` or a record.
    fn fields_of(&mut self, index: usize, depth: usize) -> Vec<Field> {
        let item = &self.copybook.items[index];
        let is_record = item.level == 1 && item.form == Storage::Group && item.occurs.is_none();
        let Some(name) = item.name.clone().filter(|_| !is_record) else {
            return self.fields(index, depth);
        };
        let members = self.fields(index, item.dimensions.len());
        vec![Field {
            name,
            item: index,
            dimensions: item.dimensions[depth..].into(),
            members,
            guards: Vec::new(),
        }]
    }

    /// The alternatives of `run` that can be sent, each with its guard if it is not always sent.
    fn alternatives(&mut self, run: &[usize], depth: usize) -> Vec<(usize, Option<Guard>)> {
        let rules = self.rules.iter().filter(|(item, ..)| run.contains(item));
        let mut rules = Vec::from_iter(rules.map(|(item, rule, is_used)| {
            is_used.set(true);
            (*item, *rule)
        }));
        let choice = self.choices.len();
        let guarded = |item| (item, Some(Guard { choice, item }));
        match rules[..] {
            [] if self.is_lenient && run.len() > 1 => {
                self.choices.push(Vec::new());
                return run.iter().copied().map(guarded).collect();
            }
            [] if self.copybook.is_one_view(run) => return vec![(run[0], None)],
            [] => {
                self.errors.push(missing_rule(&self.copybook.names_of(run)));
                return Vec::new();
            }
            [(item, rule)] if rule.tests.is_empty() => return vec![(item, None)],
            _ => rules.sort_by_key(|(_, rule)| rule.tests.is_empty()),
        }
        if let Some((_, extra)) = rules.iter().filter(|(_, rule)| rule.tests.is_empty()).nth(1) {
            self.errors.push(
                extra
                    .alternative
                    .error("another alternative of these bytes has no condition either"),
            );
        }
        let mut alternatives = Vec::new();
        for &(item, rule) in &rules {
            let tests =
                rule.tests.iter().map(|(name, values)| self.test(item, depth, name, values));
            match tests.collect() {
                Ok(tests) => alternatives.push(Alternative { item, tests }),
                Err(error) => self.errors.push(error),
            }
        }
        self.choices.push(alternatives);
        run.iter()
            .copied()
            .filter(|item| rules.iter().any(|(own, _)| own == item))
            .map(guarded)
            .collect()
    }

    fn test(
        &self,
        alternative: usize,
        depth: usize,
        name: &Located<String>,
        values: &[Located<String>],
    ) -> Result<(usize, Vec<Expected>), Diagnostic> {
        let items = &self.copybook.items;
        let found = self.named(&name.value);
        // Of several fields of one name, the nearest counts.
        let within = |group| {
            Vec::from_iter(
                found.iter().copied().filter(|it| self.copybook.subtree(group).contains(it)),
            )
        };
        let nearest = self.ancestors(alternative).map(within).find(|found| !found.is_empty());
        let known = items.iter().filter_map(|item| item.name.as_deref()).collect();
        let field = self.only(name, &nearest.unwrap_or_default(), "field", known)?;
        let dimensions = &items[field].dimensions;
        if !dimensions.is_empty() && dimensions[..] != items[alternative].dimensions[..depth] {
            return Err(
                name.error("this field repeats apart from the alternative that it is to choose")
            );
        }
        let expected = |value: &Located<String>| {
            if let Some(bytes) = hexadecimal(&value.value) {
                Ok(Expected::Bytes(bytes))
            } else if items[field].form.number().is_some() {
                let number = Decimal::parse(value.value.trim()).and_then(|it| it.with_scale(0));
                number
                    .map(Expected::Number)
                    .ok_or_else(|| value.error(format!("`{}` holds a number", name.value)))
            } else {
                Ok(Expected::Text(value.value.trim_end_matches(' ').into()))
            }
        };
        Ok((field, values.iter().map(expected).collect::<Result<_, _>>()?))
    }
}

fn missing_rule(names: &[&str]) -> Diagnostic {
    let first = names.first().unwrap_or(&"NAME");
    let listed = Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ");
    let rules =
        Vec::from_iter(names.iter().map(|name| format!("{name}: {{FIELD: VALUE}}"))).join(", ");
    Diagnostic::error(format!(
        "a record's bytes can be read as any of {listed}, and nothing says which"
    ))
    .fix(format!("add `redefines: {{{rules}}}` to the source; or `redefines: {{{first}: always}}`"))
}

/// The bytes of a literal such as `X'00FF'`.
fn hexadecimal(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix(['X', 'x'])?.strip_prefix('\'')?.strip_suffix('\'')?;
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok())
        .collect()
}
