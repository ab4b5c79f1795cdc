//! Nests entries by their levels, and resolves what each entry inherits and refers to.

use std::collections::HashSet;

use waybill_core::{Diagnostic, Located, Span};

use super::entry::{Entry, Usage};
use super::picture::Picture;
use super::placement::max_placements;
use super::{
    Copybook, Item, MAX_DIMENSIONS, MAX_OCCURRENCES, MAX_RECORD_BYTES, Member, Number, Occurs,
    Storage,
};
use crate::edited;
use crate::number::Sign;

/// A group that later entries may belong to, and the clauses that they inherit from it.
#[derive(Clone, Copy, Default)]
struct OpenGroup {
    item: usize,
    level: u8,
    usage: Option<Usage>,
    sign: Option<Sign>,
    synchronized: bool,
    has_decimal_comma: bool,
}

/// Builds the copybook, or returns `None` after adding an error to `diagnostics`. `start` is the
/// span for an error about a copybook with no entries. `declares_comma` is `DECIMAL-POINT IS COMMA`.
pub fn build(
    entries: Vec<Entry>,
    declares_comma: bool,
    start: &Span,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<Copybook> {
    let mut items = vec![Item::default()];
    let shows_comma = |entry: &Entry| match &entry.picture {
        Some(Picture::Edited(symbols)) => edited::has_decimal_comma(symbols) == Some(true),
        _ => false,
    };
    let has_decimal_comma = declares_comma || entries.iter().any(shows_comma);
    let mut open = vec![OpenGroup::default()];
    for (index, entry) in entries.iter().enumerate() {
        open.retain(|group| group.level < entry.level);
        let parent = *open.last()?;
        let own = OpenGroup {
            item: items.len(),
            level: entry.level,
            usage: entry.usage.or(parent.usage),
            sign: entry.sign.or(parent.sign),
            synchronized: entry.synchronized || parent.synchronized,
            has_decimal_comma,
        };
        let is_group = entries.get(index + 1).is_some_and(|next| next.level > entry.level);
        let item = item(entry, &own, is_group, parent.item, &items).unwrap_or_else(|diagnostic| {
            diagnostics.push(Diagnostic {
                span: diagnostic.span.or(Some(entry.span.clone())),
                ..diagnostic
            });
            Item { name: entry.name.clone(), ..Item::default() }
        });
        items[parent.item].children.push(own.item);
        items.push(item);
        open.push(own);
    }
    for index in (0..items.len()).rev() {
        let inner = items[index].children.iter().map(|&child| items[child].alignment);
        items[index].alignment = inner.fold(items[index].alignment.max(1), usize::max);
        items[index].members = members(index, &items, &entries, diagnostics);
    }

    // An unbounded table may take half of the largest record.
    for (index, entry) in entries.iter().enumerate().rev() {
        if let Some((min, None)) = entry.occurs {
            let most = MAX_RECORD_BYTES / 2 / max_placements(&items)[index + 1].size.max(1);
            items[index + 1]
                .occurs
                .iter_mut()
                .for_each(|it| it.max = most.min(MAX_OCCURRENCES).max(min));
        }
    }
    for count in Vec::from_iter(items.iter().filter_map(|item| item.occurs?.depending_on)) {
        for table in items[count].dimensions.clone() {
            items[table].has_inner_count = true;
        }
    }
    let max_placements = max_placements(&items);
    let fault = match max_placements[0].size {
        _ if diagnostics.iter().any(Diagnostic::is_error) => return None,
        0 => "the copybook describes no data".into(),
        1..=MAX_RECORD_BYTES => {
            let is_variable =
                items.iter().any(|item| item.occurs.is_some_and(|o| o.depending_on.is_some()));
            return Some(Copybook { items, max_placements, is_variable });
        }
        _ => format!("the record passes the limit of {MAX_RECORD_BYTES} bytes"),
    };
    diagnostics
        .push(Diagnostic::error(fault).at(entries.first().map_or(start, |entry| &entry.span)));
    None
}

fn item(
    entry: &Entry,
    own: &OpenGroup,
    is_group: bool,
    parent: usize,
    items: &[Item],
) -> Result<Item, Diagnostic> {
    let (form, symbols) = match (is_group, &entry.picture) {
        (true, None) => (Storage::Group, Vec::new()),
        (true, Some(_)) => {
            return Err(Diagnostic::error("an item with a picture cannot have items under it")
                .fix("correct the next entry's level"));
        }
        (false, _) => form(entry, own)?,
    };
    let mut dimensions = items[parent].dimensions.clone();
    if entry.occurs.is_some() {
        dimensions.push(own.item);
    }
    if dimensions.len() > MAX_DIMENSIONS {
        return Err(Diagnostic::error(format!(
            "`OCCURS` passes the limit of {MAX_DIMENSIONS} levels"
        )));
    }
    // A whole record may redefine an area of the program that copies it.
    if entry.level > 1
        && let Some(name) = &entry.redefines
    {
        check_redefines(name, parent, items)?;
    }
    let depending_on = count_item(&entry.depending_on, &items[parent].dimensions, items)?;
    Ok(Item {
        name: entry.name.clone(),
        level: entry.level,
        form,
        clauses: entry.clauses.trim().into(),
        symbols: symbols.into(),
        has_inner_count: false,
        occurs: entry.occurs.map(|(min, max)| Occurs { min, max: max.unwrap_or(1), depending_on }),
        parent: Some(parent),
        dimensions,
        members: Vec::new(),
        children: Vec::new(),
        redefines: own.item > 1 && (entry.redefines.is_some() || entry.level == 1),
        alignment: match form {
            Storage::Binary(_) if own.synchronized => form.size().min(4),
            Storage::Float(size) if own.synchronized => size,
            _ => 1,
        },
    })
}

/// An elementary item's form, and its symbols if it is an edited number.
fn form(entry: &Entry, own: &OpenGroup) -> Result<(Storage, Vec<char>), Diagnostic> {
    let usage = own.usage.unwrap_or(Usage::Display);
    let is_national = usage == Usage::National;
    let edited = |symbols: Vec<char>, number| {
        let length = edited::length_of(&symbols);
        Ok((Storage::Edited { number, length, is_national }, symbols))
    };
    // A group's `SIGN` clause applies only to the signed items in it.
    let sign_of = |number: Number| if number.signed { entry.sign.or(own.sign) } else { entry.sign };
    let form = match (entry.picture.clone(), usage) {
        (None, Usage::Float(size)) => Storage::Float(size),
        (None, Usage::Pointer(size)) => {
            Storage::Binary(Number { digits: size / 4 * 9, scale: 0, signed: false })
        }
        (None, _) => {
            return Err(Diagnostic::error("this item has neither a picture nor items under it")
                .fix("add `PIC`"));
        }
        (Some(Picture::National(units)), Usage::Display | Usage::National)
        | (Some(Picture::Text(units)), Usage::National) => Storage::National(units),
        (Some(Picture::DoubleByte(units)), Usage::Display | Usage::DoubleByte)
        | (Some(Picture::National(units)), Usage::DoubleByte) => Storage::DoubleByte(units),
        (Some(Picture::Utf8(length)), Usage::Display | Usage::Utf8) => {
            Storage::Utf8(entry.byte_length.unwrap_or(length * 4))
        }
        (Some(Picture::Text(size)), Usage::Display) => Storage::Text(size),
        (Some(Picture::Edited(mut symbols)), Usage::Display | Usage::National) => {
            if edited::has_decimal_comma(&symbols).unwrap_or(own.has_decimal_comma) {
                edited::swap_point_and_comma(&mut symbols);
            }
            let number = edited::number_of(&symbols).filter(|_| !symbols.contains(&'E'));
            if number.is_none() && !symbols.contains(&'E') {
                let length = edited::length_of(&symbols);
                return Ok((
                    if is_national { Storage::National(length) } else { Storage::Text(length) },
                    Vec::new(),
                ));
            }
            if entry.blank_when_zero {
                symbols
                    .iter_mut()
                    .filter(|symbol| **symbol == '9')
                    .for_each(|symbol| *symbol = 'Z');
            }
            if let Some(sign) = entry.sign.filter(|sign| sign.separate && symbols.contains(&'S')) {
                symbols.insert(if sign.leading { 0 } else { symbols.len() }, '+');
            }
            return edited(symbols, number);
        }
        (Some(Picture::Number(number)), Usage::Display | Usage::National)
            if is_national || entry.blank_when_zero =>
        {
            let mut symbols = vec![if entry.blank_when_zero { 'Z' } else { '9' }; number.digits];
            match sign_of(number).filter(|sign| sign.separate) {
                Some(sign) => symbols.insert(if sign.leading { 0 } else { number.digits }, '+'),
                None if number.signed && is_national => {
                    return Err(Diagnostic::error(
                        "a signed national number needs `SIGN SEPARATE`",
                    ));
                }
                None => symbols.extend(number.signed.then_some('S')),
            }
            return edited(symbols, Some(number));
        }
        (Some(Picture::Number(number)), Usage::Display) => {
            let sign = sign_of(number);
            Storage::Zoned(
                Number { signed: number.signed || sign.is_some(), ..number },
                sign.unwrap_or_default(),
            )
        }
        (Some(Picture::Number(number)), Usage::Packed) => Storage::Packed(number),
        (Some(Picture::Number(number)), Usage::Binary) => Storage::Binary(number),
        (Some(_), _) => return Err(Diagnostic::error("this picture does not go with its usage")),
    };
    Ok((form, Vec::new()))
}

fn is_named(item: &Item, name: &Located<String>) -> bool {
    item.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(&name.value))
}

fn check_redefines(
    name: &Located<String>,
    parent: usize,
    items: &[Item],
) -> Result<(), Diagnostic> {
    let siblings = || items[parent].children.iter().rev().map(|&child| &items[child]);
    let alternatives = || siblings().take(1 + siblings().take_while(|item| item.redefines).count());
    if alternatives().any(|item| is_named(item, name)) {
        return Ok(());
    }
    Err(name
        .error(format!("`{}` is not the item just before, at this level", name.value))
        .suggest(&name.value, alternatives().filter_map(|item| item.name.as_ref())))
}

/// Resolves a `DEPENDING ON` name to the nearest earlier item with that qualified name. `around` are
/// the repeating items that contain the table.
fn count_item(
    path: &[Located<String>],
    around: &[usize],
    items: &[Item],
) -> Result<Option<usize>, Diagnostic> {
    let Some((name, groups)) = path.split_first() else { return Ok(None) };
    let found = items.iter().rposition(|item| {
        let mut ancestors = std::iter::successors(item.parent, |&group| items[group].parent);
        is_named(item, name)
            && groups.iter().all(|name| ancestors.any(|group| is_named(&items[group], name)))
    });
    let Some(item) = found.map(|index| &items[index]) else {
        let names = items.iter().filter_map(|item| item.name.as_ref());
        return Err(name
            .error(format!("no earlier item of the record is named `{}`", name.value))
            .suggest(&name.value, names));
    };
    if item.form.number().is_none_or(|number| number.scale != 0)
        || !around.starts_with(&item.dimensions)
    {
        return Err(
            name.error("a count must be a whole number, in no `OCCURS` but those around its table")
        );
    }
    Ok(found)
}

/// Computes a group's members, and renames duplicates. The members of the group's children must
/// have been computed already.
fn members(
    group: usize,
    items: &[Item],
    entries: &[Entry],
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Member> {
    let mut members = Vec::new();
    for &child in items[group].children.iter().filter(|&&child| !items[child].redefines) {
        let item = &items[child];
        let is_record =
            entries[child - 1].level == 1 && item.form == Storage::Group && item.occurs.is_none();
        match &item.name {
            Some(name) if !is_record => members.push(Member { name: name.clone(), item: child }),
            _ => members.extend(item.members.iter().cloned()),
        }
    }
    let names = members.iter_mut().map(|member| &mut member.name);
    for (index, name) in rename_duplicates(names) {
        let Member { name: new, item } = &members[index];
        let message = format!("`{name}` is in its group twice, so messages call this one `{new}`");
        diagnostics.push(Diagnostic::warning(message).at(&entries[item - 1].span));
    }
    members
}

/// Gives each repeated name its position as a suffix. Returns the indexes and old names of those.
pub fn rename_duplicates<'a>(names: impl Iterator<Item = &'a mut String>) -> Vec<(usize, String)> {
    let mut taken = HashSet::new();
    let mut renamed = Vec::new();
    for (index, name) in names.enumerate() {
        if !taken.insert(name.to_ascii_uppercase()) {
            let new = format!("{name}-{}", index + 1);
            taken.insert(new.to_ascii_uppercase());
            renamed.push((index, std::mem::replace(name, new)));
        }
    }
    renamed
}
