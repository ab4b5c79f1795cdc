//! Text and bytes. Positions start at 1, and count characters in text and bytes in bytes.

use waybill_core::{Error, Result};
use waybill_format::hash::Algorithm;
use waybill_format::json::render;
use waybill_mainframe::CodePage;

use super::Body::{InContext, Pure, WithNulls};
use super::Parameter::{Checked, Number, Value, Values, Word};
use super::{Effect, Function, Parameter, Type};
use crate::hex::{from_hex, write_hex};
use crate::program::Expression;
use crate::run::{Outcome, Run};
use crate::value::{MAX_VALUE_BYTES, Val};

const TRIMMING: &[Parameter] = &[Value, Value, Word(&["ANY", "MATCH"])];
const CCSID: Parameter = Checked(|ccsid| code_page(ccsid).map(drop));

pub const FUNCTIONS: &[Function] = &[
    Function {
        signature: "STRING(a [, b, …])",
        about: "Joins its arguments' text forms, with no trimming. A null is empty. If any \
                argument is bytes, so is the result.",
        example: ("STRING(STATE, '-', ID, '-', 1.50)", "NY-0042-1.50"),
        parameters: &[Values],
        returns: Type::Any,
        effect: Effect::None,
        body: WithNulls(|values| {
            let mut joined = Vec::with_capacity(32);
            for value in values {
                // The evaluator rejects a result over the limit, so stop growing it there.
                if joined.len() <= MAX_VALUE_BYTES {
                    value.write(&mut joined);
                }
            }
            text_or_bytes(values.iter().any(|value| matches!(value, Val::Bytes(_))), joined)
        }),
    },
    Function {
        signature: "LEFT(s, n)",
        about: "The first `n` characters, never padded. A negative `n` is an error.",
        example: ("LEFT('Zürich', 2)", "Zü"),
        parameters: &[Value, Number],
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| substring(&values[0], 0, count(&values[1])?)),
    },
    Function {
        signature: "RIGHT(s, n)",
        about: "The last `n` characters.",
        example: ("RIGHT(ID, 3)", "042"),
        parameters: &[Value, Number],
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| {
            substring(&values[0], values[0].length().saturating_sub(count(&values[1])?), usize::MAX)
        }),
    },
    Function {
        signature: "SUBSTR(s, start [, n])",
        about: "The `n` characters from `start`, or all of them to the end.",
        example: ("SUBSTR('ABCDE', 4, 9)", "DE"),
        parameters: &[Value, Number, Number],
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| {
            let skip = count(&values[1])?
                .checked_sub(1)
                .ok_or_else(|| Error::bad_record("positions start at 1"))?;
            substring(&values[0], skip, values.get(2).map_or(Ok(usize::MAX), count)?)
        }),
    },
    Function {
        signature: "TRIM(s [, chars [, 'ANY' or 'MATCH']])",
        about: "Removes any of `chars`, by default a space, from both ends. With `MATCH`, removes \
                only whole repeats of `chars`.",
        example: ("TRIM('abaXbab', 'ab', 'MATCH')", "aXb"),
        parameters: TRIMMING,
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| trim(values, true, true)),
    },
    Function {
        signature: "LTRIM(s [, chars [, 'ANY' or 'MATCH']])",
        about: "Like `TRIM`, but only at the start.",
        example: ("LTRIM('00420', '0')", "420"),
        parameters: TRIMMING,
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| trim(values, true, false)),
    },
    Function {
        signature: "RTRIM(s [, chars [, 'ANY' or 'MATCH']])",
        about: "Like `TRIM`, but only at the end.",
        example: ("STRING(RTRIM(' a  '), '.')", " a."),
        parameters: TRIMMING,
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| trim(values, false, true)),
    },
    Function {
        signature: "TRANSLATE(s, from, to)",
        about: "Replaces each character of `from` by the one at its position in `to`, or by \
                nothing if `to` is shorter.",
        example: ("TRANSLATE('a-b c', '- ', '_')", "a_bc"),
        parameters: &[Value, Value, Value],
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| {
            let [text, from, to] =
                [&values[0], &values[1], &values[2]].map(|value| units(value, &values[0]));
            let (from, to) = (from?, to?);
            let replace = |unit| {
                from.iter()
                    .position(|&other| other == unit)
                    .map_or(Some(unit), |index| to.get(index).copied())
            };
            from_units(text?.into_iter().filter_map(replace), &values[0])
        }),
    },
    Function {
        signature: "LENGTH(s)",
        about: "The number of characters, or bytes, in `s`.",
        example: ("LENGTH('Zürich')", "6"),
        parameters: &[Value],
        returns: Type::Number,
        effect: Effect::None,
        body: Pure(|values| Ok((values[0].length() as i64).into())),
    },
    Function {
        signature: "UPPER(s)",
        about: "`s` in upper case.",
        example: ("UPPER('Zürich')", "ZÜRICH"),
        parameters: &[Value],
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| Ok(values[0].text()?.to_uppercase().into())),
    },
    Function {
        signature: "LOWER(s)",
        about: "`s` in lower case.",
        example: ("LOWER(STATE)", "ny"),
        parameters: &[Value],
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| Ok(values[0].text()?.to_lowercase().into())),
    },
    Function {
        signature: "HASH(algorithm, x)",
        about: "The hash of bytes, or of text as UTF-8, in lower-case hexadecimal. The algorithm \
                is `SHA256`, `SHA224`, `SHA384`, `SHA512`, `SHA1` or `MD5`. To salt a value as a \
                sink's `mask` does, hash `STRING('%(SALT)', x)`.",
        example: ("LEFT(HASH('SHA256', 'abc'), 16)", "ba7816bf8f01cfea"),
        parameters: &[Checked(|name| algorithm(name).map(drop)), Value],
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| {
            let algorithm = algorithm(&values[0])?;
            Ok(render(|out| algorithm.write_hex(out, &[&values[1].bytes()])).into())
        }),
    },
    Function {
        signature: "X2C(hex)",
        about: "Decodes hexadecimal digits to bytes, with no code page conversion. An odd number \
                of digits gets a leading 0.",
        example: ("C2X(X2C('c1f'))", "0C1F"),
        parameters: &[Checked(|digits| unhex(digits).map(drop))],
        returns: Type::Bytes,
        effect: Effect::None,
        body: Pure(|values| unhex(&values[0])),
    },
    Function {
        signature: "C2X(x)",
        about: "Encodes bytes, or text as UTF-8, in upper-case hexadecimal.",
        example: ("C2X('é')", "C3A9"),
        parameters: &[Value],
        returns: Type::Any,
        effect: Effect::None,
        body: Pure(|values| Ok(render(|out| write_hex(out, &values[0].bytes())).into())),
    },
    Function {
        signature: "CONVERT_CCSID(x, to, from)",
        about: "Converts `x` between code pages, with the target page first. For a field of a raw \
                record, it converts the raw bytes. Converting to 1208 gives text, and to any other \
                page gives bytes. A character that cannot be converted is an error.",
        example: ("CONVERT_CCSID(X2C(LEFT(CDCUOW(CDCIN), 8)), 1208, 1047)", "IMSU"),
        parameters: &[Value, CCSID, CCSID],
        returns: Type::Any,
        effect: Effect::None,
        body: InContext(convert),
    },
    Function {
        signature: "ISNULL(x)",
        about: "1 if `x` is null, and otherwise 0. Blanks are not null.",
        example: ("ISNULL(' ')", "0"),
        parameters: &[Value],
        returns: Type::Number,
        effect: Effect::None,
        body: WithNulls(|values| Ok((values[0] == Val::Null).into())),
    },
];

fn text_or_bytes(is_bytes: bool, bytes: Vec<u8>) -> Result<Val<'static>> {
    if is_bytes {
        return Ok(Val::Bytes(bytes.into()));
    }
    String::from_utf8(bytes).map(Val::from).map_err(|_| Error::bad_record("a value is not text"))
}

fn count(value: &Val<'_>) -> Result<usize> {
    value.int()?.try_into().map_err(|_| Error::bad_record("a length or a position is negative"))
}

fn substring(value: &Val<'_>, skip: usize, take: usize) -> Result<Val<'static>> {
    Ok(match value {
        Val::Bytes(bytes) => Val::Bytes(bytes.iter().skip(skip).take(take).copied().collect()),
        other => other.text()?.chars().skip(skip).take(take).collect::<String>().into(),
    })
}

/// The value's characters; or, if `subject` is bytes, one `char` for each of the value's bytes.
fn units(value: &Val<'_>, subject: &Val<'_>) -> Result<Vec<char>> {
    Ok(match subject {
        Val::Bytes(_) => value.bytes().iter().copied().map(char::from).collect(),
        _ => value.text()?.chars().collect(),
    })
}

/// The inverse of `units`.
fn from_units(units: impl Iterator<Item = char>, subject: &Val<'_>) -> Result<Val<'static>> {
    Ok(match subject {
        Val::Bytes(_) => Val::Bytes(units.map(|unit| unit as u8).collect()),
        _ => units.collect::<String>().into(),
    })
}

fn trim(values: &[Val<'_>], at_start: bool, at_end: bool) -> Result<Val<'static>> {
    let subject = &values[0];
    let text = units(subject, subject)?;
    let strip = values.get(1).map_or(Ok(vec![' ']), |strip| units(strip, subject))?;
    let is_whole = values.get(2).is_some_and(|word| *word == 1i64.into());
    let pieces: Vec<_> = strip.chunks(if is_whole { strip.len().max(1) } else { 1 }).collect();
    let mut rest = &text[..];
    while at_start && let Some(shorter) = pieces.iter().find_map(|&piece| rest.strip_prefix(piece))
    {
        rest = shorter;
    }
    while at_end && let Some(shorter) = pieces.iter().find_map(|&piece| rest.strip_suffix(piece)) {
        rest = shorter;
    }
    from_units(rest.iter().copied(), subject)
}

fn algorithm(name: &Val<'_>) -> Result<Algorithm> {
    let found = Algorithm::named(&name.text()?).ok_or_else(|| {
        Error::bad_record("this is not the name of a hash function")
            .fix("write 'SHA256', 'SHA224', 'SHA384', 'SHA512', 'SHA1' or 'MD5'")
    });
    Ok(found?.1)
}

fn unhex(digits: &Val<'_>) -> Result<Val<'static>> {
    let bytes = from_hex(&digits.text()?)
        .ok_or_else(|| Error::bad_record("a value is not hexadecimal digits"))?;
    Ok(Val::Bytes(bytes.into()))
}

fn code_page(ccsid: &Val<'_>) -> Result<CodePage> {
    let ccsid = ccsid.int()?;
    CodePage::of(ccsid).ok_or_else(|| {
        Error::bad_record(format!("code page {ccsid} is not known")).fix(CodePage::choices())
    })
}

/// The body of `CONVERT_CCSID`.
fn convert<'a>(run: &mut Run<'a>, arguments: &'a [Expression]) -> Outcome<Val<'a>> {
    let to = code_page(&run.known(&arguments[1])?)?;
    let from = code_page(&run.known(&arguments[2])?)?;
    let value = run.raw_bytes(&arguments[0])?.map_or_else(|| run.evaluate(&arguments[0]), Ok)?;
    if matches!(value, Val::Null | Val::Unknown(_)) {
        return Ok(value);
    }
    let mut buffer = Vec::new();
    let text = match &value {
        Val::Bytes(bytes) => from.decode(bytes, &mut buffer).map(Into::into),
        // Text was decoded when it was read, so `from` does not apply.
        text => Some(text.text()?),
    };
    let error = |what, page: CodePage| {
        Error::bad_record(format!("CONVERT_CCSID: a value {what} code page {}", page.ccsid()))
    };
    let text = text.ok_or_else(|| error("is not text in", from))?;
    Ok(text_or_bytes(
        to != CodePage::UTF_8,
        to.encode(&text).map_err(|_| error("has a character that is not in", to))?,
    )?)
}
